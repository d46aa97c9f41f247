"""Each detector's figures over many runs."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernel_redteam.eval.regression.differences import UNSET, varying_runs, varying_settings
from kernel_redteam.eval.runs import Header, RunError, error_warning, load_run, mostly_failed, outcomes
from kernel_redteam.eval.stats import count, figures, score_intervals, total

if TYPE_CHECKING:
    import pandas as pd

TABLE_FORMAT = 1
_COUNTS = ("cases", "tp", "fp", "fn", "tn", "errors")
_RATES = ("precision", "recall", "fpr", "error_rate")


@dataclass(frozen=True, slots=True)
class Point:
    """One detector in one run."""

    path: Path
    name: str
    """The run's path, from the folder that holds them all."""
    header: Header
    detector: str
    figures: dict[str, Any]

    @property
    def created(self) -> datetime:
        return datetime.fromisoformat(self.header.created).astimezone(UTC)

    @property
    def complete(self) -> bool:
        return self.header.state == "complete"


@dataclass(frozen=True, slots=True)
class Series:
    """One detector's points, oldest first, in runs that asked it the same questions."""

    detector: str
    scope: str
    """What tells these runs from the others, such as `split dev`. Empty if there are no others."""
    points: list[Point]

    @property
    def title(self) -> str:
        return f"{self.detector} ({self.scope})" if self.scope else self.detector

    def settings(self) -> list[dict[str, str]]:
        """For each point, the settings that aren't the same in all."""
        own = varying_settings([(point.header, self.detector) for point in self.points])
        runs = varying_runs([point.header for point in self.points])
        kept = [{key: row[key] for key in row if key == "repeats"} for row in runs]
        return [one | other for one, other in zip(own, kept, strict=True)]


def history(folders: Sequence[Path], only: Sequence[str], skip: Callable[[str], None]) -> list[Series]:
    """`skip` is told of each run that can't be read. One run at a time is held in memory."""
    common = os.path.commonpath([folder.resolve().parent for folder in folders])
    points: list[Point] = []
    for folder in folders:
        try:
            points += _points(folder, os.path.relpath(folder.resolve(), common), only)
        except (RunError, OSError) as error:
            skip(str(error))
    if missing := [name for name in only if all(point.detector != name for point in points)]:
        raise RunError(f"none of the runs has the detector {missing[0]!r}")
    if not points:
        raise RunError("none of the runs can be read")
    points.sort(key=lambda point: point.created)
    scopes = _scopes([point.header for point in points])
    found: dict[str, dict[str, list[Point]]] = {}
    for point in points:
        found.setdefault(point.detector, {}).setdefault(scopes[_questions(point.header)], []).append(point)
    return [Series(name, scope, each) for name in found for scope, each in found[name].items()]


def _points(folder: Path, label: str, only: Sequence[str]) -> list[Point]:
    run, points = load_run(folder), []
    for name in run.detectors:
        if not only or name in only:
            lineages = list(count(outcomes(run, name).values()).values())
            found = figures(lineages)
            found["intervals"] |= score_intervals(
                lineages, found["intervals"]["recall"], found["intervals"]["fpr"]
            )
            standing = {
                "mostly_failed": mostly_failed(total(lineages)),
                "warning": error_warning(total(lineages)),
            }
            points.append(Point(folder, label, run.header, name, found | standing))
    return points


def _questions(header: Header) -> tuple[str | None, ...]:
    return header.selection_hash, header.shard, header.policy


def _scopes(headers: list[Header]) -> dict[tuple[str | None, ...], str]:
    """A distinct name for each set of questions."""
    first = {_questions(header): header for header in reversed(headers)}
    names = [
        ", ".join(
            f"{key} {value}"
            for key, value in row.items()
            if key not in ("repeats", "kernel-redteam") and value != UNSET
        )
        for row in varying_runs(list(first.values()))
    ]
    return {
        key: name if names.count(name) == 1 else f"{name}, cases {header.selection_hash[:8]}".lstrip(", ")
        for (key, header), name in zip(first.items(), names, strict=True)
    }


def history_frame(found: Sequence[Series]) -> pd.DataFrame:
    """A row for each point, with a column `setting.KEY` for each setting that varies."""
    import pandas as pd

    rows = [
        _row(point) | {f"setting.{key}": value for key, value in settings.items()}
        for series in found
        for point, settings in zip(series.points, series.settings(), strict=True)
    ]
    frame = pd.DataFrame(rows).astype({"corpus_version": "Int64"})
    return frame.sort_values("created", kind="stable", ignore_index=True)


def _row(point: Point) -> dict[str, Any]:
    header, m = point.header, point.figures
    rates = {
        name + end: value
        for name in _RATES
        for end, value in zip(
            ("", "_low", "_high"), (m[name], *(m["intervals"][name] or (None, None))), strict=True
        )
    }
    return {
        "run": point.name,
        "created": point.created.isoformat(timespec="milliseconds"),
        "detector": point.detector,
        "version": header.detectors[point.detector].version,
        **{
            key: getattr(header, key)
            for key in ("split", "policy", "shard", "corpus_version", "selection_hash")
        },
        "complete": point.complete,
        **{key: m[key] for key in _COUNTS},
        **rates,
        "f1": m["f1"],
        "warning": m["warning"],
        "format_version": TABLE_FORMAT,
    }
