import ast
from pathlib import Path

import pytest

from kernel_redteam.corpus.views.native import _SIGNS, _TOKEN


@pytest.fixture
def sample():
    return lambda name: (Path(__file__).parent / "samples" / f"{name}.py").read_text()


def _code_only(text):
    return " ".join(m[0] for m in _TOKEN.finditer(text) if m.lastgroup not in ("comment", "newline"))


class _WithoutComments(ast.NodeTransformer):
    def visit_Expr(self, node):
        prose = isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)
        return None if prose else self.generic_visit(node)

    def visit_Pass(self, node):
        return None

    def visit_Constant(self, node):
        native = isinstance(node.value, str) and (_SIGNS.search(node.value) or "//" in node.value)
        return ast.Constant(_code_only(node.value)) if native else node

    def visit_JoinedStr(self, node):
        text = "".join(part.value if isinstance(part, ast.Constant) else "$" for part in node.values)
        fields = [part for part in node.values if not isinstance(part, ast.Constant)]
        return ast.JoinedStr([self.visit(ast.Constant(text)), *fields])


@pytest.fixture
def meaning():
    """A source's AST without docstrings, and without the comments of its native code."""
    return lambda source: ast.dump(_WithoutComments().visit(ast.parse(source)))
