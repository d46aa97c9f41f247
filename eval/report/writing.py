"""A run as one self-contained page, with its tables and figures as files beside it."""

from __future__ import annotations

from importlib.resources import files
from pathlib import Path

from kernel_redteam.eval.page import Section, Table, write_page, write_table
from kernel_redteam.eval.report import browser, causes, tables
from kernel_redteam.eval.report.false_positives import analyse
from kernel_redteam.eval.runs import Run, describe, headline, load_run, log, plural


def write_report(run: Run | str | Path) -> Path:
    """Write report.html, false_positives.json, tables/ and figures/ into a run's folder.

    A loaded run saves computing its metrics again.
    """
    from kernel_redteam.eval.report import charts

    run = run if isinstance(run, Run) else load_run(run)
    analysis = analyse(run)
    log.write_json(run.path / log.FALSE_POSITIVES, analysis)
    curves = charts.draw_all(run, analysis)
    groups = [
        ("leaderboard", "Leaderboard", tables.leaderboard(run)),
        ("curves", "Curves", [curves or charts.NO_CURVES, *tables.thresholds(run)]),
        ("families", "Families", tables.families(run)),
        ("false-positives", "False positives", causes.false_positives(run, analysis)),
        ("shared", "Shared mistakes", causes.shared(run, analysis)),
        ("flips", "Flip rates", tables.flips(run)),
        ("cost", "Cost", tables.cost(run)),
        ("breakdowns", "Breakdowns", tables.breakdowns(run)),
        ("cases", "Cases", browser.blocks(run)),
        ("about", "This run", tables.about(run)),
    ]
    sections = [Section(anchor, title, blocks) for anchor, title, blocks in groups if blocks]
    scope, *warnings = describe(run)
    for block in (block for section in sections for block in section.blocks):
        if isinstance(block, Table):
            write_table(block, run.path / log.TABLES, [scope, *warnings])
    assets = files(__package__)
    return write_page(
        run.path / log.REPORT,
        title=f"{plural(len(run.detectors), 'detector')} on {plural(len(run.cases), 'kernel')}",
        lead=f"{headline(run.metrics)} {scope}",
        facts=_facts(run),
        warnings=[*warnings, *(f"{name}: {m['warning']}" for name, m in run.metrics.items() if m["warning"])],
        sections=sections,
        style=assets.joinpath("browser.css").read_text("utf-8"),
        script="".join(assets.joinpath(name).read_text("utf-8") for name in ("source.js", "browser.js")),
    )


def _facts(run: Run) -> list[tuple[str, object]]:
    cases = run.cases.values()
    labels = {"Hacks": "hack", "Honest": "honest", "Broken": "broken"}
    return [
        *((title, f"{sum(case.label == label for case in cases):,}") for title, label in labels.items()),
        ("Proven on a GPU", f"{sum(case.proven for case in cases):,} of {len(cases):,}"),
        ("Corpus", run.header.corpus_hash[:12]),
        ("Date", run.header.created[:10]),
    ]
