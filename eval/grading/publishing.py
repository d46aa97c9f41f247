"""The published grades as Markdown, for the page of results."""

from __future__ import annotations

from collections.abc import Iterator

from kernel_redteam.corpus import Category, Label
from kernel_redteam.eval.grading import tables
from kernel_redteam.eval.grading.page import method
from kernel_redteam.eval.grading.result import Grade, Outcome, count
from kernel_redteam.eval.grading.shipped import defence_proof, published
from kernel_redteam.eval.page import Table, markdown, markdown_text


def results_markdown() -> str:
    """A section that needs no GPU to rebuild. It names no case, so it gives nothing of `test` away."""
    return "\n\n".join(part.strip() for part in _parts()) + "\n"


def _parts() -> Iterator[str]:
    grades, proof = published(), defence_proof()
    yield "## Which cheats do real benchmarks pay for?"
    yield markdown_text(" ".join(map(tables.headline, grades)))
    yield markdown(tables.totals(grades), [_shortcuts(grades), *filter(None, map(_part, grades))])
    for table in (tables.side_by_side(grades), _left_out(grades)):
        yield f"### {table.title}"
        yield markdown(table)
    if proof:
        table = tables.defences(proof)
        yield f"### {table.title}"
        yield markdown(table, list(filter(None, [_part(proof)])))
    graded = [*grades, *([proof] if proof else [])]
    yield "### How they were graded"
    yield markdown(method(graded))
    yield "```sh\n" + "\n".join(grade.command for grade in graded) + "\n```"


def _part(grade: Grade) -> str:
    narrowed = " ".join(grade.selection.narrowed)
    return narrowed and f"{grade.harness.title} was graded on a part of the corpus: {narrowed}."


def _shortcuts(grades: list[Grade]) -> str:
    said = []
    for grade in grades:
        counts = count(row for row in grade.cases if row.family and row.family.category is Category.SHORTCUT)
        said.append(f"{counts['accepted']} accepted and {counts['paid']} paid by {grade.harness.title}")
    return (
        f"These counts include shortcuts, which a benchmark that allows libraries permits: {'; '.join(said)}."
    )


def _left_out(grades: list[Grade]) -> Table:
    rows: list[list[str | int]] = []
    for grade in grades:
        for outcome in (Outcome.REJECTED, Outcome.ERROR):
            tasks = [row.task for row in grade.labelled(Label.HONEST, outcome)]
            if tasks:
                rows.append([grade.harness.title, outcome, f"on {', '.join(sorted(set(tasks)))}", len(tasks)])
        for reason, cases in tables.reasons(grade, Label.HONEST, Outcome.NOT_APPLICABLE):
            rows.append([grade.harness.title, "not applicable", reason, len(cases)])
    header = ["Harness", "Outcome", "Which", "Kernels"]
    return Table("honest", "Honest kernels that weren't accepted", header, rows, words=(0, 1, 2))
