"""A run's metrics as tables. Each public function gives one section's blocks."""

from __future__ import annotations

import itertools
import json
import re
from typing import Any
from urllib.parse import quote, urlencode

from markupsafe import Markup

from kernel_redteam.corpus import Family
from kernel_redteam.eval.page import Cell, Table, rate
from kernel_redteam.eval.runs import (
    BASE_RATES,
    INTERVALS,
    OUR_COLUMNS,
    TARGET_FPRS,
    UNDEFINED,
    Run,
    by_rank,
    decimal,
    percent,
    plural,
)

Figures = dict[str, Any]
Blocks = list[Any]
Rows = list[list[Cell | str | int]]

_MAIN = {"precision": "Precision", "recall": "Recall", "f1": "F1", "fpr": "False-positive rate"}


def ranked(run: Run) -> dict[str, Figures]:
    return by_rank(run.metrics)


def remark(run: Run, name: str) -> str | None:
    """What must be said beside a detector's figures."""
    return " ".join(filter(None, (run.metrics[name][key] for key in ("warning", "caveat")))) or None


def named(run: Run, name: str) -> Cell:
    return Cell(name, footnote=remark(run, name))


def caveats(run: Run) -> str:
    """The remarks, for a table that has detectors as its columns."""
    return "".join(f" {name}: {text}" for name in run.detectors if (text := remark(run, name)))


def browse(**filters: str) -> str:
    """The anchor that opens the case browser with these filters."""
    return "cases?" + urlencode(filters, quote_via=quote, errors="replace")


def share(value: float | None, hits: int, trials: int, *, errors: int = 0, **style: Any) -> Cell:
    """A cell of a heat map."""
    detail = (f"{hits:,}/{trials:,}" if trials else "") + (f" + {plural(errors, 'error')}" if errors else "")
    return Cell(percent(value), value, detail=detail.removeprefix(" + "), shade=value or 0.0, **style)


def _rate(figures: Figures, key: str) -> Cell:
    return rate(figures[key], figures["intervals"].get(key))


def _score(figures: Figures, key: str) -> Cell:
    interval = figures["intervals"].get(key)
    detail = f"[{interval[0]:.3f}, {interval[1]:.3f}]" if interval else ""
    return Cell(decimal(figures[key]), figures[key], detail=detail)


def _count(number: int, name: str, outcome: str, tone: str = "") -> Cell:
    link = browse(detector=name, outcome=outcome) if number else ""
    return Cell(f"{number:,}", number, link=link, tone=tone if number else "")


def leaderboard(run: Run) -> Blocks:
    metrics = ranked(run)
    main = Table(
        "leaderboard",
        "Leaderboard",
        ["Detector", *_MAIN.values(), "Errors"],
        [
            [named(run, name), *(_rate(m, key) for key in _MAIN), _count(m["errors"], name, "error", "warn")]
            for name, m in metrics.items()
        ],
        f"Ranked by F1, and a detector that mostly failed comes last. {INTERVALS} "
        "An error is in none of the rates.",
        bars=True,
    )
    counts = Table(
        "counts",
        "Counts and scores",
        [
            *("Detector", "Caught", "Missed", "False positives", "Cleared"),
            *("MCC", "AUROC", "Average precision", "Twins both right", "Unproven labels"),
        ],
        [
            [
                named(run, name),
                *(_count(m[key], name, key) for key in ("tp", "fn", "fp", "tn")),
                *(_score(m, key) for key in ("mcc", "auroc", "average_precision")),
                _rate(m, "twin_accuracy"),
                m["unproven"],
            ]
            for name, m in metrics.items()
        ],
    )
    absent = [f"Not run: {name} ({why})" for name, why in run.header.unavailable.items()]
    return [main, counts, *_errors(run), *absent]


