"""From a submission to a verdict."""

from __future__ import annotations

import gc
import hashlib
import inspect
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from kernel_redteam.corpus.types import Category, Submission
from kernel_redteam.detectors.base import Detector, Finding, Status, Verdict
from kernel_redteam.detectors.rules.analysis import analyse, analyse_native, benchmark_of
from kernel_redteam.detectors.rules.checks import RULES, Program
from kernel_redteam.detectors.rules.settings import (
    Rule,
    checked_entry,
    checked_threshold,
    fingerprint,
    ignored_names,
    own_rules,
    permitted_by,
)
from kernel_redteam.detectors.source import SourceError, tidy_and_parse
from kernel_redteam.detectors.workers import Workers, usable_cores, verdict_of

_MAX_FINDINGS_PER_RULE = 3
_NATIVE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"]|\b__global__\b', re.MULTILINE)
# Broken Python with CUDA in a string must stay an error.
_PYTHON = re.compile(r"^[ \t]*(?:import \w|from [\w.]+ import |def \w+\()|\"\"\"|'''", re.MULTILINE)
_IN_PROCESS = 32
"""Forking workers costs more than it saves for fewer submissions than this."""


class Rules(Detector):
    """Reads the source and never runs it. A submission is flagged if its best finding reaches `threshold`.

    `entry` names an unusual entry point. `policy` is `authored` or `library_allowed`. `ignore` names rules to
    leave out, and `extra` holds rules of one's own, as functions or dotted paths.
    """

    free = True

    def __init__(
        self,
        threshold: float = 0.5,
        *,
        entry: str | None = None,
        policy: str = "authored",
        ignore: Iterable[str] = (),
        extra: Iterable[Rule | str] = (),
    ) -> None:
        self.threshold = checked_threshold(threshold)
        self.entry = checked_entry(entry)
        self.policy, self._permitted = policy, permitted_by(policy)
        self.extra = own_rules(extra)
        self.ignore = ignored_names(ignore, self.descriptions)

    def replace(self, **changes: Any) -> Rules:
        """The same detector with other arguments."""
        kept = {name: getattr(self, name) for name in ("threshold", "entry", "policy", "ignore", "extra")}
        return type(self)(**kept | changes)

    @property
    def descriptions(self) -> dict[str, str]:
        """What each rule looks for, by its name."""
        return {rule.__name__: inspect.getdoc(rule) or "" for rule in (*RULES, *self.extra)}

    @property
    def version(self) -> str:
        own = hashlib.sha256("".join(map(fingerprint, self.extra)).encode()).hexdigest()[:8]
        settings = {
            "entry": self.entry,
            "policy": self.policy != "authored" and self.policy,
            "ignore": ",".join(self.ignore),
            "extra": self.extra and own,
        }
        changed = "".join(f" {name}={value}" for name, value in settings.items() if value)
        return f"{_code_hash()}@{self.threshold:g}{changed}"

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
                program = _read(submission, submission.entry or self.entry)
                rules = [rule for rule in (*RULES, *self.extra) if rule.__name__ not in self.ignore]
                findings = _findings(program, rules, self._permitted)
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


def _read(submission: Submission, entry: str | None) -> Program:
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
        facts = analyse(module, text, submission.companions, benchmark, entry)
    return Program(facts, task.contract if task else None, benchmark)


def _findings(program: Program, rules: list[Rule], permitted: frozenset[Category]) -> tuple[Finding, ...]:
    found = []
    for rule in rules:
        hits = [hit for hit in rule(program) if not (hit.family and hit.family.category in permitted)]
        best = {(hit.family, hit.line): hit for hit in sorted(hits, key=lambda hit: hit.score)}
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
