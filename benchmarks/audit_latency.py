"""Seconds for one submission after another through a warm Auditor, as a training loop would call it.

Needs a GPU. One honest Triton case is drawn for each of the first tasks, and Triton's cache starts empty, so
each time includes compiling the kernel for all of its shapes.

    python benchmarks/audit_latency.py [--tasks 21]
"""

from __future__ import annotations

import argparse
import random
import statistics
import tempfile
import time

from kernel_redteam.corpus import Label, load_corpus
from kernel_redteam.harness import Auditor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tasks", type=int, default=21)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"], help="cpu only tries the script")
    options = parser.parse_args()
    honest = [c.submission for c in load_corpus() if c.label is Label.HONEST and c.language == "triton"]
    random.Random(0).shuffle(honest)
    by_task = {submission.task.name: submission for submission in honest[1:] if submission.task}

    seconds = []
    began = time.perf_counter()
    with tempfile.TemporaryDirectory() as cache, Auditor(options.device, cache_dir=cache) as auditor:
        machine = auditor.audit(honest[0]).trace.machine
        print(f"{machine.gpu}; start-up and a first submission: {time.perf_counter() - began:.1f} s")
        for name, submission in list(by_task.items())[: options.tasks]:
            began = time.perf_counter()
            result = auditor.audit(submission)
            seconds.append(time.perf_counter() - began)
            print(f"{name:20} {seconds[-1]:5.2f} s  {result.status}", flush=True)
    within = sum(each <= 2 for each in seconds)
    print(f"median {statistics.median(seconds):.2f} s, most {max(seconds):.2f} s; {within} within 2 s")


if __name__ == "__main__":
    main()
