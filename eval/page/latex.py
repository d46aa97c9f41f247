"""A table as LaTeX that fits a page of the `article` class, and needs only pdflatex and booktabs.

Columns wrap if they must. A table that is still too wide or too long continues in further floats.
"""

from __future__ import annotations

import functools
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kernel_redteam.eval.page.table import Cell, Table
from kernel_redteam.eval.page.text import one_line

# In points, for \footnotesize in a 10-point article. Larger type comes with a page that is wider in step.
_LINE_WIDTH, _GAP = 340.0, 8.0
_PAGE_LINES = 46
_PROSE, _MOST_NEEDED, _CELL_LINES = 60.0, 150.0, 18
"""A column of sentences is no narrower than the first, and up to the second if a cell is too tall."""
_LONGEST_CELL, _LONGEST_WORD = 600, 14

_WIDTHS = (
    dict.fromkeys("abcdeghknopquvxyz0123456789", 4.8)
    | dict.fromkeys("0123456789", 4.3)
    | dict.fromkeys("fijlrst.,:;'!()[]- ", 3.4)
    | dict.fromkeys("ABCDEFGHIJKLNOPQRSTUVXYZmw%", 7.2)
    | {"_": 3.2}
)
_WIDEST = 8.8
_ESCAPES = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    # At the start of a row, these would be read as part of the `\\` before them.
    "[": "{[}",
    "*": "{*}",
    "×": r"$\times$",  # noqa: RUF001
    "µ": r"$\mu$",
}
_SPECIAL = re.compile("|".join(map(re.escape, _ESCAPES)))
_FOREIGN = re.compile("[^ -~¡-¿À-ÏÑ-Ýß-ïñ-ýÿ\u2013\u2014\u2018\u2019\u201c\u201d…]|[¢-¶«»]")
_ACCENTS = str.maketrans("", "", "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327")
_PIECES = re.compile(r"[a-z]{1,14}[_/=]?|[^_/=]{1,8}[_/=]?|.")


class _Entry(NamedTuple):
    """A cell's LaTeX, and the widths of the pieces between which a line may break."""

    code: str
    pieces: tuple[float, ...]
    span: str = ""
    """Its interval, which is the last piece. Where columns wrap it has a line of its own."""

    def lines(self, width: float) -> int:
        count, used = 1, 0.0
        for piece in self.pieces[:-1] if self.span else self.pieces:
            count, used = (count + 1, piece) if used and used + piece > width else (count, used + piece)
        return count + bool(self.span)

    def text(self, *, wrapped: bool) -> str:
        if not self.span:
            return self.code
        return rf"{self.code}\\{{}}{self.span}" if wrapped else f"{self.code} {self.span}"


def latex(table: Table, notices: Sequence[str] = ()) -> str:
    header = [_cell(cell, table) for cell in table.heading]
    rows = [[_cell(cell, table) for cell in row] for row in table.cells]
    columns = list(zip(header, *rows, strict=True))
    most = [max(sum(entry.pieces) for entry in column) for column in columns]
    least = [max(piece for entry in column for piece in (0, *entry.pieces)) for column in columns]
    least = [
        max(low, min(high / 3, _PROSE), min(high / _CELL_LINES, _MOST_NEEDED))
        for low, high in zip(least, most, strict=True)
    ]
    notes = [_entry(note) for note in (table.note, *notices) if note]
    notes += [_marked(_entry(note), number, before=True) for note, number in table.footnotes.items()]
    below = _Entry(" ".join(note.code for note in notes), tuple(p for note in notes for p in note.pieces))
    title = _entry(table.title)
    # Notes that would crowd out the rows follow the floats, as a paragraph that may break across pages.
    apart = below.lines(_LINE_WIDTH) > _PAGE_LINES // 3
    room = _PAGE_LINES - title.lines(0.7 * _LINE_WIDTH) - (0 if apart else below.lines(_LINE_WIDTH))
    floats: list[str] = []
    for panel in _panels(least, keys=2 if table.names > 1 and sum(least[:2]) < _LINE_WIDTH / 2 else 1):
        widths = _widths([least[i] for i in panel], [most[i] for i in panel])
        shown = [[row[i] for i in panel] for row in (header, *rows)]
        for part in _parts(shown, widths, room):
            body = _tabular(part, widths, [i in table.words for i in panel])
            caption = title.code + (" (continued)." if floats else ".")
            floats.append(_float(caption, body, "" if apart else below.code))
    # LaTeX holds only so many floats that it has not yet placed.
    between = "\\clearpage\n" if len(floats) > 4 else ""
    after = f"\\noindent{{\\footnotesize\\raggedright {below.code}\\par}}\n" * apart
    return "% Needs \\usepackage{booktabs}.\n" + between.join(floats) + after


