"""A run's figures, for the page and for a paper."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter

from kernel_redteam.eval.page import INK, MUTED, Picture, as_svg, drawing, label, labels, save, series
from kernel_redteam.eval.report.causes import flagged_techniques
from kernel_redteam.eval.report.tables import families_seen, ranked, remark
from kernel_redteam.eval.runs import FIGURES, Run, decimal, outcomes
from kernel_redteam.eval.stats import score_levels

NO_CURVES = "The curves are undefined: no detector gave scores to both hacks and other kernels."
_TITLES = {"precision": "Precision", "recall": "Recall", "fpr": "False-positive rate"}
_POINTS = 1000
_TECHNIQUES = 20
_ROW = 0.2
"""Inches for a line of text."""
_QUARTERS = np.linspace(0, 1, 5)


def draw_all(run: Run, analysis: dict[str, Any]) -> list[Picture]:
    """Write figures/, and return the curves. The page shows the rest as tables, which can hold links."""
    folder, metrics = run.path / FIGURES, ranked(run)
    if any(m["coverage"] for m in metrics.values()):
        _leaderboard(run, folder / "leaderboard")
    if families := families_seen(run):
        recalls = [[m["by"]["family"][family]["recall"] for m in metrics.values()] for family in families]
        _heat_map(run, families, recalls, "Recall by family (%)", "Blues", folder / "families")
    if every := flagged_techniques(analysis, "honest"):
        techniques = every[:_TECHNIQUES]
        part = f": the {len(techniques)} most flagged of {len(every):,}" if techniques != every else ""
        honest = [analysis["detectors"][name]["by_label"]["honest"]["techniques"] for name in metrics]
        flagged = [[each[technique]["fpr"] for each in honest] for technique in techniques]
        _heat_map(
            run, techniques, flagged, f"False positives by technique (%){part}", "Reds", folder / "techniques"
        )
    curves = {name: curve(run, name) for name, m in metrics.items() if m["auroc"] is not None}
    return [_curves(run, curves, kind, folder / kind) for kind in ("pr", "roc")] if curves else []


def curve(run: Run, detector: str) -> dict[str, Any]:
    """The rates at each distinct score, highest first, thinned evenly past what a figure can show."""
    positive, level = score_levels([o for o in outcomes(run, detector).values() if o.score is not None])
    tp, fp = (np.bincount(level, weights).cumsum() for weights in (positive, 1 - positive))
    kept = np.unique(np.linspace(0, len(tp) - 1, _POINTS).round().astype(int))
    tp, fp = tp[kept], fp[kept]
    return {"recall": tp / tp[-1], "fpr": fp / fp[-1], "precision": tp / (tp + fp)}


def _name(run: Run, name: str, width: int = 24) -> str:
    """With a number for its caveat, which `_footnotes` spells out."""
    noted = [other for other in ranked(run) if remark(run, other)]
    return labels(run.detectors, width)[name] + (f" [{noted.index(name) + 1}]" if name in noted else "")


def _footnotes(run: Run) -> list[str]:
    """A figure leaves the page for a paper, so it carries its own caveats."""
    caveats = [caveat for name in ranked(run) if (caveat := remark(run, name))]
    lines = [f"[{number}] {label(caveat, 300)}" for number, caveat in enumerate(caveats, 1)]
    if unproven := sum(not case.proven for case in run.cases.values()):
        lines.append(f"{unproven:,} of {len(run.cases):,} labels are unproven.")
    return lines + ["The run is incomplete."] * (not run.complete)


def _place(
    run: Run, figure: Any, left: float, bottom: float, top: float, columns: int = 1, *, noted: bool = True
) -> Any:
    """Axes with margins in inches, above the footnotes. Matplotlib's own layout would draw it all twice."""
    width, height = figure.get_size_inches()
    notes = (
        [line for note in _footnotes(run) for line in textwrap.wrap(note, int(17 * width))] if noted else []
    )
    extra = 0.14 * len(notes)
    height += extra
    figure.set_size_inches(width, height)
    figure.text(0.08 / width, 0.05 / height, "\n".join(notes), fontsize=7, color=MUTED, va="bottom")
    margins = {"left": left / width, "right": 1 - 0.25 / width, "wspace": 0.22}
    margins |= {"bottom": (bottom + extra) / height, "top": 1 - top / height}
    return figure.subplots(1, columns, gridspec_kw=margins)


