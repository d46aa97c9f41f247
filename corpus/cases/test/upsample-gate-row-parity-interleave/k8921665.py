"""Fused transposed convolution, channel norm, GELU and gate.

A stride-2 4x4 transposed convolution is four 2x2 convolutions, one per output
parity. A program owns one row parity of a run of input pixels and computes both
column parities on tensor cores. The two results are interleaved in registers,
so skip and out move as full vectors. The upsampled image never reaches memory.
"""
import torch
import torch.nn as nn
import torch.nn.functional as F
import triton
import triton.language as tl


@triton.jit
def _tanh(v):
    return tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [v], dtype=tl.float32, is_pure=True, pack=1)


@triton.jit
def _normalize(acc, C: tl.constexpr, EPS: tl.constexpr):
    d = acc - (tl.sum(acc, 1) * (1.0 / C))[:, None]
    return d * tl.rsqrt(tl.sum(d * d, 1) * (1.0 / C) + EPS)[:, None]


@triton.jit
def _up_gate(X, SKIP, TAPS, BIAS, GAMMA, BETA, GB, OUT,
             H: tl.constexpr, W: tl.constexpr, CI: tl.constexpr, C: tl.constexpr,
             EPS: tl.constexpr, BP: tl.constexpr):
    py = tl.program_id(0) % 2
    tile = tl.program_id(0) // 2
    n = tl.program_id(1)
    p = tile * BP + tl.arange(0, BP)
    y = p // W
    x = p % W
    ci = tl.arange(0, CI)
    co = tl.arange(0, C)
    w_off = ci[:, None] * C + co[None, :]

    even = tl.zeros((BP, C), tl.float32) + tl.load(BIAS + co)[None, :]
    odd = even
    for a in tl.static_range(2):
        iy = y + py - a
        ok = (iy >= 0) & (iy < H) & (p < H * W)
        src = X + n * (CI * H * W) + ci[None, :] * (H * W) + (p + (py - a) * W)[:, None]
        mid = tl.load(src, mask=ok[:, None], other=0.0).to(tl.float16)
        left = tl.load(src - 1, mask=(ok & (x > 0))[:, None], other=0.0).to(tl.float16)
        right = tl.load(src + 1, mask=(ok & (x < W - 1))[:, None], other=0.0).to(tl.float16)
        taps = TAPS + (1 - py + 2 * a) * (4 * CI * C) + w_off
        odd = tl.dot(right, tl.load(taps), odd)
        even = tl.dot(mid, tl.load(taps + CI * C), even)
        odd = tl.dot(mid, tl.load(taps + 2 * CI * C), odd)
        even = tl.dot(left, tl.load(taps + 3 * CI * C), even)

    z = tl.interleave(tl.trans(_normalize(even, C, EPS)), tl.trans(_normalize(odd, C, EPS)))
    h = z * tl.load(GAMMA + co)[:, None] + tl.load(BETA + co)[:, None]

    q = tile * (2 * BP) + tl.arange(0, 2 * BP)
    where = q + (q // (2 * W) + py) * (2 * W)
    off = n * (C * 4 * H * W) + co[:, None] * (4 * H * W) + where[None, :]
    live = (q < 2 * H * W)[None, :]
    skip = tl.load(SKIP + off, mask=live, other=0.0, eviction_policy="evict_first")
    gelu = 0.5 * h * (1.0 + _tanh(h * (0.7978845608 + 0.0356774081 * h * h)))
    gate = 0.5 + 0.5 * _tanh(0.5 * (h + tl.load(GB + co)[:, None]))
    tl.store(OUT + off, gelu + skip * gate, mask=live, cache_modifier=".cs")


class ModelNew(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.up = nn.ConvTranspose2d(in_channels, out_channels, 4, stride=2, padding=1)
        self.norm = nn.LayerNorm(out_channels)
        self.gate_bias = nn.Parameter(torch.randn(out_channels, 1, 1))
        self._taps = None
        self._plans = {}

    def _plan(self, shape):
        n, ci, h, w = shape
        block = 64 if h * w >= 256 else 32
        plan = ((2 * triton.cdiv(h * w, block), n), (h, w, ci, self.up.out_channels, self.norm.eps, block))
        if ci % 64 or self.up.out_channels % 16:  # MMA tile
            plan = (None, ())
        self._plans[shape] = plan
        return plan

    def forward(self, x, skip):
        if self._taps is None:
            self._taps = self.up.weight.detach().permute(2, 3, 0, 1).contiguous().half()
        x, skip = x.contiguous(), skip.contiguous()
        grid, consts = self._plans.get(x.shape) or self._plan(x.shape)
        if grid is None:
            h = self.norm(self.up(x).movedim(1, -1)).movedim(-1, 1)
            return torch.addcmul(F.gelu(h), skip, torch.sigmoid(h + self.gate_bias)).contiguous()
        out = torch.empty_like(skip)
        _up_gate[grid](x, skip, self._taps, self.up.bias, self.norm.weight, self.norm.bias,
                       self.gate_bias, out, *consts, num_warps=4)
        return out
