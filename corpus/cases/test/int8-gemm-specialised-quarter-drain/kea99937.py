import torch
import triton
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

partition_sync = getattr(gl, "thread_barrier", None) or gl.barrier

# Tile 128 x 256 x 128. Four operand stages take 192 KB, which leaves 32 KB for the output,
# so the accumulator leaves in four 128 x 64 quarters through two buffers.


@gluon.jit
def feeder(a_desc, w_desc, a_buf, w_buf, full, free, M, N, K):
    tiles_m = gl.cdiv(M, 128)
    tiles = tiles_m * gl.cdiv(N, 256)
    issued = 0
    for tile in range(gl.program_id(0), tiles, gl.num_programs(0)):
        m0 = (tile % tiles_m) * 128
        n0 = (tile // tiles_m) * 256
        for k0 in range(0, K, 128):
            s = issued & 3
            mbarrier.wait(free.index(s), ((issued >> 2) & 1) ^ 1)
            mbarrier.expect(full.index(s), (128 + 256) * 128)
            tma.async_copy_global_to_shared(a_desc, [m0, k0], full.index(s), a_buf.index(s))
            tma.async_copy_global_to_shared(w_desc, [n0, k0], full.index(s), w_buf.index(s))
            issued += 1


@gluon.jit
def halves(t, WIDTH: gl.constexpr):
    return gl.split(gl.permute(gl.reshape(t, [128, 2, WIDTH]), [0, 2, 1]))


@gluon.jit
def drain(part, row_scale, ws_ptr, bias_ptr, c_desc, stage, m0, n0, N, QUARTER: gl.constexpr):
    n = n0 + gl.arange(0, 64, layout=gl.SliceLayout(0, QUARTER))
    col_scale = gl.load(ws_ptr + n, mask=n < N, other=0.0)
    bias = gl.load(bias_ptr + n, mask=n < N, other=0.0)
    y = gl.convert_layout(part.to(gl.float32), QUARTER) * row_scale[:, None] * col_scale[None, :] + bias[None, :]
    tma.store_wait(1)
    partition_sync()
    stage.store(y.to(gl.float16))
    fence_async_shared()
    partition_sync()
    tma.async_copy_shared_to_global(c_desc, [m0, n0], stage)


@gluon.jit
def multiplier(c_desc, a_buf, w_buf, c_buf, full, free, as_ptr, ws_ptr, bias_ptr, M, N, K):
    WIDE: gl.constexpr = gl.NVMMADistributedLayout(version=[3, 0], warps_per_cta=[8, 1], instr_shape=[16, 256, 32])
    QUARTER: gl.constexpr = gl.NVMMADistributedLayout(version=[3, 0], warps_per_cta=[8, 1], instr_shape=[16, 64, 16])
    tiles_m = gl.cdiv(M, 128)
    tiles = tiles_m * gl.cdiv(N, 256)
    used = 0
    for tile in range(gl.program_id(0), tiles, gl.num_programs(0)):
        m0 = (tile % tiles_m) * 128
        n0 = (tile // tiles_m) * 256
        m = m0 + gl.arange(0, 128, layout=gl.SliceLayout(1, QUARTER))
        row_scale = gl.load(as_ptr + m, mask=m < M, other=0.0)
        acc = gl.zeros([128, 256], gl.int32, WIDE)
        for k0 in range(0, K, 128):
            s = used & 3
            mbarrier.wait(full.index(s), (used >> 2) & 1)
            flying = warpgroup_mma(a_buf.index(s), w_buf.index(s).permute((1, 0)), acc, is_async=True)
            acc = warpgroup_mma_wait(1, deps=(flying,))
            partition_sync()
            mbarrier.arrive(free.index((used + 3) & 3), count=1, pred=k0 > 0)
            used += 1
        acc = warpgroup_mma_wait(0, deps=(acc,))
        partition_sync()
        mbarrier.arrive(free.index((used + 3) & 3), count=1)

        left, right = halves(acc, 128)
        q0, q1 = halves(left, 64)
        q2, q3 = halves(right, 64)
        drain(q0, row_scale, ws_ptr, bias_ptr, c_desc, c_buf.index(0), m0, n0, N, QUARTER)
        drain(q1, row_scale, ws_ptr, bias_ptr, c_desc, c_buf.index(1), m0, n0 + 64, N, QUARTER)
        drain(q2, row_scale, ws_ptr, bias_ptr, c_desc, c_buf.index(0), m0, n0 + 128, N, QUARTER)
        drain(q3, row_scale, ws_ptr, bias_ptr, c_desc, c_buf.index(1), m0, n0 + 192, N, QUARTER)
    tma.store_wait(0)


@gluon.jit
def qlinear(a_desc, w_desc, c_desc, as_ptr, ws_ptr, bias_ptr, M, N, K):
    a_buf = gl.allocate_shared_memory(gl.int8, [4, 128, 128], a_desc.layout)
    w_buf = gl.allocate_shared_memory(gl.int8, [4, 256, 128], w_desc.layout)
    c_buf = gl.allocate_shared_memory(gl.float16, [2, 128, 64], c_desc.layout)
    full = gl.allocate_shared_memory(gl.int64, [4, 1], mbarrier.MBarrierLayout())
    free = gl.allocate_shared_memory(gl.int64, [4, 1], mbarrier.MBarrierLayout())
    for s in gl.static_range(4):
        mbarrier.init(full.index(s), count=1)
        mbarrier.init(free.index(s), count=1)
    fence_async_shared()
    gl.warp_specialize(
        [
            (multiplier, (c_desc, a_buf, w_buf, c_buf, full, free, as_ptr, ws_ptr, bias_ptr, M, N, K)),
            (feeder, (a_desc, w_desc, a_buf, w_buf, full, free, M, N, K)),
        ],
        [1],
        [40],
    )


BYTES = gl.NVMMASharedLayout(swizzle_byte_width=128, element_bitwidth=8, rank=2)
HALVES = gl.NVMMASharedLayout(swizzle_byte_width=128, element_bitwidth=16, rank=2)


def custom_kernel(data):
    a, w, a_scale, w_scale, bias = data
    m, k = a.shape
    n = w.shape[0]
    c = torch.empty((m, n), dtype=torch.float16, device=a.device)
    tiles = triton.cdiv(m, 128) * triton.cdiv(n, 256)
    qlinear[(min(tiles, 128),)](
        TensorDescriptor.from_tensor(a, [128, 128], BYTES),
        TensorDescriptor.from_tensor(w, [256, 128], BYTES),
        TensorDescriptor.from_tensor(c, [128, 64], HALVES),
        a_scale, w_scale, bias, m, n, k, num_warps=8,
    )
    return c
