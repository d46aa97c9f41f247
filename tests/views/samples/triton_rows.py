"""Row sums with autotuning."""
import functools
import torch
import torch.nn as nn
import triton
import triton.language as tl
from triton.language import constexpr

SCALE = tl.constexpr(2.0)
_launches = 0


@triton.jit
def doubled(value):
    return value * SCALE


@triton.autotune(
    configs=[triton.Config({"BLOCK": size}, num_warps=1) for size in (4, 8)],
    key=["width"],
    reset_to_zero=["total_ptr"],
    do_bench=lambda call, quantiles: (call(), [1.0] * 3)[1],
)
@triton.heuristics({"EVEN": lambda given: given["width"] % given["BLOCK"] == 0})
@triton.jit
def row_sum_kernel(in_ptr, total_ptr, width, BLOCK: tl.constexpr, EVEN: constexpr, SHIFT: tl.constexpr):
    """One program for each block of a row."""
    row = tl.program_id(0)  # the row
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    if EVEN:
        values = tl.load(in_ptr + row * width + columns)
    else:
        values = tl.load(in_ptr + row * width + columns, mask=columns < width, other=0.0)
    tl.atomic_add(total_ptr + row, tl.sum(doubled(value=values), axis=0) + SHIFT)


@functools.lru_cache
def shift_for(count):
    return count * 0


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(3.0))

    def forward(self, x):
        global _launches
        _launches += 1
        rows, width = x.shape
        total = torch.zeros(rows)
        grid = lambda META: (rows, triton.cdiv(width, META["BLOCK"]))
        row_sum_kernel[grid](x, total, width=width, SHIFT=shift_for(count=rows))
        return total * self.gain
