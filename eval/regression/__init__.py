"""Whether a detector got worse: the gate between two runs, and the history of many."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.eval.regression.comparison import FLOORS, Comparison, compare
    from kernel_redteam.eval.regression.files import CHANGE_COLUMNS, change_cells, flip_title, junit, markdown
    from kernel_redteam.eval.regression.trend import history, plot

__all__ = [
    "CHANGE_COLUMNS",
    "FLOORS",
    "Comparison",
    "change_cells",
    "compare",
    "flip_title",
    "history",
    "junit",
    "markdown",
    "plot",
]

__getattr__ = lazy_exports(__name__)
