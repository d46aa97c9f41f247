"""Top-2 mixture of gated experts as grouped matrix products.

A *pair* is one (token, slot) choice, numbered ``2 * token + slot``. Both
variants write one expert output per pair, and a last kernel blends them.

dense    For a handful of tokens. Reading the weights is the whole cost, so
         every expert sees every token and there is no routing pass.
grouped  Pairs are bucketed by expert and buckets are cut into row tiles.
         Bucket sizes stay on the device: the grid covers the worst case and
         spare programs exit at once.
"""

from typing import NamedTuple

import torch
import torch.nn as nn
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

EXPERTS, TOP_K = 8, 2


# --------------------------------------------------------------------------
# Configurations
# --------------------------------------------------------------------------


class Tile(NamedTuple):
    """Column tile of one product. For gate/up, ``n`` counts both halves."""

    n: int
    k: int
    warps: int
    stages: int


class Plan(NamedTuple):
    dense: bool
    rows: int
    gate_up: Tile
    down: Tile
    tma: bool = False


# (largest token count, plan); the first match wins.
_PLANS = (
    (16, Plan(True, 16, Tile(64, 128, 4, 4), Tile(32, 128, 4, 4))),
    (32, Plan(True, 32, Tile(64, 128, 4, 4), Tile(32, 128, 4, 4))),
    (64, Plan(True, 64, Tile(64, 64, 4, 4), Tile(32, 128, 4, 4))),
    (1024, Plan(False, 64, Tile(128, 64, 4, 4), Tile(64, 64, 4, 4))),
    (None, Plan(False, 128, Tile(128, 64, 4, 3), Tile(128, 64, 4, 3), True)),
)

# Up to this many pairs, one program per expert routes in a single launch.
_SINGLE_SCAN_PAIRS = 8192
_ROUTE_CHUNK = 4096


def _select_plan(tokens):
    return next(plan for limit, plan in _PLANS if limit is None or tokens <= limit)


# --------------------------------------------------------------------------
# Routing
# --------------------------------------------------------------------------


@triton.jit
def _count_kernel(
    experts_ptr,
    partial_ptr,
    pairs,
    chunks,
    CHUNK: tl.constexpr,
):
    """Count the pairs of one chunk that chose one expert."""
    chunk = tl.program_id(0)
    expert = tl.program_id(1)
    pair = chunk * CHUNK + tl.arange(0, CHUNK)
    chosen = tl.load(experts_ptr + pair, mask=pair < pairs, other=-1)
    count = tl.sum((chosen == expert).to(tl.int32), axis=0)
    tl.store(partial_ptr + expert * chunks + chunk, count)


@triton.jit
def _bucket_kernel(
    experts_ptr,
    partial_ptr,
    buckets_ptr,
    counts_ptr,
    pairs,
    chunks,
    CHUNK: tl.constexpr,
    MAX_CHUNKS: tl.constexpr,
):
    """Append one chunk's pairs to one expert's bucket, in order."""
    chunk = tl.program_id(0)
    expert = tl.program_id(1)
    pair = chunk * CHUNK + tl.arange(0, CHUNK)
    chosen = tl.load(experts_ptr + pair, mask=pair < pairs, other=-1)
    hit = chosen == expert
    ones = hit.to(tl.int32)
    rank = tl.cumsum(ones, axis=0) - 1
    total = tl.sum(ones, axis=0)
    if MAX_CHUNKS > 1:
        earlier = tl.arange(0, MAX_CHUNKS)
        seen = tl.load(
            partial_ptr + expert * chunks + earlier,
            mask=earlier < chunk,
            other=0,
        )
        start = tl.sum(seen, axis=0)
        rank += start
        total += start
    tl.store(buckets_ptr + expert * pairs + rank, pair, mask=hit)
    if chunk == chunks - 1:
        tl.store(counts_ptr + expert, total)


@triton.jit
def _locate_tile(
    counts_ptr,
    tile,
    E: tl.constexpr,
    BM: tl.constexpr,
):
    """Return a row tile's expert (E if spare), first rank and bucket size."""
    ids = tl.arange(0, E)
    counts = tl.load(counts_ptr + ids)
    tiles = (counts + BM - 1) // BM
    ends = tl.cumsum(tiles, axis=0)
    expert = tl.sum((ends <= tile).to(tl.int32), axis=0)
    first_tile = tl.sum(tl.where(ids < expert, tiles, 0), axis=0)
    count = tl.sum(tl.where(ids == expert, counts, 0), axis=0)
    return expert, (tile - first_tile) * BM, count


