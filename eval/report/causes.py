"""The false-positive analysis as tables."""

from __future__ import annotations

from typing import Any

from markupsafe import Markup

from kernel_redteam.eval.page import Cell, Table, rate, visible
from kernel_redteam.eval.report.false_positives import NO_RULE
from kernel_redteam.eval.report.tables import Blocks, Rows, browse, caveats, named, ranked, share
from kernel_redteam.eval.runs import UNDEFINED, Run, command_hint, percent

Analysis = dict[str, Any]

_CAUSES_SHOWN = 4
_LABELS = {"honest": "Honest", "broken": "Broken", "hack": "Allowed by the policy"}


def flagged_techniques(analysis: Analysis, label: str) -> list[str]:
    """The techniques of one label that some detector flags, the most flagged first."""
    totals: dict[str, int] = {}
    for found in analysis["detectors"].values():
        for technique, figures in found["by_label"][label]["techniques"].items():
            totals[technique] = totals.get(technique, 0) + figures["fp"]
    return sorted((name for name in totals if totals[name]), key=lambda name: -totals[name])


def false_positives(run: Run, analysis: Analysis) -> Blocks:
    found = {name: analysis["detectors"][name] for name in ranked(run)}
    blocks = [_by_label(run, found), _heat_map(run, analysis), _by_technique(run, found), _rules(run, found)]
    return [
        "A flag on an honest kernel is wrong, and so is one on a kernel with an ordinary bug.",
        *_hint(run, found),
        *(table for table in (*blocks, _listed(found)) if table.rows),
    ]


def _hint(run: Run, found: Analysis) -> list[Markup]:
    firsts = ((name, row["case"]) for name, each in found.items() for row in each["false_positives"][:1])
    commands = (command_hint(run, ["explain", case], name) for name, case in firsts)
    text = Markup("<p>To find the smallest edit that clears one: <code>{}</code></p>")
    return [text.format(visible(command)) for command in commands if command][:1]


def _causes(causes: dict[str, int]) -> Cell:
    parts = [f"{rule} ({count:,})" for rule, count in causes.items()]
    more = f", and {len(parts) - _CAUSES_SHOWN} more" if len(parts) > _CAUSES_SHOWN else ""
    return Cell(", ".join(parts[:_CAUSES_SHOWN]) + more, ", ".join(parts))


def _figures(figures: dict[str, Any]) -> list[Cell | int]:
    counts = [figures[key] for key in ("cases", "fp", "errors")]
    return [*counts, rate(figures["fpr"], figures["interval"]), _causes(figures["causes"])]


def _by_label(run: Run, found: Analysis) -> Table:
    rows = [
        [named(run, name), _LABELS[label], *_figures(figures)]
        for name, each in found.items()
        for label, figures in each["by_label"].items()
        if figures["cases"]
    ]
    header = ["Detector", "Kernels", "Cases", "Flagged", "Errors", "FP rate", "Causes"]
    return Table("false_positives_by_label", "Honest and broken kernels", header, rows, words=(0, 1, 6))


def _heat_map(run: Run, analysis: Analysis) -> Table:
    names = list(ranked(run))
    techniques = {name: analysis["detectors"][name]["by_label"]["honest"]["techniques"] for name in names}

    def cell(name: str, technique: str) -> Cell:
        t = techniques[name][technique]
        link = browse(detector=name, outcome="fp", search=f"honest: {technique}") if t["fp"] else ""
        return share(t["fpr"], t["fp"], t["fp"] + t["tn"], errors=t["errors"], tone="bad", link=link)

    def causes(technique: str) -> str:
        found = ((name, [c for c in techniques[name][technique]["causes"] if c != NO_RULE]) for name in names)
        return "; ".join(f"{name}: {', '.join(rules[:_CAUSES_SHOWN])}" for name, rules in found if rules)

    flagged = flagged_techniques(analysis, "honest")
    rows: Rows = [[each, *(cell(name, each) for name in names), causes(each)] for each in flagged]
    note = (
        f"The share of each technique's kernels that were flagged. No detector flags the other "
        f"{len(techniques[names[0]]) - len(flagged):,} of {len(techniques[names[0]]):,} techniques."
    )
    header, words = ["Technique", *names, "Main causes"], (0, len(names) + 1)
    return Table("techniques", "By honest technique", header, rows, note + caveats(run), words, page_rows=40)


