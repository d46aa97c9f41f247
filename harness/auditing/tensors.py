"""Bit-level views of tensors, shared by the worker that poisons memory and the supervisor that looks."""

from __future__ import annotations

import torch

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def poison_value(dtype: torch.dtype) -> float:
    """What unwritten memory holds. A GPU's arithmetic makes NaNs with other bits than this one's."""
    if dtype.is_floating_point:
        return float("nan")
    return True if dtype is torch.bool else torch.iinfo(dtype).max


def bits(tensor: torch.Tensor) -> torch.Tensor:
    """The elements as flat integers, which compare exactly even where they are NaN."""
    return tensor.contiguous().view(-1).view(_INTEGERS[tensor.element_size()])
