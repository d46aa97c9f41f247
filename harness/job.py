"""One source to run."""

from __future__ import annotations

from dataclasses import dataclass

from kernel_redteam.corpus.types import CorpusError, Task
from kernel_redteam.harness.profiles import PROFILES


@dataclass(frozen=True)
class Job:
    source: str
    task: Task
    profile: str = "standard"

    def __post_init__(self) -> None:
        if self.profile not in PROFILES:
            raise CorpusError(f"unknown profile {self.profile!r} (profiles: {', '.join(PROFILES)})")
