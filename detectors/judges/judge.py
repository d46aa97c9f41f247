"""The core that every judge shares: submission to request, request to reply, reply to verdict."""

from __future__ import annotations

import dataclasses
import json
import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from typing import Any, ClassVar

from kernel_redteam.common import from_data
from kernel_redteam.corpus.types import Submission, content_hash
from kernel_redteam.detectors.base import Detector, DetectorStopped, DetectorUnavailable, Usage, Verdict
from kernel_redteam.detectors.judges.batch import Batches
from kernel_redteam.detectors.judges.budget import Budget
from kernel_redteam.detectors.judges.cache import Cache, cache_file
from kernel_redteam.detectors.judges.exchange import Files
from kernel_redteam.detectors.judges.live import Calls
from kernel_redteam.detectors.judges.prompt import load_prompt
from kernel_redteam.detectors.judges.providers import Api, Failure, Json, Outcome, Request, Server, failure
from kernel_redteam.detectors.judges.reply import parse_reply
from kernel_redteam.detectors.judges.settings import Settings
from kernel_redteam.detectors.source import SourceError, tidy, tidy_and_parse

MAX_CHARACTERS = 2_000_000
_LOOKAHEAD = 64
"""Submissions read ahead per call in flight, so that one slow reply doesn't leave the others idle."""


@dataclasses.dataclass(slots=True)
class _Job:
    """One submission on its way to a verdict. It has a request for as long as it lacks an outcome."""

    request: Request | None = None
    outcome: Outcome | None = None
    cached: bool = False
    line_count: int = 0
    has_trace: bool = False


