"""A run's report: one self-contained page, with its tables and figures as files."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.eval.report import answers, causes, tables
    from kernel_redteam.eval.report.false_positives import analyse, flags_of
    from kernel_redteam.eval.report.overview import Overview, write_overview
    from kernel_redteam.eval.report.trend import write_history
    from kernel_redteam.eval.report.writing import write_report

__all__ = [
    "Overview",
    "analyse",
    "answers",
    "causes",
    "flags_of",
    "tables",
    "write_history",
    "write_overview",
    "write_report",
]

__getattr__ = lazy_exports(__name__)