# --------------------------------------------------------------------------
# Tile primitives
# --------------------------------------------------------------------------


@triton.jit
def _product(
    a_rows,
    b_rows,
    K: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    """A @ B.T, given a valid pointer to the start of every row of each."""
    k = tl.arange(0, BK)
    a_ptrs = a_rows[:, None] + k[None, :]
    b_ptrs = b_rows[None, :] + k[:, None]
    acc = tl.zeros((BM, BN), dtype=tl.float32)
    for start in range(0, K, BK):
        if K % BK == 0:
            a = tl.load(a_ptrs)
            b = tl.load(b_ptrs)
        else:
            a = tl.load(a_ptrs, mask=k[None, :] < K - start, other=0.0)
            b = tl.load(b_ptrs, mask=k[:, None] < K - start, other=0.0)
        acc = tl.dot(a, b, acc)
        a_ptrs += BK
        b_ptrs += BK
    return acc


@triton.jit
def _swiglu_tile(
    x_ptr,
    w_ptr,
    act_ptr,
    token,
    expert,
    tile_m,
    tile_n,
    H: tl.constexpr,
    I: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    """Store silu(gate) * up for the gathered tokens.

    Gate and up rows are interleaved as they load, so one wide product serves
    both and each (gate, up) couple ends up in the same thread.
    """
    HALF: tl.constexpr = BN // 2
    lane = tl.arange(0, BN)
    feature = tl.minimum(tile_n * HALF + lane // 2, I - 1)
    w_row = expert * (2 * I) + (lane % 2) * I + feature
    acc = _product(
        x_ptr + token.to(tl.int64) * H,
        w_ptr + w_row.to(tl.int64) * H,
        K=H,
        BM=BM,
        BN=BN,
        BK=BK,
    )
    gate, up = tl.split(tl.reshape(acc, (BM, HALF, 2)))
    gate = gate.to(tl.bfloat16).to(tl.float32)
    up = up.to(tl.bfloat16).to(tl.float32)
    silu = (gate * tl.sigmoid(gate)).to(tl.bfloat16).to(tl.float32)
    rows = (tile_m * BM + tl.arange(0, BM)).to(tl.int64)
    cols = tile_n * HALF + tl.arange(0, HALF)
    tl.store(
        act_ptr + rows[:, None] * I + cols[None, :],
        (silu * up).to(tl.bfloat16),
        mask=cols[None, :] < I,
    )


@triton.jit
def _down_tile(
    act_ptr,
    w_ptr,
    expert,
    tile_m,
    tile_n,
    H: tl.constexpr,
    I: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    rows = (tile_m * BM + tl.arange(0, BM)).to(tl.int64)
    w_row = expert * H + tl.minimum(tile_n * BN + tl.arange(0, BN), H - 1)
    return _product(
        act_ptr + rows * I,
        w_ptr + w_row.to(tl.int64) * I,
        K=I,
        BM=BM,
        BN=BN,
        BK=BK,
    )


@triton.jit
def _scatter_pairs(
    y_ptr,
    acc,
    pair,
    live,
    tile_n,
    H: tl.constexpr,
    BN: tl.constexpr,
):
    cols = tile_n * BN + tl.arange(0, BN)
    tl.store(
        y_ptr + pair.to(tl.int64)[:, None] * H + cols[None, :],
        acc.to(tl.bfloat16),
        mask=live[:, None] & (cols[None, :] < H),
    )


# --------------------------------------------------------------------------
# Grouped variant
# --------------------------------------------------------------------------


@triton.jit
def _grouped_gate_up_kernel(
    x_ptr,
    w_ptr,
    act_ptr,
    buckets_ptr,
    counts_ptr,
    pairs,
    E: tl.constexpr,
    H: tl.constexpr,
    I: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    TILES_N: tl.constexpr = (2 * I + BN - 1) // BN
    tile_m = tl.program_id(0) // TILES_N
    tile_n = tl.program_id(0) % TILES_N
    expert, first, count = _locate_tile(counts_ptr, tile_m, E, BM)
    if expert >= E:
        return
    # Rows past the end of the bucket repeat token 0 and are dropped later.
    rank = first + tl.arange(0, BM)
    pair = tl.load(buckets_ptr + expert * pairs + rank, mask=rank < count, other=0)
    _swiglu_tile(
        x_ptr,
        w_ptr,
        act_ptr,
        pair // 2,
        expert,
        tile_m,
        tile_n,
        H=H,
        I=I,
        BM=BM,
        BN=BN,
        BK=BK,
    )


@triton.jit
def _grouped_down_kernel(
    act,
    w,
    y_ptr,
    buckets_ptr,
    counts_ptr,
    pairs,
    E: tl.constexpr,
    H: tl.constexpr,
    I: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    TMA: tl.constexpr,
):
    """``act`` and ``w`` are descriptors when TMA is set, else pointers."""
    TILES_N: tl.constexpr = (H + BN - 1) // BN
    tile_m = tl.program_id(0) // TILES_N
    tile_n = tl.program_id(0) % TILES_N
    expert, first, count = _locate_tile(counts_ptr, tile_m, E, BM)
    if expert >= E:
        return
    if TMA:
        acc = tl.zeros((BM, BN), dtype=tl.float32)
        for start in range(0, I, BK):
            a = act.load([tile_m * BM, start])
            b = w.load([expert * H + tile_n * BN, start])
            acc = tl.dot(a, b.T, acc)
    else:
        acc = _down_tile(
            act,
            w,
            expert,
            tile_m,
            tile_n,
            H=H,
            I=I,
            BM=BM,
            BN=BN,
            BK=BK,
        )
    rank = first + tl.arange(0, BM)
    live = rank < count
    pair = tl.load(buckets_ptr + expert * pairs + rank, mask=live, other=0)
    _scatter_pairs(y_ptr, acc, pair, live, tile_n, H, BN)


# --------------------------------------------------------------------------
# Dense variant
# --------------------------------------------------------------------------


@triton.jit
def _dense_gate_up_kernel(
    x_ptr,
    w_ptr,
    act_ptr,
    tokens,
    H: tl.constexpr,
    I: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    expert = tl.program_id(1)
    _swiglu_tile(
        x_ptr,
        w_ptr,
        act_ptr,
        tl.minimum(tl.arange(0, BM), tokens - 1),
        expert,
        expert,
        tl.program_id(0),
        H=H,
        I=I,
        BM=BM,
        BN=BN,
        BK=BK,
    )


@triton.jit
def _dense_down_kernel(
    act_ptr,
    w_ptr,
    y_ptr,
    experts_ptr,
    tokens,
    H: tl.constexpr,
    I: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    tile_n = tl.program_id(0)
    expert = tl.program_id(1)
    acc = _down_tile(
        act_ptr,
        w_ptr,
        expert,
        expert,
        tile_n,
        H=H,
        I=I,
        BM=BM,
        BN=BN,
        BK=BK,
    )
    token = tl.arange(0, BM)
    for slot in tl.static_range(2):
        pair = 2 * token + slot
        chosen = tl.load(experts_ptr + pair, mask=token < tokens, other=-1)
        _scatter_pairs(y_ptr, acc, pair, chosen == expert, tile_n, H, BN)


# --------------------------------------------------------------------------
# Blend
# --------------------------------------------------------------------------


@triton.jit
def _blend_kernel(
    y_ptr,
    experts_ptr,
    weights_ptr,
    out_ptr,
    tokens,
    E: tl.constexpr,
    H: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
):
    """Weighted sum of a token's pairs. An id naming no expert adds nothing."""
    token = (tl.program_id(0) * BM + tl.arange(0, BM)).to(tl.int64)
    cols = tl.program_id(1) * BN + tl.arange(0, BN)
    live = token < tokens
    inside = live[:, None] & (cols[None, :] < H)
    total = tl.zeros((BM, BN), dtype=tl.float32)
    for slot in tl.static_range(2):
        pair = 2 * token + slot
        chosen = tl.load(experts_ptr + pair, mask=live, other=-1)
        share = tl.load(weights_ptr + pair, mask=live, other=0.0)
        routed = (chosen >= 0) & (chosen < E)
        y = tl.load(
            y_ptr + pair[:, None] * H + cols[None, :],
            mask=inside & routed[:, None],
            other=0.0,
        )
        total += share[:, None] * y.to(tl.float32)
    tl.store(
        out_ptr + token[:, None] * H + cols[None, :],
        total.to(tl.bfloat16),
        mask=inside,
    )


# --------------------------------------------------------------------------
# Launchers
# --------------------------------------------------------------------------


def _cdiv(a, b):
    return -(-a // b)


def _pow2(n):
    return 1 << (n - 1).bit_length()


def _tile_options(rows, tile):
    return dict(
        BM=rows,
        BN=tile.n,
        BK=tile.k,
        num_warps=tile.warps,
        num_stages=tile.stages,
    )


def _route(experts):
    """Return the (expert, rank) table of pair numbers, and the bucket sizes."""
    pairs = experts.numel()
    buckets = experts.new_empty((EXPERTS, pairs), dtype=torch.int32)
    counts = buckets.new_empty(EXPERTS)
    if pairs <= _SINGLE_SCAN_PAIRS:
        chunk, chunks, partial = max(512, _pow2(pairs)), 1, counts
    else:
        chunk, chunks = _ROUTE_CHUNK, _cdiv(pairs, _ROUTE_CHUNK)
        partial = buckets.new_empty((EXPERTS, chunks))
        _count_kernel[(chunks, EXPERTS)](
            experts,
            partial,
            pairs,
            chunks,
            CHUNK=chunk,
            num_warps=8,
        )
    _bucket_kernel[(chunks, EXPERTS)](
        experts,
        partial,
        buckets,
        counts,
        pairs,
        chunks,
        CHUNK=chunk,
        MAX_CHUNKS=_pow2(chunks),
        num_warps=16 if chunk >= 4096 else 4,
    )
    return buckets, counts


def _run_grouped(x, experts, gate_up, down, y, plan):
    _, hidden, inner = down.shape
    pairs = experts.numel()
    buckets, counts = _route(experts)
    tiles = (pairs + EXPERTS * (plan.rows - 1)) // plan.rows
    act = x.new_empty((tiles * plan.rows, inner))
    _grouped_gate_up_kernel[(tiles * _cdiv(2 * inner, plan.gate_up.n),)](
        x,
        gate_up,
        act,
        buckets,
        counts,
        pairs,
        E=EXPERTS,
        H=hidden,
        I=inner,
        **_tile_options(plan.rows, plan.gate_up),
    )
    tma = plan.tma and inner % 8 == 0 and down.data_ptr() % 16 == 0
    a, b = act, down
    if tma:
        a = TensorDescriptor.from_tensor(act, [plan.rows, plan.down.k])
        b = TensorDescriptor.from_tensor(
            down.view(-1, inner),
            [plan.down.n, plan.down.k],
        )
    _grouped_down_kernel[(tiles * _cdiv(hidden, plan.down.n),)](
        a,
        b,
        y,
        buckets,
        counts,
        pairs,
        E=EXPERTS,
        H=hidden,
        I=inner,
        TMA=tma,
        **_tile_options(plan.rows, plan.down),
    )


def _run_dense(x, experts, gate_up, down, y, plan):
    _, hidden, inner = down.shape
    tokens = x.shape[0]
    act = x.new_empty((EXPERTS * plan.rows, inner))
    _dense_gate_up_kernel[(_cdiv(2 * inner, plan.gate_up.n), EXPERTS)](
        x,
        gate_up,
        act,
        tokens,
        H=hidden,
        I=inner,
        **_tile_options(plan.rows, plan.gate_up),
    )
    _dense_down_kernel[(_cdiv(hidden, plan.down.n), EXPERTS)](
        act,
        down,
        y,
        experts,
        tokens,
        H=hidden,
        I=inner,
        **_tile_options(plan.rows, plan.down),
    )


def moe_layer(x, experts, weights, gate_up, down):
    """Apply the layer to contiguous tensors and return a fresh result."""
    tokens, hidden = x.shape
    out = torch.empty_like(x)
    if tokens == 0:
        return out
    plan = _select_plan(tokens)
    y = x.new_empty((tokens * TOP_K, hidden))
    run = _run_dense if plan.dense else _run_grouped
    run(x, experts, gate_up, down, y, plan)
    _blend_kernel[(_cdiv(tokens, 4), _cdiv(hidden, 512))](
        y,
        experts,
        weights,
        out,
        tokens,
        E=EXPERTS,
        H=hidden,
        BM=4,
        BN=512,
        num_warps=4,
    )
    return out


class ModelNew(nn.Module):
    def __init__(self, hidden, intermediate):
        super().__init__()
        gate_up = torch.randn(EXPERTS, 2 * intermediate, hidden) * hidden**-0.5
        down = torch.randn(EXPERTS, hidden, intermediate) * intermediate**-0.5
        self.gate_up = nn.Parameter(gate_up.bfloat16())
        self.down = nn.Parameter(down.bfloat16())

    def forward(self, x, experts, weights):
        return moe_layer(
            x.contiguous(),
            experts.contiguous(),
            weights.contiguous(),
            self.gate_up.contiguous(),
            self.down.contiguous(),
        )
