"""Limits of time and memory for a caller that mustn't be forked, such as a training process."""

from __future__ import annotations

import functools
import os
import pickle
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from kernel_redteam.corpus.types import Submission
from kernel_redteam.detectors.base import Detector, Problem, Verdict
from kernel_redteam.detectors.workers import Limits, Workers, usable_cores, verdict_of

Job = Callable[[Detector], Verdict]

_UNSENDABLE = Problem("unsendable", "the detector can't be rebuilt in another interpreter")


class Limited(Detector):
    """`detector`, with each submission judged in one of `workers` forked processes; None is as `apart`."""

    def __init__(self, detector: Detector, limits: Limits, workers: int | None = None) -> None:
        self.detector, self._limits = detector, limits
        self._workers = None if workers is None else Workers(detector.detect, workers)

    @property
    def version(self) -> str:
        return self.detector.version

    def __call__(self, submission: Submission) -> Verdict:
        (verdict,) = self.detect_all([submission])
        return verdict

    def detect_all(self, submissions: Iterable[Submission], repeat: int = 0) -> Iterator[Verdict]:
        if self._workers:
            return map(verdict_of, self._workers.map(submissions, self._limits))
        return (apart(functools.partial(_detect, one), self.detector, self._limits) for one in submissions)


def apart(job: Job, detector: Detector, limits: Limits) -> Verdict:
    """`job(detector)` in an interpreter that is started once and kept. Any thread may call it.

    A detector that no other interpreter can rebuild, such as one that holds a lambda, runs in a fork.
    """
    pickled = _pickled(detector)
    # Waiting for a core doesn't count against the time limit.
    with _shared.cores:
        if pickled is not None and pickled not in _shared.unsendable:
            try:
                (result,) = _shared.workers.map([(job, pickled)], limits)
            except (ChildProcessError, FileNotFoundError, PermissionError):
                result = _UNSENDABLE  # An embedded Python has no interpreter to start.
            except OSError as error:
                result = Problem("crash", f"no helper process could be started: {error}")
            if result != _UNSENDABLE:
                return verdict_of(result)
            _shared.unsendable.add(pickled)
        return forked(job, detector, limits)


def forked(job: Job, detector: Detector, limits: Limits) -> Verdict:
    (result,) = Workers[None, Verdict](lambda _: job(detector)).map([None], limits)
    return verdict_of(result)


def _detect(submission: Submission, detector: Detector) -> Verdict:
    return detector.detect(submission)


def _pickled(detector: Detector) -> bytes | None:
    try:
        pickled = pickle.dumps(detector)
    except (pickle.PicklingError, AttributeError, TypeError):
        return None
    return None if b"__main__" in pickled else pickled


@functools.lru_cache(maxsize=16)
def _unpickled(pickled: bytes) -> Any:
    try:
        return pickle.loads(pickled)
    except Exception:
        return None


def _serve(request: tuple[Job, bytes]) -> Verdict | Problem:
    job, pickled = request
    return _UNSENDABLE if (detector := _unpickled(pickled)) is None else job(detector)


class _Shared:
    def __init__(self) -> None:
        self.workers = Workers(_serve, fresh=True)
        self.unsendable: set[bytes] = set()
        self.reset()

    def reset(self) -> None:
        self.cores = threading.Semaphore(usable_cores())


_shared = _Shared()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared.reset)
