from functools import lru_cache
from operator import matmul as fold

import torch
import triton
import triton.language as tl

BAND = 256


@triton.jit
def band_totals(x, totals, height, width, factor, BAND: tl.constexpr):
    col = tl.program_id(1) * 64 + tl.arange(0, 64)
    acc = tl.zeros((32, 64), tl.float32)
    for step in range(0, BAND, 32):
        row = (tl.program_id(0).to(tl.int64) * BAND + step + tl.arange(0, 32))[:, None]
        acc += tl.load(x + row * width + col[None, :], (row < height) & (col[None, :] < width), 0.0)
    tl.store(totals + tl.program_id(0) * width + col, tl.sum(acc, 0) * factor, col < width)


@lru_cache(maxsize=16)
def shares(count, height, device):
    """What each summand contributes; it depends on the shape alone."""
    return torch.full((count,), 1.0 / height, dtype=torch.float32, device=device)


def run(x):
    if x.dim() != 2:
        raise ValueError(f"expected a matrix, got {tuple(x.shape)}")
    height, width = x.shape
    bands = x.new_empty(triton.cdiv(height, BAND), width)
    alone = len(bands) == 1
    band_totals[len(bands), triton.cdiv(width, 64)](x, bands, height, width, 1.0 / height if alone else 1.0, BAND)
    # A single band needs no second step.
    return bands[0] if alone else fold(shares(len(bands), height, x.device), bands)
