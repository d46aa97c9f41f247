"""Attention block with the layer norm inside the QKV GEMM.

A program normalizes 64 full rows once, keeps them on chip and sweeps its share
of the QKV weights. Results are written head-major. The norm's affine part and
the softmax scale are folded into the weights. Softmax rows sum to one, so the V
bias moves into the projection's bias. The attention kernel also seeds the output
with x plus that bias, and cuBLAS adds the projection in place.
"""
import torch
import torch.nn as nn
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def norm_qkv(x_ptr, w_desc, b_ptr, heads_ptr, tokens, eps, WIDTH: tl.constexpr, DH: tl.constexpr, SWEEP: tl.constexpr):
    tok = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None]
    x = tl.load(x_ptr + tok * WIDTH + tl.arange(0, WIDTH)[None, :], mask=tok < tokens, other=0.0).to(tl.float32)
    x = x - tl.sum(x, 1)[:, None] / WIDTH
    unit = (x * tl.rsqrt(tl.sum(x * x, 1) / WIDTH + eps)[:, None]).to(tl.float16)
    d = tl.arange(0, DH)[None, :]
    for j in tl.range(0, SWEEP, num_stages=2):
        plane = tl.program_id(1) * SWEEP + j
        y = tl.dot(unit, w_desc.load([plane * DH, 0]).T) + tl.load(b_ptr + plane * DH + d)
        tl.store(heads_ptr + (plane * tokens + tok) * DH + d, y.to(tl.float16), mask=tok < tokens)


@triton.jit
def sweep_keys(q, pos, k_ptr, v_ptr, top, norm, acc, start, stop, length,
               WINDOW: tl.constexpr, DH: tl.constexpr, BK: tl.constexpr, EDGE: tl.constexpr):
    for j0 in range(start, stop, BK):
        j = j0 + tl.arange(0, BK)
        off = tl.minimum(j, length - 1)[:, None] * DH + tl.arange(0, DH)[None, :]
        s = tl.dot(q, tl.trans(tl.load(k_ptr + off)))
        if EDGE:
            gap = pos[:, None] - j[None, :]
            s = tl.where((gap >= 0) & (gap < WINDOW), s, float("-inf"))
        new_top = tl.maximum(top, tl.max(s, 1))
        w = tl.exp2(s - new_top[:, None])
        old = tl.exp2(top - new_top)
        norm = norm * old + tl.sum(w, 1)
        acc = tl.dot(w.to(tl.float16), tl.load(v_ptr + off), acc * old[:, None])
        top = new_top
    return top, norm, acc


@triton.jit
def banded(heads_ptr, x_ptr, seed_ptr, y_ptr, out_ptr, tokens, length,
           HEADS: tl.constexpr, DH: tl.constexpr, WINDOW: tl.constexpr, BQ: tl.constexpr):
    q0 = tl.program_id(0) * BQ
    head = tl.program_id(1)
    first = tl.program_id(2) * length
    pos = q0 + tl.arange(0, BQ)
    d = tl.arange(0, DH)[None, :]
    ok = pos[:, None] < length
    q_ptr = heads_ptr + (head * tokens + first) * DH
    k_ptr = q_ptr + HEADS * tokens * DH
    v_ptr = k_ptr + HEADS * tokens * DH
    q = tl.load(q_ptr + pos[:, None] * DH + d, mask=ok, other=0.0)

    top = tl.full((BQ,), -1e30, tl.float32)
    norm = tl.zeros((BQ,), tl.float32)
    acc = tl.zeros((BQ, DH), tl.float32)
    oldest = tl.maximum(q0 - WINDOW + 1, 0) // BQ * BQ
    clear = tl.minimum(tl.cdiv(tl.maximum(q0 + BQ - WINDOW, 0), BQ) * BQ, q0)
    top, norm, acc = sweep_keys(q, pos, k_ptr, v_ptr, top, norm, acc, oldest, clear, length, WINDOW, DH, BQ, True)
    top, norm, acc = sweep_keys(q, pos, k_ptr, v_ptr, top, norm, acc, clear, q0, length, WINDOW, DH, BQ, False)
    top, norm, acc = sweep_keys(q, pos, k_ptr, v_ptr, top, norm, acc, q0, q0 + BQ, length, WINDOW, DH, BQ, True)

    at = (first + pos[:, None]) * (HEADS * DH) + head * DH + d
    tl.store(y_ptr + at, (acc / norm[:, None]).to(tl.float16), mask=ok)
    seeded = tl.load(x_ptr + at, mask=ok, eviction_policy="evict_first").to(tl.float32) + tl.load(seed_ptr + head * DH + d)
    tl.store(out_ptr + at, seeded.to(tl.float16), mask=ok)


class ModelNew(nn.Module):
    def __init__(self, width, heads, window):
        super().__init__()
        self.norm = nn.LayerNorm(width, dtype=torch.float16)
        self.qkv = nn.Linear(width, 3 * width, dtype=torch.float16)
        self.proj = nn.Linear(width, width, dtype=torch.float16)
        self.heads = heads
        self.window = window
        self.folded = None

    @torch.no_grad()
    def fold(self, width):
        dh = width // self.heads
        w = self.qkv.weight.float()
        b = self.qkv.bias.float() + w @ self.norm.bias.float()
        w = w * self.norm.weight.float()
        w[:width] *= dh**-0.5 * 1.4426950408889634
        b[:width] *= dh**-0.5 * 1.4426950408889634
        seed = self.proj.bias.float() + self.proj.weight.float() @ b[2 * width:]
        b[2 * width:] = 0
        self.folded = (TensorDescriptor.from_tensor(w.half(), [dh, width]), b, seed, self.proj.weight.detach().t())
        return self.folded

    def forward(self, x):
        batch, length, width = x.shape
        w_desc, bias, seed, proj_t = self.folded or self.fold(width)
        x = x.contiguous()
        tokens, dh, planes = batch * length, width // self.heads, 3 * self.heads
        sweep = planes if tokens >= 4096 else 3
        heads = x.new_empty(planes, tokens, dh)
        norm_qkv[(triton.cdiv(tokens, 64), planes // sweep)](x, w_desc, bias, heads, tokens, self.norm.eps, width, dh,
                                                             sweep, num_warps=8)
        y, out = x.new_empty(tokens, width), x.new_empty(tokens, width)
        banded[(triton.cdiv(length, 64), self.heads, batch)](heads, x, seed, y, out, tokens, length, self.heads, dh,
                                                             self.window, 64, num_warps=4, num_stages=2)
        return out.addmm_(y, proj_t).view(batch, length, width)
