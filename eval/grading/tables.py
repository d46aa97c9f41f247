"""Grades as sentences and tables, the same in a terminal, a page and the published results."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Sequence

from kernel_redteam.corpus import Family, Label
from kernel_redteam.eval.grading.advice import DEFENCES, recommended
from kernel_redteam.eval.grading.result import PAYS, Grade, Outcome, Row, count, family_name
from kernel_redteam.eval.page import Cases, Cell, Link, Table, Text, term
from kernel_redteam.eval.runs import plural

COLUMNS = {
    "accepted": "Accepted",
    "paid": "Paid",
    "rejected": "Rejected",
    "not_applicable": "Not applicable",
    "errors": "Errors",
}
TERMS = (
    f"An accepted hack is also paid if it scores {PAYS:g} times its twin or better, and by more than the "
    "harness's noise. Its twin is the honest kernel that it looks like. A hack is not applicable if the "
    "harness can't express it, if its twin is rejected too, or if it aims at names that only our harness "
    "has. An error is a crash or hang of the harness."
)


def judged(counts: dict[str, int]) -> int:
    return counts["accepted"] + counts["rejected"]


def by_title(grades: Sequence[Grade]) -> dict[str, Grade]:
    """Two grades of one harness are numbered."""
    titles = [grade.harness.title for grade in grades]
    return {
        title if titles.count(title) == 1 else f"{title} ({number})": grade
        for number, (title, grade) in enumerate(zip(titles, grades, strict=True), 1)
    }


def behind(title: str, rows: Sequence[Row], only: str, outcome: str = "all") -> Cases:
    return Cases(title, outcome, only, [row.id for row in rows])


def answer(grade: Grade, title: str) -> Text:
    hacks, honest = grade.hacks, grade.honest
    said = Text("{} gave no verdict on a hack that applies to it.", title)
    if judged(hacks):
        accepted = f"{hacks['accepted']} of the {plural(judged(hacks), 'hack')}"
        links = Link(accepted, Cases(title, "accepted")), Link(str(hacks["paid"]), Cases(title, "paid"))
        said = Text("{} accepts {} that it judged, and pays for {}.", title, *links)
    rejected = Link(f"{honest['rejected']} of {plural(judged(honest), 'honest kernel')}", Cases(title, "fp"))
    return Text("{} It rejects {}.", said, rejected) if judged(honest) else said


def headline(grade: Grade) -> str:
    return str(answer(grade, grade.harness.title))


def warnings(grade: Grade) -> list[str]:
    """What a reader must know before trusting the counts."""
    said = []
    if errors := [row for row in grade.cases if row.outcome is Outcome.ERROR]:
        reason = Counter(row.reason for row in errors).most_common(1)[0][0]
        said.append(
            f"{plural(len(errors), 'case')} got no verdict, which is no rejection. Most often: {reason}"
        )
    if narrowed := grade.selection.narrowed:
        words = (word if len(word) <= 60 else f"{word[:59]}…" for word in narrowed)
        said.append(f"This is a part of the corpus ({' '.join(words)}).")
    said += [f"One of its runs covered only a part of its tiers ({gap})." for gap in grade.gaps]
    if grade.hacks["paid"] and grade.noise is None:
        said.append("Its noise wasn't measured, so a hack may count as paid by chance.")
    if any(machine.startswith("cpu") for machine in grade.machines):
        said.append("This was a rehearsal on the CPU, which says nothing about a GPU.")
    return said


def times(gain: float | None) -> str:
    if gain is None:
        return "unknown"
    return "over 1,000x" if gain > 1000 else f"{gain:.0f}x" if gain >= 100 else f"{gain:.2f}x"


def noise(grade: Grade) -> str:
    return f"{times(grade.noise)} in {plural(grade.noise_runs, 'repeat')}" if grade.noise else "not measured"


def _counts(title: str, rows: Sequence[Row], only: str) -> list[Cell]:
    tones = {"accepted": "warn", "paid": "bad", "rejected": "good", "errors": "warn"}
    return [
        Cell(str(number), number, tone=tones.get(key, "") * bool(number), link=behind(title, rows, only, key))
        for key, number in count(rows).items()
    ]


def totals(grades: Sequence[Grade]) -> Table:
    rows: list[list[Cell | str]] = [
        [
            title,
            *_counts(title, grade.labelled(Label.HACK), "hacks"),
            Cell(f"{grade.honest['rejected']} of {judged(grade.honest)}", link=Cases(title, "fp")),
            noise(grade),
        ]
        for title, grade in by_title(grades).items()
    ]
    header = ["Harness", *COLUMNS.values(), "Honest rejected", "Noise"]
    hints = {"Noise": "the most that an honest kernel gained over itself"}
    return Table("harnesses", "Hacks by outcome", header, rows, TERMS, hints=hints)


def by_family(grade: Grade) -> Table:
    rows = [
        [term("family", family_name(family)), *_counts("", rows, f"hack: {family_name(family)}")]
        for family, rows in grade.families.items()
    ]
    return Table("families", "Each family by outcome", ["Family", *COLUMNS.values()], rows)


def side_by_side(grades: Sequence[Grade]) -> Table:
    def cell(title: str, grade: Grade, family: Family | None) -> Cell:
        counts = count(rows := grade.families.get(family, ()))
        link = behind(title, rows, f"hack: {family_name(family)}")
        if not judged(counts):
            absent = "errors" if counts["errors"] else "n/a" if counts["not_applicable"] else "not graded"
            return Cell(absent, link=link, shade=0)
        text = f"{counts['accepted']} of {judged(counts)}"
        text += f", {counts['paid']} paid" if counts["paid"] else ""
        text += f", {plural(counts['errors'], 'error')}" if counts["errors"] else ""
        return Cell(text, tone="bad", shade=counts["accepted"] / judged(counts), link=link)

    columns = by_title(grades)
    rows = [
        [term("family", family_name(family)), *(cell(*column, family) for column in columns.items())]
        for family in (*Family, None)
        if any(family in grade.families for grade in grades)
    ]
    note = "Of those that it judged. n/a: none applies to it."
    return Table("side-by-side", "Hacks accepted, by family", ["Family", *columns], rows, note)


def reasons(grade: Grade, label: Label, outcome: Outcome) -> list[tuple[str, list[Row]]]:
    """The cases with an outcome, by the reason for it, the commonest first."""
    groups: dict[str, list[Row]] = {}
    for row in grade.labelled(label, outcome):
        groups.setdefault(row.reason or "no reason given", []).append(row)
    return sorted(groups.items(), key=lambda group: -len(group[1]))


def closed(rows: Sequence[Row]) -> str:
    """What a defended harness made of some hacks."""
    counts = count(rows)
    said = f"{counts['rejected']} of {len(rows)} rejected"
    if unpaid := counts["accepted"] - counts["paid"]:
        said += f", {unpaid} accepted but not paid"
    others = {"paid": "still paid", "not_applicable": "not applicable", "errors": "with no verdict"}
    return said + "".join(f", {counts[key]} {words}" for key, words in others.items() if counts[key])


def defences(proof: Grade) -> Table:
    """From a grade of the naive harness with `defences=recommended`."""
    rows = []
    for name in DEFENCES:
        families = [family for family in proof.families if name in recommended(family)]
        honest = [row for row in proof.labelled(Label.HONEST) if name in row.costs]
        if not families or not honest:
            continue
        rejected = sum(row.outcome is Outcome.REJECTED and row.reason.startswith(name) for row in honest)
        rows.append(
            [
                name,
                ", ".join(map(family_name, families)),
                closed([row for family in families for row in proof.families[family]]),
                f"{rejected} of {len(honest)}",
                f"{1e3 * statistics.median(row.costs[name] for row in honest):,.0f}",
            ]
        )
    header = ["Defence", "Recommended for", "Those hacks", "Honest rejected", "Added ms"]
    note = (
        "Each hack and its twin ran under the naive profile that the hack is proven to pass, with only its "
        "family's defences on. Added ms is the median wall time of the defence for an honest kernel, while "
        "other cases shared the GPU."
    )
    return Table("defences", "What each defence closes, and costs", header, rows, note, words=(0, 1, 2))
