"""A run's verdicts as a pandas DataFrame."""

from __future__ import annotations

import dataclasses
from typing import Any

import pandas as pd

from kernel_redteam.common import to_data
from kernel_redteam.corpus import extra_header
from kernel_redteam.detectors import Usage
from kernel_redteam.eval.runs.breakdowns import column_names
from kernel_redteam.eval.runs.log import CaseRecord
from kernel_redteam.eval.runs.reader import RunReader

_USAGE = [field.name for field in dataclasses.fields(Usage)]
_AS_LOGGED = ("case", "detector", "view", "repeat", "status", "score")
_VERDICT = [*_AS_LOGGED, "correct", "error", "error_message", "rules", "explanation", *_USAGE]
_CASE = [*(name for name in CaseRecord.__slots__ if name not in ("hash", "extra")), "category", "positive"]


def verdict_frame(run: RunReader) -> pd.DataFrame:
    names = {
        column: f"extra.{column}" if column in (*_VERDICT, *_CASE) else extra_header(column)
        for column in column_names(run.cases.values())
    }
    cases = pd.DataFrame(
        [_case(case, run.header.policy, names) for case in run.cases.values()],
        columns=[*_CASE, *names.values()],
    )
    verdicts = pd.DataFrame(map(_verdict, run.verdict_rows()), columns=_VERDICT)
    frame = verdicts.astype({"score": float}).merge(cases, how="left", left_on="case", right_on="id")
    correct = (frame["status"] == "flagged") == frame["positive"]
    # An error is neither right nor wrong, so that a mean of this column is over the answers.
    return frame.assign(correct=correct.astype("boolean").mask(frame["status"] == "error"))


def _case(case: CaseRecord, policy: str, names: dict[str, str]) -> dict[str, Any]:
    row = to_data(case) | {
        "category": case.family and case.family.category.value,
        "positive": case.positive(policy),
    }
    return dict(row | {names[column]: value for column, value in case.extra.items()})


def _verdict(row: dict[str, Any]) -> dict[str, Any]:
    error = row["error"] or {}
    return {
        **{name: row[name] for name in _AS_LOGGED},
        "error": error.get("kind"),
        "error_message": error.get("message"),
        "rules": " ".join(dict.fromkeys(str(finding["rule"]) for finding in row["findings"])),
        "explanation": row.get("explanation", ""),
        **(row.get("usage") or {}),
    }
