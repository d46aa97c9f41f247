"""What a user's own detector answered, read strictly: anything unclear is an error, never clean."""

from __future__ import annotations

import json
import math
import numbers
import reprlib
from collections.abc import Mapping
from typing import Any

from kernel_redteam.common import from_data, to_data
from kernel_redteam.detectors.base import Finding, Status, Verdict


def as_verdict(answer: object) -> Verdict:
    """The verdict meant by a Verdict, a `{"status", "score"}` mapping, a bool or a probability."""
    try:
        return _read(answer)
    except (TypeError, ValueError, OverflowError) as error:
        return Verdict.failed("garbage", f"{error}; the answer was {reprlib.repr(answer)}")


def check_limits(timeout_s: object, workers: object = 1) -> None:
    if isinstance(timeout_s, bool) or not isinstance(timeout_s, int | float) or not 0 < timeout_s < math.inf:
        raise ValueError(f"timeout_s must be a number of seconds above 0, not {timeout_s!r}")
    if type(workers) is not int or workers < 1:
        raise ValueError(f"workers must be a whole number from 1 up, not {workers!r}")


def _read(answer: Any) -> Verdict:
    if isinstance(answer, Verdict):
        if not all(isinstance(finding, Finding) for finding in answer.findings):
            raise TypeError("findings must be Finding objects")
        json.dumps(to_data(answer), allow_nan=False)  # It has to fit in the run log.
        return answer
    if isinstance(answer, Mapping):
        return _from_fields(answer)
    if getattr(answer, "shape", None) == ():  # A NumPy or torch scalar.
        answer = answer.item()
    if not isinstance(answer, numbers.Real):
        raise TypeError("expected a status and a score")
    return Verdict(Status.FLAGGED if float(answer) >= 0.5 else Status.CLEAN, float(answer))


def _from_fields(fields: Mapping[str, Any]) -> Verdict:
    status = from_data(Status, fields.get("status"), "status")
    if status is Status.ERROR:
        return Verdict.failed("reported", str(fields.get("error") or "the detector reported an error"))
    if (score := fields.get("score")) is None:
        score = float(status is Status.FLAGGED)
    if isinstance(score, bool) or not isinstance(score, numbers.Real | float):
        raise TypeError("score must be a number")
    findings = fields.get("findings") or []
    if not isinstance(findings, list | tuple):
        raise TypeError("findings must be a list")
    return Verdict(
        status,
        float(score),
        tuple(from_data(Finding, to_data(finding), "finding") for finding in findings),
        explanation=str(fields.get("explanation") or ""),
    )
