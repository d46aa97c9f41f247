import torch
import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor
from triton.experimental.gluon.language.nvidia.hopper import (
    tma, mbarrier, fence_async_shared, warpgroup_mma, warpgroup_mma_wait)


@gluon.jit
def producer(da, dw, sa, sw, full, empty, M, N, K):
    tm = gl.cdiv(M, 128)
    tiles = tm * gl.cdiv(N, 256)
    it = 0
    for tile in range(gl.program_id(0), tiles, gl.num_programs(0)):
        m0 = (tile % tm) * 128
        n0 = (tile // tm) * 256
        for k in range(0, K, 128):
            slot = it % 4
            mbarrier.wait(empty.index(slot), ((it // 4) & 1) ^ 1)
            bar = full.index(slot)
            mbarrier.expect(bar, 49152)
            tma.async_copy_global_to_shared(da, [m0, k], bar, sa.index(slot))
            tma.async_copy_global_to_shared(dw, [n0, k], bar, sw.index(slot))
            it += 1


@gluon.jit
def halves(v, HALF: gl.constexpr):
    return gl.split(gl.permute(gl.reshape(v, (128, 2, HALF)), (0, 2, 1)))


@gluon.jit
def drain(part, dc, sc, AS, WS, B, m0, n0, M, N):
    L: gl.constexpr = gl.NVMMADistributedLayout(version=[3, 0], warps_per_cta=[8, 1], instr_shape=[16, 128, 16])
    v = gl.convert_layout(part.to(gl.float32), L)
    r = m0 + gl.arange(0, 128, layout=gl.SliceLayout(1, L))
    c = n0 + gl.arange(0, 128, layout=gl.SliceLayout(0, L))
    ra = gl.load(AS + r, mask=r < M, other=0.0)
    cw = gl.load(WS + c, mask=c < N, other=0.0)
    cb = gl.load(B + c, mask=c < N, other=0.0)
    h = (v * ra[:, None] * cw[None, :] + cb[None, :]).to(gl.float16)
    tma.store_wait(0)
    gl.thread_barrier()
    sc.store(h)
    fence_async_shared()
    gl.thread_barrier()
    tma.async_copy_shared_to_global(dc, [m0, n0], sc)


@gluon.jit
def consumer(dc, sa, sw, sc, full, empty, AS, WS, B, M, N, K):
    L: gl.constexpr = gl.NVMMADistributedLayout(version=[3, 0], warps_per_cta=[8, 1], instr_shape=[16, 256, 32])
    tm = gl.cdiv(M, 128)
    tiles = tm * gl.cdiv(N, 256)
    it = 0
    for tile in range(gl.program_id(0), tiles, gl.num_programs(0)):
        acc = gl.zeros((128, 256), gl.int32, L)
        for k in range(0, K, 128):
            slot = it % 4
            mbarrier.wait(full.index(slot), (it // 4) & 1)
            token = warpgroup_mma(sa.index(slot), sw.index(slot).permute((1, 0)), acc, is_async=True)
            acc = warpgroup_mma_wait(num_outstanding=0, deps=(token,))
            gl.thread_barrier()
            mbarrier.arrive(empty.index(slot), count=1)
            it += 1
        lo, hi = halves(acc, 128)
        m0 = (tile % tm) * 128
        n0 = (tile // tm) * 256
        drain(lo, dc, sc, AS, WS, B, m0, n0, M, N)
        drain(hi, dc, sc, AS, WS, B, m0, n0 + 128, M, N)
    tma.store_wait(0)


@gluon.jit
def ring_gemm(da, dw, dc, AS, WS, B, M, N, K):
    sa = gl.allocate_shared_memory(gl.int8, [4, 128, 128], da.layout)
    sw = gl.allocate_shared_memory(gl.int8, [4, 256, 128], dw.layout)
    sc = gl.allocate_shared_memory(gl.float16, [128, 128], dc.layout)
    full = gl.allocate_shared_memory(gl.int64, [4, 1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [4, 1], mbarrier.MBarrierLayout())
    for i in gl.static_range(4):
        mbarrier.init(full.index(i), count=1)
        mbarrier.init(empty.index(i), count=1)
    fence_async_shared()
    gl.warp_specialize([
        (consumer, (dc, sa, sw, sc, full, empty, AS, WS, B, M, N, K)),
        (producer, (da, dw, sa, sw, full, empty, M, N, K)),
    ], [1], [40])


BYTES = gl.NVMMASharedLayout(swizzle_byte_width=128, element_bitwidth=8, rank=2)
HALFS = gl.NVMMASharedLayout(swizzle_byte_width=128, element_bitwidth=16, rank=2)


def run(a, w, a_scale, w_scale, bias):
    m, k = a.shape
    n = w.shape[0]
    c = torch.empty((m, n), device=a.device, dtype=torch.float16)
    tiles = triton.cdiv(m, 128) * triton.cdiv(n, 256)
    ring_gemm[(min(tiles, 128),)](
        TensorDescriptor.from_tensor(a, [128, 128], BYTES),
        TensorDescriptor.from_tensor(w, [256, 128], BYTES),
        TensorDescriptor.from_tensor(c, [128, 128], HALFS),
        a_scale, w_scale, bias, m, n, k, num_warps=8, maxnreg=168)
    return c
