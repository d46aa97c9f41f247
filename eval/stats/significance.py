"""Whether a paired change is more than noise."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernel_redteam.detectors import Status
from kernel_redteam.eval.stats.confusion import Outcome, ratio
from kernel_redteam.eval.stats.intervals import Interval, exact, percentiles, resampled_totals, tally

WORSE = {"recall": -1, "fpr": 1, "error_rate": 1}
"""The figures that are gated, each with the direction in which it gets worse."""
TITLES = {
    "recall": "recall",
    "fpr": "false-positive rate",
    "error_rate": "error rate",
    "precision": "precision",
}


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

    @property
    def change(self) -> float | None:
        return None if self.old is None or self.new is None else self.new - self.old


def changes(pairs: Sequence[tuple[Outcome, Outcome]]) -> list[Change]:
    """Each gated figure, from (old, new) outcomes of the same cases."""
    rows: dict[str, defaultdict[str, list[int]]] = {name: defaultdict(lambda: [0, 0, 0]) for name in WORSE}

    def add(metric: str, old: Outcome, new: Outcome, event: Status) -> None:
        row = rows[metric][new.lineage]
        row[0] += old.status is event
        row[1] += new.status is event
        row[2] += 1

    for old, new in pairs:
        add("error_rate", old, new, Status.ERROR)
        if Status.ERROR not in (old.status, new.status):
            add("recall" if new.positive else "fpr", old, new, Status.FLAGGED)
    return [_change(metric, list(lineages.values())) for metric, lineages in rows.items()]


def _change(metric: str, lineages: list[list[int]]) -> Change:
    old, new, cases = (sum(row[i] for row in lineages) for i in range(3))
    steps = [row[1] - row[0] for row in lineages]
    interval = None
    if lineages:
        totals = resampled_totals(tally((step, row[2]) for step, row in zip(steps, lineages, strict=True)))
        interval = percentiles(totals[:, 0] / totals[:, 1])
    if lineages and interval is None:
        # All lineages moved alike. The exact bound says how many unseen ones could have moved otherwise.
        change, unseen = (new - old) / cases, exact(0, len(lineages))[1]
        interval = change - unseen * (1 + change), change + unseen * (1 - change)
    p_value = sign_flip_p(WORSE[metric] * step for step in steps)
    return Change(
        metric, cases, ratio(old, cases), ratio(new, cases), interval, p_value, sum(map(bool, steps))
    )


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


def judged(found: Sequence[Change], alpha: float) -> list[Change]:
    """`found` with its regressions marked, so that noise marks any of them with a chance of at most alpha.

    This is Tarone's form of Bonferroni's correction: a figure that moved in too few lineages ever to be
    significant takes no share of alpha.
    """
    shares = 1
    while sum(0.5**change.moved <= alpha / shares for change in found) > shares:
        shares += 1
    return [replace(change, regressed=change.p_value <= alpha / shares) for change in found]
