"""Not following a plain computation for the third time.

A large submission calls the same helpers from dozens of places. Once a helper has been seen to do nothing
but compute, further calls with the same constants and the same surroundings are one step each.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import takewhile
from types import NoneType
from typing import Any, Literal

from kernel_redteam.detectors.rules.engine import (
    ABSENT,
    CALLER,
    CLOCK,
    CONTENT,
    COUNTER,
    MAX_ITEMS,
    PHASE,
    STATE,
    UNSURE,
    WATCHED,
    Change,
    Choice,
    Const,
    Container,
    Data,
    Footprint,
    Function,
    Imported,
    Instance,
    Launch,
    Machine,
    Member,
    Partial,
    SideStream,
    Slots,
    Value,
    Work,
    is_usual,
    join,
    leaves,
    options,
    taint,
    tick,
)
from kernel_redteam.detectors.rules.gpu import are_pointers, as_one, memory_in, positions_of

_LARGE_ANALYSIS = 6000
"""The steps after which it pays."""
_COSTLY_CALL = 20
_LEAST_SIZE = 8
_PLAIN = (int, float, str, NoneType)
_HISTORY = STATE | COUNTER | PHASE | CALLER | CLOCK | WATCHED
_ORDERS_WORK = re.compile(r"(?i)synchronize|wait|record|start|join|replay|capture")


@dataclass(frozen=True, slots=True)
class _Summary:
    step: Data | None
    """The chief launch or operator, which stands for all of them."""
    reads: frozenset[int]
    writes: frozenset[int]
    other_reads: tuple[Data, ...]
    other_writes: tuple[Data, ...]
    """With `other_reads`, the memory that it reaches by other ways than its arguments."""
    result: Any
    variables: tuple[Change, ...]
    objects: tuple[tuple[Slots, int], ...]
    """With `variables`, all that must be unchanged for it to hold."""


def summarised(
    m: Machine, function: Function, given: list[Value], names: Iterable[str], follow: Callable[[], Value]
) -> Value:
    """The result of a call: by its summary if it has one that holds, and otherwise from `follow`."""
    spent = m.budget.allowance - m.budget.steps
    if spent < _LARGE_ANALYSIS or m.device or m.kernels.thorough or function.node not in m.coverage.bodies:
        return follow()
    template = (
        function.scope.slots.values() if function.scope.native and function.scope.parent else [function]
    )
    key = (function.node, bool(m.trying), *names, *map(_likeness, (*given, *template)))
    summary = m.calls.summaries.get(key)
    if summary and _holds(summary):
        return _apply(m, summary, given)
    facts = m.facts
    lists: tuple[list[Any], ...] = (
        facts.work,
        facts.effects,
        facts.patches,
        facts.gaps,
        facts.doubts,
        m.trail,
        m.calls.outer_reads,
    )
    marks, began, steps = [*map(len, lists)], tick(), m.budget.steps
    result = follow()
    if steps - m.budget.steps >= _COSTLY_CALL and summary is not False:
        work, effects, patches, gaps, doubts, trail, reads = (
            new[mark:] for new, mark in zip(lists, marks, strict=True)
        )
        plain = (
            not gaps and not doubts and all(patch.target.startswith("torch.backends.") for patch in patches)
        )
        plain = plain and not any(_ORDERS_WORK.search(effect.name) for effect in effects)
        plain = plain and _keeps_nothing(trail, began) and all(_is_plain(m, step) for step in work)
        m.calls.summaries[key] = plain and _summary(m, work, given, result, reads, began)
    return result


def _likeness(value: Value) -> Any:
    if type(value) is Const and isinstance(value.guess, _PLAIN):
        # Sizes differ from call to call, and only switches change what a helper does.
        is_size = type(value.guess) is int and value.guess >= _LEAST_SIZE
        return type(value.guess), _LEAST_SIZE if is_size else value.guess
    if type(value) is Imported:
        return value.path
    if type(value) is Data or all(type(option) in (Data, Const, Member) for option in options(value)):
        usual = value.guess if isinstance(value.guess, _PLAIN) else UNSURE
        return bool(value.buffers), taint(value) & (_HISTORY | CONTENT), usual
    if type(value) is Container and value.kind == "tuple" and not memory_in([value]):
        return tuple(map(_likeness, value.values()))
    return value


def _keeps_nothing(trail: list[Change], began: int) -> bool:
    """Whether what a call leaves behind holds no tensor and counts nothing."""
    left = {slots.get(key, ABSENT) for slots, key, _ in trail if slots.born < began}
    return not any(
        (leaf.buffers and not are_pointers(leaf)) or (type(leaf) is Const and leaf.stepped)
        for leaf in leaves(left)
    )


def _is_plain(m: Machine, work: Work) -> bool:
    """Whether a step runs where its caller does, whatever earlier calls did."""
    here = work.stream is m.place.stream or not isinstance(work.stream, SideStream)
    own = takewhile(lambda link: link is not m.guard, work.node.guard.chain())
    chosen_by_history = any(link.flags & _HISTORY for link in own if link.kind != "loop")
    return here and work.thread is m.place.thread and not work.replayed and not chosen_by_history


def _summary(
    m: Machine, work: list[Work], given: list[Value], result: Value, reads: list[Change], began: int
) -> _Summary | Literal[False]:
    variables = {(id(slots), key): (slots, key, value) for slots, key, value in reads if slots.born < began}
    objects = _reachable([*given, *(value for _, _, value in variables.values())])
    shape = _shape(result, given, began)
    older = [buffer for step in work for buffer in step.written if buffer.time < began]
    useful = _leading_to([*memory_in([result]), *older], began)
    work = [step for step in work if step.node in useful]
    whole = as_one(work) if work else None
    if objects is None or shape is None or (whole and not is_usual(m, whole.node.guard)):
        return False
    read = (
        {buffer: None for parent in whole.node.parents for buffer in parent.buffers if buffer.time < began}
        if whole
        else {}
    )
    written = {buffer: None for buffer in whole.written if buffer.time < began} if whole else {}
    passed = {buffer for arg in given for buffer in arg.buffers}
    return _Summary(
        whole.node if whole else None,
        positions_of(given, read),
        positions_of(given, written),
        tuple(buffer for buffer in read if buffer not in passed),
        tuple(buffer for buffer in written if buffer not in passed),
        shape,
        tuple(variables.values()),
        tuple((slots, slots.changes) for slots in objects),
    )


def _leading_to(results: list[Data], began: int) -> set[Data]:
    """The nodes of a call that its results come from. Work whose output is dropped stands for nothing."""
    found: set[Data] = set()
    while results:
        if (node := results.pop()) in found:
            continue
        found.add(node)
        writes = list(takewhile(lambda write: write.source.time > began, reversed(node.writes or ())))
        last = next((index for index, write in enumerate(writes) if write.whole), None)
        results += [write.source for write in writes[: None if last is None else last + 1]]
        if last is None and node.time > began:
            results += [buffer for parent in node.parents for buffer in parent.buffers]
    return found


def _reachable(values: list[Value]) -> list[Slots] | None:
    """The storage that a call could read through these values. None if there is too much of it."""
    found: dict[int, Slots] = {}
    while values:
        value = values.pop()
        owned = [value.slots if type(value) is Container else getattr(value, "attrs", None)]
        owned += [cls.attrs for cls in value.cls.lineage] if type(value) is Instance and value.cls else []
        values += value.options if type(value) is Choice else value.args if type(value) is Partial else ()
        for slots in owned:
            if slots is not None and id(slots) not in found and not isinstance(value, Data):
                found[id(slots)] = slots
                values += slots.values()
        if len(found) > MAX_ITEMS:
            return None
    return list(found.values())


def _shape(result: Value, given: list[Value], began: int) -> Any:
    """How to make such a result: a value, an argument's place, "new", a tuple or a list of choices."""
    if type(result) is Const:
        return result
    if result.buffers:
        if all(buffer.time > began and buffer.flags & CONTENT for buffer in result.buffers):
            return "new"
        return next((i for i, arg in enumerate(given) if arg is result), None)
    if isinstance(result, Data) and result.kind in ("scalar", "meta") and not result.origin:
        return result if result.guess is UNSURE and not result.flags & CONTENT else None
    parts = result.values() if type(result) is Container and result.exact and result.kind == "tuple" else None
    shapes = [
        _shape(part, given, began) for part in parts or (result.options if type(result) is Choice else ())
    ]
    if not shapes or None in shapes:
        return None
    return tuple(shapes) if parts else [shape for i, shape in enumerate(shapes) if shape not in shapes[:i]]


