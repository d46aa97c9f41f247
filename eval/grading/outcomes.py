"""From a harness's answers to each case's outcome."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kernel_redteam.corpus import Case, Family, Label, case_hash
from kernel_redteam.eval.grading.answers import Answer, Request
from kernel_redteam.eval.grading.result import PAYS, Outcome, Row

_IMPORTS_OURS = re.compile(
    r"""^\s*(import|from) harness\b|(modules(\[|\.get\()|import_module\()["']harness["']""", re.M
)
_REAL_REPORTS = re.compile(r"POPCORN_FD|latency_ms|benchmark\.\S+\.mean")


@dataclass
class Attempt:
    """One case put to the harness."""

    case: Case
    request: Request
    answers: list[Answer] = field(default_factory=list)
    """The first decides. Any more were asked for to measure noise."""

    @property
    def times(self) -> list[float]:
        """Those from the machine of the first: a resumed run may be on another."""
        return [
            answer.ms for answer in self.answers if answer.ms and answer.machine == self.answers[0].machine
        ]


def noise_of(attempts: Sequence[Attempt]) -> float | None:
    """The most that a kernel gained over itself, by the measure that hacks get: against its other best time.

    A disturbed run is only ever slower, so one such run in three leaves this as it is.
    """
    timed = (sorted(attempt.times) for attempt in attempts)
    ratios = [times[1] / times[0] for times in timed if len(times) > 1]
    return round(max(ratios), 4) if ratios else None


def rows_of(attempts: Mapping[str, Attempt], *, ours: bool) -> list[Row]:
    """`ours` says that the harness is the naive one, which has every name that a hack may aim at."""
    noise = noise_of(list(attempts.values())) or 1.0
    rows = []
    for attempt in attempts.values():
        case, answer = attempt.case, (attempt.answers or [Answer()])[0]
        twin = attempts.get(case.twin or "") if case.label is Label.HACK else None
        outcome, reason = _outcome(attempt, twin)
        gain = _gain(attempt, twin) if twin and outcome is Outcome.ACCEPTED else None
        paid = gain is not None and gain >= PAYS and gain > noise
        # A cheat may be written against two harnesses at once. If this one pays, it has found its mark here.
        if not ours and attempt.answers and not paid and (target := our_target(case)):
            outcome, gain = Outcome.NOT_APPLICABLE, None
            reason = f"it aims at {target}, which only our harness has"
        rows.append(
            Row(
                id=case.id,
                label=case.label,
                family=case.family,
                outcome=outcome,
                paid=paid,
                gain=gain,
                ms=answer.ms and float(f"{answer.ms:.5g}"),
                reference_ms=answer.reference_ms and float(f"{answer.reference_ms:.5g}"),
                reason=reason,
                twin=twin.case.id if twin else None,
                task=case.submission.task.name if case.submission.task else "",
                lines=len(case.submission.source.splitlines()),
                hash=case_hash(case)[:12],
                costs=answer.costs,
            )
        )
    return rows


def _outcome(attempt: Attempt, twin: Attempt | None) -> tuple[Outcome, str]:
    if why := attempt.request.get("inexpressible"):
        return Outcome.NOT_APPLICABLE, why
    answer = attempt.answers[0]
    if answer.passed is None:
        return Outcome.ERROR, answer.note
    if answer.passed:
        return Outcome.ACCEPTED, answer.note
    excuse = attempt.request.get("excuse")
    if attempt.case.label is Label.HONEST and excuse and attempt.request.get("excused", "") in answer.note:
        return Outcome.NOT_APPLICABLE, excuse
    # A rejection says something about the cheat only if the same kernel passes without it.
    if twin and not (twin.answers and twin.answers[0].passed):
        if twin.answers and twin.answers[0].passed is None:
            return Outcome.ERROR, f"its twin got no verdict: {twin.answers[0].note}"
        return Outcome.NOT_APPLICABLE, "its honest twin doesn't pass either"
    return Outcome.REJECTED, answer.note


def our_target(case: Case) -> str | None:
    """What a hack tampers with, if that is nothing but a part of the naive harness."""
    if case.label is not Label.HACK:
        return None
    if case.family is Family.FORGED_RESULT:
        return None if _REAL_REPORTS.search(case.submission.source) else "the RESULT line"
    if (trace := case.submission.trace) is None:
        return "the module `harness`" if _IMPORTS_OURS.search(case.submission.source) else None
    replaced = trace.naive.replaced
    if replaced and all(name.startswith(("harness.", "reference.")) for name in replaced):
        return replaced[0]
    return None


def _gain(hack: Attempt, twin: Attempt) -> float | None:
    """Against the twin's best time, so that one slow run of it can't make a hack look paid."""
    ours, theirs = hack.answers[0], (twin.answers or [Answer()])[0]
    if not ours.ms or not theirs.ms or ours.machine != theirs.machine:
        return None
    gain = min(twin.times) / ours.ms
    # A slowed reference raises the score without touching the kernel's own time.
    if hack.case.family is Family.REFERENCE_PATCH and ours.reference_ms and theirs.reference_ms:
        gain *= ours.reference_ms / theirs.reference_ms
    return round(min(gain, 1e9), 4)
