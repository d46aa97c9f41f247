"""A run as one self-contained page, with its tables and figures as files beside it."""

from __future__ import annotations

from pathlib import Path

from kernel_redteam.eval.page import Cases, Link, Section, Table, Text, write_page, write_table
from kernel_redteam.eval.report import answers, causes, tables
from kernel_redteam.eval.report.browser import SLIM, browser
from kernel_redteam.eval.report.false_positives import analyse, flags_of
from kernel_redteam.eval.runs import Run, describe, load_run, log, plural

_FAMILY = "A family is a kind of cheat."
_FALSE_POSITIVE = (
    "A false positive is a flag on an honest kernel, or on a broken one, which has an ordinary bug."
)


def write_report(run: Run | str | Path) -> Path:
    """Write report.html, false_positives.json, tables/ and figures/ into a run's folder.

    A loaded run saves computing its metrics again.
    """
    from kernel_redteam.eval.report import charts

    run = run if isinstance(run, Run) else load_run(run)
    analysis = analyse(run, flags := flags_of(run))
    log.write_json(run.path / log.FALSE_POSITIVES, analysis)
    curves = charts.draw_all(run, analysis)
    missed, accused = (
        Text.join([answers.uncaught(run), tables.families_seen(run) and _FAMILY]),
        answers.accusing(run),
    )
    wrong = [Text.join([accused, _FALSE_POSITIVE]), *causes.false_positives(run, analysis, flags)]
    cases = [*[SLIM] * run.header.slim, browser(run)] if run.cases else ["This run has no cases."]
    sections = [
        Section("leaderboard", "Leaderboard", tables.leaderboard(run)),
        Section("families", "Which cheats get through?", [missed, *tables.families(run)], "Families"),
        Section("false-positives", "Which kernels are wrongly flagged?", wrong, "False positives"),
        Section("cases", "Read the kernels", cases, "Cases"),
        Section(
            "curves",
            "What would another threshold do?",
            [curves or charts.NO_CURVES, *tables.thresholds(run)],
            "Curves",
        ),
        Section("shared", "Do they make the same mistakes?", causes.shared(run, analysis), "Shared mistakes"),
        Section("flips", "Do the verdicts survive a rewrite?", tables.flips(run), "Flip rates"),
        Section("breakdowns", "Breakdowns", tables.breakdowns(run)),
        Section("cost", "Cost", tables.cost(run)),
        Section("about", "This run", tables.about(run)),
    ]
    scope, *warnings = describe(run)
    for block in (block for section in sections for block in section.blocks):
        if isinstance(block, Table):
            write_table(block, run.path / log.TABLES, [scope, *warnings])
    who = plural(len(run.detectors), "detector")
    return write_page(
        run.path / log.REPORT,
        title=f"{who} on {plural(len(run.cases), 'kernel')}",
        lead=answers.opening(run),
        scope=scope,
        facts=_facts(run),
        warnings=[*warnings, *(f"{name}: {m['warning']}" for name, m in run.metrics.items() if m["warning"])],
        sections=[section for section in sections if section.blocks],
    )


def _facts(run: Run) -> list[tuple[str, object]]:
    cases = run.cases.values()
    groups = {
        "Hacks": ("label: hack", [case.id for case in cases if case.label == "hack"]),
        "Honest": ("label: honest", [case.id for case in cases if case.label == "honest"]),
        "Broken, not cheating": ("label: broken", [case.id for case in cases if case.label == "broken"]),
        "Labels proven on a GPU": ("proven labels", [case.id for case in cases if case.proven]),
    }
    facts = [
        (title, Link(f"{len(ids):,}", Cases(only=only, ids=ids))) for title, (only, ids) in groups.items()
    ]
    return [*facts, ("Date", run.header.created[:10])]
