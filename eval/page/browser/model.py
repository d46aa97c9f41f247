"""What a page tells its case browser."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from kernel_redteam.corpus import Case


@dataclass(frozen=True)
class Kind:
    """A kind of outcome, such as a false positive."""

    badge: str
    """Of one case."""
    title: str
    """Of all such cases, in the filter."""
    tone: str = ""
    """`good`, `bad` or `warn`. A browser that can't hold every case keeps the last two first."""


@dataclass(frozen=True)
class Answer:
    """What a detector, a harness or a defence said of one case."""

    facts: Sequence[str] = ()
    """A few words each, such as its score."""
    error: str = ""
    words: str = ""
    findings: Sequence[tuple[str, object, object]] = ()
    """Each as (rule, line, evidence)."""
    reply: str = ""
    rewrite: str = ""
    """A unified diff of the source that it was given, if that isn't the case's own."""
    command: tuple[str, str] | None = None
    """What to try next, as (purpose, command)."""


@dataclass(frozen=True)
class Browser:
    """A block of the section `cases`, of which a page has one at most. A `Cases` links into it."""

    subject: str
    """What gives the outcomes: `detector`, `harness` or `defence`."""
    kinds: Mapping[str, Kind]
    outcomes: Mapping[str, Mapping[str, str]]
    """For each subject, the key in `kinds` of each case that it was given."""
    ids: Collection[str]
    """Every case, in the order of the list."""
    case: Callable[[str], Case]
    """Called only for the cases that are held, and their twins. An empty source is one that is missing."""
    answer: Callable[[str, str], Answer]
    """Of a subject, on a case."""
    groups: Mapping[str, tuple[str, Sequence[str]]] = field(default_factory=dict)
    """Filters that take several kinds, each with its title."""
    start: str = "all"
    """The filter that is on at first, unless it has no case."""
    twins: Mapping[str, str] = field(default_factory=dict)
    """The case that each is set against. A twin is set against its hack."""
    twin_word: str = "twin"
    about: Mapping[str, str] = field(default_factory=dict)
    """What each subject is."""
    no_source: str = "This page doesn't have the source of this case."
    rest: str = ""
    """Where to find the cases that don't fit."""

    def kinds_of(self, outcome: str) -> Collection[str]:
        if outcome == "all":
            return self.kinds
        return self.groups[outcome][1] if outcome in self.groups else (outcome,)
