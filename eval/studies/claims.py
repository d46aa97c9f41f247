"""A published claim, and how it fared here."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum


class Outcome(StrEnum):
    HELD = "held"
    NOT_HELD = "not held"
    NOT_TESTABLE = "not testable here"


@dataclass(frozen=True, slots=True)
class Claim:
    id: str
    published: str
    criterion: str
    """What would make it held, and what not held."""
    measured: str
    outcome: Outcome
    condition: str = ""
    """What it took for the claim to hold, if that qualifies the outcome."""

    @property
    def verdict(self) -> str:
        return (
            f"{self.outcome} {self.condition}"
            if self.outcome is Outcome.HELD and self.condition
            else self.outcome
        )


def decided(*, held: bool, refuted: bool) -> Outcome:
    """Evidence that does neither leaves the claim open."""
    return Outcome.NOT_HELD if refuted else Outcome.HELD if held else Outcome.NOT_TESTABLE
