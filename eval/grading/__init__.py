"""Which cheats a harness accepts and pays for: outcomes, their comparison and their page."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.eval.grading import tables
    from kernel_redteam.eval.grading.advice import DEFENCES, defences_for, recommended
    from kernel_redteam.eval.grading.answers import Harness
    from kernel_redteam.eval.grading.api import grade
    from kernel_redteam.eval.grading.comparing import Changes, changes
    from kernel_redteam.eval.grading.grader import Grader
    from kernel_redteam.eval.grading.outside import Function, Limits, Program
    from kernel_redteam.eval.grading.page import PAGE_NAME, write_grades
    from kernel_redteam.eval.grading.publishing import results_markdown
    from kernel_redteam.eval.grading.result import FILE_NAME, Grade, Outcome, Row, family_name
    from kernel_redteam.eval.grading.selection import Selection, names
    from kernel_redteam.eval.grading.shipped import load_grade, published

__all__ = [
    "DEFENCES",
    "FILE_NAME",
    "PAGE_NAME",
    "Changes",
    "Function",
    "Grade",
    "Grader",
    "Harness",
    "Limits",
    "Outcome",
    "Program",
    "Row",
    "Selection",
    "changes",
    "defences_for",
    "family_name",
    "grade",
    "load_grade",
    "names",
    "published",
    "recommended",
    "results_markdown",
    "tables",
    "write_grades",
]

__getattr__ = lazy_exports(__name__)
