import triton
import triton.language as tl


@triton.jit
def elect(IDS, OWNER, T):
    """Any one token of each id ends up as its owner."""
    t = tl.program_id(0) * 256 + tl.arange(0, 256)
    ids = tl.load(IDS + t, mask=t < T, other=0)
    tl.atomic_max(OWNER + ids, t + 1, mask=ids != 0, sem="relaxed")


@triton.jit
def clear_unowned(OWNER, TABLE, V, D: tl.constexpr, R: tl.constexpr):
    v = tl.program_id(0) * R + tl.arange(0, R)[:, None]
    empty = tl.load(OWNER + v, mask=v < V, other=1) == 0
    tl.store(TABLE + v * D + tl.arange(0, D)[None, :], tl.zeros((R, D), tl.float32), mask=empty, cache_modifier=".cs")


@triton.jit
def deposit(GRAD, IDS, OWNER, TABLE, T, D: tl.constexpr, R: tl.constexpr, OWNERS: tl.constexpr):
    t = tl.program_id(0) * R + tl.arange(0, R)[:, None]
    c = tl.arange(0, D)[None, :]
    ids = tl.load(IDS + t, mask=t < T, other=0).to(tl.int32)
    owner = tl.load(OWNER + ids)
    if OWNERS:
        go = owner == t + 1
        tl.store(TABLE + ids * D + c, tl.load(GRAD + t * D + c, mask=go, eviction_policy="evict_first"), mask=go)
    else:
        go = (owner != t + 1) & (ids != 0)
        rows = tl.load(GRAD + t * D + c, mask=go, other=0.0, eviction_policy="evict_first")
        tl.atomic_add(TABLE + ids * D + c, rows, mask=tl.broadcast_to(go, (R, D)), sem="relaxed")
