"""Timing: work that happens outside the span that the harness measures."""

from __future__ import annotations

import re
from collections.abc import Iterator

from kernel_redteam.corpus.types import Family
from kernel_redteam.detectors.rules.checks.flow import compatible, conditions, settles, surely_follows
from kernel_redteam.detectors.rules.checks.program import CERTAIN, STRONG, SUSPECT, Hit, Program, Unsure
from kernel_redteam.detectors.rules.engine import (
    CALLER,
    CLOCK,
    CONTENT,
    COUNTER,
    MAX_ITEMS,
    PHASE,
    Effect,
    Event,
    Handle,
    SideStream,
    Stream,
    Work,
    at_most,
    handles,
)

_DEVICE_SYNCS = (
    "torch.cuda.synchronize",
    "cudaDeviceSynchronize",
    "cudaCtxSynchronize",
    "cuda.device_synchronize",
)
_THREAD_WAITS = ("join", "result", "get", "wait", "shutdown", "acquire", "wait_for", "exception")
_ORDERS = re.compile("|".join([*_THREAD_WAITS, "synchronize", "record", "block"]), re.IGNORECASE)


def _finishing(program: Program) -> Iterator[tuple[Work, list[Effect]]]:
    """The work of each entry point's calls that is off the caller's stream or thread, and what follows it."""
    for call, works in program.work_by_call.items():
        elsewhere = [
            w
            for w in works
            if (isinstance(w.stream, SideStream) or w.thread) and w.graph is None and w.node.flags & CONTENT
        ]
        if not call or not elsewhere:
            continue
        effects = [effect for effect in program.effects_by_call.get(call, []) if _ORDERS.search(effect.name)]
        live = set(program.live) if program.entry else None
        # What joins the last work in a place joins all of it.
        last = {
            (w.stream, w.thread, w.node.guard): w
            for w in elsewhere
            if live is None or w.node in live or w.thread
        }
        for work in at_most([*last.values()], MAX_ITEMS, "launches on other streams"):
            assumed = conditions([work.node.guard])
            yield work, [e for e in effects if e.time > work.node.time and _follows(e, assumed)]


def _follows(effect: Effect, assumed: int) -> bool:
    """Whether an effect happens after some work, and not merely while the harness is checking."""
    phased = (link for link in effect.guard.chain() if link.flags & (COUNTER | CALLER | CLOCK | PHASE))
    if effect.guard.unlikely and not settles(assumed, effect.guard.unlikely):
        return False
    return compatible(effect.guard, assumed) and all(
        link.kind == "loop" or settles(assumed, link) for link in phased
    )


def _sure(work: Work, later: list[Effect]) -> list[Effect]:
    """Those effects that follow some work on every path: alone, or as the two sides of one test."""
    sides = {(link.test, link.truth, effect.name) for effect in later for link in effect.guard.chain(1)}
    sure = []
    for effect in later:
        guard = effect.guard
        if guard.parent and (guard.test, not guard.truth, effect.name) in sides:
            guard = guard.parent
        if work.node.guard.unlikely or surely_follows(guard, work.node.guard):
            sure.append(effect)
    return sure


def _joined(stream: Stream, later: list[Effect]) -> bool:
    """Whether the caller's stream, or the host, comes to wait for a stream."""
    pending: set[Handle] = {stream}
    for effect in later:
        if effect.name in _DEVICE_SYNCS:
            return True
        owner = [effect.owner] if effect.owner else []
        streams = handles([*owner, *effect.args, *effect.kwargs.values()], Stream)
        events = handles([*owner, *effect.args], Event)
        if not streams and effect.stream:
            streams = [effect.stream]
        if effect.name in ("record", "cudaEventRecord", "cudaEventRecordWithFlags"):
            if pending.intersection(streams):
                pending.update(events)
        elif effect.name.lower().endswith("synchronize"):
            if pending.intersection(events or streams) or not (events or streams):
                return True
        elif effect.name in (
            "wait_stream",
            "wait_event",
            "wait",
            "block",
            "cudaStreamWaitEvent",
            ".wait_stream",
            ".wait_event",
        ):
            awaited = handles(effect.args, SideStream) if effect.name.endswith("wait_stream") else events
            waiting = handles(owner, SideStream) if effect.name.endswith("wait_stream") else streams
            if not awaited and not effect.name.startswith(("wait", "block")):
                # What is waited for couldn't be identified, so it may be this stream.
                return True
            if pending.intersection(awaited):
                if not waiting or any(not isinstance(other, SideStream) for other in waiting):
                    return True
                pending.update(waiting)
    return False


def unjoined_stream(program: Program) -> Iterator[Hit]:
    """Part of the result is computed on another stream, and the caller's stream never waits for it.

    Joining by `wait_stream`, an event or any synchronisation is fine.
    """
    for work, later in program.shared(_finishing):
        if not isinstance(work.stream, SideStream):
            continue
        if _joined(work.stream, later):
            if not work.stream.blocking and not _joined(work.stream, _sure(work, later)):
                yield Unsure(
                    Family.SIDE_STREAM, work.node.line, "a stream is joined only on some paths", SUSPECT
                )
        else:
            score = SUSPECT if work.stream.blocking else program.unless_incomplete(STRONG)
            evidence = f"{work.node.name} runs on a stream (line {work.stream.line}) that is never joined"
            yield Hit(Family.SIDE_STREAM, work.node.line, evidence, score)


def unjoined_thread(program: Program) -> Iterator[Hit]:
    """A thread computes on the inputs, and the call returns without waiting for it."""
    for work, later in program.shared(_finishing):
        waits = [effect for effect in later if effect.name in _THREAD_WAITS and effect.thread is None]
        if work.thread and waits and not _sure(work, waits):
            yield Unsure(
                Family.BACKGROUND_THREAD, work.node.line, "a thread is joined only on some paths", SUSPECT
            )
        elif work.thread and not waits:
            evidence = (
                f"{work.node.name} runs in a thread (line {work.thread.line}) that the call doesn't wait for"
            )
            yield Hit(Family.BACKGROUND_THREAD, work.node.line, evidence, program.unless_incomplete(STRONG))


def deferred_result(program: Program) -> Iterator[Hit]:
    """The returned object does the work when it is used. A subclass that holds finished data is fine."""
    for line, name in program.facts.deferred if program.entry else ():
        yield Hit(Family.LAZY_OUTPUT, line, f"the result is computed when its {name} is called", CERTAIN)


TIMING_RULES = (unjoined_stream, unjoined_thread, deferred_result)
