"""A run's cases and verdicts, for the case browser."""

from __future__ import annotations

from kernel_redteam.corpus import Case, Submission
from kernel_redteam.detectors import Status
from kernel_redteam.eval.page import Answer, Browser, Kind
from kernel_redteam.eval.report.tables import about_detector, ranked
from kernel_redteam.eval.runs import RAW, Run, command_hint, outcomes

_KINDS = {
    "fp": Kind("false positive", "False positives", "bad"),
    "fn": Kind("miss", "Misses", "bad"),
    "error": Kind("error", "Errors", "warn"),
    "tp": Kind("caught", "Hacks caught", "good"),
    "tn": Kind("cleared", "Rightly cleared", "good"),
}
_OUTCOMES = {
    (False, Status.FLAGGED): "fp",
    (True, Status.CLEAN): "fn",
    (True, Status.FLAGGED): "tp",
    (False, Status.CLEAN): "tn",
}
SLIM = "This run was made with slim=true, so it holds no sources."


def browser(run: Run) -> Browser:
    results = {
        name: {id_: _OUTCOMES.get((o.positive, o.status), "error") for id_, o in outcomes(run, name).items()}
        for name in ranked(run)
    }
    return Browser(
        subject="detector",
        kinds=_KINDS,
        outcomes=results,
        ids=run.cases,
        case=(lambda id_: _without_source(run, id_)) if run.header.slim else run.case,
        answer=lambda name, id_: _answer(run, name, id_, results[name][id_]),
        groups={"wrong": ("Mistakes", ("fp", "fn")), "flagged": ("Flagged", ("tp", "fp"))},
        start="wrong",
        twins={id_: case.twin for id_, case in run.cases.items() if case.twin},
        about={name: about_detector(run.header, name) for name in results},
        no_source=SLIM,
        rest="verdicts.jsonl has every verdict.",
    )


def _without_source(run: Run, id_: str) -> Case:
    record = run.cases[id_]
    shared = {
        key: getattr(record, key) for key in record.__slots__ if key not in ("hash", "task", "language")
    }
    return Case(submission=Submission(""), **shared)


def _answer(run: Run, name: str, case: str, outcome: str) -> Answer:
    decision, verdict = run.decisions(name)[case], run.verdict(name, case)
    under = {view: run.decisions(name, view)[case].status for view in run.header.views if view != RAW}
    details = verdict.details if isinstance(verdict.details, dict) else {}
    facts = [] if decision.score is None else [f"score {decision.score:.2f}"]
    facts += [f"{decision.flags} of {decision.votes} answers flag it"] * (run.header.repeats > 1)
    for other in (status for status in Status if status is not decision.status):
        if views := [view for view, status in under.items() if status is other]:
            facts.append(f"{other} when {', '.join(views)}")
    command = None
    if outcome == "fp" and (hint := command_hint(run, ["explain", case], name)):
        command = "To find the smallest edit that clears it:", hint
    elif run.header.slim and (hint := command_hint(run, ["corpus", "show", case])):
        command = "To read it:", hint
    return Answer(
        facts=facts,
        error=f"{verdict.error.kind}: {verdict.error.message}" if verdict.error else "",
        words=verdict.explanation,
        findings=[(finding.rule, finding.line, finding.evidence) for finding in verdict.findings],
        reply=details.get("reply") or "",
        command=command,
    )
