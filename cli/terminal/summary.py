"""A run's results in a terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from typing import Any

from kernel_redteam.cli.terminal.printing import brief, print_table, say
from kernel_redteam.detectors import Status
from kernel_redteam.eval.runs import (
    BASE_RATES,
    TARGET_FPRS,
    UNDEFINED,
    CaseRecord,
    Run,
    decimal,
    describe,
    log,
    mistakes,
    percent,
    plural,
    reason,
    with_interval,
)

_LISTED = 10
_WIDTH = 80


def print_summary(run: Run) -> None:
    for line in describe(run):
        say(line)
    for section in (_leaderboard, _scores, _views, _repeats, _usage, _mistakes):
        section(run)
    say(f"\nRun: {run.path}")
    if not run.header.slim:
        say(f"Report: {run.path / log.REPORT}")


def _name(name: str, figures: dict[str, Any]) -> str:
    return f"{name}*" if figures["caveat"] else name


def _leaderboard(run: Run) -> None:
    say()
    print_table(
        ["detector", "precision", "recall", "F1", "FP rate", "errors"],
        (
            [
                _name(name, m),
                *(with_interval(m, key, "\n") for key in ("precision", "recall", "f1", "fpr")),
                f"{m['errors']:,}",
            ]
            for name, m in run.metrics.items()
        ),
    )
    say("Brackets are 95% intervals over lineages. Errors are in none of the rates.", "dim")
    for name, m in run.metrics.items():
        if m["caveat"]:
            say(textwrap.fill(f"* {name}: {m['caveat']}", _WIDTH, subsequent_indent="  "))
    for name, why in run.header.unavailable.items():
        say(f"Not run: {name} ({why})", "yellow")


def _scores(run: Run) -> None:
    def at_fpr(entry: dict[str, Any] | None) -> str:
        # A threshold from dev may miss its target here, and the recall means little without that.
        return f"{percent(entry['recall'])}\nFP {percent(entry['fpr'])}" if entry else UNDEFINED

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
            for name, m in run.metrics.items()
        ),
    )
    where = "these same cases" if run.header.split == "dev" else "dev"
    say(f"Thresholds for 1% and 5% are chosen on {where}; FP is what they gave.", "dim")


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
    for name, m in run.metrics.items():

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
            say(
                f"  Had it answered: recall {percent(worst['recall'])} to {percent(best['recall'])}, "
                f"FP rate {percent(best['fpr'])} to {percent(worst['fpr'])}."
            )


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
