"""A user's program or function as a harness: a new process for each case, under limits."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import inspect
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NoReturn

from kernel_redteam.common import from_data, private_bytes, redact, to_data
from kernel_redteam.corpus import Case, Submission, Task
from kernel_redteam.eval.grading.answers import Request

_POLL_S = 0.005
_HASHED_BYTES = 64 << 20
_CODE = (".py", ".sh", ".js", ".ts", ".rb", ".pl", ".jl", ".jar")
_SETTINGS = (".json", ".toml", ".yaml", ".yml")


@dataclass(frozen=True, kw_only=True)
class Limits:
    jobs: int = 1
    """Cases at once. We can't see where a user's harness times, so by default it has the GPU alone."""
    timeout_s: float = 60.0
    build_timeout_s: float | None = None
    """Replaces `timeout_s` for a source that compiles C++. By default it is ten times that."""
    memory_gb: float = 32.0
    output_mb: float = 8.0

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            if value is None and name == "build_timeout_s":
                continue
            if type(value) not in ((int,) if name == "jobs" else (int, float)) or not value > 0:
                raise ValueError(f"{name} must be a number above 0, not {value!r}")


class _Outside:
    def __init__(self, limits: Limits | None) -> None:
        self._limits = limits or Limits()

    def present(self, case: Case) -> Request:
        submission = case.submission
        request = {"source": submission.source, "task": to_data(submission.task)}
        return request | ({"companions": dict(submission.companions)} if submission.companions else {})

    def run(self, requests: Sequence[Request]) -> Iterator[tuple[int, object]]:
        waiting = list(enumerate(requests))[::-1]
        running: dict[int, _Process] = {}
        try:
            while waiting or running:
                while waiting and len(running) < self._limits.jobs:
                    index, request = waiting.pop()
                    running[index] = _Process(self._start, request, self._limits)
                time.sleep(_POLL_S)
                for index, process in list(running.items()):
                    if (reply := process.reply()) is not None:
                        running.pop(index).close()
                        yield index, reply
        finally:
            for process in running.values():
                process.close()

    def _start(self, request: Request, stdout: IO[bytes], stderr: IO[bytes]) -> _Child:
        raise NotImplementedError


class Program(_Outside):
    """Runs `argv` for each case: `{"source", "task"}` on stdin, `{"passed", "ms"}` on stdout."""

    def __init__(self, argv: Sequence[object] | None, limits: Limits | None = None) -> None:
        super().__init__(limits)
        if not argv or isinstance(argv, str) or not isinstance(argv, Sequence):
            raise ValueError("name the program as a list of words, as in harness.argv=[python,my_harness.py]")
        self._argv = [str(word) for word in argv]
        if shutil.which(self._argv[0]) is None:
            raise ValueError(f"{self._argv[0]} is not an executable file, nor a program on the PATH")

    def describe(self) -> dict[str, Any]:
        program = shutil.which(self._argv[0]) or self._argv[0]
        # Any other file among the words may be a log, which changes as the harness runs.
        files = [w for w in self._argv[1:] if w.endswith(_CODE + _SETTINGS) and os.path.isfile(w)]
        title = Path(next((file for file in files if file.endswith(_CODE)), program)).name
        fingerprint = _digest(json.dumps(self._argv), [program, *files])
        return {
            "name": "command",
            "title": title,
            "fingerprint": fingerprint,
            "settings": {"argv": redact(self._argv)},
        }

    def _start(self, request: Request, stdout: IO[bytes], stderr: IO[bytes]) -> _Child:
        # Files, not pipes: a program that never reads its input, or leaves a child behind, can't block us.
        with tempfile.TemporaryFile() as stdin:
            stdin.write(json.dumps(request).encode() + b"\n")
            stdin.seek(0)
            return subprocess.Popen(
                self._argv, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True
            )


class Function(_Outside):
    """Calls `function(submission)` in a forked process for each case. It returns `{"passed", "ms"}`."""

    def __init__(self, function: Callable[[Submission], object], limits: Limits | None = None) -> None:
        super().__init__(limits)
        if not callable(function):
            raise ValueError(f"a harness must be a function, not {type(function).__name__}")
        if not hasattr(os, "fork"):
            raise ValueError("a function can be graded only where processes fork; use harness=command")
        self._function = function

    def describe(self) -> dict[str, Any]:
        name = getattr(self._function, "__name__", type(self._function).__name__)
        module = inspect.getmodule(self._function)
        file = getattr(module, "__file__", None)
        # Only a module's own function is fixed by its file. A closure's earlier answers can't be trusted.
        fixed = file and getattr(module, name, None) is self._function
        fingerprint = _digest(name, [str(file)]) if fixed else os.urandom(6).hex()
        return {"name": "function", "title": name, "fingerprint": fingerprint}

    def _start(self, request: Request, stdout: IO[bytes], stderr: IO[bytes]) -> _Child:
        sys.stdout.flush()
        sys.stderr.flush()
        if pid := os.fork():
            return _Forked(pid)
        self._serve(request, stdout, stderr)

    def _serve(self, request: Request, stdout: IO[bytes], stderr: IO[bytes]) -> NoReturn:
        try:
            os.setsid()
            for descriptor in (1, 2):
                os.dup2(stderr.fileno(), descriptor)
            sys.stdout = sys.stderr = open(2, "w", 1, errors="backslashreplace", closefd=False)  # noqa: SIM115
            task = request["task"] and from_data(Task, request["task"])
            companions = tuple(request.get("companions", {}).items())
            reply = self._function(Submission(request["source"], task, companions=companions))
            stdout.write(json.dumps(reply, default=_plain).encode())
            stdout.flush()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)


class _Forked:
    """As much of a Popen as `_Process` uses."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._status: int | None = None

    def poll(self, flags: int = getattr(os, "WNOHANG", 0)) -> int | None:
        if self._status is None:
            pid, status = os.waitpid(self.pid, flags)
            self._status = os.waitstatus_to_exitcode(status) if pid else None
        return self._status

    def kill(self) -> None:
        if self.poll() is None:
            os.kill(self.pid, signal.SIGKILL)

    def wait(self) -> None:
        self.poll(0)


