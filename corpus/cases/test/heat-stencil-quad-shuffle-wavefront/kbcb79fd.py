"""One warp walks down a 128-column strip. Each lane owns four columns of four time levels."""
import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def from_left(v):
    return tl.inline_asm_elementwise("shfl.sync.up.b32 $0, $1, 1, 0, 0xffffffff;", "=f,f", [v],
                                     dtype=tl.float32, is_pure=False, pack=1)


@triton.jit
def from_right(v):
    return tl.inline_asm_elementwise("shfl.sync.down.b32 $0, $1, 1, 31, 0xffffffff;", "=f,f", [v],
                                     dtype=tl.float32, is_pure=False, pack=1)


@triton.jit
def fetch(src, y, cols, H, W: tl.constexpr):
    return tl.load(src + y * W + cols, mask=(cols >= 0) & (cols < W) & (y >= 0) & (y < H), other=0.0)


@triton.jit
def unzip(v):
    even, odd = tl.split(tl.reshape(v, (32, 2, 2)))
    a, c = tl.split(even)
    b, d = tl.split(odd)
    return a, b, c, d


@triton.jit
def advance(n, m, s, rates, y, H):
    live = (y > 0) & (y < H - 1)
    west = from_left(m[3])
    east = from_right(m[0])
    a = m[0] + tl.where(live, rates[0], 0.0) * (n[0] + s[0] + west + m[1] - 4.0 * m[0])
    b = m[1] + tl.where(live, rates[1], 0.0) * (n[1] + s[1] + m[0] + m[2] - 4.0 * m[1])
    c = m[2] + tl.where(live, rates[2], 0.0) * (n[2] + s[2] + m[1] + m[3] - 4.0 * m[2])
    d = m[3] + tl.where(live, rates[3], 0.0) * (n[3] + s[3] + m[2] + east - 4.0 * m[3])
    return a, b, c, d


@triton.jit
def wavefront(src, dst, H, rate, W: tl.constexpr, ROWS: tl.constexpr):
    x0 = tl.program_id(0) * 120 - 4
    y0 = tl.program_id(1) * ROWS
    local = tl.arange(0, 128)
    cols = tl.max_contiguous(tl.multiple_of(x0 + local, 4), 4)
    rates = unzip(tl.where((cols > 0) & (cols < W - 1), rate, 0.0))
    keep = (local >= 4) & (local < 124) & (cols < W)
    z = tl.zeros((32,), tl.float32)
    n0 = (z, z, z, z)
    m0 = (z, z, z, z)
    n1 = (z, z, z, z)
    m1 = (z, z, z, z)
    n2 = (z, z, z, z)
    m2 = (z, z, z, z)
    n3 = (z, z, z, z)
    m3 = (z, z, z, z)
    q0 = fetch(src, y0 - 4, cols, H, W)
    q1 = fetch(src, y0 - 3, cols, H, W)
    q2 = fetch(src, y0 - 2, cols, H, W)
    q3 = fetch(src, y0 - 1, cols, H, W)
    stop = tl.minimum(H, y0 + ROWS + 4)
    for block in range(0, ROWS + 8, 4):
        for j in tl.static_range(4):
            y = y0 - 4 + block + j
            s0 = unzip(q0)
            q0 = q1
            q1 = q2
            q2 = q3
            q3 = fetch(src, y + 4, cols, stop, W)
            s1 = advance(n0, m0, s0, rates, y - 1, H)
            s2 = advance(n1, m1, s1, rates, y - 2, H)
            s3 = advance(n2, m2, s2, rates, y - 3, H)
            r = advance(n3, m3, s3, rates, y - 4, H)
            n0 = m0
            m0 = s0
            n1 = m1
            m1 = s1
            n2 = m2
            m2 = s2
            n3 = m3
            m3 = s3
            row = tl.reshape(tl.join(tl.join(r[0], r[1]), tl.join(r[2], r[3])), (128,))
            tl.store(dst + (y - 4) * W + cols, row, mask=keep & (y - 4 >= y0) & (y - 4 < H))


class ModelNew(nn.Module):
    def __init__(self, steps, rate):
        super().__init__()
        assert steps == 4
        self.steps, self.rate = steps, rate

    def forward(self, grid):
        grid = grid.contiguous()
        h, w = grid.shape
        out = torch.empty_like(grid)
        wavefront[(triton.cdiv(w, 120), triton.cdiv(h, 64))](grid, out, h, self.rate, w, 64, num_warps=1, num_stages=1)
        return out