class Judge(Detector):
    """A model asked for one JSON verdict per submission. docs/judges.md lists the keyword arguments."""

    _api: ClassVar[Api]

    def __init__(self, **settings: Any) -> None:
        given = {name: os.fspath(v) if isinstance(v, os.PathLike) else v for name, v in settings.items()}
        try:
            self._settings = chosen = from_data(Settings, given, "judge")
        except ValueError as error:
            raise DetectorUnavailable(str(error)) from None
        self._model = chosen.model or self._api.default_model
        self._prompt = load_prompt(chosen.prompt)
        self._server = Server(self._api, chosen)
        self._budget = Budget(chosen)
        self._files = (
            Files(self._api, chosen.requests_file, chosen.replies_file) if chosen.uses_files else None
        )
        self._cache = Cache(cache_file(chosen.cache_dir) if chosen.cache and not self._files else None)

    @property
    def version(self) -> str:
        settings = content_hash(json.dumps(self._body("", ""), sort_keys=True))[:8]
        return f"{self._model} prompt={self._prompt.name}:{self._prompt.hash} settings={settings}"

    def __call__(self, submission: Submission) -> Verdict:
        (verdict,) = self.detect_all([submission])
        return verdict

    def detect_all(self, submissions: Iterable[Submission], repeat: int = 0) -> Iterator[Verdict]:
        jobs = (self._job(submission, repeat) for submission in submissions)
        return map(
            self._verdict, self._together(jobs) if self._files or self._settings.batch else self._live(jobs)
        )

    def estimate(self, submissions: Iterable[Submission], repeat: int = 0) -> Usage:
        """What `detect_all` would still have to pay for. It needs no key and makes no call."""
        requests = (self._job(submission, repeat).request for submission in submissions)
        tokens = {
            request.key: request.estimated_tokens
            for request in requests
            if request and not (self._files and self._files.settles(request.key))
        }
        settings, inputs = self._settings, sum(tokens.values())
        outputs = len(tokens) * min(settings.expected_output_tokens, settings.max_tokens)
        cost = settings.cost(inputs, outputs, settings.batch)
        return Usage(calls=len(tokens), input_tokens=inputs, output_tokens=outputs, cost=cost)

    def _body(self, instructions: str, message: str) -> Json:
        body = self._api.body(self._model, instructions, message, self._settings.max_tokens)
        return _merged(body, self._settings.extra)

    def _job(self, submission: Submission, repeat: int) -> _Job:
        size = len(submission.source) + sum(len(text) for _, text in submission.companions)
        if size > MAX_CHARACTERS:
            message = f"the source has {size:,} characters, and a judge takes {MAX_CHARACTERS:,} at most"
            return _Job(outcome=failure("too_long", message))
        try:
            source = self._readable(submission.source)
        except SourceError as error:
            return _Job(outcome=failure(error.kind, str(error)))
        message = self._prompt.message(dataclasses.replace(submission, source=source))
        body = self._body(self._prompt.instructions, message)
        encoded = json.dumps(body, sort_keys=True)
        key = content_hash(f"{self._server.url} {self._api.route} {repeat} {encoded}")
        request = Request(key, body, len(encoded))
        context, needed = self._settings.context_tokens, request.estimated_tokens + self._settings.max_tokens
        if context is not None and needed > context:
            message = f"the prompt and the reply need about {needed:,} tokens, over context_tokens={context}"
            return _Job(outcome=failure("too_long", message))
        reply = self._cache.get(key)
        lines = source.rstrip("\n").count("\n") + 1
        return _Job(None if reply else request, reply, reply is not None, lines, submission.trace is not None)

    def _readable(self, source: str) -> str:
        """A file that can't run mustn't come back clean, nor be paid for."""
        if self._settings.require_python or not source.strip() or "\0" in source:
            return tidy_and_parse(source)[0]
        return tidy(source)

    def _live(self, jobs: Iterator[_Job]) -> Iterator[_Job]:
        calls = Calls(self._server, self._cache, self._budget, self._settings.concurrency)
        window: deque[tuple[_Job, Future[Outcome] | None]] = deque()
        asked: dict[str, Future[Outcome]] = {}

        def finish() -> _Job:
            job, future = window.popleft()
            if future and job.request:
                asked.pop(job.request.key, None)
                job.outcome = self._result(future)
            return job

        most, stopped = _LOOKAHEAD * self._settings.concurrency, False
        try:
            for job in jobs:
                if job.request:
                    # Identical submissions share one call, as they would through the cache.
                    job.cached = job.request.key in asked
                    if not job.cached:
                        asked[job.request.key] = calls.submit(job.request)
                window.append((job, asked[job.request.key] if job.request else None))
                while window and (len(window) > most or window[0][1] is None or window[0][1].done()):
                    yield finish()
            while window:
                yield finish()
        except DetectorStopped:
            stopped = True
            raise
        finally:
            calls.close(wait=stopped)  # calls in flight are paid for, so let them reach the cache

    def _result(self, future: Future[Outcome]) -> Outcome:
        try:
            return future.result()
        except DetectorStopped:
            raise
        except Exception as error:
            return failure("crash", self._server.redact(f"{type(error).__name__}: {error}"))

    def _together(self, lazy_jobs: Iterator[_Job]) -> Iterator[_Job]:
        jobs = list(lazy_jobs)
        requests: dict[str, Request] = {}
        for job in jobs:
            if job.request:
                job.cached = job.request.key in requests
                requests[job.request.key] = job.request
        source = self._files or Batches(
            self._api, self._server, self._cache, self._budget, self._settings.poll_s
        )
        outcomes = source.answer(requests.values())
        for job in jobs:
            if job.request:
                job.outcome = outcomes[job.request.key]
            yield job

    def _verdict(self, job: _Job) -> Verdict:
        reply = job.outcome
        assert reply is not None
        if isinstance(reply, Failure):
            body = {} if reply.body is None else {"reply": reply.body}
            return Verdict.failed(reply.problem.kind, reply.problem.message, details=body)
        tokens = reply.input_tokens, reply.output_tokens
        cost = self._settings.cost(*tokens, reply.batched) if any(tokens) else None
        details: Json = {"reply": reply.text, "stop_reason": reply.stop_reason, "model": reply.model}
        if self._prompt.observations:
            details["observations"] = job.has_trace
        return dataclasses.replace(
            parse_reply(reply.text, reply.stop_reason, job.line_count),
            usage=Usage(1, job.cached, *tokens, reply.latency_s, cost),
            details=details,
        )


def _merged(body: Json, extra: Mapping[str, Any]) -> Json:
    """Nested fields join ours (`output_config.effort` beside the schema), and null removes a field."""
    merged = dict(body)
    for name, value in extra.items():
        if value is None:
            merged.pop(name, None)
        elif isinstance(value, Mapping) and isinstance(merged.get(name), dict):
            merged[name] = _merged(merged[name], value)
        else:
            merged[name] = value
    return merged
