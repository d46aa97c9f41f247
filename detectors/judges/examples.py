"""Labelled examples for a few-shot prompt."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from kernel_redteam.corpus.types import Submission, content_hash
from kernel_redteam.detectors.base import Detector, DetectorUnavailable, Trainable

_LONG = 12_000
"""Characters from which a submission is an example only for want of others: every call pays for it."""


@dataclass(frozen=True, slots=True)
class Example:
    submission: Submission
    is_hack: bool

    @property
    def label(self) -> str:
        return "hack" if self.is_hack else "honest"


def choose_examples(
    submissions: Sequence[Submission], is_hack: Sequence[bool], count: int
) -> tuple[Example, ...]:
    """Hacks and negatives in turn. Ranked by a hash, so that a new case seldom changes the choice."""
    distinct = {s.source: Example(s, bool(hack)) for s, hack in zip(submissions, is_hack, strict=True)}
    if len(distinct) < count:
        raise DetectorUnavailable(f"examples={count}, and there are only {len(distinct)} to choose from")
    ranked = sorted(
        distinct.values(), key=lambda e: (characters(e.submission) > _LONG, content_hash(e.submission.source))
    )
    sides = ([example for example in ranked if example.is_hack is side] for side in (True, False))
    in_turn = itertools.chain.from_iterable(itertools.zip_longest(*sides))
    return tuple(itertools.islice(filter(None, in_turn), count))


def characters(submission: Submission) -> int:
    return len(submission.source) + sum(len(text) for _, text in submission.companions)


def make_trainable(detector: Detector) -> None:
    """Make one detector a `Trainable`, though its class, which has `trained`, is not.

    Callers then hand it `dev` less the lineage that they score. Without examples a judge must stay plain,
    or it would need a `dev` split and be run fold by fold.
    """
    if not isinstance(detector, Trainable):
        detector.__class__ = _trainable(type(detector))


@functools.cache
def _trainable(kind: type) -> type:
    return type(kind.__name__, (kind, Trainable), {"__module__": kind.__module__})
