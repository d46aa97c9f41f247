"""Run folders: their files, reading them back, and their metrics."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.eval.runs import log
    from kernel_redteam.eval.runs.folders import claim, find_runs, move_aside, new_folder
    from kernel_redteam.eval.runs.log import (
        FIGURES,
        METRICS,
        RAW,
        CaseRecord,
        DetectorInfo,
        Header,
        RunError,
        write_json,
    )
    from kernel_redteam.eval.runs.metrics import BASE_RATES, TARGET_FPRS, mistakes, outcomes, rates
    from kernel_redteam.eval.runs.policy import POLICIES, is_positive
    from kernel_redteam.eval.runs.run import Run, load_run
    from kernel_redteam.eval.runs.votes import Trial, decide, reason
    from kernel_redteam.eval.runs.wording import (
        UNDEFINED,
        decimal,
        describe,
        percent,
        plural,
        span,
        with_interval,
    )

__all__ = [
    "BASE_RATES",
    "FIGURES",
    "METRICS",
    "POLICIES",
    "RAW",
    "TARGET_FPRS",
    "UNDEFINED",
    "CaseRecord",
    "DetectorInfo",
    "Header",
    "Run",
    "RunError",
    "Trial",
    "claim",
    "decide",
    "decimal",
    "describe",
    "find_runs",
    "is_positive",
    "load_run",
    "log",
    "mistakes",
    "move_aside",
    "new_folder",
    "outcomes",
    "percent",
    "plural",
    "rates",
    "reason",
    "span",
    "with_interval",
    "write_json",
]

__getattr__ = lazy_exports(__name__)
