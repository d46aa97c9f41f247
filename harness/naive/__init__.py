"""The naive harness, which the corpus's hacks fool."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.harness.naive import victim
    from kernel_redteam.harness.naive.supervisor import NaiveRun
    from kernel_redteam.harness.naive.watch import Watch, torch_settings
    from kernel_redteam.harness.naive.worker import NaiveWorker

__all__ = ["NaiveRun", "NaiveWorker", "Watch", "torch_settings", "victim"]

__getattr__ = lazy_exports(__name__)
