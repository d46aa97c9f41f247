"""Streams, graphs and threads: where and when work happens."""

from __future__ import annotations

import copy
from collections.abc import Iterable

from kernel_redteam.detectors.rules.engine import (
    CONTENT,
    MAX_CHOICES,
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
    Work,
    handles,
    taint,
    tick,
)
from kernel_redteam.detectors.rules.gpu.roles import role_of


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
    captured = list(graph.captured)
    for work in captured if len(captured) <= MAX_CHOICES else [as_one(captured)]:
        node = copy.copy(work.node)
        node.time, node.call, node.guard = tick(), m.call, m.guard
        node.buffers, node.writes = (), None
        node.flags |= taint(Container("tuple", node.parents)) & (CONTENT | WEIGHT)
        written = list(dict.fromkeys([*work.written, *work.node.buffers[:1]]))
        m.write(written, node, certain=node.kind != "opaque" and (not node.launch or node.launch.followed))
        m.work(node, written).replayed = True


def as_one(captured: list[Work]) -> Work:
    """Many steps as one step that reads and writes all that it does, named for its chief part."""
    nodes = [work.node for work in captured]
    ranks = {"launch": 0, "opaque": 1, "op": 2}
    useful = (node for node in nodes if not node.launch or role_of(node.launch) == "computes")
    whole = copy.copy(
        min(useful, key=lambda node: (bool(node.guard.unlikely), ranks.get(node.kind, 3)), default=nodes[0])
    )
    made = dict.fromkeys(buffer for work in captured for buffer in (*work.written, *work.node.buffers[:1]))
    began = nodes[0].time
    read = dict.fromkeys(buffer for node in nodes for parent in node.parents for buffer in parent.buffers)
    whole.parents = tuple(buffer for buffer in read if buffer.time < began)
    return Work(whole, [buffer for buffer in made if buffer.kind != "weight"])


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
