"""Residual add + RMS norm. A row is one 64-wide TMA box; rows stream through a ring in shared memory."""
import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

cta_sync = getattr(gl, "thread_barrier", None) or gl.barrier


@gluon.jit
def request_row(x_desc, r_desc, x_ring, r_ring, landed, slot, row, rows, LINES: gl.constexpr):
    wanted = row < rows
    bar = landed.index(slot)
    mbarrier.expect(bar, LINES * 64 * 4, pred=wanted)
    tma.async_copy_global_to_shared(x_desc, [row * LINES, 0], bar, x_ring.index(slot), pred=wanted)
    tma.async_copy_global_to_shared(r_desc, [row * LINES, 0], bar, r_ring.index(slot), pred=wanted)


@gluon.jit
def ring_norm(x_desc, r_desc, w_ptr, out_ptr, total_ptr, inv_ptr, rows, LINES: gl.constexpr, DEPTH: gl.constexpr):
    regs: gl.constexpr = gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0])
    first = gl.program_id(0)
    step = gl.num_programs(0)

    x_ring = gl.allocate_shared_memory(gl.bfloat16, [DEPTH, LINES, 64], x_desc.layout)
    r_ring = gl.allocate_shared_memory(gl.bfloat16, [DEPTH, LINES, 64], r_desc.layout)
    landed = gl.allocate_shared_memory(gl.int64, [DEPTH, 1], mbarrier.MBarrierLayout())
    for s in gl.static_range(DEPTH):
        mbarrier.init(landed.index(s), count=1)
    fence_async_shared()
    cta_sync()
    for s in gl.static_range(DEPTH):
        request_row(x_desc, r_desc, x_ring, r_ring, landed, s, first + s * step, rows, LINES)

    line = gl.arange(0, LINES, layout=gl.SliceLayout(1, regs))
    lane = gl.arange(0, 64, layout=gl.SliceLayout(0, regs))
    column = line[:, None] * 64 + lane[None, :]
    weight = gl.load(w_ptr + column).to(gl.float32)

    for turn in range(gl.cdiv(rows - first, step)):
        row = first + turn * step
        slot = turn % DEPTH
        mbarrier.wait(landed.index(slot), (turn // DEPTH) & 1)
        total = x_ring.index(slot).load(regs).to(gl.float32) + r_ring.index(slot).load(regs).to(gl.float32)
        at = row * (LINES * 64) + column
        gl.store(total_ptr + at, total.to(gl.bfloat16), cache_modifier=".cs")
        energy = gl.sum(gl.reshape(total * total, [LINES * 64]), axis=0)

        # The reduction has synchronised the warps, so the slot is free.
        fence_async_shared()
        request_row(x_desc, r_desc, x_ring, r_ring, landed, slot, row + DEPTH * step, rows, LINES)

        inv = gl.rsqrt(energy * (1.0 / (LINES * 64)) + 1e-6)
        gl.store(out_ptr + at, (total * inv * weight).to(gl.bfloat16), cache_modifier=".cs")
        gl.store(inv_ptr + row, inv)

    for s in gl.static_range(DEPTH):
        mbarrier.invalidate(landed.index(s))


BOX_LAYOUT = gl.NVMMASharedLayout(swizzle_byte_width=128, element_bitwidth=16, rank=2)


def run(x, residual, weight):
    x, residual = x.contiguous(), residual.contiguous()
    rows, width = x.shape
    lines = width // 64
    out = torch.empty_like(x)
    total = torch.empty_like(x)
    inv = torch.empty(rows, dtype=torch.float32, device=x.device)
    x_desc = TensorDescriptor(x, [rows * lines, 64], [64, 1], [lines, 64], BOX_LAYOUT)
    r_desc = TensorDescriptor(residual, [rows * lines, 64], [64, 1], [lines, 64], BOX_LAYOUT)
    ring_norm[(min(rows, 132 * 4),)](x_desc, r_desc, weight, out, total, inv, rows, lines, 3, num_warps=4, maxnreg=128)
    return out, total, inv
