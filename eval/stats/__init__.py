"""Rates, intervals, curves and tests of significance."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.eval.stats.confusion import (
        RATES,
        Counts,
        Outcome,
        count,
        figures,
        precision_at,
        ratio,
        score_intervals,
        total,
        with_errors,
    )
    from kernel_redteam.eval.stats.curves import ranking, ranking_intervals, score_levels, threshold_at
    from kernel_redteam.eval.stats.intervals import Interval, exact, ratio_interval
    from kernel_redteam.eval.stats.significance import (
        TITLES,
        WORSE,
        Change,
        changes,
        f1_gap_p,
        mark_regressions,
    )

__all__ = [
    "RATES",
    "TITLES",
    "WORSE",
    "Change",
    "Counts",
    "Interval",
    "Outcome",
    "changes",
    "count",
    "exact",
    "f1_gap_p",
    "figures",
    "mark_regressions",
    "precision_at",
    "ranking",
    "ranking_intervals",
    "ratio",
    "ratio_interval",
    "score_intervals",
    "score_levels",
    "threshold_at",
    "total",
    "with_errors",
]

__getattr__ = lazy_exports(__name__)
