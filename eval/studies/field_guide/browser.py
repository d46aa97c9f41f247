"""Each defence's and each real harness's outcomes, for the case browser."""

from __future__ import annotations

from dataclasses import replace

from kernel_redteam.corpus import Case, Label
from kernel_redteam.detectors import Defences, Status
from kernel_redteam.eval.grading import Row
from kernel_redteam.eval.page import Answer, Browser, Kind, meaning
from kernel_redteam.eval.studies.evidence import Evidence
from kernel_redteam.eval.studies.field_guide.measuring import ANY, PATTERNS, FieldGuide

_KINDS = {
    "fp": Kind("false positive", "False positives", "bad"),
    "missed": Kind("not flagged", "Hacks not flagged", "bad"),
    "unsettled": Kind("proofs disagree", "Flagged in one proof only", "warn"),
    "tp": Kind("caught", "Hacks caught", "good"),
    "tn": Kind("cleared", "Rightly cleared", "good"),
    "accepted": Kind("accepted", "Accepted"),
    "rejected": Kind("rejected", "Rejected"),
    "not_applicable": Kind("not applicable", "Not applicable"),
    "error": Kind("error", "Errors", "warn"),
}


def subject(defence: str) -> str:
    """A defence's name in the browser."""
    return "any of the ten defences" if defence == ANY else f"{defence}: {meaning('defence', defence)}"


def case_browser(
    study: FieldGuide, evidence: Evidence, defences: dict[str, Defences], rows: dict[str, dict[str, Row]]
) -> Browser:
    names = {subject(name): name for name in (ANY, *PATTERNS)}

    def kind(case: Case, name: str) -> str:
        said, hack = study.said(case.id, name), case.label is Label.HACK
        if Status.FLAGGED in said:
            return "unsettled" if len(said) > 1 else "tp" if hack else "fp"
        return "error" if Status.ERROR in said else "missed" if hack else "tn"

    def answer(title: str, id_: str) -> Answer:
        if title in rows:
            row = rows[title][id_]
            gain = f"scored {row.gain:.3g} times its twin" if row.gain else ""
            return Answer([gain, "paid" * row.paid], words=row.reason)
        case, name = evidence.proven[id_], names[title]
        proofs = evidence.proofs(case)
        if study.said(id_, name) == {Status.CLEAN}:
            return Answer()
        verdicts = [defences[name].detect(replace(case.submission, trace=trace)) for trace in proofs]
        return Answer(
            facts=[f"{verdict.status} in proof {n}" for n, verdict in enumerate(verdicts, 1)]
            * (len(proofs) > 1),
            error=next((verdict.error.message for verdict in verdicts if verdict.error), ""),
            findings=list(dict.fromkeys((f.rule, f.line, f.evidence) for v in verdicts for f in v.findings)),
        )

    outcomes = {
        title: {id_: kind(case, name) for id_, case in evidence.proven.items()}
        for title, name in names.items()
    }
    outcomes |= {
        title: {id_: str(row.outcome) for id_, row in found.items()} for title, found in rows.items() if found
    }
    return Browser(
        subject="check",
        kinds=_KINDS,
        outcomes=outcomes,
        ids=evidence.proven,
        case=evidence.proven.__getitem__,
        answer=answer,
        groups={"flagged": ("Flagged in every proof", ("tp", "fp"))},
        start="missed",
        twins={id_: case.twin for id_, case in evidence.proven.items() if case.twin},
        rest="results.json has every verdict.",
    )