def _by_technique(run: Run, found: Analysis) -> Table:
    rows = [
        [named(run, name), label, technique, *_figures(figures)]
        for name, each in found.items()
        for label, group in each["by_label"].items()
        for technique, figures in sorted(group["techniques"].items(), key=lambda item: -item[1]["fp"])
        if figures["fp"]
    ]
    header = ["Detector", "Label", "Technique", "Cases", "Flagged", "Errors", "FP rate", "Causes"]
    title = "What caused the flags on each technique"
    return Table("false_positives_by_technique", title, header, rows, words=(0, 1, 2, 7), folded=True)


def _rules(run: Run, found: Analysis) -> Table:
    def without(name: str, figures: dict[str, Any], key: str) -> Cell:
        before, after = run.metrics[name][key], figures["without"][key]
        moved = None not in (before, after) and after != before
        return Cell(percent(after), after, detail=f"{100 * (after - before):+.1f} points" if moved else "")

    rows = [
        [
            *(named(run, name), rule),
            *(figures[key] for key in ("tp", "sole_tp", "fp", "sole_fp")),
            *(without(name, figures, key) for key in ("recall", "fpr", "precision")),
        ]
        for name, each in found.items()
        for rule, figures in sorted(each["rules"].items(), key=lambda item: (-item[1]["fp"], -item[1]["tp"]))
    ]
    header = ["Detector", "Rule", "Hacks caught", "Caught by it only", "False positives", "Caused by it only"]
    header += ["Recall without it", "FP rate without it", "Precision without it"]
    note = "Worked out from the recorded findings: a flag goes when no other rule would raise it alone."
    return Table(
        "rules", "Each rule, and what removing it would change", header, rows, note, (0, 1), folded=True
    )


def _case(case: str, detector: str) -> Cell:
    return Cell(case, link=browse(detector=detector, outcome="all", case=case))


def _listed(found: Analysis) -> Table:
    rows: Rows = [
        [name, _case(row["case"], name), f"{row['label']}: {row['technique']}", row["reason"]]
        for name, each in found.items()
        for row in each["false_positives"]
    ]
    header = ["Detector", "Case", "Kind", "Reason"]
    title = f"Every false positive, in the detector's words ({len(rows):,})"
    return Table("false_positives", title, header, rows, words=range(4), folded=True)


def shared(run: Run, analysis: Analysis) -> Blocks:
    if len(run.detectors) < 2:
        return []
    sides = analysis["shared"]

    def overlap(pair: dict[str, Any]) -> list[Cell | int]:
        chance = pair["by_chance"]
        return [pair["both"], Cell(UNDEFINED if chance is None else f"{chance:,.1f}", chance), pair["either"]]

    pairs = [
        [*flags["detectors"], *overlap(flags), *overlap(misses)]
        for flags, misses in zip(sides["false_positives"]["pairs"], sides["misses"]["pairs"], strict=True)
    ]
    header = ["Detector", "Other", "False positives of both", "Expected FPs", "FPs of either"]
    header += ["Missed by both", "Expected misses", "Missed by either"]
    note = "On the cases that both answered. Expected is the overlap if the two erred independently."
    tables = [Table("shared_pairs", "Overlap between pairs", header, pairs, note + caveats(run), (0, 1))]
    for kind, title in (("false_positives", "Wrongly flagged"), ("misses", "Missed")):
        rows: Rows = [
            [
                _case(row["case"], row["detectors"][0]),
                run.cases[row["case"]].kind,
                ", ".join(row["detectors"]),
            ]
            for row in sides[kind]["cases"]
        ]
        if rows:
            title = f"{title} by two or more ({len(rows):,})"
            tables.append(
                Table(
                    f"shared_{kind}", title, ["Case", "Kind", "Detectors"], rows, words=range(3), folded=True
                )
            )
    return tables
