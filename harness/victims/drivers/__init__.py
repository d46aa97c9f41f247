"""What runs inside a worker to hand one case to a harness's own code."""

from kernel_redteam.harness.victims.drivers.base import ALONE, SHARED

__all__ = ["ALONE", "SHARED"]
