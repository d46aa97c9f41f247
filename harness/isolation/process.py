"""The supervisor's handle on one worker: requests, limits and clean-up."""

from __future__ import annotations

import contextlib
import json
import os
import re
import select
import shutil
import signal
import socket
import stat
import tempfile
import time
from pathlib import Path
from typing import Any, NoReturn

from kernel_redteam.corpus.trace import Failure
from kernel_redteam.harness.isolation.launchers import Launcher
from kernel_redteam.harness.settings import Settings

OUTPUT_FILE = "output.log"
_POLL_S = 0.05
_MAX_REPLY = 1 << 20
_MAX_FILE = 64 << 20
_START_S = 120.0


class StepFailed(Exception):
    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.failure = Failure(kind, _summary(message))


def compiles(source: str) -> bool:
    return "cpp_extension" in source or "load_inline" in source


class Worker:
    """One kernel's process. It is launched at once, and starts up while the supervisor does other things."""

    def __init__(
        self,
        launcher: Launcher,
        settings: Settings,
        setup: dict[str, Any],
        window: int,
        start: dict[str, Any],
    ) -> None:
        self._launcher, self._settings = launcher, settings
        self._scratch = Path(tempfile.mkdtemp(prefix="kernel-", dir=setup["run"]))
        self._output = os.open(self._scratch / OUTPUT_FILE, os.O_CREAT | os.O_RDONLY, 0o600)
        self._channel, theirs = socket.socketpair()
        with theirs:
            setup = {**setup, "scratch": str(self._scratch), "output": OUTPUT_FILE}
            self._pid = launcher.launch(setup, theirs.fileno(), window)
        self._status: int | None = None
        self._timeout_s = settings.build_timeout_s if start["builds"] else settings.timeout_s
        self._asked: set[str] = set()
        self.alive = True
        self.network_isolated = False
        self._send("start", start)

    def load(self, **arguments: Any) -> None:
        self.network_isolated = bool(self._receive("start", _START_S))
        self.ask("load", **arguments)

    def ask(self, name: str, /, **arguments: Any) -> Any:
        self._send(name, arguments)
        # An extension is built at import or by the first call.
        building = name in ("load", "check", "call") and name not in self._asked
        self._asked.add(name)
        return self._receive(name, self._timeout_s if building else self._settings.timeout_s)

    def read_file(self, name: str) -> bytes:
        """A file of the scratch folder; empty if the kernel removed it or left something else there."""
        try:
            descriptor = os.open(self._scratch / name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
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
            time.sleep(0.01)

    def close(self) -> None:
        try:
            self.kill()
        finally:
            self._channel.close()
            os.close(self._output)
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _send(self, name: str, arguments: dict[str, Any]) -> None:
        self._channel.settimeout(self._settings.timeout_s)
        with contextlib.suppress(OSError):  # waiting for the reply finds out what happened
            self._channel.sendall(json.dumps({"name": name, "arguments": arguments}).encode() + b"\n")

    def _receive(self, name: str, timeout_s: float) -> Any:
        deadline, received = time.monotonic() + timeout_s, b""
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
            if time.monotonic() > deadline:
                self._fail("timeout", f"no answer to `{name}` within {timeout_s:g} s")
        try:
            reply = json.loads(received)
            if "error" in reply:
                raise StepFailed("exception", str(reply["error"]))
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
        with contextlib.suppress(OSError, IndexError):
            resident, shared = map(int, Path(f"/proc/{self._pid}/statm").read_text().split()[1:3])
            if (resident - shared) * os.sysconf("SC_PAGE_SIZE") > self._settings.memory_gb * 2**30:
                self._fail("memory", f"used more than {self._settings.memory_gb:g} GB of host memory")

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
