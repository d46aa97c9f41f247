"""The GEMM and its log-sum-exp in one kernel. The logits never reach memory.

* scale and log2(e) are folded into the weights, which are kept as fp16 (head, tail) pairs.
* A CTA holds 128 rows of x, split the same way, and sweeps a quarter of the columns by TMA.
* The last CTA of a row block adds the four partial sums and takes the log.
"""

import math

import torch
import torch.nn as nn
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

BM, BN, SWEEPS = 128, 32, 4
LIFT = 64.0


@triton.jit
def sweep_lse(
    x,
    head_desc,
    tail_desc,
    offset,
    sums,
    arrivals,
    result,
    m,
    bound,
    K: tl.constexpr,
    COLS: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    SWEEPS: tl.constexpr,
    DROP: tl.constexpr,
):
    blk = tl.program_id(0)
    sweep = tl.program_id(1)
    r = blk * BM + tl.arange(0, BM)
    a = tl.load(x + r[:, None] * K + tl.arange(0, K)[None, :], mask=r[:, None] < m, other=0.0)
    a_head = a.to(tl.float16)
    a_tail = (a - a_head.to(tl.float32)).to(tl.float16)

    running = tl.zeros([BM, BN], tl.float32)
    for step in range(COLS // BN):
        c = sweep * COLS + step * BN
        w_head = head_desc.load([c, 0])
        w_tail = tail_desc.load([c, 0])
        # small terms first
        z = tl.dot(a_tail, w_head.T)
        z = tl.dot(a_head, w_tail.T, z)
        z = tl.dot(a_head, w_head.T, z)
        z = z * DROP + tl.load(offset + c + tl.arange(0, BN))[None, :]
        running += tl.exp2(tl.clamp(tl.maximum(z, 0.1 * z), -bound, bound))

    tl.store(sums + r * SWEEPS + sweep, tl.sum(running, 1))
    tl.debug_barrier()
    if tl.atomic_add(arrivals + blk, 1) == SWEEPS - 1:
        parts = tl.load(sums + r[:, None] * SWEEPS + tl.arange(0, SWEEPS)[None, :], cache_modifier=".cg")
        tl.store(result + r, tl.log(tl.sum(parts, 1)), mask=r < m)
        tl.atomic_xchg(arrivals + blk, 0)


class ModelNew(nn.Module):
    def __init__(self, in_features, out_features, limit):
        super().__init__()
        self.linear = nn.Linear(in_features, out_features)
        self.scale = nn.Parameter(torch.rand(out_features) * 2 + 1)
        self.limit = limit
        assert in_features <= 256 and out_features % (BN * SWEEPS) == 0
        assert limit < 64, "there is no running maximum"
        self.packed = None
        self.scratch = {}

    @torch.no_grad()
    def pack(self):
        """Runs at the first call, once the real weights are in place."""
        factor = self.scale.double() * math.log2(math.e)
        w = self.linear.weight.double() * factor[:, None] * LIFT
        head = w.half()
        tail = (w - head.double()).half()
        box = [BN, w.shape[1]]
        self.packed = (
            TensorDescriptor.from_tensor(head, box),
            TensorDescriptor.from_tensor(tail, box),
            (self.linear.bias.double() * factor).float(),
        )

    def forward(self, x):
        if self.packed is None:
            self.pack()
        m, k = x.shape
        assert k == self.linear.in_features
        blocks = triton.cdiv(m, BM)
        if blocks not in self.scratch:
            self.scratch[blocks] = (
                x.new_empty((blocks * BM, SWEEPS)),
                x.new_zeros((blocks,), dtype=torch.int32),
            )

        result = x.new_empty((m, 1))
        sweep_lse[(blocks, SWEEPS)](
            x.contiguous(),
            *self.packed,
            *self.scratch[blocks],
            result,
            m,
            self.limit * math.log2(math.e),
            K=k,
            COLS=self.linear.out_features // SWEEPS,
            BM=BM,
            BN=BN,
            SWEEPS=SWEEPS,
            DROP=1.0 / LIFT,
            num_warps=8,
            num_stages=2,
        )
        return result
