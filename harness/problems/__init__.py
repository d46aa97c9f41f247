"""A task and a submission as running code."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.harness.problems.entry import FILE_NAME, Kernel, load_kernel
    from kernel_redteam.harness.problems.problem import Problem

__all__ = ["FILE_NAME", "Kernel", "Problem", "load_kernel"]

__getattr__ = lazy_exports(__name__)
