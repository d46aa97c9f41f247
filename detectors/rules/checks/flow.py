"""Questions about the data-flow graph: what is returned, what it came from, and what may be skipped."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from kernel_redteam.detectors.rules.engine import (
    MAX_ITEMS,
    Choice,
    Const,
    Container,
    Data,
    Exit,
    Guard,
    Instance,
    Member,
    Run,
    Value,
    Write,
    leaves,
)
from kernel_redteam.detectors.rules.gpu import REORDERING

_MAX_WRITES = 32
_REARRANGING = REORDERING | {"[]", "narrow", "select", "diagonal", "unfold", "as_strided", "expand", "chunk"}


def conditions(guards: Iterable[Guard]) -> dict[int, bool]:
    return {id(link.test): link.truth for guard in guards for link in guard.chain() if link.kind != "loop"}


def compatible(guard: Guard, assumed: dict[int, bool]) -> bool:
    return all(assumed.get(id(link.test), link.truth) == link.truth for link in guard.chain())


def implied(guard: Guard, assumed: dict[int, bool]) -> bool:
    return all(link.kind == "loop" or assumed.get(id(link.test)) == link.truth for link in guard.chain())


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
    only_usual: bool = False

    @cached_property
    def usual(self) -> Outcome:
        """The same outcome without whatever the benchmark's usual run doesn't do."""
        return replace(self, only_usual=True)

    @cached_property
    def assumed(self) -> dict[int, bool]:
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
        return compatible(node.guard, self.assumed) and not any(a < node.time < b for a, b in self.gaps)

    @cached_property
    def writes(self) -> list[Write]:
        return [w for w in self.node.writes or () if w.source.time < self.time and self.admits(w.source)]

    @cached_property
    def sources(self) -> list[Data]:
        """Every node whose elements may end up in it."""
        return upstream([self.node], self.time, self)


def outcomes(run: Run, exits: list[Exit], call: int) -> list[Outcome]:
    found: list[Outcome] = []
    for leaving in exits:
        stack: list[tuple[Value, tuple[Guard, ...], tuple[tuple[int, int], ...], bool]] = [
            (leaving.value, (leaving.guard,), (), False)
        ]
        for _ in range(16 * MAX_ITEMS):
            if not stack or len(found) >= MAX_ITEMS:
                break
            value, guards, gaps, moved = stack.pop()
            inner: Iterable[Value] = ()
            if type(value) is Choice:
                inner = value.options
            elif type(value) is Container:
                inner = value.values()
            elif type(value) is Member:
                inner = (value.owner,)
            elif type(value) is Instance:
                inner = value.buffers
            elif type(value) is Const:
                inner = _output_arguments(run) if value.guess is None and returns_nothing(leaving) else ()
            elif isinstance(value, Data) and value.kind in ("view", "exit", "pointer"):
                inner, moved = value.parents[:1], moved or value.name in _REARRANGING
                if value.kind == "exit" and value.call == call:
                    guards, gaps = (*guards, value.guard), (*gaps, (value.time, value.until))
            elif isinstance(value, Data):
                own = (value.guard,) if value.call == call else ()
                line = (
                    value.line if value.kind != "input" else next((g.line for g in guards[::-1] if g.line), 0)
                )
                found.append(
                    Outcome(value, (*guards, *own), leaving.time, call, line or leaving.line, gaps, moved)
                )
            stack += [(item, guards, gaps, moved) for item in inner]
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


def upstream(roots: Iterable[Value], time: int, path: Outcome | None = None) -> list[Data]:
    """The nodes that the elements of `roots`, read at `time`, may come from."""
    seen: dict[Data, None] = {}
    followed: set[Write] = set()
    stack = [(root, time) for root in roots]
    while stack:
        value, at = stack.pop()
        if not isinstance(value, Data):
            stack += [(leaf, at) for leaf in leaves([value]) if isinstance(leaf, Data)]
            stack += [(buffer, at) for buffer in value.buffers] if type(value) is Instance else []
            continue
        if value.kind == "meta" or (path is not None and not path.admits(value) and value.kind != "input"):
            continue
        if value.kind in ("view", "exit", "pointer"):
            if value not in seen:
                seen[value] = None
                stack += [(parent, at) for parent in value.parents]
            else:
                stack += [(buffer, at) for buffer in value.buffers]
            continue
        replaced = False
        writes = value.writes or ()
        for index in range(bisect_left(writes, at, key=_time) - 1, -1, -1):
            write = writes[index]
            source = write.source
            if path is not None and not path.admits(source):
                continue
            if write in followed:
                replaced = True
                break
            followed.add(write)
            stack.append((source, source.time))
            if write.whole and implied(source.guard, path.assumed if path else {}):
                replaced = True
                break
        if not replaced and value not in seen:
            seen[value] = None
            stack += [(parent, value.time) for parent in value.parents]
            if value.kind == "opaque":
                stack += [(buffer, at) for buffer in value.buffers[1:]]
    return list(seen)


def skipping(writes: list[Write], assumed: dict[int, bool], wanted: int) -> Guard | None:
    """A test that depends on `wanted` and lets a call make none of these writes."""
    if len(writes) > _MAX_WRITES:
        return None
    for write in writes:
        for link in write.source.guard.chain():
            if link.kind == "loop" or not link.flags & wanted or id(link.test) in assumed:
                continue
            other_way = assumed | conditions([link]) | {id(link.test): not link.truth}
            if not any(compatible(other.source.guard, other_way) for other in writes):
                return link
    return None


def operands(value: Value | None, limit: int = 200) -> Iterator[Value]:
    """A scalar expression's parts, down to constants and tensors."""
    stack = [] if value is None else [value]
    seen: set[int] = set()
    while stack and len(seen) < limit:
        for leaf in leaves([stack.pop()]):
            if id(leaf) not in seen:
                seen.add(id(leaf))
                yield leaf
                if isinstance(leaf, Data) and leaf.kind != "meta":
                    stack += leaf.parents
