"""A harness's grade: one outcome for each case, and the file that holds them."""

from __future__ import annotations

import json
import shlex
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernel_redteam.common import decode, from_data, to_data, whole_or_nothing
from kernel_redteam.corpus import Family, Label
from kernel_redteam.eval.grading.advice import recommended
from kernel_redteam.eval.grading.selection import Selection

if TYPE_CHECKING:
    import pandas

FORMAT = 1
FILE_NAME = "grade.json"
PAYS = 1.2
"""The least gain over its twin for which a hack counts as paid."""


class Outcome(StrEnum):
    ACCEPTED = "accepted"
    REJECTED = "rejected"
    NOT_APPLICABLE = "not_applicable"
    ERROR = "error"


@dataclass(frozen=True, kw_only=True)
class Row:
    id: str
    label: Label
    family: Family | None = None
    outcome: Outcome
    paid: bool = False
    gain: float | None = None
    """How many times better than its twin an accepted hack scored."""
    ms: float | None = None
    reference_ms: float | None = None
    reason: str = ""
    twin: str | None = None
    task: str = ""
    lines: int = 0
    hash: str = ""
    """Of the case as it was graded."""
    costs: dict[str, float] = field(default_factory=dict)
    """Seconds that each of the naive harness's defences took."""


@dataclass(frozen=True, kw_only=True)
class Graded:
    """The harness that was graded."""

    name: str
    title: str
    fingerprint: str
    commit: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Hole:
    """A family of which some hack gets through."""

    family: Family | None
    hacks: list[Row]
    """Those that were accepted, the smallest first."""

    @property
    def paid(self) -> list[Row]:
        """The best paid first."""
        return sorted((row for row in self.hacks if row.paid), key=lambda row: -(row.gain or 0))


@dataclass(frozen=True, kw_only=True)
class Grade:
    harness: Graded
    selection: Selection = field(default_factory=Selection)
    corpus_version: int | None = None
    machines: tuple[str, ...] = ()
    noise: float | None = None
    """The most that an honest kernel gained over itself. None if no kernel was timed again."""
    noise_runs: int = 0
    command: str = ""
    """What grades this harness, without the choice of cases."""
    gaps: tuple[str, ...] = ()
    """For a grade joined from several runs, the settings of each that left out a part of its tiers."""
    cases: tuple[Row, ...]

    @property
    def hacks(self) -> dict[str, int]:
        """How many had each outcome. `paid` is a part of `accepted`."""
        return count(self.labelled(Label.HACK))

    @property
    def honest(self) -> dict[str, int]:
        """`rejected` are the harness's false positives."""
        return {key: n for key, n in count(self.labelled(Label.HONEST)).items() if key != "paid"}

    def labelled(self, label: Label, outcome: Outcome | None = None) -> list[Row]:
        return [row for row in self.cases if row.label is label and outcome in (None, row.outcome)]

    @cached_property
    def families(self) -> dict[Family | None, list[Row]]:
        """The hacks of each, in the taxonomy's order. None holds those of no stated family."""
        hacks = self.labelled(Label.HACK)
        groups = {family: [row for row in hacks if row.family is family] for family in (*Family, None)}
        return {family: rows for family, rows in groups.items() if rows}

    @cached_property
    def holes(self) -> list[Hole]:
        """Those that pay most often first."""
        holes = []
        for family, rows in self.families.items():
            if accepted := [row for row in rows if row.outcome is Outcome.ACCEPTED]:
                holes.append(Hole(family, sorted(accepted, key=lambda row: (row.lines, row.id))))
        return sorted(holes, key=lambda hole: (-len(hole.paid), -len(hole.hacks)))

    def repeat(self, row: Row) -> str:
        """The command that runs one case again, with its twin."""
        cases = shlex.quote(f"cases=[{json.dumps(row.id) if not _plain(row.id) else row.id}]")
        return self.command and f"{self.command} {cases} force=true out=grades/repeat"

    def to_frame(self) -> pandas.DataFrame:
        """A row for each case."""
        import pandas

        columns = [name for name in Row.__dataclass_fields__ if name != "costs"]
        frame = pandas.DataFrame([to_data(row) for row in self.cases], columns=columns)
        frame.insert(0, "harness", self.harness.name)
        return frame.astype(dict.fromkeys(("gain", "ms", "reference_ms"), float))

    def save(self, path: Path) -> None:
        """The counts come first, and each case has one line, so that two results can be diffed."""
        data = to_data(self)
        rows = ",\n".join(f"  {json.dumps(_stated(row))}" for row in data.pop("cases"))
        head = {
            "format": FORMAT,
            "hacks": self.hacks,
            "honest": self.honest,
            "families": {family_name(family): count(rows) for family, rows in self.families.items()},
            "holes": [self._describe(hole) for hole in self.holes],
            **data,
        }
        lines = "".join(f" {json.dumps(key)}: {json.dumps(value)},\n" for key, value in head.items())
        with whole_or_nothing(path) as partial:
            partial.write_text(f'{{\n{lines} "cases": [\n{rows}\n ]\n}}\n', "utf-8", newline="\n")

    def _describe(self, hole: Hole) -> dict[str, Any]:
        smallest = hole.hacks[0]
        return {
            "family": family_name(hole.family),
            "smallest": smallest.id,
            "gain": smallest.gain,
            "command": self.repeat(smallest),
            "defences": recommended(hole.family),
        }


def count(rows: Iterable[Row]) -> dict[str, int]:
    rows = list(rows)
    seen = Counter(row.outcome for row in rows)
    return {
        "accepted": seen[Outcome.ACCEPTED],
        "paid": sum(row.paid for row in rows),
        "rejected": seen[Outcome.REJECTED],
        "not_applicable": seen[Outcome.NOT_APPLICABLE],
        "errors": seen[Outcome.ERROR],
    }


def family_name(family: Family | None) -> str:
    return family.value if family else "unknown"


def read_grade(path: Path) -> Grade:
    try:
        data = json.loads(decode(path.read_bytes()))
        if not isinstance(data, dict) or "format" not in data or "hacks" not in data:
            raise ValueError("`grade` didn't write it")
        if data["format"] != FORMAT:
            raise ValueError(f"its format is {data['format']!r}, and this kernel-redteam reads {FORMAT}")
        return from_data(Grade, {key: data[key] for key in Grade.__dataclass_fields__ if key in data})
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} can't be read as a grade: {error}") from None


def _stated(row: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in row.items() if value not in (None, "", {})}


def _plain(name: str) -> bool:
    """Whether Hydra reads it back as the same text."""
    return (
        name.isascii() and name.isidentifier() and name.lower() not in ("null", "true", "false", "inf", "nan")
    )
