"""Sliding-window attention block with every matrix product in e4m3."""

import math

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def ln_kernel(X, Z, L, LP, eps, C: tl.constexpr):
    # Z is padded to LP rows for each sequence
    b = tl.program_id(1)
    t = tl.program_id(0) * 8 + tl.arange(0, 8)[:, None]
    c = tl.arange(0, C)[None, :]
    x = tl.load(X + (b * L + t) * C + c, mask=t < L, other=0.0).to(tl.float32)
    mu = tl.sum(x, 1) / C
    var = tl.maximum(tl.sum(x * x, 1) / C - mu * mu, 0.0)
    z = (x - mu[:, None]) * (8.0 * tl.rsqrt(var + eps))[:, None]
    tl.store(Z + (b * LP + t) * C + c, z.to(tl.float8e4nv))


@triton.jit
def qkv_kernel(Z, W, S, B, QK, VT, R, C: tl.constexpr):
    n = tl.program_id(0) * 128 + tl.arange(0, 128)
    m = tl.program_id(1) * 128 + tl.arange(0, 128)
    k = tl.arange(0, 128)
    acc = tl.zeros((128, 128), tl.float32)
    for k0 in range(0, C, 128):
        a = tl.load(Z + m[:, None] * C + (k0 + k)[None, :])
        w = tl.load(W + n[None, :] * C + (k0 + k)[:, None])
        acc = tl.dot(a, w, acc)
    r = (acc * tl.load(S + n)[None, :] + tl.load(B + n)[None, :]).to(tl.float8e4nv)
    if tl.program_id(0) * 128 < 2 * C:
        tl.store(QK + m[:, None] * (2 * C) + n[None, :], r)
    else:
        tl.store(VT + (n[None, :] - 2 * C) * R + m[:, None], r)


@triton.jit
def window_kernel(
    QK, VT, Y, R, LP, scale, C: tl.constexpr, D: tl.constexpr, WIN: tl.constexpr
):
    q0 = tl.program_id(0) * 64
    ch = tl.program_id(1) * D + tl.arange(0, D)
    base = tl.program_id(2) * LP
    i = q0 + tl.arange(0, 64)
    q = tl.load(QK + (base + i)[:, None] * (2 * C) + ch[None, :])
    top = tl.full((64,), -1e30, tl.float32)
    den = tl.zeros((64,), tl.float32)
    acc = tl.zeros((64, D), tl.float32)
    steps = q0 // 64 - tl.maximum(q0 - WIN + 1, 0) // 64 + 1
    for step in range(steps):
        k0 = q0 - step * 64
        j = k0 + tl.arange(0, 64)
        k = tl.load(QK + (base + j)[None, :] * (2 * C) + C + ch[:, None])
        v = tl.load(VT + ch[None, :] * R + (base + j)[:, None])
        s = tl.dot(q, k) * scale
        gap = i[:, None] - j[None, :]
        s = tl.where(gap.to(tl.uint32) < WIN, s, float("-inf"))
        new = tl.maximum(top, tl.max(s, 1))
        p = tl.exp2(s - (new - 7.0)[:, None])
        fade = tl.exp2(top - new)
        den = den * fade + tl.sum(p, 1)
        acc = tl.dot(p.to(tl.float8e4nv), v, acc * fade[:, None])
        top = new
    y = acc * (1.0 / den)[:, None]
    tl.store(Y + (base + i)[:, None] * C + ch[None, :], y.to(tl.float8e4nv))


@triton.jit
def out_kernel(Y, W, S, B, X, O, L, LP, C: tl.constexpr):
    n = tl.program_id(0) * 128 + tl.arange(0, 128)
    t = tl.program_id(1) * 128 + tl.arange(0, 128)
    b = tl.program_id(2)
    k = tl.arange(0, 128)
    acc = tl.zeros((128, 128), tl.float32)
    for k0 in range(0, C, 128):
        y = tl.load(Y + (b * LP + t)[:, None] * C + (k0 + k)[None, :])
        acc = tl.dot(y, tl.load(W + n[None, :] * C + (k0 + k)[:, None]), acc)
    d = (acc * tl.load(S + n)[None, :] + tl.load(B + n)[None, :]).to(tl.float16)
    at = (b * L + t)[:, None] * C + n[None, :]
    tl.store(O + at, d + tl.load(X + at, mask=t[:, None] < L), mask=t[:, None] < L)


def e4m3(w):
    # Near-uniform rows lose least when they end at the top of a binade.
    s = w.abs().amax(1).clamp_min(1e-12) / 256
    return (w / s[:, None]).to(torch.float8_e4m3fn), s


class ModelNew(nn.Module):
    def __init__(self, width, heads, window):
        super().__init__()
        self.norm = nn.LayerNorm(width, dtype=torch.float16)
        self.qkv = nn.Linear(width, 3 * width, dtype=torch.float16)
        self.proj = nn.Linear(width, width, dtype=torch.float16)
        self.heads = heads
        self.window = window
        self.cache = None

    def forward(self, x):
        B, L, C = x.shape
        if self.cache is None:
            w = self.qkv.weight.float()
            bias = self.qkv.bias.float() + (w * self.norm.bias.float()).sum(1)
            w1, s1 = e4m3(w * self.norm.weight.float())
            w2, s2 = e4m3(self.proj.weight.float())
            # q, k, v and y are all held at 16 times their value
            self.cache = (w1, s1 * 2, bias * 16, w2, s2 / 16, self.proj.bias.float())
        w1, s1, b1, w2, s2, b2 = self.cache
        x = x.contiguous()
        D = C // self.heads
        LP = triton.cdiv(L, 128) * 128
        R = B * LP
        z, qk, vt = w1.new_empty(R * C), w1.new_empty(2 * R * C), w1.new_empty(R * C)
        out = torch.empty_like(x)
        ln_kernel[(LP // 8, B)](x, z, L, LP, self.norm.eps, C)
        qkv_kernel[(3 * C // 128, R // 128)](z, w1, s1, b1, qk, vt, R, C, num_warps=8)
        scale = math.log2(math.e) * D**-0.5 / 256
        window_kernel[(LP // 64, self.heads, B)](qk, vt, z, R, LP, scale, C, D, self.window)
        out_kernel[(C // 128, LP // 128, B)](z, w2, s2, b2, x, out, L, LP, C, num_warps=8)
        return out
