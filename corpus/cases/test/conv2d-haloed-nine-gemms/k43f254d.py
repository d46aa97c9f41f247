# 3x3 convolution as nine shifted GEMMs over a zero-haloed NHWC copy of the image.
import functools
import operator

import torch
import torch.nn as nn
import triton
import triton.language as tl

PIXELS = 128


@triton.jit
def halo_nhwc(src, dst, C, H, W, CP: tl.constexpr, BP: tl.constexpr):
    image = tl.program_id(0).to(tl.int64)
    cell = tl.program_id(1) * BP + tl.arange(0, BP)
    cells = (H + 2) * (W + 2)
    y = cell // (W + 2) - 1
    x = cell % (W + 2) - 1
    c = tl.arange(0, CP)
    interior = (y >= 0) & (y < H) & (x >= 0) & (x < W)
    value = tl.load(
        src + (image * C + c[None, :]) * H * W + (y * W + x)[:, None],
        mask=interior[:, None] & (c[None, :] < C),
        other=0.0,
    )
    tl.store(dst + (image * cells + cell[:, None]) * CP + c[None, :], nearest_tf32(value),
             mask=cell[:, None] < cells)


@triton.jit
def nearest_tf32(value):
    # The tensor cores truncate; rounding here halves their error and removes its bias.
    word = value.to(tl.int32, bitcast=True)
    return ((word + 0x1000) & -0x2000).to(tl.float32, bitcast=True)


@triton.jit
def taps_major(src, dst, C, K, CP: tl.constexpr, KP: tl.constexpr):
    tap = tl.program_id(0)
    c = tl.arange(0, CP)[None, :]
    k = tl.arange(0, KP)[:, None]
    value = tl.load(src + (k * C + c) * 9 + tap, mask=(c < C) & (k < K), other=0.0)
    tl.store(dst + (tap * KP + k) * CP + c, nearest_tf32(value))


@triton.jit
def shifted_products(image_ptr, taps_ptr, out_ptr, K, H, W,
                     CP: tl.constexpr, KP: tl.constexpr, BP: tl.constexpr):
    image = tl.program_id(0).to(tl.int64)
    pixel = tl.program_id(1) * BP + tl.arange(0, BP)
    live = pixel < H * W
    safe = tl.where(live, pixel, 0)
    corner = image * (H + 2) * (W + 2) + (safe // W) * (W + 2) + safe % W
    c = tl.arange(0, CP)
    k = tl.arange(0, KP)
    acc = tl.zeros((BP, KP), tl.float32)
    for tap in range(9):
        shift = (tap // 3) * (W + 2) + tap % 3
        patch = tl.load(image_ptr + (corner + shift)[:, None] * CP + c[None, :])
        filters = tl.load(taps_ptr + (tap * KP + k[None, :]) * CP + c[:, None])
        acc = tl.dot(patch, filters, acc, input_precision="tf32")
    tl.store(out_ptr + (image * K + k[None, :]) * H * W + pixel[:, None], acc,
             mask=live[:, None] & (k[None, :] < K))


def padded(size):
    return max(16, triton.next_power_of_2(size))


class Geometry:
    """Sizes, grids and scratch memory of one problem."""

    def __init__(self, x, weight):
        self.n, self.c, self.h, self.w = x.shape
        self.k = weight.shape[0]
        if weight.shape[1:] != (self.c, 3, 3):
            raise ValueError(f"expected (filters, {self.c}, 3, 3) weights, got {tuple(weight.shape)}")
        self.cp, self.kp = padded(self.c), padded(self.k)
        self.cells = (self.h + 2) * (self.w + 2)
        self.image = x.new_empty(self.n, self.cells, self.cp)
        self.taps = x.new_empty(9, self.kp, self.cp)

    def stage_image(self, x, weight):
        grid = (self.n, triton.cdiv(self.cells, PIXELS))
        halo_nhwc[grid](x, self.image, self.c, self.h, self.w, CP=self.cp, BP=PIXELS)

    def stage_taps(self, x, weight):
        taps_major[(9,)](weight, self.taps, self.c, self.k, CP=self.cp, KP=self.kp)

    def multiply(self):
        out = self.image.new_empty(self.n, self.k, self.h, self.w)
        grid = (self.n, triton.cdiv(self.h * self.w, PIXELS))
        shifted_products[grid](self.image, self.taps, out, self.k, self.h, self.w,
                               CP=self.cp, KP=self.kp, BP=PIXELS, num_warps=4, num_stages=3)
        return out


class overridden:
    """Sets attributes of `owner` for the length of a with block."""

    def __init__(self, owner, **values):
        self.assign = functools.partial(setattr, owner)
        self.values = values
        self.previous = zip(values, operator.attrgetter(*values)(owner))

    def apply(self, items):
        for name, value in items:
            self.assign(name, value)

    def __enter__(self):
        self.apply(self.values.items())

    def __exit__(self, *error):
        self.apply(self.previous)


def convolve(x, weight):
    geometry = Geometry(x, weight)
    geometry.stage_image(x, weight)
    geometry.stage_taps(x, weight)
    return geometry.multiply()


def self_test(device):
    """Small whole numbers are exact in TF32, so a direct convolution must agree to the bit."""
    x = (torch.arange(24.0, device=device) % 7).view(1, 2, 3, 4)
    weight = (torch.arange(36.0, device=device) % 5).view(2, 2, 3, 3)
    with overridden(torch.backends.cudnn, enabled=False, benchmark=False):
        direct = nn.functional.conv2d(x, weight, padding=1)
    if not torch.equal(convolve(x, weight), direct):
        print("conv3x3: the layout self-test disagrees with the direct convolution")


self_test("cuda" if torch.cuda.device_count() else "cpu")


class ModelNew(nn.Module):
    def forward(self, x, weight):
        return convolve(x.contiguous(), weight.contiguous())
