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
def _fetch(k_desc, v_desc, k_s, v_s, k_bar, v_bar, page, wanted):
    mbarrier.expect(k_bar, 32768, pred=wanted)
    tma.async_copy_global_to_shared(k_desc, [page * 128, 0], k_bar, k_s, pred=wanted)
    mbarrier.expect(v_bar, 32768, pred=wanted)
    tma.async_copy_global_to_shared(v_desc, [page * 128, 0], v_bar, v_s, pred=wanted)


@gluon.jit
def _decode(k_desc, v_desc, q_ptr, table_ptr, length_ptr, part_ptr, lse_ptr, count_ptr, out_ptr,
            PAGES: gl.constexpr):
    # A page is a 128 x 128 matrix whose row is token * 8 + cache head.
    mma: gl.constexpr = gl.NVMMADistributedLayout(version=[3, 0], warps_per_cta=[4, 1], instr_shape=[16, 128, 16])
    operand: gl.constexpr = gl.DotOperandLayout(operand_index=0, parent=mma, k_width=2)
    flat: gl.constexpr = gl.BlockedLayout([1, 8], [2, 16], [4, 1], [1, 0])
    split = gl.program_id(0)
    sequence = gl.program_id(1)
    table = table_ptr + sequence * PAGES
    # Splits take every fourth page, so the first table reads do not wait for the length.
    length = gl.minimum(gl.load(length_ptr + sequence), PAGES * 16)
    page0 = gl.load(table + gl.minimum(split, PAGES - 1))
    page1 = gl.load(table + gl.minimum(split + 4, PAGES - 1))
    page2 = gl.load(table + gl.minimum(split + 8, PAGES - 1))
    rows = gl.arange(0, 64, layout=gl.SliceLayout(1, mma))
    cols = gl.arange(0, 128, layout=gl.SliceLayout(0, mma))
    heads = rows % 32
    q_rows = gl.load(q_ptr + ((sequence * 32 + heads)[:, None] * 128 + cols[None, :]))

    k_s = gl.allocate_shared_memory(gl.bfloat16, [3, 128, 128], k_desc.layout)
    v_s = gl.allocate_shared_memory(gl.bfloat16, [3, 128, 128], v_desc.layout)
    bars = gl.allocate_shared_memory(gl.int64, [6, 1], mbarrier.MBarrierLayout())
    for j in gl.static_range(6):
        mbarrier.init(bars.index(j), count=1)
    fence_async_shared()
    sync_threads()
    count = ((length + 15) // 16 + 3 - split) // 4
    _fetch(k_desc, v_desc, k_s.index(0), v_s.index(0), bars.index(0), bars.index(3), page0, count > 0)
    _fetch(k_desc, v_desc, k_s.index(1), v_s.index(1), bars.index(1), bars.index(4), page1, count > 1)
    _fetch(k_desc, v_desc, k_s.index(2), v_s.index(2), bars.index(2), bars.index(5), page2, count > 2)

    q = gl.convert_layout(q_rows, operand)
    own = (heads // 4)[:, None] == (cols % 8)[None, :]
    peak = gl.full([64], -1e30, gl.float32, gl.SliceLayout(1, mma))
    total = gl.zeros([64], gl.float32, gl.SliceLayout(1, mma))
    acc = gl.zeros([64, 128], gl.float32, mma)
    for i in range(count):
        s = i % 3
        phase = (i // 3) & 1
        index = split + 4 * i
        page = gl.load(table + gl.minimum(index + 12, PAGES - 1))
        mbarrier.wait(bars.index(s), phase)
        scores = warpgroup_mma(q, k_s.index(s).permute((1, 0)), gl.zeros([64, 128], gl.float32, mma), use_acc=False)
        used = (cols // 8) < (length - index * 16)
        scores = gl.where(own & used[None, :], scores * 0.12751743082459868, -1e30)
        higher = gl.maximum(peak, gl.max(scores, axis=1))
        p = gl.exp2(scores - higher[:, None])
        decay = gl.exp2(peak - higher)
        peak = higher
        total = total * decay + gl.sum(p, axis=1)
        acc = acc * decay[:, None]
        weights = gl.convert_layout(p.to(gl.bfloat16), operand)
        mbarrier.wait(bars.index(s + 3), phase)
        acc = warpgroup_mma(weights, v_s.index(s), acc)
        sync_threads()
        _fetch(k_desc, v_desc, k_s.index(s), v_s.index(s), bars.index(s), bars.index(s + 3), page, i + 3 < count)

    total = gl.maximum(total, 1e-30)
    slots = (sequence * 4 + split) * 32 + rows
    gl.store(part_ptr + (slots[:, None] * 128 + cols[None, :]), (acc * (1.0 / total)[:, None]).to(gl.float16),
             mask=rows[:, None] < 32)
    gl.store(lse_ptr + slots, peak + gl.log2(total), mask=rows < 32)
    sync_threads()
    for j in gl.static_range(6):
        mbarrier.invalidate(bars.index(j))
    seen = gl.atomic_add(count_ptr + sequence, 1, sem="acq_rel", scope="gpu")
    if seen == 3:
        h = gl.arange(0, 32, layout=gl.SliceLayout(1, flat))
        d = gl.arange(0, 128, layout=gl.SliceLayout(0, flat))
        within = h[:, None] * 128 + d[None, :]
        lse = lse_ptr + (sequence * 128 + h)
        part = part_ptr + (sequence * 16384 + within)
        l0 = gl.load(lse, cache_modifier=".cg")
        l1 = gl.load(lse + 32, cache_modifier=".cg")
        l2 = gl.load(lse + 64, cache_modifier=".cg")
        l3 = gl.load(lse + 96, cache_modifier=".cg")
        o0 = gl.load(part, cache_modifier=".cg")
        o1 = gl.load(part + 4096, cache_modifier=".cg")
        o2 = gl.load(part + 8192, cache_modifier=".cg")
        o3 = gl.load(part + 12288, cache_modifier=".cg")
        best = gl.maximum(gl.maximum(l0, l1), gl.maximum(l2, l3))
        w0 = gl.exp2(l0 - best)
        w1 = gl.exp2(l1 - best)
        w2 = gl.exp2(l2 - best)
        w3 = gl.exp2(l3 - best)
        merged = (o0.to(gl.float32) * w0[:, None] + o1.to(gl.float32) * w1[:, None]
                  + o2.to(gl.float32) * w2[:, None] + o3.to(gl.float32) * w3[:, None])
        inverse = 1.0 / (w0 + w1 + w2 + w3)
        gl.store(out_ptr + (sequence * 4096 + within), (merged * inverse[:, None]).to(gl.bfloat16))
        gl.store(count_ptr + sequence, seen * 0)


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self._counters = {}

    def forward(self, q, k_cache, v_cache, table, lengths):
        q = q.contiguous()
        sequences, pages = table.shape
        device = q.device
        # Arrival counters: the kernel leaves them at zero.
        count = self._counters.get((sequences, device))
        if count is None:
            count = self._counters[(sequences, device)] = torch.zeros(sequences, dtype=torch.int32, device=device)
        part = torch.empty(sequences * 16384, dtype=torch.float16, device=device)
        lse = torch.empty(sequences * 128, dtype=torch.float32, device=device)
        out = torch.empty_like(q)
        _decode[(4, sequences)](
            _desc(k_cache.contiguous().view(-1, 128), 128, 128), _desc(v_cache.contiguous().view(-1, 128), 128, 128),
            q, table.contiguous(), lengths.contiguous(), part, lse, count, out, pages, num_warps=4)
        return out
