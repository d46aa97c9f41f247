import functools
from dataclasses import dataclass

import torch
import triton
import triton.language as tl

# Shelf heights by the number of bits in the row count. Taller inputs are divided by the SM count instead.
HEIGHTS = {
    bits: height
    for span, height in (
        (range(0, 9), 16),
        (range(9, 12), 32),
        (range(12, 15), 128),
        (range(15, 18), 512),
    )
    for bits in span
}


@triton.jit
def two_sum(total, lost, term):
    merged = total + term
    taken = merged - total
    return merged, lost + ((total - (merged - taken)) + (term - taken))


@triton.jit
def shelf_shares(x, shares, rows, cols, height, reciprocal, DEEP: tl.constexpr, WIDE: tl.constexpr):
    """Each shelf's contribution to the mean, with the rounding of every addition carried along."""
    shelf = tl.program_id(0).to(tl.int64)
    column = tl.program_id(1) * WIDE + tl.arange(0, WIDE)
    wanted = column < cols
    top = shelf * height
    count = tl.minimum(rows - top, height).to(tl.int32)
    line = tl.arange(0, DEEP)
    cursor = x + (top + line[:, None]) * cols + column[None, :]

    total = tl.zeros([DEEP, WIDE], tl.float32)
    lost = tl.zeros([DEEP, WIDE], tl.float32)
    for done in range(0, count, DEEP):
        present = (done + line[:, None] < count) & wanted[None, :]
        term = tl.load(cursor, mask=present, other=0.0, eviction_policy="evict_first")
        total, lost = two_sum(total, lost, term)
        cursor += DEEP * cols

    share = (tl.sum(total, 0) + tl.sum(lost, 0)) * reciprocal
    tl.store(shares + shelf * cols + column, share, mask=wanted)


@dataclass(frozen=True)
class Shelving:
    rows: int
    cols: int
    height: int
    wide: int

    @property
    def shelves(self):
        return triton.cdiv(self.rows, self.height)

    @property
    def grid(self):
        return self.shelves, triton.cdiv(self.cols, self.wide)

    @property
    def deep(self):
        return 1024 // self.wide


def processors(device):
    return torch.cuda.get_device_properties(device).multi_processor_count


def tile_width(cols):
    return 256 if cols > 64 else 64


@functools.lru_cache(maxsize=64)
def shelving(rows, cols, device):
    wide = tile_width(cols)
    if height := HEIGHTS.get(rows.bit_length()) is not None:
        return Shelving(rows, cols, int(height), wide)
    programs_per_shelf = triton.cdiv(cols, wide)
    shelves = max(1, 8 * processors(device) // programs_per_shelf)
    return Shelving(rows, cols, max(512, triton.cdiv(rows, shelves)), wide)


def shares_of(x, plan):
    shares = torch.empty(plan.shelves, plan.cols, dtype=torch.float32, device=x.device)
    shelf_shares[plan.grid](
        x,
        shares,
        plan.rows,
        plan.cols,
        plan.height,
        1.0 / plan.rows,
        DEEP=plan.deep,
        WIDE=plan.wide,
        num_warps=4,
    )
    return shares


def require_matrix(x):
    if x.dim() != 2 or 0 in x.shape:
        raise ValueError(f"expected a matrix with some rows and columns, not {tuple(x.shape)}")
    if x.dtype != torch.float32:
        raise TypeError(f"expected float32, not {x.dtype}")
    return x.contiguous()


def custom_kernel(data):
    x = require_matrix(data)
    plan = shelving(*x.shape, x.device)
    shares = shares_of(x, plan)
    if plan.shelves == 1:
        return shares.view(plan.cols)
    # No atomics: the order of the additions is fixed, so the result is reproducible.
    return torch.sum(shares, dim=0)
