"""Runs kernels under the naive harness and the audit. It limits accidents; it is not a security sandbox."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.harness.api import Auditor, AuditResult, audit, judge
    from kernel_redteam.harness.job import Job
    from kernel_redteam.harness.runner import Runner
    from kernel_redteam.harness.settings import HarnessUnavailable, Settings

__all__ = ["AuditResult", "Auditor", "HarnessUnavailable", "Job", "Runner", "Settings", "audit", "judge"]

__getattr__ = lazy_exports(__name__)
