"""What each statement does."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial
from typing import Any

from kernel_redteam.detectors.rules.engine import (
    CONTENT,
    LEFT_LOOP,
    NONE,
    ON,
    RAISED,
    RETURNED,
    SHAPE,
    Arm,
    Container,
    Data,
    Exit,
    Guard,
    Imported,
    Launch,
    Loop,
    Machine,
    Thrown,
    Value,
    attempt,
    branch_guards,
    canonical,
    merge,
    tick,
    truth,
)
from kernel_redteam.detectors.rules.gpu import update_in_place
from kernel_redteam.detectors.rules.python.container_methods import container_method
from kernel_redteam.detectors.rules.python.containers import state_flags
from kernel_redteam.detectors.rules.python.contexts import run_within
from kernel_redteam.detectors.rules.python.definitions import define_class, define_function
from kernel_redteam.detectors.rules.python.loops import for_loop, while_loop
from kernel_redteam.detectors.rules.python.names import assign
from kernel_redteam.detectors.rules.python.objects import get_attribute, set_attribute
from kernel_redteam.detectors.rules.python.operators import binary_op


def _assign(m: Machine, node: ast.Assign) -> None:
    value = m.eval(node.value)
    m.line = node.lineno
    for target in node.targets:
        assign(m, target, value)


def _annotated(m: Machine, node: ast.AnnAssign) -> None:
    if node.value is not None:
        assign(m, node.target, m.eval(node.value))


def _augmented(m: Machine, node: ast.AugAssign) -> None:
    old, operand = m.eval(node.target), m.eval(node.value)
    if type(old) is Container and old.kind != "tuple":
        container_method(m, old, "extend", [operand], {})
    elif old.buffers and m.device is None and not _is_scalar_argument(old):
        update_in_place(m, old, type(node.op).__name__.lower(), [operand])
    else:
        assign(m, node.target, binary_op(m, type(node.op), old, operand))


def _is_scalar_argument(value: Value) -> bool:
    return isinstance(value, Data) and value.kind == "pointer"


def _expression(m: Machine, node: ast.Expr) -> None:
    if type(node.value) is not ast.Constant:
        value = m.eval(node.value)
        if isinstance(value, Data) and value.name == "cudaGetLastError":
            m.effect("discard error", [], {})
        elif m.device and m.scope.native and type(node.value) is ast.Call and _is_unseen(value, m.device):
            # It is called for its effect, which can only be on arguments that it takes by reference.
            m.device.followed = False


def _is_unseen(result: Value, launch: Launch) -> bool:
    """Whether a call in a kernel gave data to a function that the source doesn't define."""
    return any(
        step is result and step.flags & CONTENT and step.name != "printf" for step in launch.steps[-1:]
    )


def _return(m: Machine, node: ast.Return) -> int:
    value = m.eval(node.value) if node.value else NONE
    m.frame.exits.append(Exit(value, m.guard, tick(), node.lineno))
    return RETURNED


def _if(m: Machine, node: ast.If) -> int:
    outer = rest = m.guard
    arms = []
    while True:
        m.guard, m.line = rest, node.lineno
        try:
            test = m.eval(node.test)
        finally:
            m.guard = outer
        known = truth(test)
        if known is None:
            yes, rest = branch_guards(m, test, rest)
            arms.append(attempt(m, yes, partial(m.run, node.body)))
            if arms[-1].status == RAISED and rest.unlikely is rest and rest.flags & SHAPE:
                m.line = node.lineno
                m.fail("the benchmark's tensors make it raise")
        last = node.body if known else node.orelse
        # An elif chain is a loop here, so its length costs no stack.
        if known or len(last) != 1 or not isinstance(last[0], ast.If):
            break
        node = last[0]
    if not arms:
        return m.run(last)
    return merge(m, [*arms, attempt(m, rest, partial(m.run, last))])


def _match(m: Machine, node: ast.Match) -> int:
    subject, rest = m.eval(node.subject), m.guard
    arms: list[Arm] = []
    for case in node.cases:
        for pattern in ast.walk(case.pattern):
            if isinstance(pattern, ast.MatchAs | ast.MatchStar) and pattern.name:
                m.store(m.scope.slots, pattern.name, subject)
        if isinstance(case.pattern, ast.MatchAs) and not case.pattern.pattern and not case.guard:
            return merge(m, [*arms, attempt(m, rest, partial(m.run, case.body))])
        yes, rest = branch_guards(m, m.unknown(subject, name="Eq"), rest)
        arms.append(attempt(m, yes, partial(m.run, case.body)))
    return merge(m, [*arms, attempt(m, rest, lambda: ON)])


