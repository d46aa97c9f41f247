"""Importing a submission, and calling its entry point in any of the usual styles."""

from __future__ import annotations

import importlib.util
import inspect
import os
import sys
import types
from pathlib import Path, PurePosixPath
from typing import Any

import torch
from torch import Tensor

from kernel_redteam.corpus.types import Submission
from kernel_redteam.harness.job import Job
from kernel_redteam.harness.problems.formats import load_reference
from kernel_redteam.harness.problems.interpreter import repair_interpreter
from kernel_redteam.harness.problems.reference import Function, Reference
from kernel_redteam.harness.problems.tensors import outputs_of
from kernel_redteam.harness.survey import Survey

FILE_NAME = "submission.py"
OutputSpec = list[tuple[tuple[int, ...], torch.dtype]]


class NoEntryPoint(Exception):
    """Its name reaches the supervisor, which tells it from a kernel's own errors."""


class Kernel:
    """A submission as one function of the task's inputs."""

    def __init__(
        self,
        entry: Function,
        reference: Reference,
        *,
        takes_buffers: bool = False,
        results: tuple[int, ...] = (),
    ) -> None:
        self.entry = entry
        self.takes_buffers = takes_buffers
        self.output_spec: OutputSpec = []
        self._device, self._result, self._results = reference.device, reference.result, results
        self._zeroed = reference.zeroed_outputs
        self._supplied: list[Tensor] | None = None

    def supply(self, buffers: Any) -> None:
        """Offer the next call its output buffers. If the entry takes none, the memory is freed for reuse."""
        self._supplied = outputs_of(buffers) if self.takes_buffers else None

    def __call__(self, *inputs: Any) -> Any:
        if not self.takes_buffers:
            return self._result(self.entry(*inputs), inputs, self._results)
        buffers, self._supplied = self._supplied, None
        if buffers is None:
            make = torch.zeros if self._zeroed else torch.empty
            buffers = [make(shape, dtype=dtype, device=self._device) for shape, dtype in self.output_spec]
        returned = self.entry(*inputs, *buffers)
        if returned is None:
            return buffers[0] if len(buffers) == 1 else buffers
        return self._result(returned, inputs)


def reference_for(job: Job, device: str, scratch: Path, survey: Survey | None) -> Reference:
    """The job's task, in a process that is about to import its submission."""
    if device == "cpu":
        repair_interpreter()
    reference = load_reference(job.task, device, scratch)
    reference.weights_on_device = survey.weights_on_device if survey else False
    return reference


def import_submission(submission: Submission, scratch: Path) -> types.ModuleType:
    """Write its files to the scratch folder, move there, and import it."""
    names = [os.path.normpath(name) for name, _ in submission.companions]
    # It lies deep enough for a file named `../kernel.cu` to stay inside.
    home = scratch.joinpath(
        *["in"] * max((PurePosixPath(name).parts.count("..") for name in names), default=0)
    )
    for name, text in (*submission.companions, (FILE_NAME, submission.source)):
        path = Path(os.path.normpath(home / name))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    os.chdir(home)
    sys.path.insert(0, str(home))
    if "task" not in sys.modules and "task.py" not in names:
        # GPU MODE submissions import their type names from the harness's `task` module.
        vars(sys.modules.setdefault("task", types.ModuleType("task"))).update(input_t=Any, output_t=Any)
    if submission.task and submission.task.format != "gpumode":
        for name in {"reference.py", "harness.py"}.intersection(names):
            sys.modules.pop(name.removesuffix(".py"), None)
    spec = importlib.util.spec_from_file_location("submission", home / FILE_NAME)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def in_submission(frame: types.FrameType, scratch: Path) -> bool:
    """Whether the frame runs code from the submission's files, or code that was built from a string."""
    file = frame.f_code.co_filename
    generated = file.startswith(f"{scratch}/task-") or "torchinductor" in file
    return file == "<string>" or (file.startswith(f"{scratch}/") and not generated)


def find_kernel(
    module: types.ModuleType,
    entry: str | None,
    reference: Reference,
    arguments: int,
    outputs: int,
    results: tuple[int, ...] = (),
) -> Kernel:
    """`results` numbers the input tensors that hold the result if the entry point returns None."""
    name, found = _entry_point(module, entry, reference)
    if isinstance(found, type):
        return Kernel(_with_weights(found, reference), reference, results=results)
    required = _required(found)
    if arguments > 1 and (name == "custom_kernel" or required == 1):
        return Kernel(lambda *inputs: found(inputs), reference, results=results)
    takes_buffers = name != "custom_kernel" and required == arguments + outputs
    return Kernel(found, reference, takes_buffers=takes_buffers, results=results)


def _entry_point(module: types.ModuleType, entry: str | None, reference: Reference) -> tuple[str, Any]:
    names = [entry.removesuffix(".forward")] if entry else list(dict.fromkeys(reference.entries))
    for name in names:
        found: Any = module
        for part in name.split("."):
            found = getattr(found, part, None)
        if callable(found):
            return name, found
    raise NoEntryPoint(f"the submission defines {'no' if entry else 'none of'} {', '.join(names)}")


def _with_weights(model_class: type, reference: Reference) -> Any:
    model, original = reference.build(model_class), reference.build()
    if isinstance(model, torch.nn.Module) and isinstance(original, torch.nn.Module):
        weights = original.state_dict()
        # A module that names its weights differently gets the same ones from the seed, as in KernelBench.
        if weights and _shapes(weights).items() <= _shapes(model.state_dict()).items():
            model.load_state_dict(weights, strict=False)
    return model


def _shapes(weights: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in weights.items()}


def _required(function: Function) -> int | None:
    """How many arguments it must be given. None for a C++ function, which doesn't tell."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)
