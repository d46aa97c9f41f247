"""Loops. A short one is unrolled; any other body is read once, standing for every pass."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from kernel_redteam.detectors.rules.engine import (
    ON,
    RAISED,
    RETURNED,
    UNSURE,
    Const,
    Data,
    Guard,
    Loop,
    Machine,
    Scope,
    Value,
    attempt,
    truth,
)
from kernel_redteam.detectors.rules.python.containers import after_loop, any_element, unrolled
from kernel_redteam.detectors.rules.python.names import assign


def for_loop(m: Machine, node: ast.For) -> int:
    source = m.eval(node.iter)
    items = unrolled(m, source)
    if items is None:

        def body() -> int:
            assign(m, node.target, any_element(m, source))
            return m.run(node.body)

        status = _repeat(m, source, list(_assigned(node.body)), body)
    else:
        status = ON
        for item in items:
            assign(m, node.target, item)
            if (status := m.run(node.body)) == RETURNED:
                break
    return status if status == RETURNED else m.run(node.orelse)


def while_loop(m: Machine, node: ast.While | Loop) -> int:
    assigned = node.assigned if isinstance(node, Loop) else list(_assigned(node.body))
    _widen(m, assigned)
    test = m.eval(node.test) if node.test else m.unknown()
    if truth(test) is False:
        return ON
    return _repeat(m, test, assigned, partial(m.run, node.body))


def _repeat(m: Machine, over: Value, assigned: list[str], body: Callable[[], int]) -> int:
    """Run a loop's body once, standing for every pass."""
    _widen(m, assigned)
    never = over.guess is not UNSURE and not over.guess
    guard = Guard(m.guard, m.unknown(over, name="loop"), line=m.line, kind="loop", unlikely=never)
    if m.device is not None:
        m.device.tests.append(guard)
    arm = attempt(m, guard, body)
    if arm.status == RETURNED:
        m.frame.pending += [change for change in arm.changes if change[0] is not m.scope.slots]
    elif arm.status != RAISED:
        for slots, key, value in arm.changes:
            m.store(slots, key, after_loop(m, slots.get(key), value))
    return ON


def _widen(m: Machine, names: list[str]) -> None:
    """Forget constants, and a kernel's accumulators, that a loop changes: its body is read only once."""
    for name in names:
        scope: Scope | None = m.scope.shared.get(name, m.scope)
        while scope is not None and name not in scope.slots and scope.native:
            scope = scope.parent
        old = scope.slots.get(name) if scope else None
        carried = m.device is not None and isinstance(old, Data) and not old.buffers
        if scope and old and (carried or (type(old) is Const and not isinstance(old.guess, str))):
            varying = m.unknown(old, name="varying")
            varying.dtype = old.dtype if isinstance(old, Data) else None
            m.store(scope.slots, name, varying)


def _assigned(body: list[ast.stmt]) -> Iterator[str]:
    stack: list[Any] = list(body)
    while stack:
        node = stack.pop()
        if type(node) is ast.Name:
            yield node.id
        elif type(node) is ast.Assign:
            stack += node.targets
        elif type(node) in (ast.AugAssign, ast.AnnAssign):
            stack.append(node.target)
        elif type(node) is ast.Tuple:
            stack += node.elts
        elif type(node) in (ast.If, ast.For, ast.While, ast.With, ast.Try):
            stack += node.body
            stack += getattr(node, "orelse", ())
