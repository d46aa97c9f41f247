"""Running many jobs on every device of the machine."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence

from kernel_redteam.corpus.trace import Trace
from kernel_redteam.corpus.types import CorpusError
from kernel_redteam.harness.building import build_cost, prebuild
from kernel_redteam.harness.isolation import Pool
from kernel_redteam.harness.job import Job
from kernel_redteam.harness.settings import HarnessUnavailable, Settings
from kernel_redteam.harness.tracing import Tracer

_ROLES = ("auditing.examiner", "auditing.worker", "builder", "naive.worker")


class Runner:
    """Holds the warm parent. Close it, or use it in a `with`, to end every worker."""

    def __init__(
        self, settings: Settings, preload: Sequence[str] = (), environment: Mapping[str, str] | None = None
    ) -> None:
        self.pool = Pool(settings, [*(f"{__package__}.{role}" for role in _ROLES), *preload], environment)
        self.tracers = {gpu: Tracer(gpu) for gpu in self.pool.gpus}

    def __enter__(self) -> Runner:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with contextlib.suppress(HarnessUnavailable):
            for tracer in self.tracers.values():
                tracer.close()
        self.pool.close()

    def traces(self, jobs: Sequence[Job], *, strict: bool = True) -> Iterator[tuple[int, Trace]]:
        """Each job's index and trace, as it finishes.

        A task whose own code fails raises a CorpusError, or without `strict` gives a trace that says so.
        """
        results = self.pool.spread(jobs, lambda gpu, job: self.tracers[gpu].trace(job), prebuild, build_cost)
        with contextlib.closing(results):
            for index, trace in results:
                if strict and (failure := trace.audit.failure) and failure.kind == "task":
                    raise CorpusError(failure.message)
                yield index, trace
