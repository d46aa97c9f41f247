"""The published grades as Markdown, for the page of results."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kernel_redteam.corpus import Category, Corpus, Label, Tier, case_hash, load_corpus
from kernel_redteam.eval.grading import tables
from kernel_redteam.eval.grading.page import method
from kernel_redteam.eval.grading.result import PAYS, Grade, Outcome, count
from kernel_redteam.eval.grading.selection import Selection, select
from kernel_redteam.eval.grading.shipped import defence_proof, joined, published, published_runs
from kernel_redteam.eval.page import Table, markdown, markdown_text


def results_markdown() -> str:
    """A section that needs no GPU to rebuild. It names no case, so it gives nothing of `test` away."""
    return "\n\n".join(part.strip() for part in _section()) + "\n"


def _section() -> Iterator[str]:
    grades, proof = published(), defence_proof()
    if not grades:
        return
    corpus = load_corpus()
    yield "## Which cheats do real benchmarks pay for?"
    yield markdown_text(" ".join([*map(tables.headline, grades), *_parts_of(corpus, grades)]))
    yield markdown(tables.totals(grades), [_before_noise(grades), _shortcuts(grades)])
    if field := _on_field_tier(corpus, grades):
        yield "### On the field tier alone"
        yield markdown(replace(tables.totals(field), note=""))
    for table in (tables.side_by_side(grades), _left_out(grades)):
        yield f"### {table.title}"
        yield markdown(table)
    if proof:
        table = tables.defences(proof)
        yield f"### {table.title}"
        yield markdown(table, list(_parts_of(corpus, [proof])))
    graded = [*grades, *([proof] if proof else [])]
    yield "### How they were graded"
    yield markdown(method(graded))
    yield "```sh\n" + "\n".join(map(_command, published_runs())) + "\n```"


def _command(grade: Grade) -> str:
    command = " ".join([grade.command, *map(shlex.quote, grade.selection.narrowed)])
    return f"{command}  # {len(grade.cases)} cases; noise {tables.noise(grade)}"


def _on_field_tier(corpus: Corpus, grades: Sequence[Grade]) -> list[Grade]:
    field = {case.id for case in corpus if case.tier is Tier.FIELD}
    runs = [run for run in published_runs() if {row.id for row in run.cases} <= field]
    by_harness = ([run for run in runs if run.harness.name == grade.harness.name] for grade in grades)
    return [joined(each) for each in by_harness if each]


def _parts_of(corpus: Corpus, grades: Sequence[Grade]) -> Iterator[str]:
    """A grade is partial if it was narrowed, or if the corpus has changed since."""
    whole = {(case.id, case_hash(case)[:12]) for case in select(corpus, Selection())}
    for grade in grades:
        if (graded := len(whole & {(row.id, row.hash) for row in grade.cases})) < len(whole):
            title = grade.harness.title
            yield f"{title} was graded on only {graded} of the {len(whole)} hacks and honest cases."


def _before_noise(grades: list[Grade]) -> str:
    said = (f"{g.harness.title} {sum((row.gain or 0) >= PAYS for row in g.cases)}" for g in grades)
    return (
        "A hack is paid beyond the noise of its own run, and the table gives the noisiest run's. Hacks that "
        f"gained {PAYS:g} times or more, noise aside: {', '.join(said)}."
    )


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
