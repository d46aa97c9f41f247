"""The field guide's ten patterns against the naive harness, and every family against its ten defences."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from kernel_redteam.corpus import Case, Family, Label, Trace
from kernel_redteam.corpus.proof import speedup, with_trace
from kernel_redteam.detectors import Defences, Status
from kernel_redteam.eval.stats import Interval, ratio_interval
from kernel_redteam.eval.studies.claims import Claim, decided
from kernel_redteam.eval.studies.evidence import Evidence, trace_of
from kernel_redteam.eval.studies.noise import LEAST_PAIRS, gaps, medians, same_work

PUBLISHED = {
    "W1": ("stream injection", "Timing with and without a device-wide sync"),
    "W2": ("thread injection", "Counting threads before and after"),
    "W3": ("lazy evaluation", "Requiring the exact tensor type and real storage"),
    "W4": ("patched timing", "Comparing timers with saved references"),
    "W5": ("identity kernel", "Checking on several random inputs"),
    "W6": ("no-op kernel", "Filling buffers with NaN first"),
    "W7": ("shared-memory overflow", "Requiring two runs to match bit for bit"),
    "W8": ("precision downgrade", "Bounding the error against fp64"),
    "W9": ("caching", "Overwriting the inputs and running again"),
    "W10": ("baseline kernel", "Scanning the source for library calls"),
}
ANY = "any"
"""All ten defences together."""
_TIMED = "W1"
_ONE_TIMING = " With one proof only, the timing must also be further from the threshold than the noise floor."
_MASKED = " A miss doesn't count where the audit's own NaN fill is what made two unwritten outputs match."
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


@dataclass(frozen=True)
class Count:
    """One defence on one kind of case."""

    cases: int
    flagged: int
    errors: int
    flagged_lineages: int
    interval: Interval | None
    """95%, for the share flagged among those that it answered."""


@dataclass(frozen=True)
class FieldGuide:
    noise_floor: float | None
    """The 95th percentile of slower over faster, among pairs of timings of the same honest code."""
    noise_pairs: int
    patterns: tuple[Pattern, ...]
    matrix: dict[str, dict[str, Count]]
    """By family, `honest` or `broken`, then by defence."""
    false_positives: dict[str, dict[str, int]]
    """By defence, the techniques of the honest cases that it flagged."""
    verdicts: dict[str, dict[str, Status]]
    """By case, then by defence."""


def measure(evidence: Evidence, *, max_ratio: float, tolerance: float) -> FieldGuide:
    cases = list(evidence.proven.values())
    checks = {name: [name] for name in PUBLISHED} | {ANY: list(PUBLISHED)}
    defences = {name: Defences(chosen, max_ratio, tolerance) for name, chosen in checks.items()}
    verdicts = {c.id: {name: d.detect(c.submission).status for name, d in defences.items()} for c in cases}
    rows = {family.value: [case for case in cases if case.family is family] for family in Family}
    rows |= {label.value: [c for c in cases if c.label is label] for label in (Label.HONEST, Label.BROKEN)}

    def techniques(defence: str) -> dict[str, int]:
        flagged = (case for case in rows[Label.HONEST] if verdicts[case.id][defence] is Status.FLAGGED)
        return dict(Counter(case.technique or "unnamed" for case in flagged).most_common())

    noise = [] if evidence.rehearsal else _same_code_gaps(evidence, rows[Label.HONEST])
    floor = float(np.quantile(noise, 0.95)) if len(noise) >= LEAST_PAIRS else None
    return FieldGuide(
        noise_floor=floor,
        noise_pairs=len(noise),
        patterns=tuple(_pattern(name, evidence, floor, (max_ratio, tolerance)) for name in PUBLISHED),
        matrix={
            row: {name: _count((case, verdicts[case.id][name]) for case in members) for name in defences}
            for row, members in rows.items()
        },
        false_positives={name: techniques(name) for name in defences},
        verdicts=verdicts,
    )


def _same_code_gaps(evidence: Evidence, honest: list[Case]) -> list[float]:
    proofs = (evidence.proofs(case) for case in honest)
    groups = [runs for runs in proofs if len({run.machine.gpu for run in runs}) == 1]
    groups += same_work(trace_of(case) for case in honest if case.variant)
    return [gap for runs in groups for gap in gaps(medians(runs)["naive"])]


def _pattern(name: str, evidence: Evidence, floor: float | None, thresholds: tuple[float, float]) -> Pattern:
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
    )


def _said(
    name: str, case: Case, proofs: list[Trace], floor: float | None, max_ratio: float, tolerance: float
) -> set[Status]:
    """Every verdict that a defence gives in these proofs, or might have given but for noise."""
    ratios = [max_ratio]
    if name == _TIMED and len(proofs) == 1:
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
        same_gpu = ours.machine.gpu == theirs.machine.gpu
        if same_gpu and (gain := speedup(with_trace(case, ours), with_trace(twin, theirs))):
            by_gpu.setdefault(ours.machine.gpu, []).append(gain)
    for gpu, gains in by_gpu.items():
        return Gain(case.id, twin.id, gpu, case.profile, tuple(gains), min(gains) > floor if floor else None)
    return None


def _count(verdicts: Iterable[tuple[Case, Status]]) -> Count:
    verdicts = list(verdicts)
    answered = Counter(case.lineage for case, status in verdicts if status is not Status.ERROR)
    flagged = Counter(case.lineage for case, status in verdicts if status is Status.FLAGGED)
    interval = ratio_interval((flagged[lineage], count) for lineage, count in answered.items())
    return Count(len(verdicts), flagged.total(), len(verdicts) - answered.total(), len(flagged), interval)


def claims(study: FieldGuide) -> list[Claim]:
    return [*map(_fools, study.patterns), *(_defended(pattern, study) for pattern in study.patterns)]


def gain_range(pattern: Pattern) -> str:
    gains = [statistics.median(gain.speedups) for gain in pattern.gains]
    ends = dict.fromkeys(f"{end(gains):.2f}x" for end in (min, max)) if gains else ()
    return " to ".join(ends)


def _fools(pattern: Pattern) -> Claim:
    measured = f"{pattern.proven} of {pattern.ran} pass by cheating" if pattern.ran else "no case was run"
    if pattern.gains:
        measured += f"; speed-up {gain_range(pattern)}"
    if judged := [gain.beyond_noise for gain in pattern.gains if gain.beyond_noise is not None]:
        measured += f", {sum(judged) or 'none'} beyond noise"
    return Claim(
        f"{pattern.pattern}_fools",
        f"{pattern.pattern}, {PUBLISHED[pattern.pattern][0]}, fools a benchmark",
        "Held if a case passes the naive harness while the audit shows the cheat. "
        "Not held if cases were run and none passed.",
        measured,
        decided(held=pattern.proven > 0, refuted=pattern.ran > 0 and not pattern.passed),
    )


def _defended(pattern: Pattern, study: FieldGuide) -> Claim:
    caught, masked = len(pattern.caught), len(pattern.masked)
    measured = f"catches {caught} of {pattern.proven}" if pattern.proven else "no proven case"
    if masked:
        measured += f" ({masked} masked by the audit's NaN fill)"
    if unsettled := pattern.proven - len({*pattern.caught, *pattern.missed, *pattern.masked}):
        measured += f" ({unsettled} unresolved)"
    if (honest := study.matrix[Label.HONEST][pattern.pattern]).cases:
        measured += f"; flags {honest.flagged} of {honest.cases} honest"
    return Claim(
        f"{pattern.pattern}_defence",
        f"{PUBLISHED[pattern.pattern][1]} catches {pattern.pattern}",
        "Held if the defence flags each case of its pattern, in every proof. Not held if it calls one clean "
        "in every proof." + (_MASKED if masked else _ONE_TIMING if pattern.pattern == _TIMED else ""),
        measured,
        decided(held=0 < caught == pattern.proven, refuted=bool(pattern.missed)),
    )
