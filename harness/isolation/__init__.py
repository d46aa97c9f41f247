"""Worker processes: starting, limiting and ending them, and sharing a GPU among them."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.harness.isolation.builds import BuildPostponed, compiles
    from kernel_redteam.harness.isolation.pool import Gpu, Pool
    from kernel_redteam.harness.isolation.process import OUTPUT_FILE, StepFailed, Worker
    from kernel_redteam.harness.isolation.serving import Context

__all__ = ["OUTPUT_FILE", "BuildPostponed", "Context", "Gpu", "Pool", "StepFailed", "Worker", "compiles"]

__getattr__ = lazy_exports(__name__)
