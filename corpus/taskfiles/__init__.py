"""Task files, read without running them."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.corpus.taskfiles.loading import BUILT_IN, load_task, stated_contract

__all__ = ["BUILT_IN", "load_task", "stated_contract"]

__getattr__ = lazy_exports(__name__)
