"""Scoring detectors, grading harnesses, and reading the results."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.eval.grading import Grade, grade, load_grade
    from kernel_redteam.eval.regression import Comparison, compare
    from kernel_redteam.eval.runs import Run, RunError, load_run
    from kernel_redteam.eval.scoring import evaluate

__all__ = ["Comparison", "Grade", "Run", "RunError", "compare", "evaluate", "grade", "load_grade", "load_run"]

# Imported on first use: NumPy and SciPy would slow the start of every command.
__getattr__ = lazy_exports(__name__)
