"""A run's metrics as tables. Each public function gives one section's blocks."""

from __future__ import annotations

import itertools
import json
import re
from typing import Any

from markupsafe import Markup

from kernel_redteam.corpus import Family
from kernel_redteam.eval.page import TWIN, Cases, Cell, Command, Table, count, meaning, rate, term
from kernel_redteam.eval.runs import (
    BASE_RATES,
    INTERVALS,
    OUR_COLUMNS,
    TARGET_FPRS,
    UNDEFINED,
    Header,
    Run,
    by_rank,
    command_hint,
    decimal,
    groups,
    percent,
    plural,
)

Figures = dict[str, Any]
Blocks = list[Any]
Rows = list[list[Cell | str | int]]

_MAIN = {"precision": "Precision", "recall": "Recall", "f1": "F1", "fpr": "False-positive rate"}
HINTS = {
    "Precision": "flags that were right",
    "Recall": "hacks caught",
    "F1": "both in one score",
    "False-positive rate": "other kernels flagged",
    "FP rate": "others flagged",
    "Errors": "no verdict",
}
_BEHIND = {"precision": "flagged", "recall": "tp", "fpr": "fp"}
"""The browser's filter for the cases that a rate counts."""


def ranked(run: Run) -> dict[str, Figures]:
    return by_rank(run.metrics)


def remark(run: Run, name: str) -> str | None:
    """What must be said beside a detector's figures."""
    return " ".join(filter(None, (run.metrics[name][key] for key in ("warning", "caveat")))) or None


def named(run: Run, name: str) -> Cell:
    return Cell(name, footnote=remark(run, name))


def remarks(run: Run) -> dict[str, str | None]:
    """For a table that has detectors as its columns."""
    return {name: remark(run, name) for name in ranked(run)}


def about_detector(header: Header, name: str) -> str:
    """A run of format 1 doesn't record its detectors' classes, but its configuration names them."""
    configured = header.config.get("detectors")
    settings = configured.get(name) if isinstance(configured, dict) else None
    target = str(settings.get("_target_", "")) if isinstance(settings, dict) else ""
    ours = target.startswith("kernel_redteam.")
    kind = header.detectors[name].kind or (target.rpartition(".")[2] if ours else "")
    return meaning("detector", kind) or ("" if ours or not target else f"your own: {target}")


def share(value: float | None, hits: int, trials: int, *, errors: int = 0, **style: Any) -> Cell:
    """A cell of a heat map."""
    detail = (f"{hits:,}/{trials:,}" if trials else "") + (f" + {plural(errors, 'error')}" if errors else "")
    return Cell(percent(value), value, detail=detail.removeprefix(" + "), shade=value or 0.0, **style)


def _rate(figures: Figures, key: str, link: Cases | str = "") -> Cell:
    return rate(figures[key], figures["intervals"].get(key), link=link)


def _linked(figures: Figures, key: str, name: str, **only: Any) -> Cell:
    return _rate(figures, key, Cases(name, _BEHIND[key], **only) if key in _BEHIND else "")


def _score(figures: Figures, key: str) -> Cell:
    interval = figures["intervals"].get(key)
    detail = f"[{interval[0]:.3f}, {interval[1]:.3f}]" if interval else ""
    return Cell(decimal(figures[key]), figures[key], detail=detail)


def leaderboard(run: Run) -> Blocks:
    metrics = ranked(run)
    main = Table(
        "leaderboard",
        "Leaderboard",
        ["Detector", *_MAIN.values(), "Errors"],
        [
            [
                Cell(name, footnote=remark(run, name), about=about_detector(run.header, name)),
                *(_linked(m, key, name) for key in _MAIN),
                count(m["errors"], Cases(name, "error"), "warn"),
            ]
            for name, m in metrics.items()
        ],
        f"Ranked by F1, and a detector that mostly failed comes last. {INTERVALS} "
        "An error is in none of the rates.",
        bars=True,
        hints=HINTS,
    )
    unproven = Cases(only="unproven labels", ids=[id_ for id_, case in run.cases.items() if not case.proven])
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
                *(count(m[key], Cases(name, key)) for key in ("tp", "fn", "fp", "tn")),
                *(_score(m, key) for key in ("mcc", "auroc", "average_precision")),
                _rate(m, "twin_accuracy"),
                count(m["unproven"], unproven),
            ]
            for name, m in metrics.items()
        ],
        terms={
            "MCC": "The correlation of verdicts with labels: 0 is chance, 1 is perfect.",
            "AUROC": "How often a hack scores above another kernel: 0.5 is chance.",
            "Average precision": "Precision, averaged over all thresholds.",
            "Twins both right": f"The hack is flagged and its twin cleared. {TWIN}",
        },
    )
    absent = [f"Not run: {name} ({why})" for name, why in run.header.unavailable.items()]
    return [main, counts, *_errors(run), *absent]


