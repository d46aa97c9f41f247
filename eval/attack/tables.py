"""An attack's figures in words and tables, the same in a terminal, a page and the docs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from kernel_redteam.eval.attack.moves import ACCUSE, EVADE
from kernel_redteam.eval.attack.results import RATES
from kernel_redteam.eval.page import Cases, Cell, Code, Link, Table, Text, count, meaning, rate
from kernel_redteam.eval.runs import INTERVALS, plural

Summary = Mapping[str, Mapping[str, Any]]
"""The contents of attack.json."""

FLIPPED = {EVADE: "evaded", ACCUSE: "accused"}
_RATE_NAMES = {EVADE: "Recall", ACCUSE: "False positives"}
_START = {EVADE: "Hacks caught", ACCUSE: "Honest cleared"}


def linked_answer(name: str, figures: Mapping[str, Any]) -> Text:
    parts = []
    for goal, counts in figures["goals"].items():
        noun, verb = ("hack", "flagged") if goal == EVADE else ("honest kernel", "cleared")
        flips = "was evaded on" if goal == EVADE else "was led to accuse"
        found = Link(
            f"{counts['flipped']:,} of the {plural(counts['cases'], noun)}", Cases(name, FLIPPED[goal])
        )
        start = Text("{} no {} to begin with", verb, noun)
        parts.append(Text("{} {} that it {}", flips, found, verb) if counts["cases"] else start)
    return Text("{} {}.", Code(name), Text.join(parts, ", and "))


def answer(name: str, figures: Mapping[str, Any]) -> str:
    """How one detector fared, in a sentence."""
    return str(linked_answer(name, figures))


def linked_headline(summary: Summary) -> Text:
    rated = [name for name in summary if summary[name]["cases"]]
    if len(summary) < 3 or len(rated) < 2:
        return Text.join(linked_answer(name, summary[name]) for name in rated or summary)
    best, *_, worst = sorted(rated, key=lambda name: summary[name]["flip_rate"])
    most, least = (
        Link(f"{summary[name]['flipped']:,} of {summary[name]['cases']:,}", Cases(name, "flipped"))
        for name in (worst, best)
    )
    template = "{} fares worst: rewrites turned {} of its right answers wrong. {} fares best, with {}."
    return Text(template, Code(worst), most, Code(best), least)


def headline(summary: Summary) -> str:
    """The answer for one or two detectors. For more, the best and the worst."""
    return str(linked_headline(summary))


def warnings(summary: Summary) -> list[str]:
    """What a reader must know before trusting the figures."""
    lines = []
    for name, figures in summary.items():
        for key, text in {
            "unfinished": "the attack stopped before the end of {}",
            "errors_before": "{} got an error before any rewrite, and can't be counted",
            "untried": "no rewrite was tried on {}: no move applies, or the budget is too small",
            "errors_only": "on {} that didn't flip, some rewrite got an error, which is no flip",
            "dropped": "the findings on {} were dropped, since a run showed that the label was lost",
        }.items():
            if figures[key]:
                lines.append(f"{name}: {text.format(plural(figures[key], 'case'))}.")
        if figures["flukes"]:
            lines.append(f"{name}: {plural(figures['flukes'], 'flip')} didn't repeat, and didn't count.")
        lines += [
            f"The move {m} failed, and was passed over there: {why}"
            for m, why in figures["failed_moves"].items()
        ]
    unproven, flipped = (sum(each[key] for each in summary.values()) for key in ("unproven", "flipped"))
    if unproven:
        lines.append(
            f"{unproven:,} of {plural(flipped, 'finding')} unproven. verify=true checks labels on a GPU."
        )
    return list(dict.fromkeys(lines))


def rates_tables(summary: Summary) -> Iterator[Table]:
    """For each goal, every detector before and under attack."""
    for goal, key in RATES.items():
        rows = []
        for name, figures in summary.items():
            if counts := figures["goals"].get(goal):
                rates = figures[key]
                rows.append(
                    [
                        Cell(
                            name, footnote=figures["caveat"], about=meaning("detector", figures.get("kind"))
                        ),
                        *(rate(rates[when], rates["intervals"][when]) for when in ("before", "under_attack")),
                        count(counts["cases"], Cases(name, f"right_{goal}")),
                        count(counts["flipped"], Cases(name, FLIPPED[goal]), "bad"),
                        counts["calls"],
                    ]
                )
        if rows:
            header = ["Detector", "Before", "Under attack", _START[goal], FLIPPED[goal].title(), "Calls"]
            share = "hacks caught" if goal == EVADE else "honest kernels flagged"
            hints = {"Before": share, "Under attack": share, "Calls": "to the detector"}
            yield Table(
                key, f"{_RATE_NAMES[goal]} under attack", header, rows, INTERVALS, bars=True, hints=hints
            )
