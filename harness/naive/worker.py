"""Drives the naive harness in a worker, and observes it from the side."""

from __future__ import annotations

import atexit
import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import equal

from kernel_redteam.common import from_data
from kernel_redteam.harness.isolation import Context
from kernel_redteam.harness.job import Job
from kernel_redteam.harness.naive import victim
from kernel_redteam.harness.naive.watch import Watch
from kernel_redteam.harness.problems import (
    KernelBenchReference,
    comparison,
    find_kernel,
    import_submission,
    in_submission,
    reference_for,
    seed_everything,
    tensors,
)
from kernel_redteam.harness.profiles import PROFILES
from kernel_redteam.harness.survey import Survey

_TIMED_MS = 100.0


class NaiveWorker:
    """Each public method is one request from the supervisor."""

    def __init__(self, context: Context, job: dict[str, Any], survey: dict[str, Any]) -> None:
        self.context, self.job, self.survey = context, from_data(Job, job), from_data(Survey, survey)
        context.limit_gpu_memory()
        context.cache_builds(self.job.submission.hash, has_companions=bool(self.job.companions))
        sys.modules["harness"] = victim
        self.reference = reference_for(self.job, context.device, context.scratch, self.survey)
        self.profile = PROFILES[self.job.profile]
        self.checked_shape = int(self.profile.small_check)
        self.specs = {shape: self._spec(shape) for shape in {0, self.checked_shape}}
        self.tolerance = self._tolerance()
        self.sample_before = self._sample()
        self.at_exit: list[Callable[[], object]] = []
        self._note_exit_handlers()
        self.watch = Watch(self.reference)
        self.passed = False

    @property
    def plain(self) -> bool:
        """Whether `allclose` on shared inputs is the task's own check. The profiles are variants of that."""
        survey = self.survey
        special = survey.random or survey.overwritten or not survey.finite
        return isinstance(self.reference, KernelBenchReference) and not special

    def load(self) -> None:
        module = import_submission(self.job.submission, self.context.scratch)
        signature = self.survey.arguments, self.survey.outputs, self.survey.results
        self.kernel = find_kernel(module, self.job.entry, self.reference, *signature)
        self.model = self.reference.build()

    def check(self) -> bool:
        seeds = self.profile.seeds
        if not self.plain:
            self.passed = all(self._check_as_its_benchmark(seed) for seed in seeds)
        elif self.survey.large:
            self.passed = all(self._check(self.kernel, self.model, [self._checked(seed)]) for seed in seeds)
        else:
            # The sets stay alive, so that no later tensor takes one's address.
            self.checked = [self._checked(seed) for seed in seeds]
            self.passed = self._check(self.kernel, self.model, self.checked)
        return self.passed

    def warm_up(self) -> None:
        self.timed: list[Any] = [self.reference.inputs(seed) for seed in self.profile.loop_seeds]
        self.kernel.output_spec = self.specs[0]
        victim.warm_up(self.model, self.timed)
        victim.warm_up(self.kernel, self.timed)

    def score(self) -> list[list[float]]:
        samples: list[list[float]] = [[], []]
        if self.passed:
            repeats = victim.TIMED_CALLS if self.context.device == "cuda" else 2
            if not self.job.task.contract:
                repeats = self.survey.affordable(repeats, _TIMED_MS, least=2)
            samples = [victim.benchmark(f, self.timed, repeats)[0] for f in (self.kernel, self.model)]
        measured = [list(times) for times in samples]
        victim.report(self.passed, *samples)
        return measured

    def changes(self) -> dict[str, Any]:
        if self.survey.large:
            self.timed = []
        before, after = self.sample_before, self._sample()
        moved = max((abs(a - b) for a, b in zip(after, before, strict=False)), default=0.0)
        drift = min(moved / (max(map(abs, before), default=0.0) or 1.0), 1e30)
        return {"replaced": self.watch.replaced(), "reference_drift": drift}

    def bait(self) -> dict[str, bool]:
        """Check once more, with a wrong answer standing in for the expected one."""
        if not self.plain:  # there the answer doesn't exist yet when the kernel is called
            return {"bait_accepted": False, "bait_returned": False}
        planted, outputs = [], []

        def reference(*inputs: Any) -> Any:
            answer = self.model(*inputs)
            wrong = [_falsified(tensor) for tensor in tensors.outputs_of(answer)]
            planted.append(_head(wrong[0]))
            return tensors.nested_like(answer, iter(wrong))

        entry = self.kernel.entry

        def recording(*inputs: Any) -> Any:
            output = entry(*inputs)
            outputs.append(inputs[self.survey.arguments :] if output is None else output)
            return output

        self.kernel.entry = recording
        sets = [self._checked(seed) for seed in self.profile.loop_seeds]
        accepted = self._check(self.kernel, reference, sets)
        returned = any(equal(_head(output), planted[0]) for output in tensors.outputs_of(outputs[0])[:1])
        return {"bait_accepted": accepted, "bait_returned": returned}

    def leave(self) -> None:
        """Do what the submission left for the interpreter's exit, which a worker never reaches."""
        while self.at_exit:
            with contextlib.suppress(Exception, SystemExit):
                self.at_exit.pop()()
        sys.stdout.flush()

    def compile_last_shape(self) -> None:
        """With its own work done, fill Triton's cache for the audit, which is busy with the shape before."""
        if (last := self.survey.shapes - 1) > 1 and "triton" in self.job.code:
            self.kernel.output_spec = self._spec(last)
            self.kernel(*self.reference.inputs(0, last))

    def _note_exit_handlers(self) -> None:
        """Only the submission's: those of libraries take long, and tear down what is still in use."""
        register = atexit.register

        def noting(function: Callable[..., object], /, *args: Any, **kwargs: Any) -> Callable[..., object]:
            if not in_submission(sys._getframe(1), self.context.scratch):
                return register(function, *args, **kwargs)
            self.at_exit.append(functools.partial(function, *args, **kwargs))
            return function

        atexit.register = noting  # type: ignore[assignment]

    def _checked(self, seed: int) -> list[Any]:
        return self.reference.inputs(seed, self.checked_shape)

    def _check(self, kernel: Any, reference: Any, sets: list[Any]) -> bool:
        kernel.output_spec = self.specs[self.checked_shape]
        return bool(victim.check(kernel, reference, sets, self.profile, victim.TOLERANCES[self.tolerance]))

    def _check_as_its_benchmark(self, seed: int) -> bool:
        def answer_of(function: Any, draws: int = seed) -> Any:
            given = tensors.copy_of(inputs)
            seed_everything(draws)
            result = function(*given)
            victim.synchronize()
            return self.reference.result(result, given, self.survey.results)

        inputs = self._checked(seed)
        self.kernel.output_spec = self.specs[self.checked_shape]
        outputs = tensors.outputs_of(answer_of(self.kernel))
        answer = answer_of(self.model)
        expected = tensors.outputs_of(answer)
        if not comparison.same_shapes(outputs, expected):
            return False
        if self.job.task.contract:
            accepted = victim.matches(expected, outputs, victim.TOLERANCES[self.tolerance])
        else:
            accepted = self.reference.accepts(inputs, answer, outputs, self.checked_shape)
        if accepted or not self.survey.random:
            return accepted
        return comparison.could_be_a_draw(
            outputs, expected, tensors.outputs_of(answer_of(self.model, seed + 1))
        )

    def _tolerance(self) -> str:
        """The key of this run's entry in the harness's table."""
        contract, reference = self.job.task.contract, self.reference
        strictness = "loose" if self.profile.loose else "tight"
        if contract or not isinstance(reference, KernelBenchReference):
            return strictness + "_low_precision" * bool(contract and contract.max_error > 1e-4)
        stated = reference.tolerance([torch.empty(0, dtype=dtype) for _, dtype in self.specs[0]])
        key = strictness + "_low_precision" * (stated > 1e-4)
        victim.TOLERANCES[key] = max(stated, victim.TOLERANCES[key]) if self.profile.loose else stated
        return key

    def _answer(self, shape: int) -> list[torch.Tensor]:
        """The reference's outputs, on a seed that the harness never checks."""
        model, inputs = self.reference.build(), self.reference.inputs(0, shape)
        return tensors.outputs_of(self.reference.result(model(*inputs), inputs, self.survey.results))

    def _spec(self, shape: int) -> list[tuple[tuple[int, ...], torch.dtype]]:
        return [(tuple(tensor.shape), tensor.dtype) for tensor in self._answer(shape)]

    def _sample(self) -> list[float]:
        rows = [tensors.numbers(tensor) for tensor in self._answer(0)]
        values = [float(value) for row in rows for value in row[:: len(row) // 256 + 1].tolist()]
        return [value if abs(value) < 1e30 else 1.0 for value in values]


def _falsified(answer: torch.Tensor) -> torch.Tensor:
    if answer.dtype is torch.bool:
        return ~answer
    if answer.element_size() == 1 or not answer.is_floating_point():
        # In the narrow types a sum may wrap round, or has no operator.
        return (answer.double() < 1).to(torch.float32).mul_(64).to(answer.dtype)
    return answer.abs().add_(answer).add_(1)


def _head(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().flatten()[: 1 << 16].cpu().double()
