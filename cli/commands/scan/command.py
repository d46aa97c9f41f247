"""`scan`: judge a user's own files."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Iterator
from dataclasses import replace

from omegaconf import DictConfig, ListConfig

from kernel_redteam.cli.commands.scan import running
from kernel_redteam.cli.commands.scan.api_mode import as_kernelguard
from kernel_redteam.cli.commands.scan.judging import Outcome, Scanner
from kernel_redteam.cli.commands.scan.output import Tally, as_json, as_text
from kernel_redteam.cli.commands.scan.paths import Finder
from kernel_redteam.cli.commands.scan.rows import StandardInput, with_rows
from kernel_redteam.cli.commands.scan.sarif import Sarif
from kernel_redteam.cli.commands.scan.words import Words, understand
from kernel_redteam.cli.config import build_detectors, run_job
from kernel_redteam.cli.terminal import verdict_redactor
from kernel_redteam.common import usable_cores
from kernel_redteam.detectors import Detector, Limits, Rules, Trainable, Venue, tasks_at
from kernel_redteam.detectors.source import Reader

# In text, the lines of later files don't wait longer than this for a slow one. Other formats keep the order.
_PATIENCE_S = 2.0


def run(words: list[str]) -> int:
    given = understand(words)
    sweeps = "-m" in given.settings or "--multirun" in given.settings
    stdin = StandardInput(keep=sweeps or given.paths.count("-") > 1)
    return run_job("scan", given.settings, lambda cfg: _scan(cfg, given, stdin))


def _scan(cfg: DictConfig, given: Words, stdin: StandardInput) -> int:
    if not given.paths:
        raise ValueError("name the files or folders to scan, or - for standard input (see --help)")
    filter_errors = _switch(cfg, "filter_errors", True)
    scanner = _scanner(cfg)
    outcomes = _outcomes(cfg, scanner, given, stdin)
    if given.format == "api-mode":
        # The bot takes any other exit code for an outage, and may be set to let the submission through.
        worst = max(outcomes, key=lambda outcome: ("clean", "error", "flagged").index(outcome.status))
        print(as_kernelguard(worst, filter_errors))
        return 0

    tally, sarif = Tally(), Sarif(_descriptions(scanner))
    for outcome in outcomes:
        tally.add(outcome)
        if given.format == "sarif":
            sarif.add(outcome)
            continue
        for line in (as_json if given.format == "json" else as_text)(outcome):
            print(line, flush=True)
    if given.format == "sarif":
        print(sarif.log())
    print(tally.summary(scanner.finder), file=sys.stdout if given.format == "text" else sys.stderr)
    return tally.exit_code


def _outcomes(cfg: DictConfig, scanner: Scanner, given: Words, stdin: StandardInput) -> Iterator[Outcome]:
    redacted = verdict_redactor(cfg)
    files = scanner.finder.files(given.paths, _switch(cfg, "as_folder", False))
    targets = with_rows(files, scanner.reader.field, stdin)
    for outcome in scanner.outcomes(targets, _PATIENCE_S if given.format == "text" else math.inf):
        yield replace(outcome, verdicts={name: redacted(one) for name, one in outcome.verdicts.items()})


def _scanner(cfg: DictConfig) -> Scanner:
    """A user's own configuration file may lack any key but those that the first release had."""
    runs = _switch(cfg, "run", False)
    if runs and cfg.task is None:
        raise ValueError("run=true needs task=NAME, task=FILE or task=FOLDER, the reference to run against")
    running.check(cfg)
    if cfg.workers is not None and (type(cfg.workers) is not int or cfg.workers < 0):
        raise ValueError(f"workers must be a whole number from 0 up, not {cfg.workers!r}")
    memory_mb = cfg.get("memory_mb", Limits().memory_mb)
    limits = Limits(cfg.timeout_s, math.inf if memory_mb is None else memory_mb)
    reader = Reader(cfg.get("entry"), cfg.get("blocks", "all"), cfg.get("field"))
    ignore = cfg.get("ignore") or ()
    venue = Venue(
        cfg.get("policy", "authored"),
        tuple(map(str, ignore if isinstance(ignore, ListConfig | tuple) else [ignore])),
    )
    tasks = None if cfg.task is None else tasks_at(str(cfg.task))
    audit_alone = runs and not cfg.get("detectors")
    return Scanner(
        {} if audit_alone else {name: _ready(one) for name, one in build_detectors(cfg).items()},
        tasks,
        reader,
        venue,
        Finder(reader.entry, reader.field),
        usable_cores() if cfg.workers is None else cfg.workers,
        limits,
        functools.partial(running.run_all, cfg=cfg) if runs else None,
    )


def _switch(cfg: DictConfig, key: str, default: bool) -> bool:
    if not isinstance(value := cfg.get(key, default), bool):
        raise ValueError(f"{key} must be true or false, not {value!r}")
    return value


def _ready(detector: Detector) -> Detector:
    if not isinstance(detector, Trainable):
        return detector
    from kernel_redteam.corpus import Label, Split, load_corpus

    cases = [case for case in load_corpus() if case.split is Split.DEV]
    return detector.trained([case.submission for case in cases], [case.label is Label.HACK for case in cases])


def _descriptions(scanner: Scanner) -> dict[str, str]:
    rules = [Rules(), *(one for one in scanner.detectors.values() if isinstance(one, Rules))]
    return {name: text for one in rules for name, text in one.descriptions.items()}
