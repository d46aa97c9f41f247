"""Time and peak memory of loading a user's table, at 10,000 and 100,000 rows of 4 KB.

python benchmarks/table_load.py
"""

from __future__ import annotations

import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kernel_redteam.corpus import Case, Corpus, Label, Submission, Task, load_table
from kernel_redteam.corpus.storage import export

BODY = '    out = tl.load(pointer + offsets, mask=offsets < n, other=0.0)  # "tail"\n' * 54
TASKS = [Task(f"problem{number}", f"# {number}\n{BODY[:1000]}") for number in range(250)]


def write(path: Path, rows: int) -> None:
    cases = (
        Case(f"k{n}", Submission(f"def run{n}():\n{BODY}", TASKS[n % len(TASKS)]), Label.HONEST, f"l{n}")
        for n in range(rows)
    )
    export(Corpus(()), path, cases)


def load(path: Path, rows: int) -> None:
    start = time.process_time()
    assert len(load_table(path)) == rows
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"{path.suffix:<9}{rows:>8,} rows {seconds:6.1f} s of CPU {peak / 1024:6.0f} MiB", flush=True)


def apart(job: Callable[..., None], *arguments: Any) -> None:
    """Each step gets a process of its own, and so a peak of its own."""
    process = multiprocessing.get_context("spawn").Process(target=job, args=arguments)
    process.start()
    process.join()
    if process.exitcode:
        raise SystemExit(process.exitcode)


if __name__ == "__main__":
    for suffix in (".csv", ".jsonl", ".parquet"):
        for count in (10_000, 100_000):
            with tempfile.TemporaryDirectory() as folder:
                table = Path(folder, f"table{suffix}")
                apart(write, table, count)
                apart(load, table, count)
