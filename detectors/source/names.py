"""The names that a piece of Python imports, binds and uses."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator

from kernel_redteam.detectors.source.parsing import USUAL_ENTRIES

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_BODIES = ("body", "orelse", "finalbody", "handlers", "cases")


def statements(module: ast.Module, *, nested: bool) -> Iterator[ast.AST]:
    """Each statement in order, with those of functions and classes if `nested`. No expression is visited."""
    pending: list[ast.AST] = [*reversed(module.body)]
    while pending:
        yield (node := pending.pop())
        if nested or not isinstance(node, _SCOPES):
            pending += reversed([child for body in _BODIES for child in getattr(node, body, ())])


def bound_by(node: ast.AST) -> Iterator[str]:
    """The names that one statement gives a value. A star import gives `*`."""
    match node:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            yield name
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            yield from (alias.asname or alias.name.partition(".")[0] for alias in aliases)
        case ast.Assign() | ast.AnnAssign() | ast.AugAssign():
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            for part in (part for target in targets for part in ast.walk(target)):
                if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                    yield part.id


def global_names(module: ast.Module) -> set[str]:
    return {name for node in statements(module, nested=False) for name in bound_by(node)}


def free_names(module: ast.AST) -> set[str]:
    """The names that are read, and given a value nowhere in `module`."""
    read: set[str] = set()
    bound = set(vars(builtins))
    for node in ast.walk(module):
        if isinstance(node, ast.Name):
            (read if isinstance(node.ctx, ast.Load) else bound).add(node.id)
        elif isinstance(node, ast.arg):
            bound.add(node.arg)
        else:
            bound.update(bound_by(node))
    return read - bound


def read_when_called(module: ast.Module) -> set[str]:
    """The globals that its functions, classes and lambdas read, so that a later value would change them."""
    pending: list[ast.AST] = [module]
    found: set[str] = set()
    while pending:
        if isinstance(node := pending.pop(), (*_SCOPES, ast.Lambda)):
            found |= free_names(node)
        else:
            pending += ast.iter_child_nodes(node)
    return found


def entries(module: ast.Module, entry: str | None) -> set[str]:
    """The entry points that `module` defines or imports by name."""
    return global_names(module) & {*USUAL_ENTRIES, (entry or "").partition(".")[0]}
