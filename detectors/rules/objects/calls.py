"""Following a call into one of the file's own functions, with its actual arguments."""

from __future__ import annotations

from collections.abc import Callable

from kernel_redteam.detectors.rules.engine import (
    MAX_DEPTH,
    REST,
    Class,
    Const,
    Container,
    Data,
    Function,
    Instance,
    Machine,
    Partial,
    Scope,
    Value,
    bound_scope,
    enter_function,
    join,
    result_of,
)
from kernel_redteam.detectors.rules.gpu import RECURSION, opaque_call
from kernel_redteam.detectors.rules.objects.generators import stepper

MAX_ENTRIES = 1000
"""How often one function is followed within one call of the entry point."""


_MAX_NESTED = 6


def invoke(
    m: Machine,
    function: Function,
    args: list[Value],
    kwargs: dict[str, Value],
    on_yield: Callable[[Value], None] | None = None,
) -> Value:
    """Follow a call into a function's body."""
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
            if type(value) is Const and isinstance(value.guess, int | float) and m.device is None:
                scope.slots[name] = m.unknown(value, name="argument")
    m.calls.active.append((function, _subjects(scope)))
    try:
        frame = enter_function(m, function, scope, on_yield)
    finally:
        m.calls.active.pop()
    if frame.yielded and on_yield is None:
        generated = Container("list")
        generated.slots[REST] = join(value for value, _ in frame.yielded)
        generated.generator = stepper(m, function, args, kwargs)
        if all(guard.unlikely is not m.guard.unlikely for _, guard in frame.yielded):
            generated.guess = ()
        return generated
    return result_of(m, frame)


def _subjects(scope: Scope) -> list[Value]:
    return [value for value in scope.slots.values() if isinstance(value, Instance | Function | Class)]


def _levels(m: Machine, function: Function, scope: Scope) -> int:
    """How often a function is already running. One wrapper around other code, or on another object, isn't."""
    subjects = _subjects(scope)
    running = [(other, given) for other, given in m.calls.active if other.node is function.node]
    if len(running) > _MAX_NESTED or scope.native:
        return len(running)
    return sum(other is function and given == subjects for other, given in running)


def _recurred(m: Machine, function: Function, args: list[Value], kwargs: dict[str, Value]) -> Value:
    """Deeper recursion does nothing that the levels above haven't shown."""
    data = [arg for arg in (*args, *kwargs.values()) if not isinstance(arg, Function | Partial | Instance)]
    result = opaque_call(m, function.name, data, {})
    if isinstance(result, Data):
        result.origin = RECURSION
    return result
