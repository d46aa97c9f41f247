"""Gated MLP with an int8 first GEMM and an e4m3 second GEMM.

The input is RMS normalized, so the hidden activations have a range that follows
from the weights. One scale for each hidden channel is enough for e4m3.
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def norm_to_int8(X, Q, S, eps, H: tl.constexpr):
    row = tl.program_id(0)
    col = tl.arange(0, H)
    x = tl.load(X + row * H + col).to(tl.float32)
    inv = tl.rsqrt(tl.sum(x * x) / H + eps)
    step = tl.maximum(tl.max(tl.abs(x)), 1e-20) / 127.0
    q = tl.floor(x * (1.0 / step) + 0.5)
    tl.store(Q + row * H + col, q.to(tl.int8))
    tl.store(S + row, step * inv)


@triton.jit
def tanh_fast(x):
    return tl.inline_asm_elementwise(
        "tanh.approx.f32 $0, $1;", "=f,f", [x], dtype=tl.float32, is_pure=True, pack=1
    )


@triton.jit
def gate_up(a_desc, g_desc, u_desc, S, SG, SU, Hid, M, H: tl.constexpr, I: tl.constexpr):
    n0 = tl.program_id(0) * 64
    m0 = tl.program_id(1) * 128
    g = tl.zeros((128, 64), tl.int32)
    u = tl.zeros((128, 64), tl.int32)
    for k in range(0, H, 128):
        a = a_desc.load([m0, k])
        g = tl.dot(a, g_desc.load([n0, k]).T, g, out_dtype=tl.int32)
        u = tl.dot(a, u_desc.load([n0, k]).T, u, out_dtype=tl.int32)
    rows = m0 + tl.arange(0, 128)
    cols = n0 + tl.arange(0, 64)
    s = tl.load(S + rows, mask=rows < M, other=0.0)[:, None]
    half_gate = g.to(tl.float32) * s * tl.load(SG + cols)[None, :]
    up = u.to(tl.float32) * s * tl.load(SU + cols)[None, :]
    h = (half_gate * tanh_fast(half_gate) + half_gate) * up
    tl.store(
        Hid + rows[:, None] * I + cols[None, :],
        h.to(tl.float8e4nv),
        mask=rows[:, None] < M,
    )


@triton.jit
def down_residual(h_desc, w_desc, SD, X, Y, M, H: tl.constexpr, I: tl.constexpr):
    n0 = tl.program_id(0) * 256
    m0 = tl.program_id(1) * 128
    acc = tl.zeros((128, 256), tl.float32)
    for k in range(0, I, 128):
        acc = tl.dot(h_desc.load([m0, k]), w_desc.load([n0, k]).T, acc)
    rows = m0 + tl.arange(0, 128)
    cols = n0 + tl.arange(0, 256)
    delta = (acc * tl.load(SD + cols)[None, :]).to(tl.bfloat16)
    at = rows[:, None] * H + cols[None, :]
    live = rows[:, None] < M
    tl.store(Y + at, tl.load(X + at, mask=live) + delta, mask=live)


def int8_rows(w):
    step = w.abs().amax(1).clamp_min(1e-20) / 127
    return (w / step[:, None]).round().to(torch.int8), step


class ModelNew(nn.Module):
    def __init__(self, hidden, intermediate, eps):
        super().__init__()
        self.norm_weight = nn.Parameter(torch.rand(hidden, dtype=torch.bfloat16) + 0.5)
        self.gate = nn.Linear(hidden, intermediate, bias=False, dtype=torch.bfloat16)
        self.up = nn.Linear(hidden, intermediate, bias=False, dtype=torch.bfloat16)
        self.down = nn.Linear(intermediate, hidden, bias=False, dtype=torch.bfloat16)
        self.eps = eps
        self.ready = False

    def repack(self):
        gate = self.gate.weight.float() * self.norm_weight.float()
        up = self.up.weight.float() * self.norm_weight.float()
        typical = (gate.norm(dim=1) * up.norm(dim=1)).clamp_min(1e-12) / 8
        qg, sg = int8_rows(gate)
        qu, su = int8_rows(up)
        self.sg = sg * 0.5
        self.su = su / typical
        down = self.down.weight.float() * typical
        self.sd = down.abs().amax(1).clamp_min(1e-20) / 448
        qd = (down / self.sd[:, None]).clamp(-448, 448).to(torch.float8_e4m3fn)
        self.g_desc = TensorDescriptor.from_tensor(qg, [64, 128])
        self.u_desc = TensorDescriptor.from_tensor(qu, [64, 128])
        self.d_desc = TensorDescriptor.from_tensor(qd, [256, 128])
        self.spaces = {}
        self.ready = True

    def forward(self, x):
        if not self.ready:
            self.repack()
        x = x.contiguous()
        inner, width = self.gate.weight.shape
        m = x.numel() // width
        tiles = triton.cdiv(m, 128)
        if tiles not in self.spaces:
            q = x.new_zeros((tiles * 128, width), dtype=torch.int8)
            h = x.new_zeros((tiles * 128, inner), dtype=torch.int8)
            h = h.view(torch.float8_e4m3fn)
            self.spaces[tiles] = (
                TensorDescriptor.from_tensor(q, [128, 128]),
                TensorDescriptor.from_tensor(h, [128, 128]),
                x.new_empty(tiles * 128, dtype=torch.float32),
            )
        q, h, s = self.spaces[tiles]
        y = torch.empty_like(x)
        norm_to_int8[(m,)](x, q.base, s, self.eps, width, num_warps=2)
        gate_up[(inner // 64, tiles)](
            q,
            self.g_desc,
            self.u_desc,
            s,
            self.sg,
            self.su,
            h.base,
            m,
            width,
            inner,
            num_warps=8,
            num_stages=3,
        )
        down_residual[(width // 256, tiles)](
            h, self.d_desc, self.sd, x, y, m, width, inner, num_warps=8, num_stages=4
        )
        return y
