"""Submissions on their way to a verdict: each gets its outcome, in order, and copies share one request."""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future

from kernel_redteam.detectors.base import DetectorStopped
from kernel_redteam.detectors.judges.live import Calls
from kernel_redteam.detectors.judges.providers import Outcome, Request

_LOOKAHEAD = 64
"""Submissions read ahead per call in flight, so that one slow reply doesn't leave the others idle."""


@dataclasses.dataclass(slots=True)
class Job:
    """One submission. It has a request if it had no outcome to begin with."""

    request: Request | None = None
    outcome: Outcome | None = None
    cached: bool = False
    line_count: int = 0
    has_trace: bool = False


def answer_live(jobs: Iterable[Job], calls: Calls) -> Iterator[Job]:
    window: deque[tuple[Job, Future[Outcome] | None]] = deque()
    asked: dict[str, Future[Outcome]] = {}

    def finish() -> Job:
        job, future = window.popleft()
        if future and job.request:
            asked.pop(job.request.key, None)
            job.outcome = future.result()
        return job

    most, stopped = _LOOKAHEAD * calls.concurrency, False
    try:
        for job in jobs:
            if job.request:
                job.cached = job.request.key in asked
                if not job.cached:
                    asked[job.request.key] = calls.submit(job.request)
            window.append((job, asked[job.request.key] if job.request else None))
            while window and (len(window) > most or window[0][1] is None or window[0][1].done()):
                yield finish()
        while window:
            yield finish()
    except DetectorStopped:
        stopped = True
        raise
    finally:
        calls.close(wait=stopped)  # calls in flight are paid for, so let them reach the cache


def answer_together(
    lazy_jobs: Iterable[Job], answer: Callable[[Iterable[Request]], dict[str, Outcome]]
) -> Iterator[Job]:
    """All at once, as a batch or a file takes them."""
    jobs = list(lazy_jobs)
    requests: dict[str, Request] = {}
    for job in jobs:
        if job.request:
            job.cached = job.request.key in requests
            requests[job.request.key] = job.request
    outcomes = answer(requests.values())
    for job in jobs:
        if job.request:
            job.outcome = outcomes[job.request.key]
        yield job
