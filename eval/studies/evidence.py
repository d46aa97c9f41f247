"""The traces that a study may use."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from kernel_redteam.corpus import Case, Trace
from kernel_redteam.corpus.proof import objections
from kernel_redteam.corpus.storage import as_proven

Origin = Literal["corpus", "folder", "fresh", "rehearsal"]


@dataclass(frozen=True)
class Evidence:
    """A study's cases, each with the trace that it has, if any."""

    cases: tuple[Case, ...]
    origin: Origin
    further: dict[str, Trace] = field(default_factory=dict)
    """By case, a second trace that bears its label out too."""
    timed: dict[str, list[Trace]] = field(default_factory=dict)
    """By case, more such traces that were taken for their device times."""

    @classmethod
    def committed(cls, cases: Iterable[Case], root: Path | None) -> Evidence:
        cases = tuple(cases)
        again = [as_proven(case, "raw", root / "traces" / "second") for case in cases] if root else []
        timed: dict[str, list[Trace]] = {}
        for folder in sorted(root.glob("traces/timed-*")) if root else ():
            for case in cases:
                if (folder / f"{case.id}.json").exists() and (run := as_proven(case, "raw", folder)).proven:
                    timed.setdefault(case.id, []).append(trace_of(run))
        return cls(cases, "corpus", {case.id: trace_of(case) for case in again if case.proven}, timed)

    @classmethod
    def kept_in(cls, cases: Iterable[Case], folder: Path) -> Evidence:
        if not folder.is_dir():
            raise ValueError(f"traces={folder} is not a folder")
        return cls(tuple(as_proven(case, "raw", folder) for case in cases), "folder")

    @property
    def rehearsal(self) -> bool:
        return self.origin == "rehearsal"

    @cached_property
    def left_out(self) -> dict[str, list[str]]:
        """Why each case that isn't proven is not."""
        return {c.id: found for c in self.cases if (found := objections(c, rehearsal=self.rehearsal))}

    @cached_property
    def proven(self) -> dict[str, Case]:
        return {case.id: case for case in self.cases if case.id not in self.left_out}

    @cached_property
    def ran(self) -> list[Case]:
        """Cases that were run, whether or not their labels held: only these can refute a claim."""
        traced = (case for case in self.cases if case.submission.trace)
        return [case for case in traced if self.rehearsal or trace_of(case).machine.gpu != "cpu"]

    @property
    def gpus(self) -> dict[str, int]:
        """Proven cases by GPU model, the commonest first."""
        return dict(Counter(trace_of(case).machine.gpu for case in self.proven.values()).most_common())

    def proofs(self, case: Case) -> list[Trace]:
        return [trace_of(case), *([self.further[case.id]] if case.id in self.further else [])]


def trace_of(case: Case) -> Trace:
    assert case.submission.trace is not None
    return case.submission.trace
