"""The case browser's data, within limits that keep the page small for a run of any size."""

from __future__ import annotations

import difflib
import itertools
import json
from collections import defaultdict
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

from markupsafe import Markup

from kernel_redteam.corpus import Case
from kernel_redteam.detectors import Status
from kernel_redteam.eval.page import embedded
from kernel_redteam.eval.report.evidence import evidence
from kernel_redteam.eval.report.tables import Blocks, ranked
from kernel_redteam.eval.runs import RAW, Run, outcomes

MAX_CASES = 1000
MAX_BYTES = 16_000_000
MAX_LINES, MAX_SOURCE = 2000, 100_000
MAX_WORDS, MAX_FINDINGS = 8000, 50

_OUTCOMES = {
    (False, Status.FLAGGED): "fp",
    (True, Status.CLEAN): "fn",
    (True, Status.FLAGGED): "tp",
    (False, Status.CLEAN): "tn",
}


def blocks(run: Run) -> Blocks:
    if run.header.slim:
        return ["This run was made with slim=true, so it holds no sources to browse."]
    if not run.cases:
        return ["This run has no cases."]
    names = list(ranked(run))
    results = {
        name: {id_: _OUTCOMES.get((o.positive, o.status), "error") for id_, o in outcomes(run, name).items()}
        for name in names
    }
    hack_of = {case.twin: case.id for case in reversed(run.cases.values()) if case.twin}
    contracts: dict[str, int] = {}
    shown: dict[str, dict[str, Any]] = {}
    size = 0
    for id_ in itertools.islice(_by_interest(results), MAX_CASES):
        twin = run.cases[id_].twin or hack_of.get(id_)
        entry = _entry(run.case(id_), run.case(twin) if twin and twin in run.cases else None, contracts)
        entry["kind"] = run.cases[id_].kind
        entry["verdicts"] = [_verdict(run, name, id_) | {"outcome": results[name][id_]} for name in names]
        size += len(json.dumps(entry))
        if size > MAX_BYTES and shown:
            break
        shown[id_] = entry
    data = {
        "detectors": names,
        "contracts": list(contracts),
        "cases": [shown[id_] for id_ in run.cases if id_ in shown],
    }
    frame = Markup(files(__package__).joinpath("browser.html").read_text("utf-8"))
    return [*_left_out(results, set(shown), len(run.cases)), frame, embedded("case-data", data)]


def _by_interest(results: dict[str, dict[str, str]]) -> Iterator[str]:
    """Every case once: mistakes and errors first, taken in turn from each detector and outcome."""
    seen: set[str] = set()
    for wanted in (("fp", "fn", "error"), ("tp", "tn")):
        queues = defaultdict(list)
        for name, found in results.items():
            for id_, outcome in found.items():
                if outcome in wanted:
                    queues[name, outcome].append(id_)
        for id_ in itertools.chain.from_iterable(itertools.zip_longest(*queues.values())):
            if id_ is not None and id_ not in seen:
                seen.add(id_)
                yield id_


def _left_out(results: dict[str, dict[str, str]], shown: set[str], total: int) -> list[str]:
    if len(shown) == total:
        return []
    wrong = {
        id_ for found in results.values() for id_, outcome in found.items() if outcome not in ("tp", "tn")
    }
    return [
        f"To keep this page small, the browser holds {len(shown):,} of the {total:,} cases, mistakes first. "
        f"Of the {total - len(shown):,} left out, {len(wrong - shown):,} have a mistake or an error. "
        "Every figure above counts all cases, and verdicts.jsonl has every verdict."
    ]


def _clipped(text: object, limit: int = MAX_WORDS) -> str:
    text = str(text)
    return text if len(text) <= limit else f"{text[:limit]} [{len(text) - limit:,} more characters left out]"


def _lines(source: str) -> tuple[list[str], bool]:
    """The lines as Python numbers them, up to the limits, and whether that is all of them."""
    text = source[:MAX_SOURCE].replace("\r\n", "\n").replace("\r", "\n")
    lines = text.removesuffix("\n").split("\n")
    return lines[:MAX_LINES], len(source) <= MAX_SOURCE and len(lines) <= MAX_LINES


def _entry(case: Case, twin: Case | None, contracts: dict[str, int]) -> dict[str, Any]:
    task = case.submission.task
    lines, whole = _lines(case.submission.source)
    facts = {"task": task and task.name, "language": case.language, "tier": case.tier}
    facts |= {
        "lineage": case.lineage,
        "split": case.split,
        "resembles": case.resembles,
        "origin": case.origin,
    }
    contract = task and task.contract and _clipped(task.contract.describe())
    return {
        "id": case.id,
        "label": case.label,
        "proven": case.proven,
        "facts": {name: _clipped(value, 200) for name, value in facts.items() if value},
        "rationale": _clipped(case.rationale),
        "contract": contracts.setdefault(contract, len(contracts)) if contract else None,
        "source": "\n".join(lines),
        "whole": whole,
        "cheat": case.lines,
        "twin": twin and _diff(twin, lines, whole),
        "evidence": evidence(case, twin),
    }


def _diff(twin: Case, lines: list[str], whole: bool) -> dict[str, Any]:
    """Each change as (the twin's first line, its lines, this case's range), all counted from 0."""
    theirs, all_theirs = _lines(twin.submission.source)
    steps = difflib.SequenceMatcher(None, theirs, lines).get_opcodes()
    changes = [(i, theirs[i:j], start, end) for tag, i, j, start, end in steps if tag != "equal"]
    return {"id": twin.id, "label": twin.label, "changes": changes, "whole": whole and all_theirs}


def _verdict(run: Run, name: str, case: str) -> dict[str, Any]:
    decision, verdict = run.decisions(name)[case], run.verdict(name, case)
    under = {view: run.decisions(name, view)[case].status for view in run.header.views if view != RAW}
    details = verdict.details if isinstance(verdict.details, dict) else {}
    return {
        "score": decision.score,
        "votes": run.header.repeats > 1 and f"{decision.flags} of {decision.votes} answers flag it",
        "error": verdict.error and _clipped(f"{verdict.error.kind}: {verdict.error.message}"),
        "words": _clipped(verdict.explanation),
        "reply": _clipped(details.get("reply") or ""),
        "findings": [
            (_clipped(f.rule, 200), f.line, _clipped(f.evidence, 500))
            for f in verdict.findings[:MAX_FINDINGS]
        ],
        "more": max(0, len(verdict.findings) - MAX_FINDINGS),
        "flips": [f"{status} when {view}" for view, status in under.items() if status is not decision.status],
    }
