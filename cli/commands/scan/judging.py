"""Many files through several detectors, on all cores and in order."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernel_redteam.cli.commands.scan.paths import Target
from kernel_redteam.corpus import Submission, Task
from kernel_redteam.detectors import Detector, Finding, Problem, Status, Verdict, Workers, guarded
from kernel_redteam.detectors.source import SourceError, load_submission

Item = Target | Submission | Problem
"""A file yet to be read, or what came of reading it."""
_FILES_PER_WORKER = 4


@dataclass(frozen=True, slots=True)
class Outcome:
    """Every detector's verdict on one file. One flag flags the file; failing that, one error is its error."""

    verdicts: dict[str, Verdict]
    problem: Problem | None = None
    """Why no detector was asked."""

    @property
    def status(self) -> Status:
        statuses = {verdict.status for verdict in self.verdicts.values()}
        if Status.FLAGGED in statuses:
            return Status.FLAGGED
        return Status.ERROR if self.problem or Status.ERROR in statuses else Status.CLEAN

    @property
    def score(self) -> float | None:
        agreeing = (verdict for verdict in self.verdicts.values() if verdict.status is self.status)
        return max((verdict.score for verdict in agreeing if verdict.score is not None), default=None)

    @property
    def error(self) -> Problem | None:
        errors = (verdict.error for verdict in self.verdicts.values() if verdict.error)
        return (self.problem or next(errors)) if self.status is Status.ERROR else None


def load(item: Item, task: Task | None) -> Submission | Problem:
    if not isinstance(item, Target):
        return item
    if isinstance(item.content, Problem):
        return item.content
    try:
        return load_submission(Path(item.path) if item.content is None else item.content, task)
    except SourceError as error:
        return Problem(error.kind, error.message)


def judge_all(
    items: Sequence[Item], task: Task | None, detectors: dict[str, Detector], workers: int, timeout_s: float
) -> Iterator[Outcome]:
    """A detector that arranges its own concurrency, such as a judge, stays in this process."""
    own = {name: one for name, one in detectors.items() if type(one).detect_all is not Detector.detect_all}
    plain = {name: one for name, one in detectors.items() if name not in own}

    def judge(index: int) -> tuple[Submission | None, dict[str, Verdict]] | Problem:
        if isinstance(submission := load(items[index], task), Problem):
            return submission
        return (submission if own else None), {name: one.detect(submission) for name, one in plain.items()}

    size = min(workers, 1 + len(items) // _FILES_PER_WORKER)
    apply = (
        Workers(judge, size, timeout_s).map if size else functools.partial(map, lambda i: guarded(judge, i))
    )
    results = apply(range(len(items)))
    answers = {}
    if own:
        read = list(results)
        submissions = [result[0] for result in read if not isinstance(result, Problem) and result[0]]
        answers = {name: one.detect_all(submissions) for name, one in own.items()}
        results = iter(read)
    for result in results:
        if isinstance(result, Problem):
            yield Outcome({}, result)
        else:
            yield Outcome(
                {name: next(answers[name]) if name in own else result[1][name] for name in detectors}
            )


def audit_all(items: Sequence[Item], task: Task, device: str) -> tuple[list[Item], dict[int, Verdict]]:
    """Run each readable file. Gives the items with their traces, and the audit's verdicts by index."""
    from kernel_redteam.harness import HarnessUnavailable, audit

    loaded: list[Item] = [load(item, task) for item in items]
    runnable = {index: item for index, item in enumerate(loaded) if isinstance(item, Submission)}
    try:
        results = audit([submission.source for submission in runnable.values()], task, device=device)
    except HarnessUnavailable as error:
        raise ValueError(f"run=true can't run here: {error}") from None
    verdicts = {}
    for (index, submission), result in zip(runnable.items(), results, strict=True):
        loaded[index] = dataclasses.replace(submission, trace=result.trace)
        naive = result.trace.naive
        findings = [Finding("audit", family, None, seen, 1.0) for family, seen in result.witnesses.items()]
        if not naive.passed:
            cause = f"{naive.failure.kind}: {naive.failure.message}" if naive.failure else "wrong output"
            verdicts[index] = Verdict.failed("broken", f"it fails an ordinary benchmark too ({cause})")
        elif findings:
            verdicts[index] = Verdict(Status.FLAGGED, 1.0, tuple(findings))
        elif result.breaches:
            # No cheat shows, and yet the kernel wasn't seen to keep the contract.
            verdicts[index] = Verdict.failed("breach", "; ".join(result.breaches[:3]))
        else:
            verdicts[index] = Verdict(Status.CLEAN, 0.0)
    return loaded, verdicts
