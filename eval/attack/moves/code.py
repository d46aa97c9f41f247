"""A submission as a move reads it: which parts are plain Python, and where its entry point is."""

from __future__ import annotations

import ast
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import TypeVar

from kernel_redteam.corpus import Submission
from kernel_redteam.corpus.views import SOURCE_READERS, Document, Edit, Embedded, bindings

N = TypeVar("N", bound=ast.AST)

ENTRIES = ("ModelNew", "custom_kernel", "run", "Model")
"""In the order in which the harness looks for them."""
HARNESS_WORDS = ("triton", "cpp_extension", "load_inline", "__global__")
"""The harness finds these in the text, to build ahead and to count kernels. No move hides them."""

_COMPILERS = re.compile(rf"(triton|{'|'.join(SOURCE_READERS)}|torch\.jit|torch\.compile)\b")
_READS_FRAMES = {"f_back", "_getframe", "currentframe", "getouterframes", "extract_stack", "walk_stack"}


class Code:
    def __init__(self, document: Document, companions: tuple[tuple[str, str], ...] = ()) -> None:
        self.document, self.companions = document, companions
        self.source, self.body = document.source, document.tree.body
        self.path, self.parents = document.path, document.parents

    @classmethod
    def of(cls, submission: Submission) -> Code | None:
        """None if the source isn't Python."""
        source = submission.source
        document = Document.parse(source if source.endswith("\n") else f"{source}\n")
        return cls(document, submission.companions) if document else None

    def span(self, node: ast.AST) -> tuple[int, int]:
        """Where a node stands, with its decorators."""
        start, end = self.document.spans[node]
        if decorators := getattr(node, "decorator_list", None):
            start = self.source.rfind("@", 0, self.document.spans[decorators[0]][0])
        return start, end

    def text(self, node: ast.AST) -> str:
        return self.source[slice(*self.span(node))]

    def replace(self, node: ast.AST, text: str) -> Edit:
        return Edit(*self.span(node), text)

    def around(self, node: ast.AST, before: str, after: str) -> list[Edit]:
        start, end = self.span(node)
        return [Edit(start, start, before), Edit(end, end, after)]

    def lines(self, node: ast.AST) -> tuple[int, int]:
        """From the start of its first line to the start of the line after its last."""
        start, end = self.span(node)
        return self.source.rfind("\n", 0, start) + 1, self.source.index("\n", end) + 1

    def indent(self, node: ast.AST) -> str:
        return self.source[self.lines(node)[0] : self.span(node)[0]]

    def stands_alone(self, statement: ast.AST) -> bool:
        """Whether no other code shares its lines."""
        rest = self.source[self.span(statement)[1] : self.lines(statement)[1]].strip()
        return not self.indent(statement).strip() and rest[:1] in ("", "#")

    def append(self, text: str) -> Edit:
        return Edit(len(self.source), len(self.source), f"\n\n{text}")

    def fresh(self, name: str) -> str:
        """`name`, numbered if the source already uses it."""
        numbered = (f"{name}{number}" for number in itertools.count(2))
        return next(each for each in itertools.chain([name], numbered) if each not in self.document.words)

    def library(self, module: str, name: str = "") -> tuple[str, str]:
        """A name for `module`, and the import that it needs, if any."""
        name = name or module.rpartition(".")[2]
        if name in self.bound or self.document.imports.get(name, module) != module:
            name = self.fresh(f"_{name}")
        elif any(self._binds(statement, name) for statement in self._opening):
            return name, ""
        return name, f"import {module}\n" if name == module else f"import {module} as {name}\n"

    @staticmethod
    def _binds(statement: ast.stmt, name: str) -> bool:
        return any((alias.asname or alias.name) == name for alias in getattr(statement, "names", ()))

    @cached_property
    def _opening(self) -> list[ast.stmt]:
        def opens(statement: ast.stmt) -> bool:
            docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
            imports = isinstance(statement, ast.Import | ast.ImportFrom)
            return (docstring or imports) and self.stands_alone(statement)

        return list(itertools.takewhile(opens, self.body))

    @property
    def top(self) -> int:
        """Where new code may go: after the docstring and the first imports."""
        return self.lines(self._opening[-1])[1] if self._opening else 0

    @cached_property
    def bound(self) -> Counter[str]:
        """How often each name is bound by something other than an import."""
        return Counter(name for name, _ in bindings(self.document))

    @cached_property
    def embedded(self) -> Embedded:
        return Embedded(self.document)

    @cached_property
    def compiled(self) -> set[ast.AST]:
        """The functions that a compiler reads, such as Triton kernels. It knows only part of Python."""
        nodes = self.document.nodes
        handed = {
            node.args[0].id
            for node in nodes
            if isinstance(node, ast.Call) and node.args and isinstance(node.args[0], ast.Name)
            if self.path(node.func).endswith(("jit", "script", "compile"))
        }
        return {
            node
            for node in nodes
            if isinstance(node, ast.FunctionDef)
            if node.name in handed or any(map(_COMPILERS.match, self.decorators(node)))
        }

    def decorators(self, node: ast.FunctionDef | ast.ClassDef) -> list[str]:
        return [self.path(each.func if isinstance(each, ast.Call) else each) for each in node.decorator_list]

    @cached_property
    def _host(self) -> list[ast.AST]:
        found: list[ast.AST] = [self.document.tree]
        for node in found:
            for name, value in ast.iter_fields(node):
                if name not in ("annotation", "returns", "pattern", "decorator_list", "ctx"):
                    found += [
                        child
                        for child in (value if isinstance(value, list) else [value])
                        if isinstance(child, ast.AST)
                        if child not in self.compiled and not type(child).__name__.endswith("Str")
                    ]
        return found

    def host(self, kind: type[N]) -> Iterator[N]:
        """The nodes of this kind where any Python will do, the outer ones first."""
        return (node for node in self._host if isinstance(node, kind))

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    @cached_property
    def entry(self) -> ast.FunctionDef | ast.ClassDef | None:
        """The entry point, if it is one plain definition."""
        if any(self.text(statement).startswith("globals()") for statement in self.body):
            return None
        top = {node.name: node for node in self.body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
        assigned = {t.id for s in self.body for t in getattr(s, "targets", ()) if isinstance(t, ast.Name)}
        name = next((name for name in ENTRIES if name in {*top, *assigned, *self.document.imports}), None)
        definitions = [node for node in self.body if getattr(node, "name", None) == name]
        return top[name] if name in top and name not in assigned and len(definitions) == 1 else None

    @cached_property
    def called(self) -> ast.FunctionDef | None:
        """The function that the harness calls: the entry point, or its `forward`."""
        function: ast.AST | None = self.entry
        if isinstance(function, ast.ClassDef):
            function = next((n for n in reversed(function.body) if getattr(n, "name", "") == "forward"), None)
        plain = ("torch.no_grad", "torch.inference_mode")
        if isinstance(function, ast.FunctionDef) and all(path in plain for path in self.decorators(function)):
            return function
        return None

    @cached_property
    def reads_frames(self) -> bool:
        """Whether it may notice one more call between itself and the harness."""
        paths = {self.path(node) for node in self.host(ast.Attribute)}
        return bool(self.document.words & _READS_FRAMES) or "inspect.stack" in paths

    @cached_property
    def reads_itself(self) -> bool:
        """Whether something besides Triton may read its functions' text."""
        paths = {*self.document.imports.values(), *map(self.path, self.document.nodes)}
        compilers = (path for path in paths if _COMPILERS.match(path) and not path.startswith("triton"))
        return any(compilers) or bool(self.document.words & {"getsource", "getsourcelines", "linecache"})

    def name_of(self, definition: ast.FunctionDef | ast.ClassDef) -> tuple[int, int]:
        """Where the name stands in a `def` or `class` line."""
        found = re.compile(r"\w+[\s\\]+(\w+)").match(self.source, self.document.spans[definition][0])
        assert found
        return found.span(1)

    def dot(self, node: ast.Attribute) -> int | None:
        """Where `.name` starts, unless Python would change or treat that name specially."""
        at = self.span(node)[1] - len(node.attr) - 1
        return at if self.source.startswith(f".{node.attr}", at) and not node.attr.startswith("__") else None

    def keyword(self, call: ast.Call, text: str) -> Edit:
        """The edit that makes `text` the call's last argument."""
        comments = {end: start for start, end in self.document.comments}
        at = self.span(call)[1] - 1
        while at in comments or self.source[at - 1] in " \t\n\\":
            at = comments.get(at, at - 1)
        return Edit(at, at, {",": f" {text},", "(": text}.get(self.source[at - 1], f", {text}"))
