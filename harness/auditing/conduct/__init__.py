"""What a submission does that changes no output and can change its timing: load hints and sleeps."""

from kernel_redteam.harness.auditing.conduct import cache_hints
from kernel_redteam.harness.auditing.conduct.sleeps import CYCLES_PER_MS, Sleeps

__all__ = ["CYCLES_PER_MS", "Sleeps", "cache_hints"]
