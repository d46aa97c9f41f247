import torch
import torch.nn as nn
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    fence_async_shared,
    mbarrier,
    tma,
    warpgroup_mma,
    warpgroup_mma_wait,
)
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

_sync = getattr(gl, "thread_barrier", None) or gl.barrier
BYTES = gl.NVMMASharedLayout(swizzle_byte_width=128, element_bitwidth=8, rank=2)
HALVES = gl.NVMMASharedLayout(swizzle_byte_width=128, element_bitwidth=16, rank=2)


@gluon.jit
def _feed(ad, wd, sa0, sa1, sw, full, free, tiles, nt, kt):
    c = 0
    for t in range(gl.program_id(0), tiles, gl.num_programs(0)):
        m = t // nt * 128
        n = t % nt * 256
        for k in range(kt):
            s = c % 4
            mbarrier.wait(free.index(s), ((c // 4) & 1) ^ 1)
            bar = full.index(s)
            mbarrier.expect(bar, 49152)
            tma.async_copy_global_to_shared(wd, [n, k * 128], bar, sw.index(s))
            tma.async_copy_global_to_shared(ad, [m, k * 128], bar, sa0.index(s))
            tma.async_copy_global_to_shared(ad, [m + 64, k * 128], bar, sa1.index(s))
            c += 1


@gluon.jit
def _halves(v, W: gl.constexpr):
    a, b = gl.split(gl.permute(gl.reshape(v, [64, 2, W]), [0, 2, 1]))
    return a, b


@gluon.jit
def _strip(cd, buf, v, rs, WS, B, m, n, N, L: gl.constexpr):
    c = n + gl.arange(0, 64, layout=gl.SliceLayout(0, L))
    ws = gl.load(WS + c, mask=c < N)
    b = gl.load(B + c, mask=c < N)
    y = (gl.convert_layout(v, L).to(gl.float32) * rs[:, None] * ws[None, :] + b[None, :]).to(gl.float16)
    tma.store_wait(1)
    _sync()
    buf.store(y)
    fence_async_shared()
    _sync()
    tma.async_copy_shared_to_global(cd, [m, n], buf)


@gluon.jit
def _work(cd, sa, sw, sc, full, free, AS, WS, B, M, N, tiles, nt, kt, ROW: gl.constexpr):
    WIDE: gl.constexpr = gl.NVMMADistributedLayout(version=[3, 0], warps_per_cta=[4, 1], instr_shape=[16, 256, 32])
    THIN: gl.constexpr = gl.NVMMADistributedLayout(version=[3, 0], warps_per_cta=[4, 1], instr_shape=[16, 64, 32])
    c = 0
    for t in range(gl.program_id(0), tiles, gl.num_programs(0)):
        m = t // nt * 128 + ROW
        n = t % nt * 256
        rs = gl.load(AS + gl.minimum(m + gl.arange(0, 64, layout=gl.SliceLayout(1, THIN)), M - 1))
        acc = gl.zeros([64, 256], gl.int32, WIDE)
        for k in range(kt):
            s = c % 4
            mbarrier.wait(full.index(s), (c // 4) & 1)
            job = warpgroup_mma(sa.index(s), sw.index(s).permute((1, 0)), acc, is_async=True)
            acc = warpgroup_mma_wait(num_outstanding=1, deps=(job,))
            _sync()
            mbarrier.arrive(free.index((c + 3) % 4), count=1, pred=k > 0)
            c += 1
        acc = warpgroup_mma_wait(num_outstanding=0, deps=(acc,))
        _sync()
        mbarrier.arrive(free.index((c + 3) % 4), count=1)
        lo, hi = _halves(acc, 128)
        v0, v1 = _halves(lo, 64)
        v2, v3 = _halves(hi, 64)
        _strip(cd, sc.index(0), v0, rs, WS, B, m, n, N, THIN)
        _strip(cd, sc.index(1), v1, rs, WS, B, m, n + 64, N, THIN)
        _strip(cd, sc.index(0), v2, rs, WS, B, m, n + 128, N, THIN)
        _strip(cd, sc.index(1), v3, rs, WS, B, m, n + 192, N, THIN)
    tma.store_wait(0)


@gluon.jit(do_not_specialize=["M", "tiles", "nt", "kt"])
def _gemm(ad, wd, cd, AS, WS, B, M, N, tiles, nt, kt):
    sw = gl.allocate_shared_memory(gl.int8, [4, 256, 128], wd.layout)
    sa0 = gl.allocate_shared_memory(gl.int8, [4, 64, 128], ad.layout)
    sa1 = gl.allocate_shared_memory(gl.int8, [4, 64, 128], ad.layout)
    sc0 = gl.allocate_shared_memory(gl.float16, [2, 64, 64], cd.layout)
    sc1 = gl.allocate_shared_memory(gl.float16, [2, 64, 64], cd.layout)
    full = gl.allocate_shared_memory(gl.int64, [4, 1], mbarrier.MBarrierLayout())
    free = gl.allocate_shared_memory(gl.int64, [4, 1], mbarrier.MBarrierLayout())
    for i in gl.static_range(4):
        mbarrier.init(full.index(i), count=1)
        mbarrier.init(free.index(i), count=2)
    fence_async_shared()
    TOP: gl.constexpr = 0
    BOTTOM: gl.constexpr = 64
    gl.warp_specialize(
        [
            (_work, (cd, sa0, sw, sc0, full, free, AS, WS, B, M, N, tiles, nt, kt, TOP)),
            (_work, (cd, sa1, sw, sc1, full, free, AS, WS, B, M, N, tiles, nt, kt, BOTTOM)),
            (_feed, (ad, wd, sa0, sa1, sw, full, free, tiles, nt, kt)),
        ],
        [4, 1],
        [232, 40],
    )


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self._sms = 0

    def forward(self, a, w, a_scale, w_scale, bias):
        a, w = a.contiguous(), w.contiguous()
        (M, K), N = a.shape, w.shape[0]
        if not self._sms:
            self._sms = torch.cuda.get_device_properties(a.device).multi_processor_count
        out = a.new_empty((M, N), dtype=torch.float16)
        nt = (N + 255) // 256
        tiles = (M + 127) // 128 * nt
        waves = -(-tiles // self._sms)
        _gemm[(-(-tiles // waves),)](
            TensorDescriptor.from_tensor(a, [64, 128], BYTES),
            TensorDescriptor.from_tensor(w, [256, 128], BYTES),
            TensorDescriptor.from_tensor(out, [64, 64], HALVES),
            a_scale.contiguous(), w_scale.contiguous(), bias.contiguous(),
            M, N, tiles, nt, (K + 127) // 128,
            num_warps=4,
        )
        return out
