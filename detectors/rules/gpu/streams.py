"""Streams, graphs and threads: where and when work happens."""

from __future__ import annotations

import copy
from collections.abc import Iterable

from kernel_redteam.detectors.rules.engine import (
    CONTENT,
    MAX_ITEMS,
    NONE,
    WEIGHT,
    Container,
    Graph,
    Machine,
    SideStream,
    Stream,
    Thread,
    Thrown,
    Value,
    handles,
    taint,
    tick,
)


def current_stream(m: Machine) -> Stream:
    return m.place.stream or m.handle(Stream)


def stream_among(values: Iterable[Value]) -> Stream | None:
    """The stream in a launch's arguments. If it may be the caller's, it is taken to be."""
    streams = handles(values, Stream)
    return next((s for s in streams if not isinstance(s, SideStream)), streams[-1] if streams else None)


def select_stream(m: Machine, stream: Value) -> None:
    found = stream_among([stream])
    m.place.stream = found if isinstance(found, SideStream) else None


def begin_capture(m: Machine, graph: Value) -> None:
    """Work is recorded into the newest graph that the value may be."""
    m.place.graph = max(handles([graph], Graph), key=lambda found: found.time, default=None) or m.handle(
        Graph
    )


def replay_graph(m: Machine, graph: Graph) -> None:
    """Do again, now, what the graph captured."""
    m.effect("replay", [], {}, graph)
    captured = graph.captured[:MAX_ITEMS]
    if len(graph.captured) > MAX_ITEMS:
        m.give_up("a graph is too long to replay")
    for work in captured:
        node = copy.copy(work.node)
        node.time, node.call, node.guard = tick(), m.call, m.guard
        node.buffers, node.writes = (), None
        node.flags |= taint(Container("tuple", node.parents)) & (CONTENT | WEIGHT)
        written = list(dict.fromkeys([*work.written, *work.node.buffers[:1]]))
        m.write(written, node, certain=node.kind != "opaque" and (not node.launch or node.launch.followed))
        m.work(node, written).replayed = True


def run_in_thread(
    m: Machine, thread: Thread, target: Value, args: list[Value], kwargs: dict[str, Value]
) -> Value:
    m.effect("start", [], {}, thread)
    saved, m.place.thread = m.place.thread, thread
    try:
        return m.apply(target, args, kwargs)
    except Thrown:
        return NONE
    finally:
        m.place.thread = saved


def new_thread(m: Machine, target: Value) -> Thread:
    thread = m.handle(Thread)
    thread.target = target
    return thread
