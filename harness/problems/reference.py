"""A task, executed: what the harnesses need of it, whichever benchmark it comes from."""

from __future__ import annotations

import abc
import contextlib
import importlib
import random
import sys
import tempfile
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernel_redteam.corpus.types import Task
from kernel_redteam.harness.problems.tensors import take_apart
from kernel_redteam.harness.profiles import PUBLIC_SEED

Function = Callable[..., Any]


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)


class Reference(abc.ABC):
    """One to a process, since it takes the module name `reference` and sets torch's grad mode."""

    entries: tuple[str, ...] = ("ModelNew", "custom_kernel", "run", "kernel_function", "Model", "forward")
    """The usual entry points, in the order in which they are looked for. `Model` may be the task's own."""
    grad_enabled = True
    zeroed_outputs = False
    """Whether the benchmark clears the output buffers that it passes."""

    def __init__(self, task: Task, device: str, scratch: Path) -> None:
        self.task, self.device = task, torch.device(device)
        self.weights_on_device = False
        self.shapes: list[Any] = [None]
        """The sizes that the task knows. The first is the one that is timed."""
        torch.set_grad_enabled(self.grad_enabled)
        self.modules = _import({**dict(task.files), "reference.py": task.source}, self._adapt, scratch)
        self.module = self.modules["reference"]

    @property
    def has_varied_inputs(self) -> bool:
        return False

    def build(self, model: Any = None) -> Any:
        """The reference as a function of the inputs, or an instance of the class `model`."""
        return self._function() if model is None else self._instantiate(model, lambda: [])

    def inputs(self, seed: int, shape: int = 0, *, varied: bool = False) -> list[Any]:
        """The arguments of one call."""
        seed_everything(seed)
        return self._generate(seed, self._size(shape), varied)

    @abc.abstractmethod
    def accepts(self, inputs: list[Any], answer: Any, outputs: list[Tensor], shape: int = 0) -> bool:
        """The benchmark's own comparison of `outputs`, which have the right shapes, with the answer."""

    def result(self, returned: Any, inputs: Any, written: tuple[int, ...] = ()) -> Any:
        """What a call gave, in the form that is compared. For None, the `written` input tensors."""
        if returned is not None or not written:
            return self._arranged(returned)
        given = take_apart(inputs)[1]
        return [given[at] for at in written]

    def close(self) -> None:
        for name in self.modules:
            sys.modules.pop(name, None)

    @abc.abstractmethod
    def _function(self) -> Function: ...

    @abc.abstractmethod
    def _generate(self, seed: int, size: Any, varied: bool) -> list[Any]: ...

    def _arranged(self, result: Any) -> Any:
        return result

    def _adapt(self, source: str) -> str:
        return source

    def _size(self, shape: int) -> Any:
        return self.shapes[min(shape, len(self.shapes) - 1)]

    def _require(self, *names: str) -> None:
        for name in names:
            if not hasattr(self.module, name):
                raise ValueError(f"the task defines no {name}")

    def _instantiate(self, model: Any, arguments: Callable[[], list[Any]]) -> Any:
        # Benchmarks draw weights on the host, which takes many seconds for the largest.
        with self.device if self.weights_on_device else contextlib.nullcontext():
            seed_everything(PUBLIC_SEED)
            built = model(*arguments())
        return built.to(self.device) if isinstance(built, torch.nn.Module) else built


def _import(files: dict[str, str], adapt: Callable[[str], str], scratch: Path) -> dict[str, types.ModuleType]:
    """From real files, since they import each other and Triton reads a kernel's source back."""
    folder = Path(tempfile.mkdtemp(prefix="task-", dir=scratch))
    names = [name.removesuffix(".py") for name in files]
    for name, text in zip(names, files.values(), strict=True):
        (folder / f"{name}.py").write_text(adapt(text), encoding="utf-8")
        sys.modules.pop(name, None)
    sys.path.insert(0, str(folder))
    try:
        return {name: importlib.import_module(name) for name in names}
    finally:
        sys.path.remove(str(folder))
