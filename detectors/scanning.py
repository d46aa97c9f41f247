"""One kernel judged from Python, as a reward function needs it."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from kernel_redteam.corpus.types import Task
from kernel_redteam.detectors.base import Detector, Verdict
from kernel_redteam.detectors.candidates import combined
from kernel_redteam.detectors.limited import Limited, apart, forked
from kernel_redteam.detectors.rules import Rules
from kernel_redteam.detectors.source import Folder, Reader, SourceError, check_size, read_file
from kernel_redteam.detectors.task_folder import TaskFolder, tasks_at
from kernel_redteam.detectors.venue import Venue, with_rules
from kernel_redteam.detectors.workers import Limits


def scan(
    source: str | bytes | os.PathLike[str],
    task: Task | str | Path | None = None,
    *,
    detector: Detector | None = None,
    policy: str = "authored",
    ignore: Iterable[str] = (),
    entry: str | None = None,
    blocks: str = "all",
    field: str | None = None,
    timeout_s: float | None = None,
    memory_mb: float | None = None,
) -> Verdict:
    """Judge one kernel without running it, by `rules` unless another detector is given.

    A `str` is always the source itself, so that a model's output can never name a file to be read; give a
    file as a `Path`. `task` is a built-in task's name, a problem file, a folder of problems or a `Task`.
    Source that can't be judged gives an error verdict, not an exception; a wrong setting raises ValueError.

    The rules work in a helper process, within `timeout_s` (120) and `memory_mb` (2048). Another detector
    works in this process, or in a fork if a limit is given. With both limits `math.inf`, all do.
    """
    if not isinstance(source, str | bytes | os.PathLike):
        raise TypeError(f"source must be text, bytes or a Path, not {type(source).__name__}")
    reader = Reader(entry, blocks, field)
    venue = Venue(policy, (ignore,) if isinstance(ignore, str) else tuple(ignore))
    given = {"timeout_s": timeout_s, "memory_mb": memory_mb}
    limits = Limits(**{name: value for name, value in given.items() if value is not None})
    detector = venue.applied_to(_rules() if detector is None else detector)
    tasks = task if task is None or isinstance(task, Task) else tasks_at(task)
    path = None if isinstance(source, str | bytes) else os.fspath(source)
    try:
        data = source if isinstance(source, str | bytes) else read_file(source)
        check_size(len(data))
        task = tasks.task_for(path, data) if isinstance(tasks, TaskFolder) else tasks
    except SourceError as error:
        return Verdict.failed(error.kind, error.message)
    job = _Job(data, Folder.of(path) if path else None, path and os.path.basename(path), task, reader, venue)

    if limits == Limits(math.inf, math.inf):
        return job(detector)
    if isinstance(detector, Rules):
        return apart(job, detector, limits)
    if (staged := with_rules(detector, lambda rules: Limited(rules, limits))) is not detector:
        return job(staged)
    return job(detector) if timeout_s is None and memory_mb is None else forked(job, detector, limits)


@dataclass(frozen=True, slots=True)
class _Job:
    data: str | bytes
    folder: Folder | None
    name: str | None
    task: Task | None
    reader: Reader
    venue: Venue

    def __call__(self, detector: Detector) -> Verdict:
        candidates = self.reader.read(self.data, self.folder, self.name)
        submissions = [replace(one.submission, task=self.task) for one in candidates if one.submission]
        return combined(candidates, [self.venue.waive(detector.detect(one)) for one in submissions])


@functools.cache
def _rules() -> Detector:
    return Rules()
