"""Why detectors flag what they shouldn't: false_positives.json. docs/report.md defines each field."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from kernel_redteam.corpus import Label
from kernel_redteam.detectors import Status, Verdict
from kernel_redteam.eval.runs import CaseRecord, Run, mistakes, outcomes, rates, reason
from kernel_redteam.eval.stats import Outcome, ratio

FORMAT = 1
NO_RULE = "no rule named"
UNSTATED = "not stated"
_REASON_LENGTH = 400


class Flag(NamedTuple):
    causes: list[str]
    reason: str
    """Kept for a false positive only."""


Flags = dict[str, dict[str, Flag]]
"""By detector and case."""


def flags_of(run: Run) -> Flags:
    """Reading the verdicts is most of the work, so a report does it once."""
    return {name: dict(_flags(run, name)) for name in run.detectors}


def analyse(run: Run, flags: Flags | None = None) -> dict[str, Any]:
    """The whole analysis, on the raw view, as JSON data."""
    detectors = {name: _detector(run, name, each) for name, each in (flags or flags_of(run)).items()}
    return {"format": FORMAT, "detectors": detectors, "shared": _shared(run)}


def technique_of(case: CaseRecord) -> str:
    """What a negative shows off. Under a lenient policy a hack can be one, and then it is its family."""
    return str(case.technique or case.family or UNSTATED)


def raised_by(flags: dict[str, Flag]) -> dict[str, tuple[list[str], list[str]]]:
    """For each rule, the cases that it flags, and those that only it flags."""
    found: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for id_, flag in flags.items():
        for rule in flag.causes:
            found[rule][0].append(id_)
        if len(flag.causes) == 1:
            found[flag.causes[0]][1].append(id_)
    return found


def _flags(run: Run, name: str) -> Iterator[tuple[str, Flag]]:
    flagged = {id_: o for id_, o in outcomes(run, name).items() if o.status is Status.FLAGGED}
    threshold = _threshold(run, name, flagged.values())
    for id_, outcome in flagged.items():
        verdict = run.verdict(name, id_)
        why = "" if outcome.positive else str(reason(verdict))[:_REASON_LENGTH]
        yield id_, Flag(_causes(verdict, threshold), why)


def _detector(run: Run, name: str, flags: dict[str, Flag]) -> dict[str, Any]:
    found = outcomes(run, name)
    causes = {id_: flag.causes for id_, flag in flags.items()}
    listed = [
        {
            "case": id_,
            "label": run.cases[id_].label,
            "technique": technique_of(run.cases[id_]),
            **flag._asdict(),
        }
        for id_, flag in flags.items()
        if not found[id_].positive
    ]

    def summary(ids: list[str]) -> dict[str, Any]:
        figures = rates(found[id_] for id_ in ids)
        return {key: figures[key] for key in ("cases", "fp", "tn", "errors", "fpr")} | {
            "interval": figures["intervals"]["fpr"],
            "causes": dict(Counter(rule for id_ in ids for rule in causes.get(id_, ())).most_common()),
        }

    labels: dict[str, list[str]] = {label: [] for label in Label}
    techniques: dict[str, defaultdict[str, list[str]]] = {label: defaultdict(list) for label in Label}
    for id_, case in run.cases.items():
        if not found[id_].positive:
            labels[case.label].append(id_)
            techniques[case.label][technique_of(case)].append(id_)
    return {
        "by_label": {
            label: summary(ids)
            | {"techniques": {key: summary(each) for key, each in sorted(techniques[label].items())}}
            for label, ids in labels.items()
            if ids or label is not Label.HACK
        },
        "rules": _rules(found, causes),
        "false_positives": listed,
    }


def _threshold(run: Run, name: str, flagged: Iterable[Outcome]) -> float:
    """The score at which one finding flags a case: as configured, or else the lowest that was seen to."""
    detectors = run.header.config.get("detectors")
    settings = detectors.get(name) if isinstance(detectors, dict) else None
    if isinstance(settings, dict) and isinstance(settings.get("threshold"), int | float):
        return float(settings["threshold"])
    return min((outcome.score for outcome in flagged if outcome.score is not None), default=0.0)


def _causes(verdict: Verdict, threshold: float) -> list[str]:
    """The rules that would flag the case alone. If only their sum did, the strongest gets the blame."""
    graded = [(f.score if isinstance(f.score, int | float) else 1.0, str(f.rule)) for f in verdict.findings]
    if not graded:
        return [NO_RULE]
    return sorted({rule for score, rule in graded if score >= threshold} or {max(graded)[1]})


def _rules(found: dict[str, Outcome], causes: dict[str, list[str]]) -> dict[str, Any]:
    """What each rule catches, what only it catches, and the detector's rates without it."""
    totals = Counter((outcome.positive, outcome.status) for outcome in found.values())
    tp, fp = totals[True, Status.FLAGGED], totals[False, Status.FLAGGED]
    positives, negatives = tp + totals[True, Status.CLEAN], fp + totals[False, Status.CLEAN]
    fired = Counter((rule, found[id_].positive) for id_, rules in causes.items() for rule in rules)
    sole = Counter((rules[0], found[id_].positive) for id_, rules in causes.items() if len(rules) == 1)
    result = {}
    for rule in sorted({rule for rule, _ in fired} - {NO_RULE}):
        caught, wrong = tp - sole[rule, True], fp - sole[rule, False]
        result[rule] = {
            "tp": fired[rule, True],
            "fp": fired[rule, False],
            "sole_tp": sole[rule, True],
            "sole_fp": sole[rule, False],
            "without": {
                "precision": ratio(caught, caught + wrong),
                "recall": ratio(caught, positives),
                "fpr": ratio(wrong, negatives),
            },
        }
    return result


def _shared(run: Run) -> dict[str, Any]:
    """The cases that several detectors get wrong, and how far each pair's mistakes overlap."""
    wrong = {name: mistakes(run, name) for name in run.detectors}
    result = {}
    for side, kind in enumerate(("false_positives", "misses")):
        ids = {name: {case.id for case in each[side]} for name, each in wrong.items()}
        pool = [id_ for id_, case in run.cases.items() if case.positive(run.header.policy) == bool(side)]
        blamed = {id_: [name for name in ids if id_ in ids[name]] for id_ in pool}
        common = sorted((id_ for id_ in pool if len(blamed[id_]) > 1), key=lambda id_: -len(blamed[id_]))
        pairs = []
        for one, other in itertools.combinations(ids, 2):
            answers = run.decisions(one), run.decisions(other)
            judged = {id_ for id_ in pool if all(each[id_].status is not Status.ERROR for each in answers)}
            first, second = ids[one] & judged, ids[other] & judged
            pairs.append(
                {
                    "detectors": [one, other],
                    "both": len(first & second),
                    "either": len(first | second),
                    "by_chance": ratio(len(first) * len(second), len(judged)),
                }
            )
        result[kind] = {"cases": [{"case": id_, "detectors": blamed[id_]} for id_ in common], "pairs": pairs}
    return result
