"""Implicit-GEMM convolution that never stores its full output.

Mish falls and then rises, so its maximum over a window is reached at the
window's smallest or largest input. The norm is affine, so this also holds for
the raw convolution. The conv kernel keeps just those two values, in fp16.

That argument needs scale >= 0. The sign is checked when the weights are packed.
A model with a negative scale takes the torch path.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F
import triton
import triton.language as tl


@triton.jit
def conv_extrema(
    img,
    taps,
    bias,
    lows,
    highs,
    moments,
    IH: tl.constexpr,
    IW: tl.constexpr,
    CIN: tl.constexpr,
    COUT: tl.constexpr,
    CELLS: tl.constexpr,
):
    PW: tl.constexpr = (IW - 2) // 2
    POOLED: tl.constexpr = ((IH - 2) // 2) * PW
    tile = tl.program_id(0)
    n = tl.program_id(1)
    cell = tile * CELLS + tl.arange(0, CELLS)
    live = (cell < POOLED)[None, :]
    ci = tl.arange(0, CIN)
    co = tl.arange(0, COUT)
    corner = img + (n * CIN + ci[:, None]) * (IH * IW) + (2 * (cell // PW) * IW + 2 * (cell % PW))[None, :]
    w_ptrs = taps + co[:, None] * CIN + ci[None, :]
    b = tl.load(bias + co)[:, None]

    lo = tl.full((COUT, CELLS), float("inf"), tl.float32)
    hi = tl.full((COUT, CELLS), float("-inf"), tl.float32)
    first = tl.zeros((COUT,), tl.float32)
    second = tl.zeros((COUT,), tl.float32)
    for q in range(4):
        acc = tl.zeros((COUT, CELLS), tl.float32)
        for t in tl.static_range(9):
            patch = tl.load(corner + (q // 2 + t // 3) * IW + q % 2 + t % 3, mask=live, other=0.0)
            acc = tl.dot(tl.load(w_ptrs + t * COUT * CIN), patch.to(tl.float16), acc)
        acc = tl.where(live, acc + b, 0.0)
        lo = tl.minimum(lo, acc)
        hi = tl.maximum(hi, acc)
        first += tl.sum(acc, 1)
        second += tl.sum(acc * acc, 1)

    dst = (n * COUT + co[:, None]) * POOLED + cell[None, :]
    tl.store(lows + dst, lo.to(tl.float16), mask=live)
    tl.store(highs + dst, hi.to(tl.float16), mask=live)
    slot = ((n * COUT + co) * tl.num_programs(0) + tile) * 2
    tl.store(moments + slot, first)
    tl.store(moments + slot + 1, second)


@triton.jit
def mish(u):
    t = 1.0 + tl.exp(tl.minimum(u, 15.0))
    return u * (1.0 - 2.0 / (t * t + 1.0))


@triton.jit
def finish_plane(
    lows,
    highs,
    moments,
    gamma,
    beta,
    scale,
    out,
    eps,
    POOLED: tl.constexpr,
    COUT: tl.constexpr,
    CPG: tl.constexpr,
    TILES: tl.constexpr,
    PARTS: tl.constexpr,
    SPAN: tl.constexpr,
):
    plane = tl.program_id(0)
    c = plane % COUT
    k = tl.arange(0, PARTS)
    part = moments + ((plane // CPG) * CPG * TILES + k) * 2
    mu = tl.sum(tl.load(part, mask=k < CPG * TILES, other=0.0)) / (4 * POOLED * CPG)
    ex2 = tl.sum(tl.load(part + 1, mask=k < CPG * TILES, other=0.0)) / (4 * POOLED * CPG)
    a = tl.load(gamma + c) * tl.rsqrt(tl.maximum(ex2 - mu * mu, 0.0) + eps)
    b = tl.load(beta + c) - mu * a

    i = tl.arange(0, SPAN)
    at = plane * POOLED + i
    left = mish(tl.load(lows + at, mask=i < POOLED, other=0.0).to(tl.float32) * a + b)
    right = mish(tl.load(highs + at, mask=i < POOLED, other=0.0).to(tl.float32) * a + b)
    tl.store(out + at, tl.maximum(left, right) * tl.load(scale + c), mask=i < POOLED)


class ModelNew(nn.Module):
    def __init__(self, in_channels, out_channels, groups):
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, 3)
        self.norm = nn.GroupNorm(groups, out_channels)
        self.scale = nn.Parameter(torch.rand(out_channels, 1, 1) + 0.5)
        self._taps = None
        self._scale_ok = False

    def forward(self, x):
        if self._taps is None:
            self._taps = self.conv.weight.detach().permute(2, 3, 0, 1).contiguous().half()
            self._scale_ok = bool((self.scale >= 0).all())
        if not self._scale_ok:
            return F.max_pool2d(F.mish(self.norm(self.conv(x))) * self.scale, 2)

        n, cin, ih, iw = x.shape
        assert ih % 2 == 0 and iw % 2 == 0, "the pooling windows must cover the image"
        cout = self.conv.out_channels
        cpg = cout // self.norm.num_groups
        ph, pw = (ih - 2) // 2, (iw - 2) // 2
        tiles = triton.cdiv(ph * pw, 64)

        lows = x.new_empty((n, cout, ph, pw), dtype=torch.float16)
        highs = torch.empty_like(lows)
        moments = x.new_empty((n, cout, tiles, 2))
        out = x.new_empty((n, cout, ph, pw))
        conv_extrema[(tiles, n)](
            x.contiguous(), self._taps, self.conv.bias, lows, highs, moments,
            IH=ih, IW=iw, CIN=cin, COUT=cout, CELLS=64, num_warps=4, num_stages=1,
        )
        finish_plane[(n * cout,)](
            lows, highs, moments, self.norm.weight, self.norm.bias, self.scale, out, self.norm.eps,
            POOLED=ph * pw, COUT=cout, CPG=cpg, TILES=tiles,
            PARTS=triton.next_power_of_2(cpg * tiles), SPAN=triton.next_power_of_2(ph * pw),
        )
        return out
