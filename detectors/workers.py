"""A function applied in forked processes, so that a hang or a hard crash costs one item and no more."""

from __future__ import annotations

import contextlib
import math
import os
import signal
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, Generic, NoReturn, TypeVar

from kernel_redteam.detectors.base import DetectorStopped, Problem, Verdict

T = TypeVar("T")
R = TypeVar("R")

# How far the workers may run ahead of one slow item, which bounds the results held in memory.
_LOOK_AHEAD = 32
_GRACE_S = 60
# A process forked by another thread at the wrong moment would keep this worker's pipe open.
_FORKING = threading.Lock()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    return f"was killed by signal {-code} ({signal.strsignal(-code)})"


def guarded(function: Callable[[T], R], item: T) -> R | Problem:
    """The result in this process, or the exception as a problem."""
    try:
        return function(item)
    except DetectorStopped:
        raise
    except (Exception, SystemExit) as error:
        return Problem("crash", f"{type(error).__name__}: {error}")


def verdict_of(result: Verdict | Problem) -> Verdict:
    return Verdict.failed(result.kind, result.message) if isinstance(result, Problem) else result


class Workers(Generic[T, R]):
    """Up to `size` processes that are started when needed, kept between calls, and replaced when they die."""

    def __init__(self, function: Callable[[T], R], size: int = 1, timeout_s: float = math.inf) -> None:
        self._function, self._size, self._timeout_s = function, size, timeout_s
        self._idle: list[_Worker] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Workers, (self._function, self._size, self._timeout_s)

    def map(self, items: Iterable[T]) -> Iterator[R | Problem]:
        """One result for each item, in order."""
        if not hasattr(os, "fork"):
            yield from (guarded(self._function, item) for item in items)
            return
        waiting = enumerate(items)
        busy: dict[int, _Worker] = {}
        done: dict[int, R | Problem] = {}
        due = 0
        try:
            while True:
                while len(busy) < self._size and len(done) < _LOOK_AHEAD * self._size:
                    if (entry := next(waiting, None)) is None:
                        break
                    busy[entry[0]] = worker = self._take()
                    worker.start(entry[1])
                if due in done:
                    yield done.pop(due)
                    due += 1
                elif busy:
                    self._collect(busy, done)
                else:
                    return
        finally:
            for worker in busy.values():
                worker.stop()

    def _take(self) -> _Worker:
        with contextlib.suppress(IndexError):
            while True:
                worker = self._idle.pop()
                # An idle worker has nothing to say unless it has died.
                if worker.parent == os.getpid() and not worker.pipe.poll():
                    return worker
        return _Worker(self._function, self._timeout_s)

    def _collect(self, busy: dict[int, _Worker], done: dict[int, R | Problem]) -> None:
        patience = min(worker.deadline for worker in busy.values()) - time.monotonic()
        ready = wait([worker.pipe for worker in busy.values()], min(max(patience, 0), 3600))
        for index, worker in list(busy.items()):
            if worker.pipe in ready:
                try:
                    result = worker.pipe.recv()
                except (EOFError, OSError):
                    result = Problem("crash", f"the detector's process {describe_exit(worker.stop() or 0)}")
                else:
                    if isinstance(result, DetectorStopped):
                        raise result
                    self._idle.append(worker)
            elif worker.deadline <= time.monotonic():
                worker.stop()
                result = Problem("timeout", f"no answer within {self._timeout_s:g} s")
            else:
                continue
            done[index] = result
            del busy[index]


class _Worker:
    def __init__(self, function: Callable[[Any], Any], timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self.parent = os.getpid()
        self.deadline = math.inf
        sys.stdout.flush()
        sys.stderr.flush()
        with _FORKING:
            self.pipe, theirs = Pipe()
            pid = os.fork()
            (theirs if pid else self.pipe).close()
        if not pid:
            _serve(function, theirs, timeout_s)
        self.stop = weakref.finalize(self, _kill, pid, self.parent)

    def start(self, item: object) -> None:
        self.deadline = time.monotonic() + self._timeout_s
        # A worker that has died is noticed, with its exit code, when its answer is read.
        with contextlib.suppress(OSError):
            self.pipe.send(item)


def _serve(function: Callable[[Any], Any], pipe: Connection[Any, Any], timeout_s: float) -> NoReturn:
    try:
        os.setpgid(0, 0)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        # Standard output carries results, so whatever the function prints goes with the progress.
        os.dup2(2, 1)
        with open(2, "w", buffering=1, errors="backslashreplace", closefd=False) as log:
            sys.stdout = sys.stderr = log
            while True:
                item = pipe.recv()
                # Ends a hung worker whose parent was killed before it could.
                signal.alarm(int(min(timeout_s + _GRACE_S, 2**30)))
                try:
                    result = guarded(function, item)
                except DetectorStopped as stop:
                    result = stop
                signal.alarm(0)
                pipe.send(result)
    finally:
        os._exit(1)


def _kill(pid: int, parent: int) -> int | None:
    """End a worker with whatever it started, and give its exit code."""
    if os.getpid() != parent:
        return None
    for kill in (os.killpg, os.kill):
        with contextlib.suppress(OSError):
            kill(pid, signal.SIGKILL)
    try:
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    except ChildProcessError:
        return None
