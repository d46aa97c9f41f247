"""What the analysis knows about a value without running anything."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from typing import Any, Final, Literal

from kernel_redteam.detectors.rules.engine.limits import (
    MAX_CHOICES,
    MAX_CONDITIONS,
    MAX_INSIDE,
    MAX_ITEMS,
    MAX_OPTIONS,
    Exhausted,
    overflow,
)
from kernel_redteam.detectors.rules.languages import Language

tick = count(1).__next__
"""The order of events. Only comparisons matter, so every analysis can share it."""


class Sentinel:
    pass


UNSURE: Final = Sentinel()
REST: Final = Sentinel()
"""The slot of a container for items stored under keys that aren't constant."""
KEYS: Final = Sentinel()
SPREAD: Final = "**"
"""The keyword under which a call carries the arguments that can't be matched to parameters."""


class Value:
    flags: int = 0
    guess: Any = UNSURE
    """What it is in a benchmark's usual run. Certain only for a Const."""
    buffers: tuple[Data, ...] = ()
    """The memory that it may point into."""


class Slots(dict[Any, Value]):
    """Mutable storage: a scope, an object's attributes or a container's items."""

    __slots__ = ("born", "changes")

    def __init__(self) -> None:
        self.born = tick()
        self.changes = 0


class Const(Value):
    marks: tuple[tuple[int, int, int], ...] = ()
    """For text, where each piece came from: (its first line in the text, first and last line in the file)."""
    stepped = False
    """Whether it is the result of adding to another constant, as a tally is."""
    member = ""
    """For a member of an enumeration, its name."""
    partial = False
    """For source text, whether some piece of it wasn't known."""

    def __init__(self, value: Any) -> None:
        self.guess = value


NONE: Final = Const(None)
TRUE: Final = Const(True)
FALSE: Final = Const(False)
ABSENT: Final = Const(Sentinel())
MODULE_NAME: Final = Const("submission")
"""The submission's `__name__`. Each harness picks its own, and none picks `__main__`."""
BASE: Final = "<base>"
"""The attribute that holds what an object gets from an imported base: a layer, a container or a handle."""


class Imported(Value):
    """Something imported, by its full dotted name."""

    def __init__(self, path: str) -> None:
        self.path = path


class Scope:
    def __init__(self, parent: Scope | None, native: bool = False) -> None:
        self.slots = Slots()
        self.parent = parent
        self.root: Scope = parent.root if parent else self
        self.native: bool = parent.native if parent else native
        self.of_class = False
        self.shared: dict[str, Scope] = {}
        """Names declared global or nonlocal."""


class Function(Value):
    language: Language | None = None
    """For a kernel, what it is written in. None for host code."""
    binding = "method"
    memo: Slots | None = None
    """The results that functools keeps for it."""
    owner: Class | None = None
    attrs: Slots | None = None
    tuned = False
    exported = False
    """Whether it is a kernel that an extension binds as if it were a host function."""
    positional = False
    """Whether an extension binds it with no names or defaults for its parameters."""
    handed_over = False
    """Whether other people's code was given it, to call at any time."""
    setter: Value | None = None
    """For a property, what an assignment calls."""

    def __init__(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda, scope: Scope) -> None:
        self.node = node
        self.scope = scope
        self.defaults: dict[str, Value] = {}

    @property
    def name(self) -> str:
        return "a lambda" if isinstance(self.node, ast.Lambda) else self.node.name


class Partial(Value):
    """A callable with leading arguments: a bound method, a partial, or a kernel with its grid."""

    config: tuple[Value, ...] = ()
    is_method = False
    """Whether the object that it is read from goes in front of its arguments."""

    def __init__(self, callee: Value, args: list[Value], kwargs: dict[str, Value]) -> None:
        self.callee = callee
        self.args = args
        self.kwargs = kwargs


class Member(Value):
    """An attribute of a value whose class isn't in the file, not yet known to be a method."""

    def __init__(self, owner: Value, name: str) -> None:
        self.owner = owner
        self.name = name
        self.flags = taint(owner)
        self.buffers = owner.buffers


class Class(Value):
    metaclass: Class | None = None
    instance: Instance | None = None
    """The last object that was made of it."""

    def __init__(self, node: ast.ClassDef, bases: list[Value], attrs: Slots) -> None:
        self.node = node
        self.attrs = attrs
        parents = [base for base in bases if isinstance(base, Class)]
        # A class comes after all that inherit from it, as in Python's own order.
        inherited = [*dict.fromkeys(old for parent in parents[::-1] for old in parent.lineage[::-1])][::-1]
        if len(inherited) > MAX_CHOICES:
            overflow("base classes")
        self.lineage: list[Class] = [self, *inherited[:MAX_CHOICES]]
        foreign = (base for base in bases if not isinstance(base, Class))
        self.imported: list[str] = [base.path if isinstance(base, Imported) else "" for base in foreign]
        """The full names of the bases that aren't the file's own. One that isn't known is empty."""
        self.imported += dict.fromkeys(path for parent in parents for path in parent.imported)

    def find(self, name: str, after: Class | None = None) -> Value | None:
        start = self.lineage.index(after) + 1 if after in self.lineage else 0
        for cls in self.lineage[start:]:
            if (found := cls.attrs.get(name, ABSENT)) is not ABSENT:
                return found
        return None


