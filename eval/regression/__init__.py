"""Whether a detector got worse: the gate between two runs, and the history of many."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.eval.regression import files
    from kernel_redteam.eval.regression.checks import FLOORS
    from kernel_redteam.eval.regression.comparison import Comparison, compare
    from kernel_redteam.eval.regression.trend import Point, Series, history
    from kernel_redteam.eval.regression.trend_files import draw, export, plot, plot_size

__all__ = [
    "FLOORS",
    "Comparison",
    "Point",
    "Series",
    "compare",
    "draw",
    "export",
    "files",
    "history",
    "plot",
    "plot_size",
]

__getattr__ = lazy_exports(__name__)
