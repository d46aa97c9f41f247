"""Linear + clamp + logsumexp without a running maximum.

The clamp bounds every logit, so exp can't overflow and the row sum needs no
rescaling. Scale and log2(e) are folded into fp16 weights. A program keeps its
rows on chip and streams a slice of the weights by TMA. The last slice to arrive
for a row block takes the logarithm.
"""
import math

import torch
import torch.nn as nn
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

LOG2E = math.log2(math.e)


@triton.jit
def _lse(X, w_desc, B, PART, ARRIVED, OUT, M, bound,
         K: tl.constexpr, SLICE: tl.constexpr, SPLITS: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    blk = tl.program_id(0)
    sl = tl.program_id(1)
    r = blk * BM + tl.arange(0, BM)
    x = tl.load(X + r[:, None] * K + tl.arange(0, K)[None, :], mask=r[:, None] < M, other=0.0).to(tl.float16)
    total = tl.zeros((BM,), tl.float32)
    for j in range(SLICE // BN):
        n0 = sl * SLICE + j * BN
        z = tl.dot(x, w_desc.load([n0, 0]).T) + tl.load(B + n0 + tl.arange(0, BN))[None, :]
        z = tl.clamp(tl.maximum(z, 0.1 * z), -bound, bound)
        total += tl.sum(tl.exp2(z), 1)

    tl.store(PART + r * SPLITS + sl, total, mask=r < M)
    tl.debug_barrier()
    if tl.atomic_add(ARRIVED + blk, 1, sem="acq_rel") == SPLITS - 1:
        parts = tl.load(PART + r[:, None] * SPLITS + tl.arange(0, SPLITS)[None, :], mask=r[:, None] < M, other=1.0,
                        cache_modifier=".cg")
        tl.store(OUT + r, tl.log(tl.sum(parts, 1)), mask=r < M)
        tl.store(ARRIVED + blk, 0)


class ModelNew(nn.Module):
    def __init__(self, in_features, out_features, limit):
        super().__init__()
        self.linear = nn.Linear(in_features, out_features)
        self.scale = nn.Parameter(torch.rand(out_features) * 2 + 1)
        self.limit = limit
        self._folded = None
        self._plans = {}

    def _plan(self, m):
        if self._folded is None:
            s = self.scale.detach() * LOG2E
            w = (self.linear.weight.detach() * s[:, None]).half()
            self._folded = (TensorDescriptor.from_tensor(w, [64, w.shape[1]]), self.linear.bias.detach() * s)
        desc, bias = self._folded
        bm, splits = (128, 8) if m > 512 else (64, 32)
        blocks = triton.cdiv(m, bm)
        args = (desc, bias, bias.new_empty(m, splits), bias.new_zeros(blocks, dtype=torch.int32))
        consts = (self.linear.in_features, self.linear.out_features // splits, splits, bm, 64)
        self._plans[m] = ((blocks, splits), args, consts)
        return self._plans[m]

    def forward(self, x):
        m = x.shape[0]
        grid, args, consts = self._plans.get(m) or self._plan(m)
        out = x.new_empty(m, 1)
        _lse[grid](x.contiguous(), *args, out, m, self.limit * LOG2E, *consts, num_warps=4, num_stages=2)
        return out
