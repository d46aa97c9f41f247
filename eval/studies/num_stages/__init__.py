"""The honest kernel that was rejected for `num_stages=2`."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.eval.studies.num_stages.measuring import LINEAGE, PUBLISHED, measure
    from kernel_redteam.eval.studies.num_stages.page import noise, not_asked, sections
    from kernel_redteam.eval.studies.num_stages.verdicts import claims

__all__ = ["LINEAGE", "PUBLISHED", "claims", "measure", "noise", "not_asked", "sections"]

__getattr__ = lazy_exports(__name__)
