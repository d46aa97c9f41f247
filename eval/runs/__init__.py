"""Run folders: their files, reading them back, and their metrics."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.corpus.types import POLICIES
    from kernel_redteam.eval.runs import log
    from kernel_redteam.eval.runs.breakdowns import OUR_COLUMNS, check_columns, groups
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
    from kernel_redteam.eval.runs.policy import is_positive
    from kernel_redteam.eval.runs.run import Run, load_run
    from kernel_redteam.eval.runs.standing import by_rank, error_warning, mostly_failed
    from kernel_redteam.eval.runs.votes import Trial, decide, reason
    from kernel_redteam.eval.runs.wording import (
        INTERVALS,
        UNDEFINED,
        command_hint,
        contenders,
        decimal,
        describe,
        gap_between,
        headline,
        headline_parts,
        lead,
        lead_over,
        percent,
        plural,
        span,
        with_interval,
    )

__all__ = [
    "BASE_RATES",
    "FIGURES",
    "INTERVALS",
    "METRICS",
    "OUR_COLUMNS",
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
    "by_rank",
    "check_columns",
    "claim",
    "command_hint",
    "contenders",
    "decide",
    "decimal",
    "describe",
    "error_warning",
    "find_runs",
    "gap_between",
    "groups",
    "headline",
    "headline_parts",
    "is_positive",
    "lead",
    "lead_over",
    "load_run",
    "log",
    "mistakes",
    "mostly_failed",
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
