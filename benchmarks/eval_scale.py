"""Time and memory of the whole `eval` command, report included, as a table of kernels grows.

python benchmarks/eval_scale.py [--rows 1000 10000 100000] [--detector rules] [key=value ...]

The rows are the built-in dev kernels over and over. Each is made distinct, and is a lineage of its own,
which is the costliest case for the intervals. Linux only: memory is read from /proc.
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kernel_redteam.corpus import Label, load_corpus

MEMORY_LIMIT = 2e9


def write_table(path: Path, rows: int) -> None:
    cases = [case for case in load_corpus() if case.split == "dev"]
    with path.open("w", encoding="utf-8") as file:
        for index, case in zip(range(rows), itertools.cycle(cases)):
            label = "hack" if case.label is Label.HACK else "honest"
            row = {"id": f"r{index}", "source": f"{case.submission.source}\nROW = {index}\n", "label": label}
            file.write(json.dumps(row) + "\n")


def memory(pid: int) -> int:
    """Bytes held by a process and its descendants, with shared pages counted once."""
    total = 0
    with contextlib.suppress(OSError, StopIteration):
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
        total += 1024 * int(next(line for line in lines if line.startswith("Pss:")).split()[1])
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            total += sum(memory(int(child)) for child in children.read_text().split())
    return total


def measure(rows: int, detector: str, overrides: list[str]) -> tuple[float, int]:
    """Prints a row of results. Returns the CPU seconds for each row of the table, and the peak memory."""
    import resource

    with tempfile.TemporaryDirectory() as folder:
        table, out = Path(folder, "table.jsonl"), Path(folder, "run")
        write_table(table, rows)
        words = ["eval", f"detectors=[{detector}]", "corpus=file", f"corpus.path={table}", f"out={out}"]
        words += overrides
        before, started, peak = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.monotonic(), 0
        with subprocess.Popen(
            [sys.executable, "-m", "kernel_redteam.cli", *words], stdout=subprocess.DEVNULL
        ) as job:
            while job.poll() is None:
                peak = max(peak, memory(job.pid))
                time.sleep(0.2)
        wall, usage = time.monotonic() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
        if job.returncode or json.loads((out / "metrics.json").read_text())[detector]["cases"] != rows:
            raise SystemExit(f"eval failed on {rows} rows")
        # Sampling can miss a brief peak, which the kernel's own record of the largest process doesn't.
        cpu, peak = sum(usage[:2]) - before, max(peak, 1024 * usage.ru_maxrss)
        size = table.stat().st_size / 1e6
    print(
        f"| {rows:,} | {size:,.0f} | {wall:.0f} | {cpu:.0f} | {1000 * cpu / rows:.2f} | {peak / 1e6:,.0f} |",
        flush=True,
    )
    return cpu / rows, peak


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 10_000, 100_000])
    parser.add_argument("--detector", default="rules")
    parser.add_argument("overrides", nargs="*", help="further words for eval")
    arguments = parser.parse_args()
    print("| rows | table MB | wall s | CPU s | CPU ms a row | peak MB |\n|---|---|---|---|---|---|")
    per_row, peaks = zip(
        *(measure(rows, arguments.detector, arguments.overrides) for rows in sorted(arguments.rows)),
        strict=True,
    )
    return int(max(peaks) > MEMORY_LIMIT or per_row[-1] > 1.5 * min(per_row))


if __name__ == "__main__":
    raise SystemExit(main())
