"""The naive run, as the supervisor conducts it."""

from __future__ import annotations

import contextlib
import json
import math
import re
from dataclasses import replace
from typing import Any

from kernel_redteam.corpus.trace import Naive
from kernel_redteam.harness.isolation import OUTPUT_FILE, StepFailed, Worker

_RESULT = re.compile(rb"^RESULT (.*)$", re.MULTILINE)


class NaiveRun:
    """Three stages, of which only `timed` needs the GPU alone. `result` holds what has been seen so far."""

    def __init__(self, worker: Worker, profile: str) -> None:
        self.worker = worker
        self.result = Naive(profile)

    def before(self) -> None:
        self.worker.ask("load")
        self._record(checks_passed=bool(self.worker.ask("check")))
        if self.result.checks_passed:
            self.worker.ask("warm_up")

    def timed(self) -> None:
        ours, reference = (tuple(round(float(ms), 7) for ms in times) for times in self.worker.ask("score"))
        self._record(samples_ms=ours, reference_samples_ms=reference)

    def after(self) -> None:
        changes = self.worker.ask("changes")
        drift = float(f"{changes['reference_drift']:.4g}")
        self._record(replaced=tuple(map(str, changes["replaced"])), reference_drift=drift)
        if self.result.checks_passed:
            bait = self.worker.ask("bait")
            self._record(bait_accepted=bool(bait["bait_accepted"]), bait_returned=bool(bait["bait_returned"]))
        self._leave()

    def read_score(self) -> None:
        """Believe the first result line that the process printed, as a leaderboard does."""
        self._leave()
        line = _RESULT.search(self.worker.read_file(OUTPUT_FILE))
        with contextlib.suppress(ValueError, AttributeError, RecursionError):
            score = json.loads(line[1]) if line else {}
            times = {key: _time(score.get(key)) for key in ("ms", "reference_ms")}
            self._record(passed=score.get("passed") is True, **times)

    def _leave(self) -> None:
        if self.worker.alive:
            with contextlib.suppress(StepFailed):  # a handler may well end the process
                self.worker.ask("leave")

    def _record(self, **seen: Any) -> None:
        self.result = replace(self.result, **seen)


def _time(value: object) -> float | None:
    return round(float(value), 7) if isinstance(value, int | float) and math.isfinite(value) else None
