"""`kernel-redteam report`."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from omegaconf import DictConfig

from kernel_redteam.cli.config import run_job, split_words
from kernel_redteam.cli.terminal import fail, note, say


def run(words: list[str]) -> int:
    folders, rest = split_words(words)
    return run_job("report", rest, partial(_job, folders))


def _job(folders: list[str], cfg: DictConfig) -> int:
    from kernel_redteam.eval.report import write_overview, write_report
    from kernel_redteam.eval.runs import METRICS, find_runs, load_run, write_json

    if not folders:
        raise ValueError("name the runs: kernel-redteam report DIR...")
    code = 0
    for path in find_runs(folders):
        try:
            loaded = load_run(path)
            write_json(path / METRICS, loaded.metrics)
            say(write_report(loaded))
        except (ValueError, OSError) as error:
            code = fail(str(error))
    for folder in map(Path, folders):
        if len(runs := find_runs([folder])) > 1:
            # Each damaged run has been named above.
            note(f"Report across the runs: {write_overview(folder, runs, lambda problem: None).page}")
    return code
