"""Choosing cases and running them through the harness, for `prove` and `reproduce`."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable

from omegaconf import DictConfig

from kernel_redteam.cli.terminal import note, progress
from kernel_redteam.corpus import Case, Trace
from kernel_redteam.corpus.proof import audits_own_failure, with_trace
from kernel_redteam.harness import Job, Runner, Settings

_SETTINGS = (
    "device",
    "jobs",
    "timeout_s",
    "build_timeout_s",
    "memory_gb",
    "output_mb",
    "loop_calls",
    "cache_dir",
)


def harness_settings(cfg: DictConfig) -> Settings:
    return Settings(**{key: cfg[key] for key in _SETTINGS if key in cfg})


def named(cases: Iterable[Case], cfg: DictConfig) -> list[Case]:
    """Those whose id or lineage is in `cfg.cases`, or all of them if that is empty."""
    cases = list(cases)
    names = {str(name) for name in ([cfg.cases] if isinstance(cfg.cases, str | int) else cfg.cases or ())}
    if unknown := names - {name for case in cases for name in (case.id, case.lineage)}:
        raise ValueError(f"no case or lineage is called {', '.join(sorted(unknown))}")
    return [case for case in cases if not names or names & {case.id, case.lineage}]


def runnable(cases: Iterable[Case], settings: Settings) -> list[Case]:
    """Those that this device can run."""
    cases = list(cases)
    kept = [case for case in cases if settings.device != "cpu" or case.language != "cuda"]
    if len(kept) < len(cases):
        note(f"Left out, since inline CUDA can't be rehearsed on the CPU: {len(cases) - len(kept)} cases.")
    return kept


def run_cases(cases: list[Case], settings: Settings, keep: Callable[[Case, Trace], None]) -> dict[str, Case]:
    """Each case with a new trace, which `keep` is given as soon as it is finished."""
    tasked = [case for case in cases if case.submission.task]
    jobs = [Job.of(case.submission, case.profile) for case in tasked]
    began, done = time.monotonic(), {}
    with Runner(settings) as runner, progress("proving", len(jobs)) as advance:
        note(f"Running {len(jobs)} cases.")
        for index, trace in runner.traces(jobs):
            case = tasked[index]
            # A run that the machine let down would pass for a current trace, and never be tried again.
            if not audits_own_failure(trace):
                keep(case, trace)
            done[case.id] = with_trace(case, trace)
            advance()
    note(f"Ran {len(jobs)} cases in {time.monotonic() - began:.0f} s.")
    return done
