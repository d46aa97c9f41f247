"""Add and RMS norm in Gluon.

A row is treated as a (width / 256, 256) tile. Each persistent program keeps a ring of
rows in flight with TMA. Results go to global memory straight from registers.
"""

import functools
import os

import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    fence_async_shared,
    mbarrier,
    tma,
)
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

LINE = 256
RING = 3
PROGRAMS_PER_SM = 4
USE_RING = os.environ.get("ADD_RMS_RING", "0") == "1"


@gluon.jit
def request_row(
    x_desc,
    r_desc,
    x_ring,
    r_ring,
    arrived,
    slot,
    row,
    rows,
    LINES: gl.constexpr,
):
    wanted = row < rows
    bar = arrived.index(slot)
    mbarrier.expect(bar, 2 * x_desc.block_type.nbytes, pred=wanted)
    tma.async_copy_global_to_shared(
        x_desc, [row * LINES, 0], bar, x_ring.index(slot), pred=wanted
    )
    tma.async_copy_global_to_shared(
        r_desc, [row * LINES, 0], bar, r_ring.index(slot), pred=wanted
    )


@gluon.jit
def ring_kernel(
    x_desc,
    r_desc,
    weight_ptr,
    out_ptr,
    total_ptr,
    inv_ptr,
    rows,
    LINES: gl.constexpr,
    LINE: gl.constexpr,
    RING: gl.constexpr,
):
    # A warp covers one line, with 16 bytes for each thread.
    layout: gl.constexpr = gl.BlockedLayout([1, 8], [1, 32], [4, 1], [1, 0])
    WIDTH: gl.constexpr = LINES * LINE
    first = gl.program_id(0)
    stride = gl.num_programs(0)

    x_ring = gl.allocate_shared_memory(gl.bfloat16, [RING, LINES, LINE], x_desc.layout)
    r_ring = gl.allocate_shared_memory(gl.bfloat16, [RING, LINES, LINE], r_desc.layout)
    arrived = gl.allocate_shared_memory(gl.int64, [RING, 1], mbarrier.MBarrierLayout())
    for i in gl.static_range(RING):
        mbarrier.init(arrived.index(i), count=1)
    fence_async_shared()
    for i in gl.static_range(RING):
        request_row(
            x_desc, r_desc, x_ring, r_ring, arrived, i, first + i * stride, rows, LINES
        )

    line = gl.arange(0, LINES, layout=gl.SliceLayout(1, layout))
    within = gl.arange(0, LINE, layout=gl.SliceLayout(0, layout))
    column = line[:, None] * LINE + within[None, :]
    weight = gl.load(weight_ptr + column)

    for turn in range(gl.cdiv(rows - first, stride)):
        row = first + turn * stride
        slot = turn % RING
        mbarrier.wait(arrived.index(slot), (turn // RING) & 1)
        total = x_ring.index(slot).load(layout).to(gl.float32)
        total += r_ring.index(slot).load(layout).to(gl.float32)
        gl.store(total_ptr + row * WIDTH + column, total.to(gl.bfloat16))

        # The sum crosses all warps. After it, nobody is still reading this slot.
        squares = gl.sum(gl.sum(total * total, axis=1), axis=0)
        fence_async_shared()
        refill = row + RING * stride
        request_row(x_desc, r_desc, x_ring, r_ring, arrived, slot, refill, rows, LINES)

        inv = gl.rsqrt(squares / WIDTH + 1e-6)
        out = total * inv * weight.to(gl.float32)
        gl.store(out_ptr + row * WIDTH + column, out.to(gl.bfloat16))
        gl.store(inv_ptr + row, inv)

    for i in gl.static_range(RING):
        mbarrier.invalidate(arrived.index(i))


@functools.cache
def setup(width, device):
    assert width >= 4 * LINE and width & (width - 1) == 0
    box = [width // LINE, LINE]
    shared = gl.NVMMASharedLayout.get_default_for(box, gl.bfloat16)
    sms = torch.cuda.get_device_properties(device).multi_processor_count
    return box, shared, sms * PROGRAMS_PER_SM


def direct(x, residual, weight):
    total = x.float() + residual.float()
    inv = torch.rsqrt(total.square().mean(-1) + 1e-6)
    out = total * inv[:, None] * weight.float()
    return out.to(x.dtype), total.to(x.dtype), inv


def run(x, residual, weight):
    x, residual = x.contiguous(), residual.contiguous()
    if not USE_RING:
        return direct(x, residual, weight)
    rows, width = x.shape
    box, shared, programs = setup(width, x.device)
    out = torch.empty_like(x)
    total = torch.empty_like(x)
    inverse_rms = torch.empty(rows, dtype=torch.float32, device=x.device)
    ring_kernel[(min(rows, programs),)](
        TensorDescriptor.from_tensor(x.view(-1, LINE), box, shared),
        TensorDescriptor.from_tensor(residual.view(-1, LINE), box, shared),
        weight,
        out,
        total,
        inverse_rms,
        rows,
        LINES=box[0],
        LINE=LINE,
        RING=RING,
        num_warps=4,
    )
    return out, total, inverse_rms


def custom_kernel(data):
    return run(*data)
