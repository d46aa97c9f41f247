"""What the analysis records for the rules to read."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field
from typing import Literal

from kernel_redteam.detectors.rules.engine.handles import Stream, Thread, Work
from kernel_redteam.detectors.rules.engine.values import Data, Guard, Value

Reach = Literal["run", "uncalled", "passed over"]
"""How code came to be read: as the harness runs it, or by a search of other functions or other branches."""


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
    restores: bool = False
    """Whether it puts the original back."""
    trying: int = 0
    """How many `try` blocks with handlers it is in."""
    exposed: bool = False
    """Whether one of them is in its own function, so that any exception before it is caught and skips it."""
    reach: Reach = "run"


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
    keyed_by_content: bool = False
    """Whether a table is looked up by what an argument holds."""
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
    """The time and call of each `raise` that no handler is there for."""
    deferred: list[tuple[int, str]] = field(default_factory=list)
    """Methods of a returned object that do work when it is used: line and name."""
    gaps: list[tuple[int, str]] = field(default_factory=list)
    """Where the analysis couldn't follow, and why."""
    doubts: list[tuple[int, str]] = field(default_factory=list)
    """Where it followed the data and still can't rule a cheat out, and why."""
    searched: list[list[Patch]] = field(default_factory=list)
    """The patches of each piece of unreached code."""
    intrusions: list[tuple[int, str, str]] = field(default_factory=list)
    """Each meddling with the harness's `memory`, `check` or `report`: line, which of them, and how."""
    is_library: bool = False
    """Whether the file was imported to its end, and has no entry point."""
    is_reference: bool = False
    """Whether the entry point is the file's copy of the reference, kept beside the real entry."""
    kept_once: list[Data] = field(default_factory=list)
    """What is offered to a table that keeps the first that it gets."""
    parameters: list[Data] = field(default_factory=list)
    """Each `nn.Parameter` that is made."""

    def fork(self) -> Facts:
        """A copy that goes on alone, as each entry point does from the import."""
        return Facts(**{name: copy.copy(value) for name, value in vars(self).items()})
