"""The state of the abstract interpreter: storage with undo, paths, and the data-flow graph's constructors."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from kernel_redteam.detectors._rules._analysis._choices import leaves
from kernel_redteam.detectors._rules._analysis._facts import Effect, Exit, Facts, Guard, Launch, Work, Write
from kernel_redteam.detectors._rules._analysis._task import Benchmark
from kernel_redteam.detectors._rules._analysis._values import (
    ABSENT,
    CONTENT,
    WEIGHT,
    Bag,
    Choice,
    Data,
    Extension,
    Function,
    Kind,
    Member,
    Scope,
    Slots,
    Value,
    taint,
    tick,
)

Change = tuple[Slots, Any, Value]

# How a block ends.
ON, LEFT_LOOP, RETURNED, RAISED = range(4)

MAX_STEPS = 3_000_000
"""A step is a statement, a call or a node. With the allowance by size, this bounds time and memory."""

_CONTAINERS = (Bag, Member)


class Thrown(Exception):
    """The code under analysis certainly raises here."""


class Exhausted(Exception):
    """The analysis has taken all the steps that a file of this size is allowed."""


@dataclass(slots=True, eq=False)
class Frame:
    scope: Scope
    function: Function | None
    guard: Guard
    receiver: Value | None = None
    site: int = 0
    exits: list[Exit] = field(default_factory=list)
    pending: list[Change] = field(default_factory=list)
    """What paths that have already returned changed."""
    cache_hit: tuple[int, int] | None = None
    """For a return on tensors that were seen before: the trail's length then, and the test's flags."""
    on_yield: Callable[[Value], None] | None = None
    given: list[Value] = field(default_factory=list)
    """What its parameters held at the start."""
    yielded: list[tuple[Value, Guard]] = field(default_factory=list)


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
        self.text = text
        self.companions = companions
        size = len(text) + sum(len(source) for _, source in companions)
        self.allowance = self.steps = min(60_000 + 3 * size, MAX_STEPS)
        self.facts = Facts()
        self.guard = Guard()
        self.module = self.scope = Scope(None)
        self.frame = Frame(self.scope, None, self.guard)
        self.line = 1
        self.call = 0
        self.trail: list[Change] = []
        self.stack: list[ast.AST] = []
        self.entered: Counter[ast.AST] = Counter()
        self.ever_entered: set[ast.AST] = set()
        self.trying = 0
        self.star_imports: list[str] = []
        self.foreign = Slots()
        """Attributes set on imported things, by full name."""
        self.on_inputs = Slots()
        """Attributes set on inputs, which a harness passes again."""
        self.files = Slots()
        self.operators: dict[str, Value] = {}
        """What `torch.ops` offers."""
        self.extensions: dict[str, Extension] = {}
        self.inputs: list[Data] = []
        self.earlier_inputs: dict[str, list[Data]] = {}
        self.escaped: dict[Data, None] = {}
        """Buffers whose addresses were put where any kernel might find them."""
        self.stream: Data | None = None
        self.thread: Data | None = None
        self.graph: Data | None = None
        self.autocast: str | None = None
        self.device: Launch | None = None
        """The launch whose kernel is being read."""
        self.finished: Frame | None = None
        """The call that ended last."""
        self.handed_to_native: list[Value] = []
        self.template_kernels = False
        """Whether native code uses a library, such as CUTLASS, whose templates make and launch kernels."""
        self.native_launches = False
        """Whether native code has a launch anywhere."""
        self.follow_kernels = True
        self.task: Benchmark | None = None

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    def eval(self, node: ast.expr) -> Value:
        return self.expressions[type(node)](self, node)

    def run(self, body: Iterable[ast.stmt]) -> int:
        for statement in body:
            self.steps -= 1
            if self.steps < 0:
                raise Exhausted
            self.line = statement.lineno
            if status := self.statements[type(statement)](self, statement):
                return status
        return ON

    def apply(self, callee: Value, args: list[Value], kwargs: dict[str, Value] | None = None) -> Value:
        return self._apply(self, callee, args, kwargs or {})

    def store(self, slots: Slots, key: Any, value: Value) -> None:
        self.trail.append((slots, key, slots.get(key, ABSENT)))
        slots[key] = value
        if type(value) is Choice:
            self.steps -= (len(value.options) + len(value.buffers)) // 2

    def lose(self, why: str) -> None:
        if self.device is not None:
            self.device.followed = False
        else:
            self.facts.lost.append((self.line, why))

    def fail(self, why: str) -> None:
        """Raise, inside a `try`. Elsewhere the file is just broken, and is read as if it worked."""
        if self.trying:
            self.facts.skipped.append((self.line, why))
            raise Thrown

    def data(self, kind: Kind, name: str, parents: Iterable[Value] = (), flags: int = 0) -> Data:
        self.steps -= 1
        if self.steps < 0:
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

    def input(self, name: str) -> Data:
        """An argument of the entry point. A harness may well pass the same memory as in earlier calls."""
        node = self.tensor("input", name, flags=CONTENT)
        for earlier in self.earlier_inputs.setdefault(name, []):
            earlier.aliases += (node,)
        self.earlier_inputs[name].append(node)
        self.inputs.append(node)
        return node

    def view(self, name: str, of: Value, *others: Value, kind: Kind = "view") -> Data:
        node = self.data(kind, name, (of, *others))
        node.buffers = of.buffers
        if type(of) is Data:
            node.dtype = of.dtype
        return node

    def write(self, buffers: Iterable[Data], source: Data, whole: bool = False, certain: bool = True) -> None:
        for buffer in buffers:
            self.steps -= 1
            for changed in (buffer, *buffer.aliases):
                if changed.writes is None:
                    changed.writes = []
                changed.writes.append(
                    Write(source, whole and changed is buffer, certain and changed is buffer)
                )
                changed.flags |= source.flags & (CONTENT | WEIGHT)

    def work(self, node: Data, written: Iterable[Data], stream: Data | None = None) -> Work:
        stream = stream or self.stream
        # A graph captures its own stream. Work sent to the caller's meanwhile simply runs.
        captured = stream is not None and stream.name == "stream"
        work = Work(node, list(written), stream, self.thread, self.graph if captured else None)
        work.site = hash((self.frame.site, self.line))
        self.facts.work.append(work)
        if work.graph is not None:
            work.graph.detail.append(work)
        return work

    def effect(
        self, name: str, args: list[Value], kwargs: dict[str, Value], owner: Value | None = None
    ) -> None:
        effect = Effect(
            name, args, kwargs, self.line, self.guard, self.call, tick(), self.stream, self.thread, owner
        )
        self.facts.effects.append(effect)
