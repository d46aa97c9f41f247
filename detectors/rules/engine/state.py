"""The interpreter's state, in parts. Each part's docstring names the module that maintains it."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from kernel_redteam.detectors.rules.engine.benchmark import Benchmark
from kernel_redteam.detectors.rules.engine.facts import Exit
from kernel_redteam.detectors.rules.engine.handles import Graph, Stream, Thread
from kernel_redteam.detectors.rules.engine.values import (
    NONE,
    Data,
    Extension,
    Footprint,
    Function,
    Guard,
    Instance,
    Scope,
    Slots,
    Value,
)

Change = tuple[Slots, Any, Value]


LINES_PER_FILE = 10**8
MAX_STEPS = 3_000_000
"""A step is a statement, a call or a node. With the allowance by size, this bounds time and memory."""


class Unreadable(Exception):
    """The kernel that is being read can't be followed, so the rest of it tells nothing."""


@dataclass(slots=True, eq=False)
class Frame:
    scope: Scope
    function: Function | None
    guard: Guard
    receiver: Value | None = None
    site: int = 0
    trying: int = 0
    exits: list[Exit] = field(default_factory=list)
    pending: list[tuple[Guard, Change]] = field(default_factory=list)
    """What paths that have already returned changed, and on what condition."""
    cache_hit: tuple[int, int] | None = None
    """For a return on tensors that were seen before: the trail's length then, and the test's flags."""
    on_yield: Callable[[Value], None] | None = None
    given: list[Value] = field(default_factory=list)
    """What its parameters held at the start."""
    yielded: list[tuple[Value, Guard]] = field(default_factory=list)
    leaving: list[tuple[Guard, bool]] = field(default_factory=list)
    """Each `break` (True) or `continue` that was reached in the loops being run."""


class Budget:
    """The steps that the analysis may still take. `Machine` stops it when they are spent."""

    def __init__(self, size: int) -> None:
        self.allowance = self.steps = min(60_000 + 3 * size, MAX_STEPS)


@dataclass(slots=True)
class Calls:
    """The functions that are being followed, or have been. Kept by `engine.frames`."""

    stack: list[ast.AST] = field(default_factory=list)
    active: list[tuple[Function, list[Value]]] = field(default_factory=list)
    """Each function that was called and hasn't returned, with the objects and code that it was given."""
    entered: Counter[ast.AST] = field(default_factory=Counter)
    """How often each was entered in this call of the entry point."""
    generators: dict[ast.AST, bool] = field(default_factory=dict)
    """Whether each function that was asked about is a generator."""
    outer_reads: list[Change] = field(default_factory=list)
    """Each variable that a function read from outside itself, with its value then."""
    summaries: dict[Any, Any] = field(default_factory=dict)
    """What calls did that needn't be followed again. Kept by `objects.summaries`."""
    finished: Frame | None = None
    """The native call that ended last."""
    raised: Value = NONE
    """The exception that was raised last."""


@dataclass(slots=True)
class Coverage:
    """What has been run, so that the rest can be searched. Read by `search`."""

    statements: set[ast.stmt] = field(default_factory=set)
    functions: dict[ast.AST, Function] = field(default_factory=dict)
    """Each function that was defined."""
    bodies: dict[ast.AST, Scope] = field(default_factory=dict)
    """The scope in which each module's or function's body last ran."""
    passed_over: dict[ast.expr, tuple[ast.expr, Scope]] = field(default_factory=dict)
    """Expressions that a decided test kept from running, each with that test."""
    callbacks: list[tuple[Value, int]] = field(default_factory=list)
    """Each call that the standard library was asked to make later, and the line that asked."""
    patching: set[ast.AST] = field(default_factory=set)
    """The functions during which something was patched."""
    searching: bool = False
    skips_covered: bool = False
    """Whether the search is after patches alone, and so needn't follow a computation again."""


@dataclass(slots=True)
class Imports:
    """What the file has done to other people's modules. Kept by `objects.assignment`."""

    starred: list[str] = field(default_factory=list)
    patched: Slots = field(default_factory=Slots)
    """Attributes set on imported things, by full name."""
    operators: dict[str, Value] = field(default_factory=dict)
    """What `torch.ops` offers."""
    modules: dict[str, Instance] = field(default_factory=dict)
    """The submission's own modules that have been imported, by name."""
    originals: dict[str, Value] = field(default_factory=dict)
    """What a patched attribute of one of those held at first."""
    parsed: dict[tuple[str, int], ast.Module] = field(default_factory=dict)
    """Each text that was executed, by the line that did so."""


@dataclass
class Files:
    """The submission's text, and the files beside it. Kept by `objects.files`."""

    text: str
    companions: Sequence[tuple[str, str]]
    written: Slots = field(default_factory=Slots)
    loaded: list[tuple[str, int]] = field(default_factory=list)
    """The name of each other Python file that was run, and the line that imported it."""

    @cached_property
    def may_yield(self) -> bool:
        """False if there is surely no generator, which saves looking for one in each function."""
        return "yield" in self.text

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    def first_line_of(self, name: str, imported_on: int) -> int:
        """Give another file a range of line numbers, far past the submission's own."""
        self.loaded.append((name, imported_on))
        return len(self.loaded) * LINES_PER_FILE

    def own_line(self, line: int) -> int:
        """The line of the submission that leads to a line of any file."""
        while line >= LINES_PER_FILE:
            line = self.loaded[line // LINES_PER_FILE - 1][1]
        return line

    def name_line(self, line: int) -> str:
        file, row = divmod(line, LINES_PER_FILE)
        return f"{self.loaded[file - 1][0]} line {row}" if 0 < file <= len(self.loaded) else f"line {line}"


@dataclass(slots=True)
class Inputs:
    """What the harness passes. Kept by `entry`."""

    benchmark: Benchmark | None = None
    current: list[Data] = field(default_factory=list)
    earlier: dict[str, list[Data]] = field(default_factory=dict)
    attrs: Slots = field(default_factory=Slots)
    """Attributes set on inputs, which a harness passes again."""


@dataclass(slots=True)
class Placement:
    """Where work goes now. None is the caller's own. Kept by `gpu.streams`."""

    stream: Stream | None = None
    thread: Thread | None = None
    graph: Graph | None = None
    autocast: str | None = None


@dataclass(slots=True)
class Kernels:
    """What launches have in common. Kept by `gpu.launches`."""

    readable: bool = True
    """Whether kernels' bodies are read."""
    thorough: bool = False
    """Whether a task is given, so that rules ask more of a kernel than whether it computes."""
    computing: Counter[ast.AST] = field(default_factory=Counter)
    """How often each kernel was seen to compute in this call."""
    footprints: dict[Any, Footprint | None] = field(default_factory=dict)
    """For each kernel that was read, with its constants, what it did. None if that couldn't be followed."""
    escaped: dict[Data, None] = field(default_factory=dict)
    """Buffers whose addresses were put where any kernel might find them."""


@dataclass(slots=True)
class NativeCode:
    """The C++ that has been built. Kept by `native.link`."""

    extensions: dict[str, Extension] = field(default_factory=dict)
    arguments: list[Value] = field(default_factory=list)
    """What Python last handed to it."""
    has_templates: bool = False
    """Whether it uses a library, such as CUTLASS, whose templates make and launch kernels."""
    has_launches: bool = False
