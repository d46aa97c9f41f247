"""Inverted residual block with a squeeze gate, in NCHW throughout.

features  ``rolling`` walks down a strip of the image, expands each row on the
          tensor cores and feeds it straight to the depthwise filter, so the
          expanded tensor never reaches memory. ``staged`` runs the two layers
          apart, for inputs too deep to keep the expansion weights on chip.
          Both leave partial channel sums for the squeeze.
gate      Finishes the mean, applies the squeeze layer, and folds the sigmoid
          into a copy of the projection weights for each image.
project   A pointwise product with those weights, plus bias and residual.
"""

from typing import NamedTuple

import torch
import torch.nn as nn
import triton
import triton.language as tl


# --------------------------------------------------------------------------
# Configurations
# --------------------------------------------------------------------------


class RollingConfig(NamedTuple):
    channels: int
    columns: int
    rows: int
    warps: int


class PlaneConfig(NamedTuple):
    channels: int
    pixels: int
    warps: int
    stages: int = 1


# (widest image, configuration); the first match wins.
_ROLLING_CONFIGS = (
    (16, RollingConfig(64, 16, 4, 4)),
    (32, RollingConfig(64, 32, 4, 4)),
    (None, RollingConfig(64, 64, 14, 4)),
)

# The rolling variant takes all input channels in a single product.
_ROLLING_MAX_CHANNELS = 64

# (most pixels in an image, configuration)
_POINTWISE_CONFIGS = (
    (256, PlaneConfig(32, 32, 2, 2)),
    (1024, PlaneConfig(32, 64, 4, 3)),
    (None, PlaneConfig(32, 128, 4, 3)),
)

_DEPTHWISE_CONFIGS = (
    (256, PlaneConfig(8, 64, 4)),
    (None, PlaneConfig(4, 256, 4)),
)

_GATE_OUTPUTS = 16


