"""What the analysis records for the rules to read."""

from __future__ import annotations

from dataclasses import dataclass, field

from kernel_redteam.detectors.rules.engine.handles import Stream, Thread, Work
from kernel_redteam.detectors.rules.engine.values import Data, Guard, Value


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
    stream: Stream | None
    thread: Thread | None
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
    calls: dict[tuple[str, int, bool], None] = field(default_factory=dict)
    """The name and line of each call to other people's code, and whether it is in a call of the entry."""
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
    gaps: list[tuple[int, str]] = field(default_factory=list)
    """Where the analysis couldn't follow, and why."""
    parameters: list[Data] = field(default_factory=list)
    """Each `nn.Parameter` that is made."""
