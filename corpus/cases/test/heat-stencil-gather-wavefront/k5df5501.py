# Up to four heat steps in one pass, as a wavefront in registers.
#
# A warp owns 128 columns and walks down the grid. Each lane holds four neighbouring
# columns, so only two values in a row cross lanes, by tl.gather. Time level t trails
# level t - 1 by one row and remembers two rows. The outer two lanes are the halo.

import torch
import torch.nn as nn
import triton
import triton.language as tl

FUSED = 4
USEFUL = tl.constexpr(120)


@triton.jit
def quarters(tile):
    evens, odds = tl.split(tl.reshape(tile, (32, 2, 2)))
    a, c = tl.split(evens)
    b, d = tl.split(odds)
    return a, b, c, d


@triton.jit
def whole(q):
    return tl.reshape(tl.join(tl.join(q[0], q[2]), tl.join(q[1], q[3])), (32, 4))


@triton.jit
def relax(centre, around, rate, moves):
    return tl.where(moves, centre + rate * (around - 4.0 * centre), centre)


@triton.jit
def step_row(
    up,
    mid,
    down,
    row,
    col,
    height,
    width,
    rate,
    ACTIVE: tl.constexpr,
):
    lane = tl.arange(0, 32)
    west = tl.gather(mid[3], tl.maximum(lane - 1, 0), 0)
    east = tl.gather(mid[0], tl.minimum(lane + 1, 31), 0)
    # An inactive level passes its row along unchanged.
    inner = (row > 0) & (row < height - 1) & ACTIVE
    moves0 = inner & (col > 0) & (col < width - 1)
    moves1 = inner & (col >= 0) & (col < width - 2)
    moves2 = inner & (col >= 0) & (col < width - 3)
    moves3 = inner & (col >= 0) & (col < width - 4)
    return (
        relax(mid[0], up[0] + down[0] + west + mid[1], rate, moves0),
        relax(mid[1], up[1] + down[1] + mid[0] + mid[2], rate, moves1),
        relax(mid[2], up[2] + down[2] + mid[1] + mid[3], rate, moves2),
        relax(mid[3], up[3] + down[3] + mid[2] + east, rate, moves3),
    )


@triton.jit
def read_row(src, row, cols, in_grid, height, width):
    return tl.load(
        src + row * width + cols,
        mask=in_grid & (row >= 0) & (row < height),
        other=0.0,
    )


@triton.jit
def wavefront(
    src,
    dst,
    height,
    rate,
    WIDTH: tl.constexpr,
    STEPS: tl.constexpr,
    ROWS: tl.constexpr,
):
    lane = tl.arange(0, 32)
    quad = tl.program_id(0) * (USEFUL // 4) - 1 + lane
    col = quad * 4
    cols = col[:, None] + tl.arange(0, 4)[None, :]
    in_grid = (quad >= 0)[:, None] & (cols < WIDTH)
    owned = in_grid & ((lane > 0) & (lane < 31))[:, None]
    top = tl.program_id(1) * ROWS
    bottom = tl.minimum(top + ROWS, height)

    z = tl.zeros((32,), tl.float32)
    up0, mid0 = (z, z, z, z), (z, z, z, z)
    up1, mid1 = (z, z, z, z), (z, z, z, z)
    up2, mid2 = (z, z, z, z), (z, z, z, z)
    up3, mid3 = (z, z, z, z), (z, z, z, z)
    soon = read_row(src, top - 4, cols, in_grid, height, WIDTH)
    later = read_row(src, top - 3, cols, in_grid, height, WIDTH)
    latest = read_row(src, top - 2, cols, in_grid, height, WIDTH)

    for r in tl.range(top - 4, bottom + 4, loop_unroll_factor=3):
        new0 = quarters(soon)
        soon = later
        later = latest
        latest = read_row(src, r + 3, cols, in_grid, height, WIDTH)

        new1 = step_row(up0, mid0, new0, r - 1, col, height, WIDTH, rate, STEPS > 0)
        new2 = step_row(up1, mid1, new1, r - 2, col, height, WIDTH, rate, STEPS > 1)
        new3 = step_row(up2, mid2, new2, r - 3, col, height, WIDTH, rate, STEPS > 2)
        new4 = step_row(up3, mid3, new3, r - 4, col, height, WIDTH, rate, STEPS > 3)
        tl.store(dst + (r - 4) * WIDTH + cols, whole(new4), mask=owned & (r - 4 >= top))

        up0, mid0 = mid0, new0
        up1, mid1 = mid1, new1
        up2, mid2 = mid2, new2
        up3, mid3 = mid3, new3


class ModelNew(nn.Module):
    def __init__(self, steps, rate):
        super().__init__()
        self.steps = steps
        self.rate = rate

    def forward(self, grid):
        grid = grid.contiguous()
        height, width = grid.shape
        rows = 52 if height >= 1024 else 16
        programs = (triton.cdiv(width, USEFUL.value), triton.cdiv(height, rows))
        for done in range(0, max(self.steps, 1), FUSED):
            result = torch.empty_like(grid)
            wavefront[programs](
                grid,
                result,
                height,
                float(self.rate),
                WIDTH=width,
                STEPS=min(FUSED, self.steps - done),
                ROWS=rows,
                num_warps=1,
                num_stages=1,
            )
            grid = result
        return grid
