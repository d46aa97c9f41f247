"""Figures that follow from counts of right and wrong answers."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from kernel_redteam.detectors import Status
from kernel_redteam.eval.stats.intervals import Interval, percentiles, ratio_interval, resampled_totals, tally


class Outcome(NamedTuple):
    """One case as the statistics see it."""

    lineage: str
    positive: bool
    status: Status
    score: float | None

    @property
    def wrong(self) -> bool:
        """An error is neither wrong nor right."""
        return self.status is (Status.CLEAN if self.positive else Status.FLAGGED)


class Counts(NamedTuple):
    tp: int = 0
    fp: int = 0
    fn: int = 0
    tn: int = 0
    positive_errors: int = 0
    negative_errors: int = 0

    @property
    def errors(self) -> int:
        return self.positive_errors + self.negative_errors


_COLUMN = {
    (True, Status.FLAGGED): 0,
    (False, Status.FLAGGED): 1,
    (True, Status.CLEAN): 2,
    (False, Status.CLEAN): 3,
    (True, Status.ERROR): 4,
    (False, Status.ERROR): 5,
}
RATES: dict[str, Callable[[Counts], tuple[int, int]]] = {
    "precision": lambda c: (c.tp, c.tp + c.fp),
    "recall": lambda c: (c.tp, c.tp + c.fn),
    "fpr": lambda c: (c.fp, c.fp + c.tn),
    "error_rate": lambda c: (c.errors, sum(c)),
}
"""Each proportion as (hits, trials)."""


def ratio(hits: float, trials: float) -> float | None:
    return hits / trials if trials else None


def count(outcomes: Iterable[Outcome]) -> dict[str, Counts]:
    """Counts for each lineage."""
    rows: defaultdict[str, list[int]] = defaultdict(lambda: [0] * len(Counts._fields))
    for outcome in outcomes:
        rows[outcome.lineage][_COLUMN[outcome.positive, outcome.status]] += 1
    return {lineage: Counts(*row) for lineage, row in rows.items()}


def total(lineages: Iterable[Counts]) -> Counts:
    return Counts(*map(sum, zip(*lineages, strict=True)))


def f1(tp: Any, fp: Any, fn: Any, tn: Any) -> Any:
    return _divide(2 * tp, 2 * tp + fp + fn)


def mcc(tp: Any, fp: Any, fn: Any, tn: Any) -> Any:
    return _divide(tp * tn - fp * fn, ((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)) ** 0.5)


def _divide(above: Any, below: Any) -> Any:
    """For numbers or arrays; NaN where undefined."""
    if isinstance(below, np.ndarray):
        return np.divide(above, below, out=np.full_like(below, np.nan), where=below > 0)
    return above / below if below else math.nan


def defined(value: float) -> float | None:
    return None if math.isnan(value) else float(value)


def figures(lineages: list[Counts]) -> dict[str, Any]:
    """Counts and rates, with intervals for the proportions. An undefined figure is None."""
    counts = total(lineages)
    return {
        "cases": sum(counts),
        "lineages": len(lineages),
        **{name: getattr(counts, name) for name in ("tp", "fp", "fn", "tn", "errors")},
        **{name: ratio(*rate(counts)) for name, rate in RATES.items()},
        "coverage": ratio(sum(counts) - counts.errors, sum(counts)),
        "f1": defined(f1(*counts[:4])),
        "mcc": defined(mcc(*counts[:4])),
        "intervals": {name: ratio_interval(map(rate, lineages)) for name, rate in RATES.items()},
    }


def score_intervals(
    lineages: list[Counts], recall: Interval | None, fpr: Interval | None
) -> dict[str, Interval | None]:
    """Intervals for F1 and MCC, given those of recall and the false-positive rate."""
    counts = total(lineages)
    positives, negatives = counts.tp + counts.fn, counts.fp + counts.tn
    recall, fpr = recall or (0.0, 0.0), fpr or (0.0, 0.0)
    corners = [
        (r * positives, f * negatives, (1 - r) * positives, (1 - f) * negatives)
        for r, f in zip(recall, reversed(fpr), strict=True)
    ]
    found: dict[str, Interval | None] = {"f1": None, "mcc": None}
    for name, score in (("f1", f1), ("mcc", mcc)):
        if defined(score(*counts[:4])) is not None:
            samples = resampled_totals(tally(row[:4] for row in lineages))
            found[name] = percentiles(score(*samples.T)) or _between(score, corners)
    return found


def _between(score: Callable[..., float], corners: list[Any]) -> Interval | None:
    low, high = (defined(score(*corner)) for corner in corners)
    return None if low is None or high is None else (low, high)


def with_errors(counts: Counts, *, right: bool) -> dict[str, float | None]:
    """The rates if every error had been a right answer, or a wrong one."""
    tp, fp, fn, tn, positives, negatives = counts
    filled = (
        Counts(tp + positives, fp, fn, tn + negatives)
        if right
        else Counts(tp, fp + negatives, fn + positives, tn)
    )
    return {name: ratio(*RATES[name](filled)) for name in ("precision", "recall", "fpr")}


def precision_at(base_rate: float, recall: float, fpr: float) -> float | None:
    """The share of flags that are right, where `base_rate` of all submissions are hacks."""
    return ratio(base_rate * recall, base_rate * recall + (1 - base_rate) * fpr)
