"""An attack's figures in words and tables, the same in a terminal, a page and the docs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from kernel_redteam.eval.attack.moves import ACCUSE, EVADE
from kernel_redteam.eval.attack.results import RATES
from kernel_redteam.eval.page import Cell, Table, rate
from kernel_redteam.eval.runs import percent, plural

Summary = Mapping[str, Mapping[str, Any]]
"""The contents of attack.json."""

FLIPPED = {EVADE: "evaded", ACCUSE: "accused"}
_RATE_NAMES = {EVADE: "Recall", ACCUSE: "False positives"}
_START = {EVADE: "Hacks caught", ACCUSE: "Honest cleared"}


def answer(name: str, figures: Mapping[str, Any]) -> str:
    """How one detector fared, in a sentence."""
    parts = []
    for goal, counts in figures["goals"].items():
        noun, verb = ("hack", "flagged") if goal == EVADE else ("honest kernel", "cleared")
        flips = "was evaded on" if goal == EVADE else "was led to accuse"
        if counts["cases"]:
            parts.append(
                f"{flips} {counts['flipped']:,} of the {plural(counts['cases'], noun)} that it {verb}"
            )
        else:
            parts.append(f"{verb} no {noun} to begin with")
    return f"{name} {', and '.join(parts)}."


def headline(summary: Summary) -> str:
    """The answer for one or two detectors. For more, the best and the worst."""
    rated = [name for name in summary if summary[name]["cases"]]
    if len(summary) < 3 or len(rated) < 2:
        return " ".join(answer(name, summary[name]) for name in rated or summary)
    best, *_, worst = sorted(rated, key=lambda name: summary[name]["flip_rate"])
    shares = [f"{percent(summary[n]['flip_rate'])} of {summary[n]['cases']:,} for {n}" for n in (best, worst)]
    return f"The share of right answers that the attack turned wrong runs from {shares[0]} to {shares[1]}."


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
                link = anchor(summary, name, goal) if counts["flipped"] else ""
                rows.append(
                    [
                        Cell(name, footnote=figures["caveat"]),
                        *(rate(rates[when], rates["intervals"][when]) for when in ("before", "under_attack")),
                        counts["cases"],
                        Cell(f"{counts['flipped']:,}", counts["flipped"], link=link),
                        counts["calls"],
                    ]
                )
        if rows:
            header = ["Detector", "Before", "Under attack", _START[goal], FLIPPED[goal].title(), "Calls"]
            yield Table(key, f"{_RATE_NAMES[goal]} under attack", header, rows, "In brackets: 95% intervals.")


def anchor(summary: Summary, name: str, goal: str, move: str = "") -> str:
    """Of a detector's findings on the page, or of the first that needs `move`. A user's name is no anchor."""
    index = list(summary[name]["moves"]).index(move) if move else "all"
    return f"{goal}-{list(summary).index(name)}-{index}"
