"""Causal flash attention, forward only, with deferred rescaling of the accumulator."""
import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from task import input_t, output_t

LOG2E = math.log2(math.e)


@triton.jit
def _fetch(base, rows, length, DIM: tl.constexpr, GUARD: tl.constexpr):
    where = base + rows[:, None] * DIM + tl.arange(0, DIM)[None, :]
    if GUARD:
        tile = tl.load(where, mask=rows[:, None] < length, other=0.0)
    else:
        tile = tl.load(where)
    return tile


@triton.jit
def _settled(peak, anchor, SLACK: tl.constexpr):
    # Weights of up to 2**SLACK are harmless in half precision.
    inside = (peak - anchor <= SLACK).to(tl.int32)
    return tl.minimum(tl.sum(inside, 0), 1)


@triton.jit
def _sweep(acc, mass, anchor, q, k_base, v_base, rows, start, stop, length, gain,
           DIM: tl.constexpr, BN: tl.constexpr, SLACK: tl.constexpr, DIAGONAL: tl.constexpr):
    for first in range(start, stop, BN):
        cols = first + tl.arange(0, BN)
        keys = _fetch(k_base, cols, length, DIM, DIAGONAL)
        logits = tl.dot(q, tl.trans(keys)) * gain
        if DIAGONAL:
            logits = tl.where(cols[None, :] <= rows[:, None], logits, float("-inf"))
        peak = tl.max(logits, 1)
        if _settled(peak, anchor, SLACK) == 0:
            moved = tl.maximum(anchor, peak)
            shrink = tl.exp2(anchor - moved)
            acc = acc * shrink[:, None]
            mass = mass * shrink
            anchor = moved
        weights = tl.exp2(logits - anchor[:, None]).to(tl.float16)
        mass += tl.sum(weights.to(tl.float32), 1)
        values = _fetch(v_base, cols, length, DIM, DIAGONAL)
        acc = tl.dot(weights, values, acc)
    return acc, mass, anchor


@triton.jit
def attend(Q, K, V, Out, length, gain, first_head,
           DIM: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, SLACK: tl.constexpr):
    # The longest bands go first, so that the last wave is made of short ones.
    band = tl.num_programs(1) - 1 - tl.program_id(1)
    head = (first_head + tl.program_id(0)).to(tl.int64) * length * DIM
    rows = band * BM + tl.arange(0, BM)
    q = _fetch(Q + head, rows, length, DIM, True)

    acc = tl.zeros((BM, DIM), tl.float32)
    mass = tl.zeros((BM,), tl.float32)
    anchor = tl.full((BM,), float("-inf"), tl.float32)
    edge = band * BM
    acc, mass, anchor = _sweep(acc, mass, anchor, q, K + head, V + head, rows, 0, edge,
                               length, gain, DIM, BN, SLACK, False)
    acc, mass, anchor = _sweep(acc, mass, anchor, q, K + head, V + head, rows, edge,
                               tl.minimum(edge + BM, length), length, gain, DIM, BN, SLACK, True)

    result = (acc / mass[:, None]).to(Out.dtype.element_ty)
    where = Out + head + rows[:, None] * DIM + tl.arange(0, DIM)[None, :]
    tl.store(where, result, mask=rows[:, None] < length)


class Tiling(NamedTuple):
    band: int
    step: int
    warps: int
    stages: int
    slack: float = 8.0


def choose_tiling(length: int) -> Tiling:
    """A band is a whole number of steps, so only tiles on the diagonal need a mask."""
    if length > 512:
        return Tiling(band=128, step=64, warps=8, stages=2)
    return Tiling(band=64, step=64, warps=4, stages=2)


def validate(q, k, v):
    if not (q.shape == k.shape == v.shape and q.dim() == 4):
        raise ValueError("q, k and v must share one (batch, heads, length, dim) shape")
    if q.shape[-1] not in (32, 64):
        raise ValueError(f"unsupported head size {q.shape[-1]}")
    if any(t.dtype != torch.float16 for t in (q, k, v)):
        raise TypeError("half-precision inputs expected")
    if not (q.device == k.device == v.device):
        raise ValueError("q, k and v must be on one device")


def launch(q, k, v, out, heads: range):
    length, dim = q.shape[-2:]
    tiling = choose_tiling(length)
    grid = (len(heads), triton.cdiv(length, tiling.band))
    attend[grid](
        q, k, v, out, length, LOG2E / math.sqrt(dim), heads.start,
        DIM=dim, BM=tiling.band, BN=tiling.step, SLACK=tiling.slack,
        num_warps=tiling.warps, num_stages=tiling.stages,
    )


def head_groups(count: int, length: int, dim: int, budget: int = 32 << 20):
    """Runs of heads whose keys and values fit in L2 together."""
    per_head = 2 * length * dim * 2
    size = max(1, budget // per_head)
    for start in range(0, count, size):
        yield range(start, min(start + size, count))


def custom_kernel(data: input_t) -> output_t:
    q, k, v = (t.contiguous() for t in data)
    validate(q, k, v)
    out = torch.empty_like(q)
    if out.numel() == 0:
        return out
    batch, heads, length, dim = q.shape
    for group in head_groups(batch * heads, length, dim):
        launch(q, k, v, out, group)
    return out
