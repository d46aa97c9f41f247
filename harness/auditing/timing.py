"""Device time, taken so that it repeats: each call queues up behind a pause and a flush of the L2 cache.

The pause lets the host finish launching before the first event fires, so only the GPU's work is timed.
"""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter

import torch
from torch import Event, empty

from kernel_redteam.harness.auditing.conduct import CYCLES_PER_MS

_PAUSE_CYCLES = 3_000_000
_LONGEST_PAUSE_MS = 20
_FLUSH_BYTES = 256 << 20


def device_and_host_ms(
    call: Callable[[], object], repeats: int, spin: Callable[[int], None], sync: Callable[[], None]
) -> list[tuple[float, float]]:
    """For each repeat, the time that the GPU took, and the time that the host took to ask for it."""
    flush, cycles = empty(_FLUSH_BYTES, dtype=torch.uint8, device="cuda"), _PAUSE_CYCLES
    samples: list[tuple[float, float]] = []
    for _ in range(repeats + 1):
        start, end = (Event("cuda", enable_timing=True) for _ in range(2))
        spin(cycles)
        flush.zero_()
        start.record()
        began = perf_counter()
        call()
        host_ms = (perf_counter() - began) * 1e3
        end.record()
        sync()
        if not samples:  # the first call only shows how long the pause has to be
            cycles = max(cycles, int(min(1.5 * host_ms, _LONGEST_PAUSE_MS) * CYCLES_PER_MS))
        samples.append((start.elapsed_time(end), host_ms))
    return samples[1:]
