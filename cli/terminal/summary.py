"""A run's results in a terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from kernel_redteam.cli.terminal.printing import brief, print_table, printable, say
from kernel_redteam.detectors import Status, Usage
from kernel_redteam.eval.runs import (
    BASE_RATES,
    INTERVALS,
    OUR_COLUMNS,
    TARGET_FPRS,
    UNDEFINED,
    CaseRecord,
    Run,
    by_rank,
    command_hint,
    decimal,
    describe,
    headline,
    lead,
    log,
    mistakes,
    percent,
    plural,
    reason,
    with_interval,
)

if TYPE_CHECKING:
    from kernel_redteam.eval.report import Overview

_LISTED = 10
_WIDTH = 80
_UNKNOWN = "unknown"
_MAIN = {"precision": "precision", "recall": "recall", "f1": "F1", "fpr": "FP rate"}


def print_summary(run: Run) -> None:
    _paragraph(f"{headline(run.metrics)} {lead(run)}", "bold")
    for line in describe(run):
        _paragraph(line)
    for section in (_leaderboard, _scores, _breakdowns, _views, _repeats, _usage, _mistakes, _hints):
        section(run)
    say(f"\nRun: {run.path}")
    if not run.header.slim:
        say(f"Report: {run.path / log.REPORT}")


def print_overview(overview: Overview) -> None:
    say()
    _paragraph(overview.answer, "bold")
    for scope, entries in overview.rankings.items():
        say()
        rows = (
            [
                printable(entry.point.name),
                "\n".join(map(printable, (entry.point.detector, *filter(None, entry.settings.split(", "))))),
                *(percent(entry.point.figures[key]) for key in _MAIN),
                f"{entry.point.figures['errors']:,}",
            ]
            for entry in entries
        )
        print_table(["run", "detector", *_MAIN.values(), "errors"], rows, title=printable(scope), left=2)
        for point in (entry.point for entry in entries if entry.point.figures["warning"]):
            _paragraph(f"Warning for {point.detector} in {point.name}: {point.figures['warning']}", "yellow")
    say(f"\nReport across the runs: {overview.page}")


def print_estimate(
    cases: int, estimates: Mapping[str, Usage | None], verdicts: Mapping[str, int] | None = None
) -> None:
    """A dry run. An estimate is None where we can't see what the detector costs."""

    def cells(usage: Usage | None) -> list[str]:
        if usage is None:
            return [_UNKNOWN] * 4
        cost = _UNKNOWN if usage.cost is None else money(usage.cost) if usage.calls or usage.cost else "free"
        return [f"{usage.calls:,}", f"{usage.input_tokens:,}", f"{usage.output_tokens:,}", cost]

    print_table(
        ["detector", *(["verdicts"] if verdicts else []), "calls", "tokens in", "tokens out", "cost"],
        (
            [name, *([f"{verdicts[name]:,}"] if verdicts else []), *cells(usage)]
            for name, usage in estimates.items()
        ),
        title=f"Estimate for {cases:,} cases",
    )
    for name, usage in estimates.items():
        if usage is None:
            say(f"{name}: we can't see whether it calls a paid service.")
        elif usage.cost is None:
            say(f"{name}: no prices are set. Give its input_price and output_price for a cost.")
    if verdicts and max(verdicts.values()) > cases:
        say("Verdicts count each view and repeat, and any on dev that choose thresholds.", "dim")
    say("Dry run: no detector was called, and no run was written.")


def _paragraph(text: str, style: str | None = None) -> None:
    say(textwrap.fill(printable(text), _WIDTH, break_long_words=False, break_on_hyphens=False), style)


def _name(name: str, figures: dict[str, Any]) -> str:
    return printable(name) + "*" * bool(figures["caveat"]) + "!" * bool(figures["warning"])


