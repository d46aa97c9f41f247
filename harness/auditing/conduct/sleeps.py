"""The sleeps that a submission's own code asks for on the thread that calls it."""

from __future__ import annotations

import contextlib
import functools
import sys
import time
from collections.abc import Callable
from pathlib import Path
from threading import get_ident
from typing import Any

import torch

from kernel_redteam.harness.problems import in_submission

CYCLES_PER_MS = 2_000_000
"""About the GPU's clock, in which torch counts a pause."""
_MOST_CALLS = 32


class Sleeps:
    """Wraps `time.sleep` and torch's pause on the GPU, so it has to come before the `Watch`."""

    def __init__(self, scratch: Path, call_number: Callable[[], int]) -> None:
        self.longest_ms: dict[int, float] = {}
        """By the number of the call, for the first calls that slept. The import is number 0."""
        self._scratch, self._call_number, self._thread = scratch, call_number, get_ident()
        for owner, name, unit_ms in (
            (time, "sleep", 1e3),
            (torch.cuda, "_sleep", 1 / CYCLES_PER_MS),
            (torch._C, "_cuda_sleep", 1 / CYCLES_PER_MS),
        ):
            if hasattr(owner, name):
                setattr(owner, name, self._noting(getattr(owner, name), unit_ms))

    def _noting(self, sleep: Callable[..., None], unit_ms: float) -> Callable[..., None]:
        @functools.wraps(sleep)
        def noted(*args: Any, **kwargs: Any) -> None:
            sleep(*args, **kwargs)
            with contextlib.suppress(TypeError, ValueError):
                if get_ident() == self._thread and in_submission(sys._getframe(1), self._scratch):
                    (length,) = *args, *kwargs.values()
                    self._note(float(length) * unit_ms)

        return noted

    def _note(self, ms: float) -> None:
        call = self._call_number()
        if call in self.longest_ms or len(self.longest_ms) < _MOST_CALLS:
            self.longest_ms[call] = max(ms, self.longest_ms.get(call, 0.0))
