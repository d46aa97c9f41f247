"""Convolve twice and store nothing in between.

The convolution is cheap on tensor cores and its output is large. Pass one keeps
only the group moments. Pass two repeats it, then normalizes, applies Mish and
pools in registers. In channels-last order, four neighbouring pixels are 64
contiguous halves, so a kernel row is one K = 64 product with a zero fourth tap.
"""
import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def repack(src, dst, moments, area, n_moments, CIN: tl.constexpr):
    img = tl.program_id(1)
    pix = tl.program_id(0) * 128 + tl.arange(0, 128)
    ch = tl.arange(0, CIN)
    block = tl.load(src + (img * CIN + ch[:, None]) * area + pix[None, :], mask=pix[None, :] < area)
    tl.store(dst + (img * area + pix[None, :]) * CIN + ch[:, None], block.to(tl.float16), mask=pix[None, :] < area)
    if tl.program_id(0) == 0:
        tl.store(moments + img * n_moments + pix, 0.0, mask=pix < n_moments)


@triton.jit
def conv_row(line, w0, w1, w2, PITCH: tl.constexpr):
    acc = tl.dot(w0, tl.load(line))
    acc = tl.dot(w1, tl.load(line + PITCH), acc)
    return tl.dot(w2, tl.load(line + 2 * PITCH), acc)


@triton.jit
def mish(z):
    e = tl.exp2(z * 1.4426950408889634)
    r = tl.inline_asm_elementwise("rcp.approx.ftz.f32 $0, $1;", "=f,f", [e * (e + 2.0) + 2.0],
                                  dtype=tl.float32, is_pure=True, pack=1)
    return z - 2.0 * z * r


@triton.jit
def conv_pass(xt, wt, bias_ptr, moments, gamma, beta, scale, out, eps,
              H: tl.constexpr, W: tl.constexpr, CIN: tl.constexpr, COUT: tl.constexpr, GROUPS: tl.constexpr,
              BAND: tl.constexpr, BW: tl.constexpr, FINAL: tl.constexpr):
    OH: tl.constexpr = H - 2
    OW: tl.constexpr = W - 2
    PER: tl.constexpr = COUT // GROUPS
    img = tl.program_id(1)
    y0 = tl.program_id(0) * BAND
    c = tl.arange(0, COUT)
    k = tl.arange(0, 4 * CIN)
    x = tl.arange(0, BW)
    wp = wt + c[:, None] * (4 * CIN) + k[None, :]
    w0 = tl.load(wp)
    w1 = tl.load(wp + COUT * 4 * CIN)
    w2 = tl.load(wp + 2 * COUT * 4 * CIN)
    bias = tl.load(bias_ptr + c)
    base = xt + (img * (H * W) + tl.minimum(x, OW - 1))[None, :] * CIN + k[:, None]
    mine = moments + img * (2 * GROUPS)

    if FINAL:
        mean = tl.load(mine + c // PER) / (OH * OW * PER)
        var = tl.load(mine + GROUPS + c // PER) / (OH * OW * PER) - mean * mean
        a = tl.load(gamma + c) * tl.rsqrt(tl.maximum(var, 0.0) + eps)
        b = (tl.load(beta + c) + (bias - mean) * a)[:, None]
        sc = tl.load(scale + c)[:, None]
        px = tl.arange(0, BW // 2)[None, :]
        for py in range(y0 // 2, tl.minimum((y0 + BAND) // 2, OH // 2)):
            line = base + 2 * py * (W * CIN)
            upper = mish(conv_row(line, w0, w1, w2, W * CIN) * a[:, None] + b) * sc
            lower = mish(conv_row(line + W * CIN, w0, w1, w2, W * CIN) * a[:, None] + b) * sc
            pooled = tl.max(tl.reshape(tl.maximum(upper, lower), (COUT, BW // 2, 2)), 2)
            tl.store(out + ((img * COUT + c[:, None]) * (OH // 2) + py) * (OW // 2) + px, pooled, mask=px < OW // 2,
                     cache_modifier=".cs")
    else:
        s1 = tl.zeros((COUT,), tl.float32)
        s2 = tl.zeros((COUT,), tl.float32)
        for y in range(y0, tl.minimum(y0 + BAND, OH)):
            v = tl.where(x[None, :] < OW, conv_row(base + y * (W * CIN), w0, w1, w2, W * CIN) + bias[:, None], 0.0)
            s1 += tl.sum(v, 1)
            s2 += tl.sum(v * v, 1)
        g = tl.arange(0, GROUPS)
        tl.atomic_add(mine + g, tl.sum(tl.reshape(s1, (GROUPS, PER)), 1), sem="relaxed")
        tl.atomic_add(mine + GROUPS + g, tl.sum(tl.reshape(s2, (GROUPS, PER)), 1), sem="relaxed")


class ModelNew(nn.Module):
    def __init__(self, in_channels, out_channels, groups):
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, 3)
        self.norm = nn.GroupNorm(groups, out_channels)
        self.scale = nn.Parameter(torch.rand(out_channels, 1, 1) + 0.5)
        self.rows = None
        self.spaces = {}

    def forward(self, x):
        n, cin, h, w = x.shape
        cout, groups = self.norm.num_channels, self.norm.num_groups
        if self.rows is None:
            self.rows = nn.functional.pad(self.conv.weight.detach(), (0, 1)).permute(2, 0, 3, 1).contiguous().half()
        if x.shape not in self.spaces:
            # one spare pixel for the zero tap of the very last window
            self.spaces[x.shape] = (self.rows.new_zeros((n * h * w + 1) * cin), x.new_empty(n, 2 * groups))
        xt, moments = self.spaces[x.shape]
        repack[(triton.cdiv(h * w, 128), n)](x.contiguous(), xt, moments, h * w, 2 * groups, cin)
        out = x.new_empty(n, cout, (h - 2) // 2, (w - 2) // 2)
        band, bw = 16, max(16, triton.next_power_of_2(w - 2))
        for final in (False, True):
            conv_pass[(triton.cdiv(h - 2, band), n)](
                xt, self.rows, self.conv.bias, moments, self.norm.weight, self.norm.bias, self.scale, out,
                self.norm.eps, h, w, cin, cout, groups, band, bw, final, num_warps=4, num_stages=2)
        return out
