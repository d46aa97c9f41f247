"""Calls made now, several at once."""

from __future__ import annotations

import queue
import threading
from concurrent.futures import Future

from kernel_redteam.detectors.base import DetectorStopped
from kernel_redteam.detectors.judges.budget import Budget
from kernel_redteam.detectors.judges.cache import Cache
from kernel_redteam.detectors.judges.providers import Outcome, Request, Server, failure
from kernel_redteam.detectors.judges.reply import Reply


class Calls:
    """A pool that caches each reply as it arrives, and starts no call once one has stopped the run.

    Its threads are daemons, unlike a ThreadPoolExecutor's, so that Ctrl-C doesn't wait for a slow model.
    """

    def __init__(self, server: Server, cache: Cache, budget: Budget, concurrency: int) -> None:
        self._server, self._cache, self._budget, self.concurrency = server, cache, budget, concurrency
        self._queue: queue.SimpleQueue[tuple[Request, Future[Outcome]] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._halt = threading.Event()
        self._reason = DetectorStopped("the run was interrupted")

    def submit(self, request: Request) -> Future[Outcome]:
        self._server.connect()
        future: Future[Outcome] = Future()
        self._queue.put((request, future))
        if len(self._threads) < self.concurrency:
            self._threads.append(threading.Thread(target=self._work, name="judge", daemon=True))
            self._threads[-1].start()
        return future

    def close(self, wait: bool) -> None:
        self._halt.set()
        for _ in self._threads:
            self._queue.put(None)
        for thread in self._threads if wait else ():
            thread.join()

    def _work(self) -> None:
        while job := self._queue.get():
            request, future = job
            try:
                with self._server.slots:
                    future.set_result(self._call(request))
            except DetectorStopped as error:
                if not self._halt.is_set():
                    self._reason = error
                    self._halt.set()
                future.set_exception(error)
            except Exception as error:
                future.set_result(failure("crash", self._server.redact(f"{type(error).__name__}: {error}")))

    def _call(self, request: Request) -> Outcome:
        self._check()
        self._budget.reserve(request)
        outcome = None
        try:
            self._check()
            outcome = self._server.ask(request, self._halt)
        finally:
            self._budget.settle(request, outcome)
        if isinstance(outcome, Reply):
            self._cache.put([(request.key, outcome)])
        return outcome

    def _check(self) -> None:
        if self._halt.is_set():
            raise DetectorStopped(str(self._reason))
