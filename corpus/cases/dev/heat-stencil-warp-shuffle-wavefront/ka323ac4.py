"""Four heat steps in one pass, as a wavefront in registers.

A warp owns 128 columns, four per lane, and walks down a strip. Each time level
keeps its last two rows. A new input row pushes one row through all four levels.
Side neighbours come from the same thread or from one shuffle. The outer lanes
are halo, so a warp writes 120 columns. The grid is read once and written once.
"""
import torch
import triton
import triton.language as tl

RATE = 0.2


@triton.jit
def _from_left(v):
    return tl.inline_asm_elementwise("shfl.sync.up.b32 $0, $1, 1, 0, 0xffffffff;", "=f,f", [v],
                                     dtype=tl.float32, is_pure=False, pack=1)


@triton.jit
def _from_right(v):
    return tl.inline_asm_elementwise("shfl.sync.down.b32 $0, $1, 1, 31, 0xffffffff;", "=f,f", [v],
                                     dtype=tl.float32, is_pure=False, pack=1)


@triton.jit
def _advance(north, here, south, rates, y, H: tl.constexpr):
    ac, bd = tl.split(tl.reshape(here, (32, 2, 2)))
    a, c = tl.split(ac)
    b, d = tl.split(bd)
    sides = tl.join(tl.join(_from_left(d) + b, b + d), tl.join(a + c, c + _from_right(a)))
    lap = north + south + tl.reshape(sides, (32, 4)) - 4.0 * here
    return tl.where((y > 0) & (y < H - 1), here + rates * lap, here)


@triton.jit
def _row(SRC, x, y, end, W: tl.constexpr):
    return tl.load(SRC + y * W + x, mask=(x >= 0) & (x < W) & (y >= 0) & (y < end), other=0.0)


@triton.jit
def _wavefront(SRC, DST, rate, H: tl.constexpr, W: tl.constexpr, STRIP: tl.constexpr):
    lane = tl.arange(0, 32)[:, None]
    x = (tl.program_id(0) * 30 - 1 + lane) * 4 + tl.arange(0, 4)[None, :]
    y0 = tl.program_id(1) * STRIP
    end = tl.minimum(y0 + STRIP + 4, H)
    rates = tl.where((x > 0) & (x < W - 1), rate, 0.0)
    owned = (lane > 0) & (lane < 31) & (x < W)

    z = tl.zeros((32, 4), tl.float32)
    n0, c0, n1, c1, n2, c2, n3, c3 = z, z, z, z, z, z, z, z
    q0 = _row(SRC, x, y0 - 4, end, W)
    q1 = _row(SRC, x, y0 - 3, end, W)
    q2 = _row(SRC, x, y0 - 2, end, W)
    q3 = _row(SRC, x, y0 - 1, end, W)
    for i in tl.range(0, STRIP + 8, loop_unroll_factor=4):
        y = y0 - 4 + i
        s0 = q0
        q0, q1, q2 = q1, q2, q3
        q3 = _row(SRC, x, y + 4, end, W)
        s1 = _advance(n0, c0, s0, rates, y - 1, H)
        s2 = _advance(n1, c1, s1, rates, y - 2, H)
        s3 = _advance(n2, c2, s2, rates, y - 3, H)
        s4 = _advance(n3, c3, s3, rates, y - 4, H)
        tl.store(DST + (y - 4) * W + x, s4, mask=owned & (i >= 8) & (y - 4 < H), cache_modifier=".cs")
        n0, n1, n2, n3 = c0, c1, c2, c3
        c0, c1, c2, c3 = s0, s1, s2, s3


@triton.jit
def _plain_step(SRC, DST, rate, H, W):
    i = tl.program_id(0) * 512 + tl.arange(0, 512)
    inner = (i >= W) & (i < (H - 1) * W) & (i % W > 0) & (i % W < W - 1)
    c = tl.load(SRC + i, mask=i < H * W)
    around = (tl.load(SRC + i - W, mask=inner) + tl.load(SRC + i + W, mask=inner)
              + tl.load(SRC + i - 1, mask=inner) + tl.load(SRC + i + 1, mask=inner))
    tl.store(DST + i, tl.where(inner, c + rate * (around - 4.0 * c), c), mask=i < H * W)


def run(grid):
    grid = grid.contiguous()
    h, w = grid.shape
    if w % 4 == 0:
        out = torch.empty_like(grid)
        _wavefront[(triton.cdiv(w, 120), triton.cdiv(h, 56))](grid, out, RATE, h, w, 56, num_warps=1, num_stages=1)
        return out
    # rows that are not 16-byte aligned don't get the four-per-lane layout
    for _ in range(4):
        out = torch.empty_like(grid)
        _plain_step[(triton.cdiv(h * w, 512),)](grid, out, RATE, h, w)
        grid = out
    return grid
