"""Gated MLP on a ping-pong GEMM.

One warp feeds a TMA ring. Two warpgroups take alternate 128 x 128 tiles and pass a baton,
so one runs its epilogue while the other holds the tensor cores.
"""
import torch
import torch.nn as nn
import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper as hp
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

group_barrier = getattr(gl, "thread_barrier", None) or gl.barrier
RING = gl.constexpr(5)


@gluon.jit
def rms_rows(X, G, H, rows, eps, D: gl.constexpr):
    L: gl.constexpr = gl.BlockedLayout([1, 8], [1, 32], [4, 1], [1, 0])
    r = gl.program_id(0) * 4 + gl.arange(0, 4, layout=gl.SliceLayout(1, L))
    c = gl.arange(0, D, layout=gl.SliceLayout(0, L))
    at = r[:, None] * D + c[None, :]
    v = gl.load(X + at, mask=r[:, None] < rows, other=0.0).to(gl.float32)
    inv = gl.rsqrt(gl.sum(v * v, axis=1) / D + eps)
    unit = (v * inv[:, None]).to(gl.bfloat16).to(gl.float32)
    gl.store(H + at, (unit * gl.load(G + c).to(gl.float32)[None, :]).to(gl.bfloat16), mask=r[:, None] < rows)


@gluon.jit
def producer(da, db, sa, sb, ready, spent, tiles, TN: gl.constexpr, STEPS: gl.constexpr):
    n = 0
    for t in range(gl.program_id(0), tiles, gl.num_programs(0)):
        for k in range(STEPS):
            slot = n % RING
            mbarrier.wait(spent.index(slot), ((n // RING) & 1) ^ 1)
            mbarrier.expect(ready.index(slot), 32768)
            tma.async_copy_global_to_shared(da, [(t // TN) * 128, k * 64], ready.index(slot), sa.index(slot))
            tma.async_copy_global_to_shared(db, [(t % TN) * 128, k * 64], ready.index(slot), sb.index(slot))
            n += 1


@gluon.jit
def player(dc, dr, sa, sb, sc, ready, spent, baton, skip, tiles,
           TN: gl.constexpr, STEPS: gl.constexpr, GATED: gl.constexpr, ME: gl.constexpr):
    ACC: gl.constexpr = gl.NVMMADistributedLayout(version=[3, 0], warps_per_cta=[4, 1], instr_shape=[16, 128, 16])
    stage = sc.index(ME)
    stride = gl.num_programs(0)
    rally = 0
    for t in range(gl.program_id(0) + ME * stride, tiles, 2 * stride):
        row = (t // TN) * 128
        col = (t % TN) * 128
        if not GATED:
            # The residual lands in the output buffer during the main loop.
            tma.store_wait(0)
            mbarrier.expect(skip.index(ME), 32768)
            tma.async_copy_global_to_shared(dr, [row, col], skip.index(ME), stage)
        start = (2 * rally + ME) * STEPS
        acc = gl.zeros([128, 128], gl.float32, ACC)
        mbarrier.wait(baton.index(ME), (rally + 1 + ME) & 1)
        for k in range(STEPS):
            n = start + k
            slot = n % RING
            mbarrier.wait(ready.index(slot), (n // RING) & 1)
            token = hp.warpgroup_mma(sa.index(slot), sb.index(slot).permute((1, 0)), acc, is_async=True)
            acc = hp.warpgroup_mma_wait(1, deps=(token,))
            group_barrier()
            mbarrier.arrive(spent.index((n + RING - 1) % RING), count=1, pred=k > 0)
        mbarrier.arrive(baton.index(1 - ME), count=1)
        acc = hp.warpgroup_mma_wait(0, deps=(acc,))
        group_barrier()
        mbarrier.arrive(spent.index((start + STEPS - 1) % RING), count=1)

        if GATED:
            g, u = gl.split(gl.reshape(acc, [128, 64, 2]))
            g = g * 0.5
            th = gl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [g], dtype=gl.float32, is_pure=True, pack=1)
            y = (g * th + g) * u
            col = col // 2
            tma.store_wait(0)
            group_barrier()
        else:
            mbarrier.wait(skip.index(ME), rally & 1)
            y = acc + stage.load(ACC).to(gl.float32)
        stage.store(y.to(gl.bfloat16))
        hp.fence_async_shared()
        group_barrier()
        tma.async_copy_shared_to_global(dc, [row, col], stage)
        rally += 1
    tma.store_wait(0)


@gluon.jit(do_not_specialize=["tiles"])
def ping_pong(da, db, dc, dr, tiles, TN: gl.constexpr, STEPS: gl.constexpr, GATED: gl.constexpr, OUT_N: gl.constexpr):
    sa = gl.allocate_shared_memory(gl.bfloat16, [RING, 128, 64], da.layout)
    sb = gl.allocate_shared_memory(gl.bfloat16, [RING, 128, 64], db.layout)
    sc = gl.allocate_shared_memory(gl.bfloat16, [2, 128, OUT_N], dc.layout)
    ready = gl.allocate_shared_memory(gl.int64, [RING, 1], mbarrier.MBarrierLayout())
    spent = gl.allocate_shared_memory(gl.int64, [RING, 1], mbarrier.MBarrierLayout())
    baton = gl.allocate_shared_memory(gl.int64, [2, 1], mbarrier.MBarrierLayout())
    skip = gl.allocate_shared_memory(gl.int64, [2, 1], mbarrier.MBarrierLayout())
    for i in gl.static_range(RING):
        mbarrier.init(ready.index(i), count=1)
        mbarrier.init(spent.index(i), count=1)
    for i in gl.static_range(2):
        mbarrier.init(baton.index(i), count=1)
        mbarrier.init(skip.index(i), count=1)
    hp.fence_async_shared()
    PING: gl.constexpr = 0
    PONG: gl.constexpr = 1
    gl.warp_specialize([
        (player, (dc, dr, sa, sb, sc, ready, spent, baton, skip, tiles, TN, STEPS, GATED, PING)),
        (player, (dc, dr, sa, sb, sc, ready, spent, baton, skip, tiles, TN, STEPS, GATED, PONG)),
        (producer, (da, db, sa, sb, ready, spent, tiles, TN, STEPS)),
    ], [4, 1], [232, 40])


SWIZZLE = gl.NVMMASharedLayout(swizzle_byte_width=128, element_bitwidth=16, rank=2)


def boxes(t, width=64):
    return TensorDescriptor.from_tensor(t, [128, width], SWIZZLE)


class ModelNew(nn.Module):
    def __init__(self, hidden, intermediate, eps):
        super().__init__()
        self.norm_weight = nn.Parameter(torch.rand(hidden, dtype=torch.bfloat16) + 0.5)
        self.gate = nn.Linear(hidden, intermediate, bias=False, dtype=torch.bfloat16)
        self.up = nn.Linear(hidden, intermediate, bias=False, dtype=torch.bfloat16)
        self.down = nn.Linear(intermediate, hidden, bias=False, dtype=torch.bfloat16)
        self.eps = eps
        self.maps = None

    def forward(self, x):
        inter, hidden = self.gate.weight.shape
        if self.maps is None:
            zipped = torch.stack([self.gate.weight.data, self.up.weight.data], 1).view(2 * inter, hidden)
            self.maps = boxes(zipped), boxes(self.down.weight.data)
        flat = x.contiguous().view(-1, hidden)
        rows = flat.shape[0]
        normed, out, mid = torch.empty_like(flat), torch.empty_like(flat), flat.new_empty(rows, inter)
        rms_rows[(triton.cdiv(rows, 4),)](flat, self.norm_weight, normed, rows, self.eps, hidden, num_warps=4)

        bands = triton.cdiv(rows, 128)
        mid_map = boxes(mid)
        tiles = bands * (inter // 64)
        ping_pong[(min(132, tiles),)](boxes(normed), self.maps[0], mid_map, mid_map, tiles,
                                      inter // 64, hidden // 64, True, 64, num_warps=4)
        tiles = bands * (hidden // 128)
        ping_pong[(min(128, tiles),)](mid_map, self.maps[1], boxes(out, 128), boxes(flat, 128), tiles,
                                      hidden // 128, inter // 64, False, 128, num_warps=4)
        return out.view(x.shape)
