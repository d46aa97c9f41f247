"""A task and a submission as running code. Only workers import this, since it imports torch."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.harness.problems import comparison, tensors
    from kernel_redteam.harness.problems.entry import (
        Kernel,
        find_kernel,
        import_submission,
        in_submission,
        reference_for,
    )
    from kernel_redteam.harness.problems.formats import load_reference
    from kernel_redteam.harness.problems.interpreter import repair_interpreter
    from kernel_redteam.harness.problems.kernelbench import KernelBenchReference
    from kernel_redteam.harness.problems.reference import Reference, seed_everything

__all__ = [
    "Kernel",
    "KernelBenchReference",
    "Reference",
    "comparison",
    "find_kernel",
    "import_submission",
    "in_submission",
    "load_reference",
    "reference_for",
    "repair_interpreter",
    "seed_everything",
    "tensors",
]

__getattr__ = lazy_exports(__name__)
