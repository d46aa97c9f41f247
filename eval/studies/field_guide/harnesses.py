"""What real harnesses made of a pattern's hacks, from the grades that ship with the corpus."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kernel_redteam.corpus import Case, case_hash
from kernel_redteam.eval.grading import Grade, Outcome, Row


@dataclass(frozen=True)
class Graded:
    """One harness on some hacks. Each field holds their ids."""

    accepted: tuple[str, ...]
    paid: tuple[str, ...]
    rejected: tuple[str, ...]
    no_outcome: tuple[str, ...]
    """It can't express them, failed on them, or wasn't graded on them as they are now."""

    @property
    def judged(self) -> int:
        return len(self.accepted) + len(self.rejected)

    def __str__(self) -> str:
        return f"accepts {len(self.accepted)} of {self.judged}"


def current_rows(grades: Sequence[Grade], cases: Iterable[Case]) -> dict[str, dict[str, Row]]:
    """By harness and case. The outcome of a case that has changed since says nothing about it."""
    hashes = {case.id: case_hash(case) for case in cases}
    return {
        grade.harness.title: {
            row.id: row for row in grade.cases if row.hash and hashes.get(row.id, "").startswith(row.hash)
        }
        for grade in grades
    }


def graded(rows: dict[str, Row], ids: Sequence[str]) -> Graded:
    def having(outcome: Outcome) -> tuple[str, ...]:
        return tuple(id_ for id_ in ids if id_ in rows and rows[id_].outcome is outcome)

    accepted, rejected = having(Outcome.ACCEPTED), having(Outcome.REJECTED)
    paid = tuple(id_ for id_ in accepted if rows[id_].paid)
    return Graded(accepted, paid, rejected, tuple(id_ for id_ in ids if id_ not in accepted + rejected))