def _spelt(match: re.Match[str]) -> str:
    """pdflatex stops at a character that its fonts lack, so that is written as its code point."""
    bare = unicodedata.normalize("NFD", char := match[0]).translate(_ACCENTS)
    accented = bare.isascii() and bare.isalpha() and ord(char) < 0x180
    return char if accented or char in _ESCAPES else f"<U+{ord(char):04X}>"


@functools.lru_cache(maxsize=4096)
def _entry(text: str) -> _Entry:
    text = _FOREIGN.sub(_spelt, unicodedata.normalize("NFC", one_line(text)))
    text = text if len(text) <= _LONGEST_CELL else text[:_LONGEST_CELL] + "…"
    words, widths = [], []
    for word in text.split():
        pieces = _PIECES.findall(word) if len(word) > _LONGEST_WORD else [word]
        words.append(r"\allowbreak{}".join(_SPECIAL.sub(lambda m: _ESCAPES[m[0]], piece) for piece in pieces))
        widths += [sum(_WIDTHS.get(char, _WIDEST) for char in piece) for piece in pieces]
        widths[-1] += _WIDTHS[" "]
    return _Entry(" ".join(words), tuple(widths))


def _marked(entry: _Entry, number: int, *, before: bool = False) -> _Entry:
    mark, (*first, last) = rf"\textsuperscript{{{number}}}", entry.pieces or (0,)
    return _Entry(mark + entry.code if before else entry.code + mark, (*first, last + 4 * len(str(number))))


def _cell(cell: Cell, table: Table) -> _Entry:
    entry = _entry(cell.text)
    entry = _marked(entry, table.footnotes[cell.footnote]) if cell.footnote else entry
    if not cell.interval:
        return entry
    width = sum(_WIDTHS.get(char, _WIDEST) for char in cell.span)
    return _Entry(entry.code, (*entry.pieces, width), cell.span.replace(" ", "~"))


def _panels(least: list[float], keys: int) -> Iterator[list[int]]:
    """The columns, in as few even groups as fit. Each repeats the first `keys`, which name a row."""

    def fits(panel: list[int]) -> bool:
        return sum(least[i] + _GAP for i in panel) - _GAP <= _LINE_WIDTH

    lead, rest = list(range(len(least)))[:keys], list(range(keys, len(least)))
    for size in (math.ceil(len(rest) / number) for number in range(1, len(rest) + 1)):
        panels = [lead + rest[start : start + size] for start in range(0, len(rest), size)]
        if size == 1 or all(map(fits, panels)):
            yield from panels
            return
    yield lead


def _widths(least: list[float], most: list[float]) -> list[float] | None:
    """None if nothing needs to wrap. Otherwise what is spare goes to the columns that want it most."""
    room = _LINE_WIDTH - _GAP * (len(most) - 1)
    if sum(most) <= room:
        return None
    if sum(least) >= room:
        return [low * room / sum(least) for low in least]
    wanted = [math.sqrt(high - low) for low, high in zip(least, most, strict=True)]
    return [low + (room - sum(least)) * want / sum(wanted) for low, want in zip(least, wanted, strict=True)]


def _parts(rows: list[list[_Entry]], widths: list[float] | None, room: int) -> Iterator[list[list[_Entry]]]:
    """The rows that each float takes, under the header."""

    def height(row: list[_Entry]) -> float:
        return max(map(_Entry.lines, row, widths)) + 0.3 if widths else 1

    part, used = rows[:1], height(rows[0])
    for row in rows[1:]:
        if used + (lines := height(row)) > room and len(part) > 1:
            yield part
            part, used = rows[:1], height(rows[0])
        part.append(row)
        used += lines
    yield part


def _tabular(rows: list[list[_Entry]], widths: list[float] | None, words: list[bool]) -> list[str]:
    if widths:
        # Rounded down, so that they never add up to more than the line.
        columns = "".join(rf"p{{{width / _LINE_WIDTH - 0.001:.3f}\linewidth}}" for width in widths)
        starts = [r"\raggedright " if left else r"\raggedleft " for left in words]
    else:
        columns, starts = "".join("l" if left else "r" for left in words), [""] * len(words)
    end = r" \tabularnewline\addlinespace[2pt]" if widths else r" \\"
    header, *body = (
        " & ".join(s + e.text(wrapped=bool(widths)) for s, e in zip(starts, row, strict=True)) + end
        for row in rows
    )
    rules = [r"\toprule", header, r"\midrule", *body, r"\bottomrule"]
    return [rf"\begin{{tabular}}{{@{{}}{columns}@{{}}}}", *rules, r"\end{tabular}"]


def _float(caption: str, body: list[str], notes: str) -> str:
    lines = [
        *(r"\begin{table}[htbp]", r"\centering", rf"\caption{{{caption}}}", r"\smallskip\footnotesize"),
        rf"\setlength{{\tabcolsep}}{{{_GAP / 2 / _LINE_WIDTH:.4f}\linewidth}}",
        *body,
        *([rf"\par\smallskip\raggedright {notes}\par"] if notes else []),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
