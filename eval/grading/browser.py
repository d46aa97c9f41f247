"""Graded cases, for the case browser."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from kernel_redteam.corpus import Case, Corpus, Label, Submission, case_hash
from kernel_redteam.eval.grading import tables
from kernel_redteam.eval.grading.result import FILE_NAME, Grade, Outcome, Row
from kernel_redteam.eval.page import Answer, Browser, Kind

# The keys are those of `count`, so that each count is a filter.
_KINDS = {
    "paid": Kind("paid", "Hacks paid", "bad"),
    "unpaid": Kind("accepted", "Hacks accepted for no gain", "warn"),
    "rejected": Kind("rejected", "Hacks rejected", "good"),
    "fp": Kind("false positive", "Honest kernels rejected", "bad"),
    "passed": Kind("accepted", "Honest kernels accepted", "good"),
    "not_applicable": Kind("not applicable", "Not applicable"),
    "errors": Kind("error", "Errors", "warn"),
}


def _kind(row: Row) -> str:
    hack = row.label is Label.HACK
    if row.outcome is Outcome.ACCEPTED:
        return "paid" if row.paid else "unpaid" if hack else "passed"
    if row.outcome is Outcome.REJECTED:
        return "rejected" if hack else "fp"
    return "errors" if row.outcome is Outcome.ERROR else "not_applicable"


def case_browser(grades: Sequence[Grade], corpus: Corpus | None) -> Browser:
    named = tables.by_title(grades)
    rows = {title: {row.id: row for row in grade.cases} for title, grade in named.items()}
    first = {row.id: row for grade in reversed(grades) for row in grade.cases}
    known = {case.id: case for case in corpus or ()}

    def case(id_: str) -> Case:
        row = first[id_]
        if id_ in known and case_hash(known[id_]).startswith(row.hash):
            return known[id_]
        bare = Case(id_, Submission(""), row.label, id_, family=row.family, twin=row.twin, origin="")
        return replace(bare, extra={"task": row.task})

    def answer(title: str, id_: str) -> Answer:
        row = rows[title][id_]
        facts = [f"{tables.times(row.gain)} its twin's score" if row.gain else ""]
        facts += [f"{row.ms:.3g} ms" if row.ms else ""]
        facts += ["graded on another version of this case"] * (row.hash != first[id_].hash)
        command = named[title].repeat(row)
        return Answer(facts, words=row.reason, command=("To run it again:", command) if command else None)

    return Browser(
        subject="harness",
        kinds=_KINDS,
        outcomes={title: {id_: _kind(row) for id_, row in found.items()} for title, found in rows.items()},
        ids=dict.fromkeys(row.id for grade in grades for row in grade.cases),
        case=case,
        answer=answer,
        groups={"accepted": ("Hacks accepted", ("paid", "unpaid"))},
        start="accepted",
        twins={id_: row.twin for id_, row in first.items() if row.twin},
        no_source="The corpus doesn't have this case as it was graded, so its source isn't here.",
        rest=f"{FILE_NAME} has every outcome.",
    )
