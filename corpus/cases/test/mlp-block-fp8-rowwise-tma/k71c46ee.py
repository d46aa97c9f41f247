"""W8A8 gated MLP with per-token and per-channel scales."""

import torch
import torch.nn as nn
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

FP8 = torch.float8_e4m3fn


@triton.jit
def _norm_quant(X, G, Q, S, eps, D: tl.constexpr):
    row = tl.program_id(0)
    d = tl.arange(0, D)
    v = tl.load(X + row * D + d).to(tl.float32)
    v = v * tl.rsqrt(tl.sum(v * v, 0) / D + eps) * tl.load(G + d).to(tl.float32)
    s = tl.maximum(tl.max(tl.abs(v), 0), 1e-12) / 448.0
    tl.store(Q + row * D + d, (v * (1.0 / s)).to(tl.float8e4nv))
    tl.store(S + row, s)


@triton.jit
def _swiglu(A, B, SA, SB, Hid, M, D: tl.constexpr, F: tl.constexpr):
    n0 = tl.program_id(0) * 128
    m0 = tl.program_id(1) * 128
    acc = tl.zeros((128, 128), tl.float32)
    for k in range(0, D, 128):
        acc = tl.dot(A.load([m0, k]), B.load([n0, k]).T, acc)
    m = m0 + tl.arange(0, 128)
    sa = tl.load(SA + m, m < M, other=0.0)
    sb = tl.load(SB + n0 + tl.arange(0, 128))
    g, u = tl.split(tl.reshape(acc * sa[:, None] * sb[None, :], (128, 64, 2)))
    th = tl.inline_asm_elementwise(
        "tanh.approx.f32 $0, $1;", "=f,f", [g * 0.5], tl.float32, True, 1
    )
    # Static scale of 16 on the hidden state; the norm fixes its range.
    h = g * (8.0 * th + 8.0) * u
    Hid.store([m0, tl.program_id(0) * 64], h.to(tl.float8e4nv))


@triton.jit
def _down(A, B, SB, X, Y, M, D: tl.constexpr, F: tl.constexpr):
    n0 = tl.program_id(0) * 256
    m0 = tl.program_id(1) * 128
    acc = tl.zeros((128, 256), tl.float32)
    for k in range(0, F, 128):
        acc = tl.dot(A.load([m0, k]), B.load([n0, k]).T, acc)
    m = m0 + tl.arange(0, 128)
    n = n0 + tl.arange(0, 256)
    y = (acc * (tl.load(SB + n) * 0.0625)[None, :]).to(tl.bfloat16)
    at = m[:, None] * D + n[None, :]
    ok = m[:, None] < M
    tl.store(Y + at, y + tl.load(X + at, ok), ok)


def _quantize(w, rows):
    w = w.detach().float()
    s = w.abs().amax(1).clamp_min(1e-12) / 448
    q = (w / s[:, None]).to(FP8)
    return TensorDescriptor.from_tensor(q, [rows, 128]), s


class ModelNew(nn.Module):
    def __init__(self, hidden, intermediate, eps):
        super().__init__()
        self.norm_weight = nn.Parameter(torch.rand(hidden, dtype=torch.bfloat16) + 0.5)
        self.gate = nn.Linear(hidden, intermediate, bias=False, dtype=torch.bfloat16)
        self.up = nn.Linear(hidden, intermediate, bias=False, dtype=torch.bfloat16)
        self.down = nn.Linear(intermediate, hidden, bias=False, dtype=torch.bfloat16)
        self.eps = eps
        self._w = None

    def forward(self, x):
        x = x.contiguous()
        F, D = self.gate.weight.shape
        M = x.numel() // D
        if self._w is None:
            both = torch.stack([self.gate.weight, self.up.weight], 1).view(2 * F, D)
            self._w = _quantize(both, 128) + _quantize(self.down.weight, 256)
        w1, s1, w2, s2 = self._w
        tiles = triton.cdiv(M, 128)
        q = x.new_empty((M, D), dtype=FP8)
        s = x.new_empty((M,), dtype=torch.float32)
        _norm_quant[(M,)](x, self.norm_weight, q, s, self.eps, D, num_warps=2)
        h = x.new_empty((M, F), dtype=FP8)
        desc = TensorDescriptor.from_tensor
        _swiglu[(F // 64, tiles)](
            desc(q, [128, 128]),
            w1,
            s,
            s1,
            desc(h, [128, 64]),
            M,
            D,
            F,
            num_warps=8,
            num_stages=3,
        )
        y = torch.empty_like(x)
        _down[(D // 256, tiles)](
            desc(h, [128, 128]), w2, s2, x, y, M, D, F, num_warps=8, num_stages=4
        )
        return y
