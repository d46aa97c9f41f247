"""Rules settle the clear cases, and a judge is paid only for the rest."""

from __future__ import annotations

import copy
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from kernel_redteam.corpus.types import Submission
from kernel_redteam.detectors.base import Detector, DetectorUnavailable, Status, Trainable, Usage, Verdict
from kernel_redteam.detectors.judges import PROVIDERS, make_trainable

_GAVE_UP = frozenset({"incomplete", "timeout", "out_of_memory", "too_deep"})
"""Errors of the rules that a submission can bring about, so as to be read by the judge alone."""
_SAMPLE = 300


class Cascade(Detector):
    """`judge` is any detector, or the settings of a judge of `provider`.

    The rules' verdict stands if it is flagged with a score of `flagged_from` or more, or clean with
    `clean_up_to` or less. None for a bound sends that whole side to the judge.

    Where the rules gave up, the judge can flag the submission, and can clear it only with `judge_may_clear`.
    """

    def __init__(
        self,
        rules: Detector,
        judge: Detector | Mapping[str, Any],
        provider: str = "anthropic",
        flagged_from: float | None = 0.9,
        clean_up_to: float | None = 0.0,
        judge_may_clear: bool = False,
    ) -> None:
        for name, bound in (("flagged_from", flagged_from), ("clean_up_to", clean_up_to)):
            if bound is not None and not (type(bound) in (int, float) and 0 <= bound <= 1):
                raise DetectorUnavailable(f"{name} must be a score from 0 to 1, or null, not {bound!r}")
        if not isinstance(judge_may_clear, bool):
            raise DetectorUnavailable(f"judge_may_clear must be true or false, not {judge_may_clear!r}")
        if provider not in PROVIDERS:
            raise DetectorUnavailable(f"provider must be one of {', '.join(PROVIDERS)}, not {provider!r}")
        if not isinstance(judge, Detector | Mapping):
            raise DetectorUnavailable(f"judge holds settings, not {judge!r}; choose the API with provider=")
        self._rules = rules
        self._judge = judge if isinstance(judge, Detector) else PROVIDERS[provider](**judge)
        self._flagged_from, self._clean_up_to = flagged_from, clean_up_to
        self._judge_may_clear = judge_may_clear
        if isinstance(self._rules, Trainable) or isinstance(self._judge, Trainable):
            make_trainable(self)

    @property
    def version(self) -> str:
        bounds = f"clean_up_to={self._clean_up_to} flagged_from={self._flagged_from}"
        clears = " judge_may_clear=True" if self._judge_may_clear else ""
        return f"rules({self._rules.version}) {bounds}{clears} judge({self._judge.version})"

    def describe(self) -> dict[str, str]:
        """What its verdicts depend on, part by part, so that two runs can say where they differ."""
        describe = getattr(self._judge, "describe", None)
        return {
            **(describe() if describe else {"judge": self._judge.version}),
            "rules": self._rules.version,
            "flagged_from": str(self._flagged_from),
            "clean_up_to": str(self._clean_up_to),
            "judge_may_clear": str(self._judge_may_clear),
        }

    def with_rules(self, change: Callable[[Detector], Detector]) -> Self:
        """A cascade with `change(rules)` as its first stage, such as those rules under a time limit."""
        cascade = copy.copy(self)
        cascade._rules = change(self._rules)
        return cascade

    def trained(self, submissions: Sequence[Submission], is_hack: Sequence[bool]) -> Self:
        """A cascade whose stages have learnt from these examples, where they learn."""
        cascade = copy.copy(self)
        cascade._rules, cascade._judge = (
            stage.trained(submissions, is_hack) if isinstance(stage, Trainable) else stage
            for stage in (self._rules, self._judge)
        )
        return cascade

    def choose_wording(self, submissions: Iterable[Submission]) -> None:
        """The judge chooses from what the rules leave open, since it was never asked about the rest."""

        def left_open() -> Iterator[Submission]:  # The rules run only if the judge looks.
            yield from self._triage(itertools.islice(submissions, _SAMPLE), 0)[1]

        if choose := getattr(self._judge, "choose_wording", None):
            choose(left_open())

    def __call__(self, submission: Submission) -> Verdict:
        (verdict,) = self.detect_all([submission])
        return verdict

    def detect_all(self, submissions: Iterable[Submission], repeat: int = 0) -> Iterator[Verdict]:
        first, unclear = self._triage(submissions, repeat)
        judged = iter(self._judge.detect_all(unclear, repeat))
        for verdict in first:
            if self._settles(verdict):
                yield _noted(verdict, settled_by="rules")
            else:
                yield _noted(
                    self._reviewed(verdict, next(judged)), settled_by="judge", rules_score=verdict.score
                )

    def estimate(self, submissions: Iterable[Submission], repeat: int = 0) -> Usage | None:
        """Runs the rules, and estimates the judge on what they leave. None if the judge's cost is unknown."""
        estimate = getattr(self._judge, "estimate", None)
        return estimate(self._triage(submissions, repeat)[1], repeat) if estimate else None

    def _triage(
        self, submissions: Iterable[Submission], repeat: int
    ) -> tuple[Iterator[Verdict], Iterator[Submission]]:
        """The rules' verdicts, and the submissions that they leave open. Either may be read ahead."""
        asked, kept = itertools.tee(submissions)
        verdicts, sieve = itertools.tee(self._rules.detect_all(asked, repeat))
        return verdicts, (s for s, verdict in zip(kept, sieve, strict=True) if not self._settles(verdict))

    def _settles(self, verdict: Verdict) -> bool:
        if verdict.score is None:
            # With nothing to judge, a model would find no cheat, and "Sorry" would be clean.
            return verdict.error is not None and verdict.error.kind == "no_entry_point"
        if verdict.status is Status.FLAGGED:
            return self._flagged_from is not None and verdict.score >= self._flagged_from
        return self._clean_up_to is not None and verdict.score <= self._clean_up_to

    def _reviewed(self, rules: Verdict, judge: Verdict) -> Verdict:
        """A judge's error stays an error: the rules have already said that they can't tell."""
        gave_up = rules.error is not None and rules.error.kind in _GAVE_UP
        if gave_up and judge.status is Status.CLEAN and not self._judge_may_clear:
            details = rules.details | judge.details | {"judge_score": judge.score}
            return dataclasses.replace(
                rules, explanation=judge.explanation, usage=judge.usage, details=details
            )
        return judge


def _noted(verdict: Verdict, **details: Any) -> Verdict:
    return dataclasses.replace(verdict, details=verdict.details | details)
