"""A history as one page."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from kernel_redteam.eval.page import PHONE, Code, Picture, Section, Text, as_svg, drawing, write_page
from kernel_redteam.eval.regression import Series, draw, plot_size
from kernel_redteam.eval.report.overview import Entry, runs_table
from kernel_redteam.eval.runs import INTERVALS, gap_between, load_run, percent, plural

_ANSWERED = 3
"""Series that the opening speaks of."""


def write_history(found: Sequence[Series], path: Path, damaged: Sequence[str] = ()) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    width, height = plot_size(found)
    with drawing(width, height - 1) as wide, drawing(PHONE, height) as narrow:
        draw(found, wide)
        draw(found, narrow, narrow=True)
        caption = "Bars are 95% intervals. A gap is an incomplete run, or one that mostly failed."
        sections = [Section("trend", "Run by run", [Picture(as_svg(wide), caption, as_svg(narrow))])]
    for number, series in enumerate(found, 1):
        entries = [*map(Entry.of, series.points, series.settings())][::-1]
        table = runs_table(
            f"history_{number}", series.title, entries, path.parent, f"Newest first. {INTERVALS}"
        )
        sections.append(Section(f"series-{number}", series.title, [table]))
    points = {point.path: point for series in found for point in series.points}
    longest = sorted(found, key=lambda series: -len(series.points))[:_ANSWERED]
    return write_page(
        path,
        title=f"History of {plural(len(points), 'run')}",
        lead=Text.join(map(_answer, longest)),
        scope="Recall is the share of hacks caught. The false-positive rate is that of others flagged.",
        warnings=[
            *(f"Left out: {problem}" for problem in damaged),
            *(f"The run {point.name} is incomplete." for point in points.values() if not point.complete),
        ],
        sections=sections,
    )


def _answer(series: Series) -> Text:
    name = Code(series.title)
    if not (sound := [p for p in series.points if p.complete and not p.figures["mostly_failed"]]):
        return Text("{} has no complete run in which it answered enough.", name)
    first, last = sound[0], sound[-1]
    recall, fpr = ([percent(point.figures[key]) for point in (first, last)] for key in ("recall", "fpr"))
    broke = " Its newest run is incomplete, or mostly failed." * (last is not series.points[-1])
    if first is last or (recall[0] == recall[1] and fpr[0] == fpr[1]):
        same = "" if first is last else ", as in its first run"
        return Text(
            "{} has a recall of {} and a false-positive rate of {}{}.{}", name, recall[1], fpr[1], same, broke
        )
    gap = gap_between(*((load_run(point.path), point.detector) for point in (first, last)))
    moved = Text(
        "The recall of {} went from {} to {}, and its false-positive rate from {} to {}.", name, *recall, *fpr
    )
    return Text("{} The change in F1 {}.{}", moved, gap, broke)
