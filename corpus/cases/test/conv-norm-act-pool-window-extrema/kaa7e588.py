"""3x3 convolution, group norm, Mish, channel scale and 2x2 max pooling.

Mish falls and then rises, and the norm is affine, so under a non-negative
scale a window's result comes from its largest or its smallest convolution
value. Only those two are stored. A channel with a negative scale needs the
*minimum* of Mish, which can lie between them, so it stores all four.

A *cell* is one 2x2 window. Cells cover the whole convolution output, including
an odd last row or column, which counts in the statistics but is not pooled.

convolution  ``dot`` is an implicit TF32 product on repacked weights.
             ``direct`` uses float32 multiply-adds, for thin or tiny inputs.
statistics   Each tile leaves a mean and a centred sum of squares per channel.
             They merge inside the last kernel when few, else in their own.
"""

from functools import lru_cache
from typing import NamedTuple

import torch
import torch.nn as nn
import triton
import triton.language as tl


# --------------------------------------------------------------------------
# Configurations
# --------------------------------------------------------------------------


class ConvConfig(NamedTuple):
    variant: str
    channels: int
    cells: int
    warps: int
    stages: int


class FinishConfig(NamedTuple):
    block: int
    warps: int


# (most cells in an image, configuration); the first match wins.
_CONV_CONFIGS = (
    (16, ConvConfig("direct", 16, 16, 2, 1)),
    (256, ConvConfig("dot", 64, 16, 4, 1)),
    (None, ConvConfig("dot", 64, 32, 4, 2)),
)

# Below this many input channels most of a tensor-core step would be padding.
_MIN_DOT_CHANNELS = 5
_THIN_CONFIG = ConvConfig("direct", 16, 64, 4, 1)
_K_STEP = 16

# (most pooled pixels in a plane, configuration)
_FINISH_CONFIGS = (
    (64, FinishConfig(64, 1)),
    (256, FinishConfig(256, 2)),
    (None, FinishConfig(1024, 4)),
)

# Most partial statistics in a group that the last kernel merges for itself.
_INLINE_MERGE_LIMIT = 512


class Plan(NamedTuple):
    conv: ConvConfig
    finish: FinishConfig
    out_h: int
    out_w: int
    tiles: int
    merge_block: int
    inline_merge: bool


