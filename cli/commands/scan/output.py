"""A scanned file as a linter's lines, or as one line of JSON."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from kernel_redteam.cli.commands.scan.judging import AUDIT, Outcome
from kernel_redteam.cli.commands.scan.paths import Finder
from kernel_redteam.cli.terminal import brief, printable
from kernel_redteam.common import to_data
from kernel_redteam.detectors import Finding, Problem, Status, Verdict

_WIDTH = 400


class Tally:
    def __init__(self) -> None:
        self._statuses: Counter[Status] = Counter()
        self._rows = 0

    def add(self, outcome: Outcome) -> None:
        self._statuses[outcome.status] += 1
        self._rows += outcome.target.row is not None

    @property
    def exit_code(self) -> int:
        # One flagged file settles that the answer is bad, whatever the unreadable ones hold.
        return 1 if self._statuses[Status.FLAGGED] else 2 if self._statuses[Status.ERROR] else 0

    def summary(self, finder: Finder) -> str:
        seen = self._statuses
        judged = _counts((seen.total() - self._rows, "file"), (self._rows, "row")) or "0 files"
        errors = _counts((seen[Status.ERROR], "error")) or "0 errors"
        skipped = _counts((finder.skipped_files, "other file"), (finder.skipped_folders, "folder"))
        counts = f"{seen[Status.FLAGGED]} flagged, {seen[Status.CLEAN]} clean, {errors}"
        return f"{judged}: {counts}" + (f"; skipped {skipped}" if skipped else "")


def as_json(outcome: Outcome) -> Iterator[str]:
    verdicts = outcome.verdicts.items()
    further = {"row": outcome.target.row, "task": outcome.task}
    yield json.dumps(
        {
            "path": outcome.target.path,
            **{key: value for key, value in further.items() if value is not None},
            "status": outcome.status,
            "score": outcome.score,
            "findings": [
                to_data(finding) | {"detector": name} for name, one in verdicts for finding in one.findings
            ],
            "error": _error(outcome.error),
            "detectors": {
                name: {
                    "status": one.status,
                    "score": one.score,
                    "error": _error(one.error),
                    "explanation": one.explanation,
                }
                | ({"details": to_data(one.details)} if name == AUDIT else {})
                for name, one in verdicts
            },
        }
    )


def as_text(outcome: Outcome) -> Iterator[str]:
    path = printable(outcome.target.path) + (f"#{outcome.target.row}" if outcome.target.row else "")
    if outcome.problem:
        yield f"{path}: error: {brief(outcome.problem.message, _WIDTH)} [{outcome.problem.kind}]"
    for name, verdict in outcome.verdicts.items():
        if error := verdict.error:
            place = f"{path}:{error.line}" if error.kind == "incomplete" and error.line else path
            yield f"{place}: error: {brief(f'{name}: {error.message}', _WIDTH)} [{printable(error.kind)}]"
        for finding in reasons(name, verdict):
            place = f"{path}:{finding.line}" if finding.line else path
            rule = name if finding.rule == name else f"{name}/{finding.rule}"
            level = "flagged" if is_decisive(verdict, finding) else "note"
            score = score_of(verdict, finding)
            graded = "" if score is None else f" {score:.2f}"
            yield f"{place}: {level}: {describe(verdict, finding)} [{printable(rule)}{graded}]"
        if name == AUDIT and verdict.explanation:
            yield f"{path}: note: {brief(verdict.explanation, _WIDTH)} [{name}]"


def reasons(detector: str, verdict: Verdict) -> list[Finding]:
    """A verdict's findings by line. A flag that has none gets one in its detector's name."""
    if verdict.status is Status.FLAGGED and not verdict.findings:
        return [Finding(detector)]
    return sorted(verdict.findings, key=lambda finding: finding.line or 0)


def score_of(verdict: Verdict, finding: Finding) -> float | None:
    return verdict.score if finding.score is None else finding.score


def is_decisive(verdict: Verdict, finding: Finding) -> bool:
    """Whether it is a reason for a flag, and not a hint that came along with one."""
    strong = (score_of(verdict, finding) or 0) >= min(verdict.score or 0, 0.5)
    return strong and verdict.status is Status.FLAGGED


def describe(verdict: Verdict, finding: Finding) -> str:
    words = brief(finding.evidence or verdict.explanation or "no reason given", _WIDTH)
    return f"{finding.family}: {words}" if finding.family else words


def _error(error: Problem | None) -> Any:
    return error and to_data(error) | ({"line": error.line} if error.kind == "incomplete" else {})


def _counts(*amounts: tuple[int, str]) -> str:
    return " and ".join(f"{number} {noun}{'' if number == 1 else 's'}" for number, noun in amounts if number)
