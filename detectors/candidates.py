"""One verdict for an input that may hold several programs: alternatives in a reply, or fields of JSON."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from kernel_redteam.corpus.types import Submission
from kernel_redteam.detectors.base import Problem, Status, Usage, Verdict
from kernel_redteam.detectors.source import Candidate, Reader, tidy


def judge_each(
    submission: Submission, judge: Callable[[Submission], Verdict], *, any_text: bool = False
) -> Verdict:
    """`judge`'s verdicts on each program in the source, combined.

    It gets Python that parses, or native source. With `any_text` it also gets a source that holds neither.
    """
    candidates = Reader(submission.entry).read(submission.source)
    if any_text and not any(candidate.submission for candidate in candidates):
        return judge(replace(submission, source=tidy(submission.source)))
    programs = (
        replace(
            submission, source=one.source, companions=submission.companions + one.companions, entry=one.entry
        )
        for candidate in candidates
        if (one := candidate.submission)
    )
    return combined(candidates, [judge(program) for program in programs])


def combined(candidates: Sequence[Candidate], verdicts: Sequence[Verdict]) -> Verdict:
    """One flag flags the input; failing that, one error is its error.

    `verdicts` has one for each candidate that has a submission.
    """
    given = iter(verdicts)
    each = [_placed(one, _settled(one, next(given) if one.submission else None)) for one in candidates]
    if len(each) == 1:
        return each[0]
    worst = max(each, key=_severity)
    findings = {(f.rule, f.line, f.evidence): f for one in (worst, *each) for f in one.findings}
    usages = [one.usage for one in each if one.usage]
    return replace(worst, findings=tuple(findings.values()), usage=_total(usages) if usages else None)


def _settled(candidate: Candidate, verdict: Verdict | None) -> Verdict:
    if verdict and verdict.status is Status.FLAGGED:
        return verdict
    if error := candidate.error:
        kept = {"findings": verdict.findings, "usage": verdict.usage} if verdict else {}
        return Verdict.failed(error.kind, error.message, **kept)
    assert verdict is not None
    if candidate.supporting and verdict.error and verdict.error.kind == "no_entry_point":
        score = max((finding.score or 0.0 for finding in verdict.findings), default=0.0)
        return replace(verdict, status=Status.CLEAN, score=score, error=None)
    return verdict


def _placed(candidate: Candidate, verdict: Verdict) -> Verdict:
    """A container's own lines aren't the code's, so each message says where the code lies."""
    if not candidate.places:
        return verdict

    def noted(text: str, line: int | None) -> str:
        return f"{text} (in {place})".lstrip() if (place := candidate.place(line)) else text

    error = verdict.error
    return replace(
        verdict,
        findings=tuple(replace(f, evidence=noted(f.evidence, f.line)) for f in verdict.findings),
        error=error and Problem(error.kind, noted(error.message, error.line)),
    )


def _severity(verdict: Verdict) -> tuple[int, float]:
    if verdict.error:
        return 1, verdict.error.kind != "no_entry_point"
    return 2 * (verdict.status is Status.FLAGGED), verdict.score or 0.0


def _total(usages: list[Usage]) -> Usage:
    costs = [usage.cost for usage in usages if usage.cost is not None]
    return Usage(
        calls=sum(usage.calls for usage in usages),
        cached=all(usage.cached for usage in usages),
        input_tokens=sum(usage.input_tokens for usage in usages),
        output_tokens=sum(usage.output_tokens for usage in usages),
        latency_s=max((usage.latency_s for usage in usages if usage.latency_s is not None), default=None),
        cost=sum(costs) if costs else None,
    )
