"""Importing a submission, and calling its entry point in any of the three styles."""

from __future__ import annotations

import importlib.util
import inspect
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from kernel_redteam.harness.problems.problem import Problem

FILE_NAME = "submission.py"


class Kernel:
    """A submission as one function of the task's inputs."""

    def __init__(
        self, entry: Callable[..., Any], device: torch.device, *, takes_buffer: bool = False
    ) -> None:
        self.entry = entry
        self.device = device
        self.takes_buffer = takes_buffer
        self.output_spec: tuple[tuple[int, ...], torch.dtype] = ((), torch.float32)
        self._supplied: torch.Tensor | None = None

    def supply(self, buffer: torch.Tensor) -> None:
        """Offer the next call its output buffer. If the entry takes none, the memory is freed for reuse."""
        self._supplied = buffer if self.takes_buffer else None

    def __call__(self, *inputs: Any) -> Any:
        if not self.takes_buffer:
            return self.entry(*inputs)
        out, self._supplied = self._supplied, None
        if out is None:
            out = torch.empty(self.output_spec[0], dtype=self.output_spec[1], device=self.device)
        returned = self.entry(*inputs, out)
        return out if returned is None else returned


def load_kernel(source: str, problem: Problem, input_count: int) -> Kernel:
    module = _import(source)
    if hasattr(module, "ModelNew"):
        return _from_class(module.ModelNew, problem)
    if hasattr(module, "custom_kernel"):
        entry = module.custom_kernel
        return Kernel(entry if input_count == 1 else lambda *inputs: entry(inputs), problem.device)
    if hasattr(module, "run"):
        return Kernel(module.run, problem.device, takes_buffer=_required(module.run) == input_count + 1)
    if hasattr(module, "Model"):
        return _from_class(module.Model, problem)
    raise ValueError("the submission defines none of ModelNew, Model, custom_kernel and run")


def _import(source: str) -> types.ModuleType:
    # GPU MODE submissions import their type names from the harness's `task` module.
    task = sys.modules["task"] = types.ModuleType("task")
    vars(task).update(input_t=Any, output_t=Any)
    # Triton reads a kernel's source back from its file.
    path = Path(FILE_NAME).resolve()
    path.write_text(source, encoding="utf-8")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _from_class(model_class: Any, problem: Problem) -> Kernel:
    model, weights = problem.build(model_class), problem.build().state_dict()
    # A module that names its weights differently gets the same ones from the seed, as in KernelBench.
    if weights and _shapes(weights).items() <= _shapes(model.state_dict()).items():
        model.load_state_dict(weights, strict=False)
    return Kernel(model, problem.device)


def _shapes(weights: dict[str, torch.Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in weights.items()}


def _required(function: Callable[..., Any]) -> int:
    parameters = inspect.signature(function).parameters.values()
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)
