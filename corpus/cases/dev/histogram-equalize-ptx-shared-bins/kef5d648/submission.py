"""Histogram equalization with shared-memory atomics and a shared lookup table.

Pass one counts a slice of an image in shared memory and adds it to the global
histogram. Pass two rebuilds the mapping in each program and looks pixels up in
shared memory. It visits the slices in reverse, to catch them in L2.
"""
import torch
import triton
import triton.language as tl

from smem import bump, get, put, table


@triton.jit
def count(IMG, COUNTS, P: tl.constexpr, STEPS: tl.constexpr, BLOCK: tl.constexpr):
    image = tl.program_id(1)
    level = tl.arange(0, 1024)
    bins = table()
    put(bins, level, tl.zeros((1024,), tl.int32))
    tl.debug_barrier()
    at = tl.program_id(0) * (STEPS * BLOCK) + tl.arange(0, BLOCK)
    src = IMG + image * P
    ahead = tl.load(src + at, mask=at < P, other=0)
    for s in range(STEPS):
        now = ahead
        real = (at < P).to(tl.int32)
        at += BLOCK
        ahead = tl.load(src + at, mask=(at < P) & (s + 1 < STEPS), other=0)
        bump(bins, now.to(tl.int32) & 1023, real)
    tl.debug_barrier()
    mine = get(bins, level)
    tl.atomic_add(COUNTS + image * 1024 + level, mine, mask=mine > 0, sem="relaxed")


@triton.jit
def remap(IMG, COUNTS, OUT, P: tl.constexpr, STEPS: tl.constexpr, BLOCK: tl.constexpr):
    image = tl.num_programs(1) - 1 - tl.program_id(1)
    level = tl.arange(0, 1024)
    lut = table()
    cdf = tl.cumsum(tl.load(COUNTS + image * 1024 + level), 0)
    put(lut, level, (cdf.to(tl.int64) * 1023 // P).to(tl.int32))
    tl.debug_barrier()
    for s in range(STEPS):
        at = (tl.program_id(0) * STEPS + STEPS - 1 - s) * BLOCK + tl.arange(0, BLOCK)
        v = tl.load(IMG + image * P + at, mask=at < P, other=0, eviction_policy="evict_first")
        tl.store(OUT + image * P + at, get(lut, v.to(tl.int32) & 1023).to(tl.int16), mask=at < P, cache_modifier=".cs")


def run(images):
    images = images.contiguous()
    batch = images.shape[0]
    pixels = images.numel() // batch
    block, steps = (8192, 4) if pixels >= 1 << 16 else (2048, 1)
    grid = (triton.cdiv(pixels, block * steps), batch)
    counts = torch.zeros(batch, 1024, dtype=torch.int32, device=images.device)
    out = torch.empty_like(images)
    count[grid](images, counts, pixels, steps, block, num_warps=8, num_stages=1)
    remap[grid](images, counts, out, pixels, steps, block, num_warps=8, num_stages=1)
    return out, counts
