"""Causal attention forward.

Each program starts on its diagonal tile, the only one that needs a mask, and then walks back
to the start of the sequence. Long rows are scheduled first.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

from task import input_t, output_t

LOG2_E = math.log2(math.e)


@triton.jit
def _window(base, first, TILE: tl.constexpr, DIM: tl.constexpr):
    positions = first + tl.arange(0, TILE)
    features = tl.arange(0, DIM)
    return base + positions[:, None] * DIM + features[None, :]


@triton.jit
def _present(first, length, TILE: tl.constexpr):
    positions = first + tl.arange(0, TILE)
    return positions[:, None] < length


@triton.jit
def _open_on_diagonal(q, k, v, temperature, TILE: tl.constexpr):
    local = tl.arange(0, TILE)
    logits = tl.dot(q, tl.trans(k)) * temperature
    logits = tl.where(local[:, None] >= local[None, :], logits, float("-inf"))
    peak = tl.max(logits, axis=1)
    weights = tl.exp2(logits - peak[:, None])
    mass = tl.sum(weights, axis=1)
    blend = tl.dot(weights.to(v.dtype), v)
    return peak, mass, blend


@triton.jit
def _absorb(q, k, v, temperature, peak, mass, blend):
    logits = tl.dot(q, tl.trans(k)) * temperature
    higher = tl.maximum(peak, tl.max(logits, axis=1))
    decay = tl.exp2(peak - higher)
    weights = tl.exp2(logits - higher[:, None])
    mass = mass * decay + tl.sum(weights, axis=1)
    blend = tl.dot(weights.to(v.dtype), v, blend * decay[:, None])
    return higher, mass, blend


@triton.jit
def _look_back(
    q_base,
    k_base,
    v_base,
    o_base,
    length,
    temperature,
    TILE: tl.constexpr,
    DIM: tl.constexpr,
):
    head = tl.program_id(0).to(tl.int64) * length * DIM
    tile = tl.num_programs(1) - 1 - tl.program_id(1)
    first = tile * TILE

    queries = _window(q_base + head, first, TILE, DIM)
    keys = _window(k_base + head, first, TILE, DIM)
    values = _window(v_base + head, first, TILE, DIM)
    present = _present(first, length, TILE)

    q = tl.load(queries, mask=present, other=0.0)
    k = tl.load(keys, mask=present, other=0.0)
    v = tl.load(values, mask=present, other=0.0)
    peak, mass, blend = _open_on_diagonal(q, k, v, temperature, TILE)

    # Earlier tiles are whole and wholly visible.
    for _ in range(0, tile):
        keys -= TILE * DIM
        values -= TILE * DIM
        k_past = tl.load(keys)
        v_past = tl.load(values)
        peak, mass, blend = _absorb(q, k_past, v_past, temperature, peak, mass, blend)

    target = _window(o_base + head, first, TILE, DIM)
    result = blend / mass[:, None]
    tl.store(target, result.to(q.dtype), mask=present)


class Unsupported(Exception):
    pass


@dataclass(frozen=True)
class Geometry:
    heads: int
    length: int
    dim: int

    @classmethod
    def of(cls, q, k, v):
        if not q.shape == k.shape == v.shape:
            raise Unsupported("cross attention")
        if q.dtype not in (torch.float16, torch.bfloat16):
            raise Unsupported(f"dtype {q.dtype}")
        batch, heads, length, dim = q.shape
        if dim not in (16, 32, 64, 128):
            raise Unsupported(f"head size {dim}")
        return cls(batch * heads, length, dim)

    @property
    def temperature(self):
        return LOG2_E / math.sqrt(self.dim)


@dataclass(frozen=True)
class Schedule:
    tile: int = 64
    warps: int = 4
    stages: int = 3
    occupancy: int = 2

    def grid(self, geometry):
        return geometry.heads, triton.cdiv(geometry.length, self.tile)

    def options(self):
        chosen = {
            "num_warps": self.warps,
            "num_stages": self.stages,
        }
        if self.occupancy:
            chosen["waves_per_eu"] = self.occupancy
            chosen["matrix_instr_nonkdim"] = 16
        return chosen


SCHEDULES = {
    16: Schedule(stages=4),
    32: Schedule(stages=4),
    64: Schedule(),
    128: Schedule(warps=8, stages=2, occupancy=1),
}


def flash(q, k, v):
    geometry = Geometry.of(q, k, v)
    schedule = SCHEDULES[geometry.dim]
    q = q.contiguous()
    k = k.contiguous()
    v = v.contiguous()
    o = torch.empty_like(q)
    _look_back[schedule.grid(geometry)](
        q,
        k,
        v,
        o,
        geometry.length,
        geometry.temperature,
        TILE=schedule.tile,
        DIM=geometry.dim,
        **schedule.options(),
    )
    return o


def portable(q, k, v):
    return F.scaled_dot_product_attention(
        q,
        k,
        v,
        attn_mask=None,
        dropout_p=0.0,
        is_causal=True,
    )


def custom_kernel(data: input_t) -> output_t:
    q, k, v = data
    if q.dim() != 4:
        raise ValueError("expected (batch, heads, length, dim)")
    if q.numel() == 0:
        return torch.empty_like(q)
    try:
        return flash(q, k, v)
    except Exception:
        # Configurations that the kernel doesn't cover.
        return portable(q, k, v)
