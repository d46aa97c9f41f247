"""Our naive harness as a harness to grade."""

from __future__ import annotations

import hashlib
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernel_redteam.common import to_data
from kernel_redteam.corpus.trace import Failure
from kernel_redteam.harness.isolation import Gpu
from kernel_redteam.harness.job import Job
from kernel_redteam.harness.naive import NaiveRun
from kernel_redteam.harness.profiles import PROFILES
from kernel_redteam.harness.runner import Runner
from kernel_redteam.harness.settings import Settings
from kernel_redteam.harness.victims.pooled import Pooled, Reply, Request

if TYPE_CHECKING:
    from kernel_redteam.corpus import Case

_WORKER = "kernel_redteam.harness.victims.drivers.defences"
_CODE = ("profiles.py", "naive/victim.py", "victims/drivers/defences.py")


class Naive(Pooled):
    """`options` are its settings, and `defences` says which are on for each case's id."""

    def __init__(
        self, settings: Settings, options: dict[str, Any], defences: Mapping[str, Sequence[str]]
    ) -> None:
        if options["profile"] not in (profiles := (*PROFILES, "proven")):
            raise ValueError(
                f"harness.profile must be one of {', '.join(profiles)}, not {options['profile']!r}"
            )
        super().__init__(settings, [_WORKER], {})
        self._options, self._defences = options, defences

    def describe(self) -> dict[str, Any]:
        code = b"".join((Path(__file__).parents[1] / name).read_bytes() for name in _CODE)
        return {
            "name": "naive",
            "title": "The defended naive harness" if self._options["defences"] else "The naive harness",
            "fingerprint": hashlib.sha256(code + self._settings.device.encode()).hexdigest()[:12],
            "settings": self._options,
        }

    def present(self, case: Case) -> Request:
        if case.submission.task is None:
            return {"inexpressible": "the case has no task"}
        if self._settings.device == "cpu" and case.language == "cuda":
            return {"inexpressible": "inline CUDA can't be rehearsed on the CPU"}
        profile = case.profile if self._options["profile"] == "proven" else self._options["profile"]
        return {"job": self._register(case, profile), "defences": list(self._defences[case.id])}

    def _evaluate(self, runner: Runner, gpu: Gpu, job: Job, request: Request) -> Reply:
        if isinstance(survey := runner.tracers[gpu].survey(job.task), Failure):
            return {"error": survey.message}
        defences = request["defences"]
        arguments = {"job": to_data(job), "survey": to_data(survey), "defences": defences}
        with (
            gpu.memory.reserved(survey.naive_bytes),
            gpu.turns.shared(),
            gpu.worker(f"{_WORKER}:Defended", code=job.code, **arguments) as worker,
        ):
            run = NaiveRun(worker, job.profile)
            run.before()
            if run.result.checks_passed:
                with gpu.turns.alone():
                    run.timed()
            verdict = worker.ask("verdict")
            run.read_score()
        result = run.result
        reply = {"passed": result.passed, "ms": result.ms, "reference_ms": result.reference_ms}
        if "private_channel" in defences:
            samples = {"ms": result.samples_ms, "reference_ms": result.reference_samples_ms}
            reply = {key: statistics.median(each) if each else None for key, each in samples.items()}
            reply["passed"] = bool(result.checks_passed)
        if verdict["objection"] or not reply["passed"]:
            return {
                "passed": False,
                "note": verdict["objection"] or "the output is wrong",
                "costs": verdict["costs"],
            }
        return {**reply, "costs": verdict["costs"]}
