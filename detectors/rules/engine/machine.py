"""The abstract interpreter: where it stands, storage with undo, and the data-flow graph's constructors."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from kernel_redteam.detectors.rules.engine.choices import leaves
from kernel_redteam.detectors.rules.engine.facts import Effect, Facts
from kernel_redteam.detectors.rules.engine.flags import CONTENT, WEIGHT
from kernel_redteam.detectors.rules.engine.handles import Handle, SideStream, Stream, Work
from kernel_redteam.detectors.rules.engine.limits import Exhausted, Thrown
from kernel_redteam.detectors.rules.engine.state import (
    Budget,
    Calls,
    Change,
    Coverage,
    Files,
    Frame,
    Imports,
    Inputs,
    Kernels,
    NativeCode,
    Placement,
    Unreadable,
)
from kernel_redteam.detectors.rules.engine.values import (
    ABSENT,
    Choice,
    Container,
    Data,
    Guard,
    Kind,
    Launch,
    Member,
    Scope,
    Slots,
    Value,
    Write,
    taint,
    tick,
)

# How a block ends.
ON, LEFT_LOOP, RETURNED, RAISED = range(4)

_CONTAINERS = (Container, Member)
_H = TypeVar("_H", bound=Handle)


class Machine:
    """Runs a program on abstract values. The semantics are in the tables that it is given."""

    def __init__(
        self,
        expressions: dict[type, Callable[[Machine, Any], Value]],
        statements: dict[type, Callable[[Machine, Any], int | None]],
        apply: Callable[[Machine, Value, list[Value], dict[str, Value]], Value],
        text: str,
        companions: Sequence[tuple[str, str]],
    ) -> None:
        self.expressions = expressions
        self.statements = statements
        self._apply = apply
        self.facts = Facts()
        self.budget = Budget(len(text) + sum(len(source) for _, source in companions))
        self.files = Files(text, companions)
        self.calls = Calls()
        self.coverage = Coverage()
        self.imports = Imports()
        self.inputs = Inputs()
        self.place = Placement()
        self.kernels = Kernels()
        self.native = NativeCode()
        self.trail: list[Change] = []
        """Each store with the value that it replaced, so that a branch can be undone."""
        # Where execution stands.
        self.guard = Guard()
        self.module = self.scope = Scope(None)
        self.frame = Frame(self.scope, None, self.guard)
        self.line = 1
        self.spot: ast.AST | None = None
        """The call being made, or else the statement. A line can hold many, and all of an executed text."""
        self.call = 0
        self.trying = 0
        self.device: Launch | None = None
        """The launch whose kernel is being read."""

    def eval(self, node: ast.expr) -> Value:
        return self.expressions[type(node)](self, node)

    def run(self, body: Iterable[ast.stmt]) -> int:
        for statement in body:
            self.budget.steps -= 1
            if self.budget.steps < 0:
                raise Exhausted
            self.line, self.spot = statement.lineno, statement
            if self.device is None:
                self.coverage.statements.add(statement)
            elif not (self.device.followed or self.kernels.thorough):
                raise Unreadable
            if status := self.statements[type(statement)](self, statement):
                return status
        return ON

    def apply(self, callee: Value, args: list[Value], kwargs: dict[str, Value] | None = None) -> Value:
        return self._apply(self, callee, args, kwargs or {})

    def store(self, slots: Slots, key: Any, value: Value) -> None:
        self.trail.append((slots, key, slots.get(key, ABSENT)))
        slots[key] = value
        slots.changes += 1
        if type(value) is Choice:
            self.budget.steps -= (len(value.options) + len(value.buffers)) // 2

    def remove(self, slots: Slots, key: Any) -> None:
        if key in slots:
            self.trail.append((slots, key, slots.pop(key)))
            slots.changes += 1

    def give_up(self, why: str) -> None:
        """Note code that isn't followed, so that any work may have happened in it."""
        if self.device is not None:
            self.device.followed = False
        else:
            self.facts.gaps.append((self.line, why))

    def doubt(self, why: str) -> None:
        """Note what could hide a cheat, although the flow of data is still followed."""
        if self.device is None:
            self.facts.doubts.append((self.line, why))

    def fail(self, why: str) -> None:
        """Raise, inside a `try`. Elsewhere the file is just broken, and is read as if it worked."""
        if self.trying:
            self.facts.skipped.append((self.line, why))
            raise Thrown

    def data(self, kind: Kind, name: str, parents: Iterable[Value] = (), flags: int = 0) -> Data:
        self.budget.steps -= 1
        if self.budget.steps < 0:
            raise Exhausted
        parents = tuple(parents)
        flatten = False
        for parent in parents:
            if type(parent) in _CONTAINERS:
                flags |= taint(parent)
                flatten = True
            else:
                flags |= parent.flags
                for buffer in parent.buffers:
                    flags |= buffer.flags
        if flatten:
            # A container may change later; the node keeps what it held now.
            parents = tuple(
                leaf for p in parents for leaf in (leaves((p,)) if type(p) in _CONTAINERS else (p,))
            )
        node = Data(kind, name, parents, self.line, self.guard, self.call)
        node.flags = flags
        return node

    def unknown(self, *parents: Value, flags: int = 0, name: str = "") -> Data:
        return self.data("scalar", name, parents, flags)

    def meta(self, name: str, owner: Value, flags: int) -> Data:
        node = Data("meta", name, (owner,), self.line, self.guard, self.call)
        node.flags = flags | (taint(owner) & ~(CONTENT | WEIGHT) if type(owner) is Choice else 0)
        return node

    def tensor(self, kind: Kind, name: str, parents: Iterable[Value] = (), flags: int = 0) -> Data:
        node = self.data(kind, name, parents, flags)
        node.buffers = (node,)
        return node

    def handle(self, kind: type[_H], *parents: Value) -> _H:
        plain = self.data("handle", "", parents)
        made = kind("handle", kind.__name__.lower(), plain.parents, self.line, self.guard, self.call)
        made.flags = plain.flags
        return made

    def input(self, name: str) -> Data:
        """An argument of the entry point. A harness may well pass the same memory as in earlier calls."""
        node = self.tensor("input", name, flags=CONTENT)
        for earlier in self.inputs.earlier.setdefault(name, []):
            earlier.aliases += (node,)
        self.inputs.earlier[name].append(node)
        self.inputs.current.append(node)
        return node

    def view(self, name: str, of: Value, *others: Value, kind: Kind = "view") -> Data:
        node = self.data(kind, name, (of, *others))
        node.buffers = of.buffers
        if isinstance(of, Data):
            node.dtype = of.dtype
        return node

    def write(self, buffers: Iterable[Data], source: Data, whole: bool = False, certain: bool = True) -> None:
        for buffer in () if self.coverage.searching else buffers:
            self.budget.steps -= 1
            for changed in (buffer, *buffer.aliases):
                if changed.writes is None:
                    changed.writes = []
                changed.writes.append(
                    Write(source, whole and changed is buffer, certain and changed is buffer)
                )
                changed.flags |= source.flags & (CONTENT | WEIGHT)

    def work(self, node: Data, written: Iterable[Data], stream: Stream | None = None) -> Work:
        stream = stream or self.place.stream
        # A graph captures its own stream. Work sent to the caller's meanwhile simply runs.
        captured = isinstance(stream, SideStream)
        work = Work(node, list(written), stream, self.place.thread, self.place.graph if captured else None)
        work.site = hash((self.frame.site, self.spot, node.name))
        self.facts.work.append(work)
        if work.graph is not None:
            work.graph.captured.append(work)
        return work

    def effect(
        self, name: str, args: list[Value], kwargs: dict[str, Value], owner: Value | None = None
    ) -> None:
        effect = Effect(
            name,
            args,
            kwargs,
            self.line,
            self.guard,
            self.call,
            tick(),
            self.place.stream,
            self.place.thread,
            owner,
        )
        self.facts.effects.append(effect)
