"""`kernel-redteam history`."""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path

from omegaconf import DictConfig

from kernel_redteam.cli.commands.compare import names, singular
from kernel_redteam.cli.config import run_job, split_words
from kernel_redteam.cli.terminal import brief, print_table, printable, say


def run(words: list[str]) -> int:
    folders, rest = split_words(words)
    return run_job("history", singular(rest), partial(_job, folders))


def _job(folders: list[str], cfg: DictConfig) -> int:
    from kernel_redteam.eval.regression import history, plot
    from kernel_redteam.eval.runs import find_runs, with_interval

    if not folders:
        raise ValueError("name the runs: kernel-redteam history DIR... (such as `runs`)")
    paths = find_runs(folders)
    found = history(paths, names(cfg.detector))
    if cfg.plot is not None:
        plot(found, Path(str(cfg.plot)))
    common = os.path.commonpath([path.resolve().parent for path in paths])
    for name, points in found.items():
        rows = []
        # A judge's version is too long for a column, and its prompt's hash comes late in it.
        versions = list(dict.fromkeys(point.version for point in points))
        for before, point in zip([points[0], *points], points, strict=False):
            marks = ["other cases"] * (point.questions != before.questions) + ["incomplete"] * (
                not point.complete
            )
            label = printable(os.path.relpath(point.run.resolve(), common))
            rows.append(
                [
                    "\n".join([label, f"{point.created:%Y-%m-%d %H:%M}", *(f"({mark})" for mark in marks)]),
                    f"v{versions.index(point.version) + 1}",
                    f"{point.figures['cases']:,}",
                    *(with_interval(point.figures, key, "\n") for key in ("precision", "recall", "fpr")),
                    f"{point.figures['errors']:,}",
                ]
            )
        header = ["run (UTC)", "version", "cases", "precision", "recall", "FP rate", "errors"]
        print_table(header, rows, title=printable(name))
        for number, version in enumerate(versions, 1):
            say(f"v{number}: {brief(version, 400)}", "dim")
        say()
    say("Brackets are 95% intervals over lineages.", "dim")
    say("To draw these, add plot=history.svg" if cfg.plot is None else f"Plot: {cfg.plot}")
    return 0
