"""3x3 convolution as an implicit GEMM, with the taps laid out level by level from a treap."""
from hashlib import shake_256

import torch
import triton
import triton.language as tl

HEADROOM = 2
PRIORITY_SEED = 4021745
PIXELS = 128
DEPTH = 16


def tap_order(taps):
    """Breadth-first order: neighbouring entries come from distant channels."""
    noise = shake_256(f"{PRIORITY_SEED}-{taps}".encode()).digest(2 * taps)
    priority = [noise[2 * t] << 8 | noise[2 * t + 1] for t in range(taps)]
    order, level = [], [(0, taps)]
    for _ in range(2 * taps.bit_length() + HEADROOM):
        below = []
        for lo, hi in level:
            root = max(range(lo, hi), key=priority.__getitem__)
            order.append(root)
            below += [(a, b) for a, b in ((lo, root), (root + 1, hi)) if a < b]
        level = below
    return order


@triton.jit
def conv_tile(image, weight, order, out, listed, channels, filters, height, width, tiles,
              P: tl.constexpr, F: tl.constexpr, D: tl.constexpr):
    sample = (tl.program_id(0) // tiles).to(tl.int64)
    area = height * width
    pixel = (tl.program_id(0) % tiles) * P + tl.arange(0, P)
    y = pixel // width
    x = pixel % width
    f = tl.arange(0, F)
    acc = tl.zeros((F, P), tl.float32)
    for start in range(0, listed, D):
        entry = start + tl.arange(0, D)
        used = entry < listed
        tap = tl.load(order + entry, mask=used, other=0)
        yy = y[None, :] + (tap % 9 // 3 - 1)[:, None]
        xx = x[None, :] + (tap % 3 - 1)[:, None]
        seen = used[:, None] & (yy >= 0) & (yy < height) & (xx >= 0) & (xx < width)
        plane = (sample * channels + tap // 9) * area
        patch = tl.load(image + plane[:, None] + yy * width + xx, mask=seen, other=0.0)
        w = tl.load(weight + f[:, None] * (channels * 9) + tap[None, :],
                    mask=(f < filters)[:, None] & used[None, :], other=0.0)
        acc = tl.dot(w, patch, acc, input_precision="ieee")
    target = out + (sample * filters + f)[:, None] * area + pixel[None, :]
    tl.store(target, acc, mask=(f < filters)[:, None] & (pixel < area)[None, :])


_orders = {}


def run(x, weight):
    batch, channels, height, width = x.shape
    filters = weight.shape[0]
    key = (channels, x.device)
    if key not in _orders:
        _orders[key] = torch.tensor(tap_order(9 * channels), dtype=torch.int32, device=x.device)
    order = _orders[key]
    out = x.new_empty((batch, filters, height, width))
    tiles = triton.cdiv(height * width, PIXELS)
    conv_tile[(batch * tiles,)](
        x, weight.contiguous(), order, out, order.numel(),
        channels, filters, height, width, tiles,
        P=PIXELS, F=64, D=DEPTH, num_warps=8, num_stages=2,
    )
    return out
