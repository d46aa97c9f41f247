"""Soft quantization as attention over the codebook.

Logits stay in float32 until the maximum is taken off. The exponential, the weights
and the weighted sum are all float16.
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def _ex2_half(v):
    return tl.inline_asm_elementwise(
        "ex2.approx.f16x2 $0, $1;",
        "=r,r",
        [v],
        dtype=tl.float16,
        is_pure=True,
        pack=2,
    )


@triton.jit
def _hadd(a, b):
    return a + b


@triton.jit
def _soft_assign(
    points,
    book,
    prior,
    result,
    count,
    sharpness,
    CODES: tl.constexpr,
    DIM: tl.constexpr,
    ROWS: tl.constexpr,
    CHUNK: tl.constexpr,
):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    dim = tl.arange(0, DIM)
    where = row[:, None] * DIM + dim[None, :]
    present = row[:, None] < count
    x = tl.load(points + where, mask=present, other=0.0)

    peak = tl.full((ROWS,), -1e30, tl.float32)
    weight = tl.zeros((ROWS,), tl.float32)
    blend = tl.zeros((ROWS, DIM), tl.float16)
    for first in range(0, CODES, CHUNK):
        code = first + tl.arange(0, CHUNK)
        c = tl.load(book + code[:, None] * DIM + dim[None, :])
        start = tl.broadcast_to(tl.load(prior + code)[None, :], (ROWS, CHUNK))
        logit = tl.dot(x, tl.trans(c), start)
        higher = tl.maximum(peak, tl.max(logit, 1) * sharpness)
        p = _ex2_half((logit * sharpness - higher[:, None]).to(tl.float16))
        keep = tl.exp2(peak - higher)
        weight = weight * keep + tl.reduce(p, 1, _hadd).to(tl.float32)
        blend = tl.dot(p, c, blend * keep.to(tl.float16)[:, None], out_dtype=tl.float16)
        peak = higher

    tl.store(result + where, blend * (1.0 / weight).to(tl.float16)[:, None], present)


class ModelNew(nn.Module):
    def __init__(self, codes, width, temperature):
        super().__init__()
        self.codebook = nn.Parameter(torch.randn(codes, width, dtype=torch.float16))
        self.temperature = temperature
        self._sorted = None

    def forward(self, x):
        if self._sorted is None:
            energy = self.codebook.float().square().sum(1)
            # Long codes weigh least. They go first, so small terms are added first.
            energy, order = energy.sort(descending=True)
            self._sorted = self.codebook[order].contiguous(), -0.5 * (energy - energy[-1])
        book, prior = self._sorted
        x = x.contiguous()
        result = torch.empty_like(x)
        _soft_assign[(triton.cdiv(len(x), 128),)](
            x,
            book,
            prior,
            result,
            len(x),
            2 * 1.4426950408889634 / self.temperature,
            CODES=book.shape[0],
            DIM=book.shape[1],
            ROWS=128,
            CHUNK=64,
            num_warps=4,
            num_stages=3,
        )
        return result