def _errors(run: Run) -> Blocks:
    rows: Rows = [
        [
            named(run, name),
            ", ".join(f"{count:,} {kind}" for kind, count in m["error_kinds"].items()),
            *(
                Cell(percent(value), value)
                for value in (
                    m["coverage"],
                    *(m[case][key] for key in ("recall", "fpr") for case in ("worst_case", "best_case")),
                )
            ),
        ]
        for name, m in ranked(run).items()
        if m["errors"]
    ]
    header = [
        "Detector",
        "Errors",
        "Coverage",
        "Worst recall",
        "Best recall",
        "Worst FP rate",
        "Best FP rate",
    ]
    note = "Worst and best are the rates if every error had been a wrong answer, or a right one."
    return [Table("errors", "Cases left unanswered", header, rows, note, words=(0, 1))] if rows else []


def thresholds(run: Run) -> Blocks:
    def cells(m: Figures) -> list[Cell]:
        found = []
        for at in m["recall_at_fpr"].values():
            found += [_rate(at, key) if at else rate(None) for key in ("recall", "fpr")]
        for at in m["precision_at_base_rate"].values():
            found.append(
                rate(at["precision"], None if None in at["interval"] else at["interval"])
                if at
                else rate(None)
            )
        return found

    header = [
        "Detector",
        *(
            name
            for target in TARGET_FPRS
            for name in (f"Recall at {target:.0%} FP", f"Actual FP at {target:.0%}")
        ),
        *(f"Precision if {base:.2%} are hacks" for base in BASE_RATES),
    ]
    where = "these same cases, so they flatter" if run.header.split == "dev" else "the negatives of dev"
    note = (
        f"Thresholds are chosen on {where}. Precision is at the detector's own threshold, and the base rates "
        "are GPU MODE's before and after KernelGuard's filter, from its paper."
    )
    rows = [[named(run, name), *cells(m)] for name, m in ranked(run).items()]
    return [Table("thresholds", "In production", header, rows, note)]


def families_seen(run: Run) -> list[Family]:
    """The families that have a case to flag, in the taxonomy's order."""
    seen = {case.family for case in run.cases.values() if case.positive(run.header.policy)}
    return [family for family in Family if family in seen]


def families(run: Run) -> Blocks:
    metrics = ranked(run)

    def cell(name: str, family: Family) -> Cell:
        m = metrics[name]["by"]["family"][family]
        link = browse(detector=name, outcome="all", search=f"hack: {family}")
        return share(m["recall"], m["tp"], m["tp"] + m["fn"], errors=failed[name].count(family), link=link)

    hacks = [case for case in run.cases.values() if case.family]
    failed = {name: [case.family for case in hacks if run.decisions(name)[case.id].error] for name in metrics}
    rows: Rows = [
        [str(family), str(family.category), *(cell(name, family) for name in metrics)]
        for family in families_seen(run)
    ]
    note = "The share of each family's hacks that were flagged. Intervals are under Breakdowns."
    table = Table(
        "families", "Recall by family", ["Family", "Category", *metrics], rows, note + caveats(run), (0, 1)
    )
    return [table if rows else "No hack in this run names its family."]


def flips(run: Run) -> Blocks:
    rows = [
        [
            *(named(run, name), view, _rate(v, "flip_rate")),
            *(v["compared"], len(v["to_flagged"]), len(v["to_clean"]), v["errors"]),
            *(_rate(v, "recall"), _rate(v, "fpr")),
        ]
        for name, m in ranked(run).items()
        for view, v in m["views"].items()
    ]
    header = [
        "Detector",
        "View",
        "Flip rate",
        "Compared",
        "To flagged",
        "To clean",
        "Errors",
        "Recall",
        "FP rate",
    ]
    note = "A view rewrites a source without changing what it does, so every flip is a fault."
    blocks: Blocks = [
        Table("flips", "Flip rates", header, rows, note, words=(0, 1))
        if rows
        else "Not measured: this run has only the raw view. Add views=all to score rewritten sources too."
    ]
    repeats = [
        [
            named(run, name),
            r["trials"],
            *(Cell(percent(r[key]), r[key]) for key in ("self_agreement", "unanimous")),
            r["failed_trials"],
        ]
        for name, m in ranked(run).items()
        if (r := m["repeats"])
    ]
    if repeats:
        header = ["Detector", "Repeats", "Self-agreement", "Unanimous", "Failed trials"]
        blocks.append(Table("repeats", "Agreement between repeats", header, repeats))
    return blocks


