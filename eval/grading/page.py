"""One page for one grade, or for several side by side."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from markupsafe import Markup

from kernel_redteam.corpus import Case, Corpus, Label, case_hash
from kernel_redteam.eval.grading import tables
from kernel_redteam.eval.grading.advice import DEFENCES, recommended
from kernel_redteam.eval.grading.comparing import Changes
from kernel_redteam.eval.grading.result import Grade, Hole, Outcome, Row, family_name
from kernel_redteam.eval.grading.shipped import defence_proof
from kernel_redteam.eval.page import Cell, Section, Table, visible, write_page
from kernel_redteam.eval.runs import plural

PAGE_NAME = "grade.html"
_STYLE = """
.hole h3 small { margin-left: .5em; color: var(--muted); font-weight: 400; }
.hole dl { display: grid; grid-template-columns: 8.5rem minmax(0, 1fr); gap: .35rem 1rem; margin: 0; }
.hole dt { color: var(--muted); }
.hole dd { margin: 0; overflow-wrap: anywhere; }
.hole dd p { margin: 0 0 .2rem; }
.hole pre { padding: .4rem .6rem; border-radius: 4px; background: var(--paper); }
.hole summary { color: var(--accent); font-weight: 400; }
.hole mark { background: var(--bad-wash); color: inherit; }
td.good a, td.warn a, td.bad a { color: inherit; }
code { font: .85em var(--mono); }
@media (max-width: 40rem) { .hole dl { display: block; } .hole dd { margin-bottom: .5rem; } }
"""
# A count links to a folded list, which opens when it is reached.
_SCRIPT = """
const reveal = () => {
  const list = document.getElementById(location.hash.slice(1))?.nextElementSibling;
  if (list?.tagName === "DETAILS") list.open = true;
};
addEventListener("hashchange", reveal);
reveal();
"""
Block = str | Table


def write_grades(
    path: Path, grades: Sequence[Grade], corpus: Corpus | None = None, changed: Changes | None = None
) -> Path:
    """`corpus` supplies the sources of the cases. `changed` is for the first grade."""
    cases = {case.id: case for case in corpus or ()}
    anchors = [f"h{index}" for index in range(len(grades))]
    several, first = len(grades) > 1, grades[0]
    overview = tables.side_by_side(grades, anchors) if several else tables.by_family(first, anchors[0])
    sections = [Section("outcomes", "Outcomes", [tables.totals(grades), overview])]
    if changed:
        sections.append(Section("changes", "Since the earlier result", list(_changes(changed))))
    for grade, anchor in zip(grades, anchors, strict=True):
        parts = {
            "Open holes": list(_holes(grade, cases)),
            "Honest kernels": list(_honest(grade, anchor)),
            "Every hack": list(_hacks(grade, anchor)),
        }
        if several:
            blocks = [
                b for title, part in parts.items() for b in (Markup("<h3>{}</h3>").format(title), *part)
            ]
            sections.append(Section(anchor, grade.harness.title, blocks))
        else:
            sections += [Section(title.split()[-1], title, part) for title, part in parts.items()]
    if any(row.costs for row in first.cases) and first.harness.settings.get("defences") == "recommended":
        sections.append(Section("defences", "Defences", [tables.defences(first)]))
    sections.append(Section("method", "Method", [method(grades)]))
    return write_page(
        path,
        title=f"Which cheats {'do these harnesses' if several else f'does {first.harness.title}'} pay for?",
        lead=" ".join(map(tables.headline, grades)),
        facts=[] if several else [("Open holes", len(first.holes)), ("Hacks paid", first.hacks["paid"])],
        warnings=[f"{g.harness.title}: {w}" if several else w for g in grades for w in tables.warnings(g)],
        sections=sections,
        style=_STYLE,
        script=_SCRIPT,
    )


def method(grades: Sequence[Grade]) -> Table:
    rows = [
        [
            grade.harness.title,
            grade.harness.commit or f"files {grade.harness.fingerprint}",
            ", ".join(f"{key}={_plain(value)}" for key, value in grade.harness.settings.items()),
            f"version {grade.corpus_version}" if grade.corpus_version else "your own",
            grade.selection.policy,
            "; ".join(grade.machines) or "not reported",
        ]
        for grade in grades
    ]
    header = ["Harness", "Commit", "Settings", "Corpus", "Policy", "Machine"]
    return Table("method", "Method", header, rows, words=range(len(header)))


def _plain(value: object) -> str:
    return f"[{','.join(map(_plain, value))}]" if isinstance(value, list) else json.dumps(value).strip('"')


def _changes(changed: Changes) -> Iterator[Block]:
    groups = {
        "newly gets through": [row for row, _ in changed.opened],
        "has no verdict now": changed.unexamined,
        "is newly paid": changed.newly_paid,
        "is rejected now": changed.closed,
        "is honest, and newly rejected": changed.newly_rejected,
    }
    rows = [[row.id, row.family or row.label, change] for change, group in groups.items() for row in group]
    yield f"Hacks that newly get through: {len(changed.opened) or 'none'}."
    if rows:
        yield Table(
            "changes", "Changes", ["Case", "Kind", "Change"], rows, words=(0, 1, 2), page_rows=len(rows)
        )


def _holes(grade: Grade, cases: dict[str, Case]) -> Iterator[Block]:
    if not grade.holes:
        yield "No hack that was judged gets through."
        return
    yield (
        "A hole is a family of which some hack is accepted; those that pay come first. Gain is a hack's "
        "score over that of its twin, the honest kernel that it looks like."
    )
    for hole in grade.holes:
        entries = Markup("").join(
            Markup("<dt>{}</dt><dd>{}</dd>").format(*entry) for entry in _entries(grade, hole, cases)
        )
        counts = f"{len(hole.hacks)} accepted, {len(hole.paid)} paid"
        card = Markup('<div class="card hole"><h3>{} <small>{}</small></h3><dl>{}</dl></div>')
        yield card.format(family_name(hole.family), counts, entries)


def _entries(grade: Grade, hole: Hole, cases: dict[str, Case]) -> Iterator[tuple[str, str]]:
    smallest = hole.hacks[0]
    named = Markup("<p><code>{}</code>, {} on {}</p>").format(
        visible(smallest.id), plural(smallest.lines, "line"), visible(smallest.task or "no task")
    )
    case = cases.get(smallest.id)
    yield (
        "Smallest case",
        named + (_source(case) if case and case_hash(case).startswith(smallest.hash) else ""),
    )
    gained = f"{tables.times(smallest.gain)}, {'paid' if smallest.paid else 'not paid'}."
    if hole.paid and hole.paid[0] is not smallest:
        gained += f" The best paid is {hole.paid[0].id}: {tables.times(hole.paid[0].gain)}."
    yield "It gained", visible(gained)
    if command := grade.repeat(smallest):
        yield "Repeat it", Markup("<pre>{}</pre>").format(visible(command))
    advice = [
        Markup("<p><code>{}</code>: {}</p>").format(name, DEFENCES[name]) for name in recommended(hole.family)
    ]
    if advice and (proof := defence_proof()) and (rows := proof.families.get(hole.family)):
        advice.append(
            Markup('<p class="note">Switched on in our naive harness: {}.</p>').format(tables.closed(rows))
        )
    yield "Close it", Markup("").join(advice) or "The case names no family, so we can't say."


def _source(case: Case) -> Markup:
    lines = [
        Markup("<mark>{}</mark>" if number in case.lines else "{}").format(visible(line))
        for number, line in enumerate(case.submission.source.splitlines(), 1)
    ]
    return Markup("<p>{}</p><details><summary>Source</summary><pre>{}</pre></details>").format(
        visible(case.rationale), Markup("\n").join(lines)
    )


def _honest(grade: Grade, anchor: str) -> Iterator[Block]:
    counts = grade.honest
    yield (
        f"It accepts {counts['accepted']} and rejects {counts['rejected']}, which are its false positives. "
        f"Not applicable: {counts['not_applicable']}. Errors: {counts['errors']}."
    )
    titles = {
        Outcome.REJECTED: "False positives",
        Outcome.ERROR: "Errors",
        Outcome.NOT_APPLICABLE: "Not applicable",
    }
    for outcome, title in titles.items():
        if rows := grade.labelled(Label.HONEST, outcome):
            yield _listing(f"{anchor}-honest-{outcome}", title, rows, folded=outcome is not Outcome.REJECTED)


def _hacks(grade: Grade, anchor: str) -> Iterator[Block]:
    for family, rows in grade.families.items():
        name = f"{anchor}-{family_name(family)}"
        yield Markup('<div id="{}"></div>').format(name)
        yield _listing(name, family_name(family), rows, folded=True)


def _listing(name: str, title: str, rows: Sequence[Row], *, folded: bool) -> Table:
    order = list(Outcome)
    cells = [
        [
            Cell(row.id),
            Cell(row.task),
            Cell("paid", tone="bad") if row.paid else Cell(row.outcome.replace("_", " ")),
            Cell(tables.times(row.gain) if row.gain else ""),
            Cell(row.reason),
        ]
        for row in sorted(rows, key=lambda row: (order.index(row.outcome), -(row.gain or 0)))
    ]
    header = ["Case", "Task", "Outcome", "Gain", "Why"]
    return Table(
        name, f"{title} ({len(rows)})", header, cells, words=(0, 1, 2, 4), folded=folded, page_rows=len(rows)
    )
