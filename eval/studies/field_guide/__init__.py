"""The field guide's ten cheats and ten defences."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.eval.studies.field_guide.measuring import claims, measure
    from kernel_redteam.eval.studies.field_guide.page import noise, sections, together

__all__ = ["claims", "measure", "noise", "sections", "together"]

__getattr__ = lazy_exports(__name__)
