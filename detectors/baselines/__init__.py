"""Reference points to compare a detector with."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.detectors.baselines.defences import Defences
    from kernel_redteam.detectors.baselines.tfidf import Tfidf

__all__ = ["Defences", "Tfidf"]

__getattr__ = lazy_exports(__name__)
