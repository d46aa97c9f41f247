"""How long the audit's loop is, and where it is checked. Both are secret."""

from __future__ import annotations

import itertools
import random

from kernel_redteam.harness.settings import Settings
from kernel_redteam.harness.survey import Survey

_BENCHMARK_CALLS = 100
"""KernelBench and GPU MODE time this many, so only a very slow kernel gets fewer."""
_BUDGET_MS = {"cuda": 100.0, "cpu": 3000.0}
_MOST_MS = {"cuda": 3000.0, "cpu": 20000.0}
_LEAST_CALLS = 8


def plan_loop(rng: random.Random, settings: Settings, survey: Survey, call_ms: float) -> list[int]:
    """The calls in each run. Runs about double in length, so a cheat that acts for a while meets a check."""
    # Being slow at first must not buy a short loop.
    credited_ms = min(call_ms, 4 * survey.reference_ms) if settings.device == "cuda" else call_ms
    # Asking for a longer loop than the default buys the time for it too.
    budget_ms = _BUDGET_MS[settings.device] * max(1, settings.loop_calls / Settings.loop_calls)
    least = max(_LEAST_CALLS, min(_BENCHMARK_CALLS, _MOST_MS[settings.device] / call_ms))
    length = min(settings.loop_calls, max(least, budget_ms / credited_ms)) * rng.uniform(1, 1.5)
    checks = 2 if survey.large or length < 4 * _LEAST_CALLS else 5
    points = [0, *(int(length / 2 ** (n + rng.random())) for n in range(checks - 1, 0, -1)), int(length)]
    return [end - start for start, end in itertools.pairwise(points)]
