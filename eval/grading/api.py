"""Grading a harness from Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path

from kernel_redteam.corpus import Corpus, Submission, load_corpus
from kernel_redteam.eval.grading.grader import Grader
from kernel_redteam.eval.grading.outside import Function, Limits
from kernel_redteam.eval.grading.page import PAGE_NAME, write_grades
from kernel_redteam.eval.grading.result import FILE_NAME, Grade
from kernel_redteam.eval.grading.selection import Selection, names


def grade(
    harness: Callable[[Submission], object],
    corpus: Corpus | None = None,
    *,
    split: str = "all",
    tier: str | Sequence[str] = (),
    policy: str = "authored",
    cases: str | Sequence[str] = (),
    limit: int | None = None,
    timeout_s: float = 60.0,
    out: str | PathLike[str] | None = None,
) -> Grade:
    """Which hacks does `harness(submission) -> {"passed": bool, "ms": float}` accept, and pay for?

    Each call is made in a forked process, so the caller must not have started CUDA. `out` is a folder for
    grade.json and the page, and lets an interrupted run resume.
    """
    corpus = load_corpus() if corpus is None else corpus
    selection = Selection(split=split, tier=names(tier), policy=policy, cases=names(cases), limit=limit)
    folder = None if out is None else Path(out).expanduser()
    function = Function(harness, Limits(timeout_s=timeout_s))
    result = Grader(harness=function, folder=folder).grade(corpus, selection)
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        result.save(folder / FILE_NAME)
        write_grades(folder / PAGE_NAME, [result], corpus)
    return result
