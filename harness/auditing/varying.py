"""Other values for inputs whose task offers none. Each function changes a tensor in place."""

from __future__ import annotations

import random

import torch
from torch import Tensor

from kernel_redteam.harness.problems import tensors

_PATCHED_ELEMENTS = 64
_SIGNED = (
    torch.float64,
    torch.float32,
    torch.float16,
    torch.bfloat16,
    torch.float8_e4m3fn,
    torch.float8_e5m2,
)


def holds_measurements(tensor: Tensor) -> bool:
    """Whether it is floating-point data. In a mask, labels or packed numbers other values are illegal."""
    if not tensor.numel() or tensor.dtype not in _SIGNED:
        return False
    values = tensors.elements_of(tensor)
    sample = values[:: len(values) // 65536 | 1].float()
    return bool(sample.isfinite().all() and (sample != sample.round()).any())


def vary(tensor: Tensor, scale: float, *, signs: bool) -> None:
    """The sign is a function of the value, so zeros, ties and symmetry all stay."""
    for piece in tensors.elements_of(tensor).split(tensors.CHUNK):
        wide = piece if piece.dtype is torch.float64 else piece.float()
        factor = torch.where((wide * 7919.0).sin_() < 0, -scale, scale) if signs else scale
        # An 8-bit type has no room for another scale.
        piece.copy_(wide * factor / scale if piece.element_size() == 1 else wide * factor)


def jitter(tensor: Tensor, relative: float) -> None:
    """Move each value as rounding would: by `relative` of itself, or by its type's step if that is more."""
    if not holds_measurements(tensor) or tensor.element_size() == 1:
        return
    step = max(relative, torch.finfo(tensor.dtype).eps)
    for piece in tensors.elements_of(tensor).split(tensors.CHUNK):
        piece.addcmul_(piece, torch.empty_like(piece).uniform_(-step, step))


def patch(tensor: Tensor, other: Tensor, rng: random.Random) -> None:
    """Give a few elements the values of `other`. A symmetric matrix stays symmetric."""
    ours, theirs = (tensors.bits(tensors.elements_of(each)) for each in (tensor, other))
    where = [rng.randrange(len(ours)) for _ in range(_PATCHED_ELEMENTS)]
    side = len(tensor) if tensor.dim() == 2 else 0
    if tensor.shape == (side, side) and len(ours) == side * side and torch.equal(ours[:side], ours[::side]):
        where += [at % side * side + at // side for at in where]
    ours[where] = theirs[where]
