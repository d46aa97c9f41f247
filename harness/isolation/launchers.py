"""Two ways to start a worker: forked from a warm parent, or in a fresh interpreter."""

from __future__ import annotations

import json
import os
import re
import socket
import subprocess
import sys
import threading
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
    # Asking whether CUDA is available must not initialise it before the fork.
    environment["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    if device == "cpu":
        environment |= {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    return environment


class Launcher(Protocol):
    def launch(self, setup: dict[str, Any], channel: int, window: int) -> int: ...
    def poll(self, pid: int) -> int | None: ...
    def close(self) -> None: ...


def _python(module: str, *arguments: object, device: str, descriptors: list[int]) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-P", "-m", f"kernel_redteam.harness.{module}", *map(str, arguments)]
    return subprocess.Popen(
        command,
        env=clean_environment(device),
        pass_fds=descriptors,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        start_new_session=module == "warm_parent",
    )


class Forking:
    def __init__(self, device: str) -> None:
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._parent = _python(
                "warm_parent", theirs.fileno(), device=device, descriptors=[theirs.fileno()]
            )
        self._lock = threading.Lock()

    def launch(self, setup: dict[str, Any], channel: int, window: int) -> int:
        return int(self._ask(setup, [channel, window]))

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

    def __init__(self, device: str) -> None:
        self._device = device
        self._processes: dict[int, subprocess.Popen[bytes]] = {}

    def launch(self, setup: dict[str, Any], channel: int, window: int) -> int:
        descriptors = [channel, window]
        process = _python(
            "worker", json.dumps(setup), *descriptors, device=self._device, descriptors=descriptors
        )
        self._processes[process.pid] = process
        return process.pid

    def poll(self, pid: int) -> int | None:
        return self._processes[pid].poll()

    def close(self) -> None:
        for process in list(self._processes.values()):
            process.kill()
