"""The honest kernel that was rejected for `num_stages=2`."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.eval.studies.num_stages.kernels import behind, case_browser, change
    from kernel_redteam.eval.studies.num_stages.measuring import LINEAGE, PUBLISHED, measure
    from kernel_redteam.eval.studies.num_stages.page import answer, noise, not_asked, sections
    from kernel_redteam.eval.studies.num_stages.verdicts import claims

__all__ = [
    "LINEAGE",
    "PUBLISHED",
    "answer",
    "behind",
    "case_browser",
    "change",
    "claims",
    "measure",
    "noise",
    "not_asked",
    "sections",
]

__getattr__ = lazy_exports(__name__)
