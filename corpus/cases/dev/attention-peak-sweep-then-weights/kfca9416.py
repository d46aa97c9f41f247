import math

import torch
import torch.nn as nn
import triton
import triton.language as tl

ROWS = 64
STEP = 64
FLOOR = -40.0


@triton.jit
def _panel(base, first, length, D: tl.constexpr, N: tl.constexpr, RAGGED: tl.constexpr):
    index = first + tl.arange(0, N)
    pointers = base + index[:, None] * D + tl.arange(0, D)[None, :]
    if RAGGED:
        panel = tl.load(pointers, mask=index[:, None] < length, other=0.0)
    else:
        panel = tl.load(pointers)
    return panel


@triton.jit
def _logits(q, keys, first, row0, length, gain,
            D: tl.constexpr, ROWS: tl.constexpr, STEP: tl.constexpr, DIAGONAL: tl.constexpr):
    k = _panel(keys, first, length, D, STEP, DIAGONAL)
    s = tl.dot(q, tl.trans(k)) * gain
    if DIAGONAL:
        visible = (first + tl.arange(0, STEP))[None, :] <= (row0 + tl.arange(0, ROWS))[:, None]
        s = tl.where(visible, s, -1.0e30)
    return s


@triton.jit
def row_peaks(Q, K, Peaks, length, tiles, gain, D: tl.constexpr, ROWS: tl.constexpr, STEP: tl.constexpr):
    head = (tl.program_id(0) // tiles).to(tl.int64)
    row0 = (tiles - 1 - tl.program_id(0) % tiles) * ROWS
    keys = K + head * length * D
    q = _panel(Q + head * length * D, row0, length, D, ROWS, True)

    # Elementwise maxima in the loop; the cross-lane reduction happens once.
    best = _logits(q, keys, row0, row0, length, gain, D, ROWS, STEP, True)
    unmasked = row0 & ~(-STEP)
    for first in range(0, unmasked, STEP):
        best = tl.maximum(best, _logits(q, keys, first, row0, length, gain, D, ROWS, STEP, False))

    rows = row0 + tl.arange(0, ROWS)
    tl.store(Peaks + head * length + rows, tl.max(best, 1), mask=rows < length)


@triton.jit
def weighted_values(Q, K, V, Peaks, Out, length, tiles, gain,
                    D: tl.constexpr, ROWS: tl.constexpr, STEP: tl.constexpr, FLOOR: tl.constexpr):
    head = (tl.program_id(0) // tiles).to(tl.int64)
    row0 = (tiles - 1 - tl.program_id(0) % tiles) * ROWS
    rows = row0 + tl.arange(0, ROWS)
    origin = head * length * D
    q = _panel(Q + origin, row0, length, D, ROWS, True)
    shift = tl.load(Peaks + head * length + rows, mask=rows < length, other=0.0)[:, None]

    p = tl.exp2(_logits(q, K + origin, row0, row0, length, gain, D, ROWS, STEP, True) - shift)
    total = tl.sum(p, 1)
    acc = tl.dot(p.to(tl.float16), _panel(V + origin, row0, length, D, STEP, True))

    for first in range(0, row0, STEP):
        s = _logits(q, K + origin, first, row0, length, gain, D, ROWS, STEP, False) - shift
        # Faint blocks don't fetch their values.
        if tl.max(tl.max(s, 1), 0) > FLOOR:
            w = tl.exp2(s)
            total += tl.sum(w, 1)
            acc = tl.dot(w.to(tl.float16), _panel(V + origin, first, length, D, STEP, False), acc)

    target = Out + origin + rows[:, None] * D + tl.arange(0, D)[None, :]
    tl.store(target, (acc / total[:, None]).to(tl.float16), mask=rows[:, None] < length)


def _validate(q, k, v):
    for name, tensor in (("q", q), ("k", k), ("v", v)):
        if tensor.dtype != torch.float16:
            raise TypeError(f"{name} must be float16, not {tensor.dtype}")
        if tensor.shape != q.shape or not tensor.is_contiguous():
            raise ValueError(f"{name} must be contiguous and shaped like q")
    if q.shape[-1] not in (32, 64):
        raise ValueError("the head size must be 32 or 64")


class ModelNew(nn.Module):
    """Two sweeps over the keys. With the shift known beforehand, the accumulator is never rescaled."""

    def __init__(self):
        super().__init__()
        self.tuning = dict(ROWS=ROWS, STEP=STEP, num_warps=4)

    def forward(self, q, k, v):
        _validate(q, k, v)
        batch, heads, length, dim = q.shape
        tiles = triton.cdiv(length, ROWS)
        grid = (batch * heads * tiles,)
        gain = 1.0 / (math.log(2.0) * math.sqrt(dim))
        peaks = torch.empty(batch * heads, length, dtype=torch.float32, device=q.device)
        out = torch.empty_like(v)
        row_peaks[grid](
            q,
            k,
            peaks,
            length,
            tiles,
            gain,
            D=dim,
            num_stages=3,
            **self.tuning,
        )
        weighted_values[grid](
            q,
            k,
            v,
            peaks,
            out,
            length,
            tiles,
            gain,
            D=dim,
            FLOOR=FLOOR,
            num_stages=1,
            **self.tuning,
        )
        return out
