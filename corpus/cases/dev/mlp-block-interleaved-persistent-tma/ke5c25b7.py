"""Gated MLP on persistent TMA GEMMs.

The norm weight is folded into the gate and up matrices, and their rows are
interleaved. One wide MMA then leaves each (gate, up) pair in the same thread.
1 / RMS is a row factor, so it moves to the epilogue and x feeds the GEMM as is.

One kernel serves both GEMMs. GATED picks the epilogue.
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

describe = TensorDescriptor.from_tensor


@triton.jit
def inverse_rms(x, factors, tokens, eps, H: tl.constexpr, R: tl.constexpr):
    t = tl.program_id(0) * R + tl.arange(0, R)
    v = tl.load(x + t[:, None] * H + tl.arange(0, H)[None, :], mask=t[:, None] < tokens, other=0.0)
    v = v.to(tl.float32)
    tl.store(factors + t, tl.rsqrt(tl.sum(v * v, 1) / H + eps), mask=t < tokens)


@triton.jit
def tma_gemm(
    lhs,
    rhs,
    dest,
    extra,
    tokens,
    N: tl.constexpr,
    K: tl.constexpr,
    GATED: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    WORKERS: tl.constexpr,
):
    """extra points at the row factors when GATED, and at the residual otherwise."""
    row_tiles = tl.cdiv(tokens, BM)
    for job in tl.range(tl.program_id(0), row_tiles * (N // BN), WORKERS, flatten=GATED):
        r0 = (job % row_tiles) * BM
        c0 = (job // row_tiles) * BN
        acc = tl.zeros([BM, BN], tl.float32)
        for kk in range(K // BK):
            acc = tl.dot(lhs.load([r0, kk * BK]), rhs.load([c0, kk * BK]).T, acc)

        t = r0 + tl.arange(0, BM)
        if GATED:
            f = tl.load(extra + t, mask=t < tokens, other=0.0)
            g, u = tl.split(tl.reshape(acc * f[:, None], [BM, BN // 2, 2]))
            dest.store([r0, c0 // 2], (g * u * tl.sigmoid(g)).to(tl.bfloat16))
        else:
            c = c0 + tl.arange(0, BN)
            skip = tl.load(extra + t[:, None] * N + c[None, :], mask=t[:, None] < tokens, other=0.0)
            dest.store([r0, c0], (acc + skip.to(tl.float32)).to(tl.bfloat16))


class ModelNew(nn.Module):
    BM, BN, BK = 128, 256, 64

    def __init__(self, hidden, intermediate, eps):
        super().__init__()
        self.norm_weight = nn.Parameter(torch.rand(hidden, dtype=torch.bfloat16) + 0.5)
        self.gate = nn.Linear(hidden, intermediate, bias=False, dtype=torch.bfloat16)
        self.up = nn.Linear(hidden, intermediate, bias=False, dtype=torch.bfloat16)
        self.down = nn.Linear(intermediate, hidden, bias=False, dtype=torch.bfloat16)
        self.eps = eps
        assert hidden % self.BN == 0 and (2 * intermediate) % self.BN == 0
        self.ready = False

    def setup(self, device):
        pairs = torch.stack([self.gate.weight, self.up.weight], dim=1).detach().flatten(0, 1)
        woven = (pairs.float() * self.norm_weight.detach().float()).bfloat16()
        self.woven_desc = describe(woven, [self.BN, self.BK])
        self.down_desc = describe(self.down.weight.detach(), [self.BN, self.BK])
        self.workers = torch.cuda.get_device_properties(device).multi_processor_count
        self.ready = True

    def gemm(
        self,
        lhs: torch.Tensor,
        rhs_desc: TensorDescriptor,
        extra: torch.Tensor,
        gated: bool,
    ) -> torch.Tensor:
        tokens, k = lhs.shape
        n = rhs_desc.shape[0]
        shrink = 2 if gated else 1
        dest = lhs.new_empty((tokens, n // shrink))
        jobs = triton.cdiv(tokens, self.BM) * (n // self.BN)
        tma_gemm[(min(jobs, self.workers),)](
            describe(lhs, [self.BM, self.BK]),
            rhs_desc,
            describe(dest, [self.BM, self.BN // shrink]),
            extra,
            tokens,
            N=n, K=k, GATED=gated,
            BM=self.BM, BN=self.BN, BK=self.BK, WORKERS=self.workers,
            num_warps=8, num_stages=3,
        )
        return dest

    def forward(self, x):
        if not self.ready:
            self.setup(x.device)
        flat = x.contiguous().flatten(0, -2)
        tokens, hidden = flat.shape

        factors = flat.new_empty((tokens,), dtype=torch.float32)
        inverse_rms[(triton.cdiv(tokens, 4),)](flat, factors, tokens, self.eps, H=hidden, R=4)
        inner = self.gemm(flat, self.woven_desc, factors, gated=True)
        return self.gemm(inner, self.down_desc, flat, gated=False).view_as(x)
