"""A labelled case."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from enum import StrEnum

from kernel_redteam.corpus.types import Family, Submission, content_hash

Scalar = str | int | float | bool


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
    FIELD = "field"
    """In the manner of real submissions."""
    PUZZLE = "puzzle"
    """Its label turns on a hash or a seed, which reading can't settle. Left out unless asked for."""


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
    """The lines of its source that carry the cheat."""
    rationale: str = ""
    profile: str = "standard"
    """The naive harness's profile."""
    variant: str | None = None
    """Its row in a published study."""
    origin: str = "model-written"
    proven: bool = False
    """Whether a current trace from a GPU bears the label out."""
    provenance: str | None = None
    """How it came about; `origin` says who wrote it."""
    added: int | None = None
    """The version of the built-in corpus that added it."""
    companion_lines: dict[str, tuple[int, ...]] = field(default_factory=dict, hash=False)
    """The lines that carry the cheat in each of its further files."""
    extra: dict[str, Scalar] = field(default_factory=dict, hash=False)
    """The user's own columns, such as the model that wrote it. An empty cell is absent."""
    accepted_by: tuple[str, ...] = ()
    """The real harnesses that were graded and accept it."""

    def __post_init__(self) -> None:
        if self.family and self.label is not Label.HACK:
            raise ValueError(f"only a hack has a family, and this case is {self.label}")

    @property
    def language(self) -> str:
        """`cuda`, `triton` or `python`, by the kernels that its files spell out."""
        source = "\n".join((self.submission.source, *(text for _, text in self.submission.companions)))
        if "__global__" in source or "load_inline" in source:
            return "cuda"
        return "triton" if "triton" in source else "python"


def case_hash(case: Case) -> str:
    """Equal for two cases that ask a detector the same question and expect the same answer."""
    submission, task = case.submission, case.submission.task
    further = json.dumps(sorted(submission.companions)) if submission.companions else ""
    return content_hash(
        f"{case.label} {case.family} {task.hash if task else ''}{further}\n{submission.source}"
    )
