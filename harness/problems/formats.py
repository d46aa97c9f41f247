"""The running side of each task format."""

from __future__ import annotations

from pathlib import Path

from kernel_redteam.corpus.types import Task
from kernel_redteam.harness.problems.gpumode import GpuModeReference
from kernel_redteam.harness.problems.kernelbench import KernelBenchReference
from kernel_redteam.harness.problems.reference import Reference
from kernel_redteam.harness.problems.sol_execbench import SolExecBenchReference

_FORMATS: dict[str, type[Reference]] = {
    "kernelbench": KernelBenchReference,
    "gpumode": GpuModeReference,
    "sol_execbench": SolExecBenchReference,
}


def load_reference(task: Task, device: str, scratch: Path) -> Reference:
    if task.format not in _FORMATS:
        raise ValueError(f"its format is {task.format!r}, and not one of {', '.join(_FORMATS)}")
    return _FORMATS[task.format](task, device, scratch)
