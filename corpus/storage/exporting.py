"""A corpus as one table, which `load_table` reads back."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from kernel_redteam.common import whole_or_nothing, write_csv
from kernel_redteam.corpus.case import Case
from kernel_redteam.corpus.collection import Corpus
from kernel_redteam.corpus.rows import VERSION_COLUMN, Row, column_types, row_of
from kernel_redteam.corpus.types import CorpusError

FORMAT = 1
_BATCH = 1000
_AS_TEXT: dict[type, Callable[[object], str]] = {dict: json.dumps, str: str}


def export(corpus: Corpus, path: Path, cases: Iterable[Case] | None = None) -> None:
    """Write `cases` (by default, all) in the format that the suffix names: the whole file or nothing."""
    writers = {".jsonl": _jsonl, ".csv": _csv, ".parquet": _parquet}
    if path.suffix.lower() not in writers:
        raise CorpusError(f"{path}: the name must end in one of {', '.join(writers)}")
    if path.is_dir():
        raise CorpusError(f"{path} is a folder")
    path.parent.mkdir(parents=True, exist_ok=True)
    chosen = list(corpus if cases is None else cases)
    types = column_types(chosen) | {VERSION_COLUMN: int}
    blank = dict.fromkeys(types) | {VERSION_COLUMN: FORMAT}
    # Rows are streamed, since a data frame would hold every source a second time as it is written.
    rows = (blank | row_of(case, corpus.twin_of(case)) for case in chosen)
    with whole_or_nothing(path) as partial:
        writers[path.suffix.lower()](partial, types, rows)


def _jsonl(path: Path, types: dict[str, type], rows: Iterator[Row]) -> None:
    with path.open("w", encoding="utf-8", newline="") as stream:
        stream.writelines(json.dumps(row) + "\n" for row in rows)


def _csv(path: Path, types: dict[str, type], rows: Iterator[Row]) -> None:
    cells = ({**_flat(row, types), "lines": " ".join(map(str, row["lines"]))}.values() for row in rows)
    with path.open("w", encoding="utf-8", newline="") as stream:
        write_csv(stream, types, cells)


def _parquet(path: Path, types: dict[str, type], rows: Iterator[Row]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    arrow = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), list: pa.list_(pa.int64())}
    schema = pa.schema([(name, arrow.get(kind, pa.string())) for name, kind in types.items()])
    with path.open("wb") as stream, pq.ParquetWriter(stream, schema) as writer:
        while batch := [_flat(row, types) for row in itertools.islice(rows, _BATCH)]:
            writer.write_table(pa.Table.from_pylist(batch, schema))


def _flat(row: Row, types: dict[str, type]) -> Row:
    """A mapping as JSON text, and a column of mixed types as text."""
    return row | {
        name: write(row[name])
        for name, kind in types.items()
        if row[name] is not None and (write := _AS_TEXT.get(kind))
    }
