"""Routing without atomics: one program per expert scans all tokens."""
import triton
import triton.language as tl


@triton.jit
def route(EXP, WT, TOKEN, SHARE, SLOT, COUNT, T, CAP, BLOCK: tl.constexpr):
    e = tl.program_id(0)
    filled = 0
    for t0 in range(0, T, BLOCK):
        t = t0 + tl.arange(0, BLOCK)
        ok = t < T
        first = tl.load(EXP + 2 * t, mask=ok, other=-1) == e
        second = tl.load(EXP + 2 * t + 1, mask=ok, other=-1) == e
        share = tl.load(WT + 2 * t, mask=first, other=0.0) + tl.load(WT + 2 * t + 1, mask=second, other=0.0)
        hit = first | second
        slot = e * CAP + filled + tl.cumsum(hit.to(tl.int32), 0) - 1
        tl.store(TOKEN + slot, t, mask=hit)
        tl.store(SHARE + slot, share, mask=hit)
        tl.store(SLOT + 2 * t, slot, mask=first)
        # a token that names one expert twice gets one row
        tl.store(SLOT + 2 * t + 1, tl.where(first, -1, slot), mask=second)
        filled += tl.sum(hit.to(tl.int32), 0)
    tl.store(COUNT + e, filled)


@triton.jit
def locate(COUNT, tile, BM: tl.constexpr):
    """Map a row tile to (expert, first row, rows of that expert). Expert 8 means past the end."""
    ids = tl.arange(0, 8)
    counts = tl.load(COUNT + ids)
    tiles = (counts + BM - 1) // BM
    before = tl.cumsum(tiles, 0) <= tile
    e = tl.sum(before.to(tl.int32), 0)
    return e, (tile - tl.sum(tl.where(before, tiles, 0), 0)) * BM, tl.sum(tl.where(ids == e, counts, 0), 0)
