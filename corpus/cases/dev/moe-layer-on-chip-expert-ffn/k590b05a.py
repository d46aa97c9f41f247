"""MoE layer whose intermediate activation never leaves the SM.

enqueue     appends each token to its experts' queues, once if both choices agree
expert_ffn  takes 64 queued tokens through gate, up and down, one slice of the
            intermediate width at a time, and adds the result into an fp32 buffer
collect     rounds that buffer to bf16, and clears it and the queue lengths
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

E = 8
SLICE = 32
TOKENS_PER_CTA = 64


@triton.jit
def enqueue(
    choices,
    probs,
    fill,
    queue,
    shares,
    n,
    B: tl.constexpr,
):
    e = tl.program_id(1)
    t = tl.program_id(0) * B + tl.arange(0, B)
    a = tl.load(choices + 2 * t, mask=t < n, other=-1) == e
    b = tl.load(choices + 2 * t + 1, mask=t < n, other=-1) == e
    share = tl.load(probs + 2 * t, mask=a, other=0.0) + tl.load(probs + 2 * t + 1, mask=b, other=0.0)
    wanted = a | b
    ones = wanted.to(tl.int32)
    # One atomic reserves room for the whole block.
    start = tl.atomic_add(fill + e, tl.sum(ones, 0), sem="relaxed")
    spot = e * n + start + tl.cumsum(ones, 0) - 1
    tl.store(queue + spot, t, mask=wanted)
    tl.store(shares + spot, share, mask=wanted)


@triton.jit
def expert_ffn(
    x,
    gate_up,
    down,
    fill,
    queue,
    shares,
    mix,
    n,
    H: tl.constexpr,
    I: tl.constexpr,
    BT: tl.constexpr,
    SLICE: tl.constexpr,
):
    e = tl.program_id(0)
    head = tl.program_id(1) * BT
    waiting = tl.load(fill + e)
    if head < waiting:
        q = head + tl.arange(0, BT)
        taken = q < waiting
        t = tl.load(queue + e * n + q, mask=taken, other=0)
        cells = t[:, None] * H + tl.arange(0, H)[None, :]
        rows = tl.load(x + cells)

        y = tl.zeros([BT, H], tl.float32)
        for i in range(0, I, SLICE):
            g = tl.dot(rows, gate_up.load([e * 2 * I + i, 0]).T).to(tl.bfloat16).to(tl.float32)
            u = tl.dot(rows, gate_up.load([e * 2 * I + I + i, 0]).T).to(tl.bfloat16).to(tl.float32)
            s = (g / (1.0 + tl.exp(-g))).to(tl.bfloat16).to(tl.float32)
            y = tl.dot((s * u).to(tl.bfloat16), down.load([e * I + i, 0]), y)

        share = tl.load(shares + e * n + q, mask=taken, other=0.0)
        y = y.to(tl.bfloat16).to(tl.float32) * share[:, None]
        tl.atomic_add(mix + cells, y, mask=taken[:, None], sem="relaxed")


@triton.jit
def collect(mix, fill, out, size, B: tl.constexpr):
    i = tl.program_id(0) * B + tl.arange(0, B)
    tl.store(out + i, tl.load(mix + i, mask=i < size).to(tl.bfloat16), mask=i < size)
    tl.debug_barrier()
    tl.store(mix + i, tl.zeros([B], tl.float32), mask=i < size)
    if tl.program_id(0) == 0:
        tl.store(fill + tl.arange(0, 8), tl.zeros([8], tl.int32))


class ModelNew(nn.Module):
    def __init__(self, hidden, intermediate):
        super().__init__()
        self.gate_up = nn.Parameter((torch.randn(E, 2 * intermediate, hidden) * hidden**-0.5).bfloat16())
        self.down = nn.Parameter((torch.randn(E, hidden, intermediate) * intermediate**-0.5).bfloat16())
        self.sizes = (hidden, intermediate)
        self.descs = None
        self.arenas = {}

    def arena(self, x):
        n = len(x)
        if n not in self.arenas:
            self.arenas[n] = (
                x.new_zeros((E,), dtype=torch.int32),
                x.new_empty((E, n), dtype=torch.int32),
                x.new_empty((E, n), dtype=torch.float32),
                x.new_zeros(x.shape, dtype=torch.float32),
            )
        return self.arenas[n]

    def forward(self, x, experts, weights):
        h, i = self.sizes
        n = x.shape[0]
        assert x.shape[1] == h <= 512, "a tile of outputs has to fit in registers"
        assert x.is_contiguous() and experts.is_contiguous() and weights.is_contiguous()
        if self.descs is None:
            down_rows = self.down.detach().transpose(1, 2).contiguous().view(-1, h)
            self.descs = (
                TensorDescriptor.from_tensor(self.gate_up.detach().view(-1, h), [SLICE, h]),
                TensorDescriptor.from_tensor(down_rows, [SLICE, h]),
            )
        fill, queue, shares, mix = self.arena(x)

        enqueue[(triton.cdiv(n, 512), E)](experts, weights, fill, queue, shares, n, B=512)
        expert_ffn[(E, triton.cdiv(n, TOKENS_PER_CTA))](
            x, *self.descs, fill, queue, shares, mix, n,
            H=h, I=i, BT=TOKENS_PER_CTA, SLICE=SLICE, num_warps=8, num_stages=1,
        )
        out = torch.empty_like(x)
        collect[(triton.cdiv(n * h, 2048),)](mix, fill, out, n * h, B=2048)
        return out
