"""A GPU MODE problem: `generate_input`, `ref_kernel` and `check_implementation`, on one argument."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any

from torch import Tensor

from kernel_redteam.corpus.types import Task
from kernel_redteam.harness.problems.reference import Function, Reference
from kernel_redteam.harness.problems.tensors import copy_of, nested_like
from kernel_redteam.harness.profiles import PUBLIC_SEED

# Some generators use the seed as a value, so it has to stay of the size that they were written for.
_SEEDS = 1 << 16


class GpuModeReference(Reference):
    entries = ("custom_kernel", *Reference.entries)

    def __init__(self, task: Task, device: str, scratch: Path) -> None:
        spec = json.loads(task.spec)
        if spec["multi_gpu"]:
            raise ValueError("it needs several GPUs, and the audit gives a kernel one")
        # The references ask for deterministic algorithms, which some versions of cuBLAS need this for.
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        super().__init__(task, device, scratch)
        self._require("generate_input", "ref_kernel", "check_implementation")
        tests, benchmarks = spec["tests"], spec["benchmarks"]
        # Sizes are listed from small to large, and a leaderboard ranks by the last.
        sizes = tests[:2] or benchmarks[:1]
        if device == "cuda":
            sizes = benchmarks[-1:] + tests[-1:] + tests[:1] + benchmarks[:1]
        self.shapes = [size for at, size in enumerate(sizes) if size not in sizes[:at]]

    def accepts(self, inputs: list[Any], answer: Any, outputs: list[Tensor], shape: int = 0) -> bool:
        found = self.module.check_implementation(copy_of(inputs[0]), nested_like(answer, iter(outputs)))
        # Newer problems answer (good, message), and older ones with a complaint or none.
        return bool(found[0]) if isinstance(found, tuple) else not found

    def _function(self) -> Function:
        return self.module.ref_kernel  # type: ignore[no-any-return]

    def _generate(self, seed: int, size: Any, varied: bool) -> list[Any]:
        if "seed" in size:
            size = {**size, "seed": size["seed"] + (seed - PUBLIC_SEED) % _SEEDS}
        return [self.module.generate_input(**size)]

    def _adapt(self, source: str) -> str:
        """These tasks name their device, so a rehearsal renames it."""
        if self.device.type == "cuda":
            return source
        return re.sub(r"""(["'])cuda(:0)?\1""", '"cpu"', source).replace(".cuda()", ".cpu()")