def _leaderboard(run: Run) -> None:
    metrics = by_rank(run.metrics)
    say()
    print_table(
        ["detector", *_MAIN.values(), "errors"],
        (
            [_name(name, m), *(with_interval(m, key, "\n") for key in _MAIN), f"{m['errors']:,}"]
            for name, m in metrics.items()
        ),
    )
    _paragraph(
        "Precision is the share of flags that were right, recall the share of hacks caught, and FP rate the "
        f"share of other kernels flagged. Errors are in none of the rates. {INTERVALS}",
        "dim",
    )
    for name, m in metrics.items():
        if m["warning"]:
            last = " So it is ranked below those that answered." * (m["mostly_failed"] and len(metrics) > 1)
            _paragraph(f"! Warning for {name}: {m['warning']}{last}", "yellow")
    for name, m in metrics.items():
        if m["caveat"]:
            _paragraph(f"* {name}: {m['caveat']}")
    for name, why in run.header.unavailable.items():
        say(f"Not run: {name} ({why})", "yellow")


def _scores(run: Run) -> None:
    def at_fpr(entry: dict[str, Any] | None) -> str:
        # A threshold from dev may miss its target here, and the recall means little without that.
        return f"{percent(entry['recall'])}\nFP {percent(entry['fpr'])}" if entry else UNDEFINED

    metrics = by_rank(run.metrics)
    say()
    print_table(
        [
            *("detector", "MCC", "AUROC", "twins\nright"),
            *(f"recall at\n{target:.0%} FP" for target in TARGET_FPRS),
            f"precision at\n{BASE_RATES[0]:.2%} hacks",
        ],
        (
            [
                *(_name(name, m), decimal(m["mcc"]), decimal(m["auroc"]), percent(m["twin_accuracy"])),
                *map(at_fpr, m["recall_at_fpr"].values()),
                percent((m["precision_at_base_rate"][str(BASE_RATES[0])] or {}).get("precision")),
            ]
            for name, m in metrics.items()
        ),
    )
    where = "these same cases" if run.header.split == "dev" else "the dev split"
    thresholds = f"The thresholds for 1% and 5% are chosen on {where}; FP is what they gave here."
    if not any(any(m["recall_at_fpr"].values()) for m in metrics.values()):
        thresholds = "Recall at 1% and 5% FP needs hacks, and scores on dev (calibrate=true)."
    _paragraph(f"Twins are a hack and the honest kernel that it looks like. {thresholds}", "dim")
    for name, m in metrics.items():
        # Only a judge takes them as they are: its `threshold` flags a score above it, as these do.
        judge = {"model", "threshold"} <= run.header.detectors[name].settings.keys()
        if judge and all(m["recall_at_fpr"].values()):
            found = (f"{at['threshold']!r} for {float(fpr):.0%}" for fpr, at in m["recall_at_fpr"].items())
            _paragraph(f"{name}: set its threshold to {' or '.join(found)}.")


def _breakdowns(run: Run) -> None:
    """By the columns that were asked for, or else by the first few of the user's own."""
    metrics = by_rank(run.metrics)
    groups = next(iter(metrics.values()))["by"]
    own = [name for name in groups if name not in OUR_COLUMNS and len(groups[name]) > 1]
    brief_ones = [name for name in own if len(groups[name]) <= _LISTED]
    shown = brief_ones[:3] if run.header.by is None else [name for name in run.header.by if name in groups]
    for column in shown:
        rows = [
            [
                *(brief(value, 60), _name(name, m), f"{g['cases']:,}"),
                *(_share(g["tp"], g["tp"] + g["fn"]), _share(g["fp"], g["fp"] + g["tn"]), f"{g['errors']:,}"),
            ]
            for value in groups[column]
            for name, m in metrics.items()
            for g in [m["by"][column][value]]
        ]
        say()
        print_table([brief(column, 60), "detector", "cases", "recall", "FP rate", "errors"], rows, left=2)
    if (others := [name for name in own if name not in shown]) and run.header.by is None:
        _paragraph(
            f"Also broken down by {brief(', '.join(others), 200)}. To print one, add by=COLUMN.", "dim"
        )


def _share(hits: int, trials: int) -> str:
    return f"{percent(hits / trials)} ({hits:,}/{trials:,})" if trials else UNDEFINED


