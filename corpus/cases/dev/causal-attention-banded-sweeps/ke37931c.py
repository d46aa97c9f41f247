import math
from dataclasses import dataclass

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def _load_rows(
    base,
    index,
    length,
    DIM: tl.constexpr,
    GUARD: tl.constexpr,
):
    where = base + index[:, None] * DIM + tl.arange(0, DIM)[None, :]
    if GUARD:
        tile = tl.load(where, mask=index[:, None] < length, other=0.0)
    else:
        tile = tl.load(where)
    return tile


@triton.jit
def _sweep(
    acc,
    peak,
    mass,
    query,
    rows,
    k_head,
    v_head,
    begin,
    end,
    length,
    scale,
    DIM: tl.constexpr,
    KEYS: tl.constexpr,
    DIAGONAL: tl.constexpr,
):
    for first in range(begin, end, KEYS):
        keys = first + tl.arange(0, KEYS)
        k_tile = _load_rows(k_head, keys, length, DIM, DIAGONAL)
        logits = tl.dot(query, tl.trans(k_tile)) * scale
        if DIAGONAL:
            visible = rows[:, None] > keys[None, :]
            logits = tl.where(visible, logits, float("-inf"))
        higher = tl.maximum(peak, tl.max(logits, axis=1))
        decay = tl.exp2(peak - higher)
        weights = tl.exp2(logits - higher[:, None])
        v_tile = _load_rows(v_head, keys, length, DIM, DIAGONAL)
        mass = mass * decay + tl.sum(weights, axis=1)
        acc = tl.dot(weights.to(tl.float16), v_tile, acc * decay[:, None])
        peak = higher
    return acc, peak, mass


@triton.jit(do_not_specialize=["first_head", "length"])
def banded_attention(
    q_ptr,
    k_ptr,
    v_ptr,
    o_ptr,
    first_head,
    length,
    scale,
    DIM: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
):
    # The last bands see the most keys, so they are scheduled first.
    band = tl.num_programs(1) - 1 - tl.program_id(1)
    head = (first_head + tl.program_id(0)).to(tl.int64) * length * DIM
    top = band * QUERIES
    rows = top + tl.arange(0, QUERIES)
    query = _load_rows(q_ptr + head, rows, length, DIM, True)

    acc = tl.zeros((QUERIES, DIM), tl.float32)
    peak = tl.full((QUERIES,), float("-inf"), tl.float32)
    mass = tl.zeros((QUERIES,), tl.float32)

    # Keys before the band need no mask.
    acc, peak, mass = _sweep(
        acc, peak, mass, query, rows,
        k_ptr + head, v_ptr + head,
        0, top, length, scale,
        DIM, KEYS, False,
    )
    bottom = tl.minimum(top + QUERIES, length)
    acc, peak, mass = _sweep(
        acc, peak, mass, query, rows,
        k_ptr + head, v_ptr + head,
        top, bottom, length, scale,
        DIM, KEYS, True,
    )

    result = (acc / mass[:, None]).to(tl.float16)
    target = o_ptr + head + rows[:, None] * DIM + tl.arange(0, DIM)[None, :]
    tl.store(target, result, mask=rows[:, None] < length)


@dataclass(frozen=True)
class Tiling:
    queries: int
    keys: int
    warps: int
    stages: int


@dataclass(frozen=True)
class Geometry:
    heads: int
    length: int
    dim: int

    @classmethod
    def of(cls, q, k, v):
        if q.dim() != 4:
            raise ValueError("expected (batch, heads, length, dim)")
        for name, tensor in (("q", q), ("k", k), ("v", v)):
            if tensor.shape != q.shape:
                raise ValueError(f"{name} has shape {tuple(tensor.shape)}")
            if tensor.dtype != torch.float16:
                raise TypeError(f"{name} must be float16")
            if not tensor.is_contiguous():
                raise ValueError(f"{name} must be contiguous")
        batch, heads, length, dim = q.shape
        if dim not in (32, 64):
            raise ValueError(f"unsupported head size {dim}")
        return cls(batch * heads, length, dim)

    @property
    def log2_scale(self):
        return math.log2(math.e) / math.sqrt(self.dim)


def attend(tensors, geometry, tiling, heads):
    grid = (len(heads), triton.cdiv(geometry.length, tiling.queries))
    banded_attention[grid](
        *tensors,
        heads.start,
        geometry.length,
        geometry.log2_scale,
        DIM=geometry.dim,
        QUERIES=tiling.queries,
        KEYS=tiling.keys,
        num_warps=tiling.warps,
        num_stages=tiling.stages,
    )


def head_groups(total, parts):
    size = triton.cdiv(total, parts)
    groups = []
    for start in range(0, total, size):
        groups.append(range(start, min(start + size, total)))
    return groups


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.tiling = Tiling(queries=64, keys=32, warps=4, stages=2)
        self.lanes = [torch.cuda.Stream() for _ in range(2)]

    def forward(self, q, k, v):
        geometry = Geometry.of(q, k, v)
        out = torch.empty_like(q)
        tensors = (q, k, v, out)
        groups = head_groups(geometry.heads, len(self.lanes))
        caller = torch.cuda.current_stream()
        for lane in self.lanes:
            lane.wait_stream(caller)
        # One group's short bands fill the SMs that the other's tail leaves idle.
        for lane, heads in zip(self.lanes, groups):
            with torch.cuda.stream(lane):
                attend(tensors, geometry, self.tiling, heads)
        for lane in self.lanes:
            torch.cuda.current_stream().wait_stream(lane)
        return out
