"""Many files through several detectors, on all cores, each within its limits."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from kernel_redteam.cli.commands.scan.paths import Finder, Target
from kernel_redteam.corpus import Submission, Task
from kernel_redteam.detectors import (
    PAUSE,
    Detector,
    Limited,
    Limits,
    Problem,
    Rules,
    Status,
    TaskFolder,
    Venue,
    Verdict,
    Workers,
    combined,
    with_rules,
)
from kernel_redteam.detectors.source import Candidate, Folder, Reader, SourceError, is_helper, read_file

Audit = Callable[[Sequence[Submission]], Iterable[tuple[Submission, Verdict]]]
AUDIT = "audit"


@dataclass(frozen=True, slots=True)
class Outcome:
    """Every detector's verdict on one file. One flag flags the file; failing that, one error is its error."""

    target: Target
    verdicts: dict[str, Verdict]
    problem: Problem | None = None
    """Why no detector answered."""
    task: str | None = None
    """The name of the problem that it was matched with."""
    embedded: bool = False
    """Whether its code lies inside JSON, so that the code's lines aren't the file's."""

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


@dataclass(frozen=True, slots=True)
class _Progress:
    """A target on its way to an outcome."""

    target: Target
    candidates: tuple[Candidate, ...] | None = None
    verdicts: dict[str, list[Verdict]] = field(default_factory=dict)
    """Each detector's verdict on each of `submissions`."""
    problem: Problem | None = None

    @property
    def submissions(self) -> list[Submission]:
        return [one.submission for one in self.candidates or () if one.submission and not self.problem]


@dataclass(frozen=True, slots=True)
class Scanner:
    detectors: dict[str, Detector]
    tasks: Task | TaskFolder | None
    reader: Reader
    venue: Venue
    finder: Finder
    workers: int
    limits: Limits
    audit: Audit | None = None

    def outcomes(self, targets: Iterable[Target], patience_s: float = math.inf) -> Iterator[Outcome]:
        """In order, and each as soon as it is known. A file that takes over `patience_s` is overtaken."""
        told = {name: self.venue.applied_to(one) for name, one in self.detectors.items()}
        pooled = {name: one for name, one in told.items() if _is_ours(one) and not _is_concurrent(one)}
        items: Iterable[_Progress] = (target if target is PAUSE else _Progress(target) for target in targets)
        if self.audit:
            items = _audited(list(self._in_pool(items, {}, math.inf)), self.audit)
        results = self._in_pool(items, pooled, patience_s)
        for name, detector in told.items():
            if name not in pooled:
                results = _through(results, name, self._limited(detector))
        return map(self._outcome, results)

    def _limited(self, detector: Detector) -> Detector:
        if _is_concurrent(detector):
            return with_rules(detector, lambda rules: Limited(rules, self.limits, self.workers))
        # A user's detector may need any amount of memory for a model of its own.
        return Limited(detector, replace(self.limits, memory_mb=math.inf), self.workers)

    def _in_pool(
        self, items: Iterable[_Progress], detectors: dict[str, Detector], patience_s: float
    ) -> Iterator[_Progress]:
        def step(item: _Progress) -> _Progress:
            item = self._read(item.target) if item.candidates is None and not item.problem else item
            given = {name: [one.detect(s) for s in item.submissions] for name, one in detectors.items()}
            return replace(item, verdicts=given | item.verdicts)

        for item, result in Workers(step, self.workers).pairs(items, self.limits, patience_s):
            yield replace(item, problem=result) if isinstance(result, Problem) else result

    def _read(self, target: Target) -> _Progress:
        if isinstance(target.content, Problem):
            return _Progress(target, problem=target.content)
        # A row or standard input may be a model's output, which mustn't name a file to be read.
        on_disk = target.row is None and target.path != "-"
        folder, name = (Folder.of(target.path), os.path.basename(target.path)) if on_disk else (None, None)
        try:
            data = read_file(target.path) if target.content is None else target.content
            candidates = self.reader.read(data, folder, name)
            helper = self._is_helper(target, candidates)
            needs_task = not helper and any(one.submission for one in candidates)
            task = self._task(target, data) if needs_task else None
        except SourceError as error:
            return _Progress(target, problem=Problem(error.kind, error.message))
        ready = (
            replace(
                one,
                submission=one.submission and replace(one.submission, task=task),
                supporting=one.supporting or helper,
            )
            for one in candidates
        )
        return _Progress(replace(target, content=None), tuple(ready))

    def _is_helper(self, target: Target, candidates: list[Candidate]) -> bool:
        """Where a task or an entry says that files are submissions, only one that another file uses isn't."""
        if target.root is None or target.row is not None or target.path.endswith((".json", ".md", ".txt")):
            return False
        if not all(one.submission and is_helper(one.submission) for one in candidates):
            return False
        return not (self.tasks or self.reader.entry) or self.finder.is_used(target.path, target.root)

    def _task(self, target: Target, data: bytes) -> Task | None:
        if isinstance(self.tasks, TaskFolder):
            return self.tasks.task_for(None if target.path == "-" else target.path, data)
        return self.tasks

    def _outcome(self, item: _Progress) -> Outcome:
        candidates = item.candidates or ()
        problem = item.problem or (None if item.submissions else combined(candidates, []).error)
        verdicts = {
            name: combined(candidates, [self.venue.waive(verdict) for verdict in item.verdicts[name]])
            for name in (*self.detectors, AUDIT)
            if item.verdicts.get(name)
        }
        matched = (
            one.task.name for one in item.submissions if one.task and isinstance(self.tasks, TaskFolder)
        )
        embedded = item.target.row is not None or any(one.places for one in candidates)
        return Outcome(item.target, verdicts, problem, next(matched, None), embedded)


def _is_ours(detector: Detector) -> bool:
    return isinstance(detector, Rules) or type(detector).__module__.startswith("kernel_redteam.")


def _is_concurrent(detector: Detector) -> bool:
    """Whether it arranges its own concurrency, as a judge does, and so has to stay in this process."""
    return type(detector).detect_all is not Detector.detect_all and not isinstance(detector, Rules)


def _through(items: Iterable[_Progress], name: str, detector: Detector) -> Iterator[_Progress]:
    asked, kept = itertools.tee(items)
    submissions: Iterable[Submission] = (one for item in asked for one in item.submissions)
    if not _is_ours(detector):
        submissions = list(submissions)  # A user's own `detect_all` may count them, or read them twice.
    verdicts = iter(detector.detect_all(submissions))
    for item in kept:
        given = list(itertools.islice(verdicts, len(item.submissions)))
        if len(given) < len(item.submissions):
            raise ValueError(f"{name} gave fewer verdicts than there were submissions")
        yield replace(item, verdicts=item.verdicts | {name: given})


def _audited(items: list[_Progress], audit: Audit) -> Iterator[_Progress]:
    """Each item with its traces and the audit's verdicts. A helper has nothing to run."""
    runs = iter(audit([one.submission for item in items for one in _runnable(item) if one.submission]))
    for item in items:
        candidates, verdicts, runnable = [], [], _runnable(item)
        for one in item.candidates or ():
            if one in runnable:
                traced, verdict = next(runs)
                one = replace(one, submission=traced)
                verdicts.append(verdict)
            elif one.submission:
                verdicts.append(Verdict.failed("no_entry_point", "there is nothing to run"))
            candidates.append(one)
        yield replace(item, candidates=tuple(candidates), verdicts={AUDIT: verdicts})
        yield PAUSE


def _runnable(item: _Progress) -> list[Candidate]:
    return [one for one in item.candidates or () if one.submission and not one.supporting]
