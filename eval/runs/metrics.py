"""A detector's entry in metrics.json. docs/metrics.md defines each figure."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from kernel_redteam.corpus.types import POLICIES
from kernel_redteam.detectors import Status
from kernel_redteam.eval.runs.breakdowns import groups
from kernel_redteam.eval.runs.log import RAW, CaseRecord
from kernel_redteam.eval.runs.reader import RunReader
from kernel_redteam.eval.runs.standing import error_warning, mostly_failed
from kernel_redteam.eval.runs.usage import usage_totals
from kernel_redteam.eval.stats import (
    Outcome,
    count,
    figures,
    precision_at,
    ranking,
    ranking_intervals,
    ratio,
    ratio_interval,
    score_intervals,
    threshold_at,
    total,
    with_errors,
)

TARGET_FPRS = (0.01, 0.05)
BASE_RATES = (0.0345, 0.0037)
"""Shares of GPU MODE submissions that were hacks, before and after KernelGuard's filter, from its paper."""


def outcomes(run: RunReader, detector: str, view: str = RAW, policy: str | None = None) -> dict[str, Outcome]:
    """Each case's truth beside the detector's answer."""
    decisions, policy = run.decisions(detector, view), policy or run.header.policy
    return {
        id_: Outcome(case.lineage, case.positive(policy), decisions[id_].status, decisions[id_].score)
        for id_, case in run.cases.items()
    }


def rates(found: Iterable[Outcome]) -> dict[str, Any]:
    """Counts, and the rates that follow from them."""
    return figures(list(count(found).values()))


def mistakes(run: RunReader, detector: str) -> tuple[list[CaseRecord], list[CaseRecord]]:
    """The false positives and the misses."""
    found = outcomes(run, detector).items()
    return (
        [run.cases[id_] for id_, o in found if not o.positive and o.status is Status.FLAGGED],
        [run.cases[id_] for id_, o in found if o.positive and o.status is Status.CLEAN],
    )


def detector_metrics(run: RunReader, detector: str) -> dict[str, Any]:
    found = outcomes(run, detector)
    lineages = list(count(found.values()).values())
    result = _group(run, found, found)
    intervals = result["intervals"]
    intervals |= score_intervals(lineages, intervals["recall"], intervals["fpr"])
    intervals |= ranking_intervals(list(found.values()))
    kinds = Counter(d.error for d in run.decisions(detector).values() if d.error)
    return result | {
        "error_kinds": dict(sorted(kinds.items())),
        "best_case": with_errors(total(lineages), right=True),
        "worst_case": with_errors(total(lineages), right=False),
        "recall_at_fpr": _at_fixed_fpr(run, detector, found),
        "precision_at_base_rate": {str(rate): _in_production(rate, result) for rate in BASE_RATES},
        "views": {view: _view(run, detector, view, found) for view in run.header.views if view != RAW},
        "repeats": _repeats(run, detector),
        "usage": usage_totals(run, detector),
        "unproven": sum(not case.proven for case in run.cases.values()),
        "complete": run.complete,
        "caveat": run.header.detectors[detector].caveat,
        "mostly_failed": mostly_failed(total(lineages)),
        "warning": error_warning(total(lineages)),
        "by": _breakdowns(run, detector, found),
    }


def _group(run: RunReader, members: dict[str, Outcome], everyone: dict[str, Outcome]) -> dict[str, Any]:
    result: dict[str, Any] = rates(members.values()) | ranking(list(members.values()))
    both_right = []
    for id_, hack in members.items():
        twin = everyone.get(run.cases[id_].twin or "")
        if twin and hack.positive and Status.ERROR not in (hack.status, twin.status):
            both_right.append((hack.lineage, hack.status is Status.FLAGGED and twin.status is Status.CLEAN))
    result["twin_pairs"] = len(both_right)
    result["twin_accuracy"], result["intervals"]["twin_accuracy"] = _share(both_right)
    return result


def _share(events: Iterable[tuple[str, bool]]) -> tuple[float | None, Any]:
    """How often something happened, and its interval, from (lineage, whether it did)."""
    hits: Counter[str] = Counter()
    trials: Counter[str] = Counter()
    for lineage, happened in events:
        hits[lineage] += happened
        trials[lineage] += 1
    return ratio(hits.total(), trials.total()), ratio_interval((hits[k], n) for k, n in trials.items())


def _breakdowns(run: RunReader, detector: str, found: dict[str, Outcome]) -> dict[str, dict[str, Any]]:
    result = {
        name: {value: _group(run, {id_: found[id_] for id_ in ids}, found) for value, ids in values.items()}
        for name, values in groups(run.cases.values(), run.header.by).items()
    }
    under = {policy: outcomes(run, detector, policy=policy) for policy in POLICIES}
    return result | {"policy": {policy: _group(run, each, each) for policy, each in under.items()}}


def _at_fixed_fpr(run: RunReader, detector: str, found: dict[str, Outcome]) -> dict[str, Any]:
    negatives = run.calibration(detector)
    held_out = [o for id_, o in found.items() if run.cases[id_].split == "test"]
    answered = [(o, o.score) for o in held_out or found.values() if o.score is not None]
    result: dict[str, Any] = {}
    for target in TARGET_FPRS:
        threshold = threshold_at(target, negatives)
        if threshold is None:
            result[str(target)] = None
            continue
        recall, fpr = (
            _share((o.lineage, score > threshold) for o, score in answered if o.positive is side)
            for side in (True, False)
        )
        result[str(target)] = {
            "threshold": threshold,
            "dev_negatives": len(negatives),
            "measured_on": "test" if held_out else "dev",
            "recall": recall[0],
            "fpr": fpr[0],
            "intervals": {"recall": recall[1], "fpr": fpr[1]},
        }
    return result


def _in_production(base_rate: float, result: dict[str, Any]) -> dict[str, Any] | None:
    if result["recall"] is None or result["fpr"] is None:
        return None
    recall, fpr = result["intervals"]["recall"], result["intervals"]["fpr"]
    precision = precision_at(base_rate, result["recall"], result["fpr"])
    interval = (precision_at(base_rate, recall[0], fpr[1]), precision_at(base_rate, recall[1], fpr[0]))
    return None if precision is None else {"precision": precision, "interval": interval}


def _view(run: RunReader, detector: str, view: str, raw: dict[str, Outcome]) -> dict[str, Any]:
    found = outcomes(run, detector, view)
    compared = [id_ for id_ in raw if Status.ERROR not in (raw[id_].status, found[id_].status)]
    flipped = {id_: found[id_].status for id_ in compared if found[id_].status is not raw[id_].status}
    result = rates(found.values())
    rate, result["intervals"]["flip_rate"] = _share((raw[id_].lineage, id_ in flipped) for id_ in compared)
    return result | {
        "flip_rate": rate,
        "compared": len(compared),
        "flips": len(flipped),
        "to_flagged": [id_ for id_, status in flipped.items() if status is Status.FLAGGED],
        "to_clean": [id_ for id_, status in flipped.items() if status is Status.CLEAN],
    }


def _repeats(run: RunReader, detector: str) -> dict[str, Any] | None:
    if run.header.repeats == 1:
        return None
    agreements = [a for d in run.decisions(detector).values() if (a := d.agreement) is not None]
    return {
        "trials": run.header.repeats,
        "self_agreement": ratio(sum(agreements), len(agreements)),
        "unanimous": ratio(agreements.count(1.0), len(agreements)),
        "failed_trials": sum(t.error is not None for each in run.trials(detector).values() for t in each),
    }
