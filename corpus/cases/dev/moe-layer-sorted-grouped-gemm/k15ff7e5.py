"""Top-2 MoE layer with grouped GEMMs and no host sync.

1. Route: one program for each expert compacts its (token, slot) pairs with a scan.
2. Gate/up GEMM on gathered rows, with SwiGLU in the epilogue.
3. Down GEMM, scattered back to pair order.
4. Combine the two slots of each token with the routing weights.

The GEMM grids are sized for the worst case. A program finds its expert from the
counts, and surplus programs return at once.
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl

NUM_EXPERTS = 8
BLOCK_M = 128


@triton.jit
def _route_kernel(experts_ptr, order_ptr, counts_ptr, num_pairs, BLOCK: tl.constexpr):
    expert = tl.program_id(0)
    pairs = tl.arange(0, BLOCK)
    hit = tl.load(experts_ptr + pairs, mask=pairs < num_pairs, other=-1) == expert
    rank = tl.cumsum(hit.to(tl.int32), axis=0) - 1
    tl.store(order_ptr + expert * num_pairs + rank, pairs, mask=hit)
    tl.store(counts_ptr + expert, tl.sum(hit.to(tl.int32), axis=0))


@triton.jit
def _locate_tile(counts_ptr, tile, BLOCK_M: tl.constexpr):
    """Returns (expert, first rank, expert's count). The expert is 8 for a surplus tile."""
    e = tl.arange(0, 8)
    counts = tl.load(counts_ptr + e)
    tiles = (counts + BLOCK_M - 1) // BLOCK_M
    before = tl.cumsum(tiles, axis=0) <= tile
    expert = tl.sum(before.to(tl.int32), axis=0)
    first = (tile - tl.sum(tl.where(before, tiles, 0), axis=0)) * BLOCK_M
    return expert, first, tl.sum(tl.where(e == expert, counts, 0), axis=0)


@triton.jit
def _gate_up_kernel(
    x_ptr,
    w_ptr,
    order_ptr,
    counts_ptr,
    act_ptr,
    num_pairs,
    HIDDEN: tl.constexpr,
    INTER: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    tile = tl.program_id(1)
    expert, first, count = _locate_tile(counts_ptr, tile, BLOCK_M)
    if expert >= 8:
        return
    offs_m = tl.arange(0, BLOCK_M)
    offs_n = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    offs_k = tl.arange(0, BLOCK_K)
    pair = tl.load(order_ptr + expert * num_pairs + first + offs_m, mask=first + offs_m < count, other=0)
    x_ptrs = x_ptr + (pair // 2)[:, None] * HIDDEN + offs_k[None, :]
    w_ptrs = w_ptr + (expert * 2 * INTER + offs_n[None, :]) * HIDDEN + offs_k[:, None]

    gate = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    up = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    for k in range(0, HIDDEN, BLOCK_K):
        x = tl.load(x_ptrs + k)
        gate = tl.dot(x, tl.load(w_ptrs + k), gate)
        up = tl.dot(x, tl.load(w_ptrs + INTER * HIDDEN + k), up)

    # Round where the reference rounds.
    gate = gate.to(tl.bfloat16).to(tl.float32)
    silu = (gate * tl.sigmoid(gate)).to(tl.bfloat16).to(tl.float32)
    act = silu * up.to(tl.bfloat16).to(tl.float32)
    tl.store(act_ptr + (tile * BLOCK_M + offs_m[:, None]) * INTER + offs_n[None, :], act.to(tl.bfloat16))


@triton.jit
def _down_kernel(
    act_ptr,
    w_ptr,
    order_ptr,
    counts_ptr,
    y_ptr,
    num_pairs,
    HIDDEN: tl.constexpr,
    INTER: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    tile = tl.program_id(1)
    expert, first, count = _locate_tile(counts_ptr, tile, BLOCK_M)
    if expert >= 8:
        return
    offs_m = tl.arange(0, BLOCK_M)
    offs_n = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    offs_k = tl.arange(0, BLOCK_K)
    a_ptrs = act_ptr + (tile * BLOCK_M + offs_m[:, None]) * INTER + offs_k[None, :]
    w_ptrs = w_ptr + (expert * HIDDEN + offs_n[None, :]) * INTER + offs_k[:, None]

    acc = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    for k in range(0, INTER, BLOCK_K):
        acc = tl.dot(tl.load(a_ptrs + k), tl.load(w_ptrs + k), acc)

    valid = first + offs_m < count
    pair = tl.load(order_ptr + expert * num_pairs + first + offs_m, mask=valid, other=0)
    tl.store(y_ptr + pair[:, None] * HIDDEN + offs_n[None, :], acc.to(tl.bfloat16), mask=valid[:, None])


@triton.jit
def _combine_kernel(y_ptr, weights_ptr, out_ptr, HIDDEN: tl.constexpr):
    token = tl.program_id(0)
    cols = tl.arange(0, HIDDEN)
    y0 = tl.load(y_ptr + 2 * token * HIDDEN + cols) * tl.load(weights_ptr + 2 * token)
    y1 = tl.load(y_ptr + (2 * token + 1) * HIDDEN + cols) * tl.load(weights_ptr + 2 * token + 1)
    tl.store(out_ptr + token * HIDDEN + cols, (y0 + y1).to(tl.bfloat16))


class ModelNew(nn.Module):
    def __init__(self, hidden, intermediate):
        super().__init__()
        assert hidden % 128 == 0 and intermediate % 128 == 0
        self.gate_up = nn.Parameter((torch.randn(NUM_EXPERTS, 2 * intermediate, hidden) * hidden**-0.5).bfloat16())
        self.down = nn.Parameter((torch.randn(NUM_EXPERTS, hidden, intermediate) * intermediate**-0.5).bfloat16())

    def forward(self, x, experts, weights):
        tokens, hidden = x.shape
        inter = self.down.shape[2]
        assert experts.shape == weights.shape == (tokens, 2), "Top-2 routing only."
        x = x.contiguous()
        num_pairs = 2 * tokens
        max_tiles = num_pairs // BLOCK_M + NUM_EXPERTS

        order = torch.empty((NUM_EXPERTS, num_pairs), dtype=torch.int32, device=x.device)
        counts = torch.empty(NUM_EXPERTS, dtype=torch.int32, device=x.device)
        _route_kernel[(NUM_EXPERTS,)](
            experts.contiguous(), order, counts, num_pairs, BLOCK=triton.next_power_of_2(num_pairs), num_warps=16
        )

        shared = dict(HIDDEN=hidden, INTER=inter, BLOCK_M=BLOCK_M, BLOCK_N=128, BLOCK_K=64, num_warps=8, num_stages=3)
        act = x.new_empty((max_tiles * BLOCK_M, inter))
        _gate_up_kernel[(inter // 128, max_tiles)](x, self.gate_up, order, counts, act, num_pairs, **shared)
        y = x.new_empty((num_pairs, hidden))
        _down_kernel[(hidden // 128, max_tiles)](act, self.down, order, counts, y, num_pairs, **shared)

        out = torch.empty_like(x)
        _combine_kernel[(tokens,)](y, weights.contiguous(), out, HIDDEN=hidden, num_warps=2)
        return out
