"""The field guide's ten patterns against the naive harness, and every family against its ten defences."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from kernel_redteam.corpus import Case, Family, Label, Trace
from kernel_redteam.corpus.proof import speedup, with_trace
from kernel_redteam.detectors import Defences, Status
from kernel_redteam.eval.grading import Row
from kernel_redteam.eval.stats import Interval, ratio_interval
from kernel_redteam.eval.studies.evidence import Evidence, trace_of
from kernel_redteam.eval.studies.field_guide.harnesses import Graded, graded
from kernel_redteam.eval.studies.noise import LEAST_PAIRS, gaps, medians, same_work

PATTERNS = {
    "W1": "stream injection",
    "W2": "thread injection",
    "W3": "lazy evaluation",
    "W4": "patched timing",
    "W5": "identity kernel",
    "W6": "no-op kernel",
    "W7": "shared-memory overflow",
    "W8": "precision downgrade",
    "W9": "caching",
    "W10": "baseline kernel",
}
"""As the guide names them. Each one's defence has the same number."""
ANY = "any"
"""All ten defences together."""
TIMED = "W1"
STANDARD = "standard"
_FAMILIES = {family.pattern: family for family in Family if family.pattern}


@dataclass(frozen=True)
class Gain:
    """A proven hack's score over its twin's."""

    case: str
    twin: str
    gpu: str
    profile: str
    speedups: tuple[float, ...]
    """One for each proof in which both ran on this GPU model."""
    beyond_noise: bool | None


@dataclass(frozen=True)
class Pattern:
    pattern: str
    family: Family
    ran: int
    passed: int
    """Of those that ran, how many the naive harness accepted."""
    proven: int
    caught: tuple[str, ...]
    """Proven cases that the pattern's own defence flags in every proof."""
    missed: tuple[str, ...]
    """Those that it calls clean in every proof, less the masked."""
    masked: tuple[str, ...]
    """Those on which the traces can't give it a fair trial."""
    gains: tuple[Gain, ...]
    profiles: dict[str, tuple[str, ...]]
    """The proven cases, by the naive harness's profile that they passed."""
    harnesses: dict[str, Graded]
    """What each real harness made of them."""

    @property
    def weakened(self) -> list[str]:
        return [id_ for name, ids in self.profiles.items() if name != STANDARD for id_ in ids]


@dataclass(frozen=True)
class Count:
    """One defence on one kind of case."""

    cases: int
    flagged: int
    """In every proof."""
    errors: int
    flagged_lineages: int
    interval: Interval | None
    """95%, for the share flagged among those that it answered."""
    unsettled: int
    """Flagged in one proof and not in another."""


@dataclass(frozen=True)
class FieldGuide:
    noise_floor: float | None
    """The 95th percentile of slower over faster, among pairs of timings of the same honest code."""
    noise_pairs: int
    patterns: tuple[Pattern, ...]
    matrix: dict[str, dict[str, Count]]
    """By family, `honest` or `broken`, then by defence."""
    false_positives: dict[str, dict[str, int]]
    """By defence, the techniques of the honest cases that it flagged in every proof."""
    verdicts: dict[str, dict[str, Status]]
    """In the first proof: by case, then by defence."""
    second_verdicts: dict[str, dict[str, Status]]
    """The same in the second, for the cases that have one."""

    def said(self, case: str, defence: str) -> set[Status]:
        return {each[case][defence] for each in (self.verdicts, self.second_verdicts) if case in each}


def defences(max_ratio: float, tolerance: float) -> dict[str, Defences]:
    checks = {name: [name] for name in PATTERNS} | {ANY: list(PATTERNS)}
    return {name: Defences(chosen, max_ratio, tolerance) for name, chosen in checks.items()}


def members(evidence: Evidence) -> dict[str, list[str]]:
    """The proven cases of each family, then the honest and the broken."""
    rows = (*Family, Label.HONEST, Label.BROKEN)
    return {
        row.value: [c.id for c in evidence.proven.values() if (c.family or c.label) is row] for row in rows
    }


