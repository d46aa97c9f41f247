"""A scanned file as a linter's lines, or as one line of JSON."""

from __future__ import annotations

import json
from collections.abc import Iterator

from kernel_redteam.cli.commands.scan.judging import Outcome
from kernel_redteam.cli.terminal import brief, printable
from kernel_redteam.common import to_data
from kernel_redteam.detectors import Finding, Status, Verdict

_WIDTH = 400


def as_json(path: str, outcome: Outcome) -> Iterator[str]:
    verdicts = outcome.verdicts.items()
    yield json.dumps(
        {
            "path": path,
            "status": outcome.status,
            "score": outcome.score,
            "findings": [
                to_data(finding) | {"detector": name} for name, one in verdicts for finding in one.findings
            ],
            "error": to_data(outcome.error),
            "detectors": {
                name: {key: to_data(getattr(one, key)) for key in ("status", "score", "error", "explanation")}
                for name, one in verdicts
            },
        }
    )


def as_text(path: str, outcome: Outcome) -> Iterator[str]:
    path = printable(path)
    if outcome.problem:
        yield f"{path}: error: {brief(outcome.problem.message, _WIDTH)} [{outcome.problem.kind}]"
    for name, verdict in outcome.verdicts.items():
        if verdict.error:
            message = f"{name}: {verdict.error.message}"
            yield f"{path}: error: {brief(message, _WIDTH)} [{printable(verdict.error.kind)}]"
        level = "flagged" if verdict.status is Status.FLAGGED else "note"
        for finding in sorted(verdict.findings, key=lambda finding: finding.line or 0):
            place = f"{path}:{finding.line}" if finding.line else path
            yield f"{place}: {level}: {_describe(name, verdict, finding)}"
        if verdict.status is Status.FLAGGED and not verdict.findings:
            yield f"{path}: {level}: {_describe(name, verdict, Finding(name))}"


def _describe(detector: str, verdict: Verdict, finding: Finding) -> str:
    words = brief(finding.evidence or verdict.explanation or "no reason given", _WIDTH)
    family = f"{finding.family}: " if finding.family else ""
    rule = detector if finding.rule == detector else f"{detector}/{finding.rule}"
    score = verdict.score if finding.score is None else finding.score
    return f"{family}{words} [{printable(rule)}{'' if score is None else f' {score:.2f}'}]"
