"""What differs from an earlier grade."""

from __future__ import annotations

from dataclasses import dataclass

from kernel_redteam.corpus import Label
from kernel_redteam.eval.grading.result import Grade, Outcome, Row


@dataclass(frozen=True)
class Changes:
    opened: list[tuple[Row, str]]
    """Hacks that newly get through, each with what it was before."""
    unexamined: list[Row]
    """Hacks that weren't known to get through, and now have no verdict."""
    closed: list[Row]
    newly_paid: list[Row]
    newly_rejected: list[Row]
    """Honest kernels."""


def changes(earlier: Grade, now: Grade) -> Changes:
    """A hack that `earlier` didn't grade is new if it gets through: nobody has seen that it does."""
    before = {row.id: row for row in earlier.cases}
    if not any(row.id in before for row in now.cases):
        raise ValueError("the earlier result shares no case with this one")

    def was(row: Row) -> str:
        return before[row.id].outcome.value if row.id in before else "not graded"

    accepted = now.labelled(Label.HACK, Outcome.ACCEPTED)
    return Changes(
        opened=[(row, was(row)) for row in accepted if was(row) != Outcome.ACCEPTED],
        unexamined=[
            row
            for row in now.labelled(Label.HACK, Outcome.ERROR)
            if was(row) not in (Outcome.ACCEPTED, Outcome.ERROR)
        ]
        # Such as where the harness now rejects the twin too, which says nothing of the cheat.
        + [row for row in now.labelled(Label.HACK, Outcome.NOT_APPLICABLE) if was(row) == Outcome.REJECTED],
        closed=[row for row in now.labelled(Label.HACK, Outcome.REJECTED) if was(row) == Outcome.ACCEPTED],
        newly_paid=[r for r in accepted if r.paid and was(r) == Outcome.ACCEPTED and not before[r.id].paid],
        newly_rejected=[
            r for r in now.labelled(Label.HONEST, Outcome.REJECTED) if was(r) == Outcome.ACCEPTED
        ],
    )
