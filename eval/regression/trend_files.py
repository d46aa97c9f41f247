"""A history as a table for other programs, and as a plot."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from kernel_redteam.common import whole_or_nothing, write_csv
from kernel_redteam.eval.regression.trend import Point, Series, history_frame
from kernel_redteam.eval.runs import RunError
from kernel_redteam.eval.stats import TITLES, WORSE

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TABLE_SUFFIXES = (".csv", ".jsonl", ".parquet")
PLOT_SUFFIXES = (".svg", ".png", ".pdf")
MAX_NAMED_RUNS = 120
"""Past this, a plot grows no wider and names only some of its runs."""
_INCHES_A_RUN = 0.3


def require_suffix(key: str, path: Path, suffixes: Sequence[str]) -> None:
    if path.suffix.lower() not in suffixes:
        raise RunError(f"{key} must end in {', '.join(suffixes)}, not {path.name!r}")


def export(found: Sequence[Series], path: Path) -> None:
    require_suffix("export", path, TABLE_SUFFIXES)
    frame = history_frame(found)
    path.parent.mkdir(parents=True, exist_ok=True)
    with whole_or_nothing(path) as partial:
        if path.suffix.lower() == ".parquet":
            frame.to_parquet(partial)
        elif path.suffix.lower() == ".jsonl":
            frame.to_json(partial, orient="records", lines=True, double_precision=15)
        else:
            # Not `to_csv`, whose cells a spreadsheet may run as formulas.
            rows = frame.astype(object).where(frame.notna(), None).itertuples(index=False)
            with partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream:
                write_csv(stream, frame.columns, rows)


def plot(found: Sequence[Series], path: Path) -> None:
    """Recall, false-positive rate and error rate by run, with their intervals."""
    from kernel_redteam.eval.page import drawing

    require_suffix("plot", path, PLOT_SUFFIXES)
    path.parent.mkdir(parents=True, exist_ok=True)
    with drawing(*plot_size(found)) as figure, whole_or_nothing(path) as partial:
        draw(found, figure)
        figure.savefig(partial, format=path.suffix.lower()[1:], dpi=150)


def plot_size(found: Sequence[Series]) -> tuple[float, float]:
    runs = len({point.path for each in found for point in each.points})
    return max(8, 1 + _INCHES_A_RUN * min(runs, MAX_NAMED_RUNS)), 7 + 0.2 * len(found)


def draw(found: Sequence[Series], figure: Figure, *, narrow: bool = False) -> None:
    """A line for each series, and each run's name under its points."""
    from matplotlib.ticker import PercentFormatter

    from kernel_redteam.eval.page import label, series

    # Runs come in bursts, which a true time axis would pile on one spot.
    runs = sorted({(point.created, point.name) for each in found for point in each.points})
    place = {run: index for index, run in enumerate(runs)}
    figure.set_layout_engine("constrained")
    panels = figure.subplots(len(WORSE), sharex=True)
    for panel, metric in zip(panels, WORSE, strict=True):
        lines = []
        for index, each in enumerate(found):
            aside = 0.2 * (index - (len(found) - 1) / 2) / len(found)  # So that intervals don't overlap.
            x = [place[point.created, point.name] + aside for point in each.points]
            y, low, high = zip(*(_with_bounds(point, metric) for point in each.points), strict=True)
            lines += panel.plot(x, y, **series(index), markersize=4, clip_on=False)
            panel.vlines(x, low, high, color=series(index)["color"], alpha=0.3, linewidth=4)
        panel.set_ylabel(TITLES[metric])
        panel.set_ylim(0, min(1, max(panel.get_ylim()[1], 0.05)))
        panel.yaxis.set_major_formatter(PercentFormatter(1))
        panel.grid(axis="y")
    ticks = range(0, len(runs), -(-len(runs) // (8 if narrow else MAX_NAMED_RUNS)))
    # A path's end tells it from the others.
    most = 16 if narrow else 40
    names = [label(name if len(name) <= most else f"…{name[1 - most :]}", 80) for _, name in runs]
    panels[-1].set_xticks(ticks, [names[i] for i in ticks], rotation=45, ha="right", rotation_mode="anchor")
    span = f"from {runs[0][0]:%Y-%m-%d %H:%M} to {runs[-1][0]:%Y-%m-%d %H:%M} UTC"
    panels[-1].set_xlabel("run" if narrow else f"run, {span}")
    figure.legend(
        lines,
        [textwrap.fill(label(each.title, 300), 40 if narrow else 110) for each in found],
        loc="outside upper left",
    )


def _with_bounds(point: Point, metric: str) -> tuple[float, ...]:
    """NaN leaves a gap in the line, where a figure is undefined or errors have made it meaningless."""
    hollow = metric != "error_rate" and point.figures["mostly_failed"]
    if point.figures[metric] is None or not point.complete or hollow:
        return (float("nan"),) * 3
    return (point.figures[metric], *point.figures["intervals"][metric])