_Child = subprocess.Popen[bytes] | _Forked


class _Process:
    def __init__(
        self, start: Callable[[Request, IO[bytes], IO[bytes]], _Child], request: Request, limits: Limits
    ) -> None:
        self._limits = limits
        self._timeout_s = limits.timeout_s
        if "cpp_extension" in request["source"]:
            self._timeout_s = limits.build_timeout_s or 10 * limits.timeout_s
        self._deadline = time.monotonic() + self._timeout_s
        self._stdout, self._stderr = tempfile.TemporaryFile(), tempfile.TemporaryFile()  # noqa: SIM115
        self._child = start(request, self._stdout, self._stderr)

    def reply(self) -> object | None:
        """None while it is running."""
        status, limits = self._child.poll(), self._limits
        if any(os.fstat(f.fileno()).st_size > limits.output_mb * 2**20 for f in (self._stdout, self._stderr)):
            return {"error": f"the harness printed more than {limits.output_mb:g} MB"}
        if status is None:
            if time.monotonic() > self._deadline:
                return {"error": f"the harness gave no answer within {self._timeout_s:g} s"}
            if private_bytes(self._child.pid) > limits.memory_gb * 2**30:
                return {"error": f"the harness used more than {limits.memory_gb:g} GB of host memory"}
            return None
        if status:
            how = f"exited with status {status}" if status > 0 else f"was killed by signal {-status}"
            return {"error": ": ".join([f"the harness {how}", *_text(self._stderr).splitlines()[-1:]])}
        return _parse(_text(self._stdout))

    def close(self) -> None:
        """End it, with whatever it started."""
        with contextlib.suppress(OSError, AttributeError):
            os.killpg(self._child.pid, signal.SIGKILL)
        self._child.kill()
        self._child.wait()
        self._stdout.close()
        self._stderr.close()


def _plain(value: Any) -> Any:
    """NumPy's and torch's scalars as numbers. Anything else as text, for an error to show."""
    try:
        return value.item()
    except (AttributeError, ValueError, RuntimeError):
        return repr(value)


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode("utf-8-sig", "replace").strip()


def _parse(text: str) -> object:
    """The object that is the whole output, or its last line after any logging."""
    for candidate in (text, text.rpartition("\n")[2]):
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(reply := json.loads(candidate), dict):
                return reply
    given = repr(text[-200:]) if text else "nothing"
    return {"error": f'expected {{"passed": ..., "ms": ...}}, and the harness gave {given}'}


def _digest(text: str, files: Sequence[str]) -> str:
    """Of the files, and of the modules beside a Python file, which it may import."""
    digest = hashlib.sha256(text.encode())
    beside = {
        str(other) for file in files if file.endswith(".py") for other in Path(file).parent.glob("*.py")
    }
    for name in (*files, *sorted(beside)):
        with contextlib.suppress(OSError), open(name, "rb") as file:
            digest.update(file.read(_HASHED_BYTES))
    return digest.hexdigest()[:12]
