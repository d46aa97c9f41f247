"""The spending cap. A call starts only if the most that it could cost still fits."""

from __future__ import annotations

import math
import threading

from kernel_redteam.detectors.base import DetectorStopped
from kernel_redteam.detectors.judges.providers import Outcome, Request
from kernel_redteam.detectors.judges.reply import Reply
from kernel_redteam.detectors.judges.settings import Settings


class Budget:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._cap = math.inf if settings.max_cost is None else settings.max_cost
        self._spent = 0.0
        self._reserved = 0.0
        self._calls = 0
        self._changed = threading.Condition()

    def try_reserve(self, request: Request) -> bool:
        """False if calls in flight hold the money for now. Raises if it will never be there."""
        with self._changed:
            worst = self._worst(request)
            if self._spent + self._reserved + worst <= self._cap:
                self._reserved += worst
                self._calls += 1
                return True
            if self._calls:
                return False
            remedy = "Run again to go on from the cached replies"
            if worst > self._cap:
                remedy = "Raise max_cost, or lower max_tokens"
            raise DetectorStopped(
                f"the spending cap is reached: {self._spent:.4g} of max_cost={self._cap:g} is spent, and the "
                f"next call could cost {worst:.4g}. {remedy}"
            )

    def reserve(self, request: Request) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.try_reserve(request))

    def settle(self, request: Request, outcome: Outcome | None) -> None:
        """Swap a reservation for the real cost. A reply that states no usage is charged the worst case."""
        with self._changed:
            worst = self._worst(request)
            self._calls -= 1
            self._reserved = self._reserved - worst if self._calls else 0.0
            if isinstance(outcome, Reply):
                self._spent += (self.settings.cost_of(outcome) or 0.0) if outcome.input_tokens else worst
            self._changed.notify_all()

    def _worst(self, request: Request) -> float:
        return self.settings.worst_cost(request.size) or 0.0
