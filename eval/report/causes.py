"""The false-positive analysis as tables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from kernel_redteam.eval.page import Cases, Cell, Command, Link, Table, Text, count, meaning, rate
from kernel_redteam.eval.report.false_positives import NO_RULE, Flags, raised_by, technique_of
from kernel_redteam.eval.report.tables import Blocks, Rows, named, ranked, remarks, share
from kernel_redteam.eval.runs import UNDEFINED, Run, command_hint, mistakes, percent, plural

Analysis = dict[str, Any]
Members = dict[str, list[str]]
"""The kernels that shouldn't be flagged, under `LABEL` and under `LABEL: TECHNIQUE`."""

_CAUSES_SHOWN = 4
_LABELS = {"honest": "Honest", "broken": "Broken", "hack": "Allowed by the policy"}


def flagged_techniques(analysis: Analysis, label: str) -> list[str]:
    """The techniques of one label that some detector flags, the most flagged first."""
    totals: dict[str, int] = {}
    for found in analysis["detectors"].values():
        for technique, figures in found["by_label"][label]["techniques"].items():
            totals[technique] = totals.get(technique, 0) + figures["fp"]
    return sorted((name for name in totals if totals[name]), key=lambda name: -totals[name])


def false_positives(run: Run, analysis: Analysis, flags: Flags) -> Blocks:
    found = {name: analysis["detectors"][name] for name in ranked(run)}
    members: Members = defaultdict(list)
    for id_, case in run.cases.items():
        if not case.positive(run.header.policy):
            members[case.label].append(id_)
            members[f"{case.label}: {technique_of(case)}"].append(id_)
    tables = [
        _by_label(run, found, members),
        _heat_map(run, analysis, members),
        _by_technique(run, found, members),
    ]
    tables += [_rules(run, found, flags), _listed(found)]
    return [*(table for table in tables if table.rows), *_hint(run, found)]


def _hint(run: Run, found: Analysis) -> Blocks:
    firsts = ((name, row["case"]) for name, each in found.items() for row in each["false_positives"][:1])
    command = next(filter(None, (command_hint(run, ["explain", case], name) for name, case in firsts)), None)
    return ["To find the smallest edit that clears a false positive:", Command(command)] if command else []


def _causes(causes: dict[str, int]) -> Cell:
    parts = [f"{rule} ({number:,})" for rule, number in causes.items()]
    more = f", and {len(parts) - _CAUSES_SHOWN} more" if len(parts) > _CAUSES_SHOWN else ""
    return Cell(", ".join(parts[:_CAUSES_SHOWN]) + more, ", ".join(parts))


def _figures(figures: dict[str, Any], name: str, only: str, members: Members) -> list[Cell]:
    links = {key: Cases(name, key, only, members[only]) for key in ("all", "fp", "error")}
    counts = (
        count(figures[key], link) for key, link in zip(("cases", "fp", "errors"), links.values(), strict=True)
    )
    return [*counts, rate(figures["fpr"], figures["interval"], link=links["fp"]), _causes(figures["causes"])]


def _by_label(run: Run, found: Analysis, members: Members) -> Table:
    rows: Rows = [
        [named(run, name), _LABELS[label], *_figures(figures, name, label, members)]
        for name, each in found.items()
        for label, figures in each["by_label"].items()
        if figures["cases"]
    ]
    groups = (group for each in found.values() for group in each["by_label"].values())
    rules = sorted({rule for group in groups for rule in group["causes"]}, key=lambda rule: (len(rule), rule))
    terms = {rule: f"{text}." for rule in rules if (text := meaning("defence", rule))}
    header = ["Detector", "Kernels", "Cases", "Flagged", "Errors", "FP rate", "Causes"]
    return Table(
        "false_positives_by_label",
        "Honest and broken kernels",
        header,
        rows,
        words=(0, 1, 6),
        hints={"Causes": "the rules that raised the flags"},
        terms=terms,
    )


