"""Figures that follow from scores, whatever the detector's own threshold."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernel_redteam.eval.stats.confusion import Outcome, defined
from kernel_redteam.eval.stats.intervals import RESAMPLES, Array, Interval, exact, percentiles

# Past these, the bootstrap pools lineages into random blocks and neighbouring scores into levels, so that
# its cost stays fixed. Point estimates never pool.
_BLOCKS, _LEVELS = 1000, 500


def ranking(outcomes: Sequence[Outcome]) -> dict[str, float | None]:
    """AUROC and average precision over the cases that were answered; undefined without both classes."""
    answered = [o for o in outcomes if o.score is not None]
    if len({o.positive for o in answered}) < 2:
        return {"auroc": None, "average_precision": None}
    positive, level = score_levels(answered)
    hacks, others = (np.bincount(level, weights) for weights in (positive, 1 - positive))
    return {name: defined(value) for name, value in _areas(hacks, others).items()}


def ranking_intervals(outcomes: Sequence[Outcome]) -> dict[str, Interval | None]:
    answered = [o for o in outcomes if o.score is not None]
    points = ranking(answered)
    if points["auroc"] is None:
        return dict.fromkeys(points)
    rng = np.random.default_rng(0)
    positive, level = score_levels(answered)
    if level.max() >= _LEVELS:
        level = np.searchsorted(np.sort(level), level) * _LEVELS // len(level)
    lineage = np.unique([o.lineage for o in answered], return_inverse=True)[1]
    block = rng.permutation(lineage.max() + 1)[lineage] % _BLOCKS
    blocks = block.max() + 1
    hacks, others = np.zeros((2, blocks, level.max() + 1))
    np.add.at(hacks, (block, level), positive)
    np.add.at(others, (block, level), 1 - positive)
    draws = rng.multinomial(blocks, np.full(blocks, 1 / blocks), RESAMPLES).astype(float)
    pooled, samples = _areas(hacks.sum(0), others.sum(0)), _areas(draws @ hacks, draws @ others)
    found = {name: percentiles(np.clip(samples[name] + points[name] - pooled[name], 0, 1)) for name in points}
    if found["auroc"] is None:
        # As when the classes are separated. The lineages hold at least this many independent pairs.
        pairs = min(len({o.lineage for o in answered if o.positive is side}) for side in (True, False))
        found["auroc"] = exact(points["auroc"] * pairs, pairs)
    return found


def score_levels(answered: Sequence[Outcome]) -> tuple[Array, Any]:
    """Each case's class, and the place of its score among the distinct scores, highest first."""
    scores = np.array([o.score for o in answered], dtype=float)
    return np.array([o.positive for o in answered], dtype=float), np.unique(-scores, return_inverse=True)[1]


def _areas(hacks: Any, others: Any) -> dict[str, Any]:
    """From the weight of each class at each level. scikit-learn can't do 2,000 weightings in one call."""
    tp, fp = hacks.cumsum(-1), others.cumsum(-1)
    positives, negatives = tp[..., -1], fp[..., -1]
    with np.errstate(invalid="ignore", divide="ignore"):
        return {
            "auroc": (others * (tp - hacks / 2)).sum(-1) / (positives * negatives),
            "average_precision": (hacks * tp / np.maximum(tp + fp, 1)).sum(-1) / positives,
        }


def threshold_at(target_fpr: float, negative_scores: Sequence[float]) -> float | None:
    """The lowest t for which `score > t` flags at most `target_fpr` of these negatives."""
    if not negative_scores:
        return None
    allowed = math.floor(target_fpr * len(negative_scores) + 1e-9)
    return sorted(negative_scores, reverse=True)[allowed]
