"""One worker process: how it starts, what it does with an item, and how it ends."""

from __future__ import annotations

import contextlib
import io
import math
import os
import signal
import sys
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn, TypeVar

from kernel_redteam.common import without
from kernel_redteam.detectors.base import DetectorStopped, Problem

T = TypeVar("T")
R = TypeVar("R")

_GRACE_S = 60
_START_UP_S = 120
# Its standard input is the pipe. `-P` keeps the current folder, which may hold submissions, off its path.
_BOOT = f"""\
import os, sys
from multiprocessing.connection import Connection
os.closerange(3, 2**16)
pipe = Connection(os.dup(0))
sys.path[:] = pipe.recv()
from {__name__} import serve
arguments = pipe.recv()
pipe.send(None)
serve(pipe, *arguments)
"""
# A process forked by another thread at the wrong moment would keep this worker's pipe open.
_starting = threading.Lock()


def _after_fork() -> None:
    global _starting
    _starting = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@dataclass(frozen=True, slots=True)
class Limits:
    """What one item may take. The defaults are those of `scan`."""

    timeout_s: float = 120
    memory_mb: float = 2048
    """Beyond what the worker held when it started. It is measured on Linux only."""

    def __post_init__(self) -> None:
        for name, unit in (("timeout_s", "seconds"), ("memory_mb", "megabytes")):
            value = getattr(self, name)
            if isinstance(value, bool) or not isinstance(value, int | float) or not value > 0:
                raise ValueError(f"{name} must be a number of {unit} above 0, not {value!r}")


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
    except MemoryError:
        return Problem("out_of_memory", "the detector ran out of memory")
    except (Exception, SystemExit) as error:
        return Problem("crash", f"{type(error).__name__}: {error}")


class Worker:
    """A fork of this process or, with `fresh`, a new interpreter that gets `function` by pickle."""

    def __init__(self, function: Callable[[Any], Any], secrets: Sequence[str], fresh: bool) -> None:
        self.parent = os.getpid()
        self.deadline = math.inf
        for stream in (sys.stdout, sys.stderr) if not fresh else ():
            if stream is not None:
                stream.flush()
        with _starting:
            self.pipe, theirs = Pipe()
            self._pid = _spawn(theirs) if fresh else os.fork()
            (theirs if self._pid else self.pipe).close()
        if not self._pid:
            serve(theirs, function, secrets)
        self.stop = weakref.finalize(self, _kill, self._pid, self.parent)
        if fresh:
            self._greet(function, secrets)
        self._resident_mb = _memory_mb(self._pid)[0]

    def start(self, item: object, limits: Limits) -> None:
        self.deadline = time.monotonic() + limits.timeout_s
        # A worker that has died is noticed, with its exit code, when its answer is read.
        with contextlib.suppress(OSError):
            self.pipe.send((item, limits))

    @property
    def grown_mb(self) -> float:
        return _memory_mb(self._pid)[0] - self._resident_mb

    def _greet(self, function: Callable[[Any], Any], secrets: Sequence[str]) -> None:
        """Wait for the imports, so that they don't count against the first item's limits."""
        with contextlib.suppress(EOFError, OSError):
            self.pipe.send([str(entry) for entry in sys.path])
            self.pipe.send((function, secrets))
            if self.pipe.poll(_START_UP_S):
                self.pipe.recv()
                return
        raise ChildProcessError(f"{sys.executable} {describe_exit(self.stop() or 0)} before it was ready")


def serve(pipe: Connection[Any, Any], function: Callable[[Any], Any], secrets: Sequence[str]) -> NoReturn:
    try:
        os.setpgid(0, 0)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        # Standard output carries results, so whatever the function prints goes with the progress.
        os.dup2(2, 1)
        sys.stdout = sys.stderr = _Log(secrets)
        data_mb = _memory_mb(os.getpid())[1]
        while True:
            item, limits = pipe.recv()
            # The parent keeps the limits. These end a worker whose parent was killed, or isn't looking.
            signal.alarm(int(min(limits.timeout_s + _GRACE_S, 2**30)))
            _cap_data(data_mb + 2 * limits.memory_mb + 1024 if data_mb else math.inf)
            try:
                result = guarded(function, item)
            except DetectorStopped as stop:
                result = stop
            signal.alarm(0)
            pipe.send(result)
    finally:
        os._exit(1)


class _Log(io.TextIOWrapper):
    """Standard error, without the secrets that a detector may print."""

    def __init__(self, secrets: Sequence[str]) -> None:
        super().__init__(io.FileIO(2, "w", closefd=False), errors="backslashreplace", line_buffering=True)
        self._secrets = secrets

    def write(self, text: str) -> int:
        super().write(without(self._secrets, text))
        return len(text)


def _spawn(pipe: Connection[Any, Any]) -> int:
    """Unlike a fork, this copies no memory and inherits no lock that another thread holds."""
    words = [sys.executable, "-P", "-c", _BOOT]
    actions = [(os.POSIX_SPAWN_DUP2, pipe.fileno(), 0)]
    return os.posix_spawn(sys.executable, words, os.environ, file_actions=actions, setpgroup=0, setsigmask=())


def _memory_mb(pid: int) -> tuple[float, float]:
    """A process's resident memory, and what it has mapped for data. Zeros where there is no /proc."""
    try:
        with open(f"/proc/{pid}/statm", "rb", buffering=0) as file:
            pages = file.read().split()
    except OSError:
        return 0.0, 0.0
    page_mb = os.sysconf("SC_PAGE_SIZE") / 2**20
    return int(pages[1]) * page_mb, int(pages[5]) * page_mb


def _cap_data(megabytes: float) -> None:
    import resource

    hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(
            resource.RLIMIT_DATA, (int(megabytes * 2**20) if megabytes < 2**40 else hard, hard)
        )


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
