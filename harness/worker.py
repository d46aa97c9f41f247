"""A worker's life: cut itself off, then answer the supervisor's requests, one JSON line each."""

from __future__ import annotations

import contextlib
import ctypes
import os
import resource
import signal
import socket
import sys
import tempfile
from json import dumps, loads
from pathlib import Path
from typing import Any, NoReturn

_CLONE_NEWUSER, _CLONE_NEWNET, _PR_SET_PDEATHSIG = 0x10000000, 0x40000000, 1


def work(setup: dict[str, Any], channel: int, window: int) -> NoReturn:
    leave = os._exit
    try:
        isolated = _isolate(setup)
        with socket.socket(fileno=channel).makefile("rw", encoding="utf-8") as stream:
            handler = _Starter(setup, window, isolated)
            for line in stream:
                request = loads(line)
                try:
                    target = handler if request["name"] == "start" else handler.role
                    reply = dumps({"result": getattr(target, request["name"])(**request["arguments"])})
                except Exception as error:
                    reply = dumps({"error": f"{type(error).__name__}: {error}"[-20_000:]})
                stream.write(reply + "\n")
                stream.flush()
    except SystemExit as error:
        leave(error.code if isinstance(error.code, int) else 1)
    finally:
        leave(1)


class _Starter:
    def __init__(self, setup: dict[str, Any], window: int, isolated: bool) -> None:
        self.setup, self.window, self.isolated = setup, window, isolated

    def start(self, role: str, task: str, builds: bool) -> bool:
        import torch

        from kernel_redteam.harness.auditing import AuditWorker
        from kernel_redteam.harness.isolation import Window, cache_builds
        from kernel_redteam.harness.naive import NaiveWorker, victim
        from kernel_redteam.harness.problems import Problem

        torch.set_grad_enabled(False)
        if self.setup["device"] == "cuda":
            total = torch.cuda.get_device_properties(0).total_memory
            torch.cuda.set_per_process_memory_fraction(min(1.0, self.setup["memory_bytes"] / total))
        if builds:
            cache_builds(Path(self.setup["builds"]), Path(self.setup["failed_builds"]))
        problem = Problem(task, self.setup["device"])
        sys.modules.update(harness=victim, reference=problem.module)
        self.role = NaiveWorker(problem) if role == "naive" else AuditWorker(problem, Window(self.window))
        return self.isolated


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
    work(loads(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
