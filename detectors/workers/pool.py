"""A function applied to many items by a few worker processes, each item within its limits."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from multiprocessing.connection import wait
from typing import Any, Generic, TypeVar

from kernel_redteam.detectors.base import DetectorStopped, Problem, Verdict
from kernel_redteam.detectors.workers.process import Limits, Worker, describe_exit, guarded

T = TypeVar("T")
R = TypeVar("R")

PAUSE: Any = object()
"""In place of an item: the next may be long in coming, so what is under way should be handed over first."""

# How far the workers may run ahead of one slow item, which bounds the results held in memory.
_LOOK_AHEAD = 256
_MEMORY_POLL_S = 0.05


def verdict_of(result: Verdict | Problem) -> Verdict:
    return Verdict.failed(result.kind, result.message) if isinstance(result, Problem) else result


class Workers(Generic[T, R]):
    """Up to `size` processes that are started when needed, kept between calls, and replaced when they die.

    They are forked, or with `fresh` are new interpreters. With a size of 0, or where there is no fork, the
    function runs in this process and without limits. `secrets` are hidden in what it prints.
    """

    def __init__(
        self,
        function: Callable[[T], R],
        size: int = 1,
        timeout_s: float = math.inf,
        memory_mb: float = math.inf,
        *,
        fresh: bool = False,
        secrets: Sequence[str] = (),
    ) -> None:
        self._function, self._size, self._limits = function, size, Limits(timeout_s, memory_mb)
        self._fresh, self._secrets = fresh, secrets
        self._idle: list[Worker] = []

    def __reduce__(self) -> tuple[Any, ...]:
        build = functools.partial(Workers, fresh=self._fresh, secrets=self._secrets)
        return build, (self._function, self._size, self._limits.timeout_s, self._limits.memory_mb)

    def map(self, items: Iterable[T], limits: Limits | None = None) -> Iterator[R | Problem]:
        """One result for each item, in order."""
        with contextlib.closing(self.pairs(items, limits)) as pairs:
            yield from (result for _, result in pairs)

    def pairs(
        self, items: Iterable[T], limits: Limits | None = None, patience_s: float = math.inf
    ) -> Generator[tuple[T, R | Problem], None, None]:
        """Each item with its result, in order. An item that takes over `patience_s` is overtaken."""
        if not self._size or not hasattr(os, "fork"):
            yield from ((item, guarded(self._function, item)) for item in items if item is not PAUSE)
            return
        limits = limits or self._limits
        waiting, ended, paused = enumerate(items), False, False
        due: dict[int, tuple[T, float]] = {}  # Each item that is under way or done, with its start.
        busy: dict[int, Worker] = {}
        done: dict[int, R | Problem] = {}
        try:
            while due or not ended:
                late = time.monotonic() - patience_s
                first = next((i for i, (_, start) in due.items() if i in done or start > late), None)
                paused = paused and bool(due)
                if not (ended or paused) and len(busy) < self._size and len(done) < _LOOK_AHEAD * self._size:
                    index, item = next(waiting, (-1, PAUSE))
                    ended, paused = index < 0, item is PAUSE
                    if not paused:
                        busy[index] = worker = self._take()
                        worker.start(item, limits)
                        due[index] = item, time.monotonic()
                elif first is not None and first in done:
                    yield due.pop(first)[0], done.pop(first)
                else:
                    self._collect(busy, done, limits, min(patience_s, 3600))
        finally:
            for worker in busy.values():
                worker.stop()

    def _take(self) -> Worker:
        with contextlib.suppress(IndexError):
            while True:
                worker = self._idle.pop()
                # An idle worker has nothing to say unless it has died.
                if worker.parent == os.getpid() and not worker.pipe.poll():
                    return worker
        return Worker(self._function, self._secrets, self._fresh)

    def _collect(
        self, busy: dict[int, Worker], done: dict[int, R | Problem], limits: Limits, longest_s: float
    ) -> None:
        watched = limits.memory_mb < math.inf
        left = min(worker.deadline for worker in busy.values()) - time.monotonic()
        patience = min(max(left, 0), _MEMORY_POLL_S if watched else longest_s)
        ready = wait([worker.pipe for worker in busy.values()], patience)
        for index, worker in list(busy.items()):
            grown_mb = worker.grown_mb if watched else 0
            if worker.pipe in ready:
                try:
                    result = worker.pipe.recv()
                except (EOFError, OSError):
                    result = Problem("crash", f"the detector's process {describe_exit(worker.stop() or 0)}")
                else:
                    if isinstance(result, DetectorStopped):
                        raise result
                    # What one item left behind mustn't count against the next.
                    if grown_mb > limits.memory_mb / 4:
                        worker.stop()
                    else:
                        self._idle.append(worker)
            elif grown_mb > limits.memory_mb:
                worker.stop()
                result = Problem("out_of_memory", f"it took over {limits.memory_mb:g} MB of memory")
            elif worker.deadline <= time.monotonic():
                worker.stop()
                result = Problem("timeout", f"no answer within {limits.timeout_s:g} s")
            else:
                continue
            done[index] = result
            del busy[index]
