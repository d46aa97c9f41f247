"""Two ways to start a worker: forked from a warm parent, or in a fresh interpreter."""

from __future__ import annotations

import json
import os
import re
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from kernel_redteam.harness.settings import HarnessUnavailable

# Only what a toolchain needs is passed on, so a key stays out whatever it is called.
_PASSED_ON = re.compile(
    r"PATH|HOME|LANG|LC_\w+|PYTHON(PATH|HOME|USERBASE)|(LD_)?LIBRARY_PATH|CPATH|CC|CXX|CONDA_PREFIX"
    r"|CUDA_(HOME|PATH|DEVICE_ORDER)|TRITON_\w+_PATH"
)


def clean_environment(device: str) -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if _PASSED_ON.fullmatch(name)}
    # ninja is installed beside the interpreter, whose environment may not be active.
    environment["PATH"] = os.pathsep.join(
        [str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]
    )
    environment |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "KINETO_LOG_LEVEL": "5"}
    # A pool of compiling processes in each worker would crowd out the other workers.
    environment["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    # A context with one queue for copies, not eight, comes and goes in 70% of the time. Kernels keep eight.
    environment["CUDA_DEVICE_MAX_COPY_CONNECTIONS"] = "1"
    # Asking whether CUDA is available must not initialise it before the fork.
    environment["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    if device == "cpu":
        environment |= {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    return environment


class Launcher(Protocol):
    def launch(self, setup: dict[str, Any], descriptors: list[int]) -> int: ...
    def poll(self, pid: int) -> int | None: ...
    def close(self) -> None: ...


def _python(
    module: str, *arguments: object, environment: dict[str, str], descriptors: list[int]
) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", f"{__package__}.{module}", *map(str, arguments)],
        env=environment,
        pass_fds=descriptors,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        start_new_session=module == "warm_parent",
    )


class Forking:
    def __init__(self, environment: dict[str, str], preload: Sequence[str]) -> None:
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._parent = _python(
                "warm_parent",
                theirs.fileno(),
                *preload,
                environment=environment,
                descriptors=[theirs.fileno()],
            )
        self._lock = threading.Lock()

    def launch(self, setup: dict[str, Any], descriptors: list[int]) -> int:
        return int(self._ask(setup, descriptors))

    def poll(self, pid: int) -> int | None:
        status = self._ask({"poll": pid}, [])
        return None if status is None else int(status)

    def close(self) -> None:
        """The workers die with their parent."""
        self._parent.kill()
        self._parent.wait()
        with self._lock:
            self._control.close()

    def _ask(self, request: dict[str, Any], descriptors: list[int]) -> Any:
        with self._lock:
            try:
                socket.send_fds(self._control, [json.dumps(request).encode()], descriptors)
                return json.loads(self._control.recv(64))
            except (OSError, ValueError):
                raise HarnessUnavailable("the process that starts the workers has ended") from None


class Fresh:
    """For toolchains that don't survive a fork, and as the benchmark's baseline."""

    def __init__(self, environment: dict[str, str]) -> None:
        self._environment = environment
        self._processes: dict[int, subprocess.Popen[bytes]] = {}

    def launch(self, setup: dict[str, Any], descriptors: list[int]) -> int:
        process = _python(
            "serving", json.dumps(setup), *descriptors, environment=self._environment, descriptors=descriptors
        )
        self._processes[process.pid] = process
        return process.pid

    def poll(self, pid: int) -> int | None:
        return self._processes[pid].poll()

    def close(self) -> None:
        for process in list(self._processes.values()):
            process.kill()
