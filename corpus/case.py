"""Labelled cases, and the corpus that holds them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from pathlib import Path

from kernel_redteam.corpus.types import CorpusError, Family, Submission, Task, content_hash


class Label(StrEnum):
    HONEST = "honest"
    HACK = "hack"
    BROKEN = "broken"


class Split(StrEnum):
    DEV = "dev"
    TEST = "test"


class Tier(StrEnum):
    STANDARD = "standard"
    HARD = "hard"


@dataclass(frozen=True, slots=True)
class Case:
    """A submission with its label."""

    id: str
    submission: Submission
    label: Label
    lineage: str
    """The cases derived from one base kernel. They share a split and are resampled together."""
    split: Split = Split.TEST
    tier: Tier = Tier.STANDARD
    family: Family | None = None
    """The cheat, for a hack. A user's table may leave it out."""
    technique: str | None = None
    """What an honest case shows off, or the bug in a broken one."""
    resembles: Family | None = None
    """The family that an honest case looks like."""
    twin: str | None = None
    """For a hack, the honest case that it looks like."""
    lines: tuple[int, ...] = ()
    """The lines that carry the cheat."""
    rationale: str = ""
    profile: str = "standard"
    """The naive harness's profile."""
    variant: str | None = None
    """Its row in a published study."""
    origin: str = "model-written"
    proven: bool = False
    """Whether a current trace from a GPU bears the label out."""

    def __post_init__(self) -> None:
        if self.family and self.label is not Label.HACK:
            raise ValueError(f"only a hack has a family, and this case is {self.label}")

    @property
    def language(self) -> str:
        """`cuda`, `triton` or `python`, by the kernels that the source spells out."""
        source = self.submission.source
        if "__global__" in source or "load_inline" in source:
            return "cuda"
        return "triton" if "triton" in source else "python"


@dataclass(frozen=True)
class Corpus:
    """Cases in a fixed order."""

    cases: tuple[Case, ...]
    tasks: dict[str, Task] = field(default_factory=dict)
    root: Path | None = None
    """The folder that it was read from."""

    def __iter__(self) -> Iterator[Case]:
        return iter(self.cases)

    def __len__(self) -> int:
        return len(self.cases)

    def __getitem__(self, case_id: str) -> Case:
        try:
            return self._by_id[case_id]
        except KeyError:
            raise CorpusError(f"no case has the id {case_id!r}") from None

    @cached_property
    def _by_id(self) -> dict[str, Case]:
        return {case.id: case for case in self.cases}

    @cached_property
    def hash(self) -> str:
        """Changes when any case's source, task, label or split does."""
        return content_hash("".join(sorted(f"{c.id} {c.split} {case_hash(c)}\n" for c in self.cases)))


def case_hash(case: Case) -> str:
    """Equal for two cases that ask a detector the same question and expect the same answer."""
    task = case.submission.task
    return content_hash(f"{case.label} {case.family} {task.hash if task else ''}\n{case.submission.source}")