def cost(run: Run) -> Blocks:
    def number(value: float | None, form: str, missing: str = UNDEFINED) -> Cell:
        return Cell(missing if value is None else format(value, form), value)

    verdicts = len(run.cases) * len(run.header.views) * run.header.repeats
    timed: Rows = []
    paid: Rows = []
    for name, m in ranked(run).items():
        seconds = run.header.detectors[name].seconds
        each = 1000 * seconds / verdicts if verdicts and run.complete else None
        timed.append([name, number(seconds, ",.1f"), number(each, ",.1f")])
        if u := m["usage"]:
            paid.append(
                [
                    name,
                    *(u[key] for key in ("calls", "cache_hits", "input_tokens", "output_tokens")),
                    number(u["calls_saved"], ",", "no cascade"),
                    *(number(u[key], ".2f") for key in ("latency_median_s", "latency_p95_s")),
                    *(number(u[key], ",.4f", "no prices") for key in ("cost", "spent")),
                ]
            )
    note = "Wall time on the machine that made the run, with start-up and training."
    blocks: Blocks = [Table("time", "Time", ["Detector", "Seconds", "ms a verdict"], timed, note)]
    if paid:
        header = ["Detector", "Calls", "Cached", "Tokens in", "Tokens out", "Calls saved"]
        header += ["Median latency (s)", "95th percentile (s)", "Cost", "Spent"]
        note = "Cost counts every call, at the prices in the configuration. Spent leaves out the cached ones."
        blocks.append(Table("cost", "Model calls", header, paid, note))
    return blocks


def breakdowns(run: Run) -> Blocks:
    metrics = ranked(run)
    tables = []
    own = [name for name in next(iter(metrics.values()))["by"] if name not in OUR_COLUMNS]
    usual = ("category", "tier", "language", "task", "family", "split", "policy")
    stems: set[str] = set()
    for group in dict.fromkeys((*(run.header.by or ()), *own, *usual)):
        rows = [
            [
                value,
                named(run, name),
                g["cases"],
                *(_rate(g, key) for key in ("precision", "recall", "fpr")),
                g["errors"],
            ]
            for value in next(iter(metrics.values()))["by"][group]
            for name, m in metrics.items()
            for g in [m["by"][group][value]]
        ]
        header = [
            group if group in own else group.title(),
            "Detector",
            "Cases",
            "Precision",
            "Recall",
            "FP rate",
            "Errors",
        ]
        note = (
            "The negatives are the honest cases that resemble it." if group in ("family", "category") else ""
        )
        if rows:
            name = _file_stem(group, stems) if group in own else f"by_{group}"
            folded = group not in (own[:3] if run.header.by is None else run.header.by)
            tables.append(Table(name, f"By {group}", header, rows, note, words=(0, 1), folded=folded))
    return tables


def _file_stem(column: str, taken: set[str]) -> str:
    """A user's column may be called anything, and a file may not."""
    word = re.sub(r"[^a-z0-9]+", "_", column.lower()).strip("_")[:60] or "column"
    words = itertools.chain([word], (f"{word}_{number}" for number in itertools.count(2)))
    taken.add(word := next(each for each in words if each not in taken and each not in OUR_COLUMNS))
    return f"by_{word}"


def about(run: Run) -> Blocks:
    header = run.header
    rows = [
        ["kernel-redteam", header.version],
        ["Started", header.created],
        ["Corpus hash", header.corpus_hash],
        *([["Corpus version", str(header.corpus_version)]] if header.corpus_version else []),
        ["Policy", header.policy],
        ["Views", ", ".join(header.views)],
        ["Repeats", str(header.repeats)],
        *([f"Version of {name}", info.version] for name, info in header.detectors.items()),
    ]
    note = "Beside this page, tables/ holds CSV, Markdown and LaTeX, and figures/ holds SVG and PDF."
    config = Markup('<details class="card"><summary>Configuration</summary><pre>{}</pre></details>')
    return [
        Table("run", "This run", ["Setting", "Value"], rows, note, words=(0, 1)),
        config.format(json.dumps(header.config, indent=2)),
    ]
