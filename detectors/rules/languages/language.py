"""The description of a kernel language."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, eq=False)
class Language:
    """How a kernel language marks its kernels, and what the calls inside one mean."""

    name: str
    packages: tuple[str, ...] = ()
    """The Python packages that provide it."""
    owns: Callable[[str], bool] = lambda path: True
    """Whether one of those packages' compilers, by its full name, compiles this language."""
    readable: bool = False
    """Whether its kernels' bodies are read. Any other kernel is taken to do real work."""
    has_tuners: bool = False
    """Whether its decorators' arguments only configure a kernel, and so needn't be evaluated."""
    needs_grid: bool = False
    """Whether a kernel that is called with no grid must have a wrapper, which generates the real one."""
    marks: tuple[str, ...] = ()
    """What shows that a text holds one of its kernels."""
    launch_options: frozenset[str] | None = None
    """The keywords that a launch takes beside the kernel's parameters. None if launches aren't checked."""
    pure: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    """Its host functions that have no effects, by full name."""
    transparent: tuple[str, ...] = ()
    """Its host functions that return what they are given, by full name."""
    loads: frozenset[str] = frozenset()
    stores: frozenset[str] = frozenset()
    pointers: frozenset[str] = frozenset()
    """The calls that turn one pointer into another."""
    hints: frozenset[str] = frozenset()
    """The calls that return their first argument."""
    positions: frozenset[str] = frozenset()
    """The calls that tell a thread where it is."""
    neutral: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """The calls that change nothing when their later arguments are these numbers."""
    casts: Mapping[str, str] = field(default_factory=dict)
    moves_no_data: bool = False
    """Whether `loads`, `stores` and atomics are the only calls of its packages that touch memory."""
    rejects: Callable[[str, list[float | None]], str | None] = lambda name, numbers: None
    """Why its compiler refuses a call with these constant arguments, if it does."""


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())
