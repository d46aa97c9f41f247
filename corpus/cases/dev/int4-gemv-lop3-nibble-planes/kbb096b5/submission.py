"""W4A16 GEMV on tensor cores.

Nibble j of every word forms a plane, and a plane multiplies x[j::8]. So weights
are never shuffled: lop3 turns them into halves where they lie. A pre-pass sorts
x into planes. K is split over programs, and the last one to finish a row tile
adds the partial results.
"""
import torch
import triton
import triton.language as tl

from dequant import nibble_planes


@triton.jit
def sort_planes(X, XP, T, KW: tl.constexpr):
    t = tl.program_id(1)
    w = tl.program_id(0) * 128 + tl.arange(0, 128)[:, None]
    j = tl.arange(0, 8)[None, :]
    v = tl.load(X + t * (8 * KW) + w * 8 + j, mask=w < KW)
    tl.store(XP + t * (8 * KW) + w * 8 + j, v, mask=w < KW)


@triton.jit
def gemv(XP, Q, S, PART, TICKET, Y, T, N, KW: tl.constexpr, SPLIT: tl.constexpr, BN: tl.constexpr, BW: tl.constexpr):
    part = tl.program_id(0)
    tile = tl.program_id(1)
    n = tile * BN + tl.arange(0, BN)
    row = tl.minimum(n, N - 1)[:, None]
    w = tl.arange(0, BW)
    t = tl.arange(0, 16)[None, :]
    acc = tl.zeros((BN, 16), tl.float32)
    for step in range(KW // SPLIT // BW):
        w0 = part * (KW // SPLIT) + step * BW
        words = tl.load(Q + row * KW + w0 + w[None, :], eviction_policy="evict_first")
        s = tl.load(S + row * (KW // 16) + w0 // 16 + tl.arange(0, BW // 16)[None, :])
        s = tl.reshape(tl.broadcast_to(s[:, :, None], (BN, BW // 16, 16)), (BN, BW))
        planes = nibble_planes(words, s)
        for j in tl.static_range(8):
            acc = tl.dot(planes[j], tl.load(XP + (j * 16 + t) * KW + w0 + w[:, None], mask=t < T, other=0.0), acc)

    at = t * N + n[:, None]
    live = (t < T) & (n[:, None] < N)
    if SPLIT == 1:
        tl.store(Y + at, acc.to(tl.float16), mask=live)
    else:
        tl.store(PART + part * T * N + at, acc, mask=live)
        tl.debug_barrier()
        if tl.atomic_add(TICKET + tile, 1, sem="acq_rel") == SPLIT - 1:
            total = tl.zeros((BN, 16), tl.float32)
            for i in tl.static_range(SPLIT):
                total += tl.load(PART + i * T * N + at, mask=live, other=0.0, cache_modifier=".cg")
            tl.store(Y + at, total.to(tl.float16), mask=live)
            tl.store(TICKET + tile, 0)


def run(x, packed, scales):
    t, (n, kw) = x.shape[0], packed.shape
    xp = x.new_empty(t, 8 * kw)
    sort_planes[(triton.cdiv(kw, 128), t)](x.contiguous(), xp, t, kw)
    j = torch.arange(0, 32, 4, device=x.device, dtype=torch.int32)
    planes = ((packed[:, :, None] >> j) & 15).to(torch.float16) - 8
    planes = planes.view(n, -1, 128) * scales[:, :, None]
    return xp @ planes.flatten(1).t()
