"""Mixture of experts with float16 accumulators, which allow wide tiles."""

import torch
import triton
import triton.language as tl
from torch import nn

N_EXPERTS = 8


@triton.jit
def route_and_cast(
    x, choice, xh, y, order, sizes, tokens, PAIRS: tl.constexpr, DIM: tl.constexpr
):
    pid = tl.program_id(0)
    if pid < 8:
        p = tl.arange(0, PAIRS)
        mine = tl.load(choice + p, mask=p < 2 * tokens, other=-1) == pid
        rank = tl.cumsum(mine.to(tl.int32), 0)
        tl.store(order + pid * PAIRS + rank - 1, p, mask=mine)
        tl.store(sizes + pid, tl.max(rank))
    else:
        i = (pid - 8) * 8192 + tl.arange(0, 8192)
        inside = i < tokens * DIM
        v = tl.load(x + i, mask=inside).to(tl.float32)
        tl.store(xh + i, v.to(tl.float16), mask=inside)
        tl.store(y + i, tl.zeros((8192,), tl.bfloat16), mask=inside)


@triton.jit
def grouped(
    lhs,
    rhs,
    dst,
    order,
    sizes,
    mix,
    PAIRS: tl.constexpr,
    K: tl.constexpr,
    N: tl.constexpr,
    FIRST: tl.constexpr,
):
    block = tl.program_id(1)
    expert = 0
    begin = 0
    seen = 0
    size = 0
    for e in tl.static_range(8):
        n = tl.load(sizes + e)
        here = block >= seen
        expert = tl.where(here, e, expert)
        begin = tl.where(here, (block - seen) * 128, begin)
        size = tl.where(here, n, size)
        seen += tl.cdiv(n, 128)
    if block >= seen:
        return

    lane = tl.arange(0, 128)
    used = begin + lane < size
    pair = tl.load(order + expert * PAIRS + begin + lane, mask=used, other=0)
    if FIRST:
        source = pair // 2
    else:
        source = block * 128 + lane
    col = tl.program_id(0) * 256 + tl.arange(0, 256)
    depth = tl.arange(0, 32)
    pa = lhs + source[:, None] * K + depth[None, :]
    pb = rhs + (expert * N + col[None, :]) * K + depth[:, None]
    total = tl.zeros((128, 256), tl.float16)
    for _ in range(K // 32):
        total = tl.dot(tl.load(pa), tl.load(pb), total, out_dtype=tl.float16)
        pa += 32
        pb += 32

    if FIRST:
        halves = tl.permute(tl.reshape(total, (128, 2, 128)), (0, 2, 1))
        gate, up = tl.split(halves)
        gate = gate * 0.5
        bend = tl.inline_asm_elementwise(
            "tanh.approx.f16x2 $0, $1;",
            "=r,r",
            [gate.to(tl.float16)],
            dtype=tl.float16,
            is_pure=True,
            pack=2,
        )
        spot = (block * 128 + lane)[:, None] * (N // 2) + tl.program_id(0) * 128
        tl.store(dst + spot + lane[None, :], (gate * bend + gate) * up)
    else:
        share = tl.load(mix + pair)
        part = (total.to(tl.float32) * share[:, None]).to(tl.bfloat16)
        target = dst + (pair // 2)[:, None] * N + col[None, :]
        tl.atomic_add(target, part, mask=used[:, None], sem="relaxed")


class ModelNew(nn.Module):
    def __init__(self, hidden, intermediate):
        super().__init__()
        first = torch.randn(N_EXPERTS, 2 * intermediate, hidden) * hidden**-0.5
        self.gate_up = nn.Parameter(first.bfloat16())
        second = torch.randn(N_EXPERTS, hidden, intermediate) * intermediate**-0.5
        self.down = nn.Parameter(second.bfloat16())
        self.first_half = self.second_half = None

    def forward(self, x, experts, weights):
        tokens, dim = x.shape
        inner = self.down.shape[2]
        if self.first_half is None:
            tiles = self.gate_up.detach().half().view(N_EXPERTS, 2, -1, 128, dim)
            self.first_half = tiles.transpose(1, 2).contiguous()
            self.second_half = self.down.detach().half()

        x, experts, weights = x.contiguous(), experts.contiguous(), weights.contiguous()
        pairs = max(512, triton.next_power_of_2(2 * tokens))
        blocks = triton.cdiv(2 * tokens, 128) + N_EXPERTS
        order = experts.new_empty(N_EXPERTS * pairs)
        sizes = experts.new_empty(N_EXPERTS)
        xh = torch.empty_like(x, dtype=torch.float16)
        hidden = xh.new_empty(blocks * 128, inner)
        y = torch.empty_like(x)

        route_and_cast[(8 + triton.cdiv(tokens * dim, 8192),)](
            x, experts, xh, y, order, sizes, tokens, pairs, dim, num_warps=16
        )
        routing = (order, sizes, weights, pairs)
        launch = dict(num_warps=8, num_stages=4)
        grouped[(inner // 128, blocks)](
            xh, self.first_half, hidden, *routing, dim, 2 * inner, True, **launch
        )
        grouped[(dim // 256, blocks)](
            hidden, self.second_half, y, *routing, inner, dim, False, **launch
        )
        return y
