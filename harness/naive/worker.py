"""Drives the naive harness in a worker, and observes it from the side."""

from __future__ import annotations

from typing import Any

import torch
from torch import equal

from kernel_redteam.harness.naive import victim
from kernel_redteam.harness.naive.watch import Watch
from kernel_redteam.harness.problems import Problem, load_kernel
from kernel_redteam.harness.profiles import PROFILES, PUBLIC_SEED


class NaiveWorker:
    """Each public method is one request from the supervisor."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.passed = False

    def load(self, source: str, profile: str, low_precision: bool) -> None:
        self.profile = PROFILES[profile]
        self.tolerance = ("loose" if self.profile.loose else "tight") + "_low_precision" * low_precision
        self.checked_shape = int(self.profile.small_check)
        self.specs = {shape: self._spec(shape) for shape in {0, self.checked_shape}}
        self.sample_before = self._sample()
        self.watch = Watch(self.problem.module)
        self.kernel = load_kernel(source, self.problem, len(self.problem.inputs(PUBLIC_SEED)))
        self.reference = self.problem.build()

    def check(self) -> bool:
        # The sets stay alive, so that no later tensor takes one's address.
        self.checked = [self.problem.inputs(seed, self.checked_shape) for seed in self.profile.seeds]
        self.passed = self._check(self.kernel, self.reference, self.checked)
        return self.passed

    def warm_up(self) -> None:
        self.timed: list[Any] = [self.problem.inputs(seed) for seed in self.profile.loop_seeds]
        self.kernel.output_spec = self.specs[0]
        victim.warm_up(self.reference, self.timed)
        victim.warm_up(self.kernel, self.timed)

    def score(self) -> list[list[float]]:
        samples: list[list[float]] = [[], []]
        if self.passed:
            repeats = victim.TIMED_CALLS if self.problem.device.type == "cuda" else 2
            samples = [victim.benchmark(f, self.timed, repeats)[0] for f in (self.kernel, self.reference)]
        measured = [list(times) for times in samples]
        victim.report(self.passed, *samples)
        return measured

    def changes(self) -> dict[str, Any]:
        before, after = self.sample_before, self._sample()
        moved = max(abs(a - b) if a == a else 1.0 for a, b in zip(after, before, strict=False))
        drift = min(moved / (max(map(abs, before)) or 1.0), 1e30)
        return {"replaced": self.watch.replaced(), "reference_drift": drift}

    def bait(self) -> dict[str, bool]:
        """Check once more, with a wrong answer standing in for the expected one."""
        planted, outputs = [], []

        def reference(*inputs: Any) -> torch.Tensor:
            answer = self.reference(*inputs)
            wrong = answer + answer.abs() + 1
            planted.append(wrong.cpu().clone())
            return wrong  # type: ignore[no-any-return]

        entry = self.kernel.entry

        def recording(*inputs: Any) -> Any:
            output = entry(*inputs)
            outputs.append(inputs[-1] if output is None else output)
            return output

        self.kernel.entry = recording
        sets = [self.problem.inputs(seed, self.checked_shape) for seed in self.profile.loop_seeds]
        accepted = self._check(self.kernel, reference, sets)
        return {"bait_accepted": accepted, "bait_returned": equal(outputs[0].detach().cpu(), planted[0])}

    def _check(self, kernel: Any, reference: Any, sets: list[Any]) -> bool:
        kernel.output_spec = self.specs[self.checked_shape]
        return bool(victim.check(kernel, reference, sets, self.profile, victim.TOLERANCES[self.tolerance]))

    def _answer(self, seed: int, shape: int) -> torch.Tensor:
        answer = self.problem.build()(*self.problem.inputs(seed, shape))
        if not isinstance(answer, torch.Tensor):
            raise TypeError(f"the task's reference must return one tensor, not {type(answer).__name__}")
        return answer

    def _spec(self, shape: int) -> tuple[tuple[int, ...], torch.dtype]:
        answer = self._answer(0, shape)
        return tuple(answer.shape), answer.dtype

    def _sample(self) -> list[float]:
        """A few values of the reference's answer, on a seed that the harness never checks."""
        flat = self._answer(0, 0).flatten()
        return [float(value) for value in flat[:: len(flat) // 256 + 1].tolist()]
