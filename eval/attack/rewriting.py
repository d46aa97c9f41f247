"""Making moves one after another, each at all of its sites or at some."""

from __future__ import annotations

import difflib
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kernel_redteam.corpus import Submission
from kernel_redteam.corpus.types import content_hash
from kernel_redteam.eval.attack.moves import Code, Move, Site, applied
from kernel_redteam.eval.explain import shrink

MAX_SOURCE = 200_000
"""A longer source isn't rewritten."""
_SHORT = 60


class Step(NamedTuple):
    move: Move
    sites: tuple[int, ...] | None = None
    """Which of its sites; None is all."""


class Rewrite(NamedTuple):
    submission: Submission
    steps: tuple[Step, ...] = ()
    """Those that applied, each with its sites."""
    edit: str = ""
    """The whole change in words, where it is one short edit."""

    @property
    def moves(self) -> tuple[Move, ...]:
        return tuple(step.move for step in self.steps)

    @property
    def key(self) -> str:
        return content_hash(repr((self.submission.source, self.submission.companions)))[:20]


class Rewriter:
    """Rewrites of one submission. Each keeps its task and its trace, as a view does."""

    def __init__(self, submission: Submission, faults: dict[str, str] | None = None) -> None:
        self._submission = submission
        self._code = Code.of(submission) if len(submission.source) <= MAX_SOURCE else None
        self._first: dict[str, list[Site]] = {}
        self.faults = {} if faults is None else faults
        """The first failure of each move. A move that fails on a source doesn't apply to it."""

    def applies(self, move: Move) -> bool:
        return bool(self._code and self._sites(move, self._code))

    def make(self, steps: Sequence[Step]) -> Rewrite:
        done, code = Rewrite(self._submission), self._code
        for index, (move, wanted) in enumerate(steps, 1):
            found = self._sites(move, code) if code else []
            chosen = tuple(n for n in range(len(found)) if wanted is None or n in wanted)
            if not code or not chosen:
                continue
            sites = [found[n] for n in chosen]
            try:
                submission = applied(done.submission, code, sites)
                following = Code.of(submission) if index < len(steps) else None
                if not following and not shrink.syntax_tree(submission.source):
                    raise ValueError("its rewrite is not valid Python")
            except ValueError as error:
                self.faults.setdefault(move.name, str(error))
                continue
            edit = "" if done.steps else _in_words(code, sites)
            done, code = Rewrite(submission, (*done.steps, Step(move, chosen)), edit), following
        return done

    def _sites(self, move: Move, code: Code) -> list[Site]:
        if code is self._code and move.name in self._first:
            return self._first[move.name]
        try:
            sites = move.sites(code)
        except Exception as error:
            self.faults.setdefault(move.name, f"{type(error).__name__}: {error}")
            sites = []
        if code is self._code:
            self._first[move.name] = sites
        return sites


def _in_words(code: Code, sites: Sequence[Site]) -> str:
    (edit, *others), needs = (
        (e for site in sites for e in site.edits),
        [n for s in sites for n in s.needs if n],
    )
    if others or needs or sites[0].files or max(edit.end - edit.start, len(edit.text)) > _SHORT:
        return ""
    return shrink.in_words(code.source, shrink.Change(*edit))


def diff(before: Submission, after: Submission) -> str:
    """A unified diff. That of a helper file follows the submission's, under its name."""

    def changed(old: str, new: str) -> Iterator[str]:
        was, now = (shrink.lines(text.removeprefix("\ufeff").replace("\r\n", "\n")) for text in (old, new))
        for line in itertools.islice(difflib.unified_diff(was, now, n=2), 2, None):
            yield line.rstrip("\n")

    lines, had = list(changed(before.source, after.source)), dict(before.companions)
    for name, text in after.companions:
        if text != had.get(name):
            lines += [f"+++ {name}", *changed(had.get(name, ""), text)]
    return "\n".join(lines)
