import torch
import torch.nn as nn
import triton
import triton.language as tl

PIXELS = 64


@triton.jit
def pack_taps(w, packed, filters, channels, F: tl.constexpr, C: tl.constexpr):
    """(filter, channel, tap) -> (tap, channel, filter), zero padded."""
    tap = tl.program_id(0)
    c = tl.arange(0, C)[:, None]
    f = tl.arange(0, F)[None, :]
    values = tl.load(w + (f * channels + c) * 9 + tap, mask=(c < channels) & (f < filters), other=0.0)
    tl.store(packed + (tap * C + c) * F + f, values)


@triton.jit
def conv3x3_taps(x, w, y, channels, filters, height, width,
                 P: tl.constexpr, C: tl.constexpr, F: tl.constexpr):
    """Nine small GEMMs, one for each tap, over a strip of P pixels."""
    area = height * width
    strips = tl.cdiv(area, P)
    image = (tl.program_id(0) // strips).to(tl.int64)
    pixel = (tl.program_id(0) % strips) * P + tl.arange(0, P)
    row = pixel // width
    col = pixel % width
    c = tl.arange(0, C)
    f = tl.arange(0, F)
    planes = x + (image * channels + c[:, None]) * area
    tap_weights = w + (f[:, None] * channels + c[None, :]) * 9
    has_weight = (f[:, None] < filters) & (c[None, :] < channels)

    acc = tl.zeros((F, P), tl.float32)
    for tap in range(9):
        r = row + tap // 3 - 1
        s = col + tap % 3 - 1
        inside = (r >= 0) & (r < height) & (s >= 0) & (s < width)
        patch = tl.load(planes + (r * width + s)[None, :], mask=inside[None, :] & (c[:, None] < channels), other=0.0)
        acc = tl.dot(tl.load(tap_weights + tap, mask=has_weight, other=0.0), patch, acc)

    target = y + (image * filters + f[:, None]) * area + pixel[None, :]
    tl.store(target, acc, mask=(f[:, None] < filters) & (pixel[None, :] < area))


def padded(size):
    return max(16, triton.next_power_of_2(size))


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.prepared = set()

    def forward(self, x, weight):
        batch, channels, height, width = x.shape
        filters = weight.shape[0]
        y = x.new_empty(batch, filters, height, width)
        grid = (batch * triton.cdiv(height * width, PIXELS),)
        args = (x, weight, y, channels, filters, height, width)
        meta = dict(P=PIXELS, C=padded(channels), F=padded(filters), num_stages=2)

        # Compile ahead of the first launch of each geometry.
        if args[3:] not in self.prepared:
            conv3x3_taps.warmup(*args, grid=grid, **meta)
            self.prepared.add(args[3:])

        conv3x3_taps[grid](*args, **meta)
        return y
