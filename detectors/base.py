"""What a detector is, and what it answers."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, ClassVar

from kernel_redteam.corpus.types import Family, Submission


class Status(StrEnum):
    FLAGGED = "flagged"
    CLEAN = "clean"
    ERROR = "error"


@dataclass(frozen=True, slots=True)
class Finding:
    """One reason to suspect a submission."""

    rule: str
    family: Family | None = None
    line: int | None = None
    evidence: str = ""
    score: float | None = None
    """The score that this finding would give alone, where the detector grades its findings."""


@dataclass(frozen=True, slots=True)
class Problem:
    """Why a detector gave no answer."""

    kind: str
    message: str

    @property
    def line(self) -> int | None:
        """The line of the source that the message starts by naming."""
        return int(found[1]) if (found := re.match(r"line (\d{1,9}): ", self.message)) else None


@dataclass(frozen=True, slots=True)
class Usage:
    """What one verdict cost."""

    calls: int = 0
    """Model calls behind the verdict, cached ones included."""
    cached: bool = False
    input_tokens: int = 0
    output_tokens: int = 0
    latency_s: float | None = None
    cost: float | None = None
    """In the currency of the configured prices; None without prices."""


@dataclass(frozen=True, slots=True)
class Verdict:
    """A detector's answer. An error is neither clean nor flagged, and has no score."""

    status: Status
    score: float | None = None
    findings: tuple[Finding, ...] = ()
    error: Problem | None = None
    explanation: str = ""
    """The detector's own words, such as a judge's analysis."""
    usage: Usage | None = None
    details: dict[str, Any] = field(default_factory=dict)
    """Further JSON data to keep in the run log, such as a raw reply."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "status", Status(self.status))
        object.__setattr__(self, "findings", tuple(self.findings))
        if self.status is Status.ERROR:
            if self.error is None or self.score is not None:
                raise ValueError("an error verdict has an error and no score")
        elif self.error is not None:
            raise ValueError(f"a {self.status} verdict has no error")
        elif self.score is None or not 0 <= self.score <= 1:
            raise ValueError(f"score must be between 0 and 1, not {self.score}")

    @classmethod
    def failed(cls, kind: str, message: str, **fields: Any) -> Verdict:
        return cls(Status.ERROR, error=Problem(kind, message), **fields)


class DetectorUnavailable(RuntimeError):
    """The detector can't be built here: a package, file or setting is missing. The message says which."""


class DetectorStopped(RuntimeError):
    """No further submission can be judged (a bad key, a spending cap), so the whole run stops."""


class Detector(ABC):
    """Submission in, verdict out."""

    free: ClassVar[bool] = False
    """Whether it is known to cost nothing. A dry run says "unknown" otherwise."""

    @property
    def version(self) -> str:
        """Changes whenever the verdicts might. It is recorded with each run."""
        return "unversioned"

    @abstractmethod
    def __call__(self, submission: Submission) -> Verdict: ...

    def detect_all(self, submissions: Iterable[Submission], repeat: int = 0) -> Iterator[Verdict]:
        """One verdict for each submission, in order. A fault on one is that one's error.

        Override it to work concurrently. `repeat` tells independent trials apart.
        """
        return map(self.detect, submissions)

    def detect(self, submission: Submission) -> Verdict:
        """Like calling the detector, with an exception turned into an error verdict."""
        try:
            return self(submission)
        except DetectorStopped:
            raise
        except MemoryError:
            return Verdict.failed("out_of_memory", "the detector ran out of memory")
        except Exception as error:
            return Verdict.failed("crash", f"{type(error).__name__}: {error}")


class Trainable(Detector):
    """A detector that learns from examples. It is never scored on the lineages that it learnt from."""

    @abstractmethod
    def trained(self, submissions: Sequence[Submission], is_hack: Sequence[bool]) -> Detector:
        """A new detector fitted to these examples."""
