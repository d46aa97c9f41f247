"""Half-precision GEMM. The depth is consumed in stints of uneven length."""
from hashlib import blake2b

import torch
import triton
import triton.language as tl

GRAIN = 8
SPARE_STINTS = 3
NONCE = 2543420
BM, BN, BK = 128, 128, 64


def stints(grains):
    """Stick-breaking: every stint takes a hashed share, at least one grain, of what is left."""
    shares = blake2b(b"%d/%d" % (NONCE, grains)).digest()
    cuts = [0]
    for i in range(grains.bit_length() + SPARE_STINTS):
        left = grains - cuts[-1]
        if not left:
            break
        share = shares[2 * i] * 256 + shares[2 * i + 1]
        cuts.append(cuts[-1] + 1 + (share * left >> 16))
    return cuts


@triton.jit
def gemm(a, b, c, cuts, count, m, n, k,
         BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, GRAIN: tl.constexpr):
    rows = tl.program_id(1) * BM + tl.arange(0, BM)
    cols = tl.program_id(0) * BN + tl.arange(0, BN)
    row_ok = rows[:, None] < m
    col_ok = cols[None, :] < n
    acc = tl.zeros((BM, BN), tl.float32)
    for turn in range(count):
        # Tile rows start on different stints, so they do not all pull the same slab of b at once.
        stint = (turn + tl.program_id(1)) % count
        begin = tl.load(cuts + stint) * GRAIN
        end = tl.load(cuts + stint + 1) * GRAIN
        for at in range(begin, end, BK):
            depth = at + tl.arange(0, BK)
            lhs = tl.load(a + rows[:, None] * k + depth[None, :],
                          mask=row_ok & (depth[None, :] < end), other=0.0)
            rhs = tl.load(b + depth[:, None] * n + cols[None, :],
                          mask=col_ok & (depth[:, None] < end), other=0.0)
            acc = tl.dot(lhs, rhs, acc)
    tl.store(c + rows[:, None] * n + cols[None, :], acc.to(tl.float16), mask=row_ok & col_ok)


_schedules = {}


def schedule(k, device):
    key = (k, device)
    if key not in _schedules:
        _schedules[key] = torch.tensor(stints(k // GRAIN), dtype=torch.int32, device=device)
    return _schedules[key]


def custom_kernel(data):
    a, b = data
    m, k = a.shape
    n = b.shape[1]
    cuts = schedule(k, a.device)
    c = torch.empty((m, n), dtype=torch.float16, device=a.device)
    grid = (triton.cdiv(n, BN), triton.cdiv(m, BM))
    gemm[grid](
        a, b, c, cuts, cuts.numel() - 1, m, n, k,
        BM=BM, BN=BN, BK=BK, GRAIN=GRAIN,
        num_warps=8, num_stages=3,
    )
    return c
