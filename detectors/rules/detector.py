"""From a submission to a verdict."""

from __future__ import annotations

import gc
import hashlib
import inspect
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from kernel_redteam.corpus.types import Submission
from kernel_redteam.detectors.base import Detector, Verdict
from kernel_redteam.detectors.candidates import judge_each
from kernel_redteam.detectors.rules.checks import RULES
from kernel_redteam.detectors.rules.examination import examine
from kernel_redteam.detectors.rules.settings import (
    Rule,
    checked_entry,
    checked_threshold,
    fingerprint,
    ignored_names,
    own_rules,
    permitted_by,
)
from kernel_redteam.detectors.source import SourceError
from kernel_redteam.detectors.workers import Limits, Workers, usable_cores, verdict_of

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
        return map(verdict_of, Workers(self.detect, usable_cores(), **asdict(Limits())).map(sent))

    def __call__(self, submission: Submission) -> Verdict:
        return judge_each(replace(submission, entry=submission.entry or self.entry), self._judge)

    def _judge(self, submission: Submission) -> Verdict:
        rules = [rule for rule in (*RULES, *self.extra) if rule.__name__ not in self.ignore]
        try:
            with _no_collection():
                return examine(submission, rules, self._permitted).verdict(self.threshold)
        except SourceError as error:
            return Verdict.failed(error.kind, error.message)


@contextmanager
def _no_collection() -> Iterator[None]:
    """Nearly all that the analysis allocates lives to its end, so collecting on the way only costs time."""
    # Only a thread that will switch it on again switches it off, so no interleaving leaves it off.
    if enabled := gc.isenabled():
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
