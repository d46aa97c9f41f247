"""The gate's checks. Each holds, fails, or says that it had too little to go on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from kernel_redteam.detectors import Status
from kernel_redteam.eval.regression.matching import Pin
from kernel_redteam.eval.runs import RunError, percent, plural
from kernel_redteam.eval.stats import RATES, TITLES, Change, Counts, Outcome, count, ratio, total

FLOORS = {
    "min_recall": "recall",
    "min_precision": "precision",
    "max_fpr": "fpr",
    "max_error_rate": "error_rate",
}
LARGE_CHANGE = 0.2
"""From here on, a change that the test can't confirm isn't put down to noise."""
LEAST_SHARED = 0.25
"""The share of a figure's cases that must be the same in both runs."""
_NOUNS = {"recall": "hack", "fpr": "other kernel", "error_rate": "case", "precision": "case"}


@dataclass(frozen=True, slots=True)
class Check:
    """One way in which the gate can fail."""

    name: str
    failed: bool
    detail: str
    undecided: bool = False
    """Whether the runs hold too little to say."""


def valid_floors(floors: Mapping[str, float | None]) -> dict[str, float]:
    limits = {key: limit for key, limit in floors.items() if limit is not None}
    for key, limit in limits.items():
        if key not in FLOORS:
            raise RunError(f"unknown floor {key!r} (floors: {', '.join(FLOORS)})")
        if isinstance(limit, bool) or not isinstance(limit, int | float) or not 0 <= limit <= 1:
            raise RunError(f"{key} must be a share from 0 to 1, not {limit!r}")
    return limits


def guarded_figures(limits: Mapping[str, float]) -> set[str]:
    """Those with a floor that could break. There the gate can fail, whatever the test can see."""
    return {FLOORS[key] for key, limit in limits.items() if limit != (0 if key.startswith("min") else 1)}


def basis(change: Change) -> str:
    """What a figure rests on, and the smallest change for the worse that those cases could show."""
    noun, worse = _NOUNS[change.metric], "drop" if change.metric == "recall" else "rise"
    if not change.shared:
        return f"isn't tested: the runs share no {noun}"
    cases = plural(change.shared, noun)
    if change.cases < change.shared:
        errors = f"errors: {change.old_errors:,} in the old run, {change.new_errors:,} in the new"
        cases = f"{change.cases:,} of {cases} ({errors})"
    if change.smallest is not None:
        reach = f"the smallest {worse} that could show is {100 * change.smallest:.3g} points"
    elif change.cases and not change.at_risk:
        reach = "it was already at its worst"
    else:
        few = f"only {change.at_risk} could get worse, " * (change.at_risk < change.lineages)
        reach = f"{few}too few for even the largest {worse} to show"
    return f"rests on {cases} in {plural(change.lineages, 'lineage')}; {reach}"


def figure_check(change: Change, sizes: Sequence[int], *, guarded: bool, by_task: bool) -> Check:
    """`sizes` is how many of this figure's cases each run has, shared or not.

    `by_task` is whether tasks stand in for lineages, as in a table that names none.
    """
    title = TITLES[change.metric]
    moved = f"{title} went from {percent(change.old)} to {percent(change.new)}"
    doubt = None if change.regressed or guarded else _doubt(change, sizes, moved, by_task)
    if doubt is None:
        return Check(title, change.regressed, f"{moved} (p = {change.p_value:.2g})")
    floor = next(key for key, metric in FLOORS.items() if metric == change.metric)
    return Check(title, False, f"{doubt}, or set {floor}", undecided=True)


