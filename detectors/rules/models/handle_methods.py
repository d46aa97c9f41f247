"""The methods of streams, events, graphs, threads, pools and queues."""

from __future__ import annotations

from kernel_redteam.detectors.rules.engine import (
    ABSENT,
    CLOCK,
    NONE,
    REST,
    SPREAD,
    Container,
    Event,
    File,
    Future,
    GeneratorContext,
    Graph,
    Handle,
    Machine,
    OperatorLibrary,
    Options,
    Partial,
    Patcher,
    Pool,
    Queue,
    Thread,
    Value,
    join,
    leaves,
    text_of,
)
from kernel_redteam.detectors.rules.gpu import new_thread, replay_graph, run_in_thread
from kernel_redteam.detectors.rules.objects import (
    file_method,
    record_patch,
    set_attribute,
    state_flags,
    unless_missing,
)
from kernel_redteam.detectors.rules.python import enter_by_hand, undo_patches


def handle_method(m: Machine, owner: Handle, name: str, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if isinstance(owner, File):
        return file_method(m, owner, name, args)
    if isinstance(owner, Graph) and name == "replay":
        replay_graph(m, owner)
    elif isinstance(owner, Graph) and name in ("capture_begin", "capture_end"):
        m.place.graph = owner if name == "capture_begin" else None
    elif type(owner) is Thread and name == "start":
        run_in_thread(m, owner, owner.target, [], {})
    elif isinstance(owner, Pool) and name in ("submit", "map", "apply_async") and args:
        return _submit(m, owner, name, args, kwargs)
    elif isinstance(owner, Queue) and name in ("put", "put_nowait") and args:
        _hand_to_worker(m, owner, args[0])
    elif isinstance(owner, Queue) and name in ("get", "get_nowait"):
        return _take_from_queue(m, owner)
    elif isinstance(owner, OperatorLibrary) and name == "impl" and args[1:] and text_of(args[0]):
        m.imports.operators[f"{owner.namespace}.{args[0].guess}"] = args[1]
        if owner.namespace == "aten":
            record_patch(m, f"torch.ops.aten.{args[0].guess}", args[1])
    elif isinstance(owner, Queue) and name in ("empty", "qsize"):
        return m.unknown(flags=state_flags(m), name=name)
    elif isinstance(owner, GeneratorContext) and name == "__enter__":
        return enter_by_hand(m, owner)
    elif isinstance(owner, (Patcher, GeneratorContext)) and name in ("stop", "__exit__"):
        undo_patches(m, owner)
    elif name == "elapsed_time":
        return m.unknown(flags=CLOCK, name=name)
    elif name == "record_event":
        event = args[0] if args else m.handle(Event)
        m.effect("record", [owner], {}, event)
        return event
    elif name in ("stream", "__enter__") or isinstance(owner, Options):
        return owner
    else:
        m.effect(name, args, kwargs, owner)
        if isinstance(owner, Future) and owner.result is not None:
            return owner.result
    return m.unknown(name=name)


def _submit(m: Machine, pool: Pool, name: str, args: list[Value], kwargs: dict[str, Value]) -> Value:
    future = m.handle(Future, pool)
    rest = args[1:] if name == "submit" else []
    extra = kwargs if name == "submit" else {SPREAD: join([m.unknown(), *leaves(args[1:])])}
    future.result = run_in_thread(m, future, args[0], rest, extra)
    if name == "map":
        m.effect("join", [], {}, future)
        return Container("list", [future.result])
    return future


def _take_from_queue(m: Machine, queue: Queue) -> Value:
    if m.place.thread is None:
        m.effect("wait", [], {}, queue)
        if queue.worker is None and queue.attrs:
            return unless_missing(m, queue.attrs.get(REST, ABSENT))
    elif queue.job is None:
        queue.worker = m.place.thread
    return queue.job or m.unknown(name="get")


def _hand_to_worker(m: Machine, queue: Queue, job: Value) -> None:
    """A thread that was seen waiting on the queue runs now, with this job."""
    queue.job = job
    set_attribute(m, queue, REST, job)
    if type(queue.worker) is Thread and m.place.thread is None:
        run_in_thread(m, queue.worker, queue.worker.target, [], {})


def make_thread(m: Machine, args: list[Value], kwargs: dict[str, Value], position: int) -> Thread:
    """`threading.Thread` or `threading.Timer`, whose target is at `position`."""
    target = (
        kwargs.get("target") or kwargs.get("function") or (args[position] if len(args) > position else NONE)
    )
    given = kwargs.get("args") or (args[position + 1] if len(args) > position + 1 else Container("tuple"))
    named = kwargs.get("kwargs")
    keywords = (
        {k: v for k, v in named.slots.items() if isinstance(k, str)} if type(named) is Container else {}
    )
    known = given.values() if type(given) is Container else []
    return new_thread(m, Partial(target, known, keywords if type(given) is Container else {SPREAD: given}))