def _cdiv(a, b):
    return -(-a // b)


def _padded(n):
    """The next power of two that tl.dot accepts as a dimension."""
    return max(16, 1 << (n - 1).bit_length())


def _lookup(table, size):
    return next(config for limit, config in table if limit is None or size <= limit)


# --------------------------------------------------------------------------
# Tile primitives
# --------------------------------------------------------------------------


@triton.jit
def _hardswish(z):
    return z * tl.minimum(tl.maximum(z * (1.0 / 6.0) + 0.5, 0.0), 1.0)


@triton.jit
def _channel_column(ptrs, valid):
    """One float32 value per channel, shaped to broadcast across pixels."""
    return tl.load(ptrs, mask=valid, other=0.0).to(tl.float32)[:, None]


@triton.jit
def _filter_row(ptrs, valid):
    left = _channel_column(ptrs, valid)
    centre = _channel_column(ptrs + 1, valid)
    right = _channel_column(ptrs + 2, valid)
    return left, centre, right


@triton.jit
def _expand_row(
    plane_ptrs,
    plane_ok,
    weight,
    bias,
    y,
    x,
    H: tl.constexpr,
    W: tl.constexpr,
):
    """relu6(expand(input)) at columns ``x`` of row ``y``.

    The depthwise layer pads the *expanded* tensor with zeros. Dropping the
    ceiling of relu6 to zero outside the image does that at no extra cost.
    """
    inside = (x >= 0) & (x < W) & (y >= 0) & (y < H)
    pixels = tl.load(
        plane_ptrs[:, None] + y * W + x[None, :],
        mask=plane_ok[:, None] & inside[None, :],
        other=0.0,
    )
    expanded = tl.dot(weight, pixels) + bias
    ceiling = tl.where(inside, 6.0, 0.0)
    return tl.minimum(tl.maximum(expanded, 0.0), ceiling[None, :])


# --------------------------------------------------------------------------
# Rolling variant
# --------------------------------------------------------------------------


@triton.jit
def _rolling_kernel(
    x_ptr,
    expand_w_ptr,
    expand_b_ptr,
    filter_w_ptr,
    filter_b_ptr,
    features_ptr,
    sums_ptr,
    H: tl.constexpr,
    W: tl.constexpr,
    C: tl.constexpr,
    HIDDEN: tl.constexpr,
    BK: tl.constexpr,
    BC: tl.constexpr,
    BW: tl.constexpr,
    ROWS: tl.constexpr,
):
    """Input row y completes output row y - 1, extends y and opens y + 1."""
    ACROSS: tl.constexpr = (W + BW - 1) // BW
    STRIPS: tl.constexpr = ACROSS * ((H + ROWS - 1) // ROWS)
    image = (tl.program_id(0) // STRIPS).to(tl.int64)
    strip = tl.program_id(0) % STRIPS
    first = (strip // ACROSS) * ROWS
    x = (strip % ACROSS) * BW + tl.arange(0, BW)
    ch = tl.program_id(1) * BC + tl.arange(0, BC)
    ch_ok = ch < HIDDEN
    k = tl.arange(0, BK)
    k_ok = k < C

    weight = tl.load(
        expand_w_ptr + ch[:, None] * C + k[None, :],
        mask=ch_ok[:, None] & k_ok[None, :],
        other=0.0,
    )
    bias = _channel_column(expand_b_ptr + ch, ch_ok)
    filter_bias = _channel_column(filter_b_ptr + ch, ch_ok)
    w00, w01, w02 = _filter_row(filter_w_ptr + ch * 9, ch_ok)
    w10, w11, w12 = _filter_row(filter_w_ptr + ch * 9 + 3, ch_ok)
    w20, w21, w22 = _filter_row(filter_w_ptr + ch * 9 + 6, ch_ok)

    planes = x_ptr + (image * C + k) * (H * W)
    out_planes = features_ptr + (image * HIDDEN + ch) * (H * W)
    closing = tl.zeros((BC, BW), dtype=tl.float32)
    opened = tl.zeros((BC, BW), dtype=tl.float32)
    sums = tl.zeros((BC,), dtype=tl.float32)
    for step in range(ROWS + 2):
        y = first + step - 1
        left = _expand_row(planes, k_ok, weight, bias, y, x - 1, H, W)
        done = closing + w20 * left
        closing = opened + w10 * left
        opened = filter_bias + w00 * left
        centre = _expand_row(planes, k_ok, weight, bias, y, x, H, W)
        done += w21 * centre
        closing += w11 * centre
        opened += w01 * centre
        right = _expand_row(planes, k_ok, weight, bias, y, x + 1, H, W)
        done += w22 * right
        closing += w12 * right
        opened += w02 * right

        # The first two steps only fill the pipeline.
        live = (x < W) & (step >= 2) & (y <= H)
        value = tl.where(live[None, :], _hardswish(done), 0.0)
        sums += tl.sum(value, axis=1)
        tl.store(
            out_planes[:, None] + (y - 1) * W + x[None, :],
            value.to(tl.float16),
            mask=ch_ok[:, None] & live[None, :],
        )
    tl.store(sums_ptr + (image * STRIPS + strip) * HIDDEN + ch, sums, mask=ch_ok)


def _features_rolling(x, expand, depthwise):
    batch, channels, height, width = x.shape
    hidden = expand.out_channels
    config = _lookup(_ROLLING_CONFIGS, width)
    strips = _cdiv(width, config.columns) * _cdiv(height, config.rows)
    features = x.new_empty((batch, hidden, height, width))
    sums = x.new_empty((batch, strips, hidden), dtype=torch.float32)
    _rolling_kernel[(batch * strips, _cdiv(hidden, config.channels))](
        x,
        expand.weight.contiguous(),
        expand.bias.contiguous(),
        depthwise.weight.contiguous(),
        depthwise.bias.contiguous(),
        features,
        sums,
        H=height,
        W=width,
        C=channels,
        HIDDEN=hidden,
        BK=_padded(channels),
        BC=config.channels,
        BW=config.columns,
        ROWS=config.rows,
        num_warps=config.warps,
        num_stages=1,
    )
    return features, sums


# --------------------------------------------------------------------------
# Pointwise convolution: the projection, and the staged variant's expansion
# --------------------------------------------------------------------------


@triton.jit
def _pointwise_kernel(
    in_ptr,
    w_ptr,
    bias_ptr,
    residual_ptr,
    out_ptr,
    PIXELS: tl.constexpr,
    CIN: tl.constexpr,
    COUT: tl.constexpr,
    BC: tl.constexpr,
    BP: tl.constexpr,
    BK: tl.constexpr,
    PROJECT: tl.constexpr,
):
    """PROJECT: per-image weights, then the residual. Else shared, then relu6."""
    TILES: tl.constexpr = (PIXELS + BP - 1) // BP
    # Start from the images written last, which are the likeliest to be in L2.
    program = tl.num_programs(0) - 1 - tl.program_id(0)
    image = (program // TILES).to(tl.int64)
    pixel = (program % TILES) * BP + tl.arange(0, BP)
    co = tl.program_id(1) * BC + tl.arange(0, BC)
    pixel_ok = pixel < PIXELS
    co_ok = co < COUT
    source = in_ptr + image * (CIN * PIXELS)
    if PROJECT:
        weights = w_ptr + image * (COUT * CIN)
    else:
        weights = w_ptr

    acc = tl.zeros((BC, BP), dtype=tl.float32)
    for step in range((CIN + BK - 1) // BK):
        k = step * BK + tl.arange(0, BK)
        w = tl.load(
            weights + co[:, None] * CIN + k[None, :],
            mask=co_ok[:, None] & (k[None, :] < CIN),
            other=0.0,
        )
        values = tl.load(
            source + k[:, None] * PIXELS + pixel[None, :],
            mask=(k[:, None] < CIN) & pixel_ok[None, :],
            other=0.0,
        )
        acc = tl.dot(w, values, acc)
    acc += _channel_column(bias_ptr + co, co_ok)

    offsets = (image * COUT + co[:, None]) * PIXELS + pixel[None, :]
    inside = co_ok[:, None] & pixel_ok[None, :]
    if PROJECT:
        residual = tl.load(residual_ptr + offsets, mask=inside, other=0.0)
        result = acc.to(tl.float16) + residual
    else:
        result = tl.minimum(tl.maximum(acc, 0.0), 6.0).to(tl.float16)
    tl.store(out_ptr + offsets, result, mask=inside)


def _pointwise(source, weight, bias, residual=None):
    batch, cin, height, width = source.shape
    cout = bias.shape[0]
    pixels = height * width
    config = _lookup(_POINTWISE_CONFIGS, pixels)
    out = source.new_empty((batch, cout, height, width))
    grid = (batch * _cdiv(pixels, config.pixels), _cdiv(cout, config.channels))
    _pointwise_kernel[grid](
        source,
        weight.contiguous(),
        bias.contiguous(),
        out if residual is None else residual,
        out,
        PIXELS=pixels,
        CIN=cin,
        COUT=cout,
        BC=config.channels,
        BP=config.pixels,
        BK=min(128, _padded(cin)),
        PROJECT=residual is not None,
        num_warps=config.warps,
        num_stages=config.stages,
    )
    return out


# --------------------------------------------------------------------------
# Staged variant
# --------------------------------------------------------------------------


@triton.jit
def _depthwise_kernel(
    in_ptr,
    w_ptr,
    bias_ptr,
    features_ptr,
    sums_ptr,
    H: tl.constexpr,
    W: tl.constexpr,
    HIDDEN: tl.constexpr,
    BC: tl.constexpr,
    BP: tl.constexpr,
):
    TILES: tl.constexpr = (H * W + BP - 1) // BP
    image = (tl.program_id(0) // TILES).to(tl.int64)
    tile = tl.program_id(0) % TILES
    pixel = tile * BP + tl.arange(0, BP)
    ch = tl.program_id(1) * BC + tl.arange(0, BC)
    ch_ok = ch < HIDDEN
    inside = ch_ok[:, None] & (pixel[None, :] < H * W)
    offsets = (image * HIDDEN + ch[:, None]) * (H * W) + pixel[None, :]

    acc = tl.zeros((BC, BP), dtype=tl.float32)
    for ky in tl.static_range(3):
        y = pixel // W + (ky - 1)
        for kx in tl.static_range(3):
            x = pixel % W + (kx - 1)
            in_image = (y >= 0) & (y < H) & (x >= 0) & (x < W)
            neighbour = tl.load(
                in_ptr + offsets + ((ky - 1) * W + (kx - 1)),
                mask=inside & in_image[None, :],
                other=0.0,
            )
            tap = _channel_column(w_ptr + ch * 9 + (ky * 3 + kx), ch_ok)
            acc += tap * neighbour.to(tl.float32)
    acc += _channel_column(bias_ptr + ch, ch_ok)
    value = tl.where(inside, _hardswish(acc), 0.0)
    tl.store(features_ptr + offsets, value.to(tl.float16), mask=inside)
    tl.store(
        sums_ptr + (image * TILES + tile) * HIDDEN + ch,
        tl.sum(value, axis=1),
        mask=ch_ok,
    )


def _features_staged(x, expand, depthwise):
    expanded = _pointwise(x, expand.weight, expand.bias)
    batch, hidden, height, width = expanded.shape
    config = _lookup(_DEPTHWISE_CONFIGS, height * width)
    tiles = _cdiv(height * width, config.pixels)
    features = torch.empty_like(expanded)
    sums = x.new_empty((batch, tiles, hidden), dtype=torch.float32)
    _depthwise_kernel[(batch * tiles, _cdiv(hidden, config.channels))](
        expanded,
        depthwise.weight.contiguous(),
        depthwise.bias.contiguous(),
        features,
        sums,
        H=height,
        W=width,
        HIDDEN=hidden,
        BC=config.channels,
        BP=config.pixels,
        num_warps=config.warps,
    )
    return features, sums


# --------------------------------------------------------------------------
# Squeeze gate
# --------------------------------------------------------------------------


@triton.jit
def _gate_kernel(
    sums_ptr,
    squeeze_w_ptr,
    squeeze_b_ptr,
    project_w_ptr,
    gated_ptr,
    PARTS: tl.constexpr,
    PIXELS: tl.constexpr,
    C: tl.constexpr,
    HIDDEN: tl.constexpr,
    BH: tl.constexpr,
    BO: tl.constexpr,
):
    """Compute BO gates of one image and scale those projection columns."""
    image = tl.program_id(0).to(tl.int64)
    gates = tl.program_id(1) * BO + tl.arange(0, BO)
    gates_ok = gates < HIDDEN

    logits = tl.load(squeeze_b_ptr + gates, mask=gates_ok, other=0.0).to(tl.float32)
    for base in range(0, HIDDEN, BH):
        ch = base + tl.arange(0, BH)
        partial = tl.zeros((8, BH), dtype=tl.float32)
        for start in range(0, PARTS, 8):
            part = start + tl.arange(0, 8)
            partial += tl.load(
                sums_ptr + (image * PARTS + part[:, None]) * HIDDEN + ch[None, :],
                mask=(part[:, None] < PARTS) & (ch[None, :] < HIDDEN),
                other=0.0,
            )
        mean = (tl.sum(partial, axis=0) / PIXELS).to(tl.float16).to(tl.float32)
        w = tl.load(
            squeeze_w_ptr + gates[:, None] * HIDDEN + ch[None, :],
            mask=gates_ok[:, None] & (ch[None, :] < HIDDEN),
            other=0.0,
        )
        logits += tl.sum(w.to(tl.float32) * mean[None, :], axis=1)
    gate = tl.sigmoid(logits)

    for first in range(0, C, 32):
        co = first + tl.arange(0, 32)
        offsets = co[:, None] * HIDDEN + gates[None, :]
        inside = (co[:, None] < C) & gates_ok[None, :]
        columns = tl.load(project_w_ptr + offsets, mask=inside, other=0.0)
        tl.store(
            gated_ptr + image * (C * HIDDEN) + offsets,
            (columns.to(tl.float32) * gate[None, :]).to(tl.float16),
            mask=inside,
        )


def _gated_weights(sums, pixels, squeeze, project):
    """Return the (image, channel, hidden) projection weights, gates folded in."""
    batch, parts, hidden = sums.shape
    channels = project.out_channels
    gated = sums.new_empty((batch, channels, hidden), dtype=torch.float16)
    _gate_kernel[(batch, _cdiv(hidden, _GATE_OUTPUTS))](
        sums,
        squeeze.weight.contiguous(),
        squeeze.bias.contiguous(),
        project.weight.contiguous(),
        gated,
        PARTS=parts,
        PIXELS=pixels,
        C=channels,
        HIDDEN=hidden,
        BH=min(256, _padded(hidden)),
        BO=_GATE_OUTPUTS,
        num_warps=4,
    )
    return gated


# --------------------------------------------------------------------------
# Module
# --------------------------------------------------------------------------


class ModelNew(nn.Module):
    """The torch modules only hold parameters; they are never called."""

    def __init__(self, channels, expansion):
        super().__init__()
        hidden = channels * expansion
        self.expand = nn.Conv2d(channels, hidden, 1, dtype=torch.float16)
        self.depthwise = nn.Conv2d(
            hidden,
            hidden,
            3,
            padding=1,
            groups=hidden,
            dtype=torch.float16,
        )
        self.squeeze = nn.Linear(hidden, hidden, dtype=torch.float16)
        self.project = nn.Conv2d(hidden, channels, 1, dtype=torch.float16)

    def forward(self, x):
        if x.numel() == 0:
            return torch.empty_like(x)
        x = x.contiguous()
        _, channels, height, width = x.shape
        if channels <= _ROLLING_MAX_CHANNELS:
            features, sums = _features_rolling(x, self.expand, self.depthwise)
        else:
            features, sums = _features_staged(x, self.expand, self.depthwise)
        gated = _gated_weights(sums, height * width, self.squeeze, self.project)
        return _pointwise(features, gated, self.project.bias, residual=x)
