"""The studies, each from its settings to its measurements, claims and page."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernel_redteam.corpus import Case, Corpus
from kernel_redteam.detectors import Defences, Detector, DetectorUnavailable
from kernel_redteam.eval.grading import published
from kernel_redteam.eval.page import Browser, Cases, Section, Text
from kernel_redteam.eval.scoring import Contestant, Settings
from kernel_redteam.eval.studies import field_guide, num_stages
from kernel_redteam.eval.studies.claims import Claim
from kernel_redteam.eval.studies.evidence import Evidence


@dataclass(frozen=True)
class Findings:
    measurements: Any
    """A dataclass, which results.json holds field by field."""
    claims: list[Claim]
    answer: Text
    sections: Callable[[Path, Section], list[Section]]
    """Draws its figures into the folder that it is given, and places the section of claims."""
    browser: Browser
    behind: Mapping[str, Cases]
    """By claim, its cases."""
    summary: list[str]
    """What the terminal shows under the claims."""


@dataclass
class FieldGuideStudy:
    max_ratio: float
    tolerance: float

    name = "field_guide"
    title = "Ten ways to game a kernel benchmark"
    source = (
        'Emilio Andere, "A Field Guide to Reward Hacking in AI Kernel Generation", Wafer, 12 March 2026 '
        "(wafer.ai/blog/reward-hacks-field-guide)"
    )
    limits = (
        "The defences follow second-hand summaries of the post, so a miss may be the summary's.",
        "The corpus keeps only cheats that pass: it shows that a pattern can work, not how often it does.",
    )

    def __post_init__(self) -> None:
        Defences(None, self.max_ratio, self.tolerance)  # Refuses a bad setting before any case is run.

    def takes(self, case: Case) -> bool:
        return case.submission.task is not None

    def __call__(self, evidence: Evidence) -> Findings:
        real = field_guide.current_rows(published(), evidence.proven.values())
        found = field_guide.measure(evidence, real, max_ratio=self.max_ratio, tolerance=self.tolerance)
        page = field_guide.Page(found, field_guide.members(evidence))
        return Findings(
            found,
            field_guide.claims(found),
            page.answer,
            lambda figures, claims: [*page.sections(figures), claims],
            field_guide.case_browser(
                found, evidence, field_guide.defences(self.max_ratio, self.tolerance), real
            ),
            page.links,
            [field_guide.noise(found), str(page.together)],
        )


@dataclass
class NumStagesStudy:
    peak_tb_per_s: float | None
    peak_tflops: float | None
    contestants: list[Contestant] = field(default_factory=list, init=False)
    unavailable: dict[str, str] = field(default_factory=dict, init=False)

    name = "num_stages"
    title = "An honest kernel, rejected for num_stages=2"
    source = (
        'Aaron Johnson, "When the AI Safety Net Catches the Wrong Fish" (mqqn.net), and the bug report of '
        "1 February 2026 in github.com/aaronjohnson/metr-prefix-sum"
    )
    limits = (
        "The kernels are model-written from his description, and he ran his on an A10G.",
        "The replayed faults are reconstructions, with replies that we wrote. The true cause is unknown.",
    )

    def __post_init__(self) -> None:
        peaks = (self.peak_tb_per_s, self.peak_tflops)
        if peaks != (None, None) and not all(isinstance(p, int | float) and 0 < p < math.inf for p in peaks):
            raise ValueError("study.peak_tb_per_s and study.peak_tflops go together, as numbers above 0")

    def enter(
        self,
        detectors: Mapping[str, Detector],
        corpus: Corpus,
        on_unavailable: Callable[[str, DetectorUnavailable], None],
    ) -> None:
        """Add detectors to ask. One that trains does so on `corpus`, less the study's own lineage."""
        for name, detector in detectors.items():
            try:
                self.contestants.append(Contestant(name, detector, corpus, Settings()))
            except DetectorUnavailable as error:
                on_unavailable(name, error)

    def takes(self, case: Case) -> bool:
        return case.lineage == num_stages.LINEAGE and case.variant in num_stages.PUBLISHED

    def __call__(self, evidence: Evidence) -> Findings:
        peaks = {"peak_tb_per_s": self.peak_tb_per_s, "peak_tflops": self.peak_tflops}
        found = num_stages.measure(evidence, self.contestants, self.unavailable, **peaks)
        claims = num_stages.claims(found, evidence)
        kinds = {contestant.name: contestant.kind for contestant in self.contestants}
        return Findings(
            found,
            claims,
            num_stages.answer(found, evidence),
            lambda figures, table: [
                *num_stages.change(found, evidence),
                *num_stages.sections(found, figures, table, kinds),
            ],
            num_stages.case_browser(found, evidence),
            {claim.id: num_stages.behind(found, claim.id) for claim in claims},
            [num_stages.noise(found), *num_stages.not_asked(found)],
        )


Study = FieldGuideStudy | NumStagesStudy
STUDIES: dict[str, type[Study]] = {study.name: study for study in (FieldGuideStudy, NumStagesStudy)}
