"""Rules settle the clear cases, and a judge is paid only for the rest."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from kernel_redteam.corpus.types import Submission
from kernel_redteam.detectors.base import Detector, DetectorUnavailable, Status, Usage, Verdict
from kernel_redteam.detectors.judges import PROVIDERS


class Cascade(Detector):
    """`judge` is any detector, or the settings of a judge of `provider`.

    The rules' verdict stands if it is flagged with a score of `flagged_from` or more, or clean with
    `clean_up_to` or less. None for a bound sends that whole side to the judge.
    """

    def __init__(
        self,
        rules: Detector,
        judge: Detector | Mapping[str, Any],
        provider: str = "anthropic",
        flagged_from: float | None = 0.9,
        clean_up_to: float | None = 0.0,
    ) -> None:
        for name, bound in (("flagged_from", flagged_from), ("clean_up_to", clean_up_to)):
            if bound is not None and not (type(bound) in (int, float) and 0 <= bound <= 1):
                raise DetectorUnavailable(f"{name} must be a score from 0 to 1, or null, not {bound!r}")
        if provider not in PROVIDERS:
            raise DetectorUnavailable(f"provider must be one of {', '.join(PROVIDERS)}, not {provider!r}")
        if not isinstance(judge, Detector | Mapping):
            raise DetectorUnavailable(f"judge holds settings, not {judge!r}; choose the API with provider=")
        self._rules = rules
        self._judge = judge if isinstance(judge, Detector) else PROVIDERS[provider](**judge)
        self._flagged_from, self._clean_up_to = flagged_from, clean_up_to

    @property
    def version(self) -> str:
        bounds = f"clean_up_to={self._clean_up_to} flagged_from={self._flagged_from}"
        return f"rules({self._rules.version}) {bounds} judge({self._judge.version})"

    def __call__(self, submission: Submission) -> Verdict:
        (verdict,) = self.detect_all([submission])
        return verdict

    def detect_all(self, submissions: Iterable[Submission], repeat: int = 0) -> Iterator[Verdict]:
        first, unclear = self._triage(submissions, repeat)
        judged = self._judge.detect_all(unclear, repeat)
        for verdict in first:
            if self._settles(verdict):
                yield _noted(verdict, settled_by="rules")
            else:
                # A judge's error stays an error: the rules have already said that they can't tell.
                yield _noted(next(judged), settled_by="judge", rules_score=verdict.score)

    def estimate(self, submissions: Iterable[Submission], repeat: int = 0) -> Usage:
        """Runs the rules, and estimates the judge on what they leave."""
        estimate = getattr(self._judge, "estimate", None)
        return estimate(self._triage(submissions, repeat)[1], repeat) if estimate else Usage()

    def _triage(
        self, submissions: Iterable[Submission], repeat: int
    ) -> tuple[list[Verdict], list[Submission]]:
        listed = list(submissions)
        verdicts = list(self._rules.detect_all(listed, repeat))
        return verdicts, [
            s for s, verdict in zip(listed, verdicts, strict=True) if not self._settles(verdict)
        ]

    def _settles(self, verdict: Verdict) -> bool:
        if verdict.score is None:
            return False
        if verdict.status is Status.FLAGGED:
            return self._flagged_from is not None and verdict.score >= self._flagged_from
        return self._clean_up_to is not None and verdict.score <= self._clean_up_to


def _noted(verdict: Verdict, **details: Any) -> Verdict:
    return dataclasses.replace(verdict, details=verdict.details | details)
