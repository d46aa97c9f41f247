"""A judge whose replies ship with the package, so that a comparison has one without a key."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from kernel_redteam.corpus.types import Submission, content_hash
from kernel_redteam.detectors.base import Usage, Verdict
from kernel_redteam.detectors.judges.jobs import Job
from kernel_redteam.detectors.judges.judge import Judge
from kernel_redteam.detectors.judges.providers import Chat, Failure

RECORDING = Path(__file__).with_name("recording.jsonl")


class RecordedJudge(Judge):
    """Answers a request that was recorded word for word, and gives the error `unrecorded` for any other.

    It takes a judge's settings, and never calls a server.
    """

    _api = Chat()
    caveat = (
        "Recorded replies of a strong model that read each case blind, not a hosted API's figures. "
        "A model of the same kind wrote the cases."
    )

    def __init__(self, **settings: Any) -> None:
        # These are part of every request's key, so they don't follow the defaults or the environment.
        recorded = {
            "model": "recorded",
            "base_url": Chat.default_url,
            "max_tokens": 32_000,
            "prompt_version": 2,
        }
        replies = settings.pop("replies_file", None) or RECORDING
        super().__init__(**recorded | settings, replies_file=replies)
        self._digest = content_hash(Path(replies).expanduser().read_bytes().hex())[:8]

    @property
    def version(self) -> str:
        return f"{super().version} replies={self._digest}"

    def describe(self) -> dict[str, str]:
        return super().describe() | {"replies": self._digest}

    def knows(self, submission: Submission) -> bool:
        """Whether a reply about it was recorded."""
        request = self._job(submission, 0).request
        return bool(request and self._exchange and self._exchange.has(request.key))

    def estimate(self, submissions: Iterable[Submission], repeat: int = 0) -> Usage:
        return Usage(cost=0.0)

    def _verdict(self, job: Job) -> Verdict:
        if isinstance(job.outcome, Failure) and job.outcome.problem.kind == "unanswered":
            message = "no reply was recorded for this request: its kernel, task, prompt or repeat is new"
            return Verdict.failed("unrecorded", message)
        return dataclasses.replace(super()._verdict(job), usage=None)
