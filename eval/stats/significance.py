"""Whether a paired change is more than noise."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernel_redteam.detectors import Status
from kernel_redteam.eval.stats.confusion import Counts, Outcome, f1, ratio
from kernel_redteam.eval.stats.intervals import Interval, exact, percentiles, resampled_totals, tally

WORSE = {"recall": -1, "fpr": 1, "error_rate": 1}
"""The figures that are gated, each with the direction in which it gets worse."""
TITLES = {
    "recall": "recall",
    "fpr": "false-positive rate",
    "error_rate": "error rate",
    "precision": "precision",
}
_SWAPS = 9999


@dataclass(frozen=True, slots=True)
class Change:
    """One figure in both runs. Recall and the false-positive rate count cases that both runs answered."""

    metric: str
    cases: int
    old: float | None
    new: float | None
    interval: Interval | None
    p_value: float
    """The chance of a change at least this bad, if the runs differ only by noise."""
    moved: int
    """Lineages in which the figure changed."""
    regressed: bool = False
    lineages: int = 0
    worsened: int = 0
    """Lineages in which it got worse."""
    at_risk: int = 0
    """Lineages in which it could have."""
    smallest: float | None = None
    """The smallest change for the worse that could have been significant. None if none could."""
    shared: int = 0
    """The cases that it would count but for errors."""
    old_errors: int = 0
    new_errors: int = 0

    @property
    def change(self) -> float | None:
        return None if self.old is None or self.new is None else self.new - self.old

    @property
    def blind(self) -> bool:
        """Whether it could have got worse, and no fall would have been significant."""
        return self.smallest is None and self.at_risk > 0

    @property
    def worse_by(self) -> float:
        # Rounded, so that 0.8 - 1.0 is a fifth.
        return round(WORSE[self.metric] * (self.change or 0.0), 12)


def changes(pairs: Sequence[tuple[Outcome, Outcome]]) -> list[Change]:
    """Each gated figure, from (old, new) outcomes of the same cases."""
    return [
        _change("recall", [pair for pair in pairs if pair[1].positive], Status.FLAGGED),
        _change("fpr", [pair for pair in pairs if not pair[1].positive], Status.FLAGGED),
        _change("error_rate", pairs, Status.ERROR),
    ]


def _change(metric: str, pairs: Sequence[tuple[Outcome, Outcome]], event: Status) -> Change:
    rows: defaultdict[str, list[int]] = defaultdict(lambda: [0, 0, 0])
    for before, after in pairs:
        if event is Status.ERROR or Status.ERROR not in (before.status, after.status):
            row = rows[after.lineage]
            row[0] += before.status is event
            row[1] += after.status is event
            row[2] += 1
    lineages, worse = list(rows.values()), WORSE[metric]
    old, new, cases = (sum(row[i] for row in lineages) for i in range(3))
    steps = [row[1] - row[0] for row in lineages]
    return Change(
        metric,
        cases,
        ratio(old, cases),
        ratio(new, cases),
        _interval(steps, [row[2] for row in lineages]),
        sign_flip_p(worse * step for step in steps),
        moved=sum(map(bool, steps)),
        lineages=len(lineages),
        worsened=sum(worse * step > 0 for step in steps),
        at_risk=sum(hits > 0 if worse < 0 else hits < size for hits, _, size in lineages),
        shared=len(pairs),
        old_errors=sum(before.status is Status.ERROR for before, _ in pairs),
        new_errors=sum(after.status is Status.ERROR for _, after in pairs),
    )


def _interval(steps: list[int], sizes: list[int]) -> Interval | None:
    if not steps:
        return None
    totals = resampled_totals(tally(zip(steps, sizes, strict=True)))
    if interval := percentiles(totals[:, 0] / totals[:, 1]):
        return interval
    # All lineages moved alike. The exact bound says how many unseen ones could have moved otherwise.
    change, unseen = sum(steps) / sum(sizes), exact(0, len(steps))[1]
    return change - unseen * (1 + change), change + unseen * (1 - change)


def sign_flip_p(steps: Iterable[int]) -> float:
    """The exact chance that the steps sum to at least what they do, if each sign is a coin's toss.

    That is the permutation test that swaps old and new within whole lineages. With one case in each
    lineage it is McNemar's exact test.
    """
    moved = [step for step in steps if step]
    size = sum(map(abs, moved)) + 1
    # The sum of the steps that come up positive has the generating function prod((1 + z^|step|) / 2).
    angles = -2j * np.pi * np.arange(size // 2 + 1) / size
    transform = np.ones(len(angles), dtype=complex)
    for step, times in Counter(map(abs, moved)).items():
        transform *= ((1 + np.exp(angles * step)) / 2) ** times
    tail = np.fft.irfft(transform, size)[sum(step for step in moved if step > 0) :].sum()
    return float(np.clip(tail, 0.5 ** len(moved), 1))


def f1_gap_p(one: Mapping[str, Counts], other: Mapping[str, Counts]) -> float:
    """The chance of a gap in F1 at least this wide, either way, between two detectors that are equally good.

    It swaps their answers within whole lineages, at random but with a fixed seed.
    """
    ours, theirs = (np.array([counts[key][:4] for key in one], dtype=float) for counts in (one, other))
    steps, times = np.unique(theirs - ours, axis=0, return_counts=True)
    swapped = np.random.default_rng(0).binomial(times, 0.5, (_SWAPS, len(times))) @ steps
    moved = np.vstack([np.zeros(4), swapped])
    first, second = (np.nan_to_num(f1(*each.T)) for each in (ours.sum(0) + moved, theirs.sum(0) - moved))
    gaps = np.abs(first - second)
    return float(np.mean(gaps >= gaps[0] - 1e-12))


def mark_regressions(found: Sequence[Change], alpha: float) -> list[Change]:
    """`found` with its regressions marked, so that noise marks any of them with a chance of at most alpha."""
    moved = [change.moved for change in found]
    level = _level(moved, alpha)
    return [
        replace(
            change,
            regressed=change.p_value <= level,
            smallest=_smallest(change, moved[:place] + moved[place + 1 :], alpha),
        )
        for place, change in enumerate(found)
    ]


def _level(moved: Sequence[int], alpha: float) -> float:
    """Each figure's share of alpha, by Tarone's form of Bonferroni's correction.

    A figure that moved in too few lineages ever to be significant takes no share.
    """
    shares = 1
    while sum(0.5**lineages <= alpha / shares for lineages in moved) > shares:
        shares += 1
    return alpha / shares


def _smallest(change: Change, others: list[int], alpha: float) -> float | None:
    """The best case: one mistake more in each of as few lineages as will do, and no other flip."""
    enough = (n for n in range(1, change.at_risk + 1) if 0.5**n <= _level([*others, n], alpha))
    lineages = next(enough, None)
    return None if lineages is None else lineages / change.cases
