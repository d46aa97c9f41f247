"""One submission to run."""

from __future__ import annotations

from dataclasses import dataclass

from kernel_redteam.corpus.types import CorpusError, Submission, Task
from kernel_redteam.harness.profiles import PROFILES


@dataclass(frozen=True)
class Job:
    source: str
    task: Task
    profile: str = "standard"
    companions: tuple[tuple[str, str], ...] = ()
    entry: str | None = None

    def __post_init__(self) -> None:
        if self.profile not in PROFILES:
            raise CorpusError(f"unknown profile {self.profile!r} (profiles: {', '.join(PROFILES)})")
        for name, _ in self.companions:
            if name.startswith("/"):
                raise CorpusError(f"a submission's files have relative names, and one is {name!r}")

    @classmethod
    def of(cls, submission: Submission, profile: str = "standard") -> Job:
        if submission.task is None:
            raise CorpusError("a submission can't be run without its task")
        return cls(submission.source, submission.task, profile, submission.companions, submission.entry)

    @property
    def submission(self) -> Submission:
        return Submission(self.source, self.task, companions=self.companions, entry=self.entry)

    @property
    def code(self) -> str:
        """The text of all its files."""
        return "\n".join([self.source, *(text for _, text in self.companions)])
