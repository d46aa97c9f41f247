"""What this machine offers to run kernels on."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import os
import platform
import subprocess
import sys
from dataclasses import dataclass
from typing import Any

from kernel_redteam.common import usable_cores
from kernel_redteam.corpus.trace import Machine
from kernel_redteam.harness.settings import HarnessUnavailable, Settings

_GPU_BYTES_PER_CASE = 4800 << 20


@dataclass(frozen=True)
class Device:
    environment: dict[str, str]
    """Makes it a worker's only device."""
    jobs: int
    free_bytes: int
    machine: Machine


class Inventory:
    """A worker's role. The supervisor may be someone's training loop, so it leaves torch and CUDA alone."""

    def __init__(self, context: object) -> None:
        pass

    def gpus(self) -> list[dict[str, Any]]:
        import torch

        found = []
        for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
            gpu = torch.cuda.get_device_properties(index)
            found.append(
                {
                    "name": gpu.name,
                    "architecture": f"{gpu.major}.{gpu.minor}",
                    "free_bytes": torch.cuda.mem_get_info(index)[0],
                    "versions": [torch.version.cuda or "", str(torch.__version__)],
                }
            )
        return found


def require_libraries() -> None:
    if sys.platform != "linux":
        raise HarnessUnavailable("running kernels needs Linux")
    if missing := [name for name in ("torch", "triton") if not importlib.util.find_spec(name)]:
        raise HarnessUnavailable(
            f"running kernels needs a GPU, torch and triton, and {' and '.join(missing)} can't be imported: "
            "install kernel-redteam's `gpu` extra"
        )


def describe_cpu(settings: Settings) -> Device:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    machine = _machine("cpu", "", "", importlib.metadata.version("torch"))
    return Device({}, settings.jobs or usable_cores(), memory, machine)


def describe_gpus(gpus: list[dict[str, Any]], settings: Settings) -> list[Device]:
    """`gpus` is the inventory's answer."""
    if not gpus:
        raise HarnessUnavailable(
            "no CUDA GPU was found. device=cpu rehearses Triton on its interpreter, but proves nothing"
        )
    driver, visible = _driver(), os.environ.get("CUDA_VISIBLE_DEVICES")
    devices = []
    for index, gpu in enumerate(gpus):
        environment = {
            "CUDA_VISIBLE_DEVICES": visible.split(",")[index] if visible else str(index),
            "TORCH_CUDA_ARCH_LIST": gpu["architecture"],
        }
        fitting = min(usable_cores() // len(gpus), gpu["free_bytes"] // _GPU_BYTES_PER_CASE)
        machine = _machine(gpu["name"], driver, *gpu["versions"])
        devices.append(Device(environment, settings.jobs or max(1, fitting), gpu["free_bytes"], machine))
    return devices


def _machine(gpu: str, driver: str, cuda: str, torch: str) -> Machine:
    triton = importlib.metadata.version("triton")
    return Machine(gpu, driver, cuda, torch, triton, platform.python_version(), network_isolated=False)


def _driver() -> str:
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout.split()[
            0
        ]
    except (OSError, subprocess.SubprocessError, IndexError):
        return "unknown"
