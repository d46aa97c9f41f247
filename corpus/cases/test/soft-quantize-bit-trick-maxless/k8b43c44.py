import torch
import torch.nn as nn
import triton
import triton.language as tl

# No running maximum. Each row is shifted by a bound that follows from its length,
# and bfloat16 weights have the range to absorb the slack. Alternate tiles take
# their exponentials from the special function unit and from the FMA pipe.


@triton.jit
def fma_exp2(t):
    t = tl.maximum(t, -125.0)
    n = t + 12582912.0
    r = t - (n - 12582912.0)
    y = (0.23843 * r + 0.70345) * r + 1.00044
    y = y.to(tl.int32, bitcast=True) + (n.to(tl.int32, bitcast=True) << 23)
    return y.to(tl.float32, bitcast=True)


@triton.jit
def visit(x, shift, num, den, Keys, Vals, Off, j0, D: tl.constexpr, TRICK: tl.constexpr):
    j = j0 + tl.arange(0, 64)
    d = tl.arange(0, D)
    keys = tl.load(Keys + j[None, :] * D + d[:, None])
    t = tl.dot(x, keys, tl.load(Off + j)[None, :] - shift[:, None])
    if TRICK:
        p = fma_exp2(t)
    else:
        p = tl.exp2(t)
    pb = p.to(tl.bfloat16)
    num = tl.dot(pb, tl.load(Vals + j[:, None] * D + d[None, :]), num)
    # the tensor cores sum the rounded weights as well
    den = tl.dot(pb, tl.full((64, 16), 1.0, tl.bfloat16), den)
    return num, den


@triton.jit
def quantize_rows(X, Keys, Vals, Off, Y, n, reach, C: tl.constexpr, D: tl.constexpr):
    i = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None]
    at = i * D + tl.arange(0, D)[None, :]
    x = tl.load(X + at, mask=i < n, other=0.0)
    wide = x.to(tl.float32)
    shift = tl.sqrt(tl.sum(wide * wide, 1)) * reach - 100.0
    shift = tl.maximum(shift, 0.0)
    num = tl.zeros((64, D), tl.float32)
    den = tl.zeros((64, 16), tl.float32)
    for j0 in range(0, C, 128):
        num, den = visit(x, shift, num, den, Keys, Vals, Off, j0, D, False)
        num, den = visit(x, shift, num, den, Keys, Vals, Off, j0 + 64, D, True)
    y = num * (1.0 / tl.max(den, 1))[:, None]
    tl.store(Y + at, y.to(tl.float16), mask=i < n)


class ModelNew(nn.Module):
    def __init__(self, codes, width, temperature):
        super().__init__()
        self.codebook = nn.Parameter(torch.randn(codes, width, dtype=torch.float16))
        self.temperature = temperature
        self.tables = None

    def build_tables(self):
        c = self.codebook.detach().float()
        rate = 1.4426950408889634 / self.temperature
        off = -rate * c.square().sum(1)
        keys = (2 * rate * c).half()
        reach = keys.float().norm(dim=1).max().item()
        return keys, c.bfloat16(), off - off.max(), reach

    def forward(self, x):
        if self.tables is None:
            self.tables = self.build_tables()
        keys, vals, off, reach = self.tables
        x = x.contiguous()
        y = torch.empty_like(x)
        n = x.shape[0]
        quantize_rows[(triton.cdiv(n, 64),)](
            x, keys, vals, off, y, n, reach, *keys.shape, num_warps=4, num_stages=2
        )
        return y
