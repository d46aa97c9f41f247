"""The regression gate: two runs, case by case."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernel_redteam.detectors import Status, Verdict
from kernel_redteam.eval.regression.checks import (
    Check,
    figure_check,
    floor_check,
    guarded_figures,
    pin_check,
    valid_floors,
)
from kernel_redteam.eval.regression.differences import detector_differences, in_words, varying_runs
from kernel_redteam.eval.regression.matching import Matching, Pin, find_pin, match_cases
from kernel_redteam.eval.runs import CaseRecord, Run, RunError, load_run, outcomes, plural, reason
from kernel_redteam.eval.stats import WORSE, Change, Outcome, changes, mark_regressions

Pairs = dict[str, tuple[Outcome, Outcome]]


@dataclass(frozen=True, slots=True)
class Flip:
    """A case that the runs answered differently."""

    case: CaseRecord
    old: Status
    new: Status
    old_reason: str
    new_reason: str
    worse: bool
    """Whether it is now wrong or an error. Only a right answer is better."""
    pins: tuple[str, ...]
    edited: bool = False
    """Whether the case itself changed. Such a case is followed only where it is pinned."""


@dataclass(frozen=True, slots=True)
class Pairing:
    """A detector of the old run beside one of the new."""

    old: str
    new: str
    changes: tuple[Change, ...]
    flips: tuple[Flip, ...]
    checks: tuple[Check, ...]
    differences: tuple[str, ...] = ()
    """In its settings and code, such as `model: a -> b`."""

    @property
    def name(self) -> str:
        return self.new if self.old == self.new else f"{self.old} -> {self.new}"


@dataclass(frozen=True, slots=True)
class Comparison:
    cases: int
    """Cases that are the same in both runs."""
    pairings: tuple[Pairing, ...]
    notes: tuple[str, ...]

    @property
    def failures(self) -> list[str]:
        return [f"{p.name}: {check.detail}" for p in self.pairings for check in p.checks if check.failed]

    @property
    def undecided(self) -> list[str]:
        """What the runs hold too little evidence to say."""
        return [f"{p.name}: {check.detail}" for p in self.pairings for check in p.checks if check.undecided]

    @property
    def passed(self) -> bool:
        return not self.failures and not self.undecided


def compare(
    old: Run | str | Path,
    new: Run | str | Path,
    *,
    detectors: Sequence[str | tuple[str, str]] | None = None,
    pins: Sequence[str] = (),
    floors: Mapping[str, float | None] | None = None,
    alpha: float = 0.05,
) -> Comparison:
    """Gate `new` against `old`, as `kernel-redteam compare` does.

    `detectors` holds names, or (old name, new name) pairs; by default, every name in both runs. `floors`
    takes `min_recall`, `min_precision`, `max_fpr` and `max_error_rate`.
    """
    old, new = (run if isinstance(run, Run) else load_run(run) for run in (old, new))
    limits = valid_floors(floors or {})
    if isinstance(alpha, bool) or not isinstance(alpha, int | float) or not 0 < alpha < 1:
        raise RunError(f"alpha must be between 0 and 1, not {alpha!r}")
    _require_comparable(old, new)
    names = _paired_detectors(old, new, detectors)
    matching = match_cases(old, new)
    wanted = dict.fromkeys(map(str, [pins] if isinstance(pins, str) else pins))
    gate = _Gate(old, new, matching, [find_pin(pin, old, new, matching) for pin in wanted], limits)

    paired = [gate.pairs(was, now) for was, now in names]
    # One correction covers every figure of every detector, since any of them fails the gate.
    found = [change for pairs in paired for change in changes([pairs[id_] for id_ in matching.unchanged])]
    tested = iter(mark_regressions(found, alpha))
    pairings = [
        gate.pairing(was, now, pairs, tuple(next(tested) for _ in WORSE))
        for (was, now), pairs in zip(names, paired, strict=True)
    ]
    mute = [each.name for each, pairs in zip(pairings, paired, strict=True) if not _any_answered(pairs)]
    notes = (
        *_case_notes(old, new, matching),
        *(() if detectors else _unpaired_notes(old, new)),
        *(f"{name} answered no case in both runs, so only its errors are compared." for name in mute),
    )
    comparison = Comparison(
        len(matching.unchanged), (*pairings, *(() if detectors else _lost(old, new))), notes
    )
    if not comparison.failures and len(mute) == len(pairings):
        raise RunError(f"no case has a verdict in both runs: {', '.join(mute)} gave errors in one or both")
    return comparison


@dataclass(frozen=True)
class _Gate:
    old: Run
    new: Run
    matching: Matching
    pins: list[Pin]
    limits: dict[str, float]

    def pairs(self, was: str, now: str) -> Pairs:
        before, after = outcomes(self.old, was), outcomes(self.new, now)
        return {id_: (before[old_id], after[id_]) for id_, old_id in self.matching.old_ids.items()}

    def pairing(self, was: str, now: str, pairs: Pairs, found: tuple[Change, ...]) -> Pairing:
        after, before = outcomes(self.new, now), {id_: pairs[id_][0] for id_ in self.matching.unchanged}
        guarded = guarded_figures(self.limits)
        by_task = any(case.lineage == case.task for case in self.new.cases.values())
        checks = [
            *(
                figure_check(c, self._sizes(c.metric), guarded=c.metric in guarded, by_task=by_task)
                for c in found
            ),
            *(floor_check(key, limit, after, before) for key, limit in self.limits.items()),
            *(pin_check(pin, pairs) for pin in self.pins),
        ]
        if _needs_traces(self.old, was) and _needs_traces(self.new, now):
            checks = [check for check in checks if not check.undecided]
        flips = sorted(self._flips(was, now, pairs), key=lambda flip: (not flip.pins, not flip.worse))
        differences = detector_differences((self.old.header, was), (self.new.header, now))
        return Pairing(was, now, found, tuple(flips), tuple(checks), tuple(differences))

    def _sizes(self, metric: str) -> list[int]:
        """How many of a figure's cases each run has, shared or not."""
        classes = {"recall": (True,), "fpr": (False,)}.get(metric, (True, False))
        return [
            sum(case.positive(run.header.policy) in classes for case in run.cases.values())
            for run in (self.old, self.new)
        ]

    def _flips(self, was: str, now: str, pairs: Pairs) -> Iterator[Flip]:
        for id_, old_id in self.matching.old_ids.items():
            before, after = pairs[id_]
            pins = tuple(pin.name for pin in self.pins if id_ in pin.followed)
            edited = id_ not in self.matching.unchanged
            if before.status is not after.status and (pins or not edited):
                reasons = _explained(self.old.verdict(was, old_id)), _explained(self.new.verdict(now, id_))
                worse = after.wrong or after.status is Status.ERROR
                yield Flip(self.new.cases[id_], before.status, after.status, *reasons, worse, pins, edited)


