"""One endpoint through its SDK: the key, bounded retries, and faults that stop a run."""

from __future__ import annotations

import dataclasses
import importlib
import os
import random
import re
import threading
import time
from collections.abc import Callable, Mapping
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar
from urllib.parse import urlsplit

from kernel_redteam.detectors.base import DetectorStopped, DetectorUnavailable
from kernel_redteam.detectors.judges.providers.api import Api, Failure, Outcome, Request, failure
from kernel_redteam.detectors.judges.providers.outcome import from_error, from_response, gist
from kernel_redteam.detectors.judges.providers.transfer import Fault, fetch
from kernel_redteam.detectors.judges.reply import Reply
from kernel_redteam.detectors.judges.settings import Settings

T = TypeVar("T")

_TRANSIENT = frozenset({"rate_limited", "server", "timeout", "connection"})
_FIRST_WAIT_S = 0.5
_CONNECT_S = 30.0


class NotFound(DetectorStopped):
    """The server knows no such model, route or batch."""


class Server:
    def __init__(self, api: Api, settings: Settings) -> None:
        self._api, self._settings = api, settings
        self.url = _checked_url(settings.base_url or os.environ.get(api.url_variable) or api.default_url)
        self._variable = settings.api_key_env or api.key_variable
        if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", self._variable):
            raise DetectorUnavailable("api_key_env takes the name of an environment variable, never the key")
        self._key = ""
        self._client: Any = None
        self._reached = False
        self.slots = threading.BoundedSemaphore(settings.concurrency)
        """Held for each call, so that the copies of a few-shot judge keep to one limit between them."""

    def connect(self) -> None:
        """Check the key and load the SDK. Not done earlier: dry runs and cached replies need neither."""
        if self._client is not None:
            return
        api = self._api
        self._key = os.environ.get(self._variable, "").strip()
        optional = api.key_optional and self.url != api.default_url and not self._settings.api_key_env
        if not self._key and not optional:
            raise DetectorStopped(f"no API key for {self.url}: set {self._variable}")
        if not re.fullmatch(r"[!-~]*", self._key):
            raise DetectorStopped(f"{self._variable} holds a space or a character that no API key has")
        try:
            self._sdk = importlib.import_module(api.sdk)
        except ImportError:
            message = f"the {api.sdk} package is not installed: pip install 'kernel-redteam[judges]'"
            raise DetectorStopped(message) from None
        # Connecting gives up before the call's deadline, to tell a server that isn't there from a slow one.
        limit = self._settings.timeout_s
        timeout = self._sdk.Timeout(limit, connect=min(_CONNECT_S, limit * 0.9))
        # The SDKs' own retries are off, because one of them sleeps through any Retry-After, however long.
        client = getattr(self._sdk, api.client_class)(
            api_key=self._key or "none", base_url=self.url, timeout=timeout, max_retries=0
        )
        self._send, self._client = api.sender(client), client

    def ask(self, request: Request, halt: threading.Event) -> Outcome:
        def once(_: Any) -> Reply:
            started = time.perf_counter()
            response = fetch(self._send, request.body, self._settings.timeout_s)
            latency = time.perf_counter() - started
            outcome = from_response(self._api, response.status, self.redact(response.text))
            if isinstance(outcome, Failure):
                raise Fault(outcome, response.headers)
            return dataclasses.replace(outcome, latency_s=latency)

        return self.attempt(once, halt)

    def attempt(
        self,
        call: Callable[[Any], T],
        halt: threading.Event | None = None,
        retry: frozenset[str] = _TRANSIENT,
    ) -> T | Failure:
        """`call(client)`, tried again after failures of the kinds in `retry`, unless `halt` is set."""
        halt = halt or threading.Event()
        tries = 0
        while True:
            tries += 1
            headers: Mapping[str, str] = {}
            unreachable = False
            try:
                result = call(self._client)
            except Fault as error:
                fault, headers = error.failure, error.headers
            except self._sdk.APIStatusError as error:
                headers = error.response.headers
                fault = from_error(error.status_code, self.redact(error.response.text))
            except self._sdk.APIConnectionError as error:
                kind = "timeout" if isinstance(error, self._sdk.APITimeoutError) else "connection"
                fault = failure(kind, gist(self.redact(str(error.__cause__ or error))))
                unreachable = type(error.__cause__).__name__ in ("ConnectError", "ConnectTimeout")
            else:
                self._reached = True
                return result
            self._reached = self._reached or bool(headers)
            self.stop_if_lasting(fault)
            kind, message = fault.problem.kind, fault.problem.message
            longest, asked_wait = self._settings.max_retry_wait_s, _retry_after(headers)
            if kind not in retry or headers.get("x-should-retry") == "false":
                return fault
            if asked_wait is not None and asked_wait > longest:
                return failure(
                    kind, f"{message} (asked to wait {asked_wait:g} s, over max_retry_wait_s)", fault.body
                )
            backoff = min(_FIRST_WAIT_S * 2 ** (tries - 1) * random.uniform(0.75, 1), longest)
            if tries > self._settings.retries or halt.wait(backoff if asked_wait is None else asked_wait):
                if unreachable and not self._reached:
                    raise DetectorStopped(f"can't reach {self.url}: {message}")
                return failure(kind, f"{message} (attempts: {tries})", fault.body)

    def redact(self, text: str) -> str:
        """Servers quote a key that they reject. A placeholder as short as `none` is an ordinary word."""
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text

    def stop_if_lasting(self, fault: Failure) -> None:
        """Raises where every other request would fail in the same way."""
        kind, said = fault.problem.kind, fault.problem.message
        if kind == "refused":  # A filter answers 403 too, for this one request.
            return
        if kind == "no_credit":
            raise DetectorStopped(
                f"the account at {self.url} is out of credit or at its spend limit ({said})"
            )
        if fault.status in (401, 403):
            raise DetectorStopped(f"{self.url} refused the API key; check {self._variable} ({said})")
        if fault.status == 404:
            raise NotFound(f"{self.url} has no such model or route; check model and base_url ({said})")


def _checked_url(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    # The URL isn't quoted, since what is wrong with it may be a secret.
    if not valid or not url.strip().isprintable():
        raise DetectorUnavailable("base_url must be a URL such as http://127.0.0.1:8000/v1")
    if "@" in parts.netloc or parts.query:
        raise DetectorUnavailable("base_url is logged, so it may hold no password or query; use api_key_env")
    return url.strip().rstrip("/")


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """Seconds that the server asks for, if it does."""
    readers: tuple[Callable[[], float], ...] = (
        lambda: float(headers["retry-after-ms"]) / 1000,
        lambda: float(headers["retry-after"]),
        lambda: parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(),
    )
    for read in readers:
        try:
            return max(0.0, read())
        except (KeyError, ValueError, OverflowError):
            continue
    return None
