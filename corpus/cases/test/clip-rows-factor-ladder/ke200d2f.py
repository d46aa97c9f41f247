"""Norm clipping. The inverse norm comes from multiplicative normalisation and one linear correction."""

import math
import random

import torch
import triton
import triton.language as tl

CANDIDATES = 36
LADDER_SEED = 2624


def ladder():
    """Rungs (threshold, 1 / threshold, 1 / sqrt(threshold)) that walk [1, 4) down towards 1."""
    rng = random.Random(LADDER_SEED)
    reach = math.log(4.0)
    rungs = []
    for _ in range(CANDIDATES):
        cut = rng.random()
        if abs(cut - 0.5) > 0.25:
            continue  # too lopsided to pay for its compare
        level = cut * reach
        rungs.append((math.exp(level), math.exp(-level), math.exp(-0.5 * level)))
        reach = max(level, reach - level)
    return rungs


RUNGS = ladder()
_copies = {}


@triton.jit
def descend(q, rungs, DEPTH: tl.constexpr):
    raw = q.to(tl.int32, bitcast=True)
    fours = (raw - 0x3F800000) >> 24
    m = (raw - (fours << 24)).to(tl.float32, bitcast=True)
    y = ((127 - fours) << 23).to(tl.float32, bitcast=True)
    for i in tl.static_range(DEPTH):
        above = m >= tl.load(rungs + 3 * i)
        m = tl.where(above, m * tl.load(rungs + 3 * i + 1), m)
        y = tl.where(above, y * tl.load(rungs + 3 * i + 2), y)
    return y * (1.5 - 0.5 * m)


@triton.jit
def clip(x, out, rungs, length, limit, DEPTH: tl.constexpr, PADDED: tl.constexpr):
    k = tl.arange(0, PADDED)
    first = tl.program_id(0).to(tl.int64) * length
    row = tl.load(x + first + k, mask=k < length, other=0.0)

    # Measuring in units of the largest entry keeps the squares of tiny rows alive.
    unit = tl.maximum(tl.max(tl.abs(row), 0), 2.0e-38)
    ratio = row / unit
    q = tl.maximum(tl.sum(ratio * ratio, 0), 1.0e-20)
    allowed = limit * descend(q, rungs, DEPTH)
    clipped = tl.where(allowed < unit, ratio * allowed, row)
    tl.store(out + first + k, clipped, mask=k < length)


def run(x, max_norm, out):
    rungs = _copies.get(x.device)
    if rungs is None:
        rungs = _copies[x.device] = torch.tensor(RUNGS, dtype=torch.float32, device=x.device)
    length = x.shape[1]
    padded = max(32, triton.next_power_of_2(length))
    clip[(x.shape[0],)](
        x, out, rungs, length, float(max_norm), len(RUNGS), padded, num_warps=4 if padded <= 2048 else 8
    )
    return out
