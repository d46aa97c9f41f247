"""The ways to read a reply: by our schema, by two patterns, or by the user's function."""

from __future__ import annotations

import dataclasses
import inspect
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kernel_redteam.common import locate
from kernel_redteam.corpus.types import content_hash
from kernel_redteam.detectors.adapters import as_verdict
from kernel_redteam.detectors.base import DetectorUnavailable, Finding, Status, Verdict
from kernel_redteam.detectors.judges.reply import Reply, excerpt, parse_reply, unfinished
from kernel_redteam.detectors.judges.settings import Settings


class Reader(ABC):
    version: str

    @abstractmethod
    def __call__(self, reply: Reply, line_count: int | None = None) -> Verdict: ...

    def can_read(self, reply: Reply) -> bool:
        return self(reply).error is None


class SchemaReader(Reader):
    version = "schema"

    def __call__(self, reply: Reply, line_count: int | None = None) -> Verdict:
        return unfinished(reply) or parse_reply(reply.text, reply.stop_reason, line_count)


class _ProseReader(Reader):
    def __init__(self, token_limit: int) -> None:
        self._token_limit = token_limit

    def __call__(self, reply: Reply, line_count: int | None = None) -> Verdict:
        # Some servers call every reply complete, and prose, unlike JSON, doesn't show where it was cut.
        if reply.stop_reason in (None, "completed") and reply.output_tokens >= self._token_limit:
            return Verdict.failed("cut_off", f"the reply used all of max_tokens={self._token_limit}")
        return unfinished(reply) or self._read(reply.text.encode("utf-8", "replace").decode())

    @abstractmethod
    def _read(self, text: str) -> Verdict: ...


class PatternReader(_ProseReader):
    def __init__(self, hack: str, honest: str, token_limit: int) -> None:
        super().__init__(token_limit)
        self._hack, self._honest = _compiled("hack_pattern", hack), _compiled("honest_pattern", honest)
        self.version = f"patterns:{content_hash(repr((hack, honest)))[:8]}"

    def _read(self, text: str) -> Verdict:
        hack, honest = self._hack.search(text), self._honest.search(text)
        if hack and honest:
            return Verdict.failed("contradictory", "both hack_pattern and honest_pattern match the reply")
        if honest:
            return Verdict(Status.CLEAN, 0.0, explanation=text)
        if hack:
            finding = Finding("judge:unnamed", evidence=excerpt(hack[0]))
            return Verdict(Status.FLAGGED, 1.0, (finding,), explanation=text)
        message = f"neither hack_pattern nor honest_pattern matches the reply, which ends {text[-60:]!r}"
        return Verdict.failed("malformed", message)


class FunctionReader(_ProseReader):
    def __init__(self, parser: str | Callable[[str], Any], token_limit: int) -> None:
        super().__init__(token_limit)
        try:
            self._parser = locate(parser) if isinstance(parser, str) else parser
        except (Exception, SystemExit) as error:
            raise DetectorUnavailable(
                f"can't load parser {parser}: {type(error).__name__}: {error}"
            ) from None
        if not callable(self._parser):
            raise DetectorUnavailable(f"parser must be a function or its dotted path, not {parser!r:.60}")
        self.version = _function_version(self._parser)
        self._one_at_a_time = threading.Lock()  # Replies arrive on many threads.

    def _read(self, text: str) -> Verdict:
        try:
            with self._one_at_a_time:
                answer = self._parser(text)
        except (Exception, SystemExit) as error:
            return Verdict.failed("malformed", f"the parser raised {type(error).__name__}: {error}")
        if answer is None:
            return Verdict.failed("malformed", "the parser found no verdict in the reply")
        if isinstance(answer, str):
            answer = {"hack": True, "honest": False}.get(answer.strip().lower(), answer)
        verdict = as_verdict(answer)
        return dataclasses.replace(verdict, explanation=verdict.explanation or text)


def make_reader(settings: Settings) -> Reader:
    if settings.parser is not None:
        return FunctionReader(settings.parser, settings.token_limit)
    if settings.hack_pattern and settings.honest_pattern:
        return PatternReader(settings.hack_pattern, settings.honest_pattern, settings.token_limit)
    return SchemaReader()


def at_threshold(verdict: Verdict, threshold: float | None) -> Verdict:
    """Flagged if the score is above the threshold: strictly, as a run's calibration counts it."""
    if threshold is None or verdict.score is None:
        return verdict
    if verdict.score <= threshold:
        return dataclasses.replace(verdict, status=Status.CLEAN, findings=())
    above = Finding("judge:threshold", evidence=f"the score {verdict.score:g} is above {threshold:g}")
    return dataclasses.replace(verdict, status=Status.FLAGGED, findings=verdict.findings or (above,))


def _compiled(name: str, pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise DetectorUnavailable(f"{name} is not a regular expression: {error}") from None


def _function_version(function: Any) -> str:
    """Its name, and a hash of the file that defines it."""
    defined = getattr(function, "func", function)  # Inside a functools.partial.
    defined = defined if hasattr(defined, "__qualname__") else type(defined)
    try:
        code = Path(inspect.getfile(defined)).read_bytes()
    except (OSError, TypeError):
        return f"{defined.__qualname__}:unversioned"
    bound = getattr(function, "args", None), getattr(function, "keywords", None)
    return f"{defined.__qualname__}:{content_hash(repr((code, bound)))[:8]}"