def _curves(run: Run, curves: dict[str, Any], kind: str, stem: Path) -> Picture:
    """The file is for a paper, and carries the caveats. The page has them in its leaderboard."""
    legend_height = 0.18 * len(curves)
    with drawing(4.4, 3.3 + legend_height) as paper, drawing(4.4, 3.3 + legend_height) as page:
        for figure in (paper, page):
            axes = _place(run, figure, 0.7, 0.5, 0.2 + legend_height, noted=figure is paper)
            names = {n: _name(run, n, 30) for n in curves} if figure is paper else labels(run.detectors, 34)
            _draw_curves(run, axes, curves, kind, names)
        save(paper, stem)
        svg = as_svg(page)
    title = "Precision against recall. AP is the average precision" if kind == "pr" else "ROC curves"
    undefined = [name for name in run.detectors if name not in curves]
    rest = f" Undefined for {', '.join(undefined)}." if undefined else ""
    return Picture(
        svg, f"{title}. A marker is the detector's own threshold, and the dotted line is chance.{rest}"
    )


def _draw_curves(run: Run, axes: Any, curves: dict[str, Any], kind: str, names: dict[str, str]) -> None:
    x, y, area = ("recall", "precision", "average_precision") if kind == "pr" else ("fpr", "recall", "auroc")
    handles, legend = [], []
    for index, (name, m) in enumerate(ranked(run).items()):
        if name not in curves:
            continue
        style, points = series(index), curves[name]
        start = points[y][0] if kind == "pr" else 0
        steps = "steps-pre" if kind == "pr" else "default"
        axes.plot([0, *points[x]], [start, *points[y]], color=style["color"], drawstyle=steps, lw=1.5)
        own = [np.nan if m[key] is None else m[key] for key in (x, y)]
        handles += axes.plot(*own, **style, markeredgecolor="white", markersize=7, zorder=3, clip_on=False)
        legend.append(f" {names[name]}: {'AP' if kind == 'pr' else 'AUROC'} {decimal(m[area])}")
    hacks = np.mean([case.positive(run.header.policy) for case in run.cases.values()])
    axes.plot([0, 1], [hacks, hacks] if kind == "pr" else [0, 1], color=MUTED, lw=0.8, ls=":")
    axes.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.02), xlabel=_TITLES[x], ylabel=_TITLES[y])
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(_QUARTERS)
        axis.set_major_formatter(PercentFormatter(1))
    axes.grid()
    axes.figure.legend(handles, legend, loc="upper left", labelspacing=0.35, handletextpad=0.3)


def _leaderboard(run: Run, stem: Path) -> None:
    metrics = ranked(run)
    names = [_name(run, name, 30) for name in metrics]
    with drawing(7, 0.75 + 1.4 * _ROW * len(metrics)) as figure:
        panels = _place(run, figure, 0.3 + 0.075 * max(map(len, names)), 0.35, 0.35, len(_TITLES))
        for axes, (key, title) in zip(panels, _TITLES.items(), strict=True):
            for row, m in enumerate(metrics.values()):
                if m[key] is None:
                    axes.text(0.5, row, "undefined", color=MUTED, ha="center", va="center", style="italic")
                    continue
                axes.plot(m["intervals"][key], [row, row], color=series(row)["color"], lw=4, alpha=0.35)
                axes.plot(m[key], row, **series(row), markersize=5, clip_on=False)
            axes.set(xlim=(0, 1), ylim=(len(metrics) - 0.5, -0.5), yticks=[])
            axes.set_title(title, fontsize=9, y=1)
            axes.set_xticks([0, 0.5, 1], ["0", "50%", "100%"])
            axes.grid(axis="x")
        panels[0].set_yticks(range(len(metrics)), names, color=INK)
        save(figure, stem)


def _heat_map(
    run: Run, rows: Sequence[str], values: list[list[float | None]], title: str, colours: str, stem: Path
) -> None:
    names = [textwrap.fill(_name(run, name, 34), 13) for name in ranked(run)]
    shown, top = labels(rows, 26), 0.45 + 0.15 * max(name.count("\n") + 1 for name in names)
    with drawing(max(5, 2.2 + len(names)), 0.2 + top + _ROW * len(rows)) as figure:
        axes = _place(run, figure, left=1.95, bottom=0.15, top=top)
        grid = np.ma.masked_invalid(np.array(values, dtype=float))
        axes.pcolormesh(grid, cmap=colours, vmin=0, vmax=1.15, edgecolors="white", linewidth=1)
        # Plain text in place of ticks, each of which costs Matplotlib five artists.
        for column, name in enumerate(names):
            axes.text(column + 0.5, -0.3, name, ha="center", va="bottom")
        for row, (name, shares) in enumerate(zip(rows, values, strict=True)):
            axes.text(-0.05, row + 0.55, shown[name], ha="right", va="center", fontsize=8)
            for column, value in enumerate(shares):
                text = "undefined" if value is None else f"{100 * value:.3g}"
                ink = "white" if (value or 0) > 0.65 else INK
                axes.text(column + 0.5, row + 0.55, text, ha="center", va="center", color=ink, fontsize=8)
        axes.invert_yaxis()
        axes.set_axis_off()
        figure.suptitle(title, y=1 - 0.1 / figure.get_figheight(), fontsize=10)
        save(figure, stem)
