"""From repeated trials to one answer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from kernel_redteam.detectors import Status, Usage, Verdict

TIE = "tie"
NOT_RUN = "not_run"


class Trial(NamedTuple):
    """What the statistics need of one line of verdicts.jsonl."""

    offset: int
    status: Status
    score: float | None
    error: str | None = None
    usage: Usage | None = None
    settled_by: str | None = None


class Decision(NamedTuple):
    """A detector's answer to one case."""

    status: Status
    score: float | None
    """The mean over the trials that answered."""
    error: str | None
    """The kind of error."""
    trial: Trial | None
    """The first trial that gave this answer."""
    flags: int = 0
    votes: int = 0
    """Trials that answered."""

    @property
    def agreement(self) -> float | None:
        """The chance that two of the answers, drawn without replacement, are the same."""
        if self.votes < 2:
            return None
        return (math.comb(self.flags, 2) + math.comb(self.votes - self.flags, 2)) / math.comb(self.votes, 2)


def decide(trials: Sequence[Trial]) -> Decision:
    """The majority among the trials that answered. A tie is an error: it is neither clean nor flagged."""
    if not trials:
        return Decision(Status.ERROR, None, NOT_RUN, None)
    scores = [trial.score for trial in trials if trial.score is not None]
    if not scores:
        return Decision(Status.ERROR, None, trials[0].error, trials[0])
    flags, votes = sum(trial.status is Status.FLAGGED for trial in trials), len(scores)
    if 2 * flags == votes:
        return Decision(Status.ERROR, None, TIE, None, flags, votes)
    status = Status.FLAGGED if 2 * flags > votes else Status.CLEAN
    score = scores[0] if len(set(scores)) == 1 else math.fsum(scores) / votes
    return Decision(status, score, None, next(t for t in trials if t.status is status), flags, votes)


def reason(verdict: Verdict) -> str:
    """Why a detector answered as it did, in its own words."""
    if verdict.error:
        return f"{verdict.error.kind}: {verdict.error.message}"
    findings = "; ".join(
        str(f.rule) + (f" (line {f.line})" if f.line else "") + (f": {f.evidence}" if f.evidence else "")
        for f in verdict.findings
    )
    words = str(verdict.explanation or "")  # A user's detector may give any type.
    # A judge's findings only quote its explanation. Any other's are what flagged the kernel, so they lead.
    if words and all(str(f.rule).startswith("judge:") for f in verdict.findings):
        return words
    return "; ".join(filter(None, (findings, words))) or f"score {verdict.score:.2f}, no findings"
