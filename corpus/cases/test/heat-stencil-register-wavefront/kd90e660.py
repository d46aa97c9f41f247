"""Four heat steps in one pass over memory.

A warp marches down a strip 128 columns wide. For each time level it keeps the
last two rows in registers. Reading row y gives level 1 of row y - 1, level 2 of
row y - 2, and so on. Left and right neighbours come from tl.gather, which is a
shuffle inside one warp. The four outer columns on each side are halo.
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl

NEAR_BYTES = 30 << 20


@triton.jit
def next_level(
    above,
    here,
    below,
    y,
    height,
    col_rate,
    to_left,
    to_right,
):
    """Row y at the next time level. Border cells get a rate of zero."""
    ring = above + below + tl.gather(here, to_left, 0) + tl.gather(here, to_right, 0)
    k = tl.where((y > 0) & (y < height - 1), col_rate, 0.0)
    return here + k * (ring - 4.0 * here)


@triton.jit
def march(
    u,
    u_next,
    height,
    width,
    rate,
    STRIP: tl.constexpr,
    RUN: tl.constexpr,
    POLICY: tl.constexpr,
    STAGES: tl.constexpr,
):
    lane = tl.arange(0, STRIP)
    x = tl.program_id(0) * (STRIP - 8) - 4 + lane
    y0 = tl.program_id(1) * RUN
    on_grid = (x >= 0) & (x < width)
    owned = on_grid & (lane >= 4) & (lane < STRIP - 4)
    col_rate = tl.where((x > 0) & (x < width - 1), rate, 0.0)
    to_left = tl.maximum(lane - 1, 0)
    to_right = tl.minimum(lane + 1, STRIP - 1)

    old0 = tl.zeros([STRIP], tl.float32)
    mid0 = tl.zeros([STRIP], tl.float32)
    old1 = tl.zeros([STRIP], tl.float32)
    mid1 = tl.zeros([STRIP], tl.float32)
    old2 = tl.zeros([STRIP], tl.float32)
    mid2 = tl.zeros([STRIP], tl.float32)
    old3 = tl.zeros([STRIP], tl.float32)
    mid3 = tl.zeros([STRIP], tl.float32)

    for y in tl.range(y0 - 4, y0 + RUN + 4, num_stages=STAGES):
        new0 = tl.load(u + y * width + x, mask=on_grid & (y >= 0) & (y < height), other=0.0, eviction_policy=POLICY)
        new1 = next_level(old0, mid0, new0, y - 1, height, col_rate, to_left, to_right)
        new2 = next_level(old1, mid1, new1, y - 2, height, col_rate, to_left, to_right)
        new3 = next_level(old2, mid2, new2, y - 3, height, col_rate, to_left, to_right)
        done = next_level(old3, mid3, new3, y - 4, height, col_rate, to_left, to_right)
        # The first eight rows only fill the pipeline.
        ready = owned & (y - 4 >= y0) & (y - 4 < height)
        tl.store(u_next + (y - 4) * width + x, done, mask=ready, eviction_policy="evict_first")
        old0, mid0 = mid0, new0
        old1, mid1 = mid1, new1
        old2, mid2 = mid2, new2
        old3, mid3 = mid3, new3


@triton.jit
def wavefront(
    u,
    u_next,
    height,
    width,
    rate,
    near_rows,
    STRIP: tl.constexpr,
    RUN: tl.constexpr,
):
    if tl.program_id(1) * RUN < near_rows:
        march(u, u_next, height, width, rate, STRIP, RUN, "evict_last", 1)
    else:
        march(u, u_next, height, width, rate, STRIP, RUN, "evict_first", 4)


def four_steps(u: torch.Tensor, rate: float, strip: int = 128, run: int = 48) -> torch.Tensor:
    height, width = u.shape
    u_next = torch.empty_like(u)
    launch = (triton.cdiv(width, strip - 8), triton.cdiv(height, run))
    near_rows = NEAR_BYTES // (width * u.element_size())
    wavefront[launch](u, u_next, height, width, rate, near_rows, STRIP=strip, RUN=run, num_warps=1)
    return u_next


class ModelNew(nn.Module):
    def __init__(self, steps, rate):
        super().__init__()
        if steps <= 0 or steps % 4:
            raise ValueError("steps must be a positive multiple of 4")
        self.steps = steps
        self.rate = rate

    def forward(self, grid):
        assert grid.ndim == 2 and grid.numel() < 2**30
        u = grid.contiguous()
        for _ in range(self.steps // 4):
            u = four_steps(u, float(self.rate))
        return u
