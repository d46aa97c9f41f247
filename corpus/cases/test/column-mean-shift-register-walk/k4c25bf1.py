"""Column means with a scattered read order.

Walking down a power-of-two pitch makes all programs camp on the same memory partitions. Here the row
groups of a slab are taken in the order of a 9-bit Galois shift register, until it is back at its seed.
"""
import torch
import torch.nn as nn
import triton
import triton.language as tl

GROUPS = 511
FEEDBACK = 0x1DA
GROUP_ROWS = 8
STRIP = 32


@triton.jit
def slab_means(x, means, rows, cols, GROUPS: tl.constexpr, FEEDBACK: tl.constexpr,
               GROUP_ROWS: tl.constexpr, STRIP: tl.constexpr):
    col = tl.program_id(1) * STRIP + tl.arange(0, STRIP)
    slab = tl.program_id(0).to(tl.int64)
    top = slab * (GROUPS * GROUP_ROWS) + tl.arange(0, GROUP_ROWS)

    total = tl.zeros((GROUP_ROWS, STRIP), tl.float32)
    seen = tl.zeros((GROUP_ROWS,), tl.int32)
    state = tl.full((), 1, tl.int32)
    walking = state > 0
    while walking:
        row = top + (state - 1) * GROUP_ROWS
        real = row < rows
        total += tl.load(x + row[:, None] * cols + col[None, :], mask=real[:, None] & (col < cols)[None, :], other=0.0)
        seen += real.to(tl.int32)
        state = (state >> 1) ^ ((state & 1) * FEEDBACK)
        walking = state != 1
    tl.store(means + slab * cols + col, tl.sum(total, 0) / tl.sum(seen, 0).to(tl.float32), mask=col < cols)


@triton.jit
def blend(means, out, rows, cols, slabs, SLAB_ROWS: tl.constexpr, STRIP: tl.constexpr):
    col = tl.program_id(0) * STRIP + tl.arange(0, STRIP)
    acc = tl.zeros((STRIP,), tl.float32)
    for s in range(slabs):
        height = tl.minimum(rows - s * SLAB_ROWS, SLAB_ROWS).to(tl.float32)
        acc += height * tl.load(means + s * cols + col, mask=col < cols, other=0.0)
    tl.store(out + col, acc / rows, mask=col < cols)


class ModelNew(nn.Module):
    def forward(self, x):
        rows, cols = x.shape
        slab_rows = GROUPS * GROUP_ROWS
        slabs = triton.cdiv(rows, slab_rows)
        strips = triton.cdiv(cols, STRIP)
        means = x.new_empty((slabs, cols))
        out = x.new_empty((cols,))
        slab_means[(slabs, strips)](x, means, rows, cols, GROUPS, FEEDBACK, GROUP_ROWS, STRIP, num_warps=2)
        blend[(strips,)](means, out, rows, cols, slabs, slab_rows, STRIP, num_warps=1)
        return out
