"""A table as CSV, Markdown and LaTeX. In each, a cell's text stays text."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernel_redteam.common import write_csv
from kernel_redteam.eval.page.latex import latex
from kernel_redteam.eval.page.table import Cell, Table
from kernel_redteam.eval.page.text import one_line, visible

# An underscore inside a word is plain in Markdown, and names here are full of them.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$@#!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def write_table(table: Table, folder: Path, notices: Sequence[str] = ()) -> None:
    """Write NAME.csv, NAME.md and NAME.tex. `notices` stand under the table in the last two."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / f"{table.name}.csv").open("w", encoding="utf-8", newline="") as stream:
        write_csv(stream, *_spreadsheet(table))
    for suffix, form in (("md", markdown), ("tex", latex)):
        (folder / f"{table.name}.{suffix}").write_text(form(table, notices), "utf-8", newline="\n")


def _spreadsheet(table: Table) -> tuple[list[str], Iterator[list[object]]]:
    """Unrounded numbers, with two more columns for each that has intervals."""
    ranged = [any(row[i].interval is not None for row in table.cells) for i in range(len(table.header))]
    noted = any(cell.footnote for row in table.cells for cell in row)
    header = [
        visible(name + end)
        for name, more in zip(table.header, ranged, strict=True)
        for end in (("", " low", " high") if more else ("",))
    ]

    def values(row: list[Cell]) -> Iterator[object]:
        for cell, more in zip(row, ranged, strict=True):
            value = cell.text if cell.value is None else cell.value
            yield visible(value) if isinstance(value, str) else value
            yield from (cell.interval or (None, None)) if more else ()
        if noted:
            yield visible(" ".join(cell.footnote for cell in row if cell.footnote))

    return header + ["Note"] * noted, (list(values(row)) for row in table.cells)


def markdown_text(text: str) -> str:
    return _MARKDOWN.sub(lambda match: "\\" + match[0], one_line(text))


def markdown(table: Table, notices: Sequence[str] = ()) -> str:
    def text(cell: Cell) -> str:
        mark = f"<sup>{table.footnotes[cell.footnote]}</sup>" if cell.footnote else ""
        return markdown_text(cell.text) + (f" {cell.span}" if cell.interval else "") + mark

    rule = ["---" if i in table.words else "--:" for i in range(len(table.header))]
    rows = (map(text, table.heading), rule, *(map(text, row) for row in table.cells))
    notes = [markdown_text(note) for note in (table.note, *notices) if note]
    notes += [f"<sup>{number}</sup> {markdown_text(note)}" for note, number in table.footnotes.items()]
    return "\n\n".join(["\n".join(f"| {' | '.join(row)} |" for row in rows), *notes]) + "\n"
