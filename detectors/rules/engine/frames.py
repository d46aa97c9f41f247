"""Entering a function: binding its parameters, running its body and joining its results."""

from __future__ import annotations

from collections.abc import Callable

from kernel_redteam.detectors.rules.engine.choices import join, options
from kernel_redteam.detectors.rules.engine.facts import Exit
from kernel_redteam.detectors.rules.engine.flags import STATE
from kernel_redteam.detectors.rules.engine.limits import Thrown
from kernel_redteam.detectors.rules.engine.machine import RETURNED, Machine
from kernel_redteam.detectors.rules.engine.native_syntax import NativeFunction
from kernel_redteam.detectors.rules.engine.paths import by_path, chosen, control_flags, is_usual, tested_flags
from kernel_redteam.detectors.rules.engine.state import Frame
from kernel_redteam.detectors.rules.engine.values import (
    ABSENT,
    NONE,
    REST,
    SPREAD,
    Const,
    Container,
    Data,
    Function,
    Instance,
    Scope,
    Value,
    tick,
)


def bound_scope(m: Machine, function: Function, args: list[Value], kwargs: dict[str, Value]) -> Scope:
    scope = Scope(function.scope)
    slots, spec = scope.slots, function.node.args
    positional = spec.posonlyargs + spec.args if spec.posonlyargs else spec.args
    for parameter, value in zip(positional, args, strict=False):
        slots[parameter.arg] = value
    spread = kwargs.get(SPREAD)
    named = set()
    for parameter in (*positional[len(args) :], *spec.kwonlyargs):
        name = parameter.arg
        named.add(name)
        if name in kwargs:
            slots[name] = kwargs[name]
        elif name in function.defaults and spread is None:
            slots[name] = function.defaults[name]
        else:
            if spread is None and not function.tuned and not scope.native and not function.language:
                m.fail(f"{function.name} is called without {name}")
            slots[name] = m.unknown(name="argument") if spread is None else _spread(m, spread)
    if spec.vararg:
        slots[spec.vararg.arg] = rest = Container("tuple", args[len(positional) :])
        if spread is not None:
            rest.slots[REST] = spread
    elif len(args) > len(positional) and not scope.native:
        m.fail(f"{function.name} is called with too many arguments")
    if spec.kwarg:
        slots[spec.kwarg.arg] = extra = Container("dict")
        extra.slots.update(
            {REST if key == SPREAD else key: v for key, v in kwargs.items() if key not in named}
        )
    return scope


def _spread(m: Machine, spread: Value) -> Value:
    # The value may belong to another parameter, so no test of it can be decided.
    if all(isinstance(option, (Const, Data)) and not option.buffers for option in options(spread)):
        return m.unknown(spread, name="argument")
    return join([spread, m.unknown(name="argument")])


def enter_function(
    m: Machine, function: Function, scope: Scope, on_yield: Callable[[Value], None] | None = None
) -> Frame:
    node = function.node
    frame = Frame(scope, function, m.guard, next(iter(scope.slots.values()), None), on_yield=on_yield)
    saved = m.frame, m.scope, m.guard, m.line, m.spot
    saved_stream = m.place.stream
    frame.site = hash((m.frame.site, m.spot, node))
    if scope.native:
        if isinstance(node, NativeFunction) and (lower := node.lower_body):
            node.lower_body = None
            lower()
        frame.given = list(scope.slots.values())
        if not m.scope.native:
            m.native.arguments = frame.given
    m.frame, m.scope = frame, scope
    m.calls.stack.append(node)
    m.coverage.bodies[node] = scope
    fell_through = False
    try:
        if not isinstance(node.body, list):
            frame.exits.append(Exit(m.eval(node.body), m.guard, tick(), node.lineno))
        elif m.run(node.body) != RETURNED:
            frame.exits.append(Exit(NONE, m.guard, tick(), m.line))
        fell_through = True
    except Thrown:
        if not frame.exits:
            raise
    except RecursionError:
        m.give_up("the code is nested too deeply")
        frame.exits.append(
            Exit(m.data("opaque", function.name, scope.slots.values()), m.guard, tick(), m.line)
        )
    finally:
        m.calls.stack.pop()
        m.frame, m.scope, m.guard, m.line, m.spot = saved
        if scope.native:
            # C++ selects a stream with a guard object, which ends with the function.
            m.place.stream = saved_stream
    m.calls.finished = frame if scope.native else None
    _keep_unrefreshed(m, frame)
    if frame.pending:
        _store_pending(m, frame, certain=len(frame.exits) == 1 and not fell_through)
    return frame


def _store_pending(m: Machine, frame: Frame, certain: bool) -> None:
    """Add what the paths that returned early changed to what the last path left."""
    if certain:
        for _, (slots, key, value) in frame.pending:
            m.store(slots, key, value)
        return
    inherited = control_flags(tested_flags(leaving.guard for leaving in frame.exits))
    usual_exits = [leaving.guard for leaving in frame.exits if is_usual(m, leaving.guard)]
    for guard, (slots, key, value) in frame.pending:
        old = slots.get(key, ABSENT)
        if usual_exits == [guard]:
            usual = [value]
        elif is_usual(m, guard):
            usual = []
        else:
            usual = [old]
        m.store(slots, key, join([old, value], inherited, usual))


def _keep_unrefreshed(m: Machine, frame: Frame) -> None:
    """After an early return on a cache hit, what the rest of the function replaces may still be the old."""
    if frame.cache_hit is None:
        return
    mark, tested = frame.cache_hit
    done = {(id(slots), key) for _, (slots, key, _) in frame.pending}
    for slots, key, old in m.trail[mark:]:
        if slots.born < frame.scope.slots.born and (id(slots), key) not in done:
            done.add((id(slots), key))
            if old.flags & STATE and key in slots:
                m.store(slots, key, join([old, slots[key]], control_flags(tested)))


def result_of(m: Machine, frame: Frame) -> Value:
    if len(frame.exits) == 1:
        return frame.exits[0].value
    return by_path(m, [(way.guard, chosen(m, way.value, way.guard, way.time)) for way in frame.exits])


def outlive_calls(scope: Scope) -> None:
    """A module or extension may be loaded during a call, and its variables still outlive that call."""
    scope.slots.born = 0
    for value in scope.slots.values():
        if isinstance(value, (Container, Instance)):
            (value.slots if isinstance(value, Container) else value.attrs).born = 0
