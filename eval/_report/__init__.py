"""A run as one self-contained page."""

from __future__ import annotations

from html import escape
from pathlib import Path

from kernel_redteam.eval._format import describe, with_interval
from kernel_redteam.eval._log import REPORT
from kernel_redteam.eval._run import Run, load_run

_COLUMNS = {"precision": "Precision", "recall": "Recall", "f1": "F1", "fpr": "False-positive rate"}


def write_report(run: Run | str | Path) -> Path:
    """Write report.html into a run's folder. A loaded run saves computing its metrics again."""
    run = run if isinstance(run, Run) else load_run(run)
    header = "".join(f"<th>{title}</th>" for title in ("Detector", *_COLUMNS.values(), "Errors", "Note"))
    rows = []
    for name, figures in run.metrics.items():
        cells = (
            name,
            *(with_interval(figures, key) for key in _COLUMNS),
            figures["errors"],
            figures["caveat"],
        )
        rows.append("".join(f"<td>{'' if cell is None else escape(str(cell))}</td>" for cell in cells))
    notes = "".join(f"<p>{escape(line)}</p>" for line in describe(run))
    table = "".join(f"<tr>{row}</tr>\n" for row in (header, *rows))
    page = (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>kernel-redteam</title>\n'
        "<style>body{font-family:sans-serif}td,th{padding:.3em 1em;text-align:left}</style>\n"
        f"<h1>Leaderboard</h1>{notes}\n<table>\n{table}</table></html>\n"
    )
    path = run.path / REPORT
    path.write_text(page, encoding="utf-8", errors="xmlcharrefreplace")
    return path
