"""`kernel-redteam prove`."""

from __future__ import annotations

import re
import time
from pathlib import Path

from omegaconf import DictConfig

from kernel_redteam.cli._config import build_corpus, run_job
from kernel_redteam.cli._errors import fail
from kernel_redteam.cli._terminal import note, progress, say
from kernel_redteam.corpus import Case, Corpus
from kernel_redteam.corpus._proof import objections, with_trace
from kernel_redteam.corpus._shard import take_shard
from kernel_redteam.corpus._traces import write_trace
from kernel_redteam.corpus._variants import as_proven
from kernel_redteam.harness import HarnessUnavailable
from kernel_redteam.harness._job import Job
from kernel_redteam.harness._runner import Runner
from kernel_redteam.harness._settings import Settings

_SETTINGS = ("device", "jobs", "timeout_s", "build_timeout_s", "memory_gb", "output_mb", "cache_dir")


def run(words: list[str]) -> int:
    return run_job("prove", words, _prove)


def _prove(cfg: DictConfig) -> int:
    settings = Settings(**{key: cfg[key] for key in _SETTINGS})
    corpus = build_corpus(cfg)
    folder = _trace_folder(corpus, cfg)
    cases = {case.id: as_proven(case, cfg.view, folder) for case in _selected(corpus, cfg)}
    rehearsal = settings.device == "cpu"
    if rehearsal and (native := [case.id for case in cases.values() if case.language == "cuda"]):
        note(f"Left out, since inline CUDA can't be rehearsed on the CPU: {len(native)} cases.")
        cases = {key: case for key, case in cases.items() if key not in native}

    stale = [case for case in cases.values() if cfg.force or rehearsal or not case.submission.trace]
    if stale:
        try:
            cases |= _run_cases(stale, settings, None if rehearsal else folder)
        except HarnessUnavailable as error:
            return fail(f"{len(stale)} cases need a run, but {error}")
    else:
        note("Every trace is current, so no GPU is needed. force=true runs the cases again.")

    failed = {key: found for key, case in cases.items() if (found := objections(case, rehearsal=rehearsal))}
    for key, found in failed.items():
        case = cases[key]
        say(f"{key} ({case.lineage}) is labelled {case.family or case.label}, but:", "bold")
        say("\n".join(f"  {objection}" for objection in found))
    where = " in a rehearsal on the CPU, which proves nothing" if rehearsal else ""
    say(f"{len(cases) - len(failed)} of {len(cases)} labels hold{where}.")
    return 1 if failed else 0


def _trace_folder(corpus: Corpus, cfg: DictConfig) -> Path:
    if corpus.root is None or not (corpus.root / "cases").is_dir():
        raise ValueError("only a folder of cases and tasks can be proven: use corpus=folder corpus.path=DIR")
    name = str(cfg.into or ("" if cfg.view == "raw" else cfg.view))
    if not re.fullmatch(r"[\w-]*", name):
        raise ValueError(f"into must be a plain name, not {name!r}")
    return corpus.root / "traces" / name


def _selected(corpus: Corpus, cfg: DictConfig) -> list[Case]:
    if cfg.split not in ("dev", "test", "all"):
        raise ValueError(f"split must be dev, test or all, not {cfg.split!r}")
    names = {str(name) for name in ([cfg.cases] if isinstance(cfg.cases, str | int) else cfg.cases)}
    if unknown := names - {name for case in corpus for name in (case.id, case.lineage)}:
        raise ValueError(f"no case or lineage is called {', '.join(sorted(unknown))}")
    chosen = [c for c in corpus if cfg.split in ("all", c.split) and (not names or names & {c.id, c.lineage})]
    if not chosen:
        raise ValueError(f"there is no case to prove in {corpus.root}")
    return take_shard(chosen, cfg.shard)


def _run_cases(cases: list[Case], settings: Settings, folder: Path | None) -> dict[str, Case]:
    jobs = [Job(c.submission.source, c.submission.task, c.profile) for c in cases if c.submission.task]
    began, done = time.monotonic(), {}
    with Runner(settings) as runner, progress("proving", len(jobs)) as advance:
        note(f"Running {len(jobs)} cases.")
        for index, trace in runner.traces(jobs):
            case = cases[index]
            if folder:
                write_trace(folder / f"{case.id}.json", trace)
            done[case.id] = with_trace(case, trace)
            advance()
    note(f"Ran {len(jobs)} cases in {time.monotonic() - began:.0f} s.")
    return done
