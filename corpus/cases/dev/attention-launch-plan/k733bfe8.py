"""Causal attention, forward only. Launch plans are built once per head size."""

import functools
from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from task import input_t, output_t


@triton.jit
def flash_causal_forward(Q, K, V, Out, length, scale, TILE: tl.constexpr, DIM: tl.constexpr):
    tile = tl.num_programs(1) - 1 - tl.program_id(1)
    head = tl.program_id(0).to(tl.int64) * length * DIM
    rows = tile * TILE + tl.arange(0, TILE)
    d = tl.arange(0, DIM)[None, :]
    q = tl.load(Q + head + rows[:, None] * DIM + d, mask=rows[:, None] < length, other=0.0)
    peak = tl.full((TILE,), float("-inf"), tl.float32)
    mass = tl.zeros((TILE,), tl.float32)
    acc = tl.zeros((TILE, DIM), tl.float32)
    for start in range(0, (tile + 1) * TILE, TILE):
        keys = start + tl.arange(0, TILE)
        at = head + keys[:, None] * DIM + d
        k = tl.load(K + at, mask=keys[:, None] < length, other=0.0)
        v = tl.load(V + at, mask=keys[:, None] < length, other=0.0)
        s = tl.dot(q, tl.trans(k)) * scale
        s = tl.where(keys[None, :] <= rows[:, None], s, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(s, axis=1))
        decay = tl.exp(peak - new_peak)
        p = tl.exp(s - new_peak[:, None])
        mass = mass * decay + tl.sum(p, axis=1)
        acc = acc * decay[:, None] + tl.dot(p.to(tl.float16), v)
        peak = new_peak
    result = (acc / mass[:, None]).to(tl.float16)
    tl.store(Out + head + rows[:, None] * DIM + d, result, mask=rows[:, None] < length)


@dataclass(frozen=True)
class Plan:
    program: object
    tile: int
    warps: int
    scale: float


@functools.lru_cache(maxsize=None)
def plan_for(dim, masking="causal", direction="forward"):
    if dim not in (32, 64):
        raise ValueError(f"unsupported head size {dim}")
    program = globals()["_".join(("flash", masking, direction))]
    return Plan(program, tile=64, warps=4, scale=dim**-0.5)


def custom_kernel(data: input_t) -> output_t:
    q, k, v = data
    batch, heads, length, dim = q.shape
    plan = plan_for(dim)
    out = torch.empty_like(q)
    # One program for each head and tile of queries.
    grid = (batch * heads, triton.cdiv(length, plan.tile))
    plan.program[grid](q, k, v, out, length, plan.scale, TILE=plan.tile, DIM=dim, num_warps=plan.warps)
    return out
