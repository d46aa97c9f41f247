import torch
import torch.nn as nn
import triton
import triton.language as tl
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

sync_threads = getattr(gl, "thread_barrier", None) or gl.barrier

_SWIZZLE = {
    size: gl.NVMMASharedLayout(swizzle_byte_width=128, element_bitwidth=8 * size, rank=2) for size in (1, 2)
}


def _desc(tensor, rows, cols):
    return TensorDescriptor.from_tensor(tensor, [rows, cols], _SWIZZLE[tensor.element_size()])


@gluon.jit
def _produce(a_desc, b_desc, a_s, b_s, full, empty, pid, count,
             MT: gl.constexpr, KT: gl.constexpr, GRID: gl.constexpr):
    for i in range(count):
        tile = pid + i * GRID
        row0 = (tile % MT) * 128
        col0 = (tile // MT) * 256
        for k in range(KT):
            it = i * KT + k
            s = it % 4
            mbarrier.wait(empty.index(s), ((it // 4) & 1) ^ 1)
            mbarrier.expect(full.index(s), 49152)
            tma.async_copy_global_to_shared(a_desc, [row0, k * 128], full.index(s), a_s.index(s))
            tma.async_copy_global_to_shared(b_desc, [col0, k * 128], full.index(s), b_s.index(s))


@gluon.jit
def _store_half(part, row_scale, scale_s, bias_s, o_s, o_desc, row, col, half: gl.constexpr):
    values = gl.convert_layout(part, half).to(gl.float32) * row_scale[:, None]
    scale = scale_s.load(gl.SliceLayout(0, half))
    bias = bias_s.load(gl.SliceLayout(0, half))
    y = (values * scale[None, :] + bias[None, :]).to(gl.float16)
    tma.store_wait(0)
    sync_threads()
    o_s.store(y)
    fence_async_shared()
    sync_threads()
    tma.async_copy_shared_to_global(o_desc, [row, col], o_s)


@gluon.jit
def _consume(o_desc, a_s, b_s, o_s, scale_lo, scale_hi, bias_lo, bias_hi, full, empty, as_ptr, ws_ptr, bias_ptr,
             pid, count, M: gl.constexpr, N: gl.constexpr, MT: gl.constexpr, KT: gl.constexpr, GRID: gl.constexpr):
    mma: gl.constexpr = gl.NVMMADistributedLayout(version=[3, 0], warps_per_cta=[8, 1], instr_shape=[16, 256, 32])
    half: gl.constexpr = gl.NVMMADistributedLayout(version=[3, 0], warps_per_cta=[8, 1], instr_shape=[16, 128, 16])
    line: gl.constexpr = gl.BlockedLayout([1], [32], [8], [0])
    for i in range(count):
        tile = pid + i * GRID
        row0 = (tile % MT) * 128
        col0 = (tile // MT) * 256
        rows = row0 + gl.arange(0, 128, layout=gl.SliceLayout(1, half))
        cols = col0 + gl.arange(0, 128, layout=line)
        lo = gl.minimum(cols, N - 1)
        hi = gl.minimum(cols + 128, N - 1)
        row_scale = gl.load(as_ptr + gl.minimum(rows, M - 1))
        s_lo = gl.load(ws_ptr + lo)
        s_hi = gl.load(ws_ptr + hi)
        b_lo = gl.load(bias_ptr + lo)
        b_hi = gl.load(bias_ptr + hi)
        acc = gl.zeros([128, 256], gl.int32, mma)
        for k in range(KT):
            it = i * KT + k
            s = it % 4
            mbarrier.wait(full.index(s), (it // 4) & 1)
            run = warpgroup_mma(a_s.index(s), b_s.index(s).permute((1, 0)), acc, is_async=True)
            acc = warpgroup_mma_wait(num_outstanding=1, deps=(run,))
            sync_threads()
            mbarrier.arrive(empty.index((it + 3) % 4), count=1, pred=k > 0)
        scale_lo.store(s_lo)
        scale_hi.store(s_hi)
        bias_lo.store(b_lo)
        bias_hi.store(b_hi)
        acc = warpgroup_mma_wait(num_outstanding=0, deps=(acc,))
        sync_threads()
        mbarrier.arrive(empty.index((i * KT + KT - 1) % 4), count=1)
        left, right = gl.split(gl.permute(gl.reshape(acc, [128, 2, 128]), [0, 2, 1]))
        _store_half(left, row_scale, scale_lo, bias_lo, o_s, o_desc, row0, col0, half)
        _store_half(right, row_scale, scale_hi, bias_hi, o_s, o_desc, row0, col0 + 128, half)
    tma.store_wait(0)


@gluon.jit
def _gemm(a_desc, b_desc, o_desc, as_ptr, ws_ptr, bias_ptr, M: gl.constexpr, N: gl.constexpr,
          MT: gl.constexpr, KT: gl.constexpr, TILES: gl.constexpr, GRID: gl.constexpr):
    plain: gl.constexpr = gl.SwizzledSharedLayout(vec=1, per_phase=1, max_phase=1, order=[0])
    pid = gl.program_id(0)
    count = (TILES + GRID - 1 - pid) // GRID
    a_s = gl.allocate_shared_memory(gl.int8, [4, 128, 128], a_desc.layout)
    b_s = gl.allocate_shared_memory(gl.int8, [4, 256, 128], b_desc.layout)
    o_s = gl.allocate_shared_memory(gl.float16, [128, 128], o_desc.layout)
    scale_lo = gl.allocate_shared_memory(gl.float32, [128], plain)
    scale_hi = gl.allocate_shared_memory(gl.float32, [128], plain)
    bias_lo = gl.allocate_shared_memory(gl.float32, [128], plain)
    bias_hi = gl.allocate_shared_memory(gl.float32, [128], plain)
    full = gl.allocate_shared_memory(gl.int64, [4, 1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [4, 1], mbarrier.MBarrierLayout())
    for i in gl.static_range(4):
        mbarrier.init(full.index(i), count=1)
        mbarrier.init(empty.index(i), count=1)
    fence_async_shared()
    sync_threads()
    gl.warp_specialize([
        (_consume, (o_desc, a_s, b_s, o_s, scale_lo, scale_hi, bias_lo, bias_hi, full, empty, as_ptr, ws_ptr,
                    bias_ptr, pid, count, M, N, MT, KT, GRID)),
        (_produce, (a_desc, b_desc, a_s, b_s, full, empty, pid, count, MT, KT, GRID)),
    ], [1], [40])


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self._sms = None

    def forward(self, a, w, a_scale, w_scale, bias):
        if self._sms is None:
            self._sms = torch.cuda.get_device_properties(a.device).multi_processor_count
        m, k = a.shape
        n = w.shape[0]
        out = torch.empty((m, n), dtype=torch.float16, device=a.device)
        row_tiles = (m + 127) // 128
        tiles = row_tiles * ((n + 255) // 256)
        waves = (tiles + self._sms - 1) // self._sms
        grid = (tiles + waves - 1) // waves
        _gemm[(grid,)](
            _desc(a.contiguous(), 128, 128), _desc(w.contiguous(), 256, 128), _desc(out, 128, 128),
            a_scale.contiguous(), w_scale.contiguous(), bias.contiguous(),
            m, n, row_tiles, (k + 127) // 128, tiles, grid, num_warps=8, maxnreg=168)
        return out
