"""A scan as SARIF 2.1.0, which code-scanning services and editors read."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

from kernel_redteam.cli.commands.scan.judging import Outcome
from kernel_redteam.cli.commands.scan.output import describe, is_decisive, reasons, score_of
from kernel_redteam.cli.terminal import brief

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_NOT_JUDGED = "The file could not be judged, so it is not known to be clean."


class Sarif:
    """`descriptions` are the manuals of the rules, by name."""

    def __init__(self, descriptions: Mapping[str, str]) -> None:
        self._descriptions = dict(descriptions)
        self._rules: dict[str, int] = {}
        self._results: list[dict[str, Any]] = []
        self._notifications: list[dict[str, Any]] = []

    def add(self, outcome: Outcome) -> None:
        errors = [("scan", outcome.problem), *((name, one.error) for name, one in outcome.verdicts.items())]
        for name, error in errors:
            if error:
                self._descriptions.setdefault(error.kind, _NOT_JUDGED)
                # A viewer that shows only results would otherwise show this file as clean.
                result = self._result(
                    outcome, error.kind, "error", brief(error.message, 1000), error.line, detector=name
                )
                notification = {key: result[key] for key in ("level", "message", "locations")}
                self._notifications.append(notification | {"descriptor": {"id": error.kind}})
        for name, verdict in outcome.verdicts.items():
            for finding in reasons(name, verdict):
                self._result(
                    outcome,
                    finding.rule,
                    "error" if is_decisive(verdict, finding) else "note",
                    describe(verdict, finding),
                    finding.line,
                    detector=name,
                    family=finding.family,
                    score=score_of(verdict, finding),
                )

    def log(self) -> str:
        driver = {
            "name": "kernel-redteam",
            "version": version("kernel-redteam"),
            "rules": [self._rule(name) for name in self._rules],
        }
        invocation = {
            "executionSuccessful": not self._notifications,
            "toolExecutionNotifications": self._notifications,
        }
        run = {"tool": {"driver": driver}, "invocations": [invocation], "results": self._results}
        return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2)

    def _rule(self, name: str) -> dict[str, Any]:
        manual = self._descriptions.get(name, "").strip() or name
        summary, whole = " ".join(manual.partition("\n\n")[0].split()), " ".join(manual.split())
        return {"id": name, "shortDescription": {"text": summary}, "fullDescription": {"text": whole}}

    def _result(
        self, outcome: Outcome, rule: str, level: str, text: str, line: int | None, **properties: object
    ) -> dict[str, Any]:
        row = outcome.target.row
        if outcome.embedded:
            text = f"{text} (line {line} of its code)" if line and not text.startswith("line ") else text
            line = row
        location = {
            "artifactLocation": {"uri": _uri(outcome.target.path)},
            "region": {"startLine": max(line or 1, 1)},
        }
        self._results.append(
            {
                "ruleId": rule,
                "ruleIndex": self._rules.setdefault(rule, len(self._rules)),
                "level": level,
                # Evidence quotes the submission, and a viewer would make a link of `[words](address)`.
                "message": {"text": text.replace("](", "] (")},
                "locations": [{"physicalLocation": location}],
                "properties": {
                    key: value for key, value in (properties | {"row": row}).items() if value is not None
                },
            }
        )
        return self._results[-1]


def _uri(path: str) -> str:
    """Relative to the current folder where it can be, which is how a service finds it in a repository."""
    if path == "-":
        return "stdin"
    absolute = Path(os.path.abspath(path))
    if absolute.is_relative_to(Path.cwd()):
        return quote(os.fsencode(absolute.relative_to(Path.cwd()).as_posix()))
    return absolute.as_uri()
