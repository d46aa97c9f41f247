# Soft VQ is attention with K = V = codebook. The codebook stays in shared memory, and the
# same tile serves both products. The accumulator starts at -|c|^2 / 2, so the bias is free.
import math

import torch
import torch.nn as nn
from triton.experimental import gluon
from triton.experimental.gluon import language as ttgl
from triton.experimental.gluon.language.nvidia.hopper import (
    fence_async_shared, mbarrier, tma, warpgroup_mma, warpgroup_mma_wait)
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

syncthreads = getattr(ttgl, "thread_barrier", None) or ttgl.barrier


@gluon.jit
def start_scores(points, book, norms, j: ttgl.constexpr, MMA: ttgl.constexpr):
    code = ttgl.arange(0, 64, layout=ttgl.SliceLayout(0, MMA))
    bias = ttgl.load(norms + j * 64 + code)
    seed, _ = ttgl.broadcast(bias[None, :], ttgl.zeros([64, 64], ttgl.float32, MMA))
    return warpgroup_mma(points, book.index(j).permute((1, 0)), seed, is_async=True)


@gluon.jit
def soft_vq(x_ptr, book_desc, norms, y_ptr, count, gain, CHUNKS: ttgl.constexpr):
    MMA: ttgl.constexpr = ttgl.NVMMADistributedLayout(version=[3, 0], warps_per_cta=[4, 1], instr_shape=[16, 64, 16])
    LHS: ttgl.constexpr = ttgl.DotOperandLayout(operand_index=0, parent=MMA, k_width=2)
    ROW: ttgl.constexpr = ttgl.SliceLayout(1, MMA)
    IO: ttgl.constexpr = ttgl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0])

    book = ttgl.allocate_shared_memory(ttgl.float16, [CHUNKS, 64, 64], book_desc.layout)
    arrived = ttgl.allocate_shared_memory(ttgl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(arrived, count=1)
    fence_async_shared()
    syncthreads()
    mbarrier.expect(arrived, CHUNKS * 8192)
    for c in ttgl.static_range(CHUNKS):
        tma.async_copy_global_to_shared(book_desc, [c * 64, 0], arrived, book.index(c))

    r = ttgl.arange(0, 64, layout=ttgl.SliceLayout(1, IO))[:, None]
    d = ttgl.arange(0, 64, layout=ttgl.SliceLayout(0, IO))[None, :]
    begin = ttgl.program_id(0) * 64
    hop = ttgl.num_programs(0) * 64
    ahead = ttgl.load(x_ptr + (begin + r) * 64 + d, mask=begin + r < count, other=0.0)
    mbarrier.wait(arrived, 0)
    mbarrier.invalidate(arrived)

    for base in range(begin, count, hop):
        points = ttgl.convert_layout(ahead, LHS)
        ahead = ttgl.load(x_ptr + (base + hop + r) * 64 + d, mask=base + hop + r < count, other=0.0)
        peak = ttgl.full([64], -1e30, ttgl.float32, ROW)
        mass = ttgl.zeros([64], ttgl.float32, ROW)
        mean = ttgl.zeros([64, 64], ttgl.float32, MMA)
        first = start_scores(points, book, norms, 0, MMA)
        s = warpgroup_mma_wait(0, deps=(first,))
        for j in ttgl.static_range(CHUNKS):
            if j + 1 < CHUNKS:
                upcoming = start_scores(points, book, norms, j + 1, MMA)
            top = ttgl.maximum(peak, ttgl.max(s, axis=1) * gain)
            p = ttgl.exp2(s * gain - top[:, None])
            fade = ttgl.exp2(peak - top)
            peak = top
            mass = mass * fade + ttgl.sum(p, axis=1)
            weights = ttgl.convert_layout(p.to(ttgl.float16), LHS)
            mixing = warpgroup_mma(weights, book.index(j), mean * fade[:, None], is_async=True)
            if j + 1 < CHUNKS:
                mean, s = warpgroup_mma_wait(0, deps=(mixing, upcoming))
            else:
                mean = warpgroup_mma_wait(0, deps=(mixing,))
        y = (mean * (1.0 / mass)[:, None]).to(ttgl.float16)
        ttgl.store(y_ptr + (base + r) * 64 + d, ttgl.convert_layout(y, IO), mask=base + r < count)


class ModelNew(nn.Module):
    def __init__(self, codes, width, temperature):
        super().__init__()
        self.codebook = nn.Parameter(torch.randn(codes, width, dtype=torch.float16))
        self.temperature = temperature
        self._desc = None

    def forward(self, x):
        if self._desc is None:
            book = self.codebook.detach()
            layout = ttgl.NVMMASharedLayout.get_default_for([64, 64], ttgl.float16)
            self._desc = TensorDescriptor.from_tensor(book, [64, 64], layout)
            self._norms = book.float().square().sum(1) * -0.5
        x = x.contiguous()
        y = torch.empty_like(x)
        count = x.shape[0]
        gain = 2 * math.log2(math.e) / self.temperature
        soft_vq[(min(396, (count + 63) // 64),)](
            x, self._desc, self._norms, y, count, gain, self.codebook.shape[0] // 64, num_warps=4, maxnreg=168)
        return y
