"""One page across many runs, such as those of a sweep."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote, urlencode

from kernel_redteam.eval.page import Cell, Section, Table, rate, write_page, write_table
from kernel_redteam.eval.regression import Point, history
from kernel_redteam.eval.report.tables import HINTS, about_detector
from kernel_redteam.eval.runs import (
    INTERVALS,
    by_rank,
    contenders,
    headline,
    lead_over,
    load_run,
    log,
    plural,
)

FORMAT = 1
_FIGURES = {"precision": "Precision", "recall": "Recall", "f1": "F1", "fpr": "False-positive rate"}
_NOTE = (
    f"Ranked by F1, and a detector that mostly failed comes last. {INTERVALS} The best of many settings "
    "flatters: choose on dev, then score that one on test."
)


@dataclass(frozen=True, slots=True)
class Entry:
    """One detector in one run, with the settings that tell it from its namesakes in the others."""

    point: Point
    settings: str

    @classmethod
    def of(cls, point: Point, settings: dict[str, str]) -> Entry:
        return cls(point, ", ".join(f"{key}={value}" for key, value in settings.items()))


@dataclass(frozen=True, slots=True)
class Overview:
    page: Path
    answer: str
    rankings: dict[str, list[Entry]]
    """Best first, for each set of cases. Only runs on the same cases are ranked against each other."""


def write_overview(folder: Path, runs: Sequence[Path], skip: Callable[[str], None]) -> Overview:
    """Write report.html, tables/ and overview.json into `folder`. `skip` is told of each damaged run."""
    if not (folder / log.OVERVIEW).exists() and any(os.path.lexists(folder / name) for name in log.CONTENTS):
        folder = folder / "overview"  # The folder is a run itself, or holds the user's files of these names.
        return write_overview(folder, runs, skip)
    damaged: list[str] = []
    rankings = _rankings(runs, damaged.append)
    for problem in damaged:
        skip(problem)
    answer = " ".join(_answer(scope, entries) for scope, entries in list(rankings.items())[:3])
    points = {entry.point.path: entry.point for entries in rankings.values() for entry in entries}
    folder.mkdir(parents=True, exist_ok=True)
    paths = sorted(_relative(path, folder) for path in points)
    log.write_json(folder / log.OVERVIEW, {"format": FORMAT, "runs": paths})
    for stale in (folder / log.TABLES).glob("runs*.*"):
        stale.unlink()
    sections = []
    for number, (scope, entries) in enumerate(rankings.items(), 1):
        name = "runs" if number == 1 else f"runs_{number}"
        table = runs_table(name, _sentence(scope) or "Runs", entries, folder, _NOTE)
        write_table(table, folder / log.TABLES)
        sections.append(Section(name, table.title, [table]))
    warnings = [f"Left out: {problem}" for problem in damaged]
    warnings += [f"The run {point.name} is incomplete." for point in points.values() if not point.complete]
    if len(rankings) > 1:
        warnings.append("The runs differ in their cases or policy, so each group is ranked apart.")
    title = f"{plural(len(points), 'run')} side by side"
    page = write_page(folder / log.REPORT, title=title, lead=answer, warnings=warnings, sections=sections)
    return Overview(page, answer, rankings)


def _rankings(runs: Sequence[Path], skip: Callable[[str], None]) -> dict[str, list[Entry]]:
    scopes: dict[str, list[Entry]] = {}
    for series in history(runs, (), skip):
        for point, settings in zip(series.points, series.settings(), strict=True):
            scopes.setdefault(series.scope, []).append(Entry.of(point, settings))
    return {
        scope: [entries[i] for i in by_rank({i: entry.point.figures for i, entry in enumerate(entries)})]
        for scope, entries in scopes.items()
    }


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def _answer(scope: str, entries: list[Entry]) -> str:
    def name(entry: Entry) -> str:
        settings = f" ({entry.settings})" if entry.settings else ""
        return f"{entry.point.detector} in run {entry.point.name}{settings}"

    said = (f"With {scope}, " if scope else "") + headline({name(e): e.point.figures for e in entries})
    if best := [entries[i] for i in contenders({i: entry.point.figures for i, entry in enumerate(entries)})]:
        first, second = ((load_run(entry.point.path), entry.point.detector) for entry in best)
        said += " " + lead_over(first, second).format(name(best[1]))
    return said


def _relative(path: Path, folder: Path) -> str:
    return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()


def runs_table(name: str, title: str, entries: list[Entry], folder: Path, note: str) -> Table:
    """For a page in `folder`. Each rate links to its kernels in that run's own report."""

    def row(entry: Entry) -> list[Cell | str]:
        point, m = entry.point, entry.point.figures
        report = point.path / log.REPORT
        address = "./" + quote(_relative(report, folder), errors="surrogateescape") if report.exists() else ""
        notes = " ".join(filter(None, (m["warning"], point.header.detectors[point.detector].caveat)))
        about = about_detector(point.header, point.detector)

        def cases(outcome: str, number: int) -> str:
            view = urlencode(
                {"detector": point.detector, "outcome": outcome}, quote_via=quote, errors="replace"
            )
            return f"{address}#cases?{view}" if address and number else ""

        behind = {"precision": cases("flagged", m["tp"] + m["fp"]), "f1": ""}
        behind |= {"recall": cases("tp", m["tp"]), "fpr": cases("fp", m["fp"])}
        return [
            Cell(point.name, detail=f"{point.created:%Y-%m-%d %H:%M}", address=address),
            Cell(point.detector, footnote=notes or None, tone="warn" if m["warning"] else "", about=about),
            entry.settings,
            *(replace(rate(m[key], m["intervals"].get(key)), address=behind[key]) for key in _FIGURES),
            Cell(
                f"{m['errors']:,}",
                m["errors"],
                detail=f"of {m['cases']:,}",
                address=cases("error", m["errors"]),
            ),
        ]

    header = ["Run", "Detector", "Settings that differ", *_FIGURES.values(), "Errors"]
    return Table(
        name,
        title,
        header,
        [row(entry) for entry in entries],
        note,
        (0, 1, 2),
        bars=True,
        page_rows=len(entries),
        hints=HINTS,
    )
