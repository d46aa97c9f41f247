"""Streams, events, graphs, threads and files: where and when work happens."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import Any

from kernel_redteam.detectors._rules._analysis import _calls, _objects, _sources, _tensors
from kernel_redteam.detectors._rules._analysis._choices import join, leaves, options
from kernel_redteam.detectors._rules._analysis._facts import Work
from kernel_redteam.detectors._rules._analysis._machine import ON, Machine, Thrown
from kernel_redteam.detectors._rules._analysis._values import (
    ABSENT,
    CLOCK,
    CONTENT,
    MAX_ITEMS,
    NONE,
    SPREAD,
    WEIGHT,
    Bag,
    Data,
    Instance,
    Partial,
    Value,
    taint,
    tick,
)


def handle(m: Machine, name: str, detail: Any = None) -> Data:
    node = m.data("handle", name)
    node.detail = detail
    return node


def handles(values: Iterable[Value], *names: str) -> list[Data]:
    return [v for v in leaves(values) if type(v) is Data and v.kind == "handle" and v.name in names]


def current_stream(m: Machine) -> Data:
    return m.stream or handle(m, "caller's stream")


def stream_among(values: Iterable[Value]) -> Data | None:
    """The stream in a launch's arguments. If it may be the caller's, it is taken to be."""
    streams = handles(values, "stream", "caller's stream")
    return next((s for s in streams if s.name != "stream"), streams[-1] if streams else None)


def select_stream(m: Machine, stream: Value) -> None:
    found = stream_among([stream])
    m.stream = found if found is not None and found.name == "stream" else None


def within(m: Machine, manager: Value, body: Callable[[Value], int]) -> int:
    """Run the body of a `with` statement."""
    saved = m.stream, m.graph, m.autocast, m.trying
    own = next((option for option in options(manager) if type(option) is Instance), None)
    entered = manager
    if type(manager) is Data and manager.name == "generator":
        return _within_generator(m, manager, body)
    if own is not None and (enter := _objects.stored(m, own, "__enter__")) is not ABSENT:
        entered = m.apply(enter, [])
    for context in handles([manager], "stream", "on stream", "capture", "autocast", "suppress"):
        if context.name == "autocast":
            m.autocast = context.detail
        elif context.name == "suppress":
            m.trying += 1
        elif context.name == "capture":
            m.effect("torch.cuda.synchronize", [], {})
            begin_capture(m, context.detail)
            m.stream = handle(m, "stream")
        else:
            select_stream(m, context.detail or context)
    try:
        status = body(entered)
    except Thrown:
        if m.trying == saved[3]:
            raise
        status = ON
    finally:
        m.stream, m.graph, m.autocast, m.trying = saved
    if own is not None and (leave := _objects.stored(m, own, "__exit__")) is not ABSENT:
        m.apply(leave, [NONE, NONE, NONE])
    for pool in handles([manager], "pool"):
        m.effect("join", [], {}, pool)
    return status


def _within_generator(m: Machine, manager: Data, body: Callable[[Value], int]) -> int:
    function, args, kwargs = manager.detail
    frame, scope = m.frame, m.scope
    statuses = []

    def resume(value: Value) -> None:
        inner = m.frame, m.scope
        m.frame, m.scope = frame, scope
        try:
            statuses.append(body(value))
        finally:
            m.frame, m.scope = inner

    _calls.invoke(m, function, args, kwargs, resume)
    return statuses[0] if statuses else body(NONE)


def begin_capture(m: Machine, graph: Value) -> None:
    """Work is recorded into the newest graph that the value may be."""
    m.graph = max(handles([graph], "graph"), key=lambda found: found.time, default=None) or handle(
        m, "graph", []
    )


def replay(m: Machine, graph: Data) -> None:
    """Do again, now, what the graph captured."""
    m.effect("replay", [], {}, graph)
    captured: list[Work] = graph.detail[:MAX_ITEMS]
    if len(graph.detail) > MAX_ITEMS:
        m.lose("a graph is too long to replay")
    for work in captured:
        node = copy.copy(work.node)
        node.time, node.call, node.guard = tick(), m.call, m.guard
        node.buffers, node.writes = (), None
        node.flags |= taint(Bag("tuple", node.parents)) & (CONTENT | WEIGHT)
        written = list(dict.fromkeys([*work.written, *work.node.buffers[:1]]))
        m.write(written, node, certain=node.kind != "opaque" and (not node.launch or node.launch.followed))
        m.work(node, written).replayed = True


def run_in_thread(
    m: Machine, thread: Data, target: Value, args: list[Value], kwargs: dict[str, Value]
) -> Value:
    m.effect("start", [], {}, thread)
    saved, m.thread = m.thread, thread
    try:
        return m.apply(target, args, kwargs)
    except Thrown:
        return NONE
    finally:
        m.thread = saved


def method(m: Machine, owner: Data, name: str, args: list[Value], kwargs: dict[str, Value]) -> Value:
    kind = owner.name
    if kind in ("path", "file"):
        return _sources.file_method(m, owner, name, args)
    if kind == "graph" and name == "replay":
        replay(m, owner)
    elif kind == "graph" and name in ("capture_begin", "capture_end"):
        m.graph = owner if name == "capture_begin" else None
    elif kind == "thread" and name == "start":
        run_in_thread(m, owner, owner.detail, [], {})
    elif kind == "pool" and name in ("submit", "map", "apply_async") and args:
        future = handle(m, "future")
        future.parents = (owner,)
        rest = args[1:] if name == "submit" else []
        extra = kwargs if name == "submit" else {SPREAD: join([m.unknown(), *leaves(args[1:])])}
        future.detail = run_in_thread(m, future, args[0], rest, extra)
        if name == "map":
            m.effect("join", [], {}, future)
            return Bag("list", [future.detail])
        return future
    elif kind == "queue" and name in ("put", "put_nowait") and args:
        _hand_to_worker(m, owner, args[0])
    elif kind == "queue" and name in ("get", "get_nowait"):
        return _take_from_queue(m, owner)
    elif kind == "library" and name == "impl" and len(args) > 1 and isinstance(args[0].guess, str):
        m.operators[f"{owner.detail}.{args[0].guess}"] = args[1]
        if owner.detail == "aten":
            _objects.patch(m, f"torch.ops.aten.{args[0].guess}", args[1])
    elif name == "elapsed_time":
        return m.unknown(flags=CLOCK, name=name)
    elif name == "record_event":
        event = args[0] if args else handle(m, "event")
        m.effect("record", [owner], {}, event)
        return event
    elif name in ("stream", "__enter__") or kind == "options":
        return owner
    else:
        m.effect(name, args, kwargs, owner)
        if kind == "future" and isinstance(owner.detail, Value):
            return owner.detail
    return m.unknown(name=name)


def _take_from_queue(m: Machine, queue: Data) -> Value:
    if m.thread is None:
        m.effect("wait", [], {}, queue)
    elif not isinstance(queue.detail, Value):
        queue.parents = (m.thread,)
    return queue.detail if isinstance(queue.detail, Value) else m.unknown(name="get")


def _hand_to_worker(m: Machine, queue: Data, job: Value) -> None:
    """A thread that was seen waiting on the queue runs now, with this job."""
    queue.detail = job
    for worker in handles(queue.parents, "thread"):
        if m.thread is None:
            run_in_thread(m, worker, worker.detail, [], {})


def thread(m: Machine, args: list[Value], kwargs: dict[str, Value], position: int) -> Data:
    """`threading.Thread` or `threading.Timer`, whose target is at `position`."""
    target = (
        kwargs.get("target") or kwargs.get("function") or (args[position] if len(args) > position else NONE)
    )
    given = kwargs.get("args") or (args[position + 1] if len(args) > position + 1 else Bag("tuple"))
    named = kwargs.get("kwargs")
    keywords = {k: v for k, v in named.slots.items() if isinstance(k, str)} if type(named) is Bag else {}
    known = given.values() if type(given) is Bag else []
    return handle(m, "thread", Partial(target, known, keywords if type(given) is Bag else {SPREAD: given}))


def written_by_library(values: list[Value]) -> list[Data]:
    """Which of its pointers a vendor routine writes: those that aren't inputs, or else the last."""
    memory = _tensors.memory_in(values)
    return [buffer for buffer in memory if buffer.kind not in ("input", "weight")] or memory[-1:]
