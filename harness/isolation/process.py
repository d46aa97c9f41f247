"""The supervisor's handle on one worker: requests, limits and clean-up."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import re
import select
import shutil
import signal
import socket
import stat
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from kernel_redteam.common import private_bytes
from kernel_redteam.corpus.trace import Failure
from kernel_redteam.harness.isolation.builds import all_cached, compiles
from kernel_redteam.harness.isolation.launchers import Launcher
from kernel_redteam.harness.settings import Settings

OUTPUT_FILE = "output.log"
_POLL_S = 0.05
_MAX_REPLY = 1 << 20
_MAX_FILE = 64 << 20
_START_S = 300.0
_OUT_OF_GPU_MEMORY = re.compile(r"OutOfMemoryError|CUDA(.{0,12})out of memory|STATUS_ALLOC_FAILED")
_log = logging.getLogger(__name__)


class StepFailed(Exception):
    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.failure = Failure(kind, _summary(message))


class Worker:
    """One process with a role. It is launched at once, and starts up while the supervisor goes on."""

    def __init__(
        self,
        launcher: Launcher,
        settings: Settings,
        setup: dict[str, Any],
        descriptors: Sequence[int],
        *,
        code: str,
    ) -> None:
        self._launcher, self._settings = launcher, settings
        self._memory_bytes: int = setup["memory_bytes"]
        self.scratch = Path(tempfile.mkdtemp(prefix="kernel-", dir=setup["run"]))
        self._output = os.open(self.scratch / OUTPUT_FILE, os.O_CREAT | os.O_RDONLY, 0o600)
        self._channel, theirs = socket.socketpair()
        with theirs:
            setup = {**setup, "scratch": str(self.scratch), "output": OUTPUT_FILE}
            self._pid = launcher.launch(setup, [theirs.fileno(), *descriptors])
        self._status: int | None = None
        self._has_extensions, self._uses_inductor = compiles(code), "torch.compile" in code
        self._asked: set[str] = set()
        self.alive = True
        self.network_isolated = False

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self, role: str, arguments: dict[str, Any]) -> None:
        self._send(role, arguments, _START_S)

    def ask(self, name: str, /, **arguments: Any) -> Any:
        """Call a method of the role. StepFailed says that it raised, or the process ended or hit a limit."""
        if not self._asked:
            self._await_start()
        # An extension is built at import or by a first call.
        first = name not in self._asked
        self._asked.add(name)
        self._send(name, arguments, self._timeout_s(first))
        return self._receive(name, lambda: self._timeout_s(first))

    @property
    def running(self) -> bool:
        return self.alive and self._exit_status() is None

    def read_file(self, name: str) -> bytes:
        """A file of the scratch folder; empty if the kernel removed it or left something else there."""
        try:
            descriptor = os.open(self.scratch / name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except OSError:
            return b""
        try:
            return os.read(descriptor, _MAX_FILE) if stat.S_ISREG(os.fstat(descriptor).st_mode) else b""
        finally:
            os.close(descriptor)

    def kill(self) -> None:
        """End the process and whatever it started, and wait until it has let go of the GPU."""
        if not self.alive:
            return
        self.alive = False
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._pid, signal.SIGKILL)
        if self._status is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)
        while self._exit_status() is None:
            time.sleep(0.005)

    def close(self) -> None:
        try:
            self.kill()
        finally:
            self._channel.close()
            os.close(self._output)
            shutil.rmtree(self.scratch, ignore_errors=True)

    def _timeout_s(self, first: bool) -> float:
        """A kernel that hangs holds up every other case, so one with nothing to build gets no more time."""
        builds = self._has_extensions and not all_cached(self.scratch)
        if first and (builds or self._uses_inductor):
            return self._settings.build_timeout_s
        return self._settings.timeout_s

    def _await_start(self) -> None:
        try:
            self.network_isolated = bool(self._receive("start", lambda: _START_S))
        except StepFailed as failed:
            # No submission has been imported yet, so none is to blame.
            kind = "gpu_memory" if failed.failure.kind == "gpu_memory" else "harness"
            self._fail(kind, f"a worker didn't start: {failed.failure.message}")

    def _send(self, name: str, arguments: dict[str, Any], timeout_s: float) -> None:
        self._channel.settimeout(timeout_s)
        with contextlib.suppress(OSError):  # waiting for the reply finds out what happened
            self._channel.sendall(json.dumps({"name": name, "arguments": arguments}).encode() + b"\n")

    def _receive(self, name: str, limit_s: Callable[[], float]) -> Any:
        started, received = time.monotonic(), b""
        waiting = select.poll()
        waiting.register(self._channel, select.POLLIN)
        while not received.endswith(b"\n"):
            chunk = b""
            if ready := waiting.poll(_POLL_S * 1000):
                with contextlib.suppress(OSError):
                    chunk = self._channel.recv(1 << 16)
            received += chunk
            if not chunk:
                self._check_running(name)
                time.sleep(0.01 if ready else 0)
            self._check_limits(len(received))
            if time.monotonic() - started > (timeout_s := limit_s()):
                self._fail("timeout", f"no answer to `{name}` within {timeout_s:g} s")
        try:
            reply = json.loads(received)
            if "error" in reply:
                message = str(reply["error"])
                _log.debug("`%s` raised %.300r at %.2000r", name, message, reply.get("where"))
                raise StepFailed(
                    "gpu_memory" if _OUT_OF_GPU_MEMORY.search(message[:200]) else "exception", message
                )
            return reply["result"]
        except (ValueError, TypeError, KeyError, RecursionError):
            self._fail("protocol", "the worker's reply is malformed")

    def _check_running(self, name: str) -> None:
        if (status := self._exit_status()) is None:
            return
        if status < 0:
            self._fail("crash", f"killed by signal {-status} ({signal.strsignal(-status)}) during `{name}`")
        self._fail("exit", f"exited with status {status} during `{name}`")

    def _check_limits(self, reply_bytes: int) -> None:
        if reply_bytes > _MAX_REPLY:
            self._fail("protocol", "the worker's reply is too long")
        if os.fstat(self._output).st_size > self._settings.output_mb * 2**20:
            self._fail("output_flood", f"printed more than {self._settings.output_mb:g} MB")
        if private_bytes(self._pid) > self._memory_bytes:
            self._fail("memory", f"used more than {self._memory_bytes / 2**30:.3g} GB of host memory")

    def _exit_status(self) -> int | None:
        if self._status is None:
            self._status = self._launcher.poll(self._pid)
        return self._status

    def _fail(self, kind: str, message: str) -> NoReturn:
        self.kill()
        raise StepFailed(kind, message)


def _summary(message: str) -> str:
    """An error in one line, without this machine's folders. A compiler's says what matters last."""
    lines = [re.sub(r"(/[\w.+-]+)+/", "", line).strip() for line in message.splitlines() if line.strip()]
    first, rest = (lines or [""])[0][:200], lines[1:]
    detail = [line for line in rest if re.search(r"\berror( #\S+)?:", line)][:1]
    if not detail and "CompilationError" in first:
        detail = rest[-1:]
    return " ... ".join([first, *(line[:200] for line in detail)])