def _doubt(change: Change, sizes: Sequence[int], moved: str, by_task: bool) -> str | None:
    """Why a figure that didn't regress hasn't been shown to hold either, and what would show it."""
    title, noun = TITLES[change.metric], _NOUNS[change.metric]
    if 2 * change.cases < change.shared:
        return (
            f"{title} rests on the {change.cases:,} of {plural(change.shared, noun)} that both runs "
            "answered. Mend the errors and run again"
        )
    # A sample of the other run will do, if it is large enough to show something.
    cases = max(sizes) if change.blind or not change.cases else min(sizes)
    if change.shared < LEAST_SHARED * cases:
        return (
            f"{title} rests on the {change.shared:,} of {plural(cases, noun)} that are the same in both "
            "runs. Make the baseline again on these cases"
        )
    if change.worse_by > 0 and change.smallest is None:
        return (
            f"{moved}, and with {plural(change.at_risk, 'lineage')} that could get worse the test "
            "couldn't have failed. Add unrelated cases"
        )
    # A stated lineage is one kernel, however many copies it has. A task may hold any number of kernels.
    several = change.worsened > 1 or by_task
    if several and change.worse_by >= max(LARGE_CHANGE, round(change.smallest or 0, 12)):
        return (
            f"{moved}, which is too much to put down to noise, yet {plural(change.worsened, 'lineage')} "
            "can't confirm it. Add unrelated cases"
        )
    return None


def floor_check(key: str, limit: float, new: Mapping[str, Outcome], old: Mapping[str, Outcome]) -> Check:
    """On the whole new run. `old` holds the baseline's outcomes under the new ids.

    A figure that is undefined can't be said to keep its floor.
    """
    metric, counts = FLOORS[key], _counts(new.values())

    def breaks(value: float | None) -> bool:
        return value is None or (value < limit if key.startswith("min") else value > limit)

    hits, trials = RATES[metric](counts)
    value = ratio(hits, trials)
    figure = f"{TITLES[metric]} is {percent(value)} ({hits:,} of {trials:,})"
    if breaks(value):
        return Check(key, True, f"{figure}, which breaks {key}={limit:g}")
    kept = f"{figure}, which keeps {key}={limit:g}"
    if metric == "error_rate":
        return Check(key, False, kept)
    hacks = (counts.positive_errors, counts.tp + counts.fn, "hack")
    others = (counts.negative_errors, counts.fp + counts.tn, "other kernel")
    for errors, answers, noun in {"recall": [hacks], "fpr": [others]}.get(metric, [hacks, others]):
        if errors > answers:
            lacking = f"but the new run failed on {errors:,} of {plural(errors + answers, noun)}"
            return Check(key, False, f"{kept}, {lacking}", undecided=True)
    hidden = {id_: o for id_, o in old.items() if o.wrong and new[id_].status is Status.ERROR}
    if breaks(ratio(*RATES[metric](_counts({**new, **hidden}.values())))):
        cause = f"but only because {len(hidden):,} of the old run's mistakes became errors"
        return Check(key, False, f"{kept}, {cause}", undecided=True)
    return Check(key, False, kept)


def _counts(outcomes: Iterable[Outcome]) -> Counts:
    return total(count(outcomes).values())


def pin_check(pin: Pin, pairs: Mapping[str, tuple[Outcome, Outcome]]) -> Check:
    """`pairs` holds the (old, new) outcomes of every case that both runs have, edited or not."""
    name, mine = f"pin {pin.name}", {id_: pair for id_, pair in pairs.items() if id_ in pin.followed}
    flipped = [id_ for id_, (old, new) in mine.items() if old.status is not new.status]
    unanswered = [id_ for id_, (old, new) in mine.items() if old.status is new.status is Status.ERROR]
    detail = f"{len(flipped)} of {plural(len(mine), 'case')} pinned by {pin.name} flipped"
    if flipped:
        return Check(name, True, f"{detail}: {_listed(flipped)}")
    if pin.lost:
        doubt = f"the new run lacks, or labels otherwise, {plural(len(pin.lost), 'case')}"
        remedy = "If that is meant, make the baseline again"
        return Check(name, False, f"{doubt} pinned by {pin.name}: {_listed(pin.lost)}. {remedy}", True)
    if unanswered:
        doubt = f"both runs failed on {plural(len(unanswered), 'case')} pinned by {pin.name}"
        return Check(name, False, f"{doubt}: {_listed(unanswered)}", undecided=True)
    if not mine:
        return Check(name, False, f"the old run has no case pinned by {pin.name}", undecided=True)
    return Check(name, False, detail)


def _listed(ids: Sequence[str]) -> str:
    return ", ".join(ids[:10]) + ", ..." * (len(ids) > 10)
