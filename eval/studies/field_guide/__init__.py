"""The field guide's ten cheats and ten defences."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.eval.studies.field_guide.browser import case_browser
    from kernel_redteam.eval.studies.field_guide.harnesses import current_rows
    from kernel_redteam.eval.studies.field_guide.measuring import defences, measure, members
    from kernel_redteam.eval.studies.field_guide.page import Page, noise
    from kernel_redteam.eval.studies.field_guide.verdicts import claims

__all__ = ["Page", "case_browser", "claims", "current_rows", "defences", "measure", "members", "noise"]

__getattr__ = lazy_exports(__name__)
