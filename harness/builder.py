"""The worker that finds out which extensions a submission asks for, and builds them with the GPU idle."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from typing import Any

from kernel_redteam.common import from_data
from kernel_redteam.harness.isolation import BuildPostponed, Context
from kernel_redteam.harness.job import Job
from kernel_redteam.harness.problems import find_kernel, import_submission, reference_for, tensors


class Builder:
    """Each public method is one request from the supervisor."""

    def __init__(self, context: Context, job: dict[str, Any]) -> None:
        self.context, self.job = context, from_data(Job, job)
        self.wanted: list[Callable[[], Any]] = []
        self.cache = context.cache_builds(self.job.submission.hash, has_companions=bool(self.job.companions))
        self.cache.postponed = self.wanted
        self.reference = reference_for(self.job, context.device, context.scratch, None)

    def try_import(self) -> bool | None:
        """Whether a build is wanted. None if the import asks for no extension at all."""
        with contextlib.suppress(BuildPostponed):
            self.module = import_submission(self.job.submission, self.context.scratch)
        return bool(self.wanted) if self.cache.requests else None

    def try_call(self, memory_bytes: int) -> bool:
        """Some build in their constructor, or at the first call."""
        self.context.limit_gpu_memory(memory_bytes)
        reference = self.reference
        reference.weights_on_device = True
        with contextlib.suppress(BuildPostponed):
            inputs = reference.inputs(0)
            outputs = tensors.outputs_of(reference.result(reference.build()(*inputs), inputs))
            kernel = find_kernel(self.module, self.job.entry, reference, len(inputs), len(outputs))
            kernel.output_spec = [(tuple(tensor.shape), tensor.dtype) for tensor in outputs]
            kernel(*inputs)
        return bool(self.wanted)

    def build(self) -> None:
        os.nice(10)  # others are being timed meanwhile
        for build in self.wanted:
            build()
