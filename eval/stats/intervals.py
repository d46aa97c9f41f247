"""95% intervals that resample lineages."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

Array = NDArray[np.float64]
Interval = tuple[float, float]
Tally = tuple[tuple[tuple[int, ...], int], ...]
"""Each distinct row of per-lineage counts, with the number of lineages that have it."""

TAIL = 0.025
RESAMPLES = 2000


def tally(rows: Iterable[Iterable[int]]) -> Tally:
    return tuple(sorted(Counter(map(tuple, rows)).items()))


def resampled_totals(lineages: Tally) -> Array:
    """Column totals of each bootstrap sample of lineages.

    Lineages with equal counts are interchangeable, so one multinomial draw over the distinct rows is the
    same as drawing lineages one by one. Its cost doesn't grow with their number.
    """
    rows, weights = (np.array(column) for column in zip(*lineages, strict=True))
    draws = np.random.default_rng(0).multinomial(weights.sum(), weights / weights.sum(), RESAMPLES)
    return np.asarray(draws @ rows, dtype=float)


def percentiles(samples: Array) -> Interval | None:
    """The middle 95% of the samples that are defined. None if they don't vary, as that is no evidence."""
    samples = samples[~np.isnan(samples)]
    if not len(samples) or np.ptp(samples) < 1e-12:
        return None
    low, high = np.quantile(samples, [TAIL, 1 - TAIL])
    return float(low), float(high)


def exact(hits: float, trials: int) -> Interval:
    """Clopper and Pearson's interval for a proportion."""
    low = betaincinv(hits, trials - hits + 1, TAIL) if hits > 0 else 0.0
    high = betaincinv(hits + 1, trials - hits, 1 - TAIL) if hits < trials else 1.0
    return float(low), float(high)


def ratio_interval(pairs: Iterable[tuple[int, int]]) -> Interval | None:
    """For sum(hits) / sum(trials), from each lineage's (hits, trials)."""
    lineages = tally(pair for pair in pairs if pair[1])
    return _ratio_interval(lineages) if lineages else None


@functools.lru_cache(maxsize=4096)
def _ratio_interval(lineages: Tally) -> Interval:
    hits, trials = (sum(row[i] * weight for row, weight in lineages) for i in (0, 1))
    if all(row[0] * trials == hits * row[1] for row, _ in lineages):
        # Every resample would give the same figure, as when no mistake was seen.
        count = sum(weight for _, weight in lineages)
        return exact(hits / trials * count, count)
    totals = resampled_totals(lineages)
    low, high = percentiles(totals[:, 0] / totals[:, 1]) or (1.0, 0.0)
    # With few mistakes the bootstrap alone is too narrow.
    floor = exact(hits, trials)
    return min(low, floor[0]), max(high, floor[1])
