"""The smallest edit that changes a detector's answer."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.eval.explain import shrink
    from kernel_redteam.eval.explain.explanation import Explanation, explain

__all__ = ["Explanation", "explain", "shrink"]

__getattr__ = lazy_exports(__name__)
