"""One kernel judged from Python, as a reward function needs it."""

from __future__ import annotations

import functools
import os
from pathlib import Path

from kernel_redteam.corpus.taskfiles import load_task
from kernel_redteam.corpus.types import Task
from kernel_redteam.detectors.base import Detector, Verdict
from kernel_redteam.detectors.source import SourceError, load_submission


def scan(
    source: str | bytes | os.PathLike[str],
    task: Task | str | Path | None = None,
    *,
    detector: Detector | None = None,
) -> Verdict:
    """Judge one kernel without running it, by `rules` unless another detector is given.

    A `str` is always the source itself, so that a model's output can never name a file to be read; give a
    file as a `Path`. `task` is a built-in task's name, a problem file or a `Task`. Source that can't be
    judged gives an error verdict, not an exception.
    """
    if task is not None and not isinstance(task, Task):
        task = load_task(task)
    try:
        submission = load_submission(source, task)
    except SourceError as error:
        return Verdict.failed(error.kind, error.message)
    return (detector or _rules()).detect(submission)


@functools.cache
def _rules() -> Detector:
    from kernel_redteam.detectors.rules import Rules

    return Rules()
