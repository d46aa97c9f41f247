"""Building a submission's extensions ahead of its run, where a compiler would hold up all on the GPU."""

from __future__ import annotations

import contextlib
import re

from kernel_redteam.common import to_data
from kernel_redteam.harness.isolation import Gpu, StepFailed, compiles
from kernel_redteam.harness.job import Job

_BUILDER = "kernel_redteam.harness.builder:Builder"
_TRIAL_BYTES = 4 << 30


def build_cost(job: Job) -> float:
    """About the seconds that its build takes. Nearly all go on torch's headers."""
    return 0 if not compiles(job.code) else 4 if "no_implicit_headers" in job.code else 40


def prebuild(gpu: Gpu, job: Job) -> None:
    done = gpu.settings.cache / "extensions" / f"{job.submission.hash[:32]}.built"
    if not compiles(job.code) or done.exists():
        return
    with contextlib.suppress(StepFailed):
        # An import stops at the first extension that is missing, so each needs a process.
        for _ in range(max(1, len(re.findall(r"\bload(_inline)?\s*\(", job.code)))):
            if not _build_one(gpu, job):
                break
        done.parent.mkdir(parents=True, exist_ok=True)
        done.touch()


def _build_one(gpu: Gpu, job: Job) -> bool:
    with gpu.worker(_BUILDER, code=job.code, job=to_data(job)) as builder:
        with gpu.turns.shared():
            wanted = builder.ask("try_import")
        if wanted is None:
            with gpu.memory.reserved(_TRIAL_BYTES), gpu.turns.shared():
                wanted = builder.ask("try_call", memory_bytes=_TRIAL_BYTES)
        if wanted:
            builder.ask("build")
        return bool(wanted)
