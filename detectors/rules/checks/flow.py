"""Questions about the data-flow graph: what is returned, what it came from, and what may be skipped."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from types import NoneType
from typing import Any, NamedTuple

from kernel_redteam.detectors.rules.engine import (
    ARBITRARY,
    CLOCK,
    COUNTER,
    MAX_INSIDE,
    MAX_ITEMS,
    RANDOM,
    Choice,
    Const,
    Container,
    Data,
    Exit,
    Guard,
    Imported,
    Instance,
    Member,
    Run,
    Value,
    Write,
    leaves,
    overflow,
    usually,
)
from kernel_redteam.detectors.rules.gpu import REORDERING

_VIEWS = ("view", "exit", "pointer")
_REARRANGING = REORDERING | {"[]", "narrow", "select", "diagonal", "unfold", "as_strided", "expand", "chunk"}


def conditions(guards: Iterable[Guard], assumed: int = 0) -> int:
    """`assumed` with these guards' conditions too, as a set of bits. A later condition overrides."""
    for guard in guards:
        held, denied = guard.bits()
        assumed = assumed & ~denied | held
    return assumed


def otherwise(link: Guard, assumed: int = 0) -> int:
    """The conditions on the way to a test, with the test itself going the other way."""
    return conditions([link], assumed) & ~link.bit(link.truth) | link.bit(not link.truth)


def settles(assumed: int, link: Guard) -> bool:
    return bool(assumed & (link.bit(True) | link.bit(False)))


def compatible(guard: Guard, assumed: int) -> bool:
    return not guard.bits()[1] & assumed


def implied(guard: Guard, assumed: int) -> bool:
    return not guard.bits()[0] & ~assumed


class _AsNeeded:
    """Nodes that are found as far as anyone reads them, and remembered."""

    def __init__(self, rest: Iterator[Data]) -> None:
        self._found: list[Data] = []
        self._rest = rest

    def __iter__(self) -> Iterator[Data]:
        for index in count():
            if index == len(self._found):
                if (node := next(self._rest, None)) is None:
                    return
                self._found.append(node)
            yield self._found[index]


@dataclass(eq=False)
class Outcome:
    """One thing that a call may hand back, with the path on which it does."""

    node: Data
    guards: tuple[Guard, ...]
    time: int
    call: int
    line: int
    gaps: tuple[tuple[int, int], ...] = ()
    """Spans of time that belong to other paths."""
    rearranged: bool = False
    """Whether it is a slice or a transposition of `node`, which may be all that the task asks."""
    group: Value | None = None
    """The tuple, list or object that it is returned in."""
    only_usual: bool = False

    @cached_property
    def usual(self) -> Outcome:
        """The same outcome without whatever the benchmark's usual run doesn't do."""
        return replace(self, only_usual=True)

    @cached_property
    def assumed(self) -> int:
        return conditions(self.guards)

    @cached_property
    def tests(self) -> list[Guard]:
        links = (link for guard in self.guards for link in guard.chain() if link.kind != "loop")
        return list({id(link.test): link for link in links}.values())

    @property
    def unlikely(self) -> bool:
        return any(guard.unlikely for guard in self.guards)

    def admits(self, node: Data) -> bool:
        """Whether something can have happened on the way to this outcome."""
        if self.only_usual and node.guard.unlikely and node.kind not in ("input", "scalar", "exit"):
            return False
        if node.call != self.call:
            return True
        if node.guard.bits()[1] & self.assumed:
            return False
        return not self.gaps or not any(a < node.time < b for a, b in self.gaps)

    @cached_property
    def writes(self) -> list[Write]:
        return [w for w in self.node.writes or () if w.source.time < self.time and self.admits(w.source)]

    @cached_property
    def sources(self) -> Iterable[Data]:
        """Every node whose elements may end up in it. Most questions are answered by the first few."""
        return _AsNeeded(upstream([self.node], self.time, self))


class _Way(NamedTuple):
    """A part of the returned value, and how it was come by."""

    value: Value
    guards: tuple[Guard, ...]
    gaps: tuple[tuple[int, int], ...] = ()
    moved: bool = False
    group: Value | None = None


