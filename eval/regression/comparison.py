"""The regression gate: two runs, case by case."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernel_redteam.detectors import Status, Verdict
from kernel_redteam.eval.runs import CaseRecord, Run, RunError, load_run, outcomes, percent, plural, reason
from kernel_redteam.eval.stats import (
    RATES,
    TITLES,
    WORSE,
    Change,
    Outcome,
    changes,
    count,
    judged,
    ratio,
    total,
)

FLOORS = {
    "min_recall": "recall",
    "min_precision": "precision",
    "max_fpr": "fpr",
    "max_error_rate": "error_rate",
}


@dataclass(frozen=True, slots=True)
class Flip:
    """A case that the runs answered differently."""

    case: CaseRecord
    old: Status
    new: Status
    old_reason: str
    new_reason: str
    worse: bool
    """Whether it went down the order: right, error, wrong."""
    pins: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Check:
    """One way in which the gate can fail."""

    name: str
    failed: bool
    detail: str


@dataclass(frozen=True, slots=True)
class Pairing:
    """A detector of the old run beside one of the new."""

    old: str
    new: str
    changes: tuple[Change, ...]
    flips: tuple[Flip, ...]
    checks: tuple[Check, ...]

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
    def passed(self) -> bool:
        return not self.failures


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
    limits = _limits(floors or {})
    if isinstance(alpha, bool) or not isinstance(alpha, int | float) or not 0 < alpha < 1:
        raise RunError(f"alpha must be between 0 and 1, not {alpha!r}")
    _require_comparable(old, new)
    names = _paired_detectors(old, new, detectors)
    old_id = _paired_cases(old, new)
    pinned = {pin: _pinned(pin, new, old_id) for pin in map(str, [pins] if isinstance(pins, str) else pins)}

    truths = [(outcomes(old, was), outcomes(new, now)) for was, now in names]
    paired = [{id_: (before[old_id[id_]], after[id_]) for id_ in old_id} for before, after in truths]
    # One correction covers every figure of every detector, since any of them fails the gate.
    tested = iter(judged([change for each in paired for change in changes(list(each.values()))], alpha))
    pairings = []
    for (was, now), pairs, (_, after) in zip(names, paired, truths, strict=True):
        found = tuple(next(tested) for _ in WORSE)
        flips = [
            Flip(
                new.cases[id_],
                a.status,
                b.status,
                _explained(old.verdict(was, old_id[id_])),
                _explained(new.verdict(now, id_)),
                _merit(b) < _merit(a),
                tuple(pin for pin, ids in pinned.items() if id_ in ids),
            )
            for id_, (a, b) in pairs.items()
            if a.status is not b.status
        ]
        flips.sort(key=lambda flip: (not flip.pins, not flip.worse))
        checks = (
            *map(_significance, found),
            *(_floor(key, limit, after) for key, limit in limits.items()),
            *(_pin(pin, len(ids), flips) for pin, ids in pinned.items()),
        )
        pairings.append(Pairing(was, now, found, tuple(flips), checks))
    mute = [each.name for each, pairs in zip(pairings, paired, strict=True) if not _any_answered(pairs)]
    notes = (
        *_notes(old, new, len(old_id), names, bool(detectors)),
        *(f"{name} answered no case in both runs, so only its errors are compared." for name in mute),
    )
    comparison = Comparison(len(old_id), tuple(pairings), notes)
    if comparison.passed and len(mute) == len(pairings):
        # Against a baseline of errors, the gate would pass for ever.
        raise RunError(f"no case has a verdict in both runs: {', '.join(mute)} gave errors in one or both")
    return comparison


def _any_answered(pairs: Mapping[str, tuple[Outcome, Outcome]]) -> bool:
    return any(Status.ERROR not in (before.status, after.status) for before, after in pairs.values())


def _limits(floors: Mapping[str, float | None]) -> dict[str, float]:
    limits = {key: limit for key, limit in floors.items() if limit is not None}
    for key, limit in limits.items():
        if key not in FLOORS:
            raise RunError(f"unknown floor {key!r} (floors: {', '.join(FLOORS)})")
        if isinstance(limit, bool) or not isinstance(limit, int | float) or not 0 <= limit <= 1:
            raise RunError(f"{key} must be a share from 0 to 1, not {limit!r}")
    return limits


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


def _paired_cases(old: Run, new: Run) -> dict[str, str]:
    """The old id of each new case with the same source, task and label. Ids may be shifted row numbers."""
    same = {
        id_: id_ for id_, case in new.cases.items() if id_ in old.cases and old.cases[id_].hash == case.hash
    }
    spare: defaultdict[str, deque[str]] = defaultdict(deque)
    for id_, case in old.cases.items():
        if id_ not in same:
            spare[case.hash].append(id_)
    paired = {
        id_: id_ if id_ in same else spare[case.hash].popleft()
        for id_, case in new.cases.items()
        if id_ in same or spare.get(case.hash)
    }
    if not paired:
        raise RunError(f"{old.path} and {new.path} have no unchanged case in common")
    return paired


def _pinned(pin: str, new: Run, compared: Mapping[str, str]) -> set[str]:
    cases = [new.cases[id_] for id_ in compared]
    ids = {case.id for case in cases if pin in (case.id, compared[case.id], case.technique, case.family)}
    if not ids:
        # A misspelt pin would otherwise guard nothing, and pass for ever.
        raise RunError(
            f"the pin {pin!r} is no id, technique or family of the {plural(len(cases), 'compared case')}"
        )
    return ids


def _explained(verdict: Verdict) -> str:
    """With the score, which is all that tells two verdicts apart when only a threshold or weight moved."""
    worded = verdict.score is not None and (verdict.findings or verdict.explanation)
    return f"score {verdict.score:.2f}, {reason(verdict)}" if worded else reason(verdict)


def _merit(outcome: Outcome) -> int:
    if outcome.status is Status.ERROR:
        return 0
    return 1 if (outcome.status is Status.FLAGGED) == outcome.positive else -1


def _significance(change: Change) -> Check:
    title = TITLES[change.metric]
    detail = f"{title} went from {percent(change.old)} to {percent(change.new)} (p = {change.p_value:.2g})"
    return Check(title, change.regressed, detail)


def _floor(key: str, limit: float, found: Mapping[str, Outcome]) -> Check:
    """On the whole new run. A figure that is undefined can't be said to keep its floor."""
    value = ratio(*RATES[FLOORS[key]](total(count(found.values()).values())))
    failed = value is None or (value < limit if key.startswith("min") else value > limit)
    verb = "breaks" if failed else "keeps"
    return Check(key, failed, f"{TITLES[FLOORS[key]]} is {percent(value)}, which {verb} {key}={limit:g}")


def _pin(pin: str, cases: int, flips: Sequence[Flip]) -> Check:
    flipped = [flip.case.id for flip in flips if pin in flip.pins]
    listed = f": {', '.join(flipped[:10])}{', ...' * (len(flipped) > 10)}" if flipped else ""
    return Check(
        f"pin {pin}",
        bool(flipped),
        f"{len(flipped)} of {plural(cases, 'case')} pinned by {pin} flipped{listed}",
    )


def _notes(old: Run, new: Run, common: int, names: list[tuple[str, str]], chosen: bool) -> tuple[str, ...]:
    notes = [f"Compared {plural(common, 'case')}."]
    if not common == len(old.cases) == len(new.cases):
        notes = [
            f"The runs differ in their cases. Compared {plural(common, 'unchanged case')}, "
            f"of {len(old.cases):,} in the old run and {len(new.cases):,} in the new."
        ]
    for side, (age, run) in enumerate((("old", old), ("new", new))):
        alone = [name for name in run.detectors if name not in {pair[side] for pair in names}]
        if alone and not chosen:
            notes.append(f"Only in the {age} run, and so not compared: {', '.join(alone)}.")
    return tuple(notes)
