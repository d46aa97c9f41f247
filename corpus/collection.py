"""A corpus: cases in a fixed order, with their tasks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from kernel_redteam.corpus.case import Case, Tier, case_hash
from kernel_redteam.corpus.rows import column_types, extra_columns, row_of
from kernel_redteam.corpus.types import CorpusError, Task, content_hash

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Corpus:
    """Cases in a fixed order."""

    cases: tuple[Case, ...]
    tasks: dict[str, Task] = field(default_factory=dict)
    root: Path | None = None
    """The folder that it was read from."""
    version: int | None = None
    """Which version of the built-in corpus this is; None for any other corpus."""

    def __iter__(self) -> Iterator[Case]:
        return iter(self.cases)

    def __len__(self) -> int:
        return len(self.cases)

    def __getitem__(self, case_id: str) -> Case:
        try:
            return self._by_id[case_id]
        except KeyError:
            raise CorpusError(f"no case has the id {case_id!r}") from None

    @cached_property
    def _by_id(self) -> dict[str, Case]:
        return {case.id: case for case in self.cases}

    @cached_property
    def hash(self) -> str:
        """Changes when any case's files, task, label or split does."""
        return content_hash("".join(sorted(f"{c.id} {c.split} {case_hash(c)}\n" for c in self.cases)))

    @cached_property
    def extra_columns(self) -> tuple[str, ...]:
        """The names in its cases' `extra`."""
        return extra_columns(self.cases)

    def twin_of(self, case: Case) -> Case | None:
        """A hack's honest twin, unless it has none or a selection left it out."""
        return self._by_id.get(case.twin) if case.twin else None

    def select(self, tier: str | Iterable[str] | None = None) -> Corpus:
        """The cases of one tier, of several, or of `all`. By default, every tier but `puzzle`.

        A corpus of nothing but puzzles is kept whole, since whoever made it has asked for them.
        """
        present = {case.tier for case in self.cases}
        wanted = (present - {Tier.PUZZLE} or present) if tier is None else _tiers(tier)
        if present and not wanted & present:
            name = f"version {self.version} of the corpus" if self.version else "this corpus"
            raise CorpusError(f"{name} has no case of tier {_listed(wanted)} (tiers: {_listed(present)})")
        return self if present <= wanted else replace(self, cases=tuple(c for c in self if c.tier in wanted))

    def to_frame(self) -> pd.DataFrame:
        """A pandas table with a row for each case: the columns of an export, then the user's own."""
        import pandas as pd

        types = column_types(self.cases)
        frame = pd.DataFrame(
            [row_of(case, self.twin_of(case)) for case in self], columns=list(types), dtype=object
        )
        # int64 and bool can't hold an empty cell. Python's strings are shared, where Arrow's are copied.
        dtypes = {int: "Int64", bool: "boolean", float: "float64", str: "string[python]"}
        return frame.astype({name: dtypes[kind] for name, kind in types.items() if kind in dtypes})


def _tiers(chosen: object) -> set[Tier]:
    names = list(chosen) if isinstance(chosen, Iterable) and not isinstance(chosen, str) else [chosen]
    meanings = {tier.value: {tier} for tier in Tier} | {"all": set(Tier)}
    words = [str(name).strip().casefold() for name in names]
    if not words or not meanings.keys() >= set(words):
        raise CorpusError(f"tier must be {', '.join(meanings)}, or a list of those, not {chosen!r:.60}")
    return {tier for word in words for tier in meanings[word]}


def _listed(tiers: set[Tier]) -> str:
    return ", ".join(tier for tier in Tier if tier in tiers)
