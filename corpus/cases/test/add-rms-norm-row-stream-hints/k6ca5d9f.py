"""Residual add and RMS norm, one row per program.

The row stays in registers between the reduction and the scaling, so each byte
crosses the bus once. Inputs and outputs are marked as streaming and the weight as
resident. The new residual is stored before the reduction, to overlap with it.
Short batches use wider programs to cut latency.
"""
import functools

import torch
import triton
import triton.language as tl


@triton.jit
def _add_rms(X, R, W, OUT, TOTAL, INV, N: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    c = tl.arange(0, BLOCK)
    at = row.to(tl.int64) * N + c
    ok = c < N
    x = tl.load(X + at, mask=ok, other=0.0, eviction_policy="evict_first")
    r = tl.load(R + at, mask=ok, other=0.0, eviction_policy="evict_first")
    w = tl.load(W + c, mask=ok, other=0.0, eviction_policy="evict_last")
    t = x.to(tl.float32) + r.to(tl.float32)
    tl.store(TOTAL + at, t.to(tl.bfloat16), mask=ok, cache_modifier=".cs")
    inv = tl.inline_asm_elementwise("rsqrt.approx.ftz.f32 $0, $1;", "=f,f", [tl.sum(t * t) * (1.0 / N) + 1e-6],
                                    dtype=tl.float32, is_pure=True, pack=1)
    tl.store(OUT + at, (t * inv * w.to(tl.float32)).to(tl.bfloat16), mask=ok, cache_modifier=".cs")
    tl.store(INV + row, inv)


@functools.cache
def _launcher(rows, n):
    block = triton.next_power_of_2(n)
    per_thread = 16 if rows >= 1024 else 8
    warps = max(1, min(16, block // (32 * per_thread)))
    return functools.partial(_add_rms[(rows,)], N=n, BLOCK=block, num_warps=warps)


def run(x, residual, weight):
    x, residual = x.contiguous(), residual.contiguous()
    out, total = torch.empty_like(x), torch.empty_like(x)
    inv = torch.empty(x.shape[0], dtype=torch.float32, device=x.device)
    _launcher(*x.shape)(x, residual, weight, out, total, inv)
    return out, total, inv