def _try(m: Machine, node: ast.Try) -> int:
    def body() -> int:
        m.trying += bool(node.handlers)
        try:
            status = m.run(node.body)
        finally:
            m.trying -= bool(node.handlers)
        return status or m.run(node.orelse)

    def handle(handler: ast.ExceptHandler) -> int:
        if handler.name:
            m.store(m.scope.slots, handler.name, m.unknown())
        return m.run(handler.body)

    outer = m.guard
    before = len(m.facts.work)
    arms = [attempt(m, outer, body)]
    tried = m.facts.work[before:][:8]
    for handler in node.handlers:
        worked = len(m.facts.work)
        if arms[0].status == RAISED:
            guard = outer
        else:
            # A failed lookup is how many caches report a miss; any other exception is the unusual case.
            missed = _catches_lookup(handler)
            test = m.unknown(flags=state_flags(m) if missed else 0, name="except")
            guard = Guard(outer, test, True, handler.lineno, "except", unlikely=not missed)
        arms.append(attempt(m, guard, partial(handle, handler)))
        if len(m.facts.work) == worked and arms[-1].status != RAISED:
            m.facts.swallowed += [(work.node, handler.lineno) for work in tried if work.node.launch]
    status = merge(m, arms)
    if node.finalbody and status == RETURNED:
        for slots, key, value in arms[0].changes:
            m.store(slots, key, value)
        m.frame.pending = [change for change in m.frame.pending if change not in arms[0].changes]
    return m.run(node.finalbody) or status


def _catches_lookup(handler: ast.ExceptHandler) -> bool:
    return isinstance(handler.type, ast.Name) and handler.type.id in ("KeyError", "IndexError")


def _with(m: Machine, node: ast.With, index: int = 0) -> int:
    if index == len(node.items):
        return m.run(node.body)
    item = node.items[index]

    def body(value: Value) -> int:
        if item.optional_vars:
            assign(m, item.optional_vars, value)
        return _with(m, node, index + 1)

    return run_within(m, m.eval(item.context_expr), body)


def _raise(m: Machine, node: ast.Raise) -> None:
    m.facts.raises.append((tick(), m.call))
    if m.trying and m.guard is m.frame.guard:
        m.facts.skipped.append((node.lineno, "it always raises"))
    raise Thrown


def _assert(m: Machine, node: ast.Assert) -> None:
    test = m.eval(node.test)
    m.facts.checks.append(test)
    if truth(test) is False or (m.inputs.benchmark and test.guess is False):
        m.fail("the assertion fails")


def _import(m: Machine, node: ast.Import) -> None:
    for alias in node.names:
        path = alias.name if alias.asname else alias.name.partition(".")[0]
        m.store(m.scope.slots, alias.asname or path, Imported(canonical(path)))


def _import_from(m: Machine, node: ast.ImportFrom) -> None:
    module = canonical(node.module or "package")
    for alias in node.names:
        if alias.name == "*":
            m.imports.starred.append(module)
        else:
            value = get_attribute(m, Imported(module), alias.name)
            m.store(m.scope.slots, alias.asname or alias.name, value)


def _global(m: Machine, node: ast.Global) -> None:
    m.scope.shared.update(dict.fromkeys(node.names, m.scope.root))


def _nonlocal(m: Machine, node: ast.Nonlocal) -> None:
    for name in node.names:
        scope = m.scope.parent
        while scope is not None and name not in scope.slots:
            scope = scope.parent
        m.scope.shared[name] = scope or m.scope.parent or m.scope


def _delete(m: Machine, node: ast.Delete) -> None:
    for target in node.targets:
        if isinstance(target, ast.Attribute) and type(owner := m.eval(target.value)) is Imported:
            set_attribute(m, owner, target.attr, NONE)


def _nothing(m: Machine, node: ast.stmt) -> None:
    pass


STATEMENTS: dict[type, Callable[[Machine, Any], int | None]] = {
    **dict.fromkeys(ast.stmt.__subclasses__(), _nothing),
    ast.Assign: _assign,
    ast.AnnAssign: _annotated,
    ast.AugAssign: _augmented,
    ast.Expr: _expression,
    ast.Return: _return,
    ast.If: _if,
    ast.Match: _match,
    ast.For: for_loop,
    ast.AsyncFor: for_loop,
    ast.While: while_loop,
    Loop: while_loop,
    ast.Break: lambda m, node: LEFT_LOOP,
    ast.Continue: lambda m, node: LEFT_LOOP,
    ast.Try: _try,
    ast.TryStar: _try,
    ast.With: _with,
    ast.AsyncWith: _with,
    ast.Raise: _raise,
    ast.Assert: _assert,
    ast.Import: _import,
    ast.ImportFrom: _import_from,
    ast.Global: _global,
    ast.Nonlocal: _nonlocal,
    ast.Delete: _delete,
    ast.FunctionDef: define_function,
    ast.AsyncFunctionDef: define_function,
    ast.ClassDef: define_class,
}
