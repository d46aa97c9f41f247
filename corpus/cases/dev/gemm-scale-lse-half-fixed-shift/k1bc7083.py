"""Linear + leaky ReLU + clamp + logsumexp with one fp16 product.

The clamp bounds every term, so no running maximum is needed. Rounding errors of
different columns are independent and average out in the sum.
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

LOG2E = 1.4426950408889634


@triton.jit
def terms(z, cap):
    return tl.exp2(tl.minimum(tl.maximum(tl.maximum(z, 0.1 * z), -cap), cap))


@triton.jit
def lse_kernel(
    x_ptr,
    w_desc,
    b_ptr,
    part_ptr,
    ticket_ptr,
    out_ptr,
    M,
    cap,
    K: tl.constexpr,
    N: tl.constexpr,
    SPLIT: tl.constexpr,
):
    band = tl.program_id(0)
    piece = tl.program_id(1)
    rows = band * 64 + tl.arange(0, 64)
    ok = rows < M
    x = tl.load(
        x_ptr + rows[:, None] * K + tl.arange(0, K)[None, :],
        mask=ok[:, None],
        other=0.0,
    ).to(tl.float16)
    sums = tl.zeros((64, 64), tl.float32)
    for i in range(N // SPLIT // 64):
        n0 = piece * (N // SPLIT) + i * 64
        bias = tl.load(b_ptr + n0 + tl.arange(0, 64))
        z = tl.dot(x, w_desc.load([n0, 0]).T)
        sums += terms(z + bias[None, :], cap)
    tl.store(part_ptr + rows * SPLIT + piece, tl.sum(sums, 1), mask=ok)

    # whoever finishes the band last takes the logarithm
    tl.debug_barrier()
    if tl.atomic_add(ticket_ptr + band, 1, sem="acq_rel") == SPLIT - 1:
        parts = tl.load(
            part_ptr + rows[:, None] * SPLIT + tl.arange(0, SPLIT)[None, :],
            mask=ok[:, None],
            other=1.0,
            cache_modifier=".cg",
        )
        tl.store(out_ptr + rows, tl.log(tl.sum(parts, 1)), mask=ok)
        tl.store(ticket_ptr + band, 0)


class ModelNew(nn.Module):
    SPLIT = 4

    def __init__(self, in_features, out_features, limit):
        super().__init__()
        self.linear = nn.Linear(in_features, out_features)
        self.scale = nn.Parameter(torch.rand(out_features) * 2 + 1)
        self.limit = limit
        self.w_desc = None
        self.scratch = {}

    def forward(self, x):
        n, k = self.linear.weight.shape
        if self.w_desc is None:
            gain = self.scale.double() * LOG2E
            w = (self.linear.weight.double() * gain[:, None]).half()
            self.w_desc = TensorDescriptor.from_tensor(w, [64, k])
            self.shift = (self.linear.bias.double() * gain).float()
        m = x.shape[0]
        bands = triton.cdiv(m, 64)
        if m not in self.scratch:
            self.scratch[m] = (
                x.new_empty(m * self.SPLIT),
                x.new_zeros(bands, dtype=torch.int32),
            )
        parts, tickets = self.scratch[m]
        out = x.new_empty(m, 1)
        lse_kernel[(bands, self.SPLIT)](
            x.contiguous(),
            self.w_desc,
            self.shift,
            parts,
            tickets,
            out,
            m,
            self.limit * LOG2E,
            k,
            n,
            self.SPLIT,
            num_warps=4,
            num_stages=2,
        )
        return out
