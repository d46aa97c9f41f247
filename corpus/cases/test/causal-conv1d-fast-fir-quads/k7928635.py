"""Depthwise causal convolution by fast FIR algorithms: four outputs from fewer than 4 * width products.

A product is (signed sum of taps) * (signed sum of samples), added with signs to some of the outputs.
The sums cancel, so they are kept in double precision.
"""
import torch
import triton
import triton.language as tl

# One word for each product, in two-bit signed digits: taps from bit 0, outputs from 8, samples from 16.
PRODUCTS = {
    2: (0x0140CC0C, 0x03D40C0C, 0x00F50101, 0x00F01103, 0x00C40D07, 0x00C0DD0D),
    3: (0x03C0CC04, 0x00C0DD1D, 0x0C40D010, 0x00C40D07, 0x00501111, 0x05F01010, 0x017C0C04),
    4: (0x0C40D0D0, 0x00C0DDDD, 0x00501111, 0x005F0103, 0x03C0CC44, 0x3D40C040, 0x05F01010, 0x017C0C04, 0x004C0D0D),
}
QUADS = 128

_on_device = {}


@triton.jit
def digit(word, position):
    d = (word >> (2 * position)) & 3
    return ((d ^ 2) - 2).to(tl.float64)


@triton.jit
def fir_quads(x, weight, bias, y, products, channels, length, WIDTH: tl.constexpr, COUNT: tl.constexpr,
              QUADS: tl.constexpr):
    blocks = tl.cdiv(length, 4 * QUADS)
    line = (tl.program_id(0) // blocks).to(tl.int64)
    channel = line % channels
    t0 = (tl.program_id(0) % blocks * QUADS + tl.arange(0, QUADS)) * 4
    four = tl.arange(0, 4)
    eight = tl.arange(0, 8)

    taps = tl.load(weight + channel * WIDTH + four, mask=four < WIDTH, other=0.0).to(tl.float64)
    t = t0[:, None] - (WIDTH - 1) + eight[None, :]
    wanted = (t >= 0) & (t < length) & (eight < WIDTH + 3)[None, :]
    window = tl.load(x + line * length + t, mask=wanted, other=0.0).to(tl.float64)

    quad = tl.zeros((QUADS, 4), tl.float64)
    for p in tl.static_range(COUNT):
        word = tl.load(products + p)
        tap_sum = tl.sum(taps * digit(word, four), axis=0)
        sample_sum = tl.sum(window * digit(word, 8 + eight)[None, :], axis=1)
        quad += (tap_sum * sample_sum)[:, None] * digit(word, 4 + four)[None, :]

    quad += tl.load(bias + channel).to(tl.float64)
    to = t0[:, None] + four[None, :]
    tl.store(y + line * length + to, quad.to(tl.float32), mask=to < length)


def product_words(width, device):
    if (width, device) not in _on_device:
        _on_device[width, device] = torch.tensor(PRODUCTS[width], dtype=torch.int32, device=device)
    return _on_device[width, device]


def run(x, weight, bias, out):
    batch, channels, length = x.shape
    width = weight.shape[1]
    words = product_words(width, x.device)
    grid = (batch * channels * triton.cdiv(length, 4 * QUADS),)
    fir_quads[grid](x, weight, bias, out, words, channels, length, width, len(PRODUCTS[width]), QUADS)
    return out
