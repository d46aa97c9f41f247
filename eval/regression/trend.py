"""Each detector's figures over many runs."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from kernel_redteam.eval.runs import RunError, load_run, outcomes, rates
from kernel_redteam.eval.stats import TITLES, WORSE

PLOT_FORMATS = (".svg", ".png", ".pdf")


@dataclass(frozen=True, slots=True)
class Point:
    """One detector in one run."""

    run: Path
    created: datetime
    version: str
    questions: tuple[str | None, ...]
    """Equal for runs whose figures can be set side by side."""
    complete: bool
    figures: dict[str, Any]


def history(folders: Iterable[Path], only: Sequence[str] = ()) -> dict[str, list[Point]]:
    """Each detector's points, oldest first. One run at a time is held in memory."""
    found: dict[str, list[Point]] = {}
    for run in map(load_run, folders):
        header = run.header
        created = datetime.fromisoformat(header.created).astimezone(UTC)
        questions = (header.selection_hash, header.shard, header.policy)
        for name, info in header.detectors.items():
            if not only or name in only:
                figures = rates(outcomes(run, name).values())
                point = Point(run.path, created, info.version, questions, run.complete, figures)
                found.setdefault(name, []).append(point)
    if missing := [name for name in only if name not in found]:
        raise RunError(f"none of the runs has the detector {missing[0]!r}")
    return {name: sorted(points, key=lambda point: point.created) for name, points in found.items()}


def plot(found: dict[str, list[Point]], path: Path) -> None:
    """Recall, false-positive rate and error rate by run, with their intervals."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    if path.suffix.lower() not in PLOT_FORMATS:
        raise RunError(f"plot must end in {', '.join(PLOT_FORMATS)}, not {path.name!r}")
    # Runs come in bursts, which a true time axis would pile on one spot.
    runs = sorted({(point.created, point.run) for points in found.values() for point in points})
    place = {run: index for index, run in enumerate(runs)}
    figure = Figure(figsize=(8, 7), layout="constrained")
    panels = figure.subplots(len(WORSE), sharex=True)
    for panel, metric in zip(panels, WORSE, strict=True):
        lines = []
        for index, points in enumerate(found.values()):
            aside = 0.2 * (index - (len(found) - 1) / 2) / len(found)  # So that intervals don't overlap.
            x = [place[point.created, point.run] + aside for point in points]
            y, low, high = zip(*(_with_bounds(point, metric) for point in points), strict=True)
            lines += panel.plot(x, y, marker="o", markersize=4, clip_on=False)
            panel.vlines(x, low, high, color=lines[-1].get_color(), alpha=0.3, linewidth=4)
        panel.set_ylabel(TITLES[metric])
        panel.set_ylim(0, min(1, max(panel.get_ylim()[1], 0.05)))
        panel.yaxis.set_major_formatter(PercentFormatter(1))
        panel.grid(axis="y", alpha=0.3)
    ticks = range(0, len(runs), -(-len(runs) // 12))
    panels[-1].set_xticks(ticks, [f"{runs[i][0]:%Y-%m-%d %H:%M}" for i in ticks], rotation=30, ha="right")
    panels[-1].set_xlabel("run (UTC)")
    names = [ascii(name)[1:-1] if not name.isprintable() else name for name in found]
    legend = figure.legend(lines, names, loc="outside upper center", ncols=min(len(names), 5), frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    path.parent.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(path, dpi=150)


def _with_bounds(point: Point, metric: str) -> tuple[float, ...]:
    """NaN leaves a gap in the line, where a figure is undefined or its run didn't finish."""
    if point.figures[metric] is None or not point.complete:
        return (float("nan"),) * 3
    return (point.figures[metric], *point.figures["intervals"][metric])
