"""Inverted residual block with a one-byte expanded tensor.

ReLU6 bounds the expansion, so it is stored as 256 levels. The depthwise layer runs
twice on those bytes in half precision: once for the pooled mean, once for the output.
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl

LEVEL = 6 / 255


@triton.jit
def expand_to_bytes(
    x, w, b, grid8, sums, H: tl.constexpr, W: tl.constexpr, C: tl.constexpr, E: tl.constexpr
):
    PADDED: tl.constexpr = (H + 2) * (W + 2)
    image = tl.program_id(1)
    p = tl.program_id(0) * 128 + tl.arange(0, 128)[:, None]
    c = tl.arange(0, C)
    e = tl.arange(0, E)
    if tl.program_id(0) == 0:
        tl.store(sums + image * E + e, 0.0)
    row = p // (W + 2) - 1
    col = p % (W + 2) - 1
    inner = (row >= 0) & (row < H) & (col >= 0) & (col < W)
    a = tl.load(x + ((image * C + c[None, :]) * H + row) * W + col, inner, 0.0)
    v = tl.dot(a, tl.load(w + e[None, :] * C + c[:, None]))
    v = (v + tl.load(b + e).to(tl.float32)[None, :]) * 42.5
    v = tl.where(inner, tl.clamp(v, 0.0, 255.0), 0.0) + 8388608.0
    byte = v.to(tl.int32, bitcast=True).to(tl.uint8)
    tl.store(grid8 + (image * PADDED + p) * E + e[None, :], byte, p < PADDED)


@triton.jit
def widen(byte):
    return tl.inline_asm_elementwise(
        """{
        .reg .b32 a, b, k;
        mov.b32 k, 0x64006400;
        prmt.b32 a, $2, k, 0x5150;
        prmt.b32 b, $2, k, 0x5352;
        sub.f16x2 $0, a, k;
        sub.f16x2 $1, b, k;
        }""",
        "=r,=r,r",
        [byte],
        dtype=tl.float16,
        is_pure=True,
        pack=4,
    )


@triton.jit
def depthwise_tile(
    grid8, taps, image, p, H: tl.constexpr, W: tl.constexpr, E: tl.constexpr
):
    e = tl.arange(0, E)[None, :]
    p = tl.minimum(p, H * W - 1)
    corner = grid8 + ((image * (H + 2) + p // W) * (W + 2) + p % W) * E + e
    d = tl.load(taps + 9 * E + e) + widen(tl.load(corner)) * tl.load(taps + e)
    for t in tl.static_range(1, 9):
        near = tl.load(corner + (t // 3 * (W + 2) + t % 3) * E)
        d += widen(near) * tl.load(taps + t * E + e)
    ramp = tl.inline_asm_elementwise(
        """{
        .reg .b32 s, h;
        mov.b32 s, 0x31553155;
        mov.b32 h, 0x38003800;
        fma.rn.sat.f16x2 $0, $1, s, h;
        }""",
        "=r,r",
        [d],
        dtype=tl.float16,
        is_pure=True,
        pack=2,
    )
    return d * ramp


@triton.jit
def pool_pass(grid8, taps, sums, H: tl.constexpr, W: tl.constexpr, E: tl.constexpr):
    image = tl.program_id(1)
    total = tl.zeros((32, E), tl.float16)
    for i in range(7):
        p = (tl.program_id(0) * 7 + i) * 32 + tl.arange(0, 32)[:, None]
        h = depthwise_tile(grid8, taps, image, p, H, W, E)
        total += tl.where(p < H * W, h, tl.zeros_like(h))
    mean = tl.sum(total.to(tl.float32), 0) / (H * W)
    tl.atomic_add(sums + image * E + tl.arange(0, E), mean, sem="relaxed")


@triton.jit
def fold_gate(sums, sw, sb, pw, mixed, C: tl.constexpr, E: tl.constexpr):
    image = tl.program_id(0)
    o = tl.program_id(1) * 32 + tl.arange(0, 32)
    e = tl.arange(0, E)
    s = tl.load(sw + o[:, None] * E + e[None, :]).to(tl.float32)
    s = tl.sum(s * tl.load(sums + image * E + e)[None, :], 1)
    gate = tl.sigmoid(s + tl.load(sb + o).to(tl.float32))
    at = tl.arange(0, C)[:, None] * E + o[None, :]
    tl.store(mixed + image * C * E + at, (tl.load(pw + at) * gate[None, :]).to(tl.float16))


@triton.jit
def output_pass(
    grid8, taps, mixed, pb, x, y, H: tl.constexpr, W: tl.constexpr, C: tl.constexpr, E: tl.constexpr
):
    image = tl.program_id(1)
    p = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None]
    c = tl.arange(0, C)[None, :]
    h = depthwise_tile(grid8, taps, image, p, H, W, E)
    w = tl.load(mixed + (image * C + c) * E + tl.arange(0, E)[:, None])
    delta = tl.dot(h, w, out_dtype=tl.float16) + tl.load(pb + c)
    at = (image * C + c) * (H * W) + p
    tl.store(y + at, delta + tl.load(x + at, p < H * W), p < H * W)


class ModelNew(nn.Module):
    def __init__(self, channels, expansion):
        super().__init__()
        hidden = channels * expansion
        self.expand = nn.Conv2d(channels, hidden, 1, dtype=torch.float16)
        self.depthwise = nn.Conv2d(
            hidden, hidden, 3, padding=1, groups=hidden, dtype=torch.float16
        )
        self.squeeze = nn.Linear(hidden, hidden, dtype=torch.float16)
        self.project = nn.Conv2d(hidden, channels, 1, dtype=torch.float16)
        self.taps = None

    def forward(self, x):
        N, C, H, W = x.shape
        E = self.squeeze.in_features
        if self.taps is None:
            kernel = (self.depthwise.weight.float().view(E, 9).t() * LEVEL).half()
            self.taps = torch.cat([kernel, self.depthwise.bias[None]]).contiguous()
        x = x.contiguous()
        padded = (H + 2) * (W + 2)
        grid8 = x.new_empty(N * padded * E, dtype=torch.uint8)
        sums = x.new_empty(N * E, dtype=torch.float32)
        mixed = x.new_empty(N * C * E)
        y = torch.empty_like(x)
        expand_to_bytes[(triton.cdiv(padded, 128), N)](
            x, self.expand.weight, self.expand.bias, grid8, sums, H, W, C, E, num_warps=8
        )
        pool_pass[(triton.cdiv(H * W, 224), N)](grid8, self.taps, sums, H, W, E)
        fold_gate[(N, E // 32)](
            sums, self.squeeze.weight, self.squeeze.bias, self.project.weight, mixed, C, E
        )
        output_pass[(triton.cdiv(H * W, 64), N)](
            grid8, self.taps, mixed, self.project.bias, x, y, H, W, C, E
        )
        return y
