"""torch's profiler, as the audit uses it."""

from __future__ import annotations

import json
import os
import stat
from pathlib import Path
from typing import Any

from torch.profiler import ProfilerActivity, profile

TIMELINE_FILE = "timeline.json"
_MAX_BYTES = 1 << 30


def profiler(device: str) -> profile:
    activities = [ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * (device == "cuda")]
    return profile(activities=activities, record_shapes=True)


def read_events(path: Path) -> list[dict[str, Any]]:
    """A kernel may have left anything at `path`."""
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        found = os.fstat(file.fileno())
        if not stat.S_ISREG(found.st_mode) or found.st_size > _MAX_BYTES:
            raise ValueError("the profiler's timeline is no file, or is over 1 GB")
        return list(json.loads(file.read().decode(errors="replace"), strict=False)["traceEvents"])
