"""MoE as sort -> grouped GEMM -> grouped GEMM -> mix.

Each expert's rows are padded to 128. The GEMM is sized so that two CTAs share an SM and
cover each other's prologue and epilogue. Padding rows hold junk that nobody reads back.
"""
import torch
import torch.nn as nn
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

EXPERTS = 8
everyone = getattr(gl, "thread_barrier", None) or gl.barrier


@triton.jit
def dispatch(x, choice, sorted_x, seat_of, owner, pairs, bands,
             ALL: tl.constexpr, BANDS: tl.constexpr, HIDDEN: tl.constexpr):
    # Every program counts all the choices itself, four 16-bit counters to a word.
    first = tl.program_id(0) * 64
    every = tl.arange(0, ALL)
    ids = tl.load(choice + every, mask=every < pairs, other=-1)
    one = tl.full([ALL], 1, tl.int64) << ((ids & 3) * 16).to(tl.int64)
    low = tl.where((ids >= 0) & (ids < 4), one, 0)
    high = tl.where(ids >= 4, one, 0)
    e = tl.arange(0, 8)
    field = ((e & 3) * 16).to(tl.int64)
    size = ((tl.where(e < 4, tl.sum(low), tl.sum(high)) >> field) & 65535).to(tl.int32)
    early = tl.where(e < 4, tl.sum(tl.where(every < first, low, 0)), tl.sum(tl.where(every < first, high, 0)))
    early = ((early >> field) & 65535).to(tl.int32)
    tiles = (size + 127) // 128
    ends = tl.cumsum(tiles, 0)

    pair = first + tl.arange(0, 64)
    live = pair < pairs
    hot = (tl.load(choice + pair, mask=live, other=-1)[:, None] == e[None, :]).to(tl.int32)
    seat = tl.sum(hot * (tl.cumsum(hot, 0) - 1 + ((ends - tiles) * 128 + early)[None, :]), 1)
    tl.store(seat_of + pair, seat, mask=live)
    h = tl.arange(0, HIDDEN)[None, :]
    rows = tl.load(x + (pair // 2)[:, None] * HIDDEN + h, mask=live[:, None])
    tl.store(sorted_x + seat[:, None] * HIDDEN + h, rows, mask=live[:, None])
    if first == 0:
        b = tl.arange(0, BANDS)
        tl.store(owner + b, tl.sum((b[:, None] >= ends[None, :]).to(tl.int32), 1), mask=b < bands)


@gluon.jit
def stage_in(lhs, rhs, lhs_s, rhs_s, bars, row, w_row, k, go):
    s = k % 3
    hopper.mbarrier.expect(bars.index(s), 32768, pred=go)
    hopper.tma.async_copy_global_to_shared(lhs, [row, k * 64], bars.index(s), lhs_s.index(s), pred=go)
    hopper.tma.async_copy_global_to_shared(rhs, [w_row, k * 64], bars.index(s), rhs_s.index(s), pred=go)


@gluon.jit
def expert_gemm(lhs, rhs, dest, owner, N: gl.constexpr, KB: gl.constexpr, SWIGLU: gl.constexpr):
    FRAG: gl.constexpr = gl.NVMMADistributedLayout(version=[3, 0], warps_per_cta=[4, 1], instr_shape=[16, 128, 16])
    expert = gl.load(owner + gl.program_id(1))
    if expert < 8:
        row = gl.program_id(1) * 128
        w_row = expert * N + gl.program_id(0) * 128
        lhs_s = gl.allocate_shared_memory(gl.bfloat16, [3, 128, 64], lhs.layout)
        rhs_s = gl.allocate_shared_memory(gl.bfloat16, [3, 128, 64], rhs.layout)
        bars = gl.allocate_shared_memory(gl.int64, [3, 1], hopper.mbarrier.MBarrierLayout())
        for i in gl.static_range(3):
            hopper.mbarrier.init(bars.index(i), count=1)
        hopper.fence_async_shared()
        everyone()
        for i in gl.static_range(2):
            stage_in(lhs, rhs, lhs_s, rhs_s, bars, row, w_row, i, True)

        acc = hopper.warpgroup_mma_init(gl.zeros([128, 128], gl.float32, FRAG))
        for k in range(KB):
            hopper.mbarrier.wait(bars.index(k % 3), (k // 3) & 1)
            settled = hopper.warpgroup_mma_wait(0, deps=(acc,))
            acc = hopper.warpgroup_mma(lhs_s.index(k % 3), rhs_s.index(k % 3).permute((1, 0)), settled, is_async=True)
            everyone()
            stage_in(lhs, rhs, lhs_s, rhs_s, bars, row, w_row, k + 2, k + 2 < KB)
        product = hopper.warpgroup_mma_wait(0, deps=(acc,))
        everyone()
        for i in gl.static_range(3):
            hopper.mbarrier.invalidate(bars.index(i))

        a, b = gl.split(gl.permute(gl.reshape(product, [128, 2, 64]), [0, 2, 1]))
        if SWIGLU:
            # Match the reference's bfloat16 intermediates.
            a = a.to(gl.bfloat16).to(gl.float32)
            b = b.to(gl.bfloat16).to(gl.float32)
            silu = (a / (1.0 + gl.exp2(a * -1.4426950408889634))).to(gl.bfloat16).to(gl.float32)
            lhs_s.index(0).store((silu * b).to(gl.bfloat16))
            hopper.fence_async_shared()
            everyone()
            hopper.tma.async_copy_shared_to_global(dest, [row, gl.program_id(0) * 64], lhs_s.index(0))
        else:
            lhs_s.index(0).store(a.to(gl.bfloat16))
            lhs_s.index(1).store(b.to(gl.bfloat16))
            hopper.fence_async_shared()
            everyone()
            hopper.tma.async_copy_shared_to_global(dest, [row, gl.program_id(0) * 128], lhs_s.index(0))
            hopper.tma.async_copy_shared_to_global(dest, [row, gl.program_id(0) * 128 + 64], lhs_s.index(1))
        hopper.tma.store_wait(0)


@triton.jit
def mix(y, seat_of, share, out, tokens, HIDDEN: tl.constexpr):
    t = tl.minimum(tl.program_id(0) * 4 + tl.arange(0, 4), tokens - 1)[:, None]
    h = tl.arange(0, HIDDEN)[None, :]
    a = tl.load(y + tl.load(seat_of + 2 * t) * HIDDEN + h).to(tl.float32) * tl.load(share + 2 * t)
    b = tl.load(y + tl.load(seat_of + 2 * t + 1) * HIDDEN + h).to(tl.float32) * tl.load(share + 2 * t + 1)
    tl.store(out + t * HIDDEN + h, (a + b).to(tl.bfloat16))


def mapped(matrix):
    return TensorDescriptor.from_tensor(matrix, [128, 64], gl.NVMMASharedLayout.get_default_for([128, 64], gl.bfloat16))


class ModelNew(nn.Module):
    def __init__(self, hidden, intermediate):
        super().__init__()
        gate_up = torch.randn(EXPERTS, 2 * intermediate, hidden) * hidden**-0.5
        self.gate_up = nn.Parameter(gate_up.bfloat16())
        self.down = nn.Parameter((torch.randn(EXPERTS, hidden, intermediate) * intermediate**-0.5).bfloat16())
        self.plans = {}

    def plan(self, x):
        _, hidden, inter = self.down.shape
        pairs = 2 * len(x)
        bands = pairs // 128 + EXPERTS
        paired = self.gate_up.data.view(EXPERTS, 2, inter // 64, 64, hidden).transpose(1, 2).reshape(-1, hidden)
        ints = dict(dtype=torch.int32, device=x.device)
        return (bands, mapped(paired), mapped(self.down.data.view(-1, inter)),
                mapped(x.new_zeros(bands * 128, hidden)), mapped(x.new_zeros(bands * 128, inter)),
                mapped(x.new_zeros(bands * 128, hidden)), torch.empty(pairs, **ints), torch.empty(bands, **ints))

    def forward(self, x, experts, weights):
        tokens, hidden = x.shape
        inter = self.down.shape[2]
        if tokens not in self.plans:
            self.plans[tokens] = self.plan(x)
        bands, w1, w2, xs, mid, ys, seat_of, owner = self.plans[tokens]
        pairs = 2 * tokens
        dispatch[(triton.cdiv(pairs, 64),)](x.contiguous(), experts.contiguous(), xs.base, seat_of, owner, pairs, bands,
                                            triton.next_power_of_2(pairs), triton.next_power_of_2(bands), hidden,
                                            num_warps=16)
        expert_gemm[(inter // 64, bands)](xs, w1, mid, owner, 2 * inter, hidden // 64, True, num_warps=4)
        expert_gemm[(hidden // 128, bands)](mid, w2, ys, owner, hidden, inter // 64, False, num_warps=4)
        out = x.new_empty(tokens, hidden)
        mix[(triton.cdiv(tokens, 4),)](ys.base, seat_of, weights.contiguous(), out, tokens, hidden)
        return out
