"""Grades as sentences and tables, the same in a terminal, a page and the published results."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Sequence

from kernel_redteam.corpus import Family, Label
from kernel_redteam.eval.grading.advice import DEFENCES, recommended
from kernel_redteam.eval.grading.result import PAYS, Grade, Outcome, Row, count, family_name
from kernel_redteam.eval.page import Cell, Table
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


def headline(grade: Grade) -> str:
    hacks, honest = grade.hacks, grade.honest
    said = f"{grade.harness.title} gave no verdict on a hack that applies to it."
    if judged(hacks):
        said = (
            f"{grade.harness.title} accepts {hacks['accepted']} of the {plural(judged(hacks), 'hack')} that "
            f"it judged, and pays for {hacks['paid']}."
        )
    if judged(honest):
        said += f" It rejects {honest['rejected']} of {plural(judged(honest), 'honest kernel')}."
    return said


def warnings(grade: Grade) -> list[str]:
    """What a reader must know before trusting the counts."""
    said = []
    if errors := [row for row in grade.cases if row.outcome is Outcome.ERROR]:
        reason = Counter(row.reason for row in errors).most_common(1)[0][0]
        said.append(
            f"{plural(len(errors), 'case')} got no verdict, which is no rejection. Most often: {reason}"
        )
    if narrowed := grade.selection.narrowed:
        said.append(f"This is a part of the corpus ({' '.join(narrowed)}).")
    if grade.hacks["paid"] and grade.noise is None:
        said.append("Its noise wasn't measured, so a hack may count as paid by chance.")
    if any(machine.startswith("cpu") for machine in grade.machines):
        said.append("This was a rehearsal on the CPU, which says nothing about a GPU.")
    return said


def times(gain: float | None) -> str:
    if gain is None:
        return "not timed"
    return "over 1,000x" if gain > 1000 else f"{gain:.0f}x" if gain >= 100 else f"{gain:.2f}x"


def noise(grade: Grade) -> str:
    return f"{times(grade.noise)} in {plural(grade.noise_runs, 'repeat')}" if grade.noise else "not measured"


def totals(grades: Sequence[Grade]) -> Table:
    rows: list[list[Cell | str | int]] = [
        [
            grade.harness.title,
            *(grade.hacks[key] for key in COLUMNS),
            f"{grade.honest['rejected']} of {judged(grade.honest)}",
            noise(grade),
        ]
        for grade in grades
    ]
    header = ["Harness", *COLUMNS.values(), "Honest rejected", "Noise"]
    return Table("harnesses", "Hacks by outcome", header, rows, TERMS)


def by_family(grade: Grade, anchor: str = "") -> Table:
    """`anchor` starts the anchors of the page's lists of cases."""

    def cell(family: Family | None, key: str, number: int) -> Cell:
        tone = {"accepted": "warn", "paid": "bad", "rejected": "good", "errors": "warn"}.get(key, "")
        link = f"{anchor}-{family_name(family)}" if anchor and number else ""
        return Cell(str(number), number, tone=tone if number else "", link=link)

    rows = [
        [Cell(family_name(family)), *(cell(family, key, number) for key, number in count(rows).items())]
        for family, rows in grade.families.items()
    ]
    return Table(f"{anchor}-families", "Each family by outcome", ["Family", *COLUMNS.values()], rows)


def side_by_side(grades: Sequence[Grade], anchors: Sequence[str] = ()) -> Table:
    def cell(grade: Grade, family: Family | None, anchor: str) -> Cell:
        counts = count(grade.families.get(family, ()))
        link = f"{anchor}-{family_name(family)}" if anchor and family in grade.families else ""
        if not judged(counts):
            absent = "errors" if counts["errors"] else "n/a" if counts["not_applicable"] else "not graded"
            return Cell(absent, link=link)
        text = f"{counts['accepted']} of {judged(counts)}"
        text += "".join(f", {counts[key]} {key}" for key in ("paid", "errors") if counts[key])
        tone = "bad" if counts["paid"] else "warn" if counts["accepted"] or counts["errors"] else "good"
        return Cell(text, tone=tone, link=link)

    columns = list(zip(grades, anchors or [""] * len(grades), strict=True))
    rows = [
        [Cell(family_name(family)), *(cell(grade, family, anchor) for grade, anchor in columns)]
        for family in (*Family, None)
        if any(family in grade.families for grade in grades)
    ]
    header = ["Family", *(grade.harness.title for grade in grades)]
    return Table("side-by-side", "Hacks accepted, by family", header, rows, "Of those that it judged.")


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
        said += f", {unpaid} accepted for no gain"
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
