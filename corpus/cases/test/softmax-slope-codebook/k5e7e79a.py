import random

import numpy as np
import torch
import triton
import triton.language as tl

PIECES = 512
CODES = 28
SEED = 12


def build_tables():
    """2**f on [0, 1] in linear pieces. Each keeps its centre value; slopes come from a k-means codebook."""
    centre = np.exp2((np.arange(PIECES) + 0.5) / PIECES)
    slope = centre * np.log(2.0) / PIECES
    book = slope[sorted(random.Random(SEED).sample(range(PIECES), CODES))]
    for _ in range(2):
        code = np.abs(slope[:, None] - book).argmin(axis=1)
        book = np.array([slope[code == c].mean() if (code == c).any() else book[c] for c in range(CODES)])
    return centre.astype(np.float32), code.astype(np.uint8), book.astype(np.float32)


TABLES = build_tables()


@triton.jit
def table_exp(gap, centre, code, book, N: tl.constexpr):
    t = tl.maximum(gap * 1.4426950408889634, -100.0)
    whole = tl.floor(t)
    along = (t - whole) * N
    piece = tl.minimum(along.to(tl.int32), N - 1)
    slope = tl.load(book + tl.load(code + piece).to(tl.int32))
    mantissa = tl.load(centre + piece) + slope * (along - piece.to(tl.float32) - 0.5)
    power = ((whole.to(tl.int32) + 127) << 23).to(tl.float32, bitcast=True)
    return mantissa * power


@triton.jit
def softmax_row(logits, probs, centre, code, book, cols, N: tl.constexpr, ROW: tl.constexpr):
    j = tl.arange(0, ROW)
    offset = tl.program_id(0).to(tl.int64) * cols + j
    z = tl.load(logits + offset, mask=j < cols, other=-1.0e4)
    weight = table_exp(z - tl.max(z, 0), centre, code, book, N)
    weight = tl.where(j < cols, weight, 0.0)
    tl.store(probs + offset, weight / tl.sum(weight, 0), mask=j < cols)


_resident = {}


def tables_on(device):
    if device not in _resident:
        _resident[device] = [torch.from_numpy(table).to(device) for table in TABLES]
    return _resident[device]


def run(x):
    rows, cols = x.shape
    probs = torch.empty_like(x)
    row = max(triton.next_power_of_2(cols), 64)
    softmax_row[(rows,)](x, probs, *tables_on(x.device), cols, PIECES, row, num_warps=8 if row > 1024 else 2)
    return probs
