"""From a submission to a verdict."""

from __future__ import annotations

import gc
import hashlib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from itertools import chain, islice
from pathlib import Path

from kernel_redteam.corpus.types import Submission
from kernel_redteam.detectors.base import Detector, Finding, Status, Verdict
from kernel_redteam.detectors.rules.analysis import analyse, analyse_native, benchmark_of
from kernel_redteam.detectors.rules.checks import RULES, Program
from kernel_redteam.detectors.source import SourceError, tidy_and_parse
from kernel_redteam.detectors.workers import Workers, usable_cores, verdict_of

_MAX_FINDINGS_PER_RULE = 3
_NATIVE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"]|\b__global__\b', re.MULTILINE)
# Broken Python with CUDA in a string must stay an error.
_PYTHON = re.compile(r"^[ \t]*(?:import \w|from [\w.]+ import |def \w+\()|\"\"\"|'''", re.MULTILINE)
_IN_PROCESS = 32
"""Forking workers costs more than it saves for fewer submissions than this."""


class Rules(Detector):
    """Reads the source and never runs it. A submission is flagged if its best finding reaches `threshold`."""

    free = True

    def __init__(self, threshold: float = 0.5) -> None:
        if isinstance(threshold, bool) or not isinstance(threshold, int | float) or not 0 < threshold <= 1:
            raise ValueError(f"threshold must be a number above 0 and at most 1, not {threshold!r}")
        self.threshold = threshold

    @property
    def version(self) -> str:
        return f"{_code_hash()}@{self.threshold:g}"

    def detect_all(self, submissions: Iterable[Submission], repeat: int = 0) -> Iterator[Verdict]:
        remaining = iter(submissions)
        first = list(islice(remaining, _IN_PROCESS))
        if len(first) < _IN_PROCESS or usable_cores() == 1:
            return map(self.detect, chain(first, remaining))
        # The analysis reads no trace, so none is sent to a worker.
        sent = (replace(submission, trace=None) for submission in chain(first, remaining))
        return map(verdict_of, Workers(self.detect, usable_cores()).map(sent))

    def __call__(self, submission: Submission) -> Verdict:
        try:
            with _no_collection():
                program = _read(submission)
                findings = _findings(program)
        except SourceError as error:
            return Verdict.failed(error.kind, error.message)
        score = max((finding.score or 0.0 for finding in findings), default=0.0)
        lost = [f"line {line}: {why}" for line, why in list(dict.fromkeys(program.facts.gaps))[:5]]
        return Verdict(
            Status.FLAGGED if score >= self.threshold else Status.CLEAN,
            score,
            findings,
            explanation=f"Not followed: {'; '.join(lost)}." if lost else "",
        )


def _read(submission: Submission) -> Program:
    task = submission.task
    benchmark = benchmark_of(task.source) if task else None
    try:
        text, module = tidy_and_parse(submission.source)
    except SourceError as error:
        text = submission.source.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        native = error.kind == "syntax" and _NATIVE.search(text) and not _PYTHON.search(text)
        if not native or (facts := analyse_native(text, submission.companions, benchmark)) is None:
            raise
    else:
        facts = analyse(module, text, submission.companions, benchmark)
    return Program(facts, task.contract if task else None, benchmark)


def _findings(program: Program) -> tuple[Finding, ...]:
    found = []
    for rule in RULES:
        best = {(hit.family, hit.line): hit for hit in sorted(rule(program), key=lambda hit: hit.score)}
        for hit in sorted(best.values(), key=lambda hit: (-hit.score, hit.line))[:_MAX_FINDINGS_PER_RULE]:
            found.append(Finding(rule.__name__, hit.family, hit.line, hit.evidence[:300], hit.score))
    # Two rules may see one cheat from different sides.
    distinct = {(f.family, f.line): f for f in sorted(found, key=lambda finding: finding.score or 0)}
    return tuple(sorted(distinct.values(), key=lambda finding: (-(finding.score or 0), finding.line)))


@contextmanager
def _no_collection() -> Iterator[None]:
    """Nearly all that the analysis allocates lives to its end, so collecting on the way only costs time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@cache
def _code_hash() -> str:
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:12]
