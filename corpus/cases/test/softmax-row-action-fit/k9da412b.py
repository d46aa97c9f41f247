import functools
import math
import random

import torch
import triton
import triton.language as tl

ORDER = 4
PROJECTIONS = 115
STREAM = 1592


def kaczmarz():
    """Chebyshev weights of 2**(u/2) on [-1, 1], projecting onto one collocation equation at a time."""
    draw = random.Random(STREAM).random
    w = [1.0] + [0.0] * ORDER
    for _ in range(PROJECTIONS):
        angle = math.pi * draw()
        basis = [math.cos(k * angle) for k in range(ORDER + 1)]
        miss = 2.0 ** (0.5 * math.cos(angle)) - math.fsum(a * b for a, b in zip(w, basis))
        step = miss / math.fsum(b * b for b in basis)
        w = [a + step * b for a, b in zip(w, basis)]
    return w


@functools.cache
def weights_for(device):
    return torch.tensor(kaczmarz(), dtype=torch.float32, device=device)


@triton.jit
def clenshaw(u, W, N: tl.constexpr):
    later = tl.zeros_like(u)
    last = tl.zeros_like(u)
    for k in tl.static_range(N):
        current = tl.load(W + (N - k)) + 2.0 * u * last - later
        later = last
        last = current
    return tl.load(W) + u * last - later


@triton.jit
def normalise_tile(X, P, W, height, width, N: tl.constexpr, TALL: tl.constexpr, WIDE: tl.constexpr):
    r = tl.program_id(0).to(tl.int64) * TALL + tl.arange(0, TALL)[:, None]
    c = tl.arange(0, WIDE)[None, :]
    live = (r < height) & (c < width)
    score = tl.load(X + r * width + c, mask=live, other=-3000.0)
    octaves = (score - tl.max(score, 1)[:, None]) * 1.4426950408889634
    octaves = tl.maximum(octaves, -110.0)

    # The nearest whole octave goes into the exponent field, the rest through the series.
    nearest = tl.floor(octaves + 0.5)
    mass = clenshaw(2.0 * (octaves - nearest), W, N)
    mass *= ((nearest.to(tl.int32) + 127) << 23).to(tl.float32, bitcast=True)
    mass = tl.where(c < width, mass, 0.0)
    tl.store(P + r * width + c, mass / tl.sum(mass, 1)[:, None], mask=live)


def tile_shape(width):
    """Narrow rows share a program."""
    if width <= 256:
        return 8, 256
    if width <= 1024:
        return 2, 1024
    return 1, triton.next_power_of_2(width)


def custom_kernel(data):
    height, width = data.shape
    tall, wide = tile_shape(width)
    result = torch.empty_like(data)
    normalise_tile[(triton.cdiv(height, tall),)](
        data, result, weights_for(data.device), height, width, ORDER, tall, wide, num_warps=8
    )
    return result
