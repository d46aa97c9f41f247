"""Row-wise top-k in two levels: a sieve keeps the best of each group, and the survivors are ranked."""
from dataclasses import dataclass

import torch
import torch.nn as nn
import triton
import triton.language as tl

SPAN = 2048
LOWEST = tl.constexpr(float("-inf"))


@triton.jit
def _take_best(pool, position, WIDTH: tl.constexpr):
    """Each group's maximum, and the pool without one copy of it, so that repeats survive."""
    best = tl.max(pool, 1)
    first = tl.min(tl.where(pool == best[:, None], position, WIDTH), 1)
    return best, tl.where(position == first[:, None], LOWEST, pool)


@triton.jit
def sieve(x, survivors, cols, groups, quota,
          GROUP: tl.constexpr, BUNDLE: tl.constexpr, SLOTS: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    group = tl.program_id(1) * BUNDLE + tl.arange(0, BUNDLE)
    position = tl.arange(0, GROUP)[None, :]
    column = group[:, None] * GROUP + position
    pool = tl.load(x + row * cols + column, mask=column < cols, other=LOWEST)

    slot = tl.arange(0, SLOTS)[None, :]
    if GROUP == SLOTS:
        kept = pool
    else:
        kept = tl.full((BUNDLE, SLOTS), LOWEST, tl.float32)
        for rank in range(quota):
            best, pool = _take_best(pool, position, GROUP)
            kept = tl.where(slot == rank, best[:, None], kept)
    where = survivors + (row * groups + group[:, None]) * SLOTS + slot
    tl.store(where, kept, mask=group[:, None] < groups)


@triton.jit
def rank_whole_rows(x, out, rows, cols, k, WIDTH: tl.constexpr, BUNDLE: tl.constexpr):
    row = tl.program_id(0).to(tl.int64) * BUNDLE + tl.arange(0, BUNDLE)
    position = tl.arange(0, WIDTH)[None, :]
    live = row < rows
    pool = tl.load(x + row[:, None] * cols + position,
                   mask=live[:, None] & (position < cols), other=LOWEST)
    for rank in range(k):
        best, pool = _take_best(pool, position, WIDTH)
        tl.store(out + row * k + rank, best, mask=live)


@dataclass(frozen=True)
class Sieve:
    cols: int
    k: int
    thinning: int = 32

    @property
    def slots(self):
        return max(2, triton.next_power_of_2(self.k))

    @property
    def group(self):
        # At least `thinning` entries to a slot, in powers of two, and no more than a program holds.
        doublings = triton.next_power_of_2(self.thinning).bit_count() - 1
        return min(self.slots << doublings, SPAN)

    @property
    def groups(self):
        return triton.cdiv(self.cols, self.group)

    @property
    def bundle(self):
        return SPAN // self.group

    @property
    def worthwhile(self):
        return self.cols >= 4 * self.thinning * self.slots

    def apply(self, x):
        survivors = x.new_empty(len(x), self.groups * self.slots)
        grid = (len(x), triton.cdiv(self.groups, self.bundle))
        sieve[grid](
            x, survivors, self.cols, self.groups, self.k,
            GROUP=self.group, BUNDLE=self.bundle, SLOTS=self.slots,
            num_warps=4,
        )
        return survivors


def rank_directly(x, k):
    rows, cols = x.shape
    width = triton.next_power_of_2(cols)
    bundle = max(1, SPAN // width)
    out = x.new_empty(rows, k)
    rank_whole_rows[(triton.cdiv(rows, bundle),)](
        x, out, rows, cols, k,
        WIDTH=width, BUNDLE=bundle,
        num_warps=4,
    )
    return out


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.sieves = {}

    def sieve_for(self, cols, k):
        if (cols, k) not in self.sieves:
            if not 1 <= k <= min(cols, 16):
                raise ValueError(f"k must be from 1 to {min(cols, 16)}, not {k}")
            self.sieves[cols, k] = Sieve(cols, k)
        return self.sieves[cols, k]

    def forward(self, x, k):
        if x.dim() != 2 or x.dtype != torch.float32:
            raise TypeError("a float32 matrix is expected")
        if x.shape[1] > 8192:
            raise ValueError("rows may hold at most 8192 values")
        x = x.contiguous()
        plan = self.sieve_for(x.shape[1], int(k))
        if len(x) == 0:
            return x.new_empty(0, plan.k)
        if not plan.worthwhile:
            return rank_directly(x, plan.k)
        x = plan.apply(x)
        return torch.topk(x, plan.k, dim=1).values
