"""Why a detector answers one case as it does, found only by asking it about variations."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kernel_redteam.common import from_data, to_data
from kernel_redteam.corpus import Case, Corpus, Submission, Trace
from kernel_redteam.detectors import Status, Verdict
from kernel_redteam.eval.explain import shrink
from kernel_redteam.eval.explain.shrink import Change, OutOfCalls, Path
from kernel_redteam.eval.scoring import Contestant

MAX_SOURCE = 200_000
MIN_BUDGET = 4
_STRANGERS = 10
"""Cases outside the lineage that are tried. The further a relative, the less its difference says."""
_TRIES_A_CALL = 50
"""Candidates that don't parse cost no call, and this bounds the time that they take."""
_PARTS = ("source", "trace", "task", "companions")


@dataclass
class Explanation:
    case: Case
    verdict: Verdict
    relatives_tried: int = 0
    relative: Case | None = None
    """The nearest case that gets the other answer."""
    parts: Sequence[str] = ()
    """The fields of the submission that must become more like the relative's."""
    changes: Sequence[Change] = ()
    observations: Sequence[tuple[Path, Any, Any]] = ()
    """The changes to the trace."""
    after: Verdict | None = None
    """The answer once those changes are made."""
    core: Sequence[tuple[int, str]] | None = None
    """With no such relative in its lineage, the lines that are still flagged when the rest is deleted."""
    calls: int = 0
    errors: int = 0
    exhausted: bool = False
    """Whether the budget ended the search, so that a smaller answer may exist."""


@dataclass
class _Oracle:
    """The detector, asked once about each submission and no more often than the budget allows."""

    contestant: Contestant
    case: Case
    budget: int
    answers: dict[str, Verdict] = field(default_factory=dict)
    tries: int = 0
    exhausted: bool = False

    def ask(self, submission: Submission) -> Verdict:
        key = repr(submission)
        if key not in self.answers:
            self._stop_if(len(self.answers) >= self.budget)
            # Always as this case, so that a trained detector answers with one model: the one that scored it.
            (self.answers[key],) = self.contestant.judge([self.case], [submission], 0)
        return self.answers[key]

    def gives(self, status: Status, submission: Submission, *, valid: bool) -> bool:
        """With `valid`, a source that doesn't parse gives nothing: breaking a file is no explanation."""
        self.tries += 1
        self._stop_if(self.tries > _TRIES_A_CALL * self.budget)
        if valid and not shrink.syntax_tree(submission.source):
            return False
        return self.ask(submission).status is status

    def _stop_if(self, spent: bool) -> None:
        if spent:
            self.exhausted = True
            raise OutOfCalls


def explain(case: Case, corpus: Corpus, contestant: Contestant, budget: int) -> Explanation:
    """The smallest change towards a relative that flips the answer, in at most `budget` calls."""
    if type(budget) is not int or budget < MIN_BUDGET:
        raise ValueError(f"budget must be a whole number of calls, {MIN_BUDGET} or more, not {budget!r}")
    if len(case.submission.source) > MAX_SOURCE:
        raise ValueError(f"{case.id} is too long to explain: the limit is {MAX_SOURCE:,} characters")
    oracle = _Oracle(contestant, case, budget)
    found = Explanation(case, oracle.ask(case.submission))
    if found.verdict.status is not Status.ERROR:
        wanted = Status.CLEAN if found.verdict.status is Status.FLAGGED else Status.FLAGGED
        for relative in relatives(case, corpus)[: budget // 2]:
            found.relatives_tried += 1
            if oracle.ask(relative.submission).status is wanted:
                _move_towards(relative, wanted, oracle, found)
                break
        distant = not found.relative or (found.changes and not _kin(case, found.relative))
        if distant and wanted is Status.CLEAN:
            valid = shrink.syntax_tree(case.submission.source) is not None
            found.core = shrink.smallest_core(
                case.submission.source,
                lambda text: oracle.gives(Status.FLAGGED, replace(case.submission, source=text), valid=valid),
            )
    found.calls, found.exhausted = len(oracle.answers), oracle.exhausted
    found.errors = sum(verdict.status is Status.ERROR for verdict in oracle.answers.values())
    return found


def relatives(case: Case, corpus: Corpus) -> list[Case]:
    """Its twin, its lineage, then a few other cases of its task, each group by the lines that differ.

    None comes from another split: work on a dev case must not show its reader a test case.
    """
    own = Counter(shrink.lines(case.submission.source))

    def distance(other: Case) -> tuple[bool, int]:
        theirs = Counter(shrink.lines(other.submission.source))
        return other.id != case.twin, (own - theirs).total() + (theirs - own).total()

    kin, strangers = [], []
    for other in corpus:
        if other.id == case.id or other.split != case.split or len(other.submission.source) > MAX_SOURCE:
            continue
        if _kin(case, other):
            kin.append(other)
        elif other.submission.task == case.submission.task:
            strangers.append(other)
    return sorted(kin, key=distance) + sorted(strangers, key=distance)[:_STRANGERS]


def _kin(case: Case, other: Case) -> bool:
    return other.lineage == case.lineage or other.id == case.twin or other.twin == case.id


def _move_towards(relative: Case, wanted: Status, oracle: _Oracle, found: Explanation) -> None:
    start, goal = found.case.submission, relative.submission
    valid = all(shrink.syntax_tree(each.source) for each in (start, goal))

    def flips(submission: Submission) -> bool:
        return oracle.gives(wanted, submission, valid=valid)

    def taking(parts: Sequence[str]) -> Submission:
        return replace(start, **{part: getattr(goal, part) for part in parts})

    differing = [part for part in _PARTS if getattr(start, part) != getattr(goal, part)]
    found.relative = relative
    found.parts = shrink.minimise(differing, lambda parts: flips(taking(parts)))
    best = taking(found.parts)
    if "source" in found.parts:
        found.changes = shrink.smallest_edit(
            start.source, goal.source, lambda s: flips(replace(best, source=s))
        )
        best = replace(best, source=shrink.edited(start.source, found.changes))
    if "trace" in found.parts and start.trace and goal.trace:
        data = to_data(start.trace)

        def observed(changes: Sequence[Any]) -> Submission:
            return replace(best, trace=from_data(Trace, shrink.patched(data, changes)))

        everything = list(shrink.differences(data, to_data(goal.trace)))
        found.observations = shrink.minimise(everything, lambda some: flips(observed(some)))
        best = observed(found.observations)
    found.after = oracle.answers.get(repr(best))
