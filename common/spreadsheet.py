"""CSV that a spreadsheet shows as text and never runs as a formula."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable
from typing import TextIO

# Apostrophes already in front count too, so that `unescape` has exactly one reading.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])")


def escape(cell: object) -> object:
    """`cell`, behind an apostrophe if it is text that starts as a formula does. Numbers stay numbers."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell


def write_csv(stream: TextIO, header: Iterable[object], rows: Iterable[Iterable[object]]) -> None:
    """Write a table to `stream`, which was opened with `newline=""`. None is an empty cell."""
    # Quoted text stays in one cell where the spreadsheet also splits at semicolons or tabs.
    writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(escape, header))
    writer.writerows(map(escape, row) for row in rows)
