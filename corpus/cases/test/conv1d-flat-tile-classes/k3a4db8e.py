# Depthwise causal convolution over the flattened (batch, channel, time) axis.
#
# Tiling the flat axis keeps every program full whatever the length is. Tiles come in two classes:
# those that lie in one row share their taps, and the others look them up for each element.
import functools
import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl


@triton.jit
def _history(x_ptr, flat, time, live, LAG: tl.constexpr):
    if LAG == 0:
        sample = tl.load(x_ptr + flat, mask=live, other=0.0)
    else:
        sample = tl.load(x_ptr + flat - LAG, mask=live & (time >= LAG), other=0.0)
    return sample


@triton.jit
def shared_taps_kernel(
    x_ptr, w_ptr, b_ptr, y_ptr,
    total, channels, length,
    WIDTH: tl.constexpr, TILE: tl.constexpr,
):
    origin = tl.program_id(0).to(tl.int64) * TILE
    row = origin // length
    channel = row % channels
    step = tl.arange(0, TILE)
    flat = origin + step
    time = (origin - row * length).to(tl.int32) + step
    live = flat < total

    y = tl.zeros((TILE,), tl.float32) + tl.load(b_ptr + channel)
    for j in tl.static_range(WIDTH):
        tap = tl.load(w_ptr + channel * WIDTH + j)
        y += tap * _history(x_ptr, flat, time, live, WIDTH - 1 - j)
    tl.store(y_ptr + flat, y, mask=live)


@triton.jit
def gathered_taps_kernel(
    x_ptr, w_ptr, b_ptr, y_ptr,
    total, channels, length,
    WIDTH: tl.constexpr, TILE: tl.constexpr,
):
    origin = tl.program_id(0).to(tl.int64) * TILE
    first_row = origin // length
    step = tl.arange(0, TILE)
    flat = origin + step
    # One 64-bit division for the tile; those of the elements fit in 32 bits.
    ahead = (origin - first_row * length).to(tl.int32) + step
    time = ahead % length
    channel = ((first_row % channels).to(tl.int32) + ahead // length) % channels
    live = flat < total

    y = tl.load(b_ptr + channel)
    for j in tl.static_range(WIDTH):
        tap = tl.load(w_ptr + channel * WIDTH + j)
        y += tap * _history(x_ptr, flat, time, live, WIDTH - 1 - j)
    tl.store(y_ptr + flat, y, mask=live)


class Route(NamedTuple):
    kernel: object
    tile: int
    warps: int


ROUTES = (
    Route(shared_taps_kernel, 2048, 8),
    Route(shared_taps_kernel, 512, 4),
    Route(shared_taps_kernel, 128, 1),
)
GENERAL = Route(gathered_taps_kernel, 512, 4)


def seams(period, stride):
    """How many distinct offsets, other than zero, multiples of `stride` have within `period`."""
    return divmod(period, math.gcd(period, stride))[1]


@functools.lru_cache(maxsize=256)
def route_for(length, total):
    for route in ROUTES:
        # Wide tiles only pay once there are enough of them to fill the machine.
        plentiful = total >= 132 * route.tile or route is ROUTES[-1]
        if plentiful and not seams(route.tile, length):
            return route
    return GENERAL


def check_operands(x, weight, bias, out):
    if x.dim() != 3:
        raise ValueError("x must be (batch, channels, length)")
    channels = x.shape[1]
    if weight.dim() != 2 or weight.shape[0] != channels:
        raise ValueError(f"weight must be ({channels}, width)")
    if not 2 <= weight.shape[1] <= 4:
        raise ValueError("the width must be from 2 to 4")
    if bias.shape != (channels,):
        raise ValueError(f"bias must be ({channels},)")
    if out.shape != x.shape or not out.is_contiguous():
        raise ValueError("out must be contiguous and shaped like x")
    for tensor in (x, weight, bias, out):
        if tensor.dtype != torch.float32:
            raise TypeError(f"float32 expected, got {tensor.dtype}")


def run(x, weight, bias, out):
    check_operands(x, weight, bias, out)
    _, channels, length = x.shape
    total = x.numel()
    if total == 0:
        return out
    kernel, tile, warps = route_for(length, total)
    kernel[(triton.cdiv(total, tile),)](
        x.contiguous(),
        weight.contiguous(),
        bias.contiguous(),
        out,
        total,
        channels,
        length,
        WIDTH=weight.shape[1],
        TILE=tile,
        num_warps=warps,
    )
    return out
