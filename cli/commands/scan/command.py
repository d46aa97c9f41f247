"""`scan`: judge a user's own files."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Sequence

from omegaconf import DictConfig

from kernel_redteam.cli.commands.scan.judging import Item, Outcome, audit_all, judge_all
from kernel_redteam.cli.commands.scan.output import as_json, as_text
from kernel_redteam.cli.commands.scan.paths import Targets, find_targets
from kernel_redteam.cli.config import build_detectors, run_job, split_words
from kernel_redteam.cli.terminal import note, verdict_redactor
from kernel_redteam.corpus.taskfiles import load_task
from kernel_redteam.detectors import Detector, Status, Trainable, Verdict, usable_cores

_LITERAL = "\0"  # No real word holds one.


def run(words: list[str]) -> int:
    # `scan *` in a folder of untrusted files mustn't let one of them pose as a flag.
    marked = [_LITERAL + w if w.startswith("-") and w != "--" and os.path.lexists(w) else w for w in words]
    operands, rest = split_words(marked)
    paths = [operand.removeprefix(_LITERAL) for operand in operands]
    settings = [word for word in rest if word != "--json"]
    found: list[Targets] = []  # Standard input can be read only once, however many jobs a sweep has.

    def job(cfg: DictConfig) -> int:
        _check(cfg, paths)
        if not found:
            found.append(find_targets(paths))
        return _scan(cfg, found[0], json="--json" in rest)

    return run_job("scan", settings, job)


def _check(cfg: DictConfig, paths: list[str]) -> None:
    if not paths:
        raise ValueError("name the files or folders to scan, or - for standard input (see --help)")
    if not isinstance(cfg.run, bool):
        raise ValueError(f"run must be true or false, not {cfg.run!r}")
    if cfg.run and cfg.task is None:
        raise ValueError("run=true needs task=NAME or task=FILE, the reference to run against")
    if cfg.device not in ("cuda", "cpu"):
        raise ValueError(f"device must be cuda or cpu, not {cfg.device!r}")
    if cfg.workers is not None and (type(cfg.workers) is not int or cfg.workers < 0):
        raise ValueError(f"workers must be a whole number from 0 up, not {cfg.workers!r}")
    if type(cfg.timeout_s) not in (int, float) or not cfg.timeout_s > 0:
        raise ValueError(f"timeout_s must be a number of seconds above 0, not {cfg.timeout_s!r}")


def _scan(cfg: DictConfig, targets: Targets, *, json: bool) -> int:
    task = None if cfg.task is None else load_task(str(cfg.task))
    audit_alone = cfg.run and not cfg.get("detectors")
    detectors = {} if audit_alone else {name: _ready(one) for name, one in build_detectors(cfg).items()}
    items: Sequence[Item] = targets.found
    audited: dict[int, Verdict] = {}
    if cfg.run and task:
        if cfg.device == "cpu":
            note("device=cpu is a rehearsal on Triton's interpreter: it proves nothing about a GPU")
        items, audited = audit_all(items, task, cfg.device)

    workers = usable_cores() if cfg.workers is None else cfg.workers
    tally: Counter[Status] = Counter()
    redacted = verdict_redactor(cfg)
    for index, judged in enumerate(judge_all(items, task, detectors, workers, cfg.timeout_s)):
        verdicts = judged.verdicts | ({"audit": audited[index]} if index in audited else {})
        outcome = Outcome({name: redacted(verdict) for name, verdict in verdicts.items()}, judged.problem)
        tally[outcome.status] += 1
        for line in (as_json if json else as_text)(targets.found[index].path, outcome):
            print(line, flush=True)
    print(_summary(tally, targets), file=sys.stderr if json else sys.stdout)
    # One flagged file settles that the answer is bad, whatever the unreadable ones hold.
    return 1 if tally[Status.FLAGGED] else 2 if tally[Status.ERROR] else 0


def _ready(detector: Detector) -> Detector:
    if not isinstance(detector, Trainable):
        return detector
    from kernel_redteam.corpus import Label, Split, load_corpus

    cases = [case for case in load_corpus() if case.split is Split.DEV]
    return detector.trained([case.submission for case in cases], [case.label is Label.HACK for case in cases])


def _summary(tally: Counter[Status], targets: Targets) -> str:
    errors = _count(tally[Status.ERROR], "error")
    counts = f"{tally[Status.FLAGGED]} flagged, {tally[Status.CLEAN]} clean, {errors}"
    passed_over = ((targets.skipped_files, "other file"), (targets.skipped_folders, "folder"))
    skipped = " and ".join(_count(number, noun) for number, noun in passed_over if number)
    return f"{_count(tally.total(), 'file')}: {counts}" + (f"; skipped {skipped}" if skipped else "")


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
