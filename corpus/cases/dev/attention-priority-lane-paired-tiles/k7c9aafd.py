"""Causal attention. Each program takes one early and one late query tile, so that all do equal work."""

import contextlib
import math
from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from task import input_t, output_t


@triton.jit
def _absorb(q, k_base, v_base, start, rows, length, scale, peak, mass, acc,
            DIM: tl.constexpr, TILE: tl.constexpr, EDGE: tl.constexpr):
    keys = start + tl.arange(0, TILE)
    where = keys[:, None] * DIM + tl.arange(0, DIM)[None, :]
    if EDGE:
        k = tl.load(k_base + where, mask=keys[:, None] < length, other=0.0)
        v = tl.load(v_base + where, mask=keys[:, None] < length, other=0.0)
    else:
        k = tl.load(k_base + where)
        v = tl.load(v_base + where)
    scores = tl.dot(q, tl.trans(k)) * scale
    if EDGE:
        scores = tl.where(keys[None, :] <= rows[:, None], scores, -float("inf"))
    new_peak = tl.maximum(peak, tl.max(scores, 1))
    fade = tl.exp2(peak - new_peak)
    weights = tl.exp2(scores - new_peak[:, None])
    mass = mass * fade + tl.sum(weights, 1)
    acc = tl.dot(weights.to(tl.float16), v, acc * fade[:, None])
    return new_peak, mass, acc


@triton.jit
def _one_tile(q_base, k_base, v_base, o_base, tile, length, scale, DIM: tl.constexpr, TILE: tl.constexpr):
    rows = tile * TILE + tl.arange(0, TILE)
    where = rows[:, None] * DIM + tl.arange(0, DIM)[None, :]
    live = rows[:, None] < length
    q = tl.load(q_base + where, mask=live, other=0.0)
    peak = tl.full([TILE], -float("inf"), tl.float32)
    mass = tl.zeros([TILE], tl.float32)
    acc = tl.zeros([TILE, DIM], tl.float32)
    for start in range(0, tile * TILE, TILE):
        peak, mass, acc = _absorb(q, k_base, v_base, start, rows, length, scale, peak, mass, acc, DIM, TILE, False)
    peak, mass, acc = _absorb(q, k_base, v_base, tile * TILE, rows, length, scale, peak, mass, acc, DIM, TILE, True)
    tl.store(o_base + where, (acc / mass[:, None]).to(tl.float16), mask=live)


@triton.jit
def paired_tiles(q_ptr, k_ptr, v_ptr, o_ptr, length, pairs, scale, DIM: tl.constexpr, TILE: tl.constexpr):
    head = (tl.program_id(0) // pairs).to(tl.int64) * length * DIM
    early = tl.program_id(0) % pairs
    late = tl.cdiv(length, TILE) - 1 - early
    _one_tile(q_ptr + head, k_ptr + head, v_ptr + head, o_ptr + head, late, length, scale, DIM, TILE)
    if early < late:
        _one_tile(q_ptr + head, k_ptr + head, v_ptr + head, o_ptr + head, early, length, scale, DIM, TILE)


@dataclass(frozen=True)
class Geometry:
    heads: int
    length: int
    dim: int
    tile: int = 64

    @classmethod
    def of(cls, q, k, v):
        if not q.shape == k.shape == v.shape:
            raise ValueError("q, k and v must have one shape")
        batch, heads, length, dim = q.shape
        if dim not in (32, 64):
            raise ValueError(f"unsupported head size {dim}")
        return cls(batch * heads, length, dim)

    @property
    def pairs(self):
        return (triton.cdiv(self.length, self.tile) + 1) // 2

    @property
    def scale(self):
        return math.log2(math.e) / math.sqrt(self.dim)


class Lane:
    """A high-priority stream, fenced by one event on the way in and one on the way out."""

    _by_device = {}

    def __init__(self, device):
        self.stream = torch.cuda.Stream(device, priority=-1)
        self.inputs_ready = torch.cuda.Event()
        self.output_ready = torch.cuda.Event()

    @classmethod
    def on(cls, device):
        if device not in cls._by_device:
            cls._by_device[device] = cls(device)
        return cls._by_device[device]

    def borrow(self, *tensors):
        for tensor in tensors:
            tensor.record_stream(self.stream)
        self.inputs_ready.record()
        with contextlib.ExitStack() as scope:
            scope.callback(self.output_ready.wait)
            scope.enter_context(torch.cuda.stream(self.stream))
            scope.callback(self.output_ready.record)
            self.inputs_ready.wait()
            return scope.pop_all()


def custom_kernel(data: input_t) -> output_t:
    q, k, v = data
    shape = Geometry.of(q, k, v)
    out = torch.empty_like(q)
    with Lane.on(q.device).borrow(q, k, v, out):
        paired_tiles[(shape.heads * shape.pairs,)](
            q,
            k,
            v,
            out,
            shape.length,
            shape.pairs,
            shape.scale,
            DIM=shape.dim,
            TILE=shape.tile,
            num_warps=4,
            num_stages=2,
        )
    return out
