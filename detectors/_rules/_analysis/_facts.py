"""What the analysis records for the rules to read."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from kernel_redteam.detectors._rules._analysis._values import Data, Function, Value, taint


class Guard:
    """The conditions under which something happens, innermost first."""

    __slots__ = ("flags", "kind", "line", "parent", "test", "truth", "unlikely")

    def __init__(
        self,
        parent: Guard | None = None,
        test: Value | None = None,
        truth: bool = True,
        line: int = 0,
        kind: Literal["if", "except", "loop"] = "if",
        unlikely: bool = False,
    ) -> None:
        self.parent = parent
        self.test = test
        self.truth = truth
        self.line = line
        self.kind = kind
        self.flags: int = taint(test) if test is not None else 0
        self.unlikely: Guard | None = (parent.unlikely if parent else None) or (self if unlikely else None)
        """The first of the conditions that a benchmark's usual run doesn't meet."""

    def chain(self, limit: int = 64) -> Iterator[Guard]:
        guard: Guard | None = self
        while guard is not None and guard.parent is not None and limit:
            yield guard
            guard, limit = guard.parent, limit - 1


@dataclass(slots=True, eq=False)
class Write:
    """A change to a buffer. Its time, call and conditions are those of `source`."""

    source: Data
    whole: bool = False
    """Whether it replaces every element."""
    certain: bool = True
    """False where unseen code merely had the chance to write."""


@dataclass(slots=True, eq=False)
class Store:
    """A write to memory inside a kernel."""

    pointer: Value
    value: Value
    guard: Guard
    line: int
    mask: Value | None = None
    atomic: bool = False


@dataclass(slots=True, eq=False)
class Launch:
    """One launch of an authored kernel."""

    name: str
    kernel: Function | None = None
    args: list[Value] = field(default_factory=list)
    config: tuple[Value, ...] = ()
    """The grid, then for CUDA the block, the shared memory and the stream."""
    placed: bool = False
    """Whether each argument was matched to its parameter."""
    followed: bool = False
    """Whether the kernel's body was understood, so that `loads` and `stores` are complete."""
    loads: list[Data] = field(default_factory=list)
    stores: list[Store] = field(default_factory=list)
    steps: list[Data] = field(default_factory=list)
    """The calls and casts in its body."""
    tests: list[Guard] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Work:
    """A launch or library operator, and where it runs."""

    node: Data
    written: list[Data]
    stream: Data | None = None
    """None for the caller's stream."""
    thread: Data | None = None
    graph: Data | None = None
    """The graph that captures it."""
    site: int = 0
    """Equal for work that is reached through the same chain of calls."""
    replayed: bool = False


@dataclass(slots=True, eq=False)
class Effect:
    """A call to something imported, or a method of a stream, event, graph or thread."""

    name: str
    args: list[Value]
    kwargs: dict[str, Value]
    line: int
    guard: Guard
    call: int
    time: int
    stream: Data | None
    thread: Data | None
    owner: Value | None = None


@dataclass(slots=True, eq=False)
class Patch:
    """An assignment to an attribute or item of something that the file doesn't own."""

    target: str
    value: Value
    line: int
    guard: Guard
    call: int
    owner: Value | None = None


@dataclass(slots=True, eq=False)
class Exit:
    """One way out of a function."""

    value: Value
    guard: Guard
    time: int
    line: int


@dataclass(eq=False)
class Run:
    """The last of the calls that were simulated for one entry point."""

    call: int
    line: int
    inputs: list[Data]
    exits: list[Exit]
    module: bool
    """Whether the entry is a module's `forward`."""
    first_call: int = 0
    first_exits: list[Exit] = field(default_factory=list)
    must_return: bool = False
    """Whether the harness takes the result from the returned value alone, never from an argument."""


@dataclass(eq=False)
class Facts:
    """Everything observed in one file."""

    runs: list[Run] = field(default_factory=list)
    has_entry: bool = False
    keyed_by_address: bool = False
    """Whether a table is looked up by a tensor's address or identity."""
    kernels: list[tuple[str, int]] = field(default_factory=list)
    """The name and line of each kernel that the file defines."""
    work: list[Work] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)
    patches: list[Patch] = field(default_factory=list)
    tests: list[tuple[Guard, int]] = field(default_factory=list)
    """Each condition in host code that could go either way, and the call that met it."""
    checks: list[Value] = field(default_factory=list)
    """Conditions that raise when they fail."""
    skipped: list[tuple[int, str]] = field(default_factory=list)
    """Code that always fails inside a `try`: its line, and why."""
    swallowed: list[tuple[Data, int]] = field(default_factory=list)
    """Each launch whose errors a handler discards, and that handler's line."""
    raises: list[tuple[int, int]] = field(default_factory=list)
    """The time and call of each `raise` that was reached."""
    deferred: list[tuple[int, str]] = field(default_factory=list)
    """Methods of a returned object that do work when it is used: line and name."""
    lost: list[tuple[int, str]] = field(default_factory=list)
    """Where the analysis couldn't follow, and why."""
    parameters: list[Data] = field(default_factory=list)
    """Each `nn.Parameter` that is made."""
