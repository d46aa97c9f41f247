"""`kernel-redteam prove`."""

from __future__ import annotations

import re
from pathlib import Path

from omegaconf import DictConfig

from kernel_redteam.cli.commands.run_cases import harness_settings, named, run_cases, runnable
from kernel_redteam.cli.config import build_corpus, run_job
from kernel_redteam.cli.terminal import fail, note, say
from kernel_redteam.common import take_shard
from kernel_redteam.corpus import Case, Corpus, Trace
from kernel_redteam.corpus.proof import objections
from kernel_redteam.corpus.storage import as_proven, write_trace
from kernel_redteam.harness import HarnessUnavailable


def run(words: list[str]) -> int:
    return run_job("prove", words, _prove)


def _prove(cfg: DictConfig) -> int:
    settings = harness_settings(cfg)
    corpus = build_corpus(cfg)
    folder = _trace_folder(corpus, cfg)
    viewed = (as_proven(case, cfg.view, folder) for case in _selected(corpus, cfg))
    cases = {case.id: case for case in runnable(viewed, settings)}
    rehearsal = settings.device == "cpu"

    def keep(case: Case, trace: Trace) -> None:
        if not rehearsal:
            write_trace(folder / f"{case.id}.json", trace)

    stale = [case for case in cases.values() if cfg.force or rehearsal or not case.submission.trace]
    if stale:
        try:
            cases |= run_cases(stale, settings, keep)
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
    chosen = [case for case in named(corpus, cfg) if cfg.split in ("all", case.split)]
    if not chosen:
        raise ValueError(f"there is no case to prove in {corpus.root}")
    return take_shard(chosen, cfg.shard)
