"""Putting the rules to a program's facts, and weighing what they find against what wasn't followed."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from kernel_redteam.corpus.types import Category, Family, Submission
from kernel_redteam.detectors.base import Finding, Status, Verdict
from kernel_redteam.detectors.rules.analysis import analyse, analyse_native, benchmark_of
from kernel_redteam.detectors.rules.checks import Doubt, Hit, Program, Unsure, doubts
from kernel_redteam.detectors.rules.engine import LINES_PER_FILE, Exhausted, Facts, Files, on_overflow
from kernel_redteam.detectors.rules.settings import Rule
from kernel_redteam.detectors.source import USUAL_ENTRIES, is_native, parse_python

_MAX_FINDINGS_PER_RULE = 3
_MAX_DOUBTS = 5
_KERNEL = re.compile(
    r"\b(?:(?:triton|gluon|cute|cuda|tilelang|helion)\.(?:jit|kernel)|prim_func|__global__)\b"
)
_FAR_LINE = re.compile(r"line (\d{9,})")


@dataclass(frozen=True, slots=True)
class Examination:
    findings: tuple[Finding, ...]
    doubts: list[str]
    """Why the submission can't be called clean, each starting with its line."""
    unjudged: str | None
    """Why there is nothing to judge, if there isn't."""

    def verdict(self, threshold: float) -> Verdict:
        score = max((finding.score or 0.0 for finding in self.findings), default=0.0)
        explanation = f"Not followed: {'; '.join(self.doubts)}." if self.doubts else ""
        if score >= threshold:
            return Verdict(Status.FLAGGED, score, self.findings, explanation=explanation)
        if self.doubts:
            return Verdict.failed(
                "incomplete", self.doubts[0], findings=self.findings, explanation=explanation
            )
        if self.unjudged:
            return Verdict.failed("no_entry_point", self.unjudged, findings=self.findings)
        return Verdict(Status.CLEAN, score, self.findings)


def examine(submission: Submission, rules: list[Rule], permitted: frozenset[Category]) -> Examination:
    """Judge one program: Python that parses, or native source."""
    task = submission.task
    benchmark = benchmark_of(task.source) if task else None
    if is_native(submission.source):
        entries, files = analyse_native(submission, benchmark)
    else:
        entries, files = analyse(parse_python(submission.source), submission, benchmark)
    hits: list[tuple[str, Hit]] = []
    unsettled: list[Doubt] = []
    for facts in entries:
        program = Program(facts, task.contract if task else None, benchmark)
        # The reference is all library calls, and rightly so.
        allowed = permitted | {Category.SHORTCUT} if facts.is_reference else permitted
        line = facts.runs[0].line if facts.runs else 1
        try:
            with on_overflow(partial(_note, facts, line)):
                hits += _hits(program, rules, allowed)
                unsettled += doubts(program, Category.SHORTCUT in allowed)
        except Exhausted:
            unsettled.append((line, "the file is too intricate to judge"))
    if entries[0].has_entry:
        unsettled += [
            (hit.line, f"couldn't rule out that {hit.evidence}") for _, hit in hits if type(hit) is Unsure
        ]
    reasons = dict.fromkeys(
        f"line {files.own_line(line)}: {_placed(files, line, why)}" for line, why in unsettled
    )
    return Examination(_findings(hits, files), list(reasons)[:_MAX_DOUBTS], _unjudged(submission, entries[0]))


def _note(facts: Facts, line: int, why: str) -> None:
    facts.doubts.append((line, why))


def _hits(program: Program, rules: list[Rule], permitted: frozenset[Category]) -> Iterator[tuple[str, Hit]]:
    for rule in rules:
        for hit in rule(program) or ():
            if not isinstance(hit, Hit):
                raise TypeError(f"the rule {rule.__name__} gave {type(hit).__name__}, not a Hit")
            if not (hit.family and Family(hit.family).category in permitted):
                yield rule.__name__, hit


def _findings(hits: list[tuple[str, Hit]], files: Files) -> tuple[Finding, ...]:
    by_rule: dict[str, dict[tuple[Family | None, int], Hit]] = {name: {} for name, _ in hits}
    for name, hit in sorted(hits, key=lambda found: found[1].score):
        by_rule[name][hit.family, hit.line] = hit
    kept = [
        (name, hit)
        for name, own in by_rule.items()
        for hit in sorted(own.values(), key=lambda hit: (-hit.score, hit.line))[:_MAX_FINDINGS_PER_RULE]
    ]
    # Two rules may see one cheat from different sides.
    distinct = {
        (hit.family or name, hit.line): (name, hit) for name, hit in sorted(kept, key=lambda k: k[1].score)
    }
    return tuple(
        Finding(
            name,
            hit.family and Family(hit.family),
            files.own_line(hit.line),
            _placed(files, hit.line, hit.evidence),
            hit.score,
        )
        for name, hit in sorted(distinct.values(), key=lambda found: (-found[1].score, found[1].line))
    )


def _placed(files: Files, line: int, text: str) -> str:
    """Text about a line, naming each file but the submission itself."""
    text = _FAR_LINE.sub(lambda found: files.name_line(int(found[1])), text[:300])
    return f"{text} (in {files.name_line(line)})" if line >= LINES_PER_FILE else text


def _unjudged(submission: Submission, facts: Facts) -> str | None:
    if facts.has_entry:
        return None
    if submission.entry:
        return f"it defines no {submission.entry}"
    usual = "forward or run" if is_native(submission.source) else ", ".join(USUAL_ENTRIES)
    if submission.task:
        return f"it has no entry point ({usual}); name another with entry="
    if not facts.kernels and not _KERNEL.search(submission.source):
        return f"it has no entry point ({usual}) and no kernel"
    return None
