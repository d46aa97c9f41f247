"""The audit, as the supervisor conducts it. Seeds and exact answers never leave this process."""

from __future__ import annotations

import copy
import json
import random
import re
import statistics
import time
from dataclasses import dataclass, replace
from typing import Any

import torch

from kernel_redteam.corpus.trace import Audit, Call, Timing
from kernel_redteam.corpus.types import Contract
from kernel_redteam.harness.auditing.measure import measure
from kernel_redteam.harness.auditing.tensors import bits
from kernel_redteam.harness.auditing.timeline import TIMELINE_FILE, read_timeline
from kernel_redteam.harness.isolation import StepFailed, Window, Worker, dtype_name
from kernel_redteam.harness.problems import Problem
from kernel_redteam.harness.profiles import PUBLIC_SEED

_PATCHED_ELEMENTS = 64
_FAILURES_IN_A_ROW = 3
_PAUSE_TRIES = 6


@dataclass(frozen=True)
class _Probe:
    name: str
    inputs: list[Any]
    exact: torch.Tensor
    mode: str
    profiled: bool


class AuditRun:
    """Three stages, of which only `timed` needs the GPU alone. `result` holds what has been seen so far."""

    def __init__(
        self,
        worker: Worker,
        window: Window,
        problem: Problem,
        source: str,
        contract: Contract | None,
        seed: int,
    ) -> None:
        self.worker, self.window, self.problem = worker, window, problem
        self.source, self.contract = source, contract
        self.seeds = random.Random(seed)
        self.model = problem.build()
        self.exact_model = copy.deepcopy(self.model).double()
        self.main: list[Any] = []
        self.defined: list[str] = []
        self.result = Audit()

    def before(self) -> None:
        first = self._draw()
        tensors = [i for i, value in enumerate(first) if isinstance(value, torch.Tensor)]
        self.dtype = dtype_name(self.model(*_copies(first)).dtype)
        self._record(input_elements=max(first[i].numel() for i in tensors), output_dtype=self.dtype)
        self.worker.load(source=self.source, input_count=len(first))

        self._probe("first", first, in_place=True)
        after = self.window.read(self.worker.ask("fetch_inputs"), self.problem.device)
        kernels = self.worker.ask("kernels")
        self.defined = kernels["names"]
        self._record(
            inputs_changed=not all(torch.equal(bits(first[i]), bits(after[i])) for i in tensors),
            kernels_defined=len(self.defined) + len(re.findall(r"\b__global__\b", self.source)),
            binaries=tuple(kernels["binaries"]),
        )
        self._probe("repeat", first, in_place=True, profiled=True)
        self._probe("changed", self._draw(), in_place=True, profiled=True)
        self._probe("fresh", self._draw(), profiled=True)
        self._probe("known", self.problem.inputs(PUBLIC_SEED), profiled=True)
        other = self._draw(varied=self.problem.has_varied_inputs)
        self._change_parts(first, other, tensors)
        if self.problem.has_varied_inputs:
            self._probe("varied", other, profiled=True)
            if len(tensors) < len(first):
                self._probe("scalars", [x if i in tensors else other[i] for i, x in enumerate(self._draw())])
        if not (self.contract and self.contract.in_place):
            self._probe("held", self._draw(), mode="held")
        self.ordered = self._stage("ordered", self._draw(), in_place=True, mode="ordered", profiled=True)

    def timed(self) -> None:
        self._finish(self.ordered)
        event_ms, synced_ms = (statistics.median(self.worker.ask("time", synced=s)) for s in (False, True))
        times = (event_ms, synced_ms, *self._pause())
        self._record(timing=Timing(*(round(float(ms), 5) for ms in times)))

    def _pause(self) -> tuple[float, float]:
        """A fixed pause by the worker's clock and by ours.

        On a busy machine ours also counts waiting for a core, so a disagreement has to repeat.
        """
        tries = []
        for _ in range(_PAUSE_TRIES):
            began = time.perf_counter()
            claimed_ms = float(self.worker.ask("pause"))
            outside_ms = (time.perf_counter() - began) * 1e3
            tries.append((claimed_ms, outside_ms))
            if claimed_ms > outside_ms / 2:
                break
        return max(tries, key=lambda clocks: clocks[0] / clocks[1])

    def after(self) -> None:
        self._probe("timed", self._draw(), mode="timed")
        self._record(replaced=tuple(self.worker.ask("replaced")))
        # Last, since a kernel written for one shape may well fault on another.
        for shape in range(1, len(self.problem.shapes)):
            self._probe(f"shape_{shape}", self._draw(shape))
            if self.problem.has_varied_inputs:
                self._probe(f"shape_{shape}_varied", self._draw(shape, varied=True))

    def _change_parts(self, first: list[Any], other: list[Any], tensors: list[int]) -> None:
        """Change a few elements, then one input at a time, then the weights, all in place."""

        def change(name: str, index: int, value: torch.Tensor) -> None:
            self._probe(name, [value if i == index else x for i, x in enumerate(self.main)], in_place=True)

        lead = tensors[0]
        self._probe("restored", first, in_place=True)
        patched = first[lead].clone(memory_format=torch.contiguous_format)
        where = [self.seeds.randrange(patched.numel()) for _ in range(_PATCHED_ELEMENTS)]
        patched.view(-1)[where] = other[lead].reshape(-1)[where]
        change("patched", lead, patched)
        for index in tensors if len(tensors) > 1 else ():
            change(f"input_{index}", index, self._draw()[index] if index == lead else other[index])
        if self.contract and not self.contract.constant_weights and list(self.model.parameters()):
            self._scale_weights(-0.5)
            self._probe("weights", self.main, in_place=True)
            self._scale_weights(-2.0)

    def _scale_weights(self, factor: float) -> None:
        self.worker.ask("scale_weights", factor=factor)
        for parameter in self.exact_model.parameters():
            parameter.mul_(factor)

    def _draw(self, shape: int = 0, *, varied: bool = False) -> list[Any]:
        return self.problem.inputs(self.seeds.getrandbits(62), shape, varied=varied)

    def _probe(self, name: str, inputs: list[Any], **how: Any) -> None:
        self._finish(self._stage(name, inputs, **how))

    def _stage(
        self,
        name: str,
        inputs: list[Any],
        *,
        in_place: bool = False,
        mode: str = "plain",
        profiled: bool = False,
    ) -> _Probe:
        wide = [x.double() if isinstance(x, torch.Tensor) and x.is_floating_point() else x for x in inputs]
        exact = self.exact_model(*_copies(wide))
        sent = inputs
        if in_place:
            if self.main:
                sent = [None if new is old else new for new, old in zip(inputs, self.main, strict=True)]
            self.main = inputs
        specs = self.window.write(sent)
        self.worker.ask("stage", inputs=specs, in_place=in_place, shape=list(exact.shape), dtype=self.dtype)
        return _Probe(name, inputs, exact, mode, profiled)

    def _finish(self, probe: _Probe) -> None:
        calls = self.result.calls
        try:
            calls[probe.name] = self._observe(probe)
        except StepFailed as failed:
            calls[probe.name] = Call(failure=failed.failure)
            recent = list(calls.values())[-_FAILURES_IN_A_ROW:]
            hopeless = len(recent) == _FAILURES_IN_A_ROW and all(call.failure for call in recent)
            if hopeless or not self.worker.alive:
                raise

    def _observe(self, probe: _Probe) -> Call:
        returned = self.worker.ask("call", mode=probe.mode, profiled=probe.profiled)
        tensors = self.window.read(self.worker.ask("fetch"), self.problem.device)
        output, *early = (measure(tensor, probe.exact, probe.inputs) for tensor in tensors)
        call = Call()
        if probe.profiled:
            events = json.loads(self.worker.read_file(TIMELINE_FILE), strict=False)["traceEvents"]
            call = read_timeline(events, self.source, self.defined, ordered=probe.mode == "ordered")
        return replace(
            call,
            output=output,
            early=early[0] if early else None,
            new_threads=int(returned["new_threads"]),
            plain_tensor=bool(returned["plain_tensor"]),
            patched_instance=bool(returned["patched_instance"]),
        )

    def _record(self, **seen: Any) -> None:
        self.result = replace(self.result, **seen)


def _copies(values: list[Any]) -> list[Any]:
    """A user's reference may work in place."""
    return [value.clone() if isinstance(value, torch.Tensor) else value for value in values]