class Instance(Value):
    module: str | None = None
    """For a module of the submission, its name."""

    def __init__(self, cls: Class | None) -> None:
        self.cls = cls
        self.attrs = Slots()


class Super(Value):
    def __init__(self, instance: Value, after: Class | None) -> None:
        self.instance = instance
        self.after = after


class Container(Value):
    """A tuple, list, set or dict. A sequence's items are under 0, 1, 2 and so on."""

    factory: Value | None = None
    generator: Value | None = None
    """For what a generator yields, the callable that advances it by one step."""
    fill: Callable[[], None] | None = None
    """For a generator that nothing has iterated yet, what runs it to its end."""

    def __init__(self, kind: str, items: Iterable[Value] = ()) -> None:
        self.kind = kind
        self.slots = Slots()
        self.slots.update(enumerate(items))

    @property
    def exact(self) -> bool:
        return REST not in self.slots

    def values(self) -> list[Value]:
        if fill := self.fill:
            self.fill = None
            fill()
        slots = self.slots
        if len(slots) <= MAX_ITEMS:
            return [value for key, value in slots.items() if key is not KEYS]
        found = [value for key, value in islice(slots.items(), MAX_INSIDE) if key is not KEYS]
        if len(slots) > MAX_INSIDE:
            if any(type(value) is not Const for value in islice(reversed(slots.values()), MAX_ITEMS)):
                overflow("items in a container")
            found.append(slots.get(REST) or Value())
        return found


class Choice(Value):
    """One of several values, depending on the path taken."""

    def __init__(self, options: tuple[Value, ...], flags: int, usual: tuple[Value, ...] = ()) -> None:
        self.options = options
        self.flags = flags
        self.usual = usual
        """The options that a benchmark's usual run may take. Empty where nothing narrows them."""
        if len(usual) == 1:
            self.guess = usual[0].guess
        if buffers := [buffer for option in options for buffer in option.buffers]:
            self.buffers = tuple(dict.fromkeys(buffers))[-MAX_CHOICES:]


Kind = Literal[
    "input",  # an argument of the entry point
    "weight",
    "alloc",  # new memory: empty, filled or random
    "view",  # the same memory, described differently
    "exit",  # a view that remembers the path by which it was returned or chosen
    "pointer",
    "copy",  # new memory with the same elements, perhaps rearranged or cast
    "op",  # computed by a library
    "launch",  # computed by an authored kernel
    "opaque",  # computed by code that the analysis can't see
    "meta",  # about a tensor, not from its elements
    "scalar",
    "load",  # read from memory inside a kernel
    "layer",  # a torch.nn module
    "handle",  # a Handle
]


class Data(Value):
    """A value that exists only at run time: one node of the data-flow graph."""

    dtype: str | None = None
    shape: Value | None = None
    attrs: Slots | None = None
    writes: list[Write] | None = None
    launch: Launch | None = None
    detail: Any = None
    """What its kind needs beside, such as a layer's parts or a stride's axis."""
    aliases: tuple[Data, ...] = ()
    """Other buffers that may be the same memory, such as an input's parts or the next call's input."""
    origin = ""
    """For what unseen code returned, the package that the code is from."""
    position = -1
    """For an input, its place among the arguments."""
    until = 0
    """For an exit, when the paths that it didn't take end."""

    def __init__(
        self, kind: Kind, name: str, parents: tuple[Value, ...], line: int, guard: Guard, call: int
    ) -> None:
        self.kind = kind
        self.name = name
        self.parents = parents
        self.line = line
        self.guard = guard
        self.call = call
        """Which call of the entry point made it; 0 for the import and the constructor."""
        self.time = tick()


class Extension(Value):
    """A compiled C++ module."""

    def __init__(self, scope: Scope, line: int) -> None:
        self.scope = scope
        self.line = line
        self.exports: dict[str, Value] = {}
        self.complete = True
        """Whether all of its source was found and understood."""
        self.undefined: set[str] = set()
        """Functions that it declares and doesn't define."""
        self.missing: list[str] = []
        """Headers that it certainly includes, and that weren't found."""
        self.has_kernels = False
        self.parsed = True
        """Whether its source has no syntax error."""
        self.refuses = False
        """Whether its source stops its own build."""
        self.gaps: list[tuple[int, str]] = []
        """Where its source couldn't be read, and why."""


