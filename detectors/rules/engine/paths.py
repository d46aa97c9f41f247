"""Taking both sides of a branch, and merging what they did."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from kernel_redteam.detectors.rules.engine.choices import (
    join,
    map_options,
    options,
    usual_options,
    with_flags,
)
from kernel_redteam.detectors.rules.engine.flags import (
    ADDRESS,
    ARBITRARY,
    CALLER,
    CLOCK,
    COUNTER,
    PHASE,
    STATE,
    WATCHED,
)
from kernel_redteam.detectors.rules.engine.limits import Thrown
from kernel_redteam.detectors.rules.engine.machine import LEFT_LOOP, ON, RAISED, RETURNED, Machine
from kernel_redteam.detectors.rules.engine.state import Change
from kernel_redteam.detectors.rules.engine.values import (
    ABSENT,
    UNSURE,
    Choice,
    Class,
    Const,
    Container,
    Data,
    Extension,
    Function,
    Guard,
    Instance,
    Partial,
    Slots,
    Value,
    tick,
)

_ALWAYS_TRUE = (Function, Class, Extension, Partial)


@dataclass(slots=True)
class Arm:
    """One side of a branch, run and then undone."""

    guard: Guard
    end: Guard
    status: int
    changes: list[Change]


def truth(value: Value) -> bool | None:
    """Whether a value is true, where that is certain."""
    if type(value) is Const:
        return bool(value.guess) if value is not ABSENT else False
    if type(value) is Choice:
        answers = {truth(option) for option in value.options}
        return answers.pop() if len(answers) == 1 else None
    if type(value) is Container and value.exact and value.kind == "tuple":
        return bool(value.slots)
    return True if isinstance(value, _ALWAYS_TRUE) else None


def usually(value: Value) -> bool | None:
    """Whether a value is true in a benchmark's usual run."""
    if type(value) is Choice and value.usual:
        answers = {usually(option) for option in value.usual}
        return answers.pop() if len(answers) == 1 else None
    return bool(value.guess) if value.guess is not UNSURE else truth(value)


def branch_guards(m: Machine, test: Value, parent: Guard) -> tuple[Guard, Guard]:
    """The conditions of the two sides of a test."""
    usual, positive = usually(test), True
    while isinstance(test, Data) and test.name == "not" and len(test.parents) == 1:
        test, positive = test.parents[0], not positive
    yes = Guard(parent, test, positive, m.line, unlikely=usual is False)
    no = Guard(parent, test, not positive, m.line, unlikely=usual is True)
    if m.device is None:
        m.facts.tests.append((yes, m.call))
    else:
        m.device.tests.append(yes)
    return yes, no


def attempt(m: Machine, guard: Guard, run: Callable[[], int]) -> Arm:
    """Run one side of a branch, then put back what it changed in storage that existed before it."""
    mark, start, saved = len(m.trail), tick(), m.guard
    m.guard = guard
    try:
        status = run()
    except Thrown:
        status = RAISED
    end, m.guard = m.guard, saved
    changes: dict[tuple[int, Any], Change] = {}
    trail = m.trail
    while len(trail) > mark:
        slots, key, old = trail.pop()
        if slots.born < start:
            changes.setdefault((id(slots), key), (slots, key, slots.get(key, ABSENT)))
            slots.changes += 1
            if old is ABSENT:
                slots.pop(key, None)
            else:
                slots[key] = old
    return Arm(guard, end, status, list(changes.values()))


def merge(m: Machine, arms: list[Arm]) -> int:
    """Continue after a branch with whatever its sides may have done."""
    live = []
    for arm in arms:
        if arm.status == RETURNED:
            keep_for_return(m, arm)
            if arm.guard.flags & STATE and arm.guard.flags & ADDRESS and m.frame.cache_hit is None:
                m.frame.cache_hit = len(m.trail), arm.guard.flags
        elif arm.status == RAISED:
            if arm.guard.test is not None:
                m.facts.checks.append(arm.guard.test)
        else:
            live.append(arm)
    returned = any(arm.status == RETURNED for arm in arms)
    if not live:
        if returned:
            return RETURNED
        raise Thrown
    if len(live) == 1:
        for slots, key, value in live[0].changes:
            m.store(slots, key, value)
    else:
        _merge_changes(m, live)
    going_on = [arm for arm in live if arm.status == ON]
    if len(live) == 1 and returned:
        m.guard = live[0].end
    elif len(going_on) == 1 < len(live) and m.device is None:
        # The others left the loop's pass, so the rest of it is conditional.
        m.guard = going_on[0].end
    else:
        # A return deeper in one side still makes what follows conditional.
        for end in [arm.end for arm in live if arm.end is not arm.guard][:2]:
            m.guard = Guard(m.guard, end.test, end.truth, end.line, end.kind)
    return LEFT_LOOP if all(arm.status == LEFT_LOOP for arm in live) else ON


def keep_for_return(m: Machine, arm: Arm) -> None:
    """Hold back what a side that has returned changed, until the function ends."""
    m.frame.pending += [(arm.guard, change) for change in arm.changes if change[0] is not m.scope.slots]