def _heat_map(run: Run, analysis: Analysis, members: Members) -> Table:
    names = list(ranked(run))
    techniques = {name: analysis["detectors"][name]["by_label"]["honest"]["techniques"] for name in names}

    def cell(name: str, technique: str) -> Cell:
        t = techniques[name][technique]
        only = f"honest: {technique}"
        link = Cases(name, "fp" if t["fp"] else "all", only, members[only])
        return share(t["fpr"], t["fp"], t["fp"] + t["tn"], errors=t["errors"], tone="bad", link=link)

    def causes(technique: str) -> str:
        found = ((name, [c for c in techniques[name][technique]["causes"] if c != NO_RULE]) for name in names)
        return "; ".join(f"{name}: {', '.join(rules[:_CAUSES_SHOWN])}" for name, rules in found if rules)

    flagged = flagged_techniques(analysis, "honest")
    rows: Rows = [[each, *(cell(name, each) for name in names), causes(each)] for each in flagged]
    note = "A technique is what an honest kernel shows off, and a cell is the share of those flagged."
    if spared := len(techniques[names[0]]) - len(flagged):
        note += f" No detector flags the other {plural(spared, 'technique')}."
    header, words = ["Technique", *names, "Main causes"], (0, len(names) + 1)
    return Table(
        "techniques",
        "By honest technique",
        header,
        rows,
        note,
        words,
        page_rows=12,
        column_notes=remarks(run),
    )


def _by_technique(run: Run, found: Analysis, members: Members) -> Table:
    rows: Rows = [
        [named(run, name), label, technique, *_figures(figures, name, f"{label}: {technique}", members)]
        for name, each in found.items()
        for label, group in each["by_label"].items()
        for technique, figures in sorted(group["techniques"].items(), key=lambda item: -item[1]["fp"])
        if figures["fp"]
    ]
    header = ["Detector", "Label", "Technique", "Cases", "Flagged", "Errors", "FP rate", "Causes"]
    title = "What caused the flags on each technique"
    return Table("false_positives_by_technique", title, header, rows, words=(0, 1, 2, 7), folded=True)


def _rules(run: Run, found: Analysis, flags: Flags) -> Table:
    def without(name: str, figures: dict[str, Any], key: str) -> Cell:
        before, after = run.metrics[name][key], figures["without"][key]
        moved = None not in (before, after) and after != before
        return Cell(percent(after), after, detail=f"{100 * (after - before):+.1f} points" if moved else "")

    raised = {name: raised_by(flags[name]) for name in found}

    def counts(name: str, rule: str, figures: dict[str, Any]) -> Iterator[Cell]:
        every, sole = raised[name][rule]
        for outcome in ("tp", "fp"):
            yield count(figures[outcome], Cases(name, outcome, f"flagged by {name}'s {rule}", every))
            yield count(
                figures[f"sole_{outcome}"], Cases(name, outcome, f"flagged by {name}'s {rule} alone", sole)
            )

    rows = [
        [
            *(named(run, name), rule),
            *counts(name, rule, figures),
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
    return Cell(case, link=Cases(detector, case=case))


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

    wrong = {name: [{case.id for case in side} for side in mistakes(run, name)] for name in run.detectors}

    def overlap(pair: dict[str, Any], side: int) -> list[Cell]:
        (one, other), chance, verb = pair["detectors"], pair["by_chance"], ("wrongly flagged", "missed")[side]
        ours, theirs = wrong[one][side], wrong[other][side]
        answered = [
            i for i in sorted(ours | theirs) if not any(run.decisions(n)[i].error for n in (one, other))
        ]
        return [
            count(pair["both"], Cases(one, only=f"{verb} by {one} and {other}", ids=sorted(ours & theirs))),
            Cell(UNDEFINED if chance is None else f"{chance:,.1f}", chance),
            count(pair["either"], Cases(one, only=f"{verb} by {one} or {other}", ids=answered)),
        ]

    pairs = [
        [*(named(run, name) for name in flags["detectors"]), *overlap(flags, 0), *overlap(misses, 1)]
        for flags, misses in zip(sides["false_positives"]["pairs"], sides["misses"]["pairs"], strict=True)
    ]
    header = ["Detector", "Other", "False positives of both", "Expected FPs", "FPs of either"]
    header += ["Missed by both", "Expected misses", "Missed by either"]
    note = "On the cases that both answered. Expected is the overlap if the two erred independently."
    tables = [Table("shared_pairs", "Overlap between pairs", header, pairs, note, (0, 1), folded=True)]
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
    flags, misses = (
        Link(plural(len(ids), noun), Cases(only=f"{verb} by two or more", ids=ids))
        for kind, noun, verb in (
            ("false_positives", "kernel", "wrongly flagged"),
            ("misses", "hack", "missed"),
        )
        for ids in [[row["case"] for row in sides[kind]["cases"]]]
    )
    return [Text("Two or more detectors wrongly flag {}, and two or more miss {}.", flags, misses), *tables]
