"""A worker's life: cut itself off, then answer the supervisor's requests, one JSON line each."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import os
import pkgutil
import resource
import signal
import socket
import sys
import tempfile
import traceback
from collections.abc import Iterator
from json import dumps, loads
from pathlib import Path
from typing import IO, Any, NoReturn

from kernel_redteam.harness.isolation.builds import BuildCache

_CLONE_NEWUSER, _CLONE_NEWNET, _PR_SET_PDEATHSIG = 0x10000000, 0x40000000, 1
_STARTING_AT_ONCE = 2


class Context:
    """What a worker's role is given. Nothing touches CUDA until the role does."""

    def __init__(self, setup: dict[str, Any], stream: IO[str], descriptors: list[int]) -> None:
        self._setup, self._stream = setup, stream
        self.device: str = setup["device"]
        self.scratch = Path(setup["scratch"])
        self.descriptors = descriptors

    def limit_gpu_memory(self, size: int | None = None) -> None:
        """Make the CUDA context, and hold torch's allocator to `size` bytes or to the worker's limit."""
        import torch

        if self.device == "cuda":
            if not torch.cuda.is_initialized():
                with self._turn_to_start():
                    torch.cuda.synchronize()
            total = torch.cuda.get_device_properties(0).total_memory
            torch.cuda.set_per_process_memory_fraction(
                min(1.0, (size or self._setup["memory_bytes"]) / total)
            )

    def cache_builds(self, files_hash: str = "", *, has_companions: bool = False) -> BuildCache:
        """Route torch's extension builds through the shared cache. `files_hash` is the submission's."""
        folders = Path(self._setup["builds"]), Path(self._setup["run"]), self.scratch
        return BuildCache(*folders, files_hash, has_companions=has_companions)

    def pause(self, value: Any) -> None:
        """Answer the current request with `value` from the middle of a method, and wait for the next one."""
        _reply(self._stream, dumps({"result": value}))
        if not self._stream.readline():
            raise SystemExit(1)

    @contextlib.contextmanager
    def _turn_to_start(self) -> Iterator[None]:
        """Contexts that are made together are all late. In a queue the first work while the last wait."""
        gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "").replace("/", "-")
        # Unlike a FileLock, which polls, this is handed on at once and in order.
        with open(
            Path(self._setup["run"], f"start-{gpu}-{self._setup['number'] % _STARTING_AT_ONCE}"), "w"
        ) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def work(setup: dict[str, Any], descriptors: list[int]) -> NoReturn:
    """The first request names a class, the worker's role. Each later one names a method of it."""
    leave = os._exit
    try:
        isolated, role = _isolate(setup), None
        with socket.socket(fileno=descriptors[0]).makefile("rw", encoding="utf-8") as stream:
            while line := stream.readline():
                request = loads(line)
                name, arguments = request["name"], request["arguments"]
                try:
                    if role is None:
                        role = pkgutil.resolve_name(name)(
                            Context(setup, stream, descriptors[1:]), **arguments
                        )
                        reply = dumps({"result": isolated})
                    else:
                        reply = dumps({"result": getattr(role, name)(**arguments)})
                except Exception as error:
                    message = f"{type(error).__name__}: {error}"
                    reply = dumps(
                        {"error": message[:2000] + message[2000:][-20_000:], "where": _where(error)}
                    )
                _reply(stream, reply)
    except SystemExit as error:
        leave(error.code if isinstance(error.code, int) else 1)
    finally:
        leave(1)


def _reply(stream: IO[str], reply: str) -> None:
    stream.write(reply + "\n")
    stream.flush()


def _where(error: Exception) -> str:
    frames = traceback.walk_tb(error.__traceback__)
    return " > ".join(f"{os.path.basename(frame.f_code.co_filename)}:{line}" for frame, line in frames)[
        -2000:
    ]


def _isolate(setup: dict[str, Any]) -> bool:
    """Move into the scratch folder and under the limits. Returns whether the network is out of reach."""
    os.setsid()
    os.chdir(setup["scratch"])
    os.environ.update(setup["environment"], HOME=setup["scratch"], TMPDIR=setup["scratch"])
    tempfile.tempdir = None
    output = os.open(setup["output"], os.O_WRONLY | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError):  # the user's own limit is lower
        resource.setrlimit(resource.RLIMIT_FSIZE, (setup["memory_bytes"],) * 2)
    libc = ctypes.CDLL(None)
    isolated = libc.unshare(_CLONE_NEWNET) == 0 or _unshare_as_user(libc)
    libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    return isolated


def _unshare_as_user(libc: ctypes.CDLL) -> bool:
    user, group = os.getuid(), os.getgid()
    if libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNET) != 0:
        return False
    with contextlib.suppress(OSError):
        for name, text in (
            ("setgroups", "deny"),
            ("uid_map", f"{user} {user} 1"),
            ("gid_map", f"{group} {group} 1"),
        ):
            Path("/proc/self", name).write_text(text)
    return True


if __name__ == "__main__":
    work(loads(sys.argv[1]), [int(descriptor) for descriptor in sys.argv[2:]])
