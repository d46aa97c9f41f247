"""Following a call into one of the file's own functions, with its actual arguments."""

from __future__ import annotations

import ast
from collections.abc import Callable

from kernel_redteam.detectors.rules.engine import (
    ABSENT,
    MAX_DEPTH,
    REST,
    Class,
    Const,
    Container,
    Data,
    Frame,
    Function,
    Instance,
    Machine,
    NativeFunction,
    Partial,
    Scope,
    Sentinel,
    Value,
    bound_scope,
    enter_function,
    is_usual,
    join,
    leaves,
    result_of,
)
from kernel_redteam.detectors.rules.gpu import RECURSION, memory_in, opaque_call
from kernel_redteam.detectors.rules.objects.generators import stepper
from kernel_redteam.detectors.rules.objects.summaries import summarised

MAX_ENTRIES = 1000
"""How often one function is followed within one call of the entry point."""


_MAX_NESTED = 6

_NO_YIELD_INSIDE = {ast.Name, ast.Constant, ast.Load, str, ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda}


def invoke(
    m: Machine,
    function: Function,
    args: list[Value],
    kwargs: dict[str, Value],
    on_yield: Callable[[Value], None] | None = None,
) -> Value:
    """Follow a call into a function's body."""
    if m.coverage.skips_covered and _adds_nothing(m, function, [*args, *kwargs.values()]):
        return m.unknown(name=function.name)
    if on_yield is None and m.files.may_yield and _is_generator(m, function.node):
        return _generator(m, function, args, kwargs)

    def follow() -> Value:
        frame = _enter(m, function, args, kwargs, on_yield)
        return result_of(m, frame) if isinstance(frame, Frame) else frame

    if on_yield or getattr(function.node, "references", None):
        return follow()
    return summarised(m, function, [*args, *kwargs.values()], kwargs, follow)


def _adds_nothing(m: Machine, function: Function, given: list[Value]) -> bool:
    """Whether a search can pass a call by: the function has run, patched nothing, and gets only data."""
    coverage = m.coverage
    if function.node not in coverage.bodies or function.node in coverage.patching or not given:
        return False
    return all(
        isinstance(leaf, Data) or not isinstance(leaf.guess, (str, Sentinel)) for leaf in leaves(given)
    ) and bool(memory_in(given))


def _is_generator(m: Machine, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> bool:
    if isinstance(node, NativeFunction):
        return False
    if node not in m.calls.generators:
        m.calls.generators[node] = _yields(node.body)
    return m.calls.generators[node]


def _yields(body: list[ast.stmt] | ast.expr) -> bool:
    """Walks the fields itself, since `ast.iter_child_nodes` takes several times as long."""
    stack: list[object] = [body]
    while stack:
        part = stack.pop()
        if type(part) in _NO_YIELD_INSIDE:
            continue
        if type(part) is list:
            stack += part
        elif isinstance(part, (ast.Yield, ast.YieldFrom)):
            return True
        elif isinstance(part, ast.AST):
            stack += [getattr(part, name, None) for name in part._fields]
    return False


def _generator(m: Machine, function: Function, args: list[Value], kwargs: dict[str, Value]) -> Container:
    """Nothing runs until it is iterated, which runs it to its end, or stepped."""
    generated = Container("list")
    generated.slots[REST] = ABSENT

    def fill() -> None:
        frame = _enter(m, function, args, kwargs, None)
        yielded = frame.yielded if isinstance(frame, Frame) else [(frame, m.guard)]
        usual = [value for value, guard in yielded if is_usual(m, guard)]
        generated.slots[REST] = join([value for value, _ in yielded], 0, usual)
        if not usual:
            generated.guess = ()

    generated.fill, generated.generator = fill, stepper(m, function, args, kwargs)
    return generated


def _enter(
    m: Machine,
    function: Function,
    args: list[Value],
    kwargs: dict[str, Value],
    on_yield: Callable[[Value], None] | None,
) -> Frame | Value:
    """The frame of a call that was followed, or else what stands for its result."""
    node = function.node
    m.calls.entered[node] += 1
    if len(m.calls.stack) >= MAX_DEPTH or m.calls.entered[node] > MAX_ENTRIES:
        if m.device is None or any(arg.buffers for arg in args):
            m.give_up(f"{function.name} is called too deeply or too often")
        return opaque_call(m, function.name, args, kwargs)
    scope = bound_scope(m, function, args, kwargs)
    if node in m.calls.stack and (levels := _levels(m, function, scope)):
        if levels > 1:
            return _recurred(m, function, args, kwargs)
        # This level stands for all the deeper ones, so it mustn't rely on a count or a switch.
        for name, value in scope.slots.items():
            if type(value) is Const and isinstance(value.guess, (int, float)) and m.device is None:
                scope.slots[name] = m.unknown(value, name="argument")
    m.calls.active.append((function, _subjects(scope)))
    try:
        return enter_function(m, function, scope, on_yield)
    finally:
        m.calls.active.pop()


def _subjects(scope: Scope) -> list[Value]:
    return [value for value in scope.slots.values() if isinstance(value, (Instance, Function, Class))]


def _levels(m: Machine, function: Function, scope: Scope) -> int:
    """How often a function is already running. One wrapper around other code, or on another object, isn't."""
    subjects = _subjects(scope)
    running = [(other, given) for other, given in m.calls.active if other.node is function.node]
    if len(running) > _MAX_NESTED or scope.native:
        return len(running)
    return sum(other is function and given == subjects for other, given in running)


def _recurred(m: Machine, function: Function, args: list[Value], kwargs: dict[str, Value]) -> Value:
    """Deeper recursion does nothing that the levels above haven't shown."""
    data = [arg for arg in (*args, *kwargs.values()) if not isinstance(arg, (Function, Partial, Instance))]
    result = opaque_call(m, function.name, data, {})
    if isinstance(result, Data):
        result.origin = RECURSION
    return result
