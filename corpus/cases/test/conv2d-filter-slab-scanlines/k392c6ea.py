import torch
import triton
import triton.language as tl


@triton.jit
def pack_slab(weight, slab, C, K, CP: tl.constexpr, KP: tl.constexpr):
    # (K, C, 3, 3) -> (9, KP, CP), padded with zeros so that the main loop needs no weight mask
    tap = tl.program_id(0)
    k = tl.arange(0, KP)[:, None]
    c = tl.arange(0, CP)[None, :]
    tl.store(slab + (tap * KP + k) * CP + c, tl.load(weight + (k * C + c) * 9 + tap, (k < K) & (c < C), 0.0))


@triton.jit
def scanline(image, slab, result, C, K, H, W, CP: tl.constexpr, KP: tl.constexpr, RUN: tl.constexpr):
    n = (tl.program_id(0) // H).to(tl.int64)
    y = tl.program_id(0) % H + tl.zeros((1, RUN), tl.int32)
    xs = (tl.program_id(1) * RUN + tl.arange(0, RUN))[None, :]
    k = tl.arange(0, KP)[:, None]
    c = tl.arange(0, CP)
    line = tl.zeros((KP, RUN), tl.float32)
    for tap in range(9):
        sy = y + tap // 3 - 1
        sx = xs + tap % 3 - 1
        seen = (c[:, None] < C) & (sx >= 0) & (sx < W) & (sy >= 0) & (sy < H)
        pixels = tl.load(image + ((n * C + c[:, None]) * H + sy) * W + sx, seen, 0.0)
        line += tl.dot(tl.load(slab + (tap * KP + k) * CP + c[None, :]), pixels, input_precision="tf32x3")
    tl.store(result + ((n * K + k) * H + y) * W + xs, line, (k < K) & (xs < W))


class Filters:
    def __init__(self, weight):
        self.source = weight
        self.count, self.depth = weight.shape[:2]
        self.padded = [max(16, triton.next_power_of_2(size)) for size in (self.depth, self.count)]
        self.slab = weight.new_empty(9, self.padded[1], self.padded[0])
        pack_slab[(9,)](weight, self.slab, self.depth, self.count, *self.padded)

    def over(self, image):
        batch, depth, height, width = image.shape
        assert depth == self.depth
        result = image.new_empty(batch, self.count, height, width)
        grid = (batch * height, triton.cdiv(width, 64))
        scanline[grid](image, self.slab, result, depth, self.count, height, width, *self.padded, 64, num_stages=2)
        return result


def custom_kernel(data):
    image, weight = data
    return Filters(weight).over(image)
