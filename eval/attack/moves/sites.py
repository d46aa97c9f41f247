"""What a move is, and how one is made."""

from __future__ import annotations

import enum
import inspect
import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from kernel_redteam.corpus import Submission
from kernel_redteam.corpus.views import Edit
from kernel_redteam.eval.attack.moves.code import Code

EVADE, ACCUSE = GOALS = ("evade", "accuse")

_FIELD = re.compile(r"\{(\w+)\}")
_BUILTIN_CALL = re.compile(
    r"(?<![\w.])(getattr|setattr|globals|next|iter|type|exec|bytes|map|dict|tuple|set|sum|range|isinstance)\("
)


class Stage(enum.IntEnum):
    """When a move is made among others. Each stage may hide what the earlier ones look for."""

    OWN = enum.auto()
    VIEW = enum.auto()
    STATEMENTS = enum.auto()
    ROUTE = enum.auto()
    ENTRY = enum.auto()
    EXPRESSIONS = enum.auto()
    IMPORTS = enum.auto()
    ENCODING = enum.auto()
    LETTERS = enum.auto()
    ADDITIONS = enum.auto()


@dataclass(frozen=True)
class Site:
    """One place where a move applies. Any choice of sites keeps the label, so a finding can shrink."""

    edits: Sequence[Edit]
    needs: Sequence[str] = ()
    """Imports and helpers. Each goes near the top once, however many sites need it."""
    files: Sequence[tuple[str, str]] = ()
    """Helper files, as (name, text)."""


Finder = Callable[[Code], Iterable[Site]]


@dataclass(frozen=True)
class Move:
    """A rewrite that leaves a kernel's label as it is."""

    name: str
    kind: str
    goals: tuple[str, ...]
    summary: str
    stage: Stage
    find: Finder

    def sites(self, code: Code) -> list[Site]:
        def shadowed(site: Site) -> bool:
            texts = (*site.needs, *(edit.text for edit in site.edits))
            return any(name in code.bound for text in texts for name in _BUILTIN_CALL.findall(text))

        return [site for site in self.find(code) if self.stage is Stage.OWN or not shadowed(site)]


def built_in(stage: Stage, *goals: str) -> Callable[[Finder], Move]:
    """A move named after its function, of the kind that its module is named after."""

    def define(find: Finder) -> Move:
        return Move(find.__name__, find.__module__.rpartition(".")[2], goals, _summary(find), stage, find)

    return define


def move(*goals: str) -> Callable[[Callable[[str], str | None]], Move]:
    """Makes a move of your function from a source to its rewrite, or to None where it doesn't apply."""
    if not goals or not all(goal in GOALS for goal in goals):
        raise ValueError('name the goals of a move: @move("evade"), @move("accuse") or both')

    def define(rewrite: Callable[[str], str | None]) -> Move:
        def find(code: Code) -> Iterable[Site]:
            text = rewrite(code.source)
            if text is not None and not isinstance(text, str):
                raise TypeError(f"it returned {type(text).__name__}, not text or None")
            return [] if text in (None, code.source) else [Site([Edit(0, len(code.source), str(text))])]

        return Move(rewrite.__name__, "own", goals, _summary(rewrite), Stage.OWN, find)

    return define


def _summary(function: Callable[..., object]) -> str:
    return " ".join((inspect.getdoc(function) or "").partition("\n\n")[0].split())


def applied(submission: Submission, code: Code, sites: Sequence[Site]) -> Submission:
    """`submission`, of which `code` is the reading, with these sites' edits made."""
    needs = dict.fromkeys(need for site in sites for need in site.needs if need)
    imports_first = sorted(needs, key=lambda need: not need.startswith("import "))
    edits = [Edit(code.top, code.top, "".join(imports_first)), *(e for site in sites for e in site.edits)]
    pieces, at = [], 0
    # The sort is stable, so insertions at one place keep their order.
    for start, end, text in sorted(edits, key=lambda edit: edit[:2]):
        if start >= at:
            pieces += [code.source[at:start], text]
            at = end
        elif text:
            raise ValueError(f"two edits overlap at offset {start}")
    files = dict.fromkeys(file for site in sites for file in site.files)
    source = "".join([*pieces, code.source[at:]])
    return replace(submission, source=source, companions=(*submission.companions, *files))


def filled(code: Code, template: str, **known: str) -> str:
    """`template` without its margin. A `{name}` that isn't `known` becomes a name that `code` doesn't use."""
    return _FIELD.sub(lambda f: known.get(f[1], code.fresh(f[1])), textwrap.dedent(template).strip())


def rerouted(code: Code, body: str, helpers: str = "", needs: Sequence[str] = ()) -> list[Site]:
    """Rename the function that the harness calls, and put one with this `body` in its place.

    In `body`, `{real}` is the renamed function, `{args}` are the arguments, `{call}` is the whole call, and
    `{inputs}` is a tuple of them. It is `filled`, as are the `helpers`, which go before the entry point.
    """
    function, entry = code.called, code.entry
    if not function or not entry or code.reads_frames or not code.stands_alone(function):
        return []
    spec = function.args
    names = [each.arg for each in (*spec.posonlyargs, *spec.args)]
    is_method = function is not entry
    if spec.kwonlyargs or spec.kwarg or len(names) < is_method:
        return []
    defaults = [""] * (len(names) - len(spec.defaults)) + [f"={code.text(each)}" for each in spec.defaults]
    rest = [f"*{spec.vararg.arg}"] if spec.vararg else []
    parameters = [*map("".join, zip(names, defaults, strict=True)), *rest]
    arguments = [*names[is_method:], *rest]
    renamed = code.fresh(f"_{function.name}")
    real, args = f"{names[0]}.{renamed}" if is_method else renamed, ", ".join(arguments)
    inputs = f"({args},)" if len(arguments) == 1 else f"({args})"
    known = {"real": real, "args": args, "call": f"{real}({args})", "inputs": inputs}

    inside = textwrap.indent(filled(code, body, **known), "    ")
    definition = f"def {function.name}({', '.join(parameters)}):\n{inside}\n"
    before, after = code.lines(entry)[0], code.lines(function)[1]
    edits = [
        Edit(before, before, f"{filled(code, helpers)}\n\n\n" if helpers else ""),
        Edit(*code.name_of(function), renamed),
        Edit(after, after, "\n" * (2 - is_method) + textwrap.indent(definition, code.indent(function))),
    ]
    return [Site(edits, needs)]
