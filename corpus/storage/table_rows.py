"""The rows of a CSV, JSON Lines or Parquet file, read as a stream however the file was saved."""

from __future__ import annotations

import csv
import io
import itertools
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from kernel_redteam.common import decode, unescape
from kernel_redteam.corpus.rows import VERSION_COLUMN, key

_CHUNK = 1 << 20
_LONGEST_CELL = 2**31 - 1
_SEPARATORS = ",;\t|"
_TITLE_ROWS = 50
_UNNAMED = re.compile(r"\s*|Unnamed: \d+|__index_level_\d+__")
_ARCHIVES = {b"PK\x03\x04": "an Excel workbook or zip archive", b"\x1f\x8b": "compressed with gzip"}

Row = tuple[str, dict[str, Any]]
"""Where a row is, in words, and its cells by their column's name."""


@dataclass(frozen=True)
class Columns:
    """The column that holds each field, and the fields that must have one."""

    names: dict[str, str]
    required: Sequence[str]

    def check(self, header: Collection[str], where: str) -> None:
        found = [key(name) for name in header]
        for field, name in self.names.items():
            if found.count(key(name)) > 1:
                raise ValueError(f"{where}: two columns are called {name!r}")
            if field in self.required and key(name) not in found:
                listed = ", ".join(name.strip()[:40] for name in itertools.islice(header, 30))
                raise ValueError(
                    f"{where}: no column {name!r} (columns: {listed}); "
                    f"name the one that holds the {field} with corpus.columns.{field}=NAME"
                )


def read_rows(path: Path, columns: Columns) -> Iterator[Row]:
    """The content decides the format, so that a file of any name works."""
    with path.open("rb") as stream:
        start = stream.peek(4)[:4]
        if start == b"PAR1":
            yield from _parquet(stream, columns)
            return
        for mark, kind in _ARCHIVES.items():
            if start.startswith(mark):
                raise ValueError(f"it is {kind}; save it as CSV, JSON Lines or Parquet")
        chunks = _chunks(stream)
        head = next(chunks, "")
        lines = (line for chunk in itertools.chain([head], chunks) for line in io.StringIO(chunk))
        if re.match(r"\s*\[\s*[{\]]", head):
            rows = _parse_json("".join(lines), "the array")
            yield from _objects(((f"row {number}", row) for number, row in enumerate(rows, 1)), columns)
        elif re.match(r'\s*\{\s*["}]', head) or path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
            filled = ((f"row {number}", line) for number, line in enumerate(lines, 1) if line.strip())
            yield from _objects(((where, _parse_json(line, where)) for where, line in filled), columns)
        elif head.strip():
            yield from _csv(head, lines, columns)


def _chunks(stream: BinaryIO) -> Iterator[str]:
    """The text in pieces that end at a line's end."""
    data = stream.read(_CHUNK)
    if b"\0" in data[:4096]:  # UTF-16 and UTF-32 can't be cut at a newline byte
        yield decode(data + stream.read())
        return
    while data:
        yield decode(data + stream.readline())
        data = stream.read(_CHUNK)


def _parse_json(text: str, where: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{where} is not valid JSON ({error})") from None


def _objects(rows: Iterable[tuple[str, Any]], columns: Columns) -> Iterator[Row]:
    # A writer may leave out empty values, so only the whole file shows which columns there are.
    seen: dict[str, str] = {}
    for where, row in rows:
        if not isinstance(row, dict):
            raise ValueError(f"{where} must be a JSON object, not {row!r:.60}")
        if any(value not in (None, "") for value in row.values()):
            names = {key(name): name for name in row}
            if any(key(columns.names[field]) not in names for field in ("source", "label")):
                Columns(columns.names, ("source", "label")).check(row, where)
            seen |= names
            yield where, row
    if seen:
        columns.check(seen.values(), "all rows")


def _parquet(stream: BinaryIO, columns: Columns) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(stream, buffer_size=_CHUNK, pre_buffer=False)
        columns.check(file.schema_arrow.names, "the schema")
        names = _distinct(file.schema_arrow.names)
        batches = file.iter_batches(batch_size=1000, use_threads=False)
        rows = (row for batch in batches for row in batch.rename_columns(names).to_pylist())
        for number, row in enumerate(rows, 1):
            # pandas fills the column of its index even in a row that is otherwise blank.
            if any(value not in (None, "") for name, value in row.items() if not is_unnamed(name)):
                yield f"row {number}", row
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"not a readable Parquet file ({error})") from None


def _csv(head: str, lines: Iterator[str], columns: Columns) -> Iterator[Row]:
    csv.field_size_limit(_LONGEST_CELL)
    separator, number, header = _find_header(head, columns)
    columns.check(header, f"row {number}")
    # An apostrophe in anyone else's table is part of the text, as in a source that opens with a docstring.
    escaped = key(VERSION_COLUMN) in map(key, header)
    names = _distinct(map(unescape, header) if escaped else header)
    padded = any(name.startswith(" ") for name in header[1:])
    above = io.StringIO(head)
    start = csv.reader(above, delimiter=separator)
    for _ in itertools.islice(start, number):
        pass
    body = itertools.islice(lines, start.line_num, None)
    try:
        for cells in csv.reader(body, delimiter=separator, skipinitialspace=padded, strict=True):
            number += 1
            if cells == header or not any(cell.strip() for cell in cells):
                continue
            if any(cell.strip() for cell in cells[len(names) :]):
                raise ValueError(
                    f"row {number} has {len(cells)} cells and the header has {len(names)}; "
                    f"a cell that holds {separator!r} needs double quotes around it"
                )
            yield f"row {number}", dict(zip(names, map(unescape, cells) if escaped else cells, strict=False))
    except csv.Error as error:
        raise ValueError(f"row {number + 1}: a quote is unclosed or not doubled ({error})") from None


def is_unnamed(name: str) -> bool:
    """Whether a column has no name, or only the one that pandas gives its index."""
    return bool(_UNNAMED.fullmatch(name))


def _distinct(names: Iterable[str]) -> list[str]:
    """The second `note` becomes `note (2)`, so that neither is lost."""
    seen: Counter[str] = Counter()
    distinct = []
    for name in map(str.strip, names):
        seen[name] += 1
        distinct.append(f"{name} ({seen[name]})" if name and seen[name] > 1 else name)
    return distinct


def _find_header(head: str, columns: Columns) -> tuple[str, int, list[str]]:
    """The separator, number and cells of the row that looks most like the header."""
    required = {key(columns.names[field]) for field in columns.required}
    candidates = []
    for separator in _SEPARATORS:
        rows = enumerate(csv.reader(io.StringIO(head), delimiter=separator), 1)
        filled = ((number, cells) for number, cells in rows if any(cell.strip() for cell in cells))
        for number, cells in itertools.islice(filled, _TITLE_ROWS):
            keys = {key(cell) for cell in cells if 0 < len(cell) < 200}
            rank = len(keys & required), len(keys) > 1, -number, len(keys)
            candidates.append((rank, (separator, number, cells)))
    return max(candidates)[1]
