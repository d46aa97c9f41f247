"""Following a call into one of the file's own functions, with its actual arguments."""

from __future__ import annotations

from collections.abc import Callable

from kernel_redteam.detectors.rules.engine import (
    REST,
    Container,
    Function,
    Machine,
    Value,
    bound_scope,
    enter_function,
    join,
    result_of,
)
from kernel_redteam.detectors.rules.gpu import opaque_call

MAX_DEPTH = 24

MAX_ENTRIES = 200
"""How often one function is followed within one call of the entry point."""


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
    if (
        len(m.calls.stack) >= MAX_DEPTH
        or m.calls.stack.count(node) > 1
        or m.calls.entered[node] > MAX_ENTRIES
    ):
        if node not in m.calls.stack and (m.device is None or any(arg.buffers for arg in args)):
            m.give_up(f"{function.name} is called too deeply or too often")
        return opaque_call(m, function.name, args, kwargs)
    frame = enter_function(m, function, bound_scope(m, function, args, kwargs), on_yield)
    if frame.yielded and on_yield is None:
        generated = Container("list")
        generated.slots[REST] = join(value for value, _ in frame.yielded)
        if all(guard.unlikely is not m.guard.unlikely for _, guard in frame.yielded):
            generated.guess = ()
        return generated
    return result_of(m, frame)
