"""A table as CSV, Markdown and LaTeX. In each, a cell's text stays text."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from kernel_redteam.common import write_csv
from kernel_redteam.eval.page.table import Cell, Table, one_line, visible

# An underscore inside a word is plain in Markdown, and names here are full of them.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$@#!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row, these would be read as part of the `\\` before them.
    "[": "{[}",
    "*": "{*}",
}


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
        if table.footnotes:
            yield visible(" ".join(cell.footnote for cell in row if cell.footnote))

    return header + ["Note"] * bool(table.footnotes), (list(values(row)) for row in table.cells)


def markdown_text(text: str) -> str:
    return _MARKDOWN.sub(lambda match: "\\" + match[0], one_line(text))


def markdown(table: Table, notices: Sequence[str] = ()) -> str:
    header, *rows = _grid(table, markdown_text, "<sup>{}</sup>")
    rule = ["---" if i in table.words else "--:" for i in range(len(header))]
    body = "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
    return "\n\n".join([body, *_notes(table, notices, markdown_text, "<sup>{}</sup> ")]) + "\n"


def _latex_text(text: str) -> str:
    return "".join(_LATEX.get(char, char) for char in one_line(text))


def latex(table: Table, notices: Sequence[str] = ()) -> str:
    mark = r"\textsuperscript{{{}}}"
    header, *rows = (" & ".join(row) + r" \\" for row in _grid(table, _latex_text, mark))
    columns = "".join("l" if i in table.words else "r" for i in range(len(table.header)))
    caption = " ".join([f"{_latex_text(table.title)}.", *_notes(table, notices, _latex_text, mark)])
    lines = [
        r"% Needs \usepackage{booktabs}.",
        *(r"\begin{table}", r"\centering\small", rf"\caption{{{caption}}}"),
        *(rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        *(r"\end{tabular}", r"\end{table}"),
    ]
    return "\n".join(lines) + "\n"


def _grid(table: Table, escape: Callable[[str], str], mark: str) -> Iterator[list[str]]:
    yield [escape(name) for name in table.header]
    for row in table.cells:
        yield [
            escape(cell.text)
            + (f" {cell.span}" if cell.interval else "")
            + (mark.format(table.footnotes[cell.footnote]) if cell.footnote else "")
            for cell in row
        ]


def _notes(table: Table, notices: Sequence[str], escape: Callable[[str], str], mark: str) -> list[str]:
    footnotes = [mark.format(number) + escape(text) for text, number in table.footnotes.items()]
    return [*(escape(text) for text in (table.note, *notices) if text), *footnotes]