def outcomes(run: Run, exits: list[Exit], call: int) -> list[Outcome]:
    found: list[Outcome] = []
    for leaving in exits:
        stack = [_Way(leaving.value, (leaving.guard,))]
        seen: set[tuple[Value, int]] = set()
        while stack:
            if len(seen) > 4 * MAX_INSIDE or len(found) > MAX_ITEMS:
                overflow("ways to return")
                break
            way = stack.pop()
            value = way.value
            if (key := (value, conditions(way.guards))) in seen:
                continue
            seen.add(key)
            inner: Iterable[Value] = ()
            if type(value) is Choice:
                inner = value.options
                if way.group is None and any(option.guess is None for option in value.options):
                    # Where it returns nothing, its result is in an argument.
                    usual = value.guess is None
                    inner = [
                        *inner,
                        *(node for node in _output_arguments(run) if usual or node.detail == "output"),
                    ]
            elif type(value) is Container or (type(value) is Instance and not value.buffers):
                inner = value.values() if isinstance(value, Container) else list(value.attrs.values())
                way = way._replace(group=way.group or value)
            elif type(value) is Member:
                inner = (value.owner,)
            elif type(value) is Instance:
                inner = value.buffers
            elif type(value) is Const:
                inner = _output_arguments(run) if value.guess is None and returns_nothing(leaving) else ()
            elif isinstance(value, Data) and value.kind in ("view", "exit", "pointer"):
                inner, way = value.parents[:1], way._replace(moved=way.moved or value.name in _REARRANGING)
                if value.kind == "exit" and value.call == call:
                    way = way._replace(
                        guards=(*way.guards, value.guard), gaps=(*way.gaps, (value.time, value.until))
                    )
            elif isinstance(value, Data):
                guards = (*way.guards, value.guard) if value.call == call else way.guards
                chosen_on = next((guard.line for guard in way.guards[::-1] if guard.line), 0)
                line = (value.line if value.kind != "input" else chosen_on) or leaving.line
                found.append(Outcome(value, guards, leaving.time, call, line, way.gaps, way.moved, way.group))
            stack += [way._replace(value=item) for item in inner]
    return found


def returns_nothing(leaving: Exit) -> bool:
    return not any(leaf.buffers for leaf in leaves([leaving.value]))


def _output_arguments(run: Run) -> list[Data]:
    """Where the result of an entry point that returns nothing is."""
    tensors = [node for node in run.inputs if node.buffers and not run.must_return]
    named = [node for node in tensors if node.detail == "output"]
    return named or [node for node in tensors if node.writes] or tensors[-1:]


def _time(write: Write) -> int:
    return write.source.time


def upstream(roots: Iterable[Value], time: int, path: Outcome | None = None) -> Iterator[Data]:
    """The nodes that the elements of `roots`, read at `time`, may come from."""
    seen: set[Data] = set()
    followed: set[Write] = set()
    read_at: dict[Data, int] = {}
    stack = [(root, time) for root in roots]
    while stack:
        value, at = stack.pop()
        if not isinstance(value, Data):
            stack += [(leaf, at) for leaf in leaves([value]) if isinstance(leaf, Data)]
            stack += [(buffer, at) for buffer in value.buffers] if type(value) is Instance else []
            continue
        is_view = value.kind in _VIEWS
        if value in seen and not (value.buffers if is_view else value.writes):
            continue
        if read_at.get(value) == at or value.kind == "meta":
            continue
        read_at[value] = at
        if path is not None and value.kind != "input" and not path.admits(value):
            continue
        if is_view:
            stack += [(inner, at) for inner in (value.buffers if value in seen else value.parents)]
            if value not in seen:
                seen.add(value)
                yield value
            continue
        replaced = False
        writes = value.writes or ()
        for index in range(bisect_left(writes, at, key=_time) - 1, -1, -1):
            write = writes[index]
            if replaced := write in followed:
                break
            source = write.source
            if path is not None and not path.admits(source):
                continue
            followed.add(write)
            stack.append((source, source.time))
            if replaced := write.whole and implied(source.guard, path.assumed if path else 0):
                break
        if not replaced and value not in seen:
            seen.add(value)
            yield value
            stack += [(parent, value.time) for parent in value.parents if type(parent) is not Const]
            if value.kind == "opaque":
                stack += [(buffer, at) for buffer in value.buffers[1:]]


def skipping(writes: list[Write], assumed: int, wanted: int) -> Guard | None:
    """A test that depends on `wanted` and lets a call make none of these writes."""
    guards = dict.fromkeys(write.source.guard for write in writes)
    seen: set[Guard] = set()
    for guard in guards:
        for link in guard.chain():
            if link in seen:
                break
            seen.add(link)
            if link.kind == "loop" or not link.flags & wanted or settles(assumed, link):
                continue
            other_way = otherwise(link, assumed)
            if not any(compatible(other, other_way) for other in guards):
                return link
    return None


def spelling(test: Value | None, depth: int = 3) -> Any:
    """Equal for one test that is written out twice."""
    if type(test) is Const and isinstance(test.guess, (int, float, str, NoneType)):
        return test.guess
    if type(test) is Imported:
        return test.path
    if (
        isinstance(test, Data)
        and test.kind in ("scalar", "meta")
        and test.parents
        and depth
        and not test.flags & (RANDOM | CLOCK | COUNTER)
    ):
        return (test.name, *(spelling(parent, depth - 1) for parent in test.parents))
    return test


def surely_follows(later: Guard, earlier: Guard) -> bool:
    """Whether the usual run, once it has met one set of conditions, meets another."""
    known = {spelling(link.test): link.truth for link in earlier.chain()}
    return all(
        (link.kind == "loop" and not link.flags & ARBITRARY)
        or (link.test and link.truth in (known.get(spelling(link.test)), usually(link.test)))
        for link in later.chain()
    )
