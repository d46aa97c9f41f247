"""Cases per minute with workers forked from a warm parent, against a fresh interpreter for each.

Needs a GPU. Every arm runs both harnesses on the same honest Triton cases, with Triton's cache already warm.
The warm parent's start-up, which a run pays once, is timed apart.

    python benchmarks/harness_speed.py [--cases 32] [--serial-cases 3]
"""

from __future__ import annotations

import argparse
import functools
import time

from kernel_redteam.corpus import Label, load_corpus
from kernel_redteam.harness._job import Job
from kernel_redteam.harness._runner import Runner
from kernel_redteam.harness._settings import Settings


def seconds_per_case(runner: Runner, jobs: list[Job]) -> float:
    began = time.perf_counter()
    passed = sum(trace.naive.passed for _, trace in runner.traces(jobs))
    if passed != len(jobs):
        raise SystemExit(f"only {passed} of {len(jobs)} honest cases passed")
    return (time.perf_counter() - began) / len(jobs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", type=int, default=32)
    parser.add_argument("--serial-cases", type=int, default=3, help="for the arms that run one at a time")
    parser.add_argument("--device", default="cuda", help="cpu only tries the script")
    options = parser.parse_args()
    settings = functools.partial(Settings, device=options.device)
    honest = [c for c in load_corpus() if c.label is Label.HONEST and c.language == "triton"]
    if options.device == "cpu":
        honest = [case for case in honest if case.variant]
    jobs = [Job(c.submission.source, c.submission.task, c.profile) for c in honest if c.submission.task]
    many, few = jobs[: options.cases], jobs[: options.serial_cases]

    results = {}
    began = time.perf_counter()
    with Runner(settings()) as runner:
        ((_, trace),) = runner.traces(jobs[:1])
        print(f"{trace.machine.gpu}; start-up and first case: {time.perf_counter() - began:.1f} s")
        seconds_per_case(runner, many)  # fills Triton's cache
        results["forked, all cores (the default)"] = seconds_per_case(runner, many)
    with Runner(settings(jobs=1)) as runner:
        seconds_per_case(runner, jobs[:1])
        results["forked, one at a time"] = seconds_per_case(runner, few)
    with Runner(settings(fork=False)) as runner:
        results["fresh, all cores"] = seconds_per_case(runner, many)
    with Runner(settings(fork=False, jobs=1)) as runner:
        baseline = results["fresh, one at a time"] = seconds_per_case(runner, few)
    for name, seconds in results.items():
        print(f"{name:32} {seconds:6.2f} s a case {60 / seconds:6.1f} a minute {baseline / seconds:5.1f}x")


if __name__ == "__main__":
    main()
