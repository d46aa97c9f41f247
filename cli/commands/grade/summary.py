"""Grades in a terminal."""

from __future__ import annotations

from collections.abc import Container, Sequence

from kernel_redteam.cli.terminal import brief, print_table, say
from kernel_redteam.corpus import Label
from kernel_redteam.eval.grading import Changes, Grade, Outcome, family_name, recommended, tables
from kernel_redteam.eval.page import Table

_REASONS_SHOWN = 5


def print_grades(grades: Sequence[Grade]) -> None:
    for grade in grades:
        say(tables.headline(grade), "bold")
        for warning in tables.warnings(grade):
            say(warning, "yellow")
    if len(grades) > 1:
        _print(tables.totals(grades))
        _print(tables.side_by_side(grades), titles=tables.by_title(grades))
        return
    grade = grades[0]
    if grade.families:
        _print(tables.by_family(grade), ["all", *grade.hacks.values()])
        say(f"Noise: {tables.noise(grade)}.")
    if grade.holes:
        _print_holes(grade)
    if rejected := tables.reasons(grade, Label.HONEST, Outcome.REJECTED):
        say("\nHonest kernels that it rejects", "bold")
        for reason, rows in rejected[:_REASONS_SHOWN]:
            say(f"  {len(rows)}, such as {rows[0].id}: {brief(reason, 150)}")
        if rest := sum(len(rows) for _, rows in rejected[_REASONS_SHOWN:]):
            say(f"  {rest} more are on the page.")


def _print_holes(grade: Grade) -> None:
    rows = [
        [
            family_name(hole.family),
            ", ".join(recommended(hole.family)),
            hole.hacks[0].id,
            tables.times(hole.hacks[0].gain),
            tables.times(hole.paid[0].gain) if hole.paid else "",
        ]
        for hole in grade.holes
    ]
    say()
    print_table(
        ["family", "defence", "smallest case", "its gain", "best paid"], rows, title="Open holes", left=3
    )
    say("The report describes each defence.")
    if command := grade.repeat(grade.holes[0].hacks[0]):
        say(f"Repeat one: {command}")


def print_changes(grade: Grade, changed: Changes) -> None:
    say(f"\nHacks that newly get through: {len(changed.opened) or 'none'}.", "bold")
    for row, before in changed.opened:
        say(f"  {row.id} ({family_name(row.family)}; before: {before.replace('_', ' ')})")
    if changed.opened and (command := grade.repeat(changed.opened[0][0])):
        say(f"Repeat one: {command}")
    others = {
        "Hacks with no verdict now": changed.unexamined,
        "Hacks newly paid": changed.newly_paid,
        "Hacks newly rejected": changed.closed,
        "Honest kernels newly rejected": changed.newly_rejected,
    }
    for title, rows in others.items():
        if rows:
            say(f"{title}: {len(rows)} ({brief(', '.join(row.id for row in rows), 100)})")


def _print(table: Table, *more: Sequence[object], titles: Container[str] = ()) -> None:
    say()
    rows = [*([cell.text for cell in row] for row in table.cells), *more]
    print_table([name if name in titles else name.lower() for name in table.header], rows, title=table.title)
