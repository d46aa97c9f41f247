"""Row-wise prefix sums: local scans, then carries joined by random-mate contraction."""
import hashlib

import torch
import triton
import triton.language as tl

SEGMENT = 256
ROUNDS = 40
COIN_SEED = 7026154

_plans = {}


def contraction(segments):
    """Joins as (first, end): segments first..end-1 take the running total just left of them.

    A run that throws heads absorbs its right neighbour if that one throws tails,
    so no run takes part in two joins of one round.
    """
    runs = [(s, s + 1) for s in range(segments)]
    joins = []
    for turn in range(ROUNDS):
        if len(runs) == 1:
            break
        coins = hashlib.blake2s(f"{COIN_SEED} {segments} {turn}".encode()).digest()
        merged, i = [], 0
        while i < len(runs):
            if i + 1 < len(runs) and coins[i] & 1 and not coins[i + 1] & 1:
                joins.append(runs[i + 1])
                merged.append((runs[i][0], runs[i + 1][1]))
                i += 2
            else:
                merged.append(runs[i])
                i += 1
        runs = merged
    return joins


@triton.jit
def scan_row(src, dst, plan, joins, cols, SEGMENTS: tl.constexpr, WIDTH: tl.constexpr):
    base = tl.program_id(0).to(tl.int64) * cols
    seg = tl.arange(0, SEGMENTS)
    col = seg[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
    values = tl.load(src + base + col, mask=col < cols, other=0.0)
    own = tl.sum(values, 1)
    carry = tl.zeros((SEGMENTS,), tl.float32)
    for j in range(joins):
        first = tl.load(plan + 2 * j)
        end = tl.load(plan + 2 * j + 1)
        left = tl.sum(tl.where(seg == first - 1, carry + own, 0.0), 0)
        carry += tl.where((seg >= first) & (seg < end), left, 0.0)
    tl.store(dst + base + col, tl.cumsum(values, 1) + carry[:, None], mask=col < cols)


def plan_for(segments, device):
    if (segments, device) not in _plans:
        joins = contraction(segments)
        table = torch.tensor(joins or [(0, 0)], dtype=torch.int32, device=device)
        _plans[segments, device] = table, len(joins)
    return _plans[segments, device]


def run(x, out):
    rows, cols = x.shape
    segments = triton.cdiv(cols, SEGMENT)
    plan, joins = plan_for(segments, x.device)
    scan_row[(rows,)](
        x, out, plan, joins, cols,
        SEGMENTS=max(2, triton.next_power_of_2(segments)),
        WIDTH=SEGMENT,
        num_warps=4,
    )
    return out