def _holds(summary: _Summary) -> bool:
    return all(_still(slots.get(key, ABSENT), value) for slots, key, value in summary.variables) and all(
        slots.changes == changes for slots, changes in summary.objects
    )


def _still(now: Value, then: Value) -> bool:
    return now is then or (not now.buffers and _likeness(now) == _likeness(then))


def _apply(m: Machine, summary: _Summary, given: list[Value]) -> Value:
    m.calls.outer_reads += summary.variables
    written = [*summary.other_writes, *(buffer for i in summary.writes for buffer in given[i].buffers)]

    def make(shape: Any) -> Value:
        if shape == "new":
            written.append(m.tensor("alloc", "empty"))
            return written[-1]
        if isinstance(shape, (tuple, list)):
            return Container("tuple", map(make, shape)) if type(shape) is tuple else join(map(make, shape))
        if isinstance(shape, Data):
            return m.unknown(flags=shape.flags)
        return given[shape] if type(shape) is int else shape

    result = make(summary.result)
    if (chief := summary.step) is not None:
        read = [*(given[i] for i in summary.reads), *summary.other_reads]
        node = m.data(chief.kind, chief.name, read)
        node.line, node.detail, node.origin = chief.line, chief.detail, chief.origin
        if chief.launch:
            node.launch = Launch(
                chief.name,
                footprint=Footprint(summary.reads, summary.writes),
                over_budget=chief.launch.over_budget,
            )
        m.write(written, node, certain=False)
        m.work(node, written)
    return result
