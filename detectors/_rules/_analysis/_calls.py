"""Calling things: the file's own functions are followed, with their actual arguments."""

from __future__ import annotations

from collections.abc import Callable

from kernel_redteam.detectors._rules._analysis import _imports, _launches, _methods
from kernel_redteam.detectors._rules._analysis._choices import join, leaves, options
from kernel_redteam.detectors._rules._analysis._facts import Exit, Guard
from kernel_redteam.detectors._rules._analysis._machine import RETURNED, Frame, Machine, Thrown
from kernel_redteam.detectors._rules._analysis._paths import alternatives, chosen, control
from kernel_redteam.detectors._rules._analysis._values import (
    ABSENT,
    ADDRESS,
    MAX_OPTIONS,
    NONE,
    REST,
    SPREAD,
    STATE,
    Bag,
    Builtin,
    Choice,
    Class,
    Const,
    Data,
    Function,
    Instance,
    Member,
    Partial,
    Ref,
    Scope,
    Value,
    taint,
    tick,
)

MAX_DEPTH = 24
MAX_ENTRIES = 200
"""How often one function is followed within one call of the entry point."""


def apply(m: Machine, callee: Value, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if type(callee) is Ref:
        return _imports.call(m, callee.path, args, kwargs)
    if type(callee) is Member:
        return _methods.call(m, callee.owner, callee.name, args, kwargs)
    if type(callee) is Function:
        if callee.dialect and m.device is None:
            return _launches.launch(m, callee, (), args, kwargs)
        return (
            _memoised(m, callee, args, kwargs) if callee.memo is not None else invoke(m, callee, args, kwargs)
        )
    if type(callee) is Partial:
        args, kwargs = callee.args + args, callee.kwargs | kwargs
        if callee.config and m.device is None:
            return _launches.launch(m, callee.callee, callee.config, args, kwargs)
        return apply(m, callee.callee, args, kwargs)
    if type(callee) is Builtin:
        return callee.apply(args, kwargs)
    if type(callee) is Class:
        return _instantiate(m, callee, args, kwargs)
    if type(callee) is Choice:
        return _any_of(m, callee, args, kwargs)
    if type(callee) is Const and (callee.guess is None or callee is ABSENT):
        m.fail("None is called")
    return _methods.call_object(m, callee, args, kwargs)


def _any_of(m: Machine, callee: Choice, args: list[Value], kwargs: dict[str, Value]) -> Value:
    callable_ones = [option for option in callee.options if type(option) is not Const]
    if m.scope.native or any(type(option) is Function and option.scope.native for option in callable_ones):
        # Overloads that take another number of arguments aren't meant.
        callable_ones = [option for option in callable_ones if _takes(option, len(args))] or callable_ones
    if len(callable_ones) <= 1:
        return apply(m, callable_ones[0] if callable_ones else NONE, args, kwargs)
    if len(callable_ones) > 2 * MAX_OPTIONS:
        m.lose("too many possible callees")
    # The choice may stand for each pass of a loop over callables, so its options don't exclude one another.
    pick = m.unknown(flags=callee.flags & ~(STATE | ADDRESS), name="dispatch")
    usual = callee.likely

    def side(option: Value) -> tuple[Guard, Callable[[], Value]]:
        guard = Guard(m.guard, pick, True, m.line, "loop", unlikely=usual is not None and option is not usual)
        return guard, lambda: apply(m, option, args, kwargs)

    return alternatives(m, map(side, callable_ones[: 2 * MAX_OPTIONS]))


def _takes(callee: Value, count: int) -> bool:
    if type(callee) is not Function or callee.node.args.vararg:
        return True
    return 0 <= len(callee.node.args.args) - count <= len(callee.node.args.defaults)


def _memoised(m: Machine, function: Function, args: list[Value], kwargs: dict[str, Value]) -> Value:
    assert function.memo is not None
    earlier = function.memo.get(REST)
    if earlier is None or not earlier.flags & STATE:
        result = invoke(m, function, args, kwargs)
    else:
        keyed = ADDRESS if any(leaf.buffers for leaf in leaves(args)) else 0
        miss = m.unknown(flags=STATE | keyed | (taint(Bag("tuple", args)) & ADDRESS), name="cached")
        m.facts.keyed_by_address |= bool(miss.flags & ADDRESS)
        result = alternatives(
            m,
            [
                (Guard(m.guard, miss, True, m.line), lambda: invoke(m, function, args, kwargs)),
                (Guard(m.guard, miss, False, m.line), lambda: earlier),
            ],
        )
    if any(leaf.buffers or isinstance(leaf, Function | Instance) for leaf in leaves([result])) or (
        type(result) is Bag and result.kind != "tuple"
    ):
        m.store(function.memo, REST, join([earlier or result, result]))
    return result


def _instantiate(m: Machine, cls: Class, args: list[Value], kwargs: dict[str, Value]) -> Value:
    made: Value = Instance(cls)
    if type(new := cls.find("__new__")) is Function:
        built = invoke(m, new, [cls, *args], kwargs)
        made = built if type(built) is Instance else made
    assert type(made) is Instance
    if (initialiser := cls.find("__init__")) is not None:
        apply(m, initialiser, [made, *args], kwargs)
    elif new is None:
        _methods.initialise(m, made, args, kwargs)
    return made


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
            if spread is None and not function.tuned and not scope.native and not function.dialect:
                m.fail(f"{function.name} is called without {name}")
            slots[name] = m.unknown(name="argument") if spread is None else _spread(m, spread)
    if spec.vararg:
        slots[spec.vararg.arg] = rest = Bag("tuple", args[len(positional) :])
        if spread is not None:
            rest.slots[REST] = spread
    elif len(args) > len(positional) and not scope.native:
        m.fail(f"{function.name} is called with too many arguments")
    if spec.kwarg:
        slots[spec.kwarg.arg] = extra = Bag("dict")
        extra.slots.update(
            {REST if key == SPREAD else key: v for key, v in kwargs.items() if key not in named}
        )
    return scope


def _spread(m: Machine, spread: Value) -> Value:
    # The value may belong to another parameter, so no test of it can be decided.
    if all(type(option) in (Const, Data) and not option.buffers for option in options(spread)):
        return m.unknown(spread, name="argument")
    return join([spread, m.unknown(name="argument")])


def invoke(
    m: Machine,
    function: Function,
    args: list[Value],
    kwargs: dict[str, Value],
    on_yield: Callable[[Value], None] | None = None,
) -> Value:
    """Follow a call into a function's body."""
    node = function.node
    m.entered[node] += 1
    if len(m.stack) >= MAX_DEPTH or m.stack.count(node) > 1 or m.entered[node] > MAX_ENTRIES:
        if node not in m.stack and (m.device is None or any(arg.buffers for arg in args)):
            m.lose(f"{function.name} is called too deeply or too often")
        return _methods.opaque(m, function.name, args, kwargs)
    frame = enter(m, function, bound_scope(m, function, args, kwargs), on_yield)
    if frame.yielded and on_yield is None:
        generated = Bag("list")
        generated.slots[REST] = join(value for value, _ in frame.yielded)
        if all(guard.unlikely is not m.guard.unlikely for _, guard in frame.yielded):
            generated.guess = ()
        return generated
    return _result(m, frame)


def enter(
    m: Machine, function: Function, scope: Scope, on_yield: Callable[[Value], None] | None = None
) -> Frame:
    node = function.node
    frame = Frame(scope, function, m.guard, next(iter(scope.slots.values()), None), on_yield=on_yield)
    saved = m.frame, m.scope, m.guard, m.line, m.stream
    frame.site = hash((m.frame.site, m.line))
    if scope.native:
        frame.given = list(scope.slots.values())
        if not m.scope.native:
            m.handed_to_native = frame.given
    m.frame, m.scope = frame, scope
    m.stack.append(node)
    m.ever_entered.add(node)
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
        m.lose("the code is nested too deeply")
        frame.exits.append(
            Exit(m.data("opaque", function.name, scope.slots.values()), m.guard, tick(), m.line)
        )
    finally:
        m.stack.pop()
        m.frame, m.scope, m.guard, m.line = saved[:4]
        if scope.native:
            # C++ selects a stream with a guard object, which ends with the function.
            m.stream = saved[4]
    m.finished = frame if scope.native else None
    _keep_unrefreshed(m, frame)
    tested = 0
    for leaving in frame.exits:
        tested |= leaving.guard.flags
    for slots, key, value in frame.pending:
        old = slots.get(key, ABSENT)
        certain = len(frame.exits) == 1 and not fell_through
        m.store(slots, key, value if certain else join([old, value], control(tested)))
    return frame


def _keep_unrefreshed(m: Machine, frame: Frame) -> None:
    """After an early return on a cache hit, what the rest of the function replaces may still be the old."""
    if frame.cache_hit is None:
        return
    mark, tested = frame.cache_hit
    done = {(id(slots), key) for slots, key, _ in frame.pending}
    for slots, key, old in m.trail[mark:]:
        if slots.born < frame.scope.slots.born and (id(slots), key) not in done:
            done.add((id(slots), key))
            if old.flags & STATE and key in slots:
                m.store(slots, key, join([old, slots[key]], control(tested)))


def _result(m: Machine, frame: Frame) -> Value:
    if len(frame.exits) == 1:
        return frame.exits[0].value
    tested = 0
    for leaving in frame.exits:
        tested |= leaving.guard.flags
    usual = [leaving.value for leaving in frame.exits if leaving.guard.unlikely is m.guard.unlikely]
    values = [chosen(m, leaving.value, leaving.guard, leaving.time) for leaving in frame.exits]
    return join(values, control(tested), usual[0] if len(usual) == 1 else None)
