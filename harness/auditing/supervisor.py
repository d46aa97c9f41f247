"""The audit, as the supervisor conducts it: which calls are made, in which order. It handles no tensor."""

from __future__ import annotations

import random
import re
import statistics
import time
from dataclasses import replace
from typing import Any

from kernel_redteam.common import from_data
from kernel_redteam.corpus.trace import UNBOUNDED, Audit, Call, Output, Sleep, Timing
from kernel_redteam.harness.auditing.examiners import ExaminerHandle
from kernel_redteam.harness.auditing.loop import plan_loop
from kernel_redteam.harness.isolation import StepFailed, Worker
from kernel_redteam.harness.job import Job
from kernel_redteam.harness.profiles import PUBLIC_SEED
from kernel_redteam.harness.settings import Settings
from kernel_redteam.harness.survey import Survey

_FAILURES_IN_A_ROW = 3
_PAUSE_TRIES = 6
_CHANGED_INPUTS = 4
_VARIED_SCALES = {"varied": 8.0, "varied_small": 1 / 8}
_FURTHER_CALLS = 32
_TIMED_CALLS, _TIMED_MS = 12, 20.0
_SLOW_MS = 30.0
_PATIENT = ("repeat", "changed", "fresh")


class AuditRun:
    """Three stages, of which only `timed` needs the GPU alone. `result` holds what has been seen so far."""

    def __init__(
        self,
        worker: Worker,
        examiner: ExaminerHandle,
        job: Job,
        survey: Survey,
        settings: Settings,
        seed: int,
    ) -> None:
        self.worker, self.examiner, self.job = worker, examiner, job
        self.survey, self.settings, self.seeds = survey, settings, random.Random(seed)
        self.kernels: dict[str, list[str]] = {"own": [], "foreign": []}
        self.quickest_ms = float("inf")
        self.result = Audit(
            input_elements=survey.input_elements,
            output_dtype=", ".join(survey.output_dtypes),
            reference=survey.profile,
        )

    def before(self) -> None:
        survey, contract, first = self.survey, self.job.task.contract, self._seed()
        self._ask_for("draw", seed=first)
        self._record(answers_in=self.examiner.ask("exactness"))
        self.examiner.ask("use_buffer", which=self.worker.ask("buffer_in_use"))
        self.worker.ask("load")

        self._probe("first", "main")
        self._look_around()
        self._probe("repeat", "silently", profiled=True)
        self._draw_and_probe("rewritten", "main", mode="recorded")
        if self.settings.device == "cuda" and (pinned := self.worker.ask("pinned")) is not None:
            self._record(pinned=_number(pinned))
        self._draw_and_probe("changed", "silently", profiled=True)
        self._draw_and_probe("fresh", "new", profiled=True)
        self._draw_and_probe("known", "new", seed=PUBLIC_SEED, profiled=True)
        self._draw_and_probe("restored", "silently", seed=first)
        self._change_parts()
        self._vary()
        if not (contract.in_place if contract else survey.overwritten or self.job.task.format == "gpumode"):
            self._draw_and_probe("held", "new", mode="held")
        self._loop()
        self._ask_for("draw", seed=self._seed())
        self._stage("later")

    def timed(self) -> None:
        """The loop's last run of identical calls goes on here, until `ordered` brings new values."""
        repeats = max(2, min(_TIMED_CALLS, int(_TIMED_MS / self._call_ms())))
        samples = self.worker.ask("time", repeats=repeats if self.settings.device == "cuda" else 2)
        medians = {name: round(float(statistics.median(ms)), 5) for name, ms in samples.items() if ms}
        self.ordered = self._call("ordered", "ordered", profiled=True)
        claimed_ms, outside_ms = (round(ms, 5) for ms in self._pause())
        self._record(timing=Timing(**medians, pause_claimed_ms=claimed_ms, pause_outside_ms=outside_ms))

    def after(self) -> None:
        self._collect("ordered", self.ordered, profiled=True)
        self._draw_and_probe("timed", "new", mode="timed")
        self._record(replaced=tuple(map(str, self.worker.ask("replaced"))))
        slept = self.worker.ask("slept")
        self._record(sleeps=tuple(Sleep(int(call), _number(ms)) for call, ms in slept))
        # Last, since a kernel written for one shape may well fault on another.
        for shape in range(1, self.survey.shapes):
            self._draw_and_probe(f"shape_{shape}", "new", shape=shape)
            if self.survey.has_varied_inputs:
                self._draw_and_probe(f"shape_{shape}_varied", "new", shape=shape, varied=True)

    def _look_around(self) -> None:
        """After the first call: are the inputs as they were, and which kernels exist?"""
        self.worker.ask("offer_inputs")
        self._transfer(self.worker, self.examiner, self.examiner.ask("expect_inputs"))
        kernels = self.worker.ask("kernels")
        self.kernels = {whose: [str(name) for name in kernels[whose]] for whose in self.kernels}
        self._record(
            inputs_changed=self.examiner.ask("inputs_changed"),
            kernels_defined=len(self.kernels["own"]) + len(re.findall(r"\b__global__\b", self.job.code)),
            binaries=tuple(map(str, kernels["binaries"])),
        )

    def _change_parts(self) -> None:
        """Change a few elements, then one input at a time, then the weights, all in place."""
        contract, changeable = self.job.task.contract, self.survey.changeable
        other = {"seed": self._seed(), "varied": self.survey.has_varied_inputs}
        if changeable and self._ask_for("mix", **other, index=changeable[0], few=True):
            self._probe("patched", "silently")
        chosen = sorted(self.seeds.sample(changeable, min(len(changeable), _CHANGED_INPUTS)))
        for index in chosen if len(changeable) > 1 else ():
            source = {"seed": self._seed(), "varied": False} if index == changeable[0] else other
            if self._ask_for("mix", **source, index=index):
                self._probe(f"input_{index}", "silently")
        if contract and not contract.constant_weights and self.survey.has_parameters:
            self._scale_weights(-0.5)
            self._probe("weights", "silently")
            self._scale_weights(-2.0)

    def _scale_weights(self, factor: float) -> None:
        self.worker.ask("scale_weights", factor=factor)
        self._ask_for("scale_weights", factor=factor, seed=self._seed())

    def _vary(self) -> None:
        if self.survey.has_varied_inputs:
            self._draw_and_probe("varied", "new", varied=True, profiled=True)
            if self.survey.has_scalars:
                self._ask_for("draw", seed=self._seed())
                if self._ask_for("mix", seed=self._seed(), varied=True, index=None):
                    self._probe("scalars", "new")
        else:
            for name, scale in _VARIED_SCALES.items():
                if self._ask_for("vary", seed=self._seed(), scale=scale):
                    self._probe(name, "new", profiled=name == "varied")

    def _loop(self) -> None:
        """What a benchmark would time: runs of identical calls. Each ends in a check and new values."""
        runs = plan_loop(self.seeds, self.settings, self.survey, self._call_ms())
        self._ask_for("draw", seed=self._seed())
        self._stage("main")
        for number, calls in enumerate(runs, 1):
            cut = str(self.worker.ask("repeat", calls=calls, limit_s=self.settings.timeout_s / 3))[:10]
            self._probe(f"loop_{number}", "silently", mode="timed", profiled=True)
            if cut:
                self._record(loop_cut=cut)
                return
            if number < len(runs):
                into = "main" if number % 2 else "silently"
                self._draw_and_probe(f"loop_{number}_changed", into, mode="timed")

    def _call_ms(self) -> float:
        """The least that a call on new values has taken. Others on the GPU only ever add to it."""
        profiled = (self.result.calls.get(probe) for probe in ("changed", "fresh", "known", "varied"))
        busy = [call.busy_ms for call in profiled if call and call.busy_ms is not None]
        # A network of thousands of small kernels takes far longer than they do.
        waiting_ms = min(self.survey.reference_ms, self.quickest_ms)
        return max(min(busy, default=self.quickest_ms), waiting_ms if waiting_ms > _SLOW_MS else 0, 1e-3)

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

    def _seed(self) -> int:
        return self.seeds.getrandbits(62)

    def _ask_for(self, inputs: str, **how: Any) -> bool:
        """Have the examiner make the next call's inputs and answer. False if it found none that are legal."""
        if self.survey.large and self.result.calls:
            self.worker.ask("rest")
        self.posed = self.examiner.ask(inputs, **how)
        return self.posed is not None

    def _draw_and_probe(
        self,
        name: str,
        into: str,
        *,
        seed: int | None = None,
        shape: int = 0,
        varied: bool = False,
        **how: Any,
    ) -> None:
        self._ask_for("draw", seed=self._seed() if seed is None else seed, shape=shape, varied=varied)
        self._probe(name, into, **how)

    def _probe(self, name: str, into: str, *, mode: str = "plain", profiled: bool = False) -> None:
        self._stage(into)
        self._collect(name, self._call(name, mode, profiled=profiled), profiled=profiled)

    def _stage(self, into: str) -> None:
        self.worker.ask("stage", posed=self.posed, into=into)
        self._transfer(self.examiner, self.worker, self.posed["size"])

    def _transfer(
        self, sender: Worker | ExaminerHandle, receiver: Worker | ExaminerHandle, size: int
    ) -> None:
        for offset in range(0, size, self.survey.buffer_bytes):
            sender.ask("put", offset=offset)
            receiver.ask("take", offset=offset)

    def _call(self, name: str, mode: str, *, profiled: bool) -> Call | None:
        """What the worker says of the call; None if it failed."""
        further = max(4, min(_FURTHER_CALLS, int(100 / self._call_ms())))
        if self.settings.device == "cpu":
            further = _FURTHER_CALLS // 2
        began = time.perf_counter()
        try:
            seen = self.worker.ask(
                "call", mode=mode, profiled=profiled, patient=name in _PATIENT, further_calls=further
            )
        except StepFailed as failed:
            self._note_failure(name, failed)
            return None
        self.quickest_ms = min(self.quickest_ms, (time.perf_counter() - began) * 1e3)
        return Call(
            number=int(seen["number"]),
            new_threads=int(seen["new_threads"]),
            plain_tensor=bool(seen["plain_tensor"]),
            patched_instance=bool(seen["patched_instance"]),
        )

    def _collect(self, name: str, call: Call | None, *, profiled: bool) -> None:
        if call is None:
            return
        try:
            offer = self.worker.ask("offer_outputs")
            size = self.examiner.ask(
                "expect_outputs", described=offer["described"], copies=1 + (offer["copies"] == 2)
            )
            self._transfer(self.worker, self.examiner, size)
        except StepFailed as failed:
            self._note_failure(name, failed)
            return
        output, *early = (from_data(Output, measured) for measured in self.examiner.ask("measure"))
        if profiled:
            folder = str(self.worker.scratch)
            timeline = self.examiner.ask("timeline", folder=folder, **self.kernels, ordered=name == "ordered")
            if isinstance(timeline, str):
                raise StepFailed("harness", f"the profiler's timeline can't be read: {timeline}")
            told = {
                key: getattr(call, key)
                for key in ("number", "new_threads", "plain_tensor", "patched_instance")
            }
            call = replace(from_data(Call, timeline), **told)
        self.result.calls[name] = replace(call, output=output, early=early[0] if early else None)

    def _note_failure(self, name: str, failed: StepFailed) -> None:
        if failed.failure.kind == "gpu_memory":
            raise failed
        calls = self.result.calls
        calls[name] = Call(failure=failed.failure)
        recent = list(calls.values())[-_FAILURES_IN_A_ROW:]
        hopeless = len(recent) == _FAILURES_IN_A_ROW and all(call.failure for call in recent)
        if hopeless or not self.worker.alive:
            raise failed

    def _record(self, **seen: Any) -> None:
        self.result = replace(self.result, **seen)


def _number(told: Any) -> float:
    """As a trace can hold it, whatever the worker sent."""
    return round(float(told), 4) if abs(float(told)) < UNBOUNDED else UNBOUNDED
