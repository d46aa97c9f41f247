"""Four heat steps in one pass, all in registers.

A warp owns 128 columns, four to a lane, and walks down the rows. Time level t trails the
input by t rows. Side neighbours come by shuffle. Lanes 0 and 31 are halo.
"""
import torch
import torch.nn as nn
from triton import cdiv
from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@gluon.jit
def sideways(v, L: gl.constexpr):
    even, odd = gl.split(gl.reshape(v, [32, 2, 2]))
    c0, c2 = gl.split(even)
    c1, c3 = gl.split(odd)
    west = gl.inline_asm_elementwise("shfl.sync.up.b32 $0, $1, 1, 0, 0xffffffff;", "=f,f", [c3],
                                     dtype=gl.float32, is_pure=False, pack=1)
    east = gl.inline_asm_elementwise("shfl.sync.down.b32 $0, $1, 1, 31, 0xffffffff;", "=f,f", [c0],
                                     dtype=gl.float32, is_pure=False, pack=1)
    both = gl.join(gl.join(west + c1, c1 + c3), gl.join(c0 + c2, c2 + east))
    return gl.convert_layout(gl.reshape(both, [32, 4]), L)


@gluon.jit
def relax(north, here, south, rates, y, H, ACTIVE: gl.constexpr, L: gl.constexpr):
    if ACTIVE:
        moved = here + rates * (north + south + sideways(here, L) - 4.0 * here)
        result = gl.where((y > 0) & (y < H - 1), moved, here)
    else:
        result = here
    return result


@gluon.jit
def fetch(column_ptr, inside, y, stop, W):
    return gl.load(column_ptr + y * W, mask=inside & ((y >= 0) & (y < stop)), other=0.0)


@gluon.jit
def march(src, dst, H, W, rate, BAND: gl.constexpr, STEPS: gl.constexpr):
    L: gl.constexpr = gl.BlockedLayout([1, 4], [32, 1], [1, 1], [1, 0])
    lane = gl.arange(0, 32, layout=gl.SliceLayout(1, L))[:, None]
    sub = gl.arange(0, 4, layout=gl.SliceLayout(0, L))[None, :]
    x = (gl.program_id(0) * 30 + lane - 1) * 4 + sub
    inside = (x >= 0) & (x < W)
    owned = inside & (lane > 0) & (lane < 31)
    zero = gl.zeros([32, 4], gl.float32, L)
    rates = gl.where((x > 0) & (x < W - 1), zero + rate, zero)

    top = gl.program_id(1) * BAND
    bottom = gl.minimum(top + BAND, H)
    stop = gl.minimum(bottom + 4, H)
    column = src + x

    # Four rows are always in flight.
    f0 = fetch(column, inside, top - 4, stop, W)
    f1 = fetch(column, inside, top - 3, stop, W)
    f2 = fetch(column, inside, top - 2, stop, W)
    f3 = fetch(column, inside, top - 1, stop, W)
    a0 = zero
    a1 = zero
    b0 = zero
    b1 = zero
    c0 = zero
    c1 = zero
    d0 = zero
    d1 = zero
    for y0 in range(top - 4, bottom + 4, 4):
        for u in gl.static_range(4):
            y = y0 + u
            a2 = f0
            f0, f1, f2 = f1, f2, f3
            f3 = fetch(column, inside, y + 4, stop, W)
            b2 = relax(a0, a1, a2, rates, y - 1, H, STEPS > 0, L)
            c2 = relax(b0, b1, b2, rates, y - 2, H, STEPS > 1, L)
            d2 = relax(c0, c1, c2, rates, y - 3, H, STEPS > 2, L)
            done = relax(d0, d1, d2, rates, y - 4, H, STEPS > 3, L)
            gl.store(dst + x + (y - 4) * W, done, mask=owned & ((y - 4 >= top) & (y - 4 < bottom)))
            a0, a1 = a1, a2
            b0, b1 = b1, b2
            c0, c1 = c1, c2
            d0, d1 = d1, d2


class ModelNew(nn.Module):
    def __init__(self, steps, rate):
        super().__init__()
        self.steps = steps
        self.rate = rate

    def forward(self, grid):
        grid = grid.contiguous()
        h, w = grid.shape
        band = 56
        for taken in range(0, max(self.steps, 1), 4):
            after = torch.empty_like(grid)
            march[(cdiv(w, 120), cdiv(h, band))](grid, after, h, w, float(self.rate), band,
                                                 min(4, self.steps - taken), num_warps=1, maxnreg=96)
            grid = after
        return grid
