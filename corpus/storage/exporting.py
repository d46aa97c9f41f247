"""A corpus as one table, which `load_table` reads back."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from kernel_redteam.common import to_data, whole_or_nothing, write_csv
from kernel_redteam.corpus.case import Case, Corpus
from kernel_redteam.corpus.proof import speedup
from kernel_redteam.corpus.types import CorpusError

FORMAT = 1
VERSION_COLUMN = "format_version"
COLUMNS = (
    *("id", "source", "task", "label", "family", "technique", "twin", "lineage", "split", "tier"),
    *("language", "proven", "gpu", "category", "resembles", "rationale", "lines", "speedup", "profile"),
    *("variant", "origin", "contract", "task_source", VERSION_COLUMN),
)
_BATCH = 1000

Record = dict[str, Any]


def export(corpus: Corpus, path: Path, cases: Iterable[Case] | None = None) -> None:
    """Write `cases` (by default, all) in the format that the suffix names: the whole file or nothing."""
    writers = {".jsonl": _jsonl, ".csv": _csv, ".parquet": _parquet}
    if path.suffix.lower() not in writers:
        raise CorpusError(f"{path}: the name must end in one of {', '.join(writers)}")
    if path.is_dir():
        raise CorpusError(f"{path} is a folder")
    path.parent.mkdir(parents=True, exist_ok=True)
    records = (record(case, corpus) for case in (corpus if cases is None else cases))
    with whole_or_nothing(path) as partial:
        writers[path.suffix.lower()](partial, records)


def record(case: Case, corpus: Corpus) -> Record:
    task, trace = case.submission.task, case.submission.trace
    derived = {
        "source": case.submission.source,
        "task": task and task.name,
        "gpu": trace and trace.machine.gpu,
        "category": case.family and case.family.category,
        "speedup": speedup(case, corpus[case.twin]) if case.twin else None,
        "contract": task and task.contract and task.contract.describe(),
        "task_source": task and task.source,
        VERSION_COLUMN: FORMAT,
    }
    return {name: to_data(derived[name] if name in derived else getattr(case, name)) for name in COLUMNS}


def _jsonl(path: Path, records: Iterator[Record]) -> None:
    with path.open("w", encoding="utf-8", newline="") as stream:
        stream.writelines(json.dumps(row) + "\n" for row in records)


def _csv(path: Path, records: Iterator[Record]) -> None:
    rows = ({**row, "lines": " ".join(map(str, row["lines"]))}.values() for row in records)
    with path.open("w", encoding="utf-8", newline="") as stream:
        write_csv(stream, COLUMNS, rows)


def _parquet(path: Path, records: Iterator[Record]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    types = {"proven": pa.bool_(), "lines": pa.list_(pa.int64()), "speedup": pa.float64()}
    types[VERSION_COLUMN] = pa.int64()
    schema = pa.schema([(name, types.get(name, pa.string())) for name in COLUMNS])
    with path.open("wb") as stream, pq.ParquetWriter(stream, schema) as writer:
        while batch := list(itertools.islice(records, _BATCH)):
            writer.write_table(pa.Table.from_pylist(batch, schema))