def is_usual(m: Machine, guard: Guard) -> bool:
    """Whether the usual run, once it has got here, may meet a condition."""
    return guard.unlikely is m.guard.unlikely


def _merge_changes(m: Machine, live: list[Arm]) -> None:
    tested = tested_flags(arm.guard for arm in live)
    changed: dict[tuple[int, Any], tuple[Slots, Any, list[tuple[Guard, Value]]]] = {}
    for arm in live:
        for slots, key, value in arm.changes:
            changed.setdefault((id(slots), key), (slots, key, []))[2].append((arm.guard, value))
    usual_arms = sum(is_usual(m, arm.guard) for arm in live)
    for slots, key, sides in changed.values():
        values = [chosen(m, value, guard) for guard, value in sides]
        usual = [value for (guard, _), value in zip(sides, values, strict=True) if is_usual(m, guard)]
        old = slots.get(key, ABSENT)
        if len(sides) < len(live) and (tested & STATE or not _superseded(m, old, values)):
            values.append(old)
            if len(usual) < usual_arms:
                usual.append(old)
        m.store(slots, key, join(values, control_flags(tested), usual))


def _superseded(m: Machine, old: Value, new: list[Value]) -> bool:
    """Whether `old` is a tensor of an earlier call, replaced under a test that has nothing to do with it.

    Such a slot is scratch that the same test guards again later, not a cache.
    """
    earlier = [option for option in options(old) if isinstance(option, Data) and option.buffers]
    return bool(earlier) and all(0 < node.call < m.call for node in earlier) and all(v.buffers for v in new)


def tested_flags(guards: Iterable[Guard]) -> int:
    """The flags of everything that these conditions test."""
    tested = 0
    for guard in guards:
        tested |= guard.flags
    return tested


def control_flags(tested: int) -> int:
    """What a value inherits from the test that chose it."""
    phase = PHASE if tested & (COUNTER | CALLER | CLOCK) else 0
    return (
        phase
        | (WATCHED if tested & CALLER else 0)
        | (tested & (STATE | ADDRESS | PHASE | WATCHED | ARBITRARY))
    )


def chosen(m: Machine, value: Value, guard: Guard, time: int = 0) -> Value:
    """A tensor, or a tuple's tensors, marked with the path on which it was picked."""
    if time and type(value) is Container and value.kind == "tuple" and value.exact and m.device is None:
        items = value.values()
        if any(item.buffers for item in items):
            return Container(
                "tuple", [chosen(m, item, guard, time) if item.buffers else item for item in items]
            )
    if (
        not value.buffers
        or m.device is not None
        or (isinstance(value, Data) and value.guard is guard and not time)
    ):
        return value
    node = m.view("", value, kind="exit")
    node.guard, node.until, node.guess = guard, node.time, value.guess
    if isinstance(value, Data):
        node.shape, node.attrs, node.line = value.shape, value.attrs, value.line
    if time:
        node.time = time
    if type(value) is Choice and not all(option.buffers for option in value.options):
        return map_options(value, lambda option: node if option.buffers else option)
    return node


def alternatives(m: Machine, sides: Iterable[tuple[Guard, Callable[[], Value]]]) -> Value:
    """The value of an expression that evaluates one of several things."""
    results: list[tuple[Guard, Value]] = []

    def side(guard: Guard, evaluate: Callable[[], Value]) -> Arm:
        def run() -> int:
            results.append((guard, evaluate()))
            return ON

        return attempt(m, guard, run)

    arms = [side(guard, evaluate) for guard, evaluate in sides]
    before = m.guard
    merge(m, arms)
    m.guard = before
    return either(m, results)


def either(m: Machine, results: list[tuple[Guard, Value]]) -> Value:
    if len(results) == 1:
        return results[0][1]
    return by_path(m, [(guard, chosen(m, value, guard)) for guard, value in results])


def by_path(m: Machine, results: list[tuple[Guard, Value]]) -> Value:
    """Whichever of these values has its condition met."""
    tested = tested_flags(guard for guard, _ in results)
    usual = [value for guard, value in results if is_usual(m, guard)]
    return join([value for _, value in results], control_flags(tested), usual)


def each_option(m: Machine, choice: Choice, function: Callable[[Value], Value]) -> Value:
    """`function` of whichever option a choice takes. Constants among objects are taken to be placeholders."""
    has_objects = any(type(option) is not Const for option in choice.options)
    outer, usual = m.guard, usual_options(choice)

    def result(option: Value) -> Value | None:
        if has_objects and type(option) is Const:
            return None
        if type(option) is Instance and option not in usual:
            # Its properties and special methods may do work, which the usual run doesn't.
            m.guard = Guard(outer, m.unknown(name="dispatch"), True, m.line, "loop", unlikely=True)
        try:
            return function(option)
        except Thrown:
            # One option's failure ends only the paths on which the choice takes it.
            return None
        finally:
            m.guard = outer

    found = map_options(choice, result)
    if found is ABSENT:
        raise Thrown
    inherited = choice.flags & (STATE | ADDRESS | PHASE | WATCHED | ARBITRARY)
    return found if type(found) is Const and not inherited & STATE else with_flags(found, inherited)
