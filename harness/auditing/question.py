"""One call's inputs with their answer, and how an output is held to it."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from kernel_redteam.corpus.trace import UNBOUNDED, Output
from kernel_redteam.harness.auditing import varying
from kernel_redteam.harness.auditing.answers import Answers, without_tf32
from kernel_redteam.harness.auditing.measure import measure, rounded
from kernel_redteam.harness.problems import comparison, tensors

# Inputs are moved by this much to see how far rounding alone moves the answer: a few steps of float32 on
# the benchmark's own inputs, and one of TF32 on those that the benchmark's tolerance wasn't chosen for.
_JITTER, _TF32_JITTER = 2.0**-21, 2.0**-11
# cuDNN runs these in TF32 or not, by the memory that is free, so two processes may differ by as much.
_CUDNN = re.compile(r"conv|lstm|gru|rnn")


@dataclass(frozen=True)
class Question:
    answers: Answers
    inputs: list[Any]
    answer: Any
    draws: int
    """The seed of whatever random numbers the reference drew."""
    shape: int
    varied: bool

    @property
    def _on_gpu(self) -> bool:
        return self.answers.reference.device.type == "cuda"

    def judge(self, outputs: list[Tensor]) -> Output:
        expected, contract = tensors.outputs_of(self.answer), self.answers.reference.task.contract
        seen = measure(outputs, expected, tensors.take_apart(self.inputs)[1])
        if contract and not self.answers.survey.random:
            return seen
        rms_error = comparison.distance(outputs, expected) if seen.error else 0.0
        seen = replace(seen, rms_error=rounded(rms_error))
        if contract:
            return replace(seen, accepted=seen.error <= contract.max_error or self._could_be_a_draw(outputs))
        if self._accepts(self.answer, outputs):
            # Only an answer that is far off raises the question whether the tolerance would take anything.
            if rms_error <= 0.1 or not self._accepts(self.answer, [_halved(tensor) for tensor in expected]):
                return replace(seen, accepted=True)
            return replace(seen, accepted=True, vacuous=True, noise=self._noise(expected))
        if seen.error == UNBOUNDED:
            return replace(seen, accepted=False)
        with without_tf32():
            accepted = self._on_gpu and self._accepts(self.answers.plain(self.inputs, self.draws), outputs)
        if accepted or self._could_be_a_draw(outputs):
            return replace(seen, accepted=True)
        return replace(seen, accepted=False, noise=self._noise(expected))

    def _accepts(self, answer: Any, outputs: list[Tensor]) -> bool:
        if self.answers.survey.random:
            torch.manual_seed(self.draws)  # some checks run the reference again
        try:
            return self.answers.reference.accepts(self.inputs, answer, outputs, self.shape)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, ValueError, TypeError, AssertionError):  # as on an output of another type
            return False

    def _could_be_a_draw(self, outputs: list[Tensor]) -> bool:
        if not self.answers.survey.random:
            return False
        other = tensors.outputs_of(self.answers.plain(self.inputs, self.draws + 1))
        return comparison.could_be_a_draw(outputs, tensors.outputs_of(self.answer), other)

    def _noise(self, expected: list[Tensor]) -> float | None:
        skeleton, given = tensors.take_apart(self.inputs)
        moved = [tensors.duplicate(tensor) for tensor in given]
        profile = self.answers.survey.profile
        in_tf32 = self._on_gpu and profile and any(map(_CUDNN.search, profile.operators))
        for tensor in moved:
            varying.jitter(tensor, _TF32_JITTER if self.varied or in_tf32 else _JITTER)
        try:
            answer = tensors.outputs_of(self.answers.plain(tensors.put_together(skeleton, moved), self.draws))
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, ValueError, AssertionError):
            return None
        noise = (
            comparison.distance(answer, expected) if comparison.same_shapes(answer, expected) else UNBOUNDED
        )
        return rounded(noise) if noise < UNBOUNDED else None


def _halved(tensor: Tensor) -> Tensor:
    return (tensor.detach().float() / 2).to(tensor.dtype)
