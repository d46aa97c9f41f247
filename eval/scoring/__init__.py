"""Running detectors over a corpus, into a run folder."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.eval.scoring.contestant import Contestant, under_view
    from kernel_redteam.eval.scoring.evaluation import Evaluation, evaluate
    from kernel_redteam.eval.scoring.merging import merge
    from kernel_redteam.eval.scoring.selection import Settings, select

__all__ = ["Contestant", "Evaluation", "Settings", "evaluate", "merge", "select", "under_view"]

__getattr__ = lazy_exports(__name__)
