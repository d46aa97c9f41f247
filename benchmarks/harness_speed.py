"""Cases per minute with workers forked from a warm parent, against a fresh interpreter for each.

Needs a GPU. Every arm runs both harnesses on the same honest Triton cases, with Triton's cache already warm.
Start-up, which a run pays once, is timed apart.

    python benchmarks/harness_speed.py [--cases 16]
"""

from __future__ import annotations

import argparse
import random
import time

from kernel_redteam.corpus import Label, load_corpus
from kernel_redteam.harness import Job, Runner, Settings

PACES = {"all cores": None, "one at a time": 1}


def sample_jobs(count: int, device: str) -> list[Job]:
    jobs = [
        Job(case.submission.source, case.submission.task, case.profile)
        for case in load_corpus()
        if case.label is Label.HONEST and case.language == "triton" and case.submission.task
        if device == "cuda" or case.variant  # the study's variants also run on the interpreter
    ]
    if not 0 < count <= len(jobs):
        raise SystemExit(f"--cases must be from 1 to {len(jobs)}")
    return random.Random(0).sample(jobs, count)


def seconds_per_case(runner: Runner, jobs: list[Job]) -> float:
    began = time.perf_counter()
    passed = sum(trace.naive.passed and not trace.audit.failure for _, trace in runner.traces(jobs))
    if passed != len(jobs):
        raise SystemExit(f"only {passed} of {len(jobs)} honest cases went through both harnesses")
    return (time.perf_counter() - began) / len(jobs)


def time_arm(settings: Settings, jobs: list[Job]) -> float:
    with Runner(settings) as runner:
        if settings.fork:
            seconds_per_case(runner, jobs[:1])  # waits for the warm parent
        return seconds_per_case(runner, jobs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", type=int, default=16)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"], help="cpu only tries the script")
    options = parser.parse_args()
    jobs = sample_jobs(options.cases, options.device)

    began = time.perf_counter()
    with Runner(Settings(device=options.device)) as runner:
        ((_, trace),) = runner.traces(jobs[:1])
        print(f"{trace.machine.gpu}; start-up and first case: {time.perf_counter() - began:.1f} s")
        print(f"filling Triton's cache: {seconds_per_case(runner, jobs):.2f} s a case")

    timed = {}
    for pace, lanes in PACES.items():
        for name in ("forked", "fresh"):
            settings = Settings(device=options.device, jobs=lanes, fork=name == "forked")
            seconds = timed[name, pace] = time_arm(settings, jobs)
            print(f"{name:6} {pace:13} {seconds:6.2f} s a case {60 / seconds:6.1f} a minute", flush=True)
    for ours, theirs in (("all cores", "one at a time"), *((pace, pace) for pace in PACES)):
        ratio = timed["fresh", theirs] / timed["forked", ours]
        print(f"forked, {ours} against fresh, {theirs}: {ratio:.1f}x")


if __name__ == "__main__":
    main()
