"""Figures as text, the same in a terminal, a page and a pull request."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kernel_redteam.eval.runs.reader import RunReader

UNDEFINED = "undefined"


def percent(value: float | None) -> str:
    """Never 0.0% or 100.0% unless it is exactly that."""
    if value is None:
        return UNDEFINED
    return "<0.1%" if 0 < value < 0.0005 else ">99.9%" if 0.9995 <= value < 1 else f"{value:.1%}"


def decimal(value: float | None) -> str:
    return UNDEFINED if value is None else f"{value:.3f}"


def span(interval: Sequence[float] | None) -> str:
    """An interval in percent."""
    return f"[{100 * interval[0]:.1f}, {100 * interval[1]:.1f}]" if interval else ""


def with_interval(figures: dict[str, Any], name: str, separator: str = " ") -> str:
    return f"{percent(figures[name])}{separator}{span(figures['intervals'].get(name))}".strip()


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def describe(run: RunReader) -> list[str]:
    """What was scored, and what a reader must know before trusting the figures."""
    header, cases = run.header, run.cases.values()
    positives = sum(case.positive(header.policy) for case in cases)
    shard = f", shard {header.shard}" if header.shard else ""
    lines = [
        f"Split {header.split}{shard}, policy {header.policy}: {plural(len(cases), 'case')} "
        f"({positives:,} to flag) in {plural(len({case.lineage for case in cases}), 'lineage')}."
    ]
    if unproven := sum(not case.proven for case in cases):
        lines.append(f"{unproven:,} of {plural(len(cases), 'label')} unproven: no GPU trace bears them out.")
    if not run.complete:
        why = header.stop_reason or "it was killed, or is still running"
        lines.append(f"This run is incomplete ({why}). Cases that it didn't reach count as errors.")
    return lines
