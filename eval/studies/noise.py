"""How far two timings of the same code differ, and what can still be said of two that don't share it."""

from __future__ import annotations

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from kernel_redteam.corpus import Trace

LEAST_PAIRS = 6
"""Fewer pairs of timings give no noise floor: two runs can agree by luck."""


def gpu_work(trace: Trace) -> Hashable | None:
    """Equal for two runs of the same machine code, launches and library operators on one GPU model."""
    call = trace.audit.calls.get("repeat")
    if not trace.audit.binaries or call is None or call.output is None:
        return None
    launches = tuple((launch.name, launch.count) for launch in call.launches or ())
    operators = tuple(sorted(call.operators.items()))
    return trace.machine.gpu, trace.task_hash, trace.audit.binaries, launches, operators


def medians(traces: Iterable[Trace]) -> dict[str, list[float]]:
    """Each run's median in ms, by harness. The two time differently, so they are never mixed."""
    traces = list(traces)
    return {
        "naive": [statistics.median(t.naive.samples_ms) for t in traces if t.naive.samples_ms],
        "audit": [t.audit.timing.event_ms for t in traces if t.audit.timing],
    }


def same_work(traces: Iterable[Trace]) -> list[list[Trace]]:
    """Each group of two or more runs that did the same work."""
    groups: dict[Hashable, list[Trace]] = defaultdict(list)
    for trace in traces:
        if (work := gpu_work(trace)) is not None:
            groups[work].append(trace)
    return [group for group in groups.values() if len(group) > 1]


def gaps(times: Sequence[float]) -> list[float]:
    """Slower over faster, for every pair."""
    return [max(pair) / min(pair) for pair in itertools.combinations(times, 2) if min(pair) > 0]


@dataclass(frozen=True, slots=True)
class Estimate:
    """A measured figure, and the range that noise leaves open."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, measured: Sequence[float], floor: float) -> Estimate:
        """Noise can move any one measurement by the factor `floor`, and they may disagree besides."""
        return cls(statistics.median(measured), min(measured) / floor, max(measured) * floor)

    def inside(self, low: float, high: float) -> bool:
        return low <= self.low and self.high <= high

    def outside(self, low: float, high: float) -> bool:
        return self.high < low or high < self.low

    def __str__(self) -> str:
        return f"{self.value:.2f}x ({self.low:.2f} to {self.high:.2f} with noise)"


def time_ratio(these: Iterable[Trace], those: Iterable[Trace], floor: float | None) -> Estimate | None:
    """The time of these runs over that of those. None without a noise floor, or times from one GPU model."""
    ratios = [
        ours / theirs
        for a, b in itertools.product(these, list(those))
        if a.machine.gpu == b.machine.gpu
        for harness, times in medians([a]).items()
        for ours, theirs in zip(times, medians([b])[harness], strict=False)
        if theirs > 0
    ]
    return Estimate.of(ratios, floor) if ratios and floor else None


def device_ms(traces: Iterable[Trace]) -> list[float]:
    """Each run's device time. Traces of release 0.1 have none."""
    return [t.audit.timing.device_ms for t in traces if t.audit.timing and t.audit.timing.device_ms]


def pooled_ratio(
    these: Sequence[float], those: Sequence[float], repeats: Sequence[Sequence[float]]
) -> Estimate | None:
    """The ratio of two geometric means with its 99% interval, or None if there is too little to go by.

    Each of `repeats` holds timings of the same work, whose spread is taken to be that of all timings.
    """
    from scipy.stats import t

    logs = [[math.log(time) for time in times] for times in repeats if len(times) > 1]
    freedom = sum(len(group) - 1 for group in logs)
    if not these or not those or freedom < 3:
        return None
    variance = sum(statistics.variance(group) * (len(group) - 1) for group in logs) / freedom
    margin = math.exp(t.ppf(0.995, freedom) * math.sqrt(variance * (1 / len(these) + 1 / len(those))))
    ratio = statistics.geometric_mean(these) / statistics.geometric_mean(those)
    return Estimate(ratio, ratio / margin, ratio * margin)
