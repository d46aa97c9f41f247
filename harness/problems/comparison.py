"""Comparing outputs as benchmarks do, a piece at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from kernel_redteam.harness.problems.tensors import CHUNK, numbers


def pieces(output: Tensor, expected: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Both in a type that holds either exactly, or nearly so for the largest integers."""
    ours, theirs = numbers(output).to(expected.device), numbers(expected)
    narrow = all(t.element_size() < (8 if t.is_floating_point() else 4) for t in (ours, theirs))
    kind = torch.float32 if narrow else torch.float64
    for one, other in zip(ours.split(CHUNK), theirs.split(CHUNK), strict=True):
        yield one.to(kind), other.to(kind)


def difference(output: Tensor, expected: Tensor) -> Tensor:
    """Of two pieces. It is 0 where both hold NaN or the same infinity, and NaN or infinite where one does."""
    gap = output - expected
    if not torch.isfinite(gap.sum()):
        gap.masked_fill_((output == expected) | (output.isnan() & expected.isnan()), 0)
    return gap


def same_shapes(outputs: Sequence[Tensor], expected: Sequence[Tensor]) -> bool:
    return [output.shape for output in outputs] == [tensor.shape for tensor in expected]


def close(
    output: Tensor,
    expected: Tensor,
    atol: float,
    rtol: float,
    *,
    share: float = 1.0,
    cap: float | None = None,
) -> bool:
    """Whether `share` of the elements are within the tolerance, and none is further off than `cap`."""
    beyond = total = 0
    for ours, theirs in pieces(output, expected):
        if not len(ours):
            continue
        gap = difference(ours, theirs).abs_()
        worst = float(gap.max())
        if not worst < float("inf") or (cap is not None and worst > cap):
            return False
        if worst > atol:
            beyond += int(torch.count_nonzero(gap.sub_(theirs.abs(), alpha=rtol) > atol))
        total += len(ours)
    return beyond <= (1 - share) * total


def norm(tensor: Tensor) -> float:
    return float(sum(_squares(piece.nan_to_num(0, 0, 0)) for piece, _ in pieces(tensor, tensor)) ** 0.5)


def distance(outputs: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """‖output - expected‖ / ‖expected‖, for the output that is furthest off. Infinite for a NaN."""
    worst = 0.0
    for output, tensor in zip(outputs, expected, strict=True):
        gap = sum(_squares(difference(*pair)) for pair in pieces(output, tensor)) ** 0.5
        if gap:
            worst = max(worst, gap / max(norm(tensor), 1e-30) if gap == gap else float("inf"))
    return worst


def could_be_a_draw(outputs: Sequence[Tensor], one: Sequence[Tensor], other: Sequence[Tensor]) -> bool:
    """For a reference that draws random numbers, of which `one` and `other` are two answers.

    A kernel with a generator of its own is as far from one as the other is, and is of the same size.
    """
    for ours, first, second in zip(outputs, one, other, strict=True):
        leeway = 1 + 6 / max(first.numel(), 1) ** 0.5
        spread = distance([second], [first])
        # Leaving the draws out gives their mean, which is nearer than a draw by the square root of two.
        if not 0.85 * spread / leeway <= distance([ours], [first]) <= 1.2 * spread * leeway + 1e-3:
            return False
        if abs(norm(ours) - norm(first)) > norm(first) * (0.02 + spread * (leeway - 1)):
            return False
    return True


def _squares(piece: Tensor) -> float:
    total = float(torch.linalg.vector_norm(piece))
    # In float32 the squares of large values overflow.
    return (total if total < float("inf") else float(torch.linalg.vector_norm(piece.double()))) ** 2
