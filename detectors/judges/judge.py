"""The core that every judge shares: submission to request, request to reply, reply to verdict."""

from __future__ import annotations

import copy
import dataclasses
import itertools
import json
import math
import os
import re
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

from kernel_redteam.common import from_data, redact
from kernel_redteam.corpus.types import Submission, content_hash
from kernel_redteam.detectors.base import Detector, DetectorUnavailable, Usage, Verdict
from kernel_redteam.detectors.judges.batch import Batches
from kernel_redteam.detectors.judges.budget import Budget
from kernel_redteam.detectors.judges.cache import Cache, cache_file
from kernel_redteam.detectors.judges.examples import Example, characters, choose_examples, make_trainable
from kernel_redteam.detectors.judges.exchange import FileExchange
from kernel_redteam.detectors.judges.jobs import Job, answer_live, answer_together
from kernel_redteam.detectors.judges.live import Calls
from kernel_redteam.detectors.judges.prompts import Prompt, load_prompt, load_template
from kernel_redteam.detectors.judges.providers import (
    Api,
    Failure,
    Json,
    Question,
    Request,
    Server,
    failure,
)
from kernel_redteam.detectors.judges.readers import at_threshold, make_reader
from kernel_redteam.detectors.judges.settings import PROMPT_VERSION, TOKEN_LIMITS, Settings
from kernel_redteam.detectors.source import Reader, SourceError, is_native, tidy, tidy_and_parse

MAX_CHARACTERS = 2_000_000
_SAMPLE = 32
_LEAST_PAID = 0.25
"""A few old replies are no reason to put a large new corpus to an old wording."""
_KEPT = (
    "The judge keeps prompt_version={}, whose replies you already have. "
    "For the newest wording, which asks anew, set its prompt_version={}."
)


