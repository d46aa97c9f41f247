"""Clipped AdamW in two launches.

The norm pass asks L2 to keep the gradient. The update pass starts from the end
that was read last and streams everything else, so much of the second read of the
gradient can hit in cache. Every update program adds the partial norms itself.
One small tensor fits a single program and needs one launch.
"""
import torch
import triton
import triton.language as tl

LR, BETA1, BETA2, DECAY, MAX_NORM, STEP = 0.01, 0.9, 0.95, 0.1, 1000.0, 20
HYPER = (MAX_NORM, BETA1, BETA2, 1 - LR * DECAY, LR / (1 - BETA1**STEP), 1 / (1 - BETA2**STEP))
PARTS = 256


@triton.jit
def _squares(G, PARTIAL, n, BLOCK: tl.constexpr):
    acc = tl.zeros((BLOCK,), tl.float32)
    for b in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        i = b * BLOCK + tl.arange(0, BLOCK)
        g = tl.load(G + i, mask=i < n, other=0.0, eviction_policy="evict_last")
        acc += g * g
    tl.store(PARTIAL + tl.program_id(0), tl.sum(acc))


@triton.jit
def _sqrt(v):
    return tl.inline_asm_elementwise("sqrt.approx.f32 $0, $1;", "=f,f", [v], dtype=tl.float32, is_pure=True, pack=1)


@triton.jit
def _update(P, G, M, V, PARTIAL, P2, M2, V2, n,
            LIMIT: tl.constexpr, B1: tl.constexpr, B2: tl.constexpr, SHRINK: tl.constexpr, RATE: tl.constexpr,
            UNBIAS: tl.constexpr, PARTS: tl.constexpr, BLOCK: tl.constexpr):
    i = (tl.num_programs(0) - 1 - tl.program_id(0)) * BLOCK + tl.arange(0, BLOCK)
    ok = i < n
    g = tl.load(G + i, mask=ok, other=0.0, eviction_policy="evict_first")
    m = tl.load(M + i, mask=ok, eviction_policy="evict_first")
    v = tl.load(V + i, mask=ok, eviction_policy="evict_first")
    p = tl.load(P + i, mask=ok, eviction_policy="evict_first")
    if PARTS == 0:
        energy = tl.sum(g * g)
    else:
        energy = tl.sum(tl.load(PARTIAL + tl.arange(0, PARTS)))
    g *= tl.minimum(LIMIT / (_sqrt(energy) + 1e-6), 1.0)
    m = B1 * m + (1 - B1) * g
    v = B2 * v + (1 - B2) * (g * g)
    tl.store(M2 + i, m, mask=ok, cache_modifier=".cs")
    tl.store(V2 + i, v, mask=ok, cache_modifier=".cs")
    tl.store(P2 + i, p * SHRINK - RATE * m / (_sqrt(v * UNBIAS) + 1e-8), mask=ok, cache_modifier=".cs")


def run(param, grad, m, v):
    ins = [t.contiguous() for t in (param, grad, m, v)]
    n = param.numel()
    partial = param.new_empty(PARTS)
    if n > 16384:
        _squares[(PARTS,)](ins[1], partial, n, 8192, num_warps=16)
        parts, block, warps = PARTS, 2048, 8
    else:
        parts, block, warps = 0, max(1024, triton.next_power_of_2(n)), 32
    outs = tuple(torch.empty_like(ins[0]) for _ in range(3))
    _update[(triton.cdiv(n, block),)](*ins, partial, *outs, n, *HYPER, parts, block, num_warps=warps)
    return outs
