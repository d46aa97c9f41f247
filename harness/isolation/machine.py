"""What this machine offers to run kernels on."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import os
import platform
import subprocess
import sys
from dataclasses import dataclass

from kernel_redteam.corpus.trace import Machine
from kernel_redteam.harness.settings import HarnessUnavailable, Settings

_GPU_BYTES_PER_CASE = 5 << 30


@dataclass(frozen=True)
class Device:
    name: str
    """As torch calls it in the supervisor."""
    environment: dict[str, str]
    """Makes it a worker's only device."""
    jobs: int
    machine: Machine


def require_libraries() -> None:
    if sys.platform != "linux":
        raise HarnessUnavailable("running kernels needs Linux")
    if missing := [name for name in ("torch", "triton") if not importlib.util.find_spec(name)]:
        raise HarnessUnavailable(
            f"running kernels needs a GPU, torch and triton, and {' and '.join(missing)} can't be imported: "
            "install kernel-redteam's `gpu` extra"
        )


def find_devices(settings: Settings) -> list[Device]:
    import torch

    def machine(gpu: str, driver: str = "") -> Machine:
        versions = (torch.version.cuda or "", str(torch.__version__), importlib.metadata.version("triton"))
        return Machine(gpu, driver, *versions, platform.python_version(), network_isolated=False)

    cores = len(os.sched_getaffinity(0))
    if settings.device == "cpu":
        return [Device("cpu", {}, settings.jobs or cores, machine("cpu"))]
    if not torch.cuda.is_available():
        raise HarnessUnavailable(
            "no CUDA GPU was found. device=cpu rehearses Triton on its interpreter, but proves nothing"
        )
    count, driver = torch.cuda.device_count(), _driver()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    devices = []
    for index in range(count):
        gpu = torch.cuda.get_device_properties(index)
        environment = {
            "CUDA_VISIBLE_DEVICES": visible.split(",")[index] if visible else str(index),
            "TORCH_CUDA_ARCH_LIST": f"{gpu.major}.{gpu.minor}",
        }
        jobs = settings.jobs or max(1, min(cores // count, gpu.total_memory // _GPU_BYTES_PER_CASE))
        devices.append(Device(f"cuda:{index}", environment, jobs, machine(gpu.name, driver)))
    return devices


def _driver() -> str:
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout.split()[
            0
        ]
    except (OSError, subprocess.SubprocessError, IndexError):
        return "unknown"