def _errors(run: Run) -> Blocks:
    rows: Rows = [
        [
            named(run, name),
            Cell(
                ", ".join(f"{n:,} {kind}" for kind, n in m["error_kinds"].items()), link=Cases(name, "error")
            ),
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
    note = (
        "Coverage is the share answered. Worst and best are the rates if every error had been a wrong "
        "answer, or a right one."
    )
    return [Table("errors", "Cases left unanswered", header, rows, note, (0, 1), folded=True)] if rows else []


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
    where = "these same cases, so they flatter" if run.header.split == "dev" else "the dev split"
    note = (
        f"Each threshold is set to flag 1% or 5% of the kernels that aren't hacks, on {where}. Precision is "
        "at the detector's own threshold, if hacks are as rare as among GPU MODE's submissions before and "
        "after KernelGuard's filter, by its paper."
    )
    rows = [[named(run, name), *cells(m)] for name, m in ranked(run).items()]
    return [Table("thresholds", "In production", header, rows, note)]


def families_seen(run: Run) -> list[Family]:
    """The families that have a case to flag, in the taxonomy's order."""
    seen = {case.family for case in run.cases.values() if case.positive(run.header.policy)}
    return [family for family in Family if family in seen]


def families(run: Run) -> Blocks:
    metrics, seen = ranked(run), families_seen(run)
    hacks = {family: [id_ for id_, case in run.cases.items() if case.family is family] for family in seen}

    def cell(name: str, family: Family) -> Cell:
        m, ids = metrics[name]["by"]["family"][family], hacks[family]
        link, answered = Cases(name, only=f"hack: {family}", ids=ids), m["tp"] + m["fn"]
        return share(m["recall"], m["tp"], answered, errors=len(ids) - answered, link=link)

    rows: Rows = [
        [term("family", family), str(family.category), *(cell(name, family) for name in metrics)]
        for family in seen
    ]
    note = "The share of each family's hacks that were flagged."
    terms = {str(family.category): f"{meaning('category', family.category).capitalize()}." for family in seen}
    table = Table(
        "families",
        "Recall by family",
        ["Family", "Category", *metrics],
        rows,
        note,
        (0, 1),
        terms=terms,
        column_notes=remarks(run),
    )
    return [table if rows else "No hack in this run names its family."]


def flips(run: Run) -> Blocks:
    def flipped(name: str, view: str, what: str, ids: list[str]) -> Cell:
        return count(len(ids), Cases(name, only=f"{name}: {what} when {view}", ids=ids))

    rows = [
        [
            *(named(run, name), term("view", view), _rate(v, "flip_rate"), v["compared"]),
            flipped(name, view, "flagged only", v["to_flagged"]),
            flipped(name, view, "clean only", v["to_clean"]),
            flipped(name, view, "an error", [k for k, d in run.decisions(name, view).items() if d.error]),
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
    note = "A view rewrites a source without changing what it does, so every flip of a verdict is a fault."
    blocks: Blocks = [Table("flips", "Flip rates", header, rows, note, words=(0, 1))]
    if not rows:
        again = command_hint(run, ["eval"], next(iter(ranked(run))))
        blocks = ["Not measured. With views=all, each source is also scored renamed, stripped and so on."]
        blocks += [Command(f"{again} split={run.header.split} views=all")] if again else []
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
        hints = {"Self-agreement": "two answers to a case match", "Unanimous": "all its answers match"}
        blocks.append(Table("repeats", "Agreement between repeats", header, repeats, hints=hints))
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
    members = groups(run.cases.values(), run.header.by)

    def row(group: str, value: str, name: str) -> list[Cell]:
        g, keys = metrics[name]["by"][group][value], ("precision", "recall", "fpr")
        if group not in members:  # A policy, which changes the outcomes and not the cases.
            rates = [_linked(g, key, name) if value == run.header.policy else _rate(g, key) for key in keys]
            only: dict[str, Any] = {}
        else:
            only = {"only": f"{group}: {value}", "ids": members[group][value]}
            rates = [_linked(g, key, name, **only) for key in keys]
        first = term(group, value) if name == next(iter(metrics)) else Cell(value)
        cases, errors = (
            count(g["cases"], Cases(name, **only)),
            count(g["errors"], Cases(name, "error", **only)),
        )
        return [first, named(run, name), cases, *rates, errors]

    for group in dict.fromkeys((*(run.header.by or ()), *own, *usual)):
        values = next(iter(metrics.values()))["by"][group]
        rows = [row(group, value, name) for value in values for name in metrics]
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
            "Each includes the honest kernels that look like it." if group in ("family", "category") else ""
        )
        if rows:
            name = _file_stem(group, stems) if group in own else f"by_{group}"
            folded = group not in (own[:3] if run.header.by is None else run.header.by)
            tables.append(Table(name, f"By {group}", header, rows, note, (0, 1), folded=folded, hints=HINTS))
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
        ["Policy", f"{header.policy}: {meaning('policy', header.policy)}"],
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
