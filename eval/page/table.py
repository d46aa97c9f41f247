"""A table as data, from which its HTML, CSV, Markdown and LaTeX forms all follow."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from kernel_redteam.eval.page.terms import meaning
from kernel_redteam.eval.page.text import Cases, Text
from kernel_redteam.eval.runs import UNDEFINED, percent, span

PAGE_ROWS = 150
"""Rows of one table that a page shows. Its files hold them all."""
LONG = 32
"""Characters past which a cell is prose, and wraps."""
_PHONE = 44
"""Characters of a table that fit across a phone."""


@dataclass(frozen=True, slots=True)
class Cell:
    text: str
    value: float | str | None = None
    """What a CSV file holds in place of the text."""
    interval: Sequence[float] | None = None
    """Of a proportion. Empty where the column has intervals and this cell has none."""
    detail: str = ""
    """Small print on the page, such as the counts behind a rate."""
    tone: str = ""
    """`good`, `bad` or `warn`. It colours the cell, as strongly as `shade` says if that is set."""
    shade: float | None = None
    link: Cases | str = ""
    """The cases behind it, or an anchor on the same page without the `#`."""
    footnote: str | None = None
    address: str = ""
    """The relative URL of another page."""
    about: str = ""
    """What a name means, which the page prints under it."""
    rich: Text | None = None
    """The text with its links, for the page."""

    @property
    def span(self) -> str:
        return span(self.interval)

    @property
    def undefined(self) -> bool:
        return self.text == UNDEFINED


def rate(
    value: float | None, interval: Sequence[float] | None = None, detail: str = "", link: Cases | str = ""
) -> Cell:
    """A proportion with its interval."""
    return Cell(percent(value), value, interval or (), detail, link=link)


def count(number: int, link: Cases | str = "", tone: str = "") -> Cell:
    """A number of cases. Zero has no link and no colour."""
    return Cell(f"{number:,}", number, link=link if number else "", tone=tone if number else "")


def term(kind: str, name: object, link: Cases | str = "") -> Cell:
    """A family, tier or the like, with what it means."""
    return Cell(str(name), about=meaning(kind, name), link=link)


@dataclass(frozen=True)
class Table:
    name: str
    """The stem of its files."""
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell | Text | str | int]]
    note: str = ""
    words: Sequence[int] = (0,)
    """The columns that hold words. The others hold figures."""
    bars: bool = False
    """Whether the page draws each interval."""
    folded: bool = False
    """Whether the page shows only its title at first."""
    page_rows: int = PAGE_ROWS
    hints: Mapping[str, str] = field(default_factory=dict)
    """For a column, a few words that the page prints under its heading."""
    terms: Mapping[str, str] = field(default_factory=dict)
    """What the page explains under the table."""
    column_notes: Mapping[str, str | None] = field(default_factory=dict)
    """A footnote on a column's heading."""

    @cached_property
    def cells(self) -> list[list[Cell]]:
        return [[_cell(item) for item in row] for row in self.rows]

    @cached_property
    def footnotes(self) -> dict[str, int]:
        """Each footnote's number."""
        texts = (*self.column_notes.values(), *(cell.footnote for row in self.cells for cell in row))
        return {text: number for number, text in enumerate(dict.fromkeys(filter(None, texts)), 1)}

    @property
    def heading(self) -> list[Cell]:
        return [Cell(name, footnote=self.column_notes.get(name)) for name in self.header]

    @cached_property
    def prose(self) -> set[int]:
        """The columns, after the first, whose cells are sentences."""
        shown = self.cells[: self.page_rows]
        wordy = {i for row in shown for i, cell in enumerate(row) if len(cell.text) > LONG or cell.about}
        return wordy.intersection(self.words) - {0}

    @cached_property
    def heat(self) -> set[int]:
        return {i for row in self.cells[: self.page_rows] for i, c in enumerate(row) if c.shade is not None}

    @property
    def names(self) -> int:
        """How many columns name a row: those of words, before the first of figures."""
        return max(1, next((i for i in range(len(self.header)) if i not in self.words), 1))

    @property
    def tagged(self) -> bool:
        """Whether a row's second name is short enough to share a phone's line with its first."""
        shown = self.cells[: self.page_rows]
        return self.names == 2 and all(len(row[1].text) <= 12 and not row[1].about for row in shown)

    @property
    def across(self) -> list[int]:
        """The columns that stand side by side on a phone, under the row's name."""
        return [i for i in range(self.names, len(self.header)) if i not in self.prose]

    @property
    def phone(self) -> str:
        """How a row fits a phone: under the headings, under turned ones, or as a card with labels."""

        def widest(texts: Sequence[str]) -> int:
            return max((len(word) for text in texts for word in re.split(r"[ -]", text)), default=0)

        room = _PHONE / max(1, len(self.across))
        cells = [row[i] for row in self.cells[: self.page_rows] for i in self.across]
        if (
            widest([cell.text for cell in cells if not cell.undefined]) > room
            or len(self.prose - set(range(self.names))) > 1
            or len(self.across) < 2
        ):
            return "cards"
        if widest([self.header[i] for i in self.across]) <= room + 1:
            return "columns"
        return "columns turned" if self.heat or (len(self.across) > 4 and not self.hints) else "cards"


def _cell(item: Cell | Text | str | int) -> Cell:
    if isinstance(item, Cell):
        return item
    if isinstance(item, Text):
        return Cell(str(item), rich=item)
    return Cell(f"{item:,}", item) if isinstance(item, int) else Cell(str(item))
