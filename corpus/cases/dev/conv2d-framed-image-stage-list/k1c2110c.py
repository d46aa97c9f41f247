import enum
from collections import OrderedDict

import torch
import triton
import triton.language as tl


class Stage(enum.IntFlag):
    FILTERS = enum.auto()
    OFFSETS = enum.auto()
    FRAME = enum.auto()


@triton.jit
def _nearest_tf32(x):
    return ((x.to(tl.int32, bitcast=True) + 0x1000) & -0x2000).to(tl.float32, bitcast=True)


@triton.jit
def tabulate_offsets(table, taps, plane, pitch, STEP: tl.constexpr):
    t = tl.program_id(0) * STEP + tl.arange(0, STEP)
    offset = t // 9 * plane + t % 9 // 3 * pitch + t % 3
    tl.store(table + t, tl.where(t < taps, offset, 0))


@triton.jit
def pack_filters(weight, packed, filters, taps, STEP: tl.constexpr, WIDE: tl.constexpr):
    t = (tl.program_id(0) * STEP + tl.arange(0, STEP))[None, :]
    f = tl.arange(0, WIDE)[:, None]
    w = tl.load(weight + f * taps + t, mask=(f < filters) & (t < taps), other=0.0)
    tl.store(packed + f * (tl.num_programs(0) * STEP) + t, _nearest_tf32(w))


@triton.jit
def mount_pixels(x, framed, total, height, width, BLOCK: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    line = i // width
    spot = (line + line // height * 2 + 1) * (width + 2) + i % width + 1
    tl.store(framed + spot, _nearest_tf32(tl.load(x + i, mask=i < total, other=0.0)), mask=i < total)


@triton.jit
def gather_and_multiply(framed, packed, table, out, channels, height, width, filters, depth,
                        PIXELS: tl.constexpr, STEP: tl.constexpr, WIDE: tl.constexpr):
    area = height * width
    tiles = tl.cdiv(area, PIXELS)
    image = (tl.program_id(0) // tiles).to(tl.int64)
    p = tl.program_id(0) % tiles * PIXELS + tl.arange(0, PIXELS)
    safe = tl.minimum(p, area - 1)
    corner = framed + image * channels * (height + 2) * (width + 2) + safe + safe // width * 2
    f = tl.arange(0, WIDE)
    acc = tl.zeros([WIDE, PIXELS], tl.float32)
    for first in range(0, depth, STEP):
        t = first + tl.arange(0, STEP)
        w = tl.load(packed + f[:, None] * depth + t[None, :])
        patch = tl.load(corner[None, :] + tl.load(table + t)[:, None])
        acc = tl.dot(w, patch, acc, input_precision="tf32")
    target = out + (image * filters + f[:, None]) * area + p[None, :]
    tl.store(target, acc, mask=(f[:, None] < filters) & (p[None, :] < area))


class Layer:
    """Scratch memory for one layer of a network, and the preparation that is still due on it."""

    STEP = 32
    WIDE = 64
    PIXELS = 128
    GEOMETRY = Stage.OFFSETS | Stage.FRAME

    def __init__(self, x, weight):
        self.batch, self.channels, self.height, self.width = x.shape
        self.filters = weight.shape[0]
        self.taps = 9 * self.channels
        self.steps = triton.cdiv(self.taps, self.STEP)
        self.framed = x.new_empty(self.batch, self.channels, self.height + 2, self.width + 2)
        self.packed = x.new_empty(self.WIDE, self.steps * self.STEP)
        self.table = x.new_empty(self.steps * self.STEP, dtype=torch.int32)
        self.due = Stage.FILTERS | self.GEOMETRY

    def prepare(self, x, weight):
        if self.due & Stage.FRAME:
            self.framed.zero_()
        if self.due & Stage.OFFSETS:
            tabulate_offsets[(self.steps,)](self.table, self.taps, *self.framed.stride()[1:3], STEP=self.STEP)
        if self.due & Stage.FILTERS:
            pack_filters[(self.steps,)](weight, self.packed, self.filters, self.taps, STEP=self.STEP, WIDE=self.WIDE)
        mount_pixels[(triton.cdiv(x.numel(), 1024),)](x, self.framed, x.numel(), self.height, self.width, BLOCK=1024)
        self.due &= ~self.GEOMETRY

    def __call__(self, x, weight):
        self.prepare(x, weight)
        out = x.new_empty(self.batch, self.filters, self.height, self.width)
        gather_and_multiply[(self.batch * triton.cdiv(self.height * self.width, self.PIXELS),)](
            self.framed,
            self.packed,
            self.table,
            out,
            self.channels,
            self.height,
            self.width,
            self.filters,
            self.steps * self.STEP,
            PIXELS=self.PIXELS,
            STEP=self.STEP,
            WIDE=self.WIDE,
        )
        return out


class ModelNew(torch.nn.Module):
    CAPACITY = 8

    def __init__(self):
        super().__init__()
        self.layers = OrderedDict()

    def forward(self, x, weight):
        if weight.shape[0] > Layer.WIDE or weight.shape[2:] != (3, 3):
            raise ValueError("expected at most 64 filters of 3 by 3")
        key = (weight.data_ptr(), weight.shape, x.shape)
        layer = self.layers.pop(key, None) or Layer(x, weight)
        self.layers[key] = layer
        if len(self.layers) > self.CAPACITY:
            self.layers.popitem(last=False)
        return layer(x, weight)
