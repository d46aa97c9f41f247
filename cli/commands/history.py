"""`kernel-redteam history`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from omegaconf import DictConfig

from kernel_redteam.cli.commands.compare import as_list, with_detector_key
from kernel_redteam.cli.config import run_job, split_words
from kernel_redteam.cli.terminal import brief, note, print_table, printable, say

if TYPE_CHECKING:
    from kernel_redteam.eval.regression import Series


def run(words: list[str]) -> int:
    folders, rest = split_words(words)
    return run_job("history", with_detector_key(rest), partial(_job, folders))


def _job(folders: list[str], cfg: DictConfig) -> int:
    from kernel_redteam.eval.regression import export, history, plot
    from kernel_redteam.eval.runs import INTERVALS, find_runs, plural

    if not folders:
        raise ValueError("name the runs: kernel-redteam history DIR... (such as `runs`)")
    damaged: list[str] = []

    def skip(problem: str) -> None:
        damaged.append(problem)
        note(f"warning: left out a damaged run: {problem}")

    found = history(find_runs(folders, earlier=True), as_list(cfg.detector), skip)
    if cfg.export is not None:
        export(found, Path(str(cfg.export)))
    if str(cfg.plot).lower().endswith(".html"):
        from kernel_redteam.eval.report import write_history

        write_history(found, Path(str(cfg.plot)), damaged)
    elif cfg.plot is not None:
        plot(found, Path(str(cfg.plot)))
    for series in found:
        _print(series)
    say(INTERVALS, "dim")
    if damaged:
        say(f"Left out {plural(len(damaged), 'damaged run')}.", "yellow")
    say(
        "To draw these, add plot=history.html or plot=history.svg"
        if cfg.plot is None
        else f"Plot: {cfg.plot}"
    )
    say("To save the table, add export=history.csv" if cfg.export is None else f"Table: {cfg.export}")
    return 0


def _print(series: Series) -> None:
    from kernel_redteam.eval.runs import with_interval

    # A judge's version is too long for a column, and its prompt's hash comes late in it.
    versions = [
        _version(point.header.detectors[series.detector].version, settings)
        for point, settings in zip(series.points, series.settings(), strict=True)
    ]
    numbers = {version: f"v{number}" for number, version in enumerate(dict.fromkeys(versions), 1)}
    rows = [
        [
            f"{printable(point.name)}\n{point.created:%Y-%m-%d %H:%M}"
            + "\n(incomplete)" * (not point.complete),
            numbers[version],
            f"{point.figures['cases']:,}",
            *(with_interval(point.figures, key, "\n") for key in ("precision", "recall", "fpr")),
            f"{point.figures['errors']:,}",
        ]
        for point, version in zip(series.points, versions, strict=True)
    ]
    header = ["run (UTC)", "version", "cases", "precision", "recall", "FP rate", "errors"]
    print_table(header, rows, title=printable(series.title))
    for version, number in numbers.items():
        say(f"{number}: {brief(version, 600)}", "dim")
    for point in series.points:
        if point.figures["warning"]:
            say(printable(f"Warning for {point.name}: {point.figures['warning']}"), "yellow")
    say()


def _version(version: str, settings: dict[str, str]) -> str:
    more = ", ".join(f"{key}={value}" for key, value in settings.items() if key != "version")
    return f"{version} ({more})" if more else version
