import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def relax(centre, around, rate, r, c, H: tl.constexpr, W: tl.constexpr):
    inside = (r > 0) & (r < H - 1) & (c > 0) & (c < W - 1)
    return tl.where(inside, centre + rate * (around - 4 * centre), centre)


@triton.jit
def cell(Src, at, SIZE: tl.constexpr):
    # A read that wraps round a row only ever feeds a value that the fixed border discards.
    return tl.load(Src + at, (at >= 0) & (at < SIZE), other=0.0)


@triton.jit
def heat(Src, Dst, rate, H: tl.constexpr, W: tl.constexpr, SIZE: tl.constexpr, TWICE: tl.constexpr):
    r = tl.program_id(1) * 4 + tl.arange(0, 4)[:, None]
    c = tl.program_id(0) * 128 + tl.arange(0, 128)[None, :]
    at = r * W + c
    mid = cell(Src, at, SIZE)
    n, s = cell(Src, at - W, SIZE), cell(Src, at + W, SIZE)
    w, e = cell(Src, at - 1, SIZE), cell(Src, at + 1, SIZE)
    out = relax(mid, n + s + w + e, rate, r, c, H, W)
    if TWICE:
        nw, ne = cell(Src, at - W - 1, SIZE), cell(Src, at - W + 1, SIZE)
        sw, se = cell(Src, at + W - 1, SIZE), cell(Src, at + W + 1, SIZE)
        n = relax(n, cell(Src, at - 2 * W, SIZE) + mid + nw + ne, rate, r - 1, c, H, W)
        s = relax(s, mid + cell(Src, at + 2 * W, SIZE) + sw + se, rate, r + 1, c, H, W)
        w = relax(w, nw + sw + cell(Src, at - 2, SIZE) + mid, rate, r, c - 1, H, W)
        e = relax(e, ne + se + mid + cell(Src, at + 2, SIZE), rate, r, c + 1, H, W)
        out = relax(out, n + s + w + e, rate, r, c, H, W)
    tl.store(Dst + at, out, (r < H) & (c < W))


class ModelNew(nn.Module):
    def __init__(self, steps, rate):
        super().__init__()
        self.steps = steps
        self.rate = rate

    def forward(self, grid):
        h, w = grid.shape
        tiles = (triton.cdiv(w, 128), triton.cdiv(h, 4))
        for left in range(self.steps, 0, -2):
            src, grid = grid.contiguous(), grid.new_empty(h, w)
            heat[tiles](src, grid, float(self.rate), H=h, W=w, SIZE=h * w, TWICE=left > 1)
        return grid if self.steps > 0 else grid.clone()
