"""`kernel-redteam explain`."""

from __future__ import annotations

import difflib
import itertools
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from omegaconf import DictConfig

from kernel_redteam.cli.config import build_corpus, build_detectors, run_job, split_words
from kernel_redteam.cli.terminal import brief, fail, say, verdict_redactor
from kernel_redteam.detectors import Status
from kernel_redteam.eval.explain import shrink
from kernel_redteam.eval.runs import CaseRecord, plural, reason

if TYPE_CHECKING:
    from kernel_redteam.corpus import Case
    from kernel_redteam.eval.explain import Explanation

_LISTED = 12
_LINES = 60
_COLOURS = {"+": "green", "-": "red", "@": "dim"}


def run(words: list[str]) -> int:
    ids, rest = split_words(words)
    return run_job("explain", rest, partial(_job, ids))


def _job(ids: list[str], cfg: DictConfig) -> int:
    from kernel_redteam.eval.explain import explain
    from kernel_redteam.eval.scoring import Contestant, Settings

    if len(ids) != 1:
        raise ValueError("name one case: kernel-redteam explain CASE [detectors=[NAME]]")
    corpus, settings, code = build_corpus(cfg), Settings(policy=cfg.policy), 0
    case = corpus[ids[0]]
    say(f"Case {_named(case)}", "bold")
    detectors, redacted = build_detectors(cfg), verdict_redactor(cfg)
    for name, detector in detectors.items():
        found = explain(case, corpus, Contestant(name, detector, corpus, settings), cfg.budget)
        found.verdict, found.after = redacted(found.verdict), found.after and redacted(found.after)
        if found.verdict.status is Status.ERROR:
            code = fail(f"{name} gave no answer for {case.id} ({reason(found.verdict)})")
        else:
            _print(name, found, settings.positive(case))
    return code


def _named(case: Case) -> str:
    return f"{brief(case.id, 200)} ({brief(CaseRecord.of(case).kind, 80)})"


def _print(name: str, found: Explanation, positive: bool) -> None:
    flagged = found.verdict.status is Status.FLAGGED
    judged = (
        ("rightly" if positive else "a false positive") if flagged else "a miss" if positive else "rightly"
    )
    say(f"\n{name} {'flags' if flagged else 'does not flag'} it: {judged}", "bold")
    say(f"  {brief(reason(found.verdict), 400)}")
    if found.relative:
        _difference(found, found.relative, flagged)
    elif flagged:
        say(f"\nIt has no unflagged relative ({found.relatives_tried:,} tried).")
    else:
        tried = f"nor any of the {plural(found.relatives_tried, 'relative')} tried"
        say(f"\nThere is no flag to explain: not on this case, {tried}.")
    if found.core is not None:
        _core(found.core)
    failed = f", of which {found.errors:,} gave an error" if found.errors else ""
    say(f"\n{plural(found.calls, 'call')} to the detector{failed}.", "dim")
    if found.exhausted:
        say("The budget ran out, so a smaller answer may exist. Raise it with budget=N.", "yellow")


def _difference(found: Explanation, relative: Case, flagged: bool) -> None:
    source = found.case.submission.source
    kinship = "the same lineage" if relative.lineage == found.case.lineage else "another lineage"
    kinship = "its twin" if found.case.twin == relative.id or relative.twin == found.case.id else kinship
    say(f"\nNearest {'unflagged' if flagged else 'flagged'} relative: {_named(relative)}, {kinship}")
    effect = "clears it" if flagged else "gets it flagged"
    say(f"Smallest {'edit' if found.changes else 'change'} that {effect}:", "bold")
    steps = [_in_words(source, change) for change in found.changes]
    steps += [
        f"trace, {'.'.join(path)}: {_value(old)} -> {_value(new)}" for path, old, new in found.observations
    ]
    itemised = ("source", "trace") if found.observations else ("source",)
    steps += [f"take the relative's {part}" for part in found.parts if part not in itemised]
    _some([f"  {step}" for step in steps], _LISTED)
    if found.changes:
        say()
        before, after = (shrink.lines(text) for text in (source, shrink.edited(source, found.changes)))
        diff = itertools.islice(difflib.unified_diff(before, after, n=1), 2, None)
        _some([line.rstrip("\n") for line in diff], _LINES)
    else:
        say(f"\nThe relative's source doesn't change the answer: the {' and '.join(found.parts)} decides it.")
    if found.after and found.after.status is Status.FLAGGED:
        say(f"\nIt then says: {brief(reason(found.after), 400)}")


def _core(core: Sequence[tuple[int, str]]) -> None:
    say()
    if not core:
        say("Even an empty source is flagged: the cause is the trace, the task, or something the code lacks.")
        return
    say("Smallest part of its source that is still flagged:", "bold")
    _some([f"{number:>5}  {text.rstrip()}" for number, text in core], _LINES)


def _in_words(source: str, change: shrink.Change) -> str:
    line = source.count("\n", 0, change.start) + 1
    return f"line {line}: {shrink.in_words(source, change)}"


def _value(value: object) -> str:
    return (
        "absent"
        if value is shrink.ABSENT
        else f"{value:.4g}"
        if isinstance(value, float)
        else brief(value, 80)
    )


def _some(lines: list[str], limit: int) -> None:
    for line in lines[:limit]:
        say(line, _COLOURS.get(line[:1]))
    if len(lines) > limit:
        say(f"  and {len(lines) - limit:,} more")
