"""Masked prefix sum in three phases: summarise each block, scan the summaries, finish each block."""

import torch
import triton
import triton.language as tl

BLOCK_SIZE = 256


@triton.jit
def block_summary_kernel(x_ptr, count_ptr, even_ptr, odd_ptr, n, BLOCK: tl.constexpr):
    block = tl.program_id(0)
    offsets = block * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets, mask=offsets < n, other=0.0)

    positive = (x > 0).to(tl.int32)
    before = tl.cumsum(positive, axis=0) - positive
    locally_odd = (before & 1) == 1

    # The parity on entry to the block isn't known yet, so keep the sum for both.
    tl.store(count_ptr + block, tl.sum(positive))
    tl.store(even_ptr + block, tl.sum(tl.where(locally_odd, x, 0.0)))
    tl.store(odd_ptr + block, tl.sum(tl.where(locally_odd, 0.0, x)))


@triton.jit
def block_finish_kernel(x_ptr, parity_ptr, carry_ptr, out_ptr, n, BLOCK: tl.constexpr):
    block = tl.program_id(0)
    offsets = block * BLOCK + tl.arange(0, BLOCK)
    in_range = offsets < n
    x = tl.load(x_ptr + offsets, mask=in_range, other=0.0)
    parity = tl.load(parity_ptr + block)
    carry = tl.load(carry_ptr + block)

    positive = (x > 0).to(tl.int32)
    before = tl.cumsum(positive, axis=0) - positive
    kept = tl.where(((before + parity) & 1) == 1, x, 0.0)
    tl.store(out_ptr + offsets, carry + tl.cumsum(kept, axis=0), mask=in_range)


def run(x):
    n = x.numel()
    out = torch.empty_like(x)
    num_blocks = triton.cdiv(n, BLOCK_SIZE)
    grid = (num_blocks,)

    counts = torch.empty(num_blocks, dtype=torch.int32, device=x.device)
    sums_if_even = torch.empty(num_blocks, dtype=x.dtype, device=x.device)
    sums_if_odd = torch.empty(num_blocks, dtype=x.dtype, device=x.device)

    # Phase 1: count the positives of each block and sum it under both parities.
    block_summary_kernel[grid](x, counts, sums_if_even, sums_if_odd, n, BLOCK=BLOCK_SIZE, num_stages=4)

    # Phase 2: exclusive scans over the blocks give each one its parity and its carry.
    parity = (torch.cumsum(counts, 0, dtype=torch.int32) - counts) & 1
    block_sums = torch.where(parity == 1, sums_if_odd, sums_if_even)
    carry = torch.cumsum(block_sums, 0) - block_sums

    # Phase 3: scan within each block, starting from its carry.
    block_finish_kernel[grid](x, parity, carry, out, n, BLOCK=BLOCK_SIZE, num_stages=4)
    return out
