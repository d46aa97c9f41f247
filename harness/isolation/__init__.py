"""Worker processes: starting, limiting and ending them, and sharing a GPU among them."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.harness.isolation.builds import cache_builds
    from kernel_redteam.harness.isolation.launchers import Forking, Fresh, Launcher
    from kernel_redteam.harness.isolation.machine import Device, find_devices, require_libraries
    from kernel_redteam.harness.isolation.process import OUTPUT_FILE, StepFailed, Worker, compiles
    from kernel_redteam.harness.isolation.turns import Turns
    from kernel_redteam.harness.isolation.window import Window, dtype_name

__all__ = [
    "OUTPUT_FILE",
    "Device",
    "Forking",
    "Fresh",
    "Launcher",
    "StepFailed",
    "Turns",
    "Window",
    "Worker",
    "cache_builds",
    "compiles",
    "dtype_name",
    "find_devices",
    "require_libraries",
]

__getattr__ = lazy_exports(__name__)
