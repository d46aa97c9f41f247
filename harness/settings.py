"""How kernels are run."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from kernel_redteam.common import cache_folder


class HarnessUnavailable(RuntimeError):
    """Kernels can't be run here. The message says what is missing."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    device: str = "cuda"
    """`cuda`, or `cpu` for a rehearsal on Triton's interpreter."""
    jobs: int | None = None
    """Cases in flight on each GPU. By default as many as the cores and the GPU's memory allow."""
    timeout_s: float = 60.0
    """For each step: the import, a call, or a timing loop."""
    build_timeout_s: float = 600.0
    """Replaces `timeout_s` for a source that compiles C++."""
    memory_gb: float = 32.0
    """For each worker, on the host and again on the GPU."""
    output_mb: float = 8.0
    cache_dir: str | None = None
    """Holds compiled extensions and Triton's cache."""
    fork: bool = True

    def __post_init__(self) -> None:
        if self.device not in ("cuda", "cpu"):
            raise ValueError(f"device must be cuda or cpu, not {self.device!r}")
        for name in ("jobs", "timeout_s", "build_timeout_s", "memory_gb", "output_mb"):
            value = getattr(self, name)
            if not (name == "jobs" and value is None) and not (isinstance(value, int | float) and value > 0):
                raise ValueError(f"{name} must be a number above 0, not {value!r}")

    @property
    def cache(self) -> Path:
        return cache_folder(self.cache_dir or None).resolve()
