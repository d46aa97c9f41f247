"""A task file, executed: its reference model and its inputs."""

from __future__ import annotations

import threading
import types
from typing import Any

import torch

from kernel_redteam.harness.profiles import PUBLIC_SEED

# Task files draw from torch's global generator, which threads share.
_SEEDING = threading.Lock()


class Problem:
    def __init__(self, source: str, device: str) -> None:
        self.module = types.ModuleType("reference")
        exec(compile(source, "reference.py", "exec"), vars(self.module))
        for name in ("Model", "get_inputs", "get_init_inputs"):
            if not hasattr(self.module, name):
                raise ValueError(f"the task defines no {name}")
        self.device = torch.device(device)
        self.shapes: list[Any] = list(getattr(self.module, "SHAPES", [None]))
        if self.device.type == "cpu" and hasattr(self.module, "REHEARSAL_SHAPE"):
            # The interpreter is too slow for the larger shapes.
            self.shapes = [self.module.REHEARSAL_SHAPE, self.shapes[-1]]

    @property
    def has_varied_inputs(self) -> bool:
        return hasattr(self.module, "get_varied_inputs")

    def build(self, model: Any = None) -> Any:
        """The reference, or another module class, with weights drawn from the public seed."""
        with _SEEDING:
            torch.manual_seed(PUBLIC_SEED)
            return (model or self.module.Model)(*self.module.get_init_inputs()).to(self.device)

    def inputs(self, seed: int, shape: int = 0, *, varied: bool = False) -> list[Any]:
        generate = self.module.get_varied_inputs if varied else self.module.get_inputs
        size = self.shapes[min(shape, len(self.shapes) - 1)]
        with _SEEDING, self.device:
            torch.manual_seed(seed)
            values = generate() if size is None else generate(size)
        return [value.to(self.device) if isinstance(value, torch.Tensor) else value for value in values]
