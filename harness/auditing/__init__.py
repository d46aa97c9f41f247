"""The strict run: probes on secret inputs, measured outside the kernel's process."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.harness.auditing.supervisor import AuditRun
    from kernel_redteam.harness.auditing.worker import AuditWorker

__all__ = ["AuditRun", "AuditWorker"]

__getattr__ = lazy_exports(__name__)
