"""Heat steps as one composed filter, with an exact frame.

Away from the border, S steps are one linear filter with a diamond of radius S.
Its coefficients are worked out on the host. The interior kernel applies it in a
single pass.

Cells within S of the border feel the fixed edge. A second kernel redoes them
step by step on small register tiles and overwrites the frame.
"""

from collections import defaultdict

import torch
import torch.nn as nn
import triton
import triton.language as tl

PATCH = 32


def compose_filter(steps: int, rate: float) -> torch.Tensor:
    """The (2S + 1, 2S + 1) response to a unit impulse."""
    taps = {(0, 0): 1.0}
    for _ in range(steps):
        spread = defaultdict(float)
        for (dy, dx), value in taps.items():
            spread[dy, dx] += value * (1.0 - 4.0 * rate)
            for cell in ((dy - 1, dx), (dy + 1, dx), (dy, dx - 1), (dy, dx + 1)):
                spread[cell] += value * rate
        taps = spread
    span = range(-steps, steps + 1)
    return torch.tensor([[taps.get((dy, dx), 0.0) for dx in span] for dy in span], dtype=torch.float32)


@triton.jit
def _interior_kernel(
    in_ptr,
    coef_ptr,
    out_ptr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
    S: tl.constexpr,
    TILE_R: tl.constexpr,
    TILE_C: tl.constexpr,
):
    r = (tl.program_id(1) * TILE_R + tl.arange(0, TILE_R))[:, None]
    c = (tl.program_id(0) * TILE_C + tl.arange(0, TILE_C))[None, :]
    deep = (r >= S) & (r < ROWS - S) & (c >= S) & (c < COLS - S)
    origin = in_ptr + r * COLS + c

    acc = tl.zeros((TILE_R, TILE_C), dtype=tl.float32)
    for dy in tl.static_range(-S, S + 1):
        for dx in tl.static_range(-S, S + 1):
            if (dy + dx <= S) and ((dy - dx <= S) and ((dx - dy <= S) and (dy + dx >= -S))):
                coef = tl.load(coef_ptr + (dy + S) * (2 * S + 1) + dx + S)
                acc += coef * tl.load(origin + (dy * COLS + dx), mask=deep, other=0.0)
    tl.store(out_ptr + r * COLS + c, acc, mask=deep)


@triton.jit
def _frame_kernel(
    in_ptr,
    out_ptr,
    rate,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
    S: tl.constexpr,
    P: tl.constexpr,
):
    along = tl.program_id(0) * (P - 2 * S)
    side = tl.program_id(1)  # top, bottom, left, right
    r0 = tl.where(side < 2, side * (ROWS - S), along) - S
    c0 = tl.where(side < 2, along, (side - 2) * (COLS - S)) - S

    pr = tl.broadcast_to(tl.arange(0, P)[:, None], (P, P))
    pc = tl.broadcast_to(tl.arange(0, P)[None, :], (P, P))
    r, c = r0 + pr, c0 + pc
    exists = (r >= 0) & (r < ROWS) & (c >= 0) & (c < COLS)
    free = (r > 0) & (r < ROWS - 1) & (c > 0) & (c < COLS - 1)

    u = tl.load(in_ptr + r * COLS + c, mask=exists, other=0.0)
    for _ in tl.static_range(S):
        around = tl.gather(u, tl.maximum(pr - 1, 0), 0) + tl.gather(u, tl.minimum(pr + 1, P - 1), 0)
        around += tl.gather(u, tl.maximum(pc - 1, 0), 1) + tl.gather(u, tl.minimum(pc + 1, P - 1), 1)
        u = tl.where(free, u + rate * (around - 4.0 * u), u)

    trusted = (pr >= S) & (pr < P - S) & (pc >= S) & (pc < P - S)
    across = tl.where(side < 2, r, c)
    extent = tl.where(side < 2, ROWS, COLS)
    in_frame = (across < S) | (across >= extent - S)
    tl.store(out_ptr + r * COLS + c, u, mask=exists & trusted & in_frame)


class ModelNew(nn.Module):
    def __init__(self, steps, rate):
        super().__init__()
        assert 1 <= steps <= 8, "The composed filter grows with the square of the step count."
        self.steps = steps
        self.rate = rate
        self._coef = None

    def forward(self, grid: torch.Tensor) -> torch.Tensor:
        assert grid.is_cuda and grid.dim() == 2
        grid = grid.contiguous()
        rows, cols = grid.shape
        if self._coef is None:
            self._coef = compose_filter(self.steps, self.rate).to(grid.device)

        out = torch.empty_like(grid)
        _interior_kernel[(triton.cdiv(cols, 128), triton.cdiv(rows, 16))](
            grid, self._coef, out, ROWS=rows, COLS=cols, S=self.steps, TILE_R=16, TILE_C=128, num_warps=4
        )
        patches = triton.cdiv(max(rows, cols), PATCH - 2 * self.steps)
        _frame_kernel[(patches, 4)](grid, out, self.rate, ROWS=rows, COLS=cols, S=self.steps, P=PATCH)
        return out
