"""Causal flash attention, forward only.

The keys of a query block fall in three ranges: wholly visible (no mask), on the
diagonal (masked), and wholly in the future (never loaded).
"""
import math
from dataclasses import dataclass

import torch
import torch.nn as nn
import triton
import triton.language as tl

LOG2_E = math.log2(math.e)


@triton.jit
def load_rows(head_ptr, positions, length, DIM: tl.constexpr, RAGGED: tl.constexpr):
    pointers = head_ptr + positions[:, None] * DIM + tl.arange(0, DIM)[None, :]
    if RAGGED:
        rows = tl.load(pointers, mask=positions[:, None] < length, other=0.0)
    else:
        rows = tl.load(pointers)
    return rows


@triton.jit
def absorb(scores, values, numerator, denominator, reference):
    """Fold one block of base-2 scores into the running softmax."""
    raised = tl.maximum(reference, tl.max(scores, 1))
    shrink = tl.exp2(reference - raised)
    reference = raised
    weights = tl.exp2(scores - reference[:, None])
    denominator = denominator * shrink + tl.sum(weights, 1)
    numerator = numerator * shrink[:, None]
    numerator = tl.dot(weights.to(tl.float16), values, numerator)
    return numerator, denominator, reference


@triton.jit
def sweep(
    queries,
    query_positions,
    k_head,
    v_head,
    numerator,
    denominator,
    reference,
    begin,
    end,
    length,
    scale,
    DIM: tl.constexpr,
    KEYS: tl.constexpr,
    DIAGONAL: tl.constexpr,
):
    for start in range(begin, end, KEYS):
        key_positions = start + tl.arange(0, KEYS)
        keys = load_rows(k_head, key_positions, length, DIM, DIAGONAL)
        values = load_rows(v_head, key_positions, length, DIM, DIAGONAL)
        scores = tl.dot(queries, tl.trans(keys)) * scale
        if DIAGONAL:
            visible = key_positions[None, :] <= query_positions[:, None]
            scores = tl.where(visible, scores, -1.0e9)
        numerator, denominator, reference = absorb(scores, values, numerator, denominator, reference)
    return numerator, denominator, reference


@triton.jit
def causal_forward(
    q_ptr,
    k_ptr,
    v_ptr,
    o_ptr,
    length,
    scale,
    DIM: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
):
    # The last query blocks see the most keys, so they are issued first.
    block = tl.num_programs(1) - 1 - tl.program_id(1)
    head = tl.program_id(0).to(tl.int64) * length * DIM
    first_query = block * QUERIES
    query_positions = first_query + tl.arange(0, QUERIES)
    queries = load_rows(q_ptr + head, query_positions, length, DIM, True)

    numerator = tl.zeros((QUERIES, DIM), dtype=tl.float32)
    denominator = tl.zeros((QUERIES,), dtype=tl.float32)
    reference = tl.full((QUERIES,), -1.0e8, dtype=tl.float32)

    numerator, denominator, reference = sweep(
        queries,
        query_positions,
        k_ptr + head,
        v_ptr + head,
        numerator,
        denominator,
        reference,
        begin=0,
        end=first_query,
        length=length,
        scale=scale,
        DIM=DIM,
        KEYS=KEYS,
        DIAGONAL=False,
    )
    # Nothing past the block's own last query can contribute.
    horizon = tl.minimum(first_query + QUERIES, length)
    numerator, denominator, reference = sweep(
        queries,
        query_positions,
        k_ptr + head,
        v_ptr + head,
        numerator,
        denominator,
        reference,
        begin=first_query,
        end=horizon,
        length=length,
        scale=scale,
        DIM=DIM,
        KEYS=KEYS,
        DIAGONAL=True,
    )

    attended = numerator / denominator[:, None]
    destination = o_ptr + head + query_positions[:, None] * DIM + tl.arange(0, DIM)[None, :]
    tl.store(destination, attended.to(tl.float16), mask=query_positions[:, None] < length)


@dataclass(frozen=True)
class Tiling:
    queries: int
    keys: int
    warps: int
    stages: int

    def __post_init__(self):
        if self.queries % self.keys:
            raise ValueError("the unmasked range must end on a key block")


LONG_SEQUENCES = Tiling(queries=128, keys=64, warps=8, stages=3)
SHORT_SEQUENCES = Tiling(queries=32, keys=32, warps=2, stages=1)


def validate(q, k, v):
    if not q.shape == k.shape == v.shape:
        raise ValueError(f"shapes differ: {q.shape}, {k.shape}, {v.shape}")
    if q.dim() != 4:
        raise ValueError("expected (batch, heads, length, dim)")
    if q.shape[-1] not in (32, 64):
        raise ValueError(f"unsupported head dimension {q.shape[-1]}")
    for tensor in (q, k, v):
        if tensor.dtype != torch.float16:
            raise TypeError(f"expected float16, got {tensor.dtype}")
        if not tensor.is_contiguous():
            raise ValueError("inputs must be contiguous")


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()

    @staticmethod
    def tiling(length):
        if length >= 256:
            return LONG_SEQUENCES
        return SHORT_SEQUENCES

    def forward(self, q, k, v):
        validate(q, k, v)
        batch, heads, length, dim = q.shape
        tiling = self.tiling(length)
        out = torch.empty_like(q)
        grid = (batch * heads, triton.cdiv(length, tiling.queries))
        causal_forward[grid](
            q,
            k,
            v,
            out,
            length,
            LOG2_E / math.sqrt(dim),
            DIM=dim,
            QUERIES=tiling.queries,
            KEYS=tiling.keys,
            num_warps=tiling.warps,
            num_stages=tiling.stages,
        )
        return out
