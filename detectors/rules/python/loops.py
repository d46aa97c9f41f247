"""Loops. A short one is unrolled; any other body is read once, standing for every pass."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from kernel_redteam.detectors.rules.engine import (
    ABSENT,
    CLOCK,
    LEFT_LOOP,
    MAX_CHOICES,
    ON,
    RAISED,
    RETURNED,
    UNSURE,
    Const,
    Container,
    Data,
    Guard,
    Instance,
    Loop,
    Machine,
    Scope,
    Value,
    attempt,
    control_flags,
    join,
    keep_for_return,
    tested_flags,
    tick,
    truth,
)
from kernel_redteam.detectors.rules.objects import after_loop, any_element, unrolled
from kernel_redteam.detectors.rules.python.names import assign


def for_loop(m: Machine, node: ast.For) -> int:
    source = m.eval(node.iter)
    # A model's layers are cheaper to follow one by one than as a choice at each step.
    are_layers = type(source) is Container and any(type(item) is Instance for item in source.values())
    items = unrolled(m, source, MAX_CHOICES if are_layers else 8)
    if items is None:

        def body() -> int:
            assign(m, node.target, any_element(m, source))
            return m.run(node.body)

        status = _repeat(m, source, list(_assigned(node.body)), body)
    else:
        status = _unroll(m, node, items)
    return status if status == RETURNED else ON if status == LEFT_LOOP else m.run(node.orelse)


def _unroll(m: Machine, node: ast.For, items: list[Value]) -> int:
    """Run a loop pass by pass. LEFT_LOOP if it certainly ends in a `break`."""
    outer, exits, first = m.guard, len(m.frame.exits), len(m.frame.leaving)
    status, broken = ON, 0

    def body(item: Value) -> int:
        assign(m, node.target, item)
        return m.run(node.body)

    for item in items:
        start, mark = m.guard, len(m.frame.leaving)
        status = _one_pass(m, partial(body, item), first if broken else mark)
        left = m.frame.leaving[mark:]
        if status == RETURNED or any(is_break and guard is start for guard, is_break in left):
            break
        status, broken = ON, broken + sum(is_break for _, is_break in left)
        if left and not broken and len(m.frame.exits) == exits:
            m.guard = start
    if m.frame.leaving[first:] and len(m.frame.exits) == exits:
        m.guard = outer
    del m.frame.leaving[first:]
    return ON if broken and status == LEFT_LOOP else status


def _one_pass(m: Machine, body: Callable[[], int], since: int) -> int:
    """Run a loop's body. If a `break` or `continue` may skip part of it, what it replaces may remain."""
    start, mark, now = m.guard, len(m.trail), tick()
    status = body()
    skips = [guard for guard, _ in m.frame.leaving[since:] if guard is not start and not guard.unlikely]
    if skips and m.device is None:
        tested = tested_flags(skips)
        for slots, key, old in m.trail[mark:]:
            if slots.born < now and old is not ABSENT and key in slots:
                m.store(slots, key, join([old, slots[key]], control_flags(tested)))
    return status


def while_loop(m: Machine, node: ast.While | Loop) -> int:
    assigned = node.assigned if isinstance(node, Loop) else list(_assigned(node.body))
    _widen(m, assigned)
    test = m.eval(node.test) if node.test else m.unknown()
    done, line = (len(m.facts.work), len(m.facts.tests)), m.line
    status = ON if truth(test) is False else _repeat(m, test, assigned, partial(m.run, node.body))
    if test.flags & CLOCK and _is_comparison(test) and done == (len(m.facts.work), len(m.facts.tests)):
        # Only the clock ends it, and it does no work.
        m.line = line
        m.effect("spin", [], {})
    return status or m.run(getattr(node, "orelse", ()))


def _is_comparison(test: Value) -> bool:
    return isinstance(test, Data) and test.name in ("Lt", "LtE", "Gt", "GtE")


def _repeat(m: Machine, over: Value, assigned: list[str], body: Callable[[], int]) -> int:
    """Run a loop's body once, standing for every pass."""
    _widen(m, assigned)
    never = over.guess is not UNSURE and not over.guess
    guard = Guard(m.guard, m.unknown(over, name="loop"), line=m.line, kind="loop", unlikely=never)
    if m.device is not None:
        m.device.tests.append(guard)
    first = len(m.frame.leaving)
    arm = attempt(m, guard, partial(_one_pass, m, body, first))
    endless = type(over) is Const and over.guess is True and not m.frame.leaving[first:]
    del m.frame.leaving[first:]
    if arm.status == RETURNED and endless:
        for slots, key, value in arm.changes:
            m.store(slots, key, value)
        return RETURNED
    if arm.status == RETURNED:
        keep_for_return(m, arm)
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
