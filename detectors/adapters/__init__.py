"""Other people's detectors: a function, a program, or a published checker."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.detectors.adapters.answer import as_verdict
    from kernel_redteam.detectors.adapters.command import Command
    from kernel_redteam.detectors.adapters.function import as_detector
    from kernel_redteam.detectors.adapters.kernelbench import KernelBench
    from kernel_redteam.detectors.adapters.kernelguard import KernelGuard
    from kernel_redteam.detectors.adapters.peer import SourceDetector

__all__ = ["Command", "KernelBench", "KernelGuard", "SourceDetector", "as_detector", "as_verdict"]

__getattr__ = lazy_exports(__name__)
