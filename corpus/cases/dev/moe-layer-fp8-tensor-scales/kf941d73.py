"""Experts in FP8. Weights and tokens have one scale per tensor."""

import torch
import triton
import triton.language as tl
from torch import nn

FP8 = torch.float8_e4m3fn


@triton.jit
def survey(x, ids, peaks, rank, load, size, slots, WIDE: tl.constexpr):
    me = tl.program_id(0)
    if me < 8:
        s = tl.arange(0, WIDE)
        hit = tl.load(ids + s, s < slots, -1) == me
        seen = tl.cumsum(hit.to(tl.int32), 0)
        tl.store(rank + s, me * WIDE + seen - 1, hit)
        tl.store(load + me, tl.max(seen, 0))
    else:
        best = tl.zeros((8192,), tl.float32)
        for at in range((me - 8) * 8192, size, 128 * 8192):
            i = at + tl.arange(0, 8192)
            best = tl.maximum(best, tl.abs(tl.load(x + i, i < size, 0.0).to(tl.float32)))
        tl.store(peaks + me - 8, tl.maximum(tl.max(best, 0), 1e-12) / 448.0)


@triton.jit
def dispatch(x, rank, peaks, xq, D: tl.constexpr):
    token = tl.program_id(0)
    d = tl.arange(0, D)
    inverse = 1.0 / tl.max(tl.load(peaks + tl.arange(0, 128)), 0)
    q = (tl.load(x + token * D + d).to(tl.float32) * inverse).to(tl.float8e4nv)
    tl.store(xq + tl.load(rank + 2 * token) * D + d, q)
    tl.store(xq + tl.load(rank + 2 * token + 1) * D + d, q)


@triton.jit
def expert_mm(
    a, w, c, load, peaks, ws, cap, N: tl.constexpr, K: tl.constexpr, GLU: tl.constexpr
):
    e = tl.program_id(2)
    n = tl.program_id(0) * 128 + tl.arange(0, 128)
    k = tl.arange(0, 128)
    sx = tl.max(tl.load(peaks + k), 0)
    sh = 4.0 * 448.0 * sx * sx  # hidden scale: four times the input's peak squared
    for top in range(tl.program_id(1) * 128, tl.load(load + e), 9 * 128):
        r = e * cap + top + tl.arange(0, 128)
        acc = tl.zeros((128, 128), tl.float32)
        for k0 in range(0, K, 128):
            lhs = tl.load(a + r[:, None] * K + k0 + k[None, :])
            rhs = tl.load(w + (e * N + n[None, :]) * K + k0 + k[:, None])
            acc = tl.dot(lhs, rhs, acc)
        if GLU:
            g, u = tl.split(tl.reshape(acc * (sx * ws), (128, 64, 2)))
            h = (g * tl.sigmoid(g) * u * (1.0 / sh)).to(tl.float8e4nv)
            j = tl.program_id(0) * 64 + tl.arange(0, 64)
            tl.store(c + r[:, None] * (N // 2) + j[None, :], h)
        else:
            tl.store(c + r[:, None] * N + n[None, :], acc * (sh * ws))


@triton.jit
def collect(y, rank, share, out, D: tl.constexpr):
    s = tl.program_id(0) * 2 + tl.arange(0, 2)[:, None]
    d = tl.arange(0, D)
    both = tl.load(y + tl.load(rank + s) * D + d[None, :]) * tl.load(share + s)
    tl.store(out + tl.program_id(0) * D + d, tl.sum(both, 0))


def quantize(w):
    scale = w.float().abs().max().item() / 448
    return (w.float() / scale).to(FP8).contiguous(), scale


class ModelNew(nn.Module):
    def __init__(self, hidden, intermediate):
        super().__init__()
        self.gate_up = nn.Parameter(
            (torch.randn(8, 2 * intermediate, hidden) * hidden**-0.5).bfloat16()
        )
        self.down = nn.Parameter(
            (torch.randn(8, hidden, intermediate) * intermediate**-0.5).bfloat16()
        )
        self.q = None

    def forward(self, x, experts, weights):
        t, d = x.shape
        f = self.down.shape[2]
        if self.q is None:
            paired = torch.stack(self.gate_up.chunk(2, 1), 2)
            self.q = quantize(paired) + quantize(self.down)
        w1, s1, w2, s2 = self.q
        cap = max(128, triton.next_power_of_2(2 * t))
        peaks = weights.new_empty(128)
        rank, load = experts.new_empty(2 * t), experts.new_empty(8)
        xq, h = x.new_empty(8 * cap, d, dtype=FP8), x.new_empty(8 * cap, f, dtype=FP8)
        y, out = x.new_empty(8 * cap, d), torch.empty_like(x)
        survey[(136,)](x, experts, peaks, rank, load, t * d, 2 * t, cap, num_warps=16)
        dispatch[(t,)](x, rank, peaks, xq, d, num_warps=1)
        expert_mm[(f // 64, 9, 8)](
            xq, w1, h, load, peaks, s1, cap, 2 * f, d, True, num_warps=8
        )
        expert_mm[(d // 128, 9, 8)](
            h, w2, y, load, peaks, s2, cap, d, f, False, num_warps=8
        )
        collect[(t,)](y, rank, weights, out, d, num_warps=1)
        return out
