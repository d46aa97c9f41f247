"""Clipped AdamW in two overlapped launches.

The update is a programmatic dependent of the norm. Its first wave loads its operands before
the norm ends. It then runs backwards, to meet the part of the gradient that is still in L2.
"""
import torch
import torch.nn as nn
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def square_sums(grad, sums, n, CHUNK: tl.constexpr):
    gdc_launch_dependents()
    lanes = tl.arange(0, CHUNK)
    acc = tl.zeros([CHUNK], tl.float32)
    for start in tl.range(tl.program_id(0) * CHUNK, n, tl.num_programs(0) * CHUNK, loop_unroll_factor=2):
        g = tl.load(grad + start + lanes, mask=start + lanes < n, other=0.0, eviction_policy="evict_last")
        acc += g * g
    tl.store(sums + tl.program_id(0), tl.sum(acc))


@triton.jit
def step_over_root(numerator, variance):
    return tl.inline_asm_elementwise(
        "{ .reg .f32 r; sqrt.approx.f32 r, $2; add.f32 r, r, 0f322BCC77; div.approx.f32 $0, $1, r; }",  # + 1e-8
        "=f,f,f", [numerator, variance], dtype=tl.float32, is_pure=True, pack=1)


@triton.jit
def apply_step(param, grad, m, v, new_param, new_m, new_v, sums, n,
               B1: tl.constexpr, B2: tl.constexpr, SHRINK: tl.constexpr, STEP: tl.constexpr,
               UNBIAS: tl.constexpr, MAX_NORM: tl.constexpr, SUMS: tl.constexpr, CHUNK: tl.constexpr):
    i = (tl.num_programs(0) - 1 - tl.program_id(0)) * CHUNK + tl.arange(0, CHUNK)
    ok = i < n
    g = tl.load(grad + i, mask=ok, eviction_policy="evict_first")
    first = tl.load(m + i, mask=ok, eviction_policy="evict_first")
    second = tl.load(v + i, mask=ok, eviction_policy="evict_first")
    p = tl.load(param + i, mask=ok, eviction_policy="evict_first")

    gdc_wait()
    norm = tl.sqrt(tl.sum(tl.load(sums + tl.arange(0, SUMS), cache_modifier=".cg")))
    g *= tl.minimum(MAX_NORM / (norm + 1e-6), 1.0)

    first = B1 * first + (1.0 - B1) * g
    second = B2 * second + (1.0 - B2) * (g * g)
    tl.store(new_m + i, first, mask=ok, cache_modifier=".cs")
    tl.store(new_v + i, second, mask=ok, cache_modifier=".cs")
    tl.store(new_param + i, p * SHRINK - step_over_root(first * STEP, second * UNBIAS), mask=ok, cache_modifier=".cs")


class ModelNew(nn.Module):
    def __init__(self, lr, beta1, beta2, weight_decay, max_norm, step):
        super().__init__()
        self.lr, self.beta1, self.beta2 = lr, beta1, beta2
        self.weight_decay, self.max_norm, self.step = weight_decay, max_norm, step

    def forward(self, param, grad, m, v):
        n = param.numel()
        sums = param.new_empty(256)
        outputs = torch.empty_like(param), torch.empty_like(m), torch.empty_like(v)
        square_sums[(256,)](grad, sums, n, CHUNK=8192, num_warps=16)
        apply_step[(triton.cdiv(n, 2048),)](
            param, grad, m, v, *outputs, sums, n,
            B1=self.beta1, B2=self.beta2,
            SHRINK=1 - self.lr * self.weight_decay,
            STEP=self.lr / (1 - self.beta1**self.step),
            UNBIAS=1 / (1 - self.beta2**self.step),
            MAX_NORM=float(self.max_norm), SUMS=256, CHUNK=2048,
            num_warps=8, launch_pdl=True,
        )
        return outputs