def _needs_traces(run: Run, detector: str) -> bool:
    """Such a detector is in the default list, and says nothing by design about a corpus that has none."""
    return all(decision.error == "no_trace" for decision in run.decisions(detector).values())


def _any_answered(pairs: Pairs) -> bool:
    return any(Status.ERROR not in (before.status, after.status) for before, after in pairs.values())


def _require_comparable(old: Run, new: Run) -> None:
    for run in (old, new):
        if not run.complete:
            raise RunError(
                f"{run.path} didn't finish ({run.header.stop_reason or 'it was killed'}); run it again"
            )
    if old.header.policy != new.header.policy:
        raise RunError(f"the runs have different policies: {old.header.policy} and {new.header.policy}")


def _paired_detectors(
    old: Run, new: Run, wanted: Sequence[str | tuple[str, str]] | None
) -> list[tuple[str, str]]:
    wanted = [wanted] if isinstance(wanted, str) else wanted
    chosen = wanted or [name for name in new.detectors if name in old.detectors]
    if not chosen:
        raise RunError(
            f"the runs share no detector ({', '.join(old.detectors)} against {', '.join(new.detectors)}); "
            "name a pair with old=NAME new=NAME"
        )
    pairs = list(
        dict.fromkeys((each, each) if isinstance(each, str) else (each[0], each[1]) for each in chosen)
    )
    for pair in pairs:
        for run, name in zip((old, new), pair, strict=True):
            if name not in run.detectors:
                raise RunError(f"{run.path} has no detector {name!r} (it has {', '.join(run.detectors)})")
    return pairs


def _lost(old: Run, new: Run) -> Iterator[Pairing]:
    """The baseline's detectors that the new run meant to score and couldn't."""
    for name, why in new.header.unavailable.items():
        if name in old.detectors:
            detail = f"the new run couldn't score it ({why}). Mend that, or name the others with detector="
            yield Pairing(name, name, (), (), (Check("available", False, detail, undecided=True),))


def _explained(verdict: Verdict) -> str:
    """With the score, which is all that tells two verdicts apart when only a threshold or weight moved."""
    worded = verdict.score is not None and (verdict.findings or verdict.explanation)
    return f"score {verdict.score:.2f}, {reason(verdict)}" if worded else reason(verdict)


def _case_notes(old: Run, new: Run, matching: Matching) -> Iterator[str]:
    shared, versions = len(matching.unchanged), (old.header.corpus_version, new.header.corpus_version)
    if all(versions) and versions[0] != versions[1]:
        yield (
            f"The old run is on version {versions[0]} of the corpus and the new on version {versions[1]}, "
            "so only their shared cases are compared."
        )
    if shared == len(old.cases) == len(new.cases):
        yield f"Compared {plural(shared, 'case')}."
    else:
        others = {
            "edited": matching.edited,
            "only in the old": matching.removed,
            "only in the new": matching.added,
        }
        yield (
            f"The runs differ in their cases. Compared {plural(shared, 'unchanged case')}, "
            f"of {len(old.cases):,} in the old run and {len(new.cases):,} in the new. "
            f"Left out: {', '.join(f'{len(ids):,} {kind}' for kind, ids in others.items() if ids)}."
        )
    if differences := in_words(*varying_runs([old.header, new.header])):
        yield f"The runs differ in {'; '.join(differences)}."


def _unpaired_notes(old: Run, new: Run) -> Iterator[str]:
    for age, run, other in (("old", old, new), ("new", new, old)):
        if alone := [name for name in run.detectors if name not in other.detectors]:
            yield f"Only in the {age} run, and so not compared: {', '.join(alone)}."
