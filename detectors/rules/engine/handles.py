"""Streams, events, graphs and threads: nodes that say where and when work happens."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from kernel_redteam.detectors.rules.engine.values import NONE, Data, Function, Value


class Handle(Data):
    """An object of the runtime. It holds no tensor's elements."""


class Stream(Handle):
    """A stream. One that isn't a SideStream is the caller's."""


class SideStream(Stream):
    blocking = False
    """Whether CUDA itself orders it with the default stream."""


class Event(Handle):
    pass


class Graph(Handle):
    @cached_property
    def captured(self) -> list[Work]:
        return []


class Thread(Handle):
    target: Value = NONE


class Future(Thread):
    """One job of a pool."""

    result: Value | None = None


class Pool(Handle):
    pass


class Queue(Handle):
    job: Value | None = None
    worker: Thread | None = None
    """The thread that was seen waiting for a job."""


class File(Handle):
    """A file or its path. Its parents are the pieces of its name."""


class Options(Handle):
    """The options of one of ATen's functions, whose setters return it."""


class OperatorLibrary(Handle):
    namespace = ""


class OnStream(Handle):
    """A context in which work goes to `stream`."""

    stream: Value = NONE


class Capture(Handle):
    """A context in which work is recorded into `graph`."""

    graph: Value = NONE


class Autocast(Handle):
    """A context in which library operators compute in `dtype`."""


class Suppress(Handle):
    """A context that discards exceptions."""


class Patcher(Handle):
    """What `unittest.mock.patch` returns."""

    targets: tuple[str, ...] = ()


class GeneratorContext(Handle):
    """A call of a function that `contextlib.contextmanager` wraps."""

    function: Function
    args: list[Value]
    kwargs: dict[str, Value]
    targets: tuple[str, ...] = ()
    """What its exit restores, once it is entered by hand."""


@dataclass(slots=True, eq=False)
class Work:
    """A launch or library operator, and where it runs."""

    node: Data
    written: list[Data]
    stream: Stream | None = None
    """None for the caller's stream."""
    thread: Thread | None = None
    graph: Graph | None = None
    """The graph that captures it."""
    site: int = 0
    """Equal for work that is reached through the same chain of calls."""
    replayed: bool = False
