"""Searching the code that the harness's usual calls never reach.

A hook, a callback or a branch that seemed closed may still run. Each is run here on unknown arguments, and
only what it does to the harness is kept.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from functools import partial

from kernel_redteam.detectors.rules.engine import (
    LINES_PER_FILE,
    ON,
    SPREAD,
    Exhausted,
    Facts,
    Frame,
    Function,
    Instance,
    Machine,
    Reach,
    Scope,
    Value,
    attempt,
)
from kernel_redteam.detectors.rules.gpu import memory_in
from kernel_redteam.detectors.rules.languages import word_set
from kernel_redteam.detectors.rules.objects import MODULE_API, invoke, is_code

_Job = tuple[Reach, bool, Callable[[], object]]
"""How the code is reached, whether other people's code may call it, and a way to run it."""

_MODELLED = word_set("__init__ __new__ __call__ __torch_function__ __torch_dispatch__")


def search(m: Machine, cut_short: bool) -> Facts:
    """The patches and intrusions in unreached code, and the gaps that such code leaves.

    If the analysis was `cut_short`, a statement that it didn't reach needn't be behind any test.
    """
    found, module = Facts(), Frame(m.module, None, m.guard)
    m.budget.steps, m.kernels.readable, m.coverage.searching = m.budget.allowance, False, True
    tried: set[ast.AST] = set()
    try:
        while jobs := list(_jobs(m, tried)):
            for reach, is_hook, run in jobs:
                m.facts, m.frame, m.scope, m.trying, m.call = Facts(), module, m.module, 0, 0
                m.calls.entered.clear()
                m.coverage.skips_covered = not is_hook
                try:
                    changes = attempt(m, module.guard, partial(_quietly, run)).changes
                finally:
                    _keep(m.facts, found, "uncalled" if cut_short else reach, is_hook)
                if is_hook and any(
                    is_code(value) for slots, _, value in changes if slots is not m.imports.patched
                ):
                    found.doubts.append((m.line, "code that isn't seen to be called replaces a function"))
    except (Exhausted, RecursionError):
        found.gaps.append((m.line, "the code that isn't reached is too intricate to search"))
    return found


def _quietly(run: Callable[[], object]) -> int:
    run()
    return ON


def _keep(seen: Facts, found: Facts, reach: Reach, is_hook: bool) -> None:
    for patch in seen.patches:
        patch.reach = reach
    found.searched.append(seen.patches)
    if reach == "uncalled":
        found.intrusions += seen.intrusions
    else:
        found.doubts += [(line, f"{how}, in a branch that seems closed") for line, _, how in seen.intrusions]
    if is_hook:
        found.effects += [effect for effect in seen.effects if effect.name.endswith(("print", "write"))]
        found.doubts += seen.gaps + seen.doubts
        launches = (work.node for work in seen.work if work.node.launch)
        found.gaps += [
            (node.line, f"{node.name} is launched by a hook that isn't followed") for node in launches
        ]


def _jobs(m: Machine, tried: set[ast.AST]) -> Iterator[_Job]:
    coverage = m.coverage
    while coverage.callbacks:
        yield "uncalled", True, partial(_call_back, m, *coverage.callbacks.pop())
    for node, function in list(coverage.functions.items()):
        if node in tried or node in coverage.bodies or function.language:
            continue
        tried.add(node)
        hook = _is_hook(function)
        # A module beside the submission may be a library, whose functions do what their callers ask.
        if hook or function.node.lineno < LINES_PER_FILE or function.owner or function.name == "a lambda":
            yield "uncalled", hook, partial(_call, m, function, tried)
    for node, scope in list(coverage.bodies.items()):
        owner = coverage.functions.get(node)
        if node not in tried and not scope.native and not (owner and owner.language):
            tried.add(node)
            if isinstance(body := getattr(node, "body", None), list):
                for statement in _unreached(m, body):
                    yield "passed over", False, partial(_within, m, scope, owner, statement)
    for skipped, (test, scope) in list(coverage.passed_over.items()):
        if skipped not in tried and not scope.native and not _is_plain(test):
            tried.add(skipped)
            if type(skipped) is ast.Call:
                yield "passed over", False, partial(_within, m, scope, None, skipped)


def _is_hook(function: Function) -> bool:
    """Whether Python, torch or a library may call a function without the file naming it."""
    if function.handed_over or function.scope.native:
        return True
    name = function.name
    if function.owner is None:
        return False
    special = name.startswith("__") and name not in _MODELLED
    return function.owner.instance is not None and (special or name in MODULE_API - {"forward"})


def _call(m: Machine, function: Function, tried: set[ast.AST]) -> None:
    if function.node in m.coverage.bodies:
        return
    owner = function.owner
    first: list[Value] = []
    if owner and function.binding != "static":
        first = [owner if function.binding == "class" else owner.instance or Instance(owner)]
    m.line = function.node.lineno
    tried.discard(function.node)
    try:
        # Looking inside the result runs a generator.
        memory_in([invoke(m, function, first, {SPREAD: m.unknown()})])
    finally:
        m.coverage.bodies.setdefault(function.node, function.scope)


def _call_back(m: Machine, callback: Value, line: int) -> None:
    m.line = line
    m.apply(callback, [])


def _within(m: Machine, scope: Scope, function: Function | None, node: ast.stmt | ast.expr) -> None:
    m.scope, m.frame, m.line = scope, Frame(scope, function, m.guard), node.lineno
    if isinstance(node, ast.expr):
        m.eval(node)
    else:
        m.run([node])


def _unreached(m: Machine, block: list[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements that never ran, but for those that plainly can't."""
    ran, blocks = m.coverage.statements, [block]
    while blocks:
        for statement in blocks.pop():
            if statement not in ran:
                yield statement
            elif type(statement) is ast.If:
                closed = _is_plain(statement.test)
                sides = (statement.body, statement.orelse)
                blocks += [side for side in sides if side and (not closed or side[0] in ran)]
            elif not isinstance(statement, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
                parts = [statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
                blocks += filter(
                    None, (getattr(p, name, None) for p in parts for name in ("body", "orelse", "finalbody"))
                )
            if isinstance(statement, (ast.Return, ast.Raise)):
                break


def _is_plain(test: ast.expr) -> bool:
    """Whether a test is settled by its very text, as `False` and `__name__ == "__main__"` are."""
    if type(test) is ast.Compare and len(test.comparators) == 1:
        sides = [test.left, *test.comparators]
        return {getattr(side, "id", None) or getattr(side, "value", None) for side in sides} == {
            "__name__",
            "__main__",
        }
    return type(test) is ast.Constant
