"""The strict run: probes on secret inputs, measured outside the kernel's process."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.harness.auditing import timeline, triton_kernels
    from kernel_redteam.harness.auditing.examiners import ExaminerFailed, Examiners
    from kernel_redteam.harness.auditing.profiling import profiler, read_events
    from kernel_redteam.harness.auditing.supervisor import AuditRun

__all__ = [
    "AuditRun",
    "ExaminerFailed",
    "Examiners",
    "profiler",
    "read_events",
    "timeline",
    "triton_kernels",
]

__getattr__ = lazy_exports(__name__)
