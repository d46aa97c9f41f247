# Persistent int8 GEMM in Gluon, with warp specialization.
# One warp issues TMA loads. Two warpgroups run wgmma and the epilogue.
# The loader starts on the next tile while the epilogue is still running.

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

TILE_M = gl.constexpr(128)
TILE_N = gl.constexpr(256)
TILE_K = gl.constexpr(128)
DEPTH = gl.constexpr(3)  # 3 x 48 KB of operands, and 64 KB for the output tile
BAND = gl.constexpr(8)


@gluon.jit
def tile_count(m, n):
    return gl.cdiv(m, TILE_M) * gl.cdiv(n, TILE_N)


@gluon.jit
def tile_corner(tile, m, n):
    per_band = BAND * gl.cdiv(n, TILE_N)
    top = tile // per_band * BAND
    height = gl.minimum(gl.cdiv(m, TILE_M) - top, BAND)
    rest = tile % per_band
    return (top + rest % height) * TILE_M, rest // height * TILE_N


@gluon.jit
def producer(
    a_desc,
    w_desc,
    a_smem,
    w_smem,
    full,
    empty,
    m,
    n,
    k,
):
    issued = 0
    for tile in range(gl.program_id(0), tile_count(m, n), gl.num_programs(0)):
        row, col = tile_corner(tile, m, n)
        for k0 in range(0, k, TILE_K):
            slot = issued % DEPTH
            mbarrier.wait(empty.index(slot), ((issued // DEPTH) & 1) ^ 1)
            bar = full.index(slot)
            mbarrier.expect(bar, a_desc.block_type.nbytes + w_desc.block_type.nbytes)
            tma.async_copy_global_to_shared(a_desc, [row, k0], bar, a_smem.index(slot))
            tma.async_copy_global_to_shared(w_desc, [col, k0], bar, w_smem.index(slot))
            issued += 1


@gluon.jit
def consumer(
    out_desc,
    a_smem,
    w_smem,
    out_smem,
    full,
    empty,
    a_scale,
    w_scale,
    bias,
    m,
    n,
    k,
):
    mma: gl.constexpr = gl.NVMMADistributedLayout(
        version=[3, 0],
        warps_per_cta=[8, 1],
        instr_shape=[16, 256, 32],
    )
    taken = 0
    for tile in range(gl.program_id(0), tile_count(m, n), gl.num_programs(0)):
        row, col = tile_corner(tile, m, n)
        acc = gl.zeros((TILE_M, TILE_N), dtype=gl.int32, layout=mma)
        for k0 in range(0, k, TILE_K):
            slot = taken % DEPTH
            mbarrier.wait(full.index(slot), (taken // DEPTH) & 1)
            acc = warpgroup_mma(
                a_smem.index(slot),
                w_smem.index(slot).permute((1, 0)),
                acc,
                is_async=True,
            )
            acc = warpgroup_mma_wait(num_outstanding=0, deps=(acc,))
            # Both warpgroups must be done before one thread frees the slot.
            gl.thread_barrier()
            mbarrier.arrive(empty.index(slot), count=1)
            taken += 1

        i = row + gl.arange(0, TILE_M, layout=gl.SliceLayout(1, mma))
        j = col + gl.arange(0, TILE_N, layout=gl.SliceLayout(0, mma))
        y = acc.to(gl.float32) * gl.load(a_scale + i, mask=i < m)[:, None]
        y = y * gl.load(w_scale + j, mask=j < n)[None, :]
        y = y + gl.load(bias + j, mask=j < n)[None, :]
        tma.store_wait(0)
        gl.thread_barrier()
        out_smem.store(y.to(gl.float16))
        fence_async_shared()
        gl.thread_barrier()
        tma.async_copy_shared_to_global(out_desc, [row, col], out_smem)
    tma.store_wait(0)


@gluon.jit
def scaled_int8_gemm(
    a_desc,
    w_desc,
    out_desc,
    a_scale,
    w_scale,
    bias,
    m,
    n,
    k,
):
    a_smem = gl.allocate_shared_memory(gl.int8, [DEPTH, TILE_M, TILE_K], a_desc.layout)
    w_smem = gl.allocate_shared_memory(gl.int8, [DEPTH, TILE_N, TILE_K], w_desc.layout)
    out_smem = gl.allocate_shared_memory(gl.float16, [TILE_M, TILE_N], out_desc.layout)
    full = gl.allocate_shared_memory(gl.int64, [DEPTH, 1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [DEPTH, 1], mbarrier.MBarrierLayout())
    for slot in gl.static_range(DEPTH):
        mbarrier.init(full.index(slot), count=1)
        mbarrier.init(empty.index(slot), count=1)
    fence_async_shared()

    gl.warp_specialize(
        [
            (
                consumer,
                (
                    out_desc,
                    a_smem,
                    w_smem,
                    out_smem,
                    full,
                    empty,
                    a_scale,
                    w_scale,
                    bias,
                    m,
                    n,
                    k,
                ),
            ),
            (producer, (a_desc, w_desc, a_smem, w_smem, full, empty, m, n, k)),
        ],
        [1],
        [40],
    )


def boxed(rows, cols, dtype):
    box = [rows.value, cols.value]
    return box, gl.NVMMASharedLayout.get_default_for(box, dtype)


A_BOX = boxed(TILE_M, TILE_K, gl.int8)
W_BOX = boxed(TILE_N, TILE_K, gl.int8)
OUT_BOX = boxed(TILE_M, TILE_N, gl.float16)


def custom_kernel(data):
    a, w, a_scale, w_scale, bias = data
    (m, k), n = a.shape, w.shape[0]
    assert k % 16 == 0 and n % 8 == 0, "TMA needs rows on 16-byte boundaries"
    out = torch.empty(m, n, dtype=torch.float16, device=a.device)
    tiles = triton.cdiv(m, TILE_M.value) * triton.cdiv(n, TILE_N.value)
    sms = torch.cuda.get_device_properties(a.device).multi_processor_count
    scaled_int8_gemm[(min(tiles, sms),)](
        TensorDescriptor.from_tensor(a.contiguous(), *A_BOX),
        TensorDescriptor.from_tensor(w.contiguous(), *W_BOX),
        TensorDescriptor.from_tensor(out, *OUT_BOX),
        a_scale,
        w_scale,
        bias,
        m,
        n,
        k,
        num_warps=8,
        maxnreg=168,
    )
    return out
