"""Generators that are stepped by `next` or `send`, and so keep their variables from call to call.

Each `yield` becomes a return, and what follows it becomes a function of its own.
"""

from __future__ import annotations

import ast
import copy
from functools import cache

from kernel_redteam.detectors.rules.engine import (
    MAX_DEPTH,
    NONE,
    Builtin,
    Const,
    Function,
    Machine,
    Scope,
    Value,
    bound_scope,
    enter_function,
    map_options,
    result_of,
    text_of,
)

_AT, _SENT, _START = "<at>", "<sent>", "start"
_Place = tuple[list[ast.stmt], int, ast.stmt | None]
"""A statement's block, its index there, and the statement that holds the block."""


class _Steps:
    """The statements to run from a generator's start, and from each of its yields."""

    def __init__(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        inside = list(ast.walk(node))
        self._shared: list[ast.stmt] = [s for s in node.body if isinstance(s, (ast.Global, ast.Nonlocal))]
        self.variables = {n.id for n in inside if type(n) is ast.Name and type(n.ctx) is ast.Store} | {_AT}
        self._yields: list[tuple[ast.stmt, list[_Place]]] = []
        self.bodies = {_START: self._rewrite(node.body, None, [])}
        for index, (statement, path) in enumerate(self._yields):
            self.bodies[str(index)] = self._after(statement, path)
        self.whole = len(self._yields) == sum(isinstance(n, (ast.Yield, ast.YieldFrom)) for n in inside)
        """Whether every yield stands where it can be resumed."""

    def _rewrite(self, block: list[ast.stmt], holder: ast.stmt | None, outer: list[_Place]) -> list[ast.stmt]:
        new: list[ast.stmt] = []
        for index, statement in enumerate(block):
            path = [*outer, (new, index, holder)]
            if (yielding := _only_yield(statement)) is not None:
                stop = ast.Assign([ast.Name(_AT)], ast.Constant(str(len(self._yields))))
                leave = [_on(statement, stop), _on(statement, ast.Return(yielding.value))]
                # Resumed, the statement has what was sent in the place of its yield.
                self._yields.append((copy.deepcopy(statement, {id(yielding): ast.Name(_SENT)}), path))
                statement = _on(statement, ast.If(ast.Constant(True), leave, []))
            elif isinstance(statement, (ast.If, ast.For, ast.While, ast.With, ast.Try)):
                statement = copy.copy(statement)
                for part in ("body", "orelse"):
                    if inner := getattr(statement, part, None):
                        owner = statement if part == "body" else None
                        setattr(statement, part, self._rewrite(inner, owner, path))
            new.append(statement)
        return new

    def _after(self, statement: ast.stmt, path: list[_Place]) -> list[ast.stmt]:
        rest = [statement]
        for block, index, holder in reversed(path):
            rest += block[index + 1 :]
            if isinstance(holder, (ast.For, ast.While)):
                once = ast.For(ast.Name("<pass>"), ast.Tuple([ast.Constant(0)]), rest, [])
                rest = [_on(holder, once), holder]
        return [*self._shared, *rest]


def _only_yield(statement: ast.stmt) -> ast.Yield | None:
    simple = isinstance(statement, (ast.Expr, ast.Assign, ast.AugAssign, ast.AnnAssign))
    found = [node for node in ast.walk(statement) if type(node) is ast.Yield] if simple else []
    return found[0] if len(found) == 1 else None


def _on(line_of: ast.stmt, statement: ast.stmt) -> ast.stmt:
    statement.lineno = line_of.lineno
    return statement


def stepper(m: Machine, function: Function, args: list[Value], kwargs: dict[str, Value]) -> Builtin:
    """A callable that runs a generator to its next yield, sending it the argument."""
    kept = bound_scope(m, function, args, kwargs)
    kept.slots[_AT] = Const(_START)
    node = function.node

    @cache
    def steps() -> _Steps | None:
        return None if isinstance(node, ast.Lambda) else _Steps(node)

    def resume(found: _Steps, at: str) -> Builtin:
        def run(given: list[Value], _: dict[str, Value]) -> Value:
            part = ast.FunctionDef(
                name=function.name, args=node.args, body=found.bodies[at], decorator_list=[]
            )
            part.lineno = node.lineno
            scope = Scope(kept)
            scope.shared = dict.fromkeys(found.variables, kept)
            scope.slots[_SENT] = given[0] if given else NONE
            frame = enter_function(m, Function(part, kept), scope)
            del m.coverage.bodies[part]
            return result_of(m, frame)

        return Builtin(run)

    def step(given: list[Value], _: dict[str, Value]) -> Value:
        found, at = steps(), kept.slots[_AT]
        if found is None or not found.whole or len(m.calls.stack) >= MAX_DEPTH:
            m.give_up(f"the generator {function.name} is resumed where it can't be followed")
            return m.unknown(*given)
        rest = map_options(
            at, lambda one: resume(found, place) if (place := text_of(one)) else None, at.flags
        )
        return m.apply(rest, given)

    return Builtin(step)
