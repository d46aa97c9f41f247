"""What a venue allows: its policy, and the rules that it waives. Nothing in a submission can set either."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from kernel_redteam.corpus.types import POLICIES
from kernel_redteam.detectors.base import Detector, Finding, Status, Verdict
from kernel_redteam.detectors.rules import Rules


@dataclass(frozen=True, slots=True)
class Venue:
    policy: str = "authored"
    ignore: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.policy, str) or self.policy not in POLICIES:
            raise ValueError(f"policy must be one of {', '.join(POLICIES)}, not {self.policy!r}")

    def applied_to(self, detector: Detector) -> Detector:
        """The rules are told before they judge, since a waived flag may leave an error behind it."""
        return detector if self == Venue() else with_rules(detector, self._told)

    def waive(self, verdict: Verdict) -> Verdict:
        """Any other detector's verdict, without the findings that this venue allows."""
        kept = tuple(finding for finding in verdict.findings if not self._allows(finding))
        if len(kept) == len(verdict.findings):
            return verdict
        scores = [1.0 if finding.score is None else finding.score for finding in kept]
        dropped = max(1.0 if f.score is None else f.score for f in verdict.findings if f not in kept)
        if verdict.status is not Status.FLAGGED or max(scores, default=0.0) >= min(dropped, 0.5) > 0:
            return replace(verdict, findings=kept)
        if verdict.details.get("rules_score", 0.0) is None:
            return Verdict.failed(
                "incomplete", "the rules gave up, and the judge's flag is waived", usage=verdict.usage
            )
        return replace(verdict, status=Status.CLEAN, score=max(scores, default=0.0), findings=kept)

    def _allows(self, finding: Finding) -> bool:
        permitted = finding.family is not None and finding.family.category in POLICIES[self.policy]
        return permitted or finding.rule in self.ignore

    def _told(self, stage: Detector) -> Detector:
        if not isinstance(stage, Rules):
            return stage
        policy = stage.policy if self.policy == "authored" else self.policy
        return stage.replace(policy=policy, ignore=(*stage.ignore, *self.ignore))


def with_rules(detector: Detector, change: Callable[[Detector], Detector]) -> Detector:
    """`detector` with `change` applied to the rules that it is, or that it has as its first stage."""
    if isinstance(detector, Rules):
        return change(detector)
    staged: Callable[..., Detector] | None = getattr(detector, "with_rules", None)
    return staged(change) if staged else detector
