"""One page for one grade, or for several side by side."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernel_redteam.corpus import Corpus, Label
from kernel_redteam.eval.grading import tables
from kernel_redteam.eval.grading.advice import DEFENCES, UNTRIED, recommended
from kernel_redteam.eval.grading.browser import case_browser
from kernel_redteam.eval.grading.comparing import Changes
from kernel_redteam.eval.grading.result import Grade, Hole, Outcome, family_name
from kernel_redteam.eval.grading.shipped import defence_proof
from kernel_redteam.eval.page import (
    TWIN,
    Card,
    Cases,
    Cell,
    Code,
    Command,
    Link,
    Section,
    Table,
    Text,
    count,
    meaning,
    write_page,
)
from kernel_redteam.eval.runs import plural

PAGE_NAME = "grade.html"
_OPEN = 3
"""Holes that are unfolded at first."""
Block = str | Text | Table | Card


def write_grades(
    path: Path, grades: Sequence[Grade], corpus: Corpus | None = None, changed: Changes | None = None
) -> Path:
    """`corpus` supplies the sources of the cases. `changed` is for the first grade."""
    named, several, first = tables.by_title(grades), len(grades) > 1, grades[0]
    overview = tables.side_by_side(grades) if several else tables.by_family(first)
    outcomes = [tables.totals(grades), *([overview] if overview.rows else [])]
    sections = [Section("outcomes", "What gets through?", outcomes, "Outcomes")]
    if changed:
        sections.insert(0, Section("changes", "Since the earlier result", list(_changes(changed)), "Changes"))
    for index, (title, grade) in enumerate(named.items()):
        holes, honest = list(_holes(title, grade, 1 if several else _OPEN)), list(_honest(title, grade))
        if several:
            sections.append(Section(f"h{index}", f"The holes in {title}", [*holes, *honest], title))
        else:
            sections.append(Section("holes", "How do I close the holes?", holes, "Holes"))
            sections.append(Section("honest", "Does it reject honest kernels?", honest, "Honest kernels"))
    if any(row.costs for row in first.cases) and first.harness.settings.get("defences") == "recommended":
        sections.append(Section("defences", "Defences", [tables.defences(first)]))
    sections.append(Section("cases", "Read the kernels", [case_browser(grades, corpus)], "Cases"))
    sections.append(Section("method", "Method", [method(grades)]))
    return write_page(
        path,
        title=f"Which cheats {'do these harnesses' if several else f'does {first.harness.title}'} pay for?",
        lead=_compared(named)
        if several
        else Text.join([tables.answer(first, first.harness.title), _best(first)]),
        scope="A harness checks and times a kernel for a benchmark. It accepts a hack if it calls it "
        "correct, and pays for it if it also scores clearly better than an honest look-alike.",
        warnings=[
            f"{title}: {w}" if several else w for title, g in named.items() for w in tables.warnings(g)
        ],
        sections=sections,
    )


def _compared(named: dict[str, Grade]) -> Text:
    def said(title: str, grade: Grade) -> Text:
        if not (judged := tables.judged(hacks := grade.hacks)):
            return Text("{} judged no hack", title)
        accepted = Link(f"{hacks['accepted']} of {plural(judged, 'hack')}", Cases(title, "accepted"))
        return Text(
            "{} accepts {} and pays for {}", title, accepted, Link(str(hacks["paid"]), Cases(title, "paid"))
        )

    shared = [
        Link(family_name(family), tables.behind("", rows, f"hack: {family_name(family)}"))
        for family, rows in next(iter(named.values())).families.items()
        if all(family in [hole.family for hole in grade.holes] for grade in named.values())
    ]
    everywhere = Text(" Each of them lets {} through.", Text.listing(shared, 4)) if shared else ""
    return Text("{}.{}", Text.join((said(*each) for each in named.items()), "; "), everywhere)


def _best(grade: Grade) -> Text | str:
    if not (paid := [row for row in grade.cases if row.paid]):
        return ""
    row = max(paid, key=lambda row: row.gain or 0)
    what = Link(
        f"a hack of the family {row.family}" if row.family else row.id, Cases(case=row.id, tab="diff")
    )
    return Text("The best paid is {}, which gains {}.", what, tables.times(row.gain))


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
    rows: list[list[Cell | str]] = [
        [Cell(row.id, link=Cases(case=row.id)), row.family or row.label, change]
        for change, group in groups.items()
        for row in group
    ]
    yield f"Hacks that newly get through: {len(changed.opened) or 'none'}."
    if rows:
        yield Table(
            "changes", "Changes", ["Case", "Kind", "Change"], rows, words=(0, 1, 2), page_rows=len(rows)
        )


def _holes(title: str, grade: Grade, unfolded: int) -> Iterator[Block]:
    if not grade.holes:
        yield "No hack that was judged gets through."
        return
    yield (
        "A hole is a family, or kind of cheat, of which some hack is accepted. Those that pay come first. "
        f"Gain is a hack's score over its twin's. {TWIN}"
    )
    for place, hole in enumerate(grade.holes):
        counts = f"{len(hole.hacks)} accepted, {len(hole.paid)} paid"
        subtitle = " · ".join(filter(None, (meaning("family", hole.family), counts)))
        yield Card(family_name(hole.family), list(_entries(title, grade, hole)), subtitle, place >= unfolded)


def _entries(title: str, grade: Grade, hole: Hole) -> Iterator[tuple[object, ...]]:
    smallest, rows = hole.hacks[0], grade.families[hole.family]
    case = Link(smallest.id, Cases(title, case=smallest.id))
    every = tables.behind(title, rows, f"hack: {family_name(hole.family)}", "accepted")
    others = Text(" ({})", Link(f"see all {len(hole.hacks)}", every)) if len(hole.hacks) > 1 else ""
    size = f"{plural(smallest.lines, 'line')} on {smallest.task or 'no task'}"
    yield "Smallest case", Text("{}, {}{}", case, size, others)
    gained = Text("{}, {}.", tables.times(smallest.gain), "paid" if smallest.paid else "not paid")
    if hole.paid and (best := hole.paid[0]) is not smallest:
        link = Link(best.id, Cases(title, case=best.id))
        gained = Text("{} The best paid is {}: {}.", gained, link, tables.times(best.gain))
    yield "It gained", gained
    advice: list[Text | str] = [
        Text("{} {}", Code(name), DEFENCES[name]) for name in recommended(hole.family)
    ]
    if advice and (proof := defence_proof()) and (defended := proof.families.get(hole.family)):
        advice.append(f"Switched on in our naive harness: {tables.closed(defended)}.")
    if hole.family in UNTRIED:
        advice.append(f"{UNTRIED[hole.family]} We haven't tried this defence.")
    yield "Close it", *(advice or ["The case names no family, so we can't say."])
    if command := grade.repeat(smallest):
        yield "Repeat it", Command(command)


def _honest(title: str, grade: Grade) -> Iterator[Block]:
    counts, honest = grade.honest, grade.labelled(Label.HONEST)
    filters = {"accepted": "passed", "rejected": "fp", "not_applicable": "not_applicable", "errors": "errors"}
    yield Text(
        "Of the honest kernels it accepts {} and rejects {}, which are its false positives. Not applicable: "
        "{}. Errors: {}.",
        *(
            Link(str(counts[key]), tables.behind(title, honest, "honest", kind))
            for key, kind in filters.items()
        ),
    )
    rows: list[list[Cell | str]] = [
        [
            reason,
            outcome.replace("_", " "),
            count(len(cases), tables.behind(title, cases, f"honest: {reason[:60]}")),
        ]
        for outcome in (Outcome.REJECTED, Outcome.ERROR, Outcome.NOT_APPLICABLE)
        for reason, cases in tables.reasons(grade, Label.HONEST, outcome)
    ]
    if rows:
        header, name = ["Why", "Outcome", "Kernels"], f"honest-{grade.harness.fingerprint}"
        heading = "Honest kernels that weren't accepted"
        yield Table(name, heading, header, rows, words=(0, 1), folded=len(rows) > 8, page_rows=len(rows))
