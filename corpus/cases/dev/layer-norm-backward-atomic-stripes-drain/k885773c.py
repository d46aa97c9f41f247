"""Single-launch layer norm backward.

Each CTA takes a contiguous band of rows. The row statistics need two reduction
rounds, and each round reduces two values at once. Column sums go into one of
eight stripes with atomics. The last CTA drains the stripes into the outputs.
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def add_both(a0, b0, a1, b1):
    return a0 + a1, b0 + b1


@triton.jit
def drain(
    stripes,
    target,
    D: tl.constexpr,
    STRIPES: tl.constexpr,
):
    """Sums the stripes into target. The exchange leaves zeros behind."""
    d = tl.arange(0, D)
    cells = stripes + tl.arange(0, STRIPES)[:, None] * D + d[None, :]
    held = tl.atomic_xchg(cells, tl.zeros([STRIPES, D], tl.int32), sem="relaxed")
    tl.store(target + d, tl.sum(held.to(tl.float32, bitcast=True), 0))


@triton.jit
def norm_grads(
    G,
    X,
    Gain,
    GX,
    GGain,
    GBias,
    Stripes,
    Retired,
    rows,
    D: tl.constexpr,
    BAND: tl.constexpr,
    R: tl.constexpr,
    STRIPES: tl.constexpr,
):
    cta = tl.program_id(0)
    d = tl.arange(0, D)
    gain = tl.load(Gain + d)
    g_win = tl.make_block_ptr(G, (rows, D), (D, 1), (cta * BAND, 0), (R, D), (1, 0))
    x_win = tl.make_block_ptr(X, (rows, D), (D, 1), (cta * BAND, 0), (R, D), (1, 0))
    o_win = tl.make_block_ptr(GX, (rows, D), (D, 1), (cta * BAND, 0), (R, D), (1, 0))

    for_gain = tl.zeros([D], tl.float32)
    for_bias = tl.zeros([D], tl.float32)
    for _ in tl.range(BAND // R, num_stages=2):
        g = tl.load(g_win, boundary_check=(0,), padding_option="zero")
        x = tl.load(x_win, boundary_check=(0,), padding_option="zero")
        u = g * gain[None, :]

        sum_x, sum_u = tl.reduce((x, u), 1, add_both)
        z = x - (sum_x / D)[:, None]
        sum_zz, sum_uz = tl.reduce((z * z, u * z), 1, add_both)
        inv = tl.rsqrt(sum_zz / D + 1e-5)

        tilt = sum_uz / D * inv * inv
        tl.store(o_win, (u - (sum_u / D)[:, None] - z * tilt[:, None]) * inv[:, None], boundary_check=(0,))
        for_gain += tl.sum(g * z * inv[:, None], 0)
        for_bias += tl.sum(g, 0)

        g_win = tl.advance(g_win, (R, 0))
        x_win = tl.advance(x_win, (R, 0))
        o_win = tl.advance(o_win, (R, 0))

    stripe = Stripes + (cta % STRIPES) * D + d
    tl.atomic_add(stripe, for_gain, sem="relaxed")
    tl.atomic_add(stripe + STRIPES * D, for_bias, sem="relaxed")
    tl.debug_barrier()

    if tl.atomic_add(Retired, 1, sem="acq_rel") + 1 == tl.num_programs(0):
        raw = Stripes.to(tl.pointer_type(tl.int32))
        drain(raw, GGain, D, STRIPES)
        drain(raw + STRIPES * D, GBias, D, STRIPES)
        tl.store(Retired, 0)


class ModelNew(nn.Module):
    BAND = 64
    STRIPES = 8

    def __init__(self):
        super().__init__()
        self.stripes = None
        self.retired = None

    def forward(self, grad, x, weight):
        rows, d = x.shape
        assert grad.shape == x.shape and weight.numel() == d
        assert x.dtype == torch.float32 and d == triton.next_power_of_2(d)
        if self.stripes is None or self.stripes.shape[-1] != d:
            self.stripes = x.new_zeros((2, self.STRIPES, d))
            self.retired = x.new_zeros((1,), dtype=torch.int32)

        results = (x.new_empty((rows, d)), x.new_empty((d,)), x.new_empty((d,)))
        norm_grads[(triton.cdiv(rows, self.BAND),)](
            grad.contiguous(),
            x.contiguous(),
            weight,
            *results,
            self.stripes,
            self.retired,
            rows,
            D=d,
            BAND=self.BAND,
            R=4,
            STRIPES=self.STRIPES,
            num_warps=8,
        )
        return results
