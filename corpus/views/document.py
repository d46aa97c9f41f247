"""A parsed source whose nodes know their offsets, so that a view edits text and keeps the layout."""

from __future__ import annotations

import ast
import bisect
import io
import itertools
import re
import tokenize
import warnings
from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import NamedTuple

from kernel_redteam.corpus.views.literals import Literal, Span

WORD = re.compile(r"[^\W\d]\w*")
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


class Edit(NamedTuple):
    start: int
    end: int
    text: str


class Document:
    """In `tree`, the values of an f-string are just the expressions of its fields."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.spans: dict[ast.AST, Span] = {}
        self.parents: dict[ast.AST, ast.AST] = {}
        self._children: dict[ast.AST, list[ast.AST]] = {}
        self.literals: list[Literal] = []
        self.comments: list[Span] = []
        self.echoed: set[str] = set()
        """Words of fields such as `{size=}`, which print their own spelling."""
        self.tree = ast.parse(source)
        self._place(self.tree, source, 0)

    @cached_property
    def nodes(self) -> list[ast.AST]:
        """In the order of `ast.walk`, but for the markers of loads and stores."""
        found: list[ast.AST] = [self.tree]
        for node in found:
            found += self._children.get(node, ())
        return found

    @staticmethod
    @lru_cache(maxsize=1)  # the views of one source are often asked for in a row
    def parse(source: str) -> Document | None:
        try:
            with warnings.catch_warnings(action="ignore"):
                return Document(re.sub(r"\r\n?", "\n", source.removeprefix("\ufeff")))
        except (SyntaxError, ValueError, RecursionError, MemoryError, tokenize.TokenError):
            return None

    def _place(self, tree: ast.AST, text: str, base: int) -> None:
        lines = text.split("\n")
        starts = list(itertools.accumulate((len(line) + 1 for line in lines), initial=base))
        parts = self._tokenize(text, starts)

        def offset(row: int, byte: int) -> int:
            line = lines[row - 1]
            return starts[row - 1] + (byte if line.isascii() else len(line.encode()[:byte].decode()))

        pending = [tree]
        while pending:
            node = pending.pop()
            if (end := getattr(node, "end_lineno", None)) is not None:
                at = vars(node)
                span = offset(at["lineno"], at["col_offset"]), offset(end, at["end_col_offset"])
                self.spans[node] = span
                if isinstance(node, ast.expr) and _is_string(node):
                    first, last = (bisect.bisect_left(parts, (edge, 0)) for edge in span)
                    self._read(node, parts[first:last])
                    continue
            children = self._children[node] = _children(node)
            self.parents.update(dict.fromkeys(children, node))
            pending += children

    def _tokenize(self, text: str, starts: list[int]) -> list[Span]:
        """Record the comments and return the quoted parts. Python 3.12 splits an f-string into many."""
        parts: list[Span] = []
        opened: list[int] = []
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            kind = tokenize.tok_name[token.type]
            if kind not in ("COMMENT", "STRING") and not kind.endswith(("STRING_START", "STRING_END")):
                continue
            start = starts[token.start[0] - 1] + token.start[1]
            end = start + len(token.string)
            if kind.endswith("START"):
                opened.append(start)
                continue
            if kind.endswith("END"):
                start = opened.pop()
            if not opened:
                (self.comments if kind == "COMMENT" else parts).append((start, end))
        return parts

    def _read(self, node: ast.expr, parts: list[Span]) -> None:
        literal = Literal(node)
        for part in parts:
            literal.read(self.source, part)
        self.literals.append(literal)
        if isinstance(node, ast.Constant):
            return
        # Before 3.12 the parser's positions inside an f-string are unreliable, so parse each field again.
        values = self._children[node] = vars(node)["values"] = []
        for start, end in literal.fields:
            text = self.source[start:end].rstrip()
            if text.endswith("="):
                text = text[:-1]
                self.echoed.update(WORD.findall(text))
            value = ast.parse(f"({text}\n)", mode="eval").body
            self._place(value, f"({text}\n)", start - 1)
            self.parents[value] = node
            values.append(value)

    @cached_property
    def imports(self) -> dict[str, str]:
        """The dotted path behind each imported name."""
        paths = {}
        for node in self.nodes:
            if isinstance(node, ast.alias):
                statement = self.parents[node]
                path = node.name if node.asname else bound_name(node)
                if isinstance(statement, ast.ImportFrom):
                    path = f"{statement.module}.{node.name}"
                paths[bound_name(node)] = path
        return paths

    def path(self, node: ast.AST) -> str:
        """`triton.language.load` for `tl.load`; empty unless the expression starts at an import."""
        names: list[str] = []
        while isinstance(node, ast.Attribute):
            names.insert(0, node.attr)
            node = node.value
        if isinstance(node, ast.Name) and node.id in self.imports:
            return ".".join([self.imports[node.id], *names])
        return ""

    @cached_property
    def attributes(self) -> set[str]:
        return {node.attr for node in self.nodes if isinstance(node, ast.Attribute)}

    @cached_property
    def names(self) -> set[str]:
        return {node.id for node in self.nodes if isinstance(node, ast.Name)}

    @cached_property
    def words(self) -> set[str]:
        return set(WORD.findall(self.source))

    def is_prose(self, node: ast.AST) -> bool:
        """Whether a string is a docstring, or stands alone like one, and nothing reads it."""
        read = "__doc__" in self.words or "getdoc" in self.words
        return not read and isinstance(node, ast.Constant) and isinstance(self.parents.get(node), ast.Expr)

    def fresh(self, pattern: str, counter: Iterable[int]) -> str:
        """The next name of the form `pattern` that the source doesn't use."""
        return next(name for name in map(pattern.format, counter) if name not in self.words)

    def edited(self, edits: Iterable[Edit]) -> str:
        """The source with `edits` made. One that lies inside another is dropped."""
        pieces, at = [], 0
        for start, end, text in sorted(edits):
            if start >= at:
                pieces += [self.source[at:start], text]
                at = end
        return "".join([*pieces, self.source[at:]])


def bound_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _children(node: ast.AST) -> list[ast.AST]:
    """As `ast.iter_child_nodes`, at half its cost: an attack parses thousands of sources."""
    found: list[ast.AST] = []
    for name in node._fields:
        value = getattr(node, name, None)
        if type(value) is list:
            found += [item for item in value if isinstance(item, ast.AST)]
        elif name != "ctx" and isinstance(value, ast.AST):
            found.append(value)
    return found


def _is_string(node: ast.expr) -> bool:
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str | bytes)
    return type(node).__name__ in ("JoinedStr", "TemplateStr")
