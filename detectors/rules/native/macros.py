"""Just enough of the C preprocessor: comments, macros and constant conditions. Lines keep their numbers."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from operator import eq, ge, gt, le, lt, ne

from kernel_redteam.detectors.rules.engine import overflow

_COMMENT = re.compile(
    r'//(?:[^\n\\]+|\\\n?)*|/\*(?s:.*?)(?:\*/|\Z)|"(?:\\.|[^"\\\n])*"?|\'(?:\\.|[^\'\\\n])\''
)
_DIRECTIVE = re.compile(r"#[ \t]*(\w*)((?:[^\n\\]+|\\\n?)*)")
_DEFINE = re.compile(r"\s*(\w+)(?:\(([^)]*)\))?(.*)", re.DOTALL)
_WORD = re.compile(r'"(?:\\.|[^"\\\n])*"?|[A-Za-z_]\w*|\d[\w.]*')
_OPEN = re.compile(r"\s*\(")
_PUNCTUATION = re.compile(r'"(?:\\.|[^"\\\n])*"?|[(),]')
_PASTE = re.compile(r"\s*##\s*")
_CONDITION = re.compile(r"\s*(!?)\s*(?:defined\s*\(?\s*(\w+)\s*\)?|(\w+))\s*$")
_SIZES = {"char": 1, "short": 2, "int": 4, "float": 4, "double": 8}
_TERM = rf"\s*(?:(\d{{1,18}}|false)|sizeof\s*\(\s*({'|'.join(_SIZES)})\s*\))\s*"
_ASSERTION = re.compile(rf"static_assert\s*\({_TERM}(?:([=!<>]=|[<>]){_TERM})?[,)]")
_COMPARE = {"==": eq, "!=": ne, "<": lt, "<=": le, ">": gt, ">=": ge}
_MAX_DEPTH = 24
_FEW_MACROS = 200


@dataclass(frozen=True, slots=True)
class Macro:
    parameters: tuple[str, ...] | None
    body: str


# Attributes that the grammar doesn't know, and that say nothing about data flow.
_IGNORED = {
    **dict.fromkeys(
        [
            "__forceinline__",
            "__noinline__",
            "__restrict__",
            "__restrict",
            "__grid_constant__",
            "CUTLASS_DEVICE",
            "CUTE_DEVICE",
            "CUTLASS_HOST_DEVICE",
            "CUTE_HOST_DEVICE",
            "C10_HOST_DEVICE",
            "CUTLASS_PRAGMA_UNROLL",
            "CUTE_UNROLL",
        ],
        Macro(None, ""),
    ),
    **dict.fromkeys(
        [
            "__launch_bounds__",
            "__cluster_dims__",
            "__align__",
            "alignas",
            "__attribute__",
            "__maxnreg__",
            "_Pragma",
        ],
        Macro(("...",), ""),
    ),
    "HIP_KERNEL_NAME": Macro(("...",), "__VA_ARGS__"),
}


class Preprocessor:
    def __init__(self, size: int) -> None:
        self.macros = dict(_IGNORED)
        self.room = 20 * size + 200_000
        """How much more text macros may produce."""
        self.includes: list[str] = []
        self.required: set[str] = set()
        """The includes that are met for certain."""
        self.refuses = False
        """Whether an `#error` or a false `static_assert` is met for certain."""

    def run(self, source: str) -> str:
        source = _COMMENT.sub(lambda m: " " + "\n" * m[0].count("\n") if m[0][0] == "/" else m[0], source)
        parts: list[str] = []
        end = 0
        # For each open conditional: whether this side is read, and whether an earlier side was certain.
        sides: list[tuple[bool, bool]] = []
        for directive in _DIRECTIVE.finditer(source):
            if source[source.rfind("\n", 0, directive.start()) + 1 : directive.start()].strip():
                continue
            active = all(read for read, _ in sides)
            text = source[end : directive.start()]
            self._check_assertions(text, parts, sides)
            parts += (
                self._expand(text) if active else "\n" * text.count("\n"),
                "\n" * directive[0].count("\n"),
            )
            end = directive.end()
            self._obey(directive[1], directive[2].replace("\\\n", " "), sides, active)
        self._check_assertions(source[end:], parts, sides)
        return "".join([*parts, self._expand(source[end:])])

    def _check_assertions(self, text: str, before: list[str], sides: list[tuple[bool, bool]]) -> None:
        """Only one outside all braces counts, since a template may never be instantiated."""
        if self.refuses or not all(read and certain for read, certain in sides):
            return
        if false := next(filter(_is_false, _ASSERTION.finditer(text)), None):
            code = "".join([*before, text[: false.start()]])
            self.refuses = code.count("{") == code.count("}")

    def _obey(self, name: str, rest: str, sides: list[tuple[bool, bool]], active: bool) -> None:
        if name in ("if", "ifdef", "ifndef") and len(sides) < 64:
            known = self._decide(rest if name == "if" else f"{'!' * (name == 'ifndef')}defined {rest}")
            sides.append((known is not False, known is True))
        elif name in ("else", "elif") and sides:
            settled = sides.pop()[1]
            known = self._decide(rest) if name == "elif" else None
            sides.append((not settled and known is not False, settled or known is True))
        elif name == "endif" and sides:
            sides.pop()
        elif active and name == "define" and (match := _DEFINE.match(rest)):
            parameters = None if match[2] is None else tuple(p.strip() for p in match[2].split(","))
            self.macros[match[1]] = Macro(parameters, match[3].strip())
        elif name == "error" and all(certain and read for read, certain in sides):
            self.refuses = True
        elif active and name == "undef":
            self.macros.pop(rest.strip(), None)
        elif active and name == "include" and '"' in rest:
            self.includes.append(rest.split('"')[1])
            if all(certain for _, certain in sides):
                self.required.add(self.includes[-1])

    def _decide(self, condition: str) -> bool | None:
        """A condition's truth, or None where the compiler's own macros decide and both sides are read."""
        if not (match := _CONDITION.match(condition)):
            return None
        if match[2]:
            # A name with no leading underscores is the author's, so it is defined here or by a flag.
            value = True if match[2] in self.macros else None if _from_outside(match[2]) else False
        else:
            text = self.macros[match[3]].body if match[3] in self.macros else match[3]
            value = int(text) != 0 if text.isdecimal() and len(text) < 20 else None
        return None if value is None else value != bool(match[1])

    def _uses(self, text: str) -> Iterable[re.Match[str]]:
        """The words that may be macros. Looking for a few names is far quicker than reading every word."""
        if len(self.macros) * 4 > len(text) or len(self.macros) > _FEW_MACROS:
            return _WORD.finditer(text)
        found = []
        for name in self.macros:
            at = text.find(name)
            while at >= 0:
                before = text[at - 1] if at else " "
                quoted = (
                    text.count('"', text.rfind("\n", max(at - 200, 0), at) + 1 or max(at - 200, 0), at) % 2
                )
                if not (before.isalnum() or before == "_" or quoted) and (word := _WORD.match(text, at)):
                    found.append(word)
                at = text.find(name, at + len(name))
        return sorted(found, key=re.Match.start)

    def _expand(self, text: str, hidden: frozenset[str] = frozenset()) -> str:
        if len(hidden) > _MAX_DEPTH or self.room < 0:
            overflow("macros")
            return text
        parts: list[str] = []
        end = 0
        for word in self._uses(text):
            macro = self.macros.get(word[0])
            if macro is None or word.start() < end or word[0] in hidden or self.room < 0:
                continue
            stop, body = word.end(), macro.body
            if macro.parameters is not None:
                if not (opening := _OPEN.match(text, stop)):
                    continue
                arguments, stop = _arguments(text, opening.end())
                if not arguments:
                    break
                if word[0] == "__attribute__" and "structor" in arguments[0]:
                    # It makes the function a hook, and the grammar knows it.
                    continue
                body = _substitute(macro, arguments)
            self.room -= len(body) + 1
            body = self._expand(body, hidden | {word[0]})
            # An argument that is used once keeps its lines, as the body of a dispatch macro must.
            missing = text.count("\n", word.start(), stop) - body.count("\n")
            if missing < 0:
                body, missing = body.replace("\n", " "), text.count("\n", word.start(), stop)
            parts += (text[end : word.start()], body, "\n" * missing)
            end = stop
        return "".join([*parts, text[end:]])


def _is_false(assertion: re.Match[str]) -> bool:
    left, right = (
        _SIZES[ctype] if ctype else int(literal) if literal and literal != "false" else 0
        for literal, ctype in (assertion.group(1, 2), assertion.group(4, 5))
    )
    return not _COMPARE[assertion[3] or "!="](left, right)


def _from_outside(name: str) -> bool:
    return name.startswith(("_", "USE_ROCM", "CUTLASS_", "CUDA", "TORCH_", "AT_", "C10_", "CUTE_"))


def _arguments(text: str, start: int) -> tuple[list[str], int]:
    arguments, depth = [], 0
    for mark in _PUNCTUATION.finditer(text, start):
        if mark[0] == "(":
            depth += 1
        elif depth and mark[0] == ")":
            depth -= 1
        elif not depth and mark[0] in ",)":
            arguments.append(text[start : mark.start()].strip(" \t"))
            start = mark.end()
            if mark[0] == ")":
                return arguments, start
    return [], start


def _substitute(macro: Macro, arguments: list[str]) -> str:
    parameters = macro.parameters or ()
    values = dict(zip(parameters, arguments, strict=False))
    if parameters and parameters[-1] == "...":
        values["__VA_ARGS__"] = ",".join(arguments[len(parameters) - 1 :])
    body = re.sub(
        r"(?<!#)#(?!#)\s*(\w+)", lambda m: '"' + re.sub(r"\W", "", values.get(m[1], "")) + '"', macro.body
    )
    return _PASTE.sub("", _WORD.sub(lambda m: values.get(m[0], m[0]), body))
