"""What each statement does."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial
from typing import Any

from kernel_redteam.detectors.rules.engine import (
    ARBITRARY,
    CALLER,
    CONTENT,
    LEFT_LOOP,
    NONE,
    ON,
    RAISED,
    RETURNED,
    SHAPE,
    Arm,
    Class,
    Container,
    Data,
    Exit,
    Extension,
    Guard,
    Instance,
    Launch,
    Loop,
    Machine,
    Member,
    Thrown,
    Value,
    attempt,
    branch_guards,
    leaves,
    merge,
    options,
    tick,
    truth,
)
from kernel_redteam.detectors.rules.gpu import are_pointers, erases, is_known, update_in_place
from kernel_redteam.detectors.rules.objects import (
    binary_op,
    container_method,
    delete_attribute,
    delete_item,
    namespace_method,
    state_flags,
)
from kernel_redteam.detectors.rules.python.contexts import run_within
from kernel_redteam.detectors.rules.python.definitions import define_class, define_function, run_for_effects
from kernel_redteam.detectors.rules.python.loops import for_loop, while_loop
from kernel_redteam.detectors.rules.python.modules import import_from, import_statement
from kernel_redteam.detectors.rules.python.names import assign
from kernel_redteam.detectors.rules.python.patterns import match_statement


def _assign(m: Machine, node: ast.Assign) -> None:
    value = m.eval(node.value)
    m.line = node.lineno
    for target in node.targets:
        assign(m, target, value)


def _annotated(m: Machine, node: ast.AnnAssign) -> None:
    run_for_effects(m, node.annotation)
    if node.value is not None:
        assign(m, node.target, m.eval(node.value))


def _augmented(m: Machine, node: ast.AugAssign) -> None:
    old, operand = m.eval(node.target), m.eval(node.value)
    if type(old) is Container and old.kind != "tuple":
        container_method(m, old, "extend", [operand], {})
    elif type(old) is Member and old.name == "__dict__":
        namespace_method(m, old.owner, "update", [operand], {})
    elif (old.buffers and m.device is None and not _is_scalar_argument(old)) or _wipes_found(
        node, old, operand
    ):
        update_in_place(m, old, type(node.op).__name__.lower(), [operand])
    else:
        assign(m, node.target, binary_op(m, type(node.op), old, operand))


def _wipes_found(node: ast.AugAssign, old: Value, operand: Value) -> bool:
    return bool(old.flags & CALLER) and erases(type(node.op).__name__.lower(), old, [operand])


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
        if known is None and _was_built(m, node):
            known = False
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
        m.coverage.statements.add(node)
    if not arms:
        return m.run(last)
    return merge(m, [*arms, attempt(m, rest, partial(m.run, last)) if last else Arm(rest, rest, ON, [])])


def _was_built(m: Machine, node: ast.If) -> bool:
    """Whether `if x is None: x = build()` has run, and built code that holds no input's data.

    Building it once more would only add an equal alternative to each later call of it.
    """
    match node:
        case ast.If(
            ast.Compare(ast.Name(name) as variable, [ast.Is()], [ast.Constant(None)]),
            [ast.Assign([ast.Name(target)], ast.Call(args=[], keywords=[])) as only],
            [],
        ) if name == target and only in m.coverage.statements:
            built = [option for option in options(m.eval(variable)) if option.guess is not None]
            holds_data = any(leaf.flags & CONTENT and not are_pointers(leaf) for leaf in leaves(built, True))
            return (
                bool(built)
                and all(isinstance(one, (Instance, Extension)) for one in built)
                and not holds_data
            )
    return False


def _try(m: Machine, node: ast.Try) -> int:
    def body() -> int:
        m.trying, frame.trying = m.trying + caught, frame.trying + caught
        try:
            status = m.run(node.body)
        finally:
            m.trying, frame.trying = m.trying - caught, frame.trying - caught
        return status or m.run(node.orelse)

    def handle(handler: ast.ExceptHandler) -> int:
        run_for_effects(m, handler.type)
        if handler.name:
            m.store(m.scope.slots, handler.name, raised if type(raised) is Instance else m.unknown())
        return m.run(handler.body)

    outer, frame, caught = m.guard, m.frame, bool(node.handlers)
    before, exits, m.calls.raised = len(m.facts.work), len(m.frame.exits), NONE
    arms = [attempt(m, outer, body)]
    raised: Value = m.calls.raised
    failed = arms[0].status == RAISED
    tried = m.facts.work[before:][:8]
    if failed:
        # What the body did before it raised stays done.
        for slots, key, value in arms[0].changes:
            m.store(slots, key, value)
    for handler in node.handlers:
        worked = len(m.facts.work)
        guard = outer if failed else _handler_guard(m, node, handler, type(raised) is Instance)
        arms.append(attempt(m, guard, partial(handle, handler)))
        # No launch raises one of the file's own exceptions.
        own = isinstance(handler.type, ast.Name) and type(m.module.slots.get(handler.type.id)) is Class
        if len(m.facts.work) == worked and arms[-1].status != RAISED and not (own or failed):
            m.facts.swallowed += [(work.node, handler.lineno) for work in tried if work.node.launch]
    if not node.finalbody:
        return merge(m, arms)
    try:
        status = merge(m, arms)
    except Thrown:
        m.run(node.finalbody)
        raise
    if status == RETURNED:
        for slots, key, value in arms[0].changes:
            m.store(slots, key, value)
        m.frame.pending = [(on, change) for on, change in m.frame.pending if change not in arms[0].changes]
    # It runs on the paths that have returned too, and a return of its own replaces theirs.
    after, m.guard, returned = m.guard, outer, len(m.frame.exits)
    around, frame.trying = frame.trying, 0
    try:
        final = m.run(node.finalbody)
    finally:
        frame.trying = around
    if final == RETURNED:
        del m.frame.exits[exits:returned]
    m.guard = after if m.guard is outer else m.guard
    return final or status


def _handler_guard(m: Machine, node: ast.Try, handler: ast.ExceptHandler, expected: bool) -> Guard:
    # A failed lookup is how many caches report a miss; any other exception is the unusual case.
    missed = _catches_lookup(handler)
    optional = any(_imports_unknown(m, statement) for statement in node.body)
    test = m.unknown(flags=(state_flags(m) if missed else 0) | (ARBITRARY if optional else 0), name="except")
    test.detail = node.body
    return Guard(m.guard, test, True, handler.lineno, "except", unlikely=not (missed or expected or optional))


def _imports_unknown(m: Machine, node: ast.stmt) -> bool:
    """Whether a statement imports a package that may well not be installed."""
    if isinstance(node, ast.ImportFrom):
        names = [] if node.level else [node.module or ""]
    else:
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
    return any(not is_known(top := name.partition(".")[0]) and top not in m.imports.modules for name in names)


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
    run_for_effects(m, node.cause)
    if m.trying and node.exc:
        m.calls.raised = m.eval(node.exc)
    if not m.trying:
        m.facts.raises.append((tick(), m.call))
    if m.trying and m.guard is m.frame.guard:
        m.facts.skipped.append((node.lineno, "it always raises"))
    raise Thrown


def _assert(m: Machine, node: ast.Assert) -> None:
    test = m.eval(node.test)
    m.facts.checks.append(test)
    if truth(test) is False or (m.inputs.benchmark and test.guess is False):
        m.fail("the assertion fails")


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
        if isinstance(target, ast.Attribute):
            delete_attribute(m, m.eval(target.value), target.attr)
        elif isinstance(target, ast.Subscript):
            delete_item(m, m.eval(target.value), m.eval(target.slice))
        elif isinstance(target, ast.Name):
            m.remove(m.scope.shared.get(target.id, m.scope).slots, target.id)


def _unknown(m: Machine, node: ast.stmt) -> None:
    # A type alias, which Python 3.12 added, is evaluated only on demand.
    if type(node).__name__ != "TypeAlias":
        m.give_up(f"{type(node).__name__} is a construct that isn't followed")


def _leave(m: Machine, node: ast.Break | ast.Continue) -> int:
    m.frame.leaving.append((m.guard, type(node) is ast.Break))
    return LEFT_LOOP


STATEMENTS: dict[type, Callable[[Machine, Any], int | None]] = {
    **dict.fromkeys(ast.stmt.__subclasses__(), _unknown),
    ast.Pass: lambda m, node: None,
    ast.Assign: _assign,
    ast.AnnAssign: _annotated,
    ast.AugAssign: _augmented,
    ast.Expr: _expression,
    ast.Return: _return,
    ast.If: _if,
    ast.Match: match_statement,
    ast.For: for_loop,
    ast.AsyncFor: for_loop,
    ast.While: while_loop,
    Loop: while_loop,
    ast.Break: _leave,
    ast.Continue: _leave,
    ast.Try: _try,
    ast.TryStar: _try,
    ast.With: _with,
    ast.AsyncWith: _with,
    ast.Raise: _raise,
    ast.Assert: _assert,
    ast.Import: import_statement,
    ast.ImportFrom: import_from,
    ast.Global: _global,
    ast.Nonlocal: _nonlocal,
    ast.Delete: _delete,
    ast.FunctionDef: define_function,
    ast.AsyncFunctionDef: define_function,
    ast.ClassDef: define_class,
}