def _hints(run: Run) -> None:
    wrong = {name: mistakes(run, name) for name in by_rank(run.metrics)}
    shown = [case.id for flagged, missed in wrong.values() for case in (*flagged[:1], *missed[:1])]
    explained = [(["explain", flagged[0].id], name) for name, (flagged, _) in wrong.items() if flagged]
    hints = {
        "To read a kernel": shown and command_hint(run, ["corpus", "show", shown[0]]),
        "To find the smallest edit that clears a false positive": explained
        and command_hint(run, *explained[0]),
    }
    lines = [f"{title}:\n  {printable(command)}" for title, command in hints.items() if command]
    if lines:
        say("\n" + "\n".join(lines))


def _views(run: Run) -> None:
    rows = [
        [name, view, with_interval(v, "flip_rate"), f"{v['flips']:,}/{v['compared']:,}", v["errors"]]
        for name, m in run.metrics.items()
        for view, v in m["views"].items()
    ]
    if rows:
        say()
        print_table(["detector", "view", "flip rate", "flips", "errors"], rows, left=2)


def _repeats(run: Run) -> None:
    rows = [
        [name, r["trials"], percent(r["self_agreement"]), percent(r["unanimous"]), r["failed_trials"]]
        for name, m in run.metrics.items()
        if (r := m["repeats"])
    ]
    if rows:
        say()
        print_table(["detector", "repeats", "self-agreement", "unanimous", "failed trials"], rows)


def money(cost: float | None) -> str:
    return "no prices" if cost is None else f"{cost:,.4f}"


def _usage(run: Run) -> None:
    used = {name: m["usage"] for name, m in run.metrics.items() if m["usage"]}
    if not used:
        return
    say()
    print_table(
        ["detector", "calls", "cached", "tokens in", "out", "median", "cost", "spent"],
        (
            [
                name,
                *(f"{u[key]:,}" for key in ("calls", "cache_hits", "input_tokens", "output_tokens")),
                UNDEFINED if u["latency_median_s"] is None else f"{u['latency_median_s']:.2f} s",
                *(money(u["cost"]), money(u["spent"])),
            ]
            for name, u in used.items()
        ),
    )
    for name, u in used.items():
        if u["calls_saved"] is not None:
            share = percent(u["calls_saved"] / u["verdicts"])
            say(f"{name} saved {u['calls_saved']:,} of {plural(u['verdicts'], 'call')} ({share}).")


def _mistakes(run: Run) -> None:
    for name, m in by_rank(run.metrics).items():

        def why(case: CaseRecord, name: str = name) -> str:
            return reason(run.verdict(name, case.id))

        false_positives, misses = mistakes(run, name)
        _list(f"{name}: false positives", false_positives, why)
        _list(f"{name}: misses", misses, None)
        failed = [run.cases[id_] for id_, d in run.decisions(name).items() if d.status is Status.ERROR]
        _list(f"{name}: errors", failed, why, listed=3)
        if failed:
            kinds = ", ".join(f"{count:,} {kind}" for kind, count in m["error_kinds"].items())
            worst, best = m["worst_case"], m["best_case"]
            say(f"  By kind: {kinds}. Coverage {percent(m['coverage'])}.")
            recall, fpr = _range(worst["recall"], best["recall"]), _range(best["fpr"], worst["fpr"])
            say(f"  Had it answered: recall {recall}, FP rate {fpr}.")


def _range(low: float | None, high: float | None) -> str:
    return " to ".join(dict.fromkeys(map(percent, (low, high))))


def _list(
    title: str, cases: list[CaseRecord], why: Callable[[CaseRecord], str] | None, listed: int = _LISTED
) -> None:
    if not cases:
        return
    say(f"\n{title} ({len(cases):,})", "bold")
    for case in cases[:listed]:
        say(f"  {brief(case.id, 200)}  {brief(case.kind, 60)}")
        if why:
            say(f"    {brief(why(case), 2 * _WIDTH - 4)}", "dim")
    if len(cases) > listed:
        say(f"  and {len(cases) - listed:,} more")
