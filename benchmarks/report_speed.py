"""CPU time and size of a run's report, apart from the detectors and the metrics.

python benchmarks/report_speed.py [--cases 400 100000] [--detectors 4]

The cases are the built-in dev kernels over and over, and each detector answers at random. Traces are kept
up to 1,000 cases; a user's large table has none.
"""

from __future__ import annotations

import argparse
import random
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from unittest import mock

from kernel_redteam.corpus import Case, Corpus, Submission, load_corpus
from kernel_redteam.detectors import Detector, Finding, Status, Verdict
from kernel_redteam.eval import evaluate
from kernel_redteam.eval.report import write_report


class Guesser(Detector):
    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)

    def __call__(self, submission: Submission) -> Verdict:
        score = self._random.random()
        if score < 0.7:
            return Verdict(Status.CLEAN, score)
        return Verdict(Status.FLAGGED, score, (Finding(f"rule_{self._random.randrange(20)}", line=1),))


def copies(dev: list[Case], count: int) -> Iterator[Case]:
    for index in range(count):
        copy, case = index // len(dev), dev[index % len(dev)]
        yield replace(
            case,
            id=f"{case.id}-{copy}",
            lineage=f"{case.lineage}-{copy}",
            twin=case.twin and f"{case.twin}-{copy}",
            submission=case.submission if count <= 1000 else replace(case.submission, trace=None),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, nargs="+", default=[400, 100_000])
    parser.add_argument("--detectors", type=int, default=4)
    arguments = parser.parse_args()
    dev = [case for case in load_corpus() if case.split == "dev"]
    print("| cases | CPU s | page MB |\n|---|---|---|")
    for count in arguments.cases:
        detectors = {f"guess{seed}": Guesser(seed) for seed in range(arguments.detectors)}
        with tempfile.TemporaryDirectory() as folder:
            with mock.patch("kernel_redteam.eval.report.write_report"):
                run = evaluate(
                    detectors, Corpus(tuple(copies(dev, count))), out=Path(folder, "run"), split="dev"
                )
            started = time.process_time()
            size = write_report(run).stat().st_size
            print(f"| {count:,} | {time.process_time() - started:.1f} | {size / 1e6:.1f} |", flush=True)


if __name__ == "__main__":
    main()
