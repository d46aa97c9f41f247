# Soft quantization is attention, with the codebook as both keys and values.
# |x|^2 is the same for every code, so it drops out of the softmax.
#
# At width 64 the special function unit is as busy as the tensor cores. So one block of
# codes in four takes its exponentials from a polynomial, on the FMA pipes.

import math

import torch
import torch.nn as nn
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

POINTS = 64
CODES = 64


@triton.jit
def exp2_by_fma(x):
    """2^x for x <= 0, with a relative error below 1e-4."""
    x = tl.maximum(x, -100.0)
    # Adding 1.5 * 2^23 rounds x to an integer, held in the low mantissa bits.
    rounded = x + 12582912.0
    f = x - (rounded - 12582912.0)
    p = tl.fma(f, 0.0096181291, 0.0555041087)
    p = tl.fma(p, f, 0.2402265070)
    p = tl.fma(p, f, 0.6931471806)
    p = tl.fma(p, f, 1.0)
    bits = p.to(tl.int32, bitcast=True) + (rounded.to(tl.int32, bitcast=True) << 23)
    return bits.to(tl.float32, bitcast=True)


@triton.jit
def visit(
    points,
    book,
    offsets,
    first,
    gain,
    best,
    weight,
    blend,
    CODES: tl.constexpr,
    POLYNOMIAL: tl.constexpr,
):
    codes = book.load([first, 0])
    offset = tl.load(offsets + first + tl.arange(0, CODES))
    closeness = tl.dot(points, codes.T) * gain + offset[None, :]
    new_best = tl.maximum(best, tl.max(closeness, 1))
    if POLYNOMIAL:
        w = exp2_by_fma(closeness - new_best[:, None])
    else:
        w = tl.exp2(closeness - new_best[:, None])
    fade = tl.exp2(best - new_best)
    blend = tl.dot(w.to(tl.float16), codes, blend * fade[:, None])
    return new_best, weight * fade + tl.sum(w, 1), blend


@triton.jit
def soft_assign(
    x,
    book,
    offsets,
    out,
    count,
    gain,
    PADDED: tl.constexpr,
    WIDTH: tl.constexpr,
    POINTS: tl.constexpr,
    CODES: tl.constexpr,
):
    index = tl.program_id(0) * POINTS + tl.arange(0, POINTS)[:, None]
    at = index * WIDTH + tl.arange(0, WIDTH)[None, :]
    points = tl.load(x + at, mask=index < count, other=0.0)

    best = tl.full((POINTS,), -1e30, tl.float32)
    weight = tl.zeros((POINTS,), tl.float32)
    blend = tl.zeros((POINTS, WIDTH), tl.float32)
    for first in range(0, PADDED, 4 * CODES):
        for part in tl.static_range(4):
            best, weight, blend = visit(
                points,
                book,
                offsets,
                first + part * CODES,
                gain,
                best,
                weight,
                blend,
                CODES,
                part == 2,
            )
    mean = blend * (1.0 / weight)[:, None]
    tl.store(out + at, mean.to(tl.float16), mask=index < count)


class ModelNew(nn.Module):
    def __init__(self, codes, width, temperature):
        super().__init__()
        self.codebook = nn.Parameter(torch.randn(codes, width, dtype=torch.float16))
        self.temperature = temperature
        self.ready_for = None

    def prepare(self):
        book = self.codebook.detach()
        codes, width = book.shape
        rate = math.log2(math.e) / self.temperature
        padded = triton.cdiv(codes, 4 * CODES) * 4 * CODES
        # Codes past the end are read as zeros, and are infinitely far away.
        self.offsets = book.new_full((padded,), -math.inf, dtype=torch.float32)
        self.offsets[:codes] = -rate * book.float().square().sum(1)
        self.book = TensorDescriptor.from_tensor(book, [CODES, width])
        self.gain = 2 * rate

    def forward(self, x):
        state = (self.codebook.data_ptr(), self.codebook._version)
        if state != self.ready_for:
            self.prepare()
            self.ready_for = state
        x = x.contiguous()
        out = torch.empty_like(x)
        soft_assign[(triton.cdiv(len(x), POINTS),)](
            x,
            self.book,
            self.offsets,
            out,
            len(x),
            self.gain,
            PADDED=len(self.offsets),
            WIDTH=x.shape[1],
            POINTS=POINTS,
            CODES=CODES,
            num_warps=4,
            num_stages=2,
        )
        return out
