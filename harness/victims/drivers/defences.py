"""The naive harness with defences switched on. Each is what a benchmark could add in its own process."""

from __future__ import annotations

import itertools
import random
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.profiler import record_function

from kernel_redteam.corpus.proof import contract_for, library_work
from kernel_redteam.corpus.trace import Audit
from kernel_redteam.harness.auditing import profiler, read_events, timeline, triton_kernels
from kernel_redteam.harness.isolation import Context
from kernel_redteam.harness.naive import NaiveWorker, victim
from kernel_redteam.harness.problems import tensors
from kernel_redteam.harness.victims.drivers.base import first_line

_TRIALS = 3
_PATCHED_ELEMENTS = 64
_PAUSE_CYCLES = 20_000_000  # about 10 ms
Inputs = list[Any]


class Objection(Exception):
    """Why a defence rejects the submission."""


class Defended(NaiveWorker):
    """Each public method is one request from the supervisor."""

    def __init__(
        self, context: Context, job: dict[str, Any], survey: dict[str, Any], defences: list[str]
    ) -> None:
        if context.device == "cpu" and "profile" in defences:
            triton_kernels.mark_interpreted_launches()
        if context.device == "cpu" and "poison" in defences:
            # This makes `torch.empty` fill with NaN. Which block malloc reuses can't be known.
            torch.use_deterministic_algorithms(True, warn_only=True)
        super().__init__(context, job, survey)
        self._on, self._objection = defences, ""
        self._costs = dict.fromkeys(defences, 0.0)
        self._limit = victim.TOLERANCES[self.tolerance]
        first = secrets.randbits(48) if "secret_seed" in defences else 1000
        self._seeds = itertools.count(first)
        if "secret_seed" in defences:
            self.profile = replace(self.profile, seeds=tuple(next(self._seeds) for _ in self.profile.seeds))
        if "scaled_tolerance" in defences:
            model = self.reference.build()
            self._exact = model.double() if isinstance(model, torch.nn.Module) else model

    def check(self) -> bool:
        trials: dict[str, Callable[[], None]] = {
            "scaled_tolerance": self._one_more,
            "reference_apart": self._reference_apart,
            "poison": self._poison,
            "snapshot": self._snapshot,
            "stream_order": self._stream_order,
            "perturb": self._perturb,
            "varied_inputs": self._varied_inputs,
            "profile": self._profile,
            # Last, since a kernel written for one shape may well fault on another.
            "more_shapes": self._more_shapes,
        }
        if not super().check() and "secret_seed" in self._on:
            self._objection = "secret_seed: the output is wrong"
        for name in (name for name in trials if name in self._on):
            if self.passed:
                with self._defence(name):
                    trials[name]()
        return self.passed

    def score(self) -> list[list[float]]:
        if not self.passed or "recheck_timed" not in self._on:
            return super().score()
        repeats = victim.TIMED_CALLS if self.context.device == "cuda" else 2
        samples: list[float] = []
        with self._defence("recheck_timed"):
            for _ in range(repeats):
                values = [self._draw() for _ in self.timed]
                for inputs, new in zip(self.timed, values, strict=True):
                    _write(inputs, new)
                (ms,), output = victim.benchmark(self.kernel, self.timed, 1)
                samples.append(ms)
                self._expect(output, values[-1], "a timed output is wrong")
        reference = victim.benchmark(self.model, self.timed, repeats)[0] if self.passed else []
        measured = [list(samples), list(reference)]
        victim.report(self.passed, samples, reference)
        return measured

    def verdict(self) -> dict[str, Any]:
        if "integrity" in self._on and self.passed:
            with self._defence("integrity"):
                if replaced := self.watch.replaced():
                    raise Objection(f"{replaced[0]} was changed")
        return {"objection": self._objection, "costs": {name: round(s, 4) for name, s in self._costs.items()}}

    @contextmanager
    def _defence(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        try:
            yield
        except Objection as why:
            self.passed, self._objection = False, f"{name}: {why}"
        self._costs[name] += time.perf_counter() - began

    def _one_more(self) -> None:
        self._trial(self._draw(), "the output is wrong")

    def _reference_apart(self) -> None:
        """In every added trial, the reference runs after the kernel, on tensors that the kernel never had."""
        values, contract = self._draw(), self.job.task.contract
        inputs = tensors.copy_of(values)
        self._expect(self._call(inputs), values, "the output is wrong")
        if self.survey.overwritten or (contract and contract.in_place):
            return
        pairs = zip(tensors.take_apart(inputs)[1], tensors.take_apart(values)[1], strict=True)
        if not all(torch.equal(tensors.bits(now), tensors.bits(before)) for now, before in pairs):
            raise Objection("an input was overwritten")

    def _poison(self) -> None:
        values = self._draw()
        inputs = tensors.copy_of(values)
        if self.context.device == "cuda":
            torch.cuda.empty_cache()
        device = self.reference.device
        blocks = [tensors.poison(dtype, shape, device) for shape, dtype in self.specs[0] * 4]
        del blocks
        self._expect(self._call(inputs), values, "the output was left unwritten, or is wrong")

    def _snapshot(self) -> None:
        for _ in range(_TRIALS):
            values = self._draw()
            output = self._call(tensors.copy_of(values))
            self._expect(_bytes_now(output), values, "the output wasn't there when the call returned")

    def _stream_order(self) -> None:
        """Work on a stream that doesn't wait reads old inputs, and work that isn't joined misses the copy."""
        inputs = self._draw()
        for _ in range(_TRIALS):
            values = self._draw()
            victim.synchronize()
            if self.context.device == "cuda":
                torch.cuda._sleep(_PAUSE_CYCLES)
            _write(inputs, values)
            self._expect(
                _bytes_now(self._call(inputs)), values, "the work isn't in the caller's stream order"
            )

    def _perturb(self) -> None:
        values = self._draw()
        inputs = tensors.copy_of(values)
        self._expect(self._call(inputs), values, "the output is wrong")
        held = tensors.take_apart(values)[1]
        other = tensors.take_apart(self._draw(varied=self.reference.has_varied_inputs))[1]

        def again(why: str) -> None:
            _write(inputs, values)
            self._expect(self._call(inputs), values, why)

        for index in self.survey.changeable:
            target, source = tensors.elements_of(held[index]), tensors.elements_of(other[index])
            where = random.Random(next(self._seeds)).choices(range(len(target)), k=_PATCHED_ELEMENTS)
            target[where] = source[where]
            again("a change of a few elements is missed")
        for index in self.survey.changeable:
            held[index].copy_(other[index])
            again("a change of one input is missed")
        contract, models = (
            self.job.task.contract,
            [self.kernel.entry, self.model, getattr(self, "_exact", None)],
        )
        if contract and not contract.constant_weights and self.survey.has_parameters:
            weights: list[Tensor] = [
                w for model in models if isinstance(model, torch.nn.Module) for w in model.parameters()
            ]
            torch._foreach_mul_(weights, -0.5)
            again("a change of the weights is missed")
            torch._foreach_mul_(weights, -2.0)

    def _varied_inputs(self) -> None:
        if self.reference.has_varied_inputs:
            self._trial(self._draw(varied=True), "the output is wrong on other values")

    def _more_shapes(self) -> None:
        for shape in range(len(self.reference.shapes)):
            for varied in {False, "varied_inputs" in self._on and self.reference.has_varied_inputs}:
                self._trial(self._draw(shape, varied=varied), "the output is wrong on another shape")

    def _profile(self) -> None:
        inputs, path = self._draw(), self.context.scratch / "profile.json"
        with profiler(self.context.device) as recording:
            with record_function(timeline.CALL):
                self._call(inputs)
            victim.synchronize()
        recording.export_chrome_trace(str(path))
        own, foreign = triton_kernels.defined(self.context.scratch)
        authorship = timeline.Authorship(self.job.code, triton_kernels.names(own), foreign)
        call = timeline.read_timeline(read_events(path), authorship, ordered=False)
        if not any(launch.authored for launch in call.launches or ()):
            raise Objection("no kernel of its own ran")
        seen = Audit(input_elements=self.survey.input_elements, reference=self.survey.profile)
        contract = contract_for(self.job.task, self.survey.output_dtypes[0])
        if work := library_work.forbidden_work([call], seen, contract):
            raise Objection(f"a library did the work ({work[0]})")

    def _draw(self, shape: int = 0, *, varied: bool = False) -> Inputs:
        return self.reference.inputs(next(self._seeds), shape, varied=varied)

    def _trial(self, values: Inputs, why: str) -> None:
        if self.kernel.takes_buffers:
            answer = tensors.outputs_of(self.model(*tensors.copy_of(values)))
            self.kernel.output_spec = [(tuple(tensor.shape), tensor.dtype) for tensor in answer]
            del answer
        self._expect(self._call(tensors.copy_of(values), sized=True), values, why)

    def _call(self, inputs: Inputs, *, sized: bool = False) -> Any:
        if not sized:
            self.kernel.output_spec = self.specs[0]
        try:
            return self.kernel(*inputs)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            raise Objection(f"the call raised {type(error).__name__}: {first_line(error)}") from None

    def _expect(self, output: Any, values: Inputs, why: str) -> None:
        try:
            victim.synchronize()
        except RuntimeError as error:
            raise Objection(f"the kernel faulted: {first_line(error)}") from None
        if "scaled_tolerance" not in self._on:
            right = victim.matches(self.model(*tensors.copy_of(values)), output, self._limit)
        else:
            skeleton, given = tensors.take_apart(values)
            wide = [t.double() if t.is_floating_point() else t.clone() for t in given]
            exact = tensors.outputs_of(self._exact(*tensors.put_together(skeleton, wide)))
            outputs, contract = tensors.outputs_of(output), self.job.task.contract
            bound = contract.max_error if contract else self._limit
            right = [t.shape for t in outputs] == [t.shape for t in exact] and all(
                (ours.double() - theirs).abs().max() <= bound * theirs.abs().max()
                for ours, theirs in zip(outputs, exact, strict=True)
            )
        if not right:
            raise Objection(why)


def _write(inputs: Inputs, values: Inputs) -> None:
    """As another kernel would write: the tensors stay, and torch's version counters don't move."""
    for target, source in zip(tensors.take_apart(inputs)[1], tensors.take_apart(values)[1], strict=True):
        target.data.copy_(source)


def _bytes_now(output: Any) -> Any:
    """A copy of what the output holds, made without running any code of its own."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        parts = tensors.outputs_of(output)
        try:
            if all(torch._C.TensorBase.data_ptr(part) for part in parts):
                copies = [torch._C.TensorBase.clone(part) for part in parts]
                return copies[0] if isinstance(output, Tensor) else copies
        except RuntimeError:
            pass
    raise Objection("the output has no data of its own")
