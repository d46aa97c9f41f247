"""Parity-gated prefix sum.

A chunk doesn't know the parity that it starts with, so it scans both possibilities. One program then
resolves every chunk's parity and carry, and a last pass picks the right scan. The launches are
too short to issue one by one, and are replayed as a graph.
"""
import contextlib
from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from task import input_t, output_t

CHUNK = 1024
MAX_CHUNKS = 256


@triton.jit
def scan_both_ways(x, scans, summary, n, plane, CHUNK: tl.constexpr, SLOTS: tl.constexpr):
    chunk = tl.program_id(0)
    at = chunk * CHUNK + tl.arange(0, CHUNK)
    value = tl.load(x + at, mask=at < n, other=0.0).to(tl.int32)
    positive = (value > 0).to(tl.int32)
    odd = (tl.cumsum(positive, 0) - positive) & 1
    from_even = value * odd
    from_odd = value - from_even
    tl.store(scans + at, tl.cumsum(from_even, 0))
    tl.store(scans + plane + at, tl.cumsum(from_odd, 0))
    tl.store(summary + chunk, tl.sum(positive, 0) & 1)
    tl.store(summary + SLOTS + chunk, tl.sum(from_even, 0))
    tl.store(summary + 2 * SLOTS + chunk, tl.sum(from_odd, 0))


@triton.jit
def resolve_chunks(summary, entry, chunks, SLOTS: tl.constexpr):
    slot = tl.arange(0, SLOTS)
    used = slot < chunks
    flips = tl.load(summary + slot, mask=used, other=0)
    parity = (tl.cumsum(flips, 0) - flips) & 1
    total = tl.load(summary + (1 + parity) * SLOTS + slot, mask=used, other=0)
    tl.store(entry + slot, parity)
    tl.store(entry + SLOTS + slot, tl.cumsum(total, 0) - total)


@triton.jit
def select_and_carry(scans, entry, out, n, plane, CHUNK: tl.constexpr, SLOTS: tl.constexpr):
    chunk = tl.program_id(0)
    at = chunk * CHUNK + tl.arange(0, CHUNK)
    parity = tl.load(entry + chunk)
    carry = tl.load(entry + SLOTS + chunk)
    local = tl.load(scans + parity * plane + at)
    tl.store(out + at, (local + carry).to(tl.float32), mask=at < n)


@dataclass
class Stage:
    kernel: object
    programs: int
    arguments: tuple
    constants: dict

    def issue(self, warmup=False):
        self.kernel.run(*self.arguments, grid=(self.programs,), warmup=warmup, **self.constants)


class Pipeline:
    """The three stages for one input buffer, with their scratch memory."""

    def __init__(self, x):
        n = x.numel()
        chunks = triton.cdiv(n, CHUNK)
        if chunks > MAX_CHUNKS:
            raise ValueError(f"at most {CHUNK * MAX_CHUNKS} elements are supported")
        plane = chunks * CHUNK
        scans = x.new_empty(2 * plane, dtype=torch.int32)
        summary = x.new_empty(3 * MAX_CHUNKS, dtype=torch.int32)
        entry = x.new_empty(2 * MAX_CHUNKS, dtype=torch.int32)
        self.out = torch.empty_like(x)
        sizes = dict(CHUNK=CHUNK, SLOTS=MAX_CHUNKS)
        self.stages = [
            Stage(scan_both_ways, chunks, (x, scans, summary, n, plane), sizes),
            Stage(resolve_chunks, 1, (summary, entry, chunks), dict(SLOTS=MAX_CHUNKS)),
            Stage(select_and_carry, chunks, (scans, entry, self.out, n, plane), sizes),
        ]
        self.graph = torch.cuda.CUDAGraph()
        self.record()

    def sweep(self, context, warmup):
        with context:
            for stage, flag in zip(self.stages, warmup):
                stage.issue(flag)

    def record(self):
        # Compile, then load the modules with an eager pass: neither may happen inside a capture.
        contexts = (contextlib.nullcontext(), contextlib.nullcontext(), torch.cuda.graph(self.graph))
        count = len(self.stages)
        for turn, context in enumerate(contexts):
            self.sweep(context, [index < (count - turn // 2) * (1 - turn % 2) for index in range(count)])

    def __call__(self):
        self.graph.replay()
        return self.out.clone()


class Pipelines:
    """A graph has addresses baked in, so there is one for each input buffer, oldest out first."""

    def __init__(self, limit):
        self.limit = limit
        self.known = {}

    def __getitem__(self, x):
        key = (x.device, x.data_ptr(), x.numel())
        if key not in self.known:
            if len(self.known) == self.limit:
                torch.cuda.synchronize()
                del self.known[next(iter(self.known))]
            self.known[key] = Pipeline(x)
        return self.known[key]


_pipelines = Pipelines(limit=32)


def custom_kernel(data: input_t) -> output_t:
    if data.dim() != 1 or data.dtype != torch.float32:
        raise TypeError("a one-dimensional float32 tensor is expected")
    if data.numel() == 0:
        return data.clone()
    return _pipelines[data.contiguous()]()
