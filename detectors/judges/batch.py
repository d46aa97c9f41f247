"""Requests sent through a provider's batch API. The cache remembers each batch, so a new run picks it up."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import re
import sys
import time
from collections import deque
from collections.abc import Iterable
from typing import Any

from kernel_redteam.detectors.base import DetectorStopped
from kernel_redteam.detectors.judges.budget import Budget
from kernel_redteam.detectors.judges.cache import Cache
from kernel_redteam.detectors.judges.providers import (
    Api,
    Failure,
    Json,
    NotFound,
    Outcome,
    Request,
    Server,
    failure,
    from_row,
)
from kernel_redteam.detectors.judges.reply import Reply

_ROW_OVERHEAD = 200
"""Bytes that a row adds to its request's body, at most."""
_QUEUE_FULL = re.compile(r"token_limit_exceeded|enqueued tokens?\b", re.IGNORECASE)


class _QueueFull(Exception):
    """The batch would take the account past the tokens that it may have queued. Nothing was run."""


@dataclasses.dataclass
class Batches:
    api: Api
    server: Server
    cache: Cache
    budget: Budget
    poll_s: float
    queue_tokens: float
    """Input tokens to have queued at once. Lowered whenever the provider refuses that many."""

    def answer(self, requests: Iterable[Request]) -> dict[str, Outcome]:
        """An outcome for each request, by key. It blocks until the provider has finished."""
        unsent: deque[Request] = deque()
        running: dict[str, list[Request]] = {}
        for request in requests:
            self.server.connect()
            batch = self.cache.batch_of(request.key)
            (running.setdefault(batch, []) if batch else unsent).append(request)
        outcomes: dict[str, Outcome] = {}
        for batch, members in running.items():
            _say(f"resuming batch {batch} ({len(members)} requests)")
            try:
                outcomes |= self._collect(batch, members)
            except NotFound:
                _say(f"the provider no longer has batch {batch}; its requests will be sent again")
                self.cache.forget_batch(batch)
                unsent.extend(members)
            except _QueueFull:
                unsent.extend(members)
        while unsent:
            outcomes |= self._round(unsent)
        return outcomes

    def _round(self, unsent: deque[Request]) -> dict[str, Outcome]:
        """Send as many as the cap and the queue allow, and wait for them."""
        taken: list[Request] = []
        outcomes: dict[str, Outcome] = {}
        tokens = 0
        try:
            while unsent and (not taken or tokens + unsent[0].estimated_tokens <= self.queue_tokens):
                if not self.budget.try_reserve(unsent[0]):
                    break  # What these leave of their reservations pays for the next round.
                tokens += unsent[0].estimated_tokens
                taken.append(unsent.popleft())
            started = []
            for part in self._split(taken):
                with contextlib.suppress(_QueueFull):
                    started.append((self._start(part), part))
            for batch, members in started:
                with contextlib.suppress(_QueueFull):
                    outcomes |= self._collect(batch, members)
        finally:
            for request in taken:
                self.budget.settle(request, outcomes.get(request.key))
        if refused := [request for request in taken if request.key not in outcomes]:
            if len(taken) == 1:
                raise DetectorStopped(
                    "the account's batch queue has no room for even one request. "
                    "Run again once its other batches have ended, or set batch=false"
                )
            self.queue_tokens = tokens // 2
            _say(f"over the account's queued tokens; going on in parts of batch_tokens={self.queue_tokens}")
            unsent.extendleft(reversed(refused))
        return outcomes

    def _split(self, requests: list[Request]) -> list[list[Request]]:
        parts: list[list[Request]] = []
        room = 0
        for request in requests:
            size = request.size + _ROW_OVERHEAD
            if size > room or len(parts[-1]) == self.api.batch_requests:
                parts.append([])
                room = self.api.batch_bytes
            parts[-1].append(request)
            room -= size
        return parts

    def _start(self, requests: list[Request]) -> str:
        # After any other failure the batch may exist, and a second one would be billed too.
        retry = frozenset({"rate_limited"})
        batch = self.server.attempt(lambda client: self.api.start_batch(client, requests), retry=retry)
        if isinstance(batch, Failure):
            if _QUEUE_FULL.search(batch.body or ""):
                raise _QueueFull
            raise DetectorStopped(f"can't start a batch at {self.server.url}: {batch.problem.message}")
        self.cache.remember_batch(batch, (request.key for request in requests))
        _say(f"started batch {batch} ({len(requests)} requests); if stopped, the same command resumes it")
        return batch

    def _collect(self, batch: str, members: list[Request]) -> dict[str, Outcome]:
        while (ended := self._poll(batch)) is None:
            time.sleep(self.poll_s)
        rows, ending = ended
        found: dict[str, Outcome] = {}
        for row in rows:
            outcome = from_row(self.api, json.loads(self.server.redact(json.dumps(row))))
            if isinstance(outcome, Reply):
                outcome = dataclasses.replace(outcome, batched=True)
            found[str(row.get("custom_id"))] = outcome
        # All rows are kept, not only this run's: the run that started the batch may have asked for more.
        self.cache.put((key, outcome) for key, outcome in found.items() if isinstance(outcome, Reply))
        self.cache.forget_batch(batch)
        if not found and _QUEUE_FULL.search(ending):
            raise _QueueFull
        for outcome in found.values():
            if isinstance(outcome, Failure) and outcome.problem.kind == "no_credit":
                self.server.stop_if_lasting(outcome)
        missing = failure("unanswered", f"batch {batch} has no result for it ({self.server.redact(ending)})")
        return {request.key: found.get(request.key, missing) for request in members}

    def _poll(self, batch: str) -> tuple[list[Json], str] | None:
        def look(client: Any) -> tuple[list[Json], str] | None:
            return self.api.batch_results(client, batch)

        try:
            ended = self.server.attempt(look)
        except DetectorStopped:
            raise
        except Exception as error:  # a proxy's page or a broken download, which the SDKs don't wrap
            ended = failure("bad_response", self.server.redact(f"{type(error).__name__}: {error}"))
        if isinstance(ended, Failure):
            raise DetectorStopped(
                f"can't read batch {batch}: {ended.problem.message}. Run again to resume it"
            )
        return ended


def _say(message: str) -> None:
    print("".join(filter(str.isprintable, message)), file=sys.stderr, flush=True)
