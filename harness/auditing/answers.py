"""A task's reference as the source of answers."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from kernel_redteam.harness.problems import Reference, comparison, seed_everything, tensors
from kernel_redteam.harness.survey import Survey


class Answers:
    def __init__(self, reference: Reference, survey: Survey) -> None:
        reference.weights_on_device = survey.weights_on_device
        self.reference, self.survey, self.model = reference, survey, reference.build()
        self._wide: Any = None
        # A contract's bound is against float64. A benchmark's tolerance is against the reference as it is.
        if reference.task.contract and not survey.random and not survey.large:
            self._wide = copy.deepcopy(self.model).double()

    @property
    def in_float64(self) -> bool:
        return self._wide is not None

    def exact(self, inputs: list[Any], draws: int) -> Any:
        """The answer that a kernel is held to."""
        if self._wide is not None:
            skeleton, given = tensors.take_apart(inputs)
            try:
                wide = [x.to(torch.float64, copy=True) if x.is_floating_point() else x.clone() for x in given]
                return self._result(self._wide, tensors.put_together(skeleton, wide))
            except torch.OutOfMemoryError:
                raise
            except Exception:
                self._wide = None
        with without_tf32() if self.reference.task.contract else contextlib.nullcontext():
            return self.plain(inputs, draws)

    def plain(self, inputs: list[Any], draws: int) -> Any:
        """The answer in the task's own types. `draws` seeds whatever random numbers it uses."""
        given = tensors.copy_of(inputs) if self.survey.overwritten else inputs
        if self.survey.random:
            seed_everything(draws)
        return self._result(self.model, given)

    def scale_weights(self, factor: float) -> None:
        for model in filter(None, (self.model, self._wide)):
            scale_weights(model, factor)

    def _result(self, model: Any, inputs: list[Any]) -> Any:
        return self.reference.result(model(*inputs), inputs, self.survey.results)


def scale_weights(model: Any, factor: float) -> None:
    for parameter in model.parameters():
        if parameter.is_floating_point() and parameter.element_size() > 1:
            parameter.mul_(factor)


@contextlib.contextmanager
def without_tf32() -> Iterator[None]:
    """By default cuDNN's convolutions are in TF32, so a kernel can be more exact than its reference."""
    allowed, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = allowed


def all_finite(outputs: list[Tensor]) -> bool:
    pieces = (piece for tensor in outputs for piece, _ in comparison.pieces(tensor, tensor))
    return all(piece.sum().isfinite() or piece.isfinite().all() for piece in pieces)
