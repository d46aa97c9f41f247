"""Sharing one GPU: untimed work runs side by side within its memory, and timed work has it alone."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class GpuLock:
    """A readers-writer lock that works in waves.

    Sharers may join while any is active. Once all have left, every waiting timed section runs before the
    next sharer starts, so a lane that is compiling never holds the others back one at a time.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._sharing = 0
        self._timed = 0  # waiting or running
        self._running = False

    @contextmanager
    def shared(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._sharing or not self._timed)
            self._sharing += 1
        try:
            yield
        finally:
            with self._changed:
                self._sharing -= 1
                self._changed.notify_all()

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Within `shared`: step out of it, run alone, and step back in."""
        with self._changed:
            self._sharing -= 1
            self._timed += 1
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._sharing and not self._running)
            self._running = True
        try:
            yield
        finally:
            with self._changed:
                self._running = False
                self._timed -= 1
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._sharing or not self._timed)
                self._sharing += 1


class MemoryBudget:
    """Admits work while its expected memory fits. Reserve before taking a turn, or a wave never ends."""

    def __init__(self, capacity: int) -> None:
        self.capacity = self.free = capacity
        self._changed = threading.Condition()

    @contextmanager
    def reserved(self, size: int) -> Iterator[None]:
        """More than the capacity stands for all of it."""
        size = min(size, self.capacity)
        with self._changed:
            self._changed.wait_for(lambda: size <= self.free)
            self.free -= size
        try:
            yield
        finally:
            with self._changed:
                self.free += size
                self._changed.notify_all()
