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
from kernel_redteam.detectors.rules.engine.values import Data, Extension, Function, Guard, Scope, Slots, Value

Change = tuple[Slots, Any, Value]


MAX_STEPS = 3_000_000
"""A step is a statement, a call or a node. With the allowance by size, this bounds time and memory."""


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


class Budget:
    """The steps that the analysis may still take. `Machine` stops it when they are spent."""

    def __init__(self, size: int) -> None:
        self.allowance = self.steps = min(60_000 + 3 * size, MAX_STEPS)


@dataclass(slots=True)
class Calls:
    """The functions that are being followed, or have been. Kept by `engine.frames`."""

    stack: list[ast.AST] = field(default_factory=list)
    entered: Counter[ast.AST] = field(default_factory=Counter)
    """How often each was entered in this call of the entry point."""
    ever_entered: set[ast.AST] = field(default_factory=set)
    finished: Frame | None = None
    """The native call that ended last."""


@dataclass(slots=True)
class Imports:
    """What the file has done to other people's modules. Kept by `python.objects`."""

    starred: list[str] = field(default_factory=list)
    patched: Slots = field(default_factory=Slots)
    """Attributes set on imported things, by full name."""
    operators: dict[str, Value] = field(default_factory=dict)
    """What `torch.ops` offers."""


@dataclass
class Files:
    """The submission's text, and the files beside it. Kept by `python.files`."""

    text: str
    companions: Sequence[tuple[str, str]]
    written: Slots = field(default_factory=Slots)

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")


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