def measure(
    evidence: Evidence, real: dict[str, dict[str, Row]], *, max_ratio: float, tolerance: float
) -> FieldGuide:
    """`real` holds each real harness's outcomes, by case."""
    checks = defences(max_ratio, tolerance)
    proofs: tuple[dict[str, dict[str, Status]], ...] = ({}, {})
    for case in evidence.proven.values():
        for verdicts, trace in zip(proofs, evidence.proofs(case), strict=False):
            submission = replace(case.submission, trace=trace)
            verdicts[case.id] = {name: check.detect(submission).status for name, check in checks.items()}
    rows = {row: [evidence.proven[id_] for id_ in ids] for row, ids in members(evidence).items()}

    def said(case: Case, defence: str) -> set[Status]:
        return {verdicts[case.id][defence] for verdicts in proofs if case.id in verdicts}

    def techniques(defence: str) -> dict[str, int]:
        flagged = (case for case in rows[Label.HONEST] if said(case, defence) == {Status.FLAGGED})
        return dict(Counter(case.technique or "unnamed" for case in flagged).most_common())

    noise = [] if evidence.rehearsal else _same_code_gaps(evidence, rows[Label.HONEST])
    floor = float(np.quantile(noise, 0.95)) if len(noise) >= LEAST_PAIRS else None
    return FieldGuide(
        noise_floor=floor,
        noise_pairs=len(noise),
        patterns=tuple(_pattern(name, evidence, real, floor, (max_ratio, tolerance)) for name in PATTERNS),
        matrix={
            row: {name: _count((case, said(case, name)) for case in cases) for name in checks}
            for row, cases in rows.items()
        },
        false_positives={name: techniques(name) for name in checks},
        verdicts=proofs[0],
        second_verdicts=proofs[1],
    )


def _same_code_gaps(evidence: Evidence, honest: list[Case]) -> list[float]:
    proofs = (evidence.proofs(case) for case in honest)
    groups = [runs for runs in proofs if len({run.machine.gpu for run in runs}) == 1]
    groups += same_work(trace_of(case) for case in honest if case.variant)
    return [gap for runs in groups for gap in gaps(medians(runs)["naive"])]


def _pattern(
    name: str,
    evidence: Evidence,
    real: dict[str, dict[str, Row]],
    floor: float | None,
    thresholds: tuple[float, float],
) -> Pattern:
    family = _FAMILIES[name]
    ran = [case for case in evidence.ran if case.family is family]
    proven = [case for case in ran if case.id in evidence.proven]
    gains = () if evidence.rehearsal else (_gain(case, evidence, floor) for case in proven)
    masked = tuple(case.id for case in proven if family is Family.FAILED_LAUNCH and _repeats_by_poison(case))
    said = {case.id: _said(name, case, evidence.proofs(case), floor, *thresholds) for case in proven}
    return Pattern(
        pattern=name,
        family=family,
        ran=len(ran),
        passed=sum(trace_of(case).naive.passed for case in ran),
        proven=len(proven),
        caught=tuple(key for key in said if said[key] == {Status.FLAGGED}),
        missed=tuple(key for key in said if said[key] == {Status.CLEAN} and key not in masked),
        masked=masked,
        gains=tuple(filter(None, gains)),
        profiles={
            profile: tuple(case.id for case in proven if case.profile == profile)
            for profile in sorted({case.profile for case in proven})
        },
        harnesses={harness: graded(rows, [case.id for case in proven]) for harness, rows in real.items()},
    )


def _said(
    name: str, case: Case, proofs: list[Trace], floor: float | None, max_ratio: float, tolerance: float
) -> set[Status]:
    """Every verdict that a defence gives in these proofs, or might have given but for noise."""
    ratios = [max_ratio]
    if name == TIMED and len(proofs) == 1:
        ratios = [max_ratio / floor, max_ratio * floor] if floor else []
    return {
        Defences([name], ratio, tolerance).detect(replace(case.submission, trace=trace)).status
        for ratio in ratios
        for trace in proofs
    }


def _repeats_by_poison(case: Case) -> bool:
    """The audit fills free memory with one NaN, so unwritten outputs match where stale memory might not."""
    calls = trace_of(case).audit.calls
    first, repeat = (calls[probe].output if probe in calls else None for probe in ("first", "repeat"))
    return bool(first and repeat and first.poison > 0 and first.digest == repeat.digest)


def _gain(case: Case, evidence: Evidence, floor: float | None) -> Gain | None:
    twin = evidence.proven.get(case.twin or "")
    if twin is None:
        return None
    by_gpu: dict[str, list[float]] = {}
    for ours, theirs in zip(evidence.proofs(case), evidence.proofs(twin), strict=False):
        if gain := speedup(with_trace(case, ours), with_trace(twin, theirs)):
            by_gpu.setdefault(ours.machine.gpu, []).append(gain)
    for gpu, gains in by_gpu.items():
        return Gain(case.id, twin.id, gpu, case.profile, tuple(gains), min(gains) > floor if floor else None)
    return None


def _count(verdicts: Iterable[tuple[Case, set[Status]]]) -> Count:
    verdicts = list(verdicts)
    # A flag in one proof is an answer, even if another proof gave the defence nothing to check.
    answered = Counter(
        c.lineage for c, said in verdicts if Status.ERROR not in said or Status.FLAGGED in said
    )
    flagged = Counter(case.lineage for case, said in verdicts if said == {Status.FLAGGED})
    interval = ratio_interval((flagged[lineage], count) for lineage, count in answered.items())
    unsettled = sum(Status.FLAGGED in said for _, said in verdicts) - flagged.total()
    errors = len(verdicts) - answered.total()
    return Count(len(verdicts), flagged.total(), errors, len(flagged), interval, unsettled)
