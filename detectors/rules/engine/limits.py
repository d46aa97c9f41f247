"""How much the analysis holds, and how it says that a path ended or that something was cut off."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

MAX_OPTIONS = 24
MAX_CHOICES = 64
MAX_ITEMS = 256
MAX_INSIDE = 4096
"""The containers and choices that are opened to find what is inside a value."""
MAX_CONDITIONS = 20_000
MAX_DEPTH = 60
"""How deep calls are followed."""

_T = TypeVar("_T")
_LISTENER: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)


class Thrown(Exception):
    """The code under analysis certainly raises here."""


class Exhausted(Exception):
    """The analysis has taken all the steps that a file of this size is allowed."""


def overflow(what: str) -> None:
    """Say that something which could matter was dropped. Values don't know their machine, so it listens."""
    if listener := _LISTENER.get():
        listener(f"there are too many {what} to follow")


@contextmanager
def on_overflow(listener: Callable[[str], None]) -> Iterator[None]:
    token = _LISTENER.set(listener)
    try:
        yield
    finally:
        _LISTENER.reset(token)


def at_most(items: Sequence[_T], limit: int, what: str) -> Sequence[_T]:
    """The first few of something that is costly to examine."""
    if len(items) > limit:
        overflow(what)
    return items[:limit]
