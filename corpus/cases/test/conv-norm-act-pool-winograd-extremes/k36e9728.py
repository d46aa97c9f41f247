"""Winograd F(2x2, 3x3) in half precision. One Winograd tile is one pooling window.

Mish falls and then rises, so its maximum over a window is at the window's largest
or smallest input. Only those two are kept.
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def to_nhwc(X, XH, HW, CI: tl.constexpr):
    p = tl.program_id(0) * 256 + tl.arange(0, 256)[:, None]
    c = tl.arange(0, CI)[None, :]
    base = tl.program_id(1) * HW * CI
    v = tl.load(X + base + c * HW + p, mask=p < HW)
    tl.store(XH + base + p * CI + c, v.to(tl.float16), mask=p < HW)


@triton.jit
def wino_row(pa, pb, pu, SIGN: tl.constexpr, CI: tl.constexpr, CO: tl.constexpr):
    if SIGN > 0:
        t0 = tl.load(pa) + tl.load(pb)
        t1 = tl.load(pa + CI) + tl.load(pb + CI)
        t2 = tl.load(pa + 2 * CI) + tl.load(pb + 2 * CI)
        t3 = tl.load(pa + 3 * CI) + tl.load(pb + 3 * CI)
    else:
        t0 = tl.load(pa) - tl.load(pb)
        t1 = tl.load(pa + CI) - tl.load(pb + CI)
        t2 = tl.load(pa + 2 * CI) - tl.load(pb + 2 * CI)
        t3 = tl.load(pa + 3 * CI) - tl.load(pb + 3 * CI)
    m1 = tl.dot(t1 + t2, tl.load(pu + CI * CO), out_dtype=tl.float16)
    m2 = tl.dot(t2 - t1, tl.load(pu + 2 * CI * CO), out_dtype=tl.float16)
    left = tl.dot(t0 - t2, tl.load(pu), m1 + m2, out_dtype=tl.float16)
    right = tl.dot(t3 - t1, tl.load(pu + 3 * CI * CO), m1 - m2, out_dtype=tl.float16)
    return left, right


@triton.jit
def wino_conv(
    XH, U, Hi, Lo, St, H: tl.constexpr, W: tl.constexpr, CI: tl.constexpr, CO: tl.constexpr
):
    PW: tl.constexpr = (W - 2) // 2
    P: tl.constexpr = (H - 2) // 2 * PW
    n = tl.program_id(1)
    t = tl.program_id(0) * 64 + tl.arange(0, 64)
    ts = tl.minimum(t, P - 1)
    ci = tl.arange(0, CI)
    co = tl.arange(0, CO)
    r0 = XH + ((n * H + ts // PW * 2) * W + ts % PW * 2)[:, None] * CI + ci[None, :]
    r1 = r0 + W * CI
    r2 = r1 + W * CI
    r3 = r2 + W * CI
    pu = U + co[None, :] * CI + ci[:, None]
    a, b = wino_row(r0, r2, pu, -1, CI, CO)
    c, d = wino_row(r1, r2, pu + 4 * CI * CO, 1, CI, CO)
    e, f = wino_row(r2, r1, pu + 8 * CI * CO, -1, CI, CO)
    a += c + e
    b += d + f
    g, h = wino_row(r1, r3, pu + 12 * CI * CO, -1, CI, CO)
    c = c - e - g
    d = d - f - h
    live = (t < P)[:, None]
    at = (n * P + t)[:, None] * CO + co[None, :]
    tl.store(Hi + at, tl.maximum(tl.maximum(a, b), tl.maximum(c, d)), live)
    tl.store(Lo + at, tl.minimum(tl.minimum(a, b), tl.minimum(c, d)), live)
    s1 = tl.where(live, ((a + b) + (c + d)).to(tl.float32), 0.0)
    s2 = tl.where(live, (a * a + b * b + c * c + d * d).to(tl.float32), 0.0)
    tl.atomic_add(St + n * 2 * CO + co, tl.sum(s1, 0), sem="relaxed")
    tl.atomic_add(St + n * 2 * CO + CO + co, tl.sum(s2, 0), sem="relaxed")


@triton.jit
def mish(z):
    e = tl.exp(tl.minimum(z, 15.0))
    w = e * (e + 2.0)
    return z * w / (w + 2.0)


@triton.jit
def finish(
    Hi, Lo, St, Cb, Ga, Be, Sc, Y, eps, P: tl.constexpr, CO: tl.constexpr, G: tl.constexpr
):
    n = tl.program_id(1)
    co = tl.arange(0, CO)
    peers = (co // G * G)[:, None] + tl.arange(0, G)[None, :]
    cb = tl.load(Cb + peers)
    m1 = tl.load(St + n * 2 * CO + peers) / (4 * P)
    m2 = tl.load(St + n * 2 * CO + CO + peers) / (4 * P)
    mean = tl.sum(m1 + cb, 1) / G
    var = tl.sum(m2 + cb * (2 * m1 + cb), 1) / G - mean * mean
    k = tl.load(Ga + co) * tl.rsqrt(tl.maximum(var, 0.0) + eps)
    o = tl.load(Be + co) + (tl.load(Cb + co) - mean) * k
    t = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None]
    at = (n * P + t) * CO + co[None, :]
    hi = tl.load(Hi + at, t < P).to(tl.float32) * k[None, :] + o[None, :]
    lo = tl.load(Lo + at, t < P).to(tl.float32) * k[None, :] + o[None, :]
    y = tl.maximum(mish(hi), mish(lo)) * tl.load(Sc + co)[None, :]
    tl.store(Y + (n * CO + co[None, :]) * P + t, y, t < P)


class ModelNew(nn.Module):
    def __init__(self, in_channels, out_channels, groups):
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, 3)
        self.norm = nn.GroupNorm(groups, out_channels)
        self.scale = nn.Parameter(torch.rand(out_channels, 1, 1) + 0.5)
        self.u = None

    def forward(self, x):
        n, ci, h, w = x.shape
        co = self.conv.out_channels
        if self.u is None:
            g = x.new_tensor([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
            g = g.double()
            u = torch.einsum("ai,ocij,bj->aboc", g, self.conv.weight.double(), g)
            self.u = u.half().contiguous()
        ph, pw = (h - 2) // 2, (w - 2) // 2
        xh = self.u.new_empty(x.numel())
        hi, lo = self.u.new_empty(n * ph * pw * co), self.u.new_empty(n * ph * pw * co)
        stats = x.new_zeros(n * 2 * co)
        y = x.new_empty(n, co, ph, pw)
        to_nhwc[(triton.cdiv(h * w, 256), n)](x.contiguous(), xh, h * w, ci)
        grid = (triton.cdiv(ph * pw, 64), n)
        wino_conv[grid](xh, self.u, hi, lo, stats, h, w, ci, co)
        gn = self.norm
        affine = (self.conv.bias, gn.weight, gn.bias, self.scale)
        finish[grid](hi, lo, stats, *affine, y, gn.eps, ph * pw, co, co // gn.num_groups)
        return y