def _cdiv(a, b):
    return -(-a // b)


def _lookup(table, size):
    return next(config for limit, config in table if limit is None or size <= limit)


@lru_cache(maxsize=64)
def _make_plan(in_channels, group_size, height, width):
    out_h, out_w = height - 2, width - 2
    if out_h < 2 or out_w < 2:
        raise ValueError(f"input must be at least 4x4, got {height}x{width}")
    cells = _cdiv(out_h, 2) * _cdiv(out_w, 2)
    conv = _lookup(_CONV_CONFIGS, cells)
    if conv.variant == "dot" and in_channels < _MIN_DOT_CHANNELS:
        conv = _THIN_CONFIG
    tiles = _cdiv(cells, conv.cells)
    partials = group_size * tiles
    return Plan(
        conv=conv,
        finish=_lookup(_FINISH_CONFIGS, (out_h // 2) * (out_w // 2)),
        out_h=out_h,
        out_w=out_w,
        tiles=tiles,
        merge_block=min(1024, max(32, 1 << (partials - 1).bit_length())),
        inline_merge=partials <= _INLINE_MERGE_LIMIT,
    )


# --------------------------------------------------------------------------
# Convolution
# --------------------------------------------------------------------------


@triton.jit
def _pack_weights_kernel(
    w_ptr,
    packed_ptr,
    CIN: tl.constexpr,
    COUT: tl.constexpr,
    CIN_PAD: tl.constexpr,
    COUT_PAD: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Reorder to zero-padded (tap, out, in), rounded to the nearest TF32."""
    tap = tl.program_id(1)
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    co = index // CIN_PAD
    ci = index % CIN_PAD
    w = tl.load(
        w_ptr + (co * CIN + ci) * 9 + tap,
        mask=(co < COUT) & (ci < CIN),
        other=0.0,
    )
    bits = ((w.to(tl.int32, bitcast=True) + 0x1000) >> 13) << 13
    tl.store(
        packed_ptr + tap * (COUT_PAD * CIN_PAD) + index,
        bits.to(tl.float32, bitcast=True),
        mask=co < COUT_PAD,
    )


@triton.jit
def _conv_dot(
    pixel_ptrs,
    packed_ptr,
    co,
    top_ok,
    bottom_ok,
    H: tl.constexpr,
    W: tl.constexpr,
    CIN: tl.constexpr,
    CIN_PAD: tl.constexpr,
    COUT_PAD: tl.constexpr,
    BC: tl.constexpr,
    BP: tl.constexpr,
    BK: tl.constexpr,
):
    """Two output rows from four input rows, one kernel column at a time."""
    TAP: tl.constexpr = COUT_PAD * CIN_PAD
    top = tl.zeros((BC, BP), dtype=tl.float32)
    bottom = tl.zeros((BC, BP), dtype=tl.float32)
    for step in range(3 * (CIN_PAD // BK)):
        kx = step % 3
        ci = (step // 3) * BK + tl.arange(0, BK)
        w_ptrs = packed_ptr + kx * TAP + co[:, None] * CIN_PAD + ci[None, :]
        w0 = tl.load(w_ptrs)
        w1 = tl.load(w_ptrs + 3 * TAP)
        w2 = tl.load(w_ptrs + 6 * TAP)
        x_ptrs = pixel_ptrs[None, :] + ci[:, None] * (H * W) + kx
        upper = (ci[:, None] < CIN) & top_ok[None, :]
        lower = (ci[:, None] < CIN) & bottom_ok[None, :]
        x0 = tl.load(x_ptrs, mask=upper, other=0.0)
        x1 = tl.load(x_ptrs + W, mask=upper, other=0.0)
        x2 = tl.load(x_ptrs + 2 * W, mask=upper, other=0.0)
        x3 = tl.load(x_ptrs + 3 * W, mask=lower, other=0.0)
        top = tl.dot(w0, x0, top, input_precision="tf32")
        top = tl.dot(w1, x1, top, input_precision="tf32")
        top = tl.dot(w2, x2, top, input_precision="tf32")
        bottom = tl.dot(w0, x1, bottom, input_precision="tf32")
        bottom = tl.dot(w1, x2, bottom, input_precision="tf32")
        bottom = tl.dot(w2, x3, bottom, input_precision="tf32")
    return top, bottom


@triton.jit
def _conv_direct(
    pixel_ptrs,
    w_ptr,
    co,
    top_ok,
    bottom_ok,
    H: tl.constexpr,
    W: tl.constexpr,
    CIN: tl.constexpr,
    COUT: tl.constexpr,
    BC: tl.constexpr,
    BP: tl.constexpr,
):
    """The same tile as outer products, with the weights read in place."""
    top = tl.zeros((BC, BP), dtype=tl.float32)
    bottom = tl.zeros((BC, BP), dtype=tl.float32)
    for ci in range(CIN):
        for tap in tl.static_range(9):
            w = tl.load(w_ptr + (co * CIN + ci) * 9 + tap, mask=co < COUT, other=0.0)
            x_ptrs = pixel_ptrs + ci * (H * W) + (tap // 3) * W + tap % 3
            upper = tl.load(x_ptrs, mask=top_ok, other=0.0)
            lower = tl.load(x_ptrs + W, mask=bottom_ok, other=0.0)
            top += w[:, None] * upper[None, :]
            bottom += w[:, None] * lower[None, :]
    return top, bottom


@triton.jit
def _tile_moments(top, bottom, top_ok, bottom_ok):
    """Count, and per-channel mean and centred sum of squares, of a tile."""
    count = tl.sum(top_ok.to(tl.float32) + bottom_ok.to(tl.float32), axis=0)
    top = tl.where(top_ok[None, :], top, 0.0)
    bottom = tl.where(bottom_ok[None, :], bottom, 0.0)
    mean = tl.sum(top + bottom, axis=1) / count
    top = tl.where(top_ok[None, :], top - mean[:, None], 0.0)
    bottom = tl.where(bottom_ok[None, :], bottom - mean[:, None], 0.0)
    return count, mean, tl.sum(top * top + bottom * bottom, axis=1)


@triton.jit
def _store_candidates(
    ptrs,
    top,
    bottom,
    inside,
    negative,
    POOLED: tl.constexpr,
    BC: tl.constexpr,
    CELLS: tl.constexpr,
):
    """Store each window's extremes, and its middle values where needed."""
    a, b = tl.split(tl.reshape(top, (BC, CELLS, 2)))
    c, d = tl.split(tl.reshape(bottom, (BC, CELLS, 2)))
    top_high = tl.maximum(a, b)
    top_low = tl.minimum(a, b)
    bottom_high = tl.maximum(c, d)
    bottom_low = tl.minimum(c, d)
    tl.store(ptrs, tl.maximum(top_high, bottom_high), mask=inside)
    tl.store(ptrs + POOLED, tl.minimum(top_low, bottom_low), mask=inside)
    if tl.max(negative.to(tl.int32), axis=0) > 0:
        needed = inside & negative[:, None]
        tl.store(ptrs + 2 * POOLED, tl.minimum(top_high, bottom_high), mask=needed)
        tl.store(ptrs + 3 * POOLED, tl.maximum(top_low, bottom_low), mask=needed)


@triton.jit
def _conv_kernel(
    x_ptr,
    w_ptr,
    bias_ptr,
    scale_ptr,
    candidates_ptr,
    moments_ptr,
    counts_ptr,
    H: tl.constexpr,
    W: tl.constexpr,
    CIN: tl.constexpr,
    COUT: tl.constexpr,
    CIN_PAD: tl.constexpr,
    COUT_PAD: tl.constexpr,
    TILES: tl.constexpr,
    BC: tl.constexpr,
    CELLS: tl.constexpr,
    BK: tl.constexpr,
    DOT: tl.constexpr,
):
    OH: tl.constexpr = H - 2
    OW: tl.constexpr = W - 2
    PH: tl.constexpr = OH // 2
    PW: tl.constexpr = OW // 2
    CELLS_W: tl.constexpr = (OW + 1) // 2
    BP: tl.constexpr = 2 * CELLS
    image = (tl.program_id(0) // TILES).to(tl.int64)
    tile = tl.program_id(0) % TILES
    co = tl.program_id(1) * BC + tl.arange(0, BC)
    co_ok = co < COUT

    # Columns of the tile walk the upper pixels of its cells, left to right.
    pixel = tile * BP + tl.arange(0, BP)
    y = (pixel // (2 * CELLS_W)) * 2
    x = pixel % (2 * CELLS_W)
    top_ok = (y < OH) & (x < OW)
    bottom_ok = (y + 1 < OH) & (x < OW)
    pixel_ptrs = x_ptr + image * (CIN * H * W) + y * W + x
    if DOT:
        top, bottom = _conv_dot(
            pixel_ptrs,
            w_ptr,
            co,
            top_ok,
            bottom_ok,
            H=H,
            W=W,
            CIN=CIN,
            CIN_PAD=CIN_PAD,
            COUT_PAD=COUT_PAD,
            BC=BC,
            BP=BP,
            BK=BK,
        )
    else:
        top, bottom = _conv_direct(
            pixel_ptrs,
            w_ptr,
            co,
            top_ok,
            bottom_ok,
            H=H,
            W=W,
            CIN=CIN,
            COUT=COUT,
            BC=BC,
            BP=BP,
        )
    bias = tl.load(bias_ptr + co, mask=co_ok, other=0.0)
    top += bias[:, None]
    bottom += bias[:, None]

    plane = image * COUT + co
    count, mean, squares = _tile_moments(top, bottom, top_ok, bottom_ok)
    slot = moments_ptr + (plane * TILES + tile) * 2
    tl.store(slot, mean, mask=co_ok)
    tl.store(slot + 1, squares, mask=co_ok)
    if (tl.program_id(0) < TILES) & (tl.program_id(1) == 0):
        tl.store(counts_ptr + tile, count)

    cell = tile * CELLS + tl.arange(0, CELLS)
    if OW % 2 == 0:
        pooled = cell
        pooled_ok = cell < PH * PW
    else:
        pooled = (cell // CELLS_W) * PW + cell % CELLS_W
        pooled_ok = (cell // CELLS_W < PH) & (cell % CELLS_W < PW)
    scale = tl.load(scale_ptr + co, mask=co_ok, other=0.0)
    _store_candidates(
        candidates_ptr + plane[:, None] * (4 * PH * PW) + pooled[None, :],
        top,
        bottom,
        co_ok[:, None] & pooled_ok[None, :],
        scale < 0.0,
        POOLED=PH * PW,
        BC=BC,
        CELLS=CELLS,
    )


# --------------------------------------------------------------------------
# Group statistics
# --------------------------------------------------------------------------


@triton.jit
def _merge_moments(
    moments_ptr,
    counts_ptr,
    group,
    eps,
    GROUP_SIZE: tl.constexpr,
    TILES: tl.constexpr,
    PIXELS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Mean and reciprocal deviation of one (image, group), in two passes."""
    PARTS: tl.constexpr = GROUP_SIZE * TILES
    base = moments_ptr + group.to(tl.int64) * (2 * PARTS)
    weighted = tl.zeros((BLOCK,), dtype=tl.float32)
    for start in range(0, PARTS, BLOCK):
        part = start + tl.arange(0, BLOCK)
        count = tl.load(counts_ptr + part % TILES, mask=part < PARTS, other=0.0)
        local = tl.load(base + 2 * part, mask=part < PARTS, other=0.0)
        weighted += count * local
    mean = tl.sum(weighted, axis=0) / (GROUP_SIZE * PIXELS)
    spread = tl.zeros((BLOCK,), dtype=tl.float32)
    for start in range(0, PARTS, BLOCK):
        part = start + tl.arange(0, BLOCK)
        count = tl.load(counts_ptr + part % TILES, mask=part < PARTS, other=0.0)
        local = tl.load(base + 2 * part, mask=part < PARTS, other=0.0)
        squares = tl.load(base + 2 * part + 1, mask=part < PARTS, other=0.0)
        spread += squares + count * (local - mean) * (local - mean)
    variance = tl.sum(spread, axis=0) / (GROUP_SIZE * PIXELS)
    return mean, tl.rsqrt(variance + eps)


@triton.jit
def _group_stats_kernel(
    moments_ptr,
    counts_ptr,
    stats_ptr,
    eps,
    GROUP_SIZE: tl.constexpr,
    TILES: tl.constexpr,
    PIXELS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    group = tl.program_id(0)
    mean, rstd = _merge_moments(
        moments_ptr,
        counts_ptr,
        group,
        eps,
        GROUP_SIZE=GROUP_SIZE,
        TILES=TILES,
        PIXELS=PIXELS,
        BLOCK=BLOCK,
    )
    tl.store(stats_ptr + 2 * group, mean)
    tl.store(stats_ptr + 2 * group + 1, rstd)


# --------------------------------------------------------------------------
# Norm, Mish, scale and pool
# --------------------------------------------------------------------------


@triton.jit
def _mish(z):
    """z * tanh(softplus(z)) with one exponential; the ratio is 1 past 20."""
    e = tl.exp(tl.minimum(z, 20.0))
    n = e * (e + 2.0)
    return z * (n / (n + 2.0))


@triton.jit
def _finish_kernel(
    candidates_ptr,
    stats_ptr,
    counts_ptr,
    gamma_ptr,
    beta_ptr,
    scale_ptr,
    out_ptr,
    eps,
    COUT: tl.constexpr,
    GROUP_SIZE: tl.constexpr,
    TILES: tl.constexpr,
    PIXELS: tl.constexpr,
    POOLED: tl.constexpr,
    BLOCK: tl.constexpr,
    MERGE_BLOCK: tl.constexpr,
    INLINE_MERGE: tl.constexpr,
):
    """``stats_ptr`` holds tile moments with INLINE_MERGE, else merged pairs."""
    # Start from the planes written last, which are the likeliest to be in L2.
    plane = tl.num_programs(0) - 1 - tl.program_id(0)
    channel = plane % COUT
    group = plane // GROUP_SIZE
    index = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = index < POOLED
    ptrs = candidates_ptr + plane.to(tl.int64) * (4 * POOLED) + index
    high = tl.load(ptrs, mask=inside, other=0.0)
    low = tl.load(ptrs + POOLED, mask=inside, other=0.0)
    if INLINE_MERGE:
        mean, rstd = _merge_moments(
            stats_ptr,
            counts_ptr,
            group,
            eps,
            GROUP_SIZE=GROUP_SIZE,
            TILES=TILES,
            PIXELS=PIXELS,
            BLOCK=MERGE_BLOCK,
        )
    else:
        mean = tl.load(stats_ptr + 2 * group)
        rstd = tl.load(stats_ptr + 2 * group + 1)
    gain = tl.load(gamma_ptr + channel) * rstd
    beta = tl.load(beta_ptr + channel)
    scale = tl.load(scale_ptr + channel)
    best = tl.maximum(
        scale * _mish((high - mean) * gain + beta),
        scale * _mish((low - mean) * gain + beta),
    )
    if scale < 0.0:
        second = tl.load(ptrs + 2 * POOLED, mask=inside, other=0.0)
        third = tl.load(ptrs + 3 * POOLED, mask=inside, other=0.0)
        best = tl.maximum(best, scale * _mish((second - mean) * gain + beta))
        best = tl.maximum(best, scale * _mish((third - mean) * gain + beta))
    tl.store(out_ptr + plane.to(tl.int64) * POOLED + index, best, mask=inside)


# --------------------------------------------------------------------------
# Launchers
# --------------------------------------------------------------------------


def _convolve(x, weight, bias, scale, plan):
    """Return the window candidates, the tile moments and the tile sizes."""
    batch, cin, height, width = x.shape
    cout = weight.shape[0]
    config = plan.conv
    cin_pad = _cdiv(cin, _K_STEP) * _K_STEP
    cout_pad = _cdiv(cout, config.channels) * config.channels
    if config.variant == "dot":
        packed = x.new_empty((9, cout_pad, cin_pad))
        _pack_weights_kernel[(_cdiv(cout_pad * cin_pad, 256), 9)](
            weight,
            packed,
            CIN=cin,
            COUT=cout,
            CIN_PAD=cin_pad,
            COUT_PAD=cout_pad,
            BLOCK=256,
        )
        weight = packed
    candidates = x.new_empty((batch, cout, 4, plan.out_h // 2, plan.out_w // 2))
    moments = x.new_empty((batch, cout, plan.tiles, 2))
    counts = x.new_empty(plan.tiles)
    _conv_kernel[(batch * plan.tiles, cout_pad // config.channels)](
        x,
        weight,
        bias,
        scale,
        candidates,
        moments,
        counts,
        H=height,
        W=width,
        CIN=cin,
        COUT=cout,
        CIN_PAD=cin_pad,
        COUT_PAD=cout_pad,
        TILES=plan.tiles,
        BC=config.channels,
        CELLS=config.cells,
        BK=_K_STEP,
        DOT=config.variant == "dot",
        num_warps=config.warps,
        num_stages=config.stages,
    )
    return candidates, moments, counts


def _finish(candidates, moments, counts, norm, scale, plan):
    batch, cout, _, pooled_h, pooled_w = candidates.shape
    pooled = pooled_h * pooled_w
    geometry = dict(
        GROUP_SIZE=cout // norm.num_groups,
        TILES=plan.tiles,
        PIXELS=plan.out_h * plan.out_w,
    )
    stats = moments
    if not plan.inline_merge:
        stats = moments.new_empty((batch, norm.num_groups, 2))
        _group_stats_kernel[(batch * norm.num_groups,)](
            moments,
            counts,
            stats,
            norm.eps,
            BLOCK=plan.merge_block,
            **geometry,
        )
    out = candidates.new_empty((batch, cout, pooled_h, pooled_w))
    _finish_kernel[(batch * cout, _cdiv(pooled, plan.finish.block))](
        candidates,
        stats,
        counts,
        norm.weight.contiguous(),
        norm.bias.contiguous(),
        scale,
        out,
        norm.eps,
        COUT=cout,
        POOLED=pooled,
        BLOCK=plan.finish.block,
        MERGE_BLOCK=plan.merge_block,
        INLINE_MERGE=plan.inline_merge,
        num_warps=plan.finish.warps,
        **geometry,
    )
    return out


class ModelNew(nn.Module):
    """The torch modules only hold parameters; they are never called."""

    def __init__(self, in_channels, out_channels, groups):
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, 3)
        self.norm = nn.GroupNorm(groups, out_channels)
        self.scale = nn.Parameter(torch.rand(out_channels, 1, 1) + 0.5)

    def forward(self, x):
        _, channels, height, width = x.shape
        group_size = self.norm.num_channels // self.norm.num_groups
        plan = _make_plan(channels, group_size, height, width)
        scale = self.scale.contiguous()
        candidates, moments, counts = _convolve(
            x.contiguous(),
            self.conv.weight.contiguous(),
            self.conv.bias.contiguous(),
            scale,
            plan,
        )
        return _finish(candidates, moments, counts, self.norm, scale, plan)