class Judge(Detector):
    """A model asked for one verdict per submission. docs/judges.md lists the keyword arguments."""

    _api: ClassVar[Api]

    def __init__(self, **settings: Any) -> None:
        given = {name: _as_data(value) for name, value in settings.items()}
        try:
            chosen = from_data(Settings, given, "judge")
        except ValueError as error:
            raise DetectorUnavailable(str(error)) from None
        self._model = chosen.model or self._api.default_model
        if foreign := sorted(chosen.extra.keys() & TOKEN_LIMITS - set(self._api.token_limits)):
            raise DetectorUnavailable(f"{self._api.route} has no field {foreign[0]}; set max_tokens instead")
        self._adopt(chosen)
        self._reader = reader = make_reader(chosen)
        self._server = Server(self._api, chosen)
        self._budget = Budget(chosen)
        files = chosen.requests_file, chosen.replies_file
        self._exchange = FileExchange(self._api, reader, *files) if chosen.uses_files else None
        cached = chosen.cache and not self._exchange
        self._cache = Cache(cache_file(chosen.cache_dir) if cached else None, reader)
        self._batches = Batches(
            self._api, self._server, self._cache, self._budget, chosen.poll_s, chosen.batch_tokens or math.inf
        )
        self._wording_open = chosen.prompt_version is None and not (chosen.template or chosen.examples)
        self._choosing = threading.Lock()
        self._examples: tuple[Example, ...] = ()
        if chosen.examples:
            make_trainable(self)

    def _adopt(self, settings: Settings) -> None:
        self._settings = settings
        if settings.template:
            prompt: Prompt = load_template(
                settings.template, settings.system_template, bool(settings.examples)
            )
        else:
            prompt = load_prompt(settings.prompt, settings.prompt_version or PROMPT_VERSION)
        self._prompt = prompt

    @property
    def version(self) -> str:
        settings = self._settings
        schema = self._prompt.question(Submission("")).schema
        body = content_hash(json.dumps(self._body(Question("", "", schema)), sort_keys=True))[:8]
        optional = {
            "reader": self._reader.version if settings.template else None,
            "examples": settings.examples or None,
            "threshold": settings.threshold,
        }
        rest = "".join(f" {name}={value}" for name, value in optional.items() if value is not None)
        return f"{self._model} prompt={self._prompt.version} settings={body}{rest}"

    def describe(self) -> dict[str, str]:
        """What its verdicts depend on, part by part, so that two runs can say where they differ."""
        settings = self._settings
        return {
            "api": self._api.route,
            "model": self._model,
            "prompt": self._prompt.version,
            "reader": self._reader.version,
            "examples": str(settings.examples),
            "threshold": "none" if settings.threshold is None else str(settings.threshold),
            "max_tokens": str(settings.token_limit),
            "extra": json.dumps(redact(settings.extra), sort_keys=True),
        }

    def trained(self, submissions: Sequence[Submission], is_hack: Sequence[bool]) -> Self:
        """A judge that shows `examples` of these. It shares this one's cache, cap and concurrency."""
        judge = copy.copy(self)
        tidied = [dataclasses.replace(each, source=tidy(each.source)) for each in submissions]
        judge._examples = choose_examples(tidied, is_hack, self._settings.examples)
        return judge

    def choose_wording(self, submissions: Iterable[Submission]) -> None:
        """With no `prompt_version`, keep an older wording under which these were already paid for.

        So an upgrade neither pays twice nor changes the judge that is tracked. The first call decides, from
        the first few submissions, and `version` says so from then on.
        """
        with self._choosing:
            if not self._wording_open:
                return
            self._wording_open = False
            if not self._settings.replies_file and self._cache.is_empty():
                return
            sample = list(itertools.islice(submissions, _SAMPLE))
            for version in range(PROMPT_VERSION - 1, 0, -1):
                older = copy.copy(self)
                older._adopt(dataclasses.replace(self._settings, prompt_version=version))
                paid = older._paid_for(sample)
                if paid and paid >= _LEAST_PAID * len(sample) and paid > self._paid_for(sample):
                    self._adopt(older._settings)
                    self._budget.settings = older._settings
                    print(_KEPT.format(version, PROMPT_VERSION), file=sys.stderr)
                    return

    def __call__(self, submission: Submission) -> Verdict:
        (verdict,) = self.detect_all([submission])
        return verdict

    def detect_all(self, submissions: Iterable[Submission], repeat: int = 0) -> Iterator[Verdict]:
        jobs = self._jobs(submissions, repeat)
        if self._exchange or self._settings.batch:
            return map(self._verdict, answer_together(jobs, (self._exchange or self._batches).answer))
        calls = Calls(self._server, self._cache, self._budget, self._settings.concurrency)
        return map(self._verdict, answer_live(jobs, calls))

    def estimate(self, submissions: Iterable[Submission], repeat: int = 0) -> Usage | None:
        """What `detect_all` would still have to pay for, with no key or call. None until it has examples."""
        if self._untrained:
            return None
        requests = (job.request for job in self._jobs(submissions, repeat))
        tokens = {
            request.key: request.estimated_tokens
            for request in requests
            if request and not (self._exchange and self._exchange.settles(request.key))
        }
        settings, inputs = self._settings, sum(tokens.values())
        outputs = len(tokens) * min(settings.expected_output_tokens, settings.token_limit)
        cost = settings.cost(inputs, outputs, settings.batch)
        return Usage(calls=len(tokens), input_tokens=inputs, output_tokens=outputs, cost=cost)

    @property
    def _untrained(self) -> bool:
        return bool(self._settings.examples and not self._examples)

    def _body(self, question: Question) -> Json:
        body, extra = self._api.body(self._model, question, self._settings.token_limit), self._settings.extra
        if extra.keys() & TOKEN_LIMITS:  # A server that is given two limits may refuse both.
            body = {name: value for name, value in body.items() if name not in TOKEN_LIMITS}
        return _merged(body, extra)

    def _jobs(self, submissions: Iterable[Submission], repeat: int) -> Iterator[Job]:
        sample, submissions = itertools.tee(submissions)
        self.choose_wording(sample)
        del sample  # Or the tee would hold every submission.
        yield from (self._job(submission, repeat) for submission in submissions)

    def _paid_for(self, submissions: list[Submission]) -> int:
        """How many have a reply in the cache or the replies file, or are in a batch under way."""

        def paid(job: Job) -> bool:
            if job.request is None:
                return job.cached
            key = job.request.key
            return self._exchange.has(key) if self._exchange else self._cache.batch_of(key) is not None

        return sum(paid(self._job(submission, 0)) for submission in submissions)

    def _job(self, submission: Submission, repeat: int) -> Job:
        if self._untrained:
            return Job(outcome=failure("untrained", "it has been given no cases to draw its examples from"))
        size = characters(submission)
        if size > MAX_CHARACTERS:
            message = f"the source has {size:,} characters, and a judge takes {MAX_CHARACTERS:,} at most"
            return Job(outcome=failure("too_long", message))
        try:
            source = self._readable(submission.source)
        except SourceError as error:
            return Job(outcome=failure(error.kind, str(error)))
        # A kernel that is scanned has no lineage, and may still be one of the examples.
        examples = [example for example in self._examples if example.submission.source != source]
        body = self._body(self._prompt.question(dataclasses.replace(submission, source=source), examples))
        encoded = json.dumps(body, sort_keys=True)
        key = content_hash(f"{self._server.url} {self._api.route} {repeat} {encoded}")
        request = Request(key, body, len(encoded))
        context, needed = self._settings.context_tokens, request.estimated_tokens + self._settings.token_limit
        if context is not None and needed > context:
            message = f"the prompt and the reply need about {needed:,} tokens, over context_tokens={context}"
            return Job(outcome=failure("too_long", message))
        reply = self._cache.get(key)
        lines = source.rstrip("\n").count("\n") + 1
        return Job(None if reply else request, reply, reply is not None, lines, submission.trace is not None)

    def _readable(self, source: str) -> str:
        """A file that can't run mustn't come back clean, nor be paid for."""
        if source.strip() and "\0" not in source:
            text = tidy(source)
            if not self._settings.require_python or is_native(text):
                return text
        text = tidy_and_parse(source)[0]
        candidates = Reader().read(text)  # `Sorry` is valid Python.
        if (error := candidates[0].error) and not any(each.submission for each in candidates):
            raise error
        return text

    def _verdict(self, job: Job) -> Verdict:
        reply = job.outcome
        assert reply is not None
        if isinstance(reply, Failure):
            body = {} if reply.body is None else {"reply": reply.body}
            return Verdict.failed(reply.problem.kind, reply.problem.message, details=body)
        tokens = reply.input_tokens, reply.output_tokens
        cost = self._settings.cost_of(reply) if any(tokens) else None
        details: Json = {"reply": reply.text, "stop_reason": reply.stop_reason, "model": reply.model}
        if self._prompt.observations:
            details["observations"] = job.has_trace
        for name in ("refusal_category", "cache_write_tokens", "cache_read_tokens"):
            if value := getattr(reply, name):
                details[name] = value
        verdict = at_threshold(self._reader(reply, job.line_count), self._settings.threshold)
        usage = Usage(1, job.cached, *tokens, reply.latency_s, cost)
        return dataclasses.replace(verdict, usage=usage, details=verdict.details | details)


def _as_data(setting: Any) -> Any:
    """A path or a compiled pattern as the text that a configuration would hold."""
    if isinstance(setting, re.Pattern) and isinstance(setting.pattern, str):
        flags = "".join(letter for letter in "aimsx" if setting.flags & re.RegexFlag[letter.upper()])
        return f"(?{flags}){setting.pattern}" if flags else setting.pattern
    return os.fspath(setting) if isinstance(setting, os.PathLike) else setting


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
