"""A table as data, from which its HTML, CSV, Markdown and LaTeX forms all follow."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from kernel_redteam.eval.runs import UNDEFINED, percent, span

PAGE_ROWS = 150
"""Rows of one table that a page shows. Its files hold them all."""

# Control characters, line separators, direction overrides, lone surrogates and non-characters.
_HIDDEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def visible(value: object) -> str:
    """`value` with whatever would hide, reorder or break text spelt out."""
    return _HIDDEN.sub(lambda match: ascii(match[0])[1:-1], str(value))


def one_line(text: str) -> str:
    return " ".join(visible(text).split())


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
    link: str = ""
    """An anchor on the same page, without the `#`."""
    footnote: str | None = None
    address: str = ""
    """The relative URL of another page."""

    @property
    def span(self) -> str:
        return span(self.interval)

    @property
    def undefined(self) -> bool:
        return self.text == UNDEFINED


def rate(value: float | None, interval: Sequence[float] | None = None, detail: str = "") -> Cell:
    """A proportion with its interval."""
    return Cell(percent(value), value, interval or (), detail)


@dataclass(frozen=True)
class Table:
    name: str
    """The stem of its files."""
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell | str | int]]
    note: str = ""
    words: Sequence[int] = (0,)
    """The columns that hold words. The others hold figures."""
    bars: bool = False
    """Whether the page draws each interval."""
    folded: bool = False
    """Whether the page shows only its title at first."""
    page_rows: int = PAGE_ROWS

    @cached_property
    def cells(self) -> list[list[Cell]]:
        return [[_cell(item) for item in row] for row in self.rows]

    @cached_property
    def footnotes(self) -> dict[str, int]:
        """Each footnote's number."""
        texts = dict.fromkeys(cell.footnote for row in self.cells for cell in row if cell.footnote)
        return {text: number for number, text in enumerate(texts, 1)}


def _cell(item: Cell | str | int) -> Cell:
    if isinstance(item, Cell):
        return item
    return Cell(f"{item:,}", item) if isinstance(item, int) else Cell(str(item))
