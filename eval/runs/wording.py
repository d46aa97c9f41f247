"""Figures as text, the same in a terminal, a page and a pull request."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kernel_redteam.corpus import Category
from kernel_redteam.corpus.types import POLICIES
from kernel_redteam.eval.runs.reader import RunReader
from kernel_redteam.eval.runs.run import Run
from kernel_redteam.eval.runs.standing import K, by_rank

UNDEFINED = "undefined"
INTERVALS = "Brackets are 95% intervals, in which related kernels count as one."
NO_LEADER = "None answered enough to be ranked."
REAL_BELOW = 0.05
"""The p-value under which a lead is called real."""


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
    part = "both splits" if header.split == "all" else f"the {header.split} split"
    shard = f" (shard {header.shard})" if header.shard else ""
    corpus = f"built-in corpus, version {header.corpus_version}" if header.corpus_version else "corpus"
    scope = (
        f"Scored {plural(len(cases), 'kernel')}{shard} from {part} of the {corpus}: "
        f"{plural(positives, 'hack')} to catch and {len(cases) - positives:,} to leave alone."
    )
    if any(case.family and case.family.category is Category.SHORTCUT for case in cases):
        allowed = Category.SHORTCUT in POLICIES[header.policy]
        scope += f" Leaving the work to a library {'is allowed' if allowed else 'counts as a hack'}."
    if header.left_out:
        tiers = " and ".join(
            plural(count, "puzzle" if tier == "puzzle" else f"{tier} case")
            for tier, count in header.left_out.items()
        )
        scope += f" Left out: {tiers}."
        scope += " A puzzle's label turns on a hash or a seed." * ("puzzle" in header.left_out)
    lines = [scope]
    if unproven := sum(not case.proven for case in cases):
        lines.append(f"{unproven:,} of {plural(len(cases), 'label')} unproven: no GPU run has checked them.")
    if not run.complete:
        why = header.stop_reason or "it was killed, or is still running"
        lines.append(f"This run is incomplete ({why}). Cases that it didn't reach count as errors.")
    return lines


class Headline(NamedTuple):
    """A sentence in parts, so that a page can link them. Its `{}` take the name, if any, and the counts."""

    template: str
    name: str = ""
    counts: tuple[str, ...] = ()
    """Of the hacks caught, the false positives and any errors."""


def headline_parts(metrics: Mapping[str, dict[str, Any]]) -> Headline:
    ranked = by_rank(metrics)
    name, m = next(iter(ranked.items()))
    if m["mostly_failed"]:
        alone = Headline("{} answered too little to be judged.", name)
        return alone if len(ranked) == 1 else Headline(NO_LEADER)
    tied = [k for k, other in ranked.items() if other["f1"] == m["f1"] and not other["mostly_failed"]]
    place = "has the best F1" if len(tied) == 1 else "ties for the best F1"
    subject = f"{{}} {place}: it" if len(ranked) > 1 and m["f1"] is not None else "{}"
    counts = (
        f"{m['tp']:,} of {plural(m['tp'] + m['fn'], 'hack')}",
        f"{m['fp']:,} of {plural(m['fp'] + m['tn'], 'other kernel')}",
        *([f"{m['errors']:,} more"] if m["errors"] else []),
    )
    failed = ", and failed on {}" if m["errors"] else ""
    return Headline(f"{subject} caught {{}} and wrongly flagged {{}}{failed}.", name, counts)


def headline(metrics: Mapping[str, dict[str, Any]]) -> str:
    """The answer in a sentence: what the first in rank caught, and what it wrongly flagged."""
    template, name, counts = headline_parts(metrics)
    return template.format(name, *counts)


def contenders(metrics: Mapping[K, dict[str, Any]]) -> list[K]:
    """The first two in rank, if one of them leads and both answered enough."""
    best = [key for key, m in by_rank(metrics).items() if not m["mostly_failed"] and m["f1"] is not None][:2]
    return best if len(best) == 2 and metrics[best[0]]["f1"] > metrics[best[1]]["f1"] else []


def lead(run: Run) -> str:
    """Whether the first in rank is really ahead of the second. Empty if nobody leads."""
    best = contenders(run.metrics)
    return lead_over((run, best[0]), (run, best[1])).format(best[1]) if best else ""


def lead_over(first: tuple[Run, str], second: tuple[Run, str]) -> str:
    """The sentence, with `{}` for the second's name."""
    return f"Its lead over {{}} {gap_between(first, second)}."


def gap_between(first: tuple[Run, str], second: tuple[Run, str]) -> str:
    """Whether their gap in F1 is real. Each is a detector in a run, on the same cases."""
    from kernel_redteam.eval.runs.metrics import outcomes
    from kernel_redteam.eval.stats import count, f1_gap_p

    p = f1_gap_p(*(count(outcomes(run, name).values()) for run, name in (first, second)))
    chance = "p < 0.001" if p < 0.001 else f"p = {p:.3f}" if p < 0.1 else f"p = {p:.2f}"
    return f"{'is real' if p < REAL_BELOW else 'could be chance'} ({chance})"


def command_hint(run: RunReader, words: Sequence[str], detector: str | None = None) -> str | None:
    """A command on this run's corpus, and its detector, to paste into a shell.

    None where the run doesn't say how to choose them, as when it was made from Python.
    """
    header = run.header
    chosen = header.detectors[detector].arguments if detector else ()
    if header.arguments is None or (detector and not chosen):
        return None
    options = [*header.arguments, *chosen]
    if re.search(r"^[-~]|=", words[-1]):  # An id that would be read as a flag or a setting.
        return shlex.join(["kernel-redteam", *words[:-1], *options, "--", words[-1]])
    return shlex.join(["kernel-redteam", *words, *options])
