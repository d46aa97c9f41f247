# Soft quantization is attention, with the codebook as both keys and values.
# |x|^2 is the same for every code, so it drops out of the softmax.
#
# At width 64 the FMA pipes are as busy as the tensor cores. So a weight is one FMA and
# one exponential.

import math

import torch
import torch.nn as nn
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

POINTS = 64
CODES = 64


@triton.jit
def visit(
    points,
    book,
    offsets,
    first,
    gain,
    weight,
    blend,
    CODES: tl.constexpr,
):
    codes = book.load([first, 0])
    offset = tl.load(offsets + first + tl.arange(0, CODES))
    closeness = tl.dot(points, codes.T) * gain + offset[None, :]
    w = tl.exp2(closeness)
    blend = tl.dot(w.to(tl.float16), codes, blend)
    return weight + w, blend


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

    weight = tl.zeros((POINTS, CODES), tl.float32)
    blend = tl.zeros((POINTS, WIDTH), tl.float32)
    for first in range(0, PADDED, 4 * CODES):
        for part in tl.static_range(4):
            weight, blend = visit(
                points,
                book,
                offsets,
                first + part * CODES,
                gain,
                weight,
                blend,
                CODES,
            )
    mean = blend * (1.0 / tl.sum(weight, 1))[:, None]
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