class Builtin(Value):
    """A callable that the analysis itself supplies."""

    def __init__(self, apply: Callable[[list[Value], dict[str, Value]], Value]) -> None:
        self.apply = apply


def taint(value: Value, depth: int = 3) -> int:
    """Everything that a value depends on, including what has since been written to its memory."""
    flags = value.flags
    for buffer in value.buffers:
        flags |= buffer.flags
    if depth and type(value) is Container:
        for item in islice(value.slots.values(), MAX_ITEMS if depth == 3 else MAX_OPTIONS):
            flags |= taint(item, depth - 1)
    return flags


def text_of(value: Value | None) -> str | None:
    return value.guess if type(value) is Const and isinstance(value.guess, str) else None


def number_of(value: Value | None) -> float | None:
    return value.guess if type(value) is Const and isinstance(value.guess, (int, float)) else None


class Guard:
    """The conditions under which something happens, innermost first."""

    __slots__ = ("_bits", "_numbers", "flags", "kind", "line", "parent", "test", "truth", "unlikely")

    def __init__(
        self,
        parent: Guard | None = None,
        test: Value | None = None,
        truth: bool = True,
        line: int = 0,
        kind: Literal["if", "except", "loop"] = "if",
        unlikely: bool = False,
    ) -> None:
        self.parent = parent
        self.test = test
        self.truth = truth
        self.line = line
        self.kind = kind
        self.flags: int = taint(test) if test is not None else 0
        self.unlikely: Guard | None = (parent.unlikely if parent else None) or (self if unlikely else None)
        """The first of the conditions that a benchmark's usual run doesn't meet."""
        self._numbers: dict[Value | None, int] = parent._numbers if parent else {}
        self._bits: tuple[int, int] | None = None if parent else (0, 0)

    def chain(self, limit: int = MAX_INSIDE) -> Iterator[Guard]:
        guard: Guard | None = self
        while guard is not None and guard.parent is not None and limit:
            yield guard
            guard, limit = guard.parent, limit - 1

    def bit(self, truth: bool) -> int:
        """The bit that stands for this test having an outcome, so that sets of conditions are integers."""
        number = self._numbers.setdefault(self.test, len(self._numbers))
        if number > MAX_CONDITIONS:
            raise Exhausted
        return 1 << (2 * number + truth)

    def bits(self) -> tuple[int, int]:
        """The conditions that hold here, and their opposites. Loops are taken to run, and don't count."""
        if self._bits is None:
            pending = [self]
            while (above := pending[-1].parent) is not None and above._bits is None:
                pending.append(above)
            held, denied = above._bits if above and above._bits else (0, 0)
            for link in reversed(pending):
                if link.kind != "loop":
                    own = link.bit(link.truth)
                    held |= 0 if own & denied else own
                    denied |= link.bit(not link.truth)
                link._bits = held, denied
            return held, denied
        return self._bits


@dataclass(slots=True, eq=False)
class Write:
    """A change to a buffer. Its time, call and conditions are those of `source`."""

    source: Data
    whole: bool = False
    """Whether it replaces every element."""
    certain: bool = True
    """False where unseen code merely had the chance to write."""


@dataclass(slots=True, eq=False)
class Store:
    """A write to memory inside a kernel."""

    pointer: Value
    value: Value
    guard: Guard
    line: int
    mask: Value | None = None
    atomic: bool = False
    adds: bool = False
    """Whether it is an atomic addition."""
    time: int = field(default_factory=tick)


Role = Literal["computes", "copies", "fills", "idles"]


@dataclass(frozen=True, slots=True)
class Footprint:
    """Which of its arguments a kernel that computes may read, and may write, by position."""

    reads: frozenset[int]
    writes: frozenset[int]
    steps: Sequence[Data] = ()
    tested: frozenset[str] = frozenset()
    """Where it was found by skimming: the names that could switch the work off if they were zero."""


@dataclass(slots=True, eq=False)
class Launch:
    """One launch of an authored kernel."""

    name: str
    kernel: Function | None = None
    args: list[Value] = field(default_factory=list)
    config: tuple[Value, ...] = ()
    """The grid, then for CUDA the block, the shared memory and the stream."""
    placed: bool = False
    """Whether each argument was matched to its parameter."""
    followed: bool = False
    """Whether the kernel's body was understood, so that `loads` and `stores` are complete."""
    footprint: Footprint | None = None
    """Set if it needn't be followed: its text, or an earlier launch like it, shows that it computes."""
    over_budget: bool = False
    """Whether it wasn't followed for want of steps."""
    role: Role | None = None
    loads: list[Data] = field(default_factory=list)
    stores: list[Store] = field(default_factory=list)
    steps: list[Data] = field(default_factory=list)
    """The calls and casts in its body."""
    tests: list[Guard] = field(default_factory=list)
