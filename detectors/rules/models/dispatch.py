"""What calling a value does, by the kind of value."""

from __future__ import annotations

from collections.abc import Callable

from kernel_redteam.detectors.rules.engine import (
    ABSENT,
    ADDRESS,
    MAX_OPTIONS,
    NONE,
    REST,
    SPREAD,
    STATE,
    Builtin,
    Choice,
    Class,
    Const,
    Container,
    Data,
    Function,
    Guard,
    Imported,
    Instance,
    Machine,
    Member,
    Partial,
    Value,
    alternatives,
    join,
    leaves,
    taint,
    usual_options,
)
from kernel_redteam.detectors.rules.gpu import launch_kernel
from kernel_redteam.detectors.rules.models.imported import call_imported
from kernel_redteam.detectors.rules.models.instances import instantiate
from kernel_redteam.detectors.rules.models.methods import call_method, call_object
from kernel_redteam.detectors.rules.objects import hook_of, invoke


def call_value(m: Machine, callee: Value, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if type(callee) is Imported:
        return call_imported(m, callee.path, args, kwargs)
    if type(callee) is Member:
        return call_method(m, callee.owner, callee.name, args, kwargs)
    if type(callee) is Function:
        if callee.language and m.device is None:
            return launch_kernel(m, callee, (), args, kwargs)
        if callee.positional and m.trying and not m.scope.native:
            _check_binding(m, callee, args, kwargs)
        return (
            _memoised(m, callee, args, kwargs) if callee.memo is not None else invoke(m, callee, args, kwargs)
        )
    if type(callee) is Partial:
        args, kwargs = callee.args + args, callee.kwargs | kwargs
        if callee.config and m.device is None:
            return launch_kernel(m, callee.callee, callee.config, args, kwargs)
        return call_value(m, callee.callee, args, kwargs)
    if type(callee) is Builtin:
        return callee.apply(args, kwargs)
    if type(callee) is Class:
        hook = hook_of(m, callee, "__call__")
        return m.apply(hook, args, kwargs) if hook else instantiate(m, callee, args, kwargs)
    if type(callee) is Choice:
        return _any_of(m, callee, args, kwargs)
    if type(callee) is Const and (callee.guess is None or callee is ABSENT):
        m.fail("None is called")
    return call_object(m, callee, args, kwargs)


def _any_of(m: Machine, callee: Choice, args: list[Value], kwargs: dict[str, Value]) -> Value:
    callable_ones = [option for option in callee.options if type(option) is not Const]
    if m.scope.native or any(type(option) is Function and option.scope.native for option in callable_ones):
        # Overloads that take another number of arguments aren't meant.
        callable_ones = [option for option in callable_ones if _takes(option, len(args))] or callable_ones
    if m.scope.native and any(type(option) is Imported for option in callable_ones):
        # A pointer to one of the driver's functions is blank until it has been looked up.
        callable_ones = [option for option in callable_ones if not _is_blank(option)]
    if len(callable_ones) <= 1:
        return call_value(m, callable_ones[0] if callable_ones else NONE, args, kwargs)
    if len(callable_ones) > 2 * MAX_OPTIONS:
        m.give_up("too many possible callees")
    # The choice may stand for each pass of a loop over callables, so its options don't exclude one another.
    pick = m.unknown(flags=callee.flags & ~(STATE | ADDRESS), name="dispatch")
    usual = usual_options(callee)

    def side(option: Value) -> tuple[Guard, Callable[[], Value]]:
        guard = Guard(m.guard, pick, True, m.line, "loop", unlikely=option not in usual)
        return guard, lambda: call_value(m, option, args, kwargs)

    return alternatives(m, map(side, callable_ones[: 2 * MAX_OPTIONS]))


def _is_blank(value: Value) -> bool:
    return type(value) is Data and value.kind == "scalar" and not value.parents and not value.origin


def _check_binding(m: Machine, callee: Function, args: list[Value], kwargs: dict[str, Value]) -> None:
    """A binding that names no parameters takes each by position."""
    if keyword := next((name for name in kwargs if name != SPREAD), None):
        m.fail(f"the binding of {callee.name} takes no keyword {keyword}")
    if args and not kwargs and not _takes(callee, len(args)):
        m.fail(f"{callee.name} takes {len(callee.node.args.args)} arguments, and is given {len(args)}")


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
        miss = m.unknown(flags=STATE | keyed | (taint(Container("tuple", args)) & ADDRESS), name="cached")
        m.facts.keyed_by_address |= bool(miss.flags & ADDRESS)
        result = alternatives(
            m,
            [
                (Guard(m.guard, miss, True, m.line), lambda: invoke(m, function, args, kwargs)),
                (Guard(m.guard, miss, False, m.line), lambda: earlier),
            ],
        )
    if any(leaf.buffers or isinstance(leaf, (Function, Instance)) for leaf in leaves([result])) or (
        type(result) is Container and result.kind != "tuple"
    ):
        m.store(function.memo, REST, join([earlier or result, result]))
    return result
