"""Python string literals, decoded so that each character remembers where it is written."""

from __future__ import annotations

import ast
import codecs
import re
from dataclasses import dataclass, field

HOLE = "$"
"""Stands for a replacement field. C++ parsers take it for a letter."""

_OPENING = re.compile(r"([A-Za-z]*)('''|\"\"\"|'|\")")
_ESCAPE = re.compile(r"\\(?:[\n\\'\"abfnrtv]|[0-7]{1,3}|x\w\w|u\w{4}|U\w{8}|N\{[^}]*\})")
_SPECIAL = re.compile(r"[\\{}]")
_IN_FIELD = re.compile(r"""('''|\"\"\"|'|")(?:\\.|[^\\])*?\1|!=|.""", re.DOTALL)

Span = tuple[int, int]


@dataclass
class Literal:
    """One string expression, of any number of adjacent parts."""

    node: ast.expr
    text: str = ""
    starts: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    fields: list[Span] = field(default_factory=list)
    """The expressions of an f-string."""

    def read(self, source: str, part: Span) -> None:
        """Append the quoted part that stands at `part` in `source`."""
        opening = _OPENING.match(source, part[0])
        assert opening
        prefix = opening[1].lower()
        at, stop = opening.end(), part[1] - len(opening[2])
        pieces = [self.text]
        while at < stop:
            special = _SPECIAL.search(source, at, stop)
            end = special.start() if special else stop
            if end > at:
                pieces.append(source[at:end])
                self.starts.extend(range(at, end))
                self.ends.extend(range(at + 1, end + 1))
            else:
                value, end = self._special(source, at, prefix)
                pieces.append(value)
                self.starts.extend([at] * len(value))
                self.ends.extend([end] * len(value))
            at = end
        self.text = "".join(pieces)

    def _special(self, source: str, at: int, prefix: str) -> tuple[str, int]:
        char = source[at]
        if char == "\\":
            escape = None if "r" in prefix else _ESCAPE.match(source, at)
            if escape and not ("b" in prefix and escape[0][1] in "uUN"):
                return codecs.decode(escape[0], "unicode_escape"), escape.end()
        elif "f" in prefix or "t" in prefix:
            return (char, at + 2) if source[at + 1] == char else (HOLE, self._field(source, at + 1))
        return char, at + 1

    def _field(self, source: str, start: int) -> int:
        """Record the field that opens just before `start`, and return where it ends."""
        depth, at = 0, start
        for token in _IN_FIELD.finditer(source, start):
            at = token.start()
            if depth == 0 and token[0] in ("}", "!", ":"):
                break
            depth += (token[0] in ("(", "[", "{")) - (token[0] in (")", "]", "}"))
        self.fields.append((start, at))
        while source[at] != "}":
            at = self._field(source, at + 1) if source[at] == "{" else at + 1
        return at + 1

    def runs(self, start: int, end: int) -> list[Span]:
        """The stretches of source that spell `text[start:end]`; several where it crosses parts."""
        runs: list[Span] = []
        for first, last in zip(self.starts[start:end], self.ends[start:end], strict=True):
            if runs and runs[-1][1] == first:
                first = runs.pop()[0]
            runs.append((first, last))
        return runs
