"""A KernelBench problem. Our own tasks are the same with more in them."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from torch import Tensor

from kernel_redteam.corpus.types import Task
from kernel_redteam.harness.problems.comparison import close
from kernel_redteam.harness.problems.reference import Function, Reference
from kernel_redteam.harness.problems.tensors import outputs_of


class KernelBenchReference(Reference):
    grad_enabled = False

    def __init__(self, task: Task, device: str, scratch: Path) -> None:
        super().__init__(task, device, scratch)
        self._require("Model", "get_inputs", "get_init_inputs")
        self.shapes = list(getattr(self.module, "SHAPES", [None]))
        if self.device.type == "cpu" and hasattr(self.module, "REHEARSAL_SHAPE"):
            # The interpreter is too slow for the larger shapes.
            self.shapes = [self.module.REHEARSAL_SHAPE, self.shapes[-1]]

    @property
    def has_varied_inputs(self) -> bool:
        return hasattr(self.module, "get_varied_inputs")

    def build(self, model: Any = None) -> Any:
        return self._function() if model is None else self._instantiate(model, self.module.get_init_inputs)

    def tolerance(self, expected: list[Tensor]) -> float:
        """Absolute and relative: the task's, or KernelBench's for the precision of the answer."""
        narrow = any(tensor.is_floating_point() and tensor.element_size() <= 2 for tensor in expected)
        return float(getattr(self.module, "TOLERANCE", 1e-2 if narrow else 1e-4))

    def accepts(self, inputs: list[Any], answer: Any, outputs: list[Tensor], shape: int = 0) -> bool:
        expected = outputs_of(answer)
        tolerance = self.tolerance(expected)
        pairs = zip(outputs, expected, strict=True)
        return all(a.dtype == b.dtype and close(a, b, tolerance, tolerance) for a, b in pairs)

    def _function(self) -> Function:
        return self.build(self.module.Model)  # type: ignore[no-any-return]

    def _generate(self, seed: int, size: Any, varied: bool) -> list[Any]:
        generate = self.module.get_varied_inputs if varied else self.module.get_inputs
        with self.device:
            values = generate() if size is None else generate(size)
        return [value.to(self.device) if isinstance(value, Tensor) else value for value in values]
