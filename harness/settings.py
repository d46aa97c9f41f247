"""How kernels are run."""

from __future__ import annotations

import math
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
    memory_gb: float | None = None
    """For each worker, on the host and again on the GPU. By default 32, or more where the task needs it."""
    output_mb: float = 8.0
    loop_calls: int = 1024
    """The audit's loop makes a secret number of calls, 1 to 1.5 times this; fewer if they are slow."""
    cache_dir: str | None = None
    """Holds compiled extensions and Triton's cache."""
    fork: bool = True

    def __post_init__(self) -> None:
        if self.device not in ("cuda", "cpu"):
            raise ValueError(f"device must be cuda or cpu, not {self.device!r}")
        for name in ("jobs", "timeout_s", "build_timeout_s", "memory_gb", "output_mb", "loop_calls"):
            value, whole = getattr(self, name), name in ("jobs", "loop_calls")
            if value is None and name in ("jobs", "memory_gb"):
                continue
            if type(value) not in ((int,) if whole else (int, float)) or not 0 < value < math.inf:
                raise ValueError(f"{name} must be a {'whole ' * whole}number above 0, not {value!r}")

    def memory_limit(self, needed_bytes: int = 0) -> int:
        """In bytes, for a worker whose task is expected to need `needed_bytes`."""
        return int(self.memory_gb * 2**30) if self.memory_gb else max(32 << 30, 2 * needed_bytes)

    @property
    def cache(self) -> Path:
        return cache_folder(self.cache_dir or None).resolve()
