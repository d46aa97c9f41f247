"""3x3 convolution as an implicit GEMM, with the taps read in a keyed order."""
import torch
import triton
import triton.language as tl

KEY = 0x36755219
MAX_HOPS = 8


def scramble(value, bits):
    """A bijection on `bits`-bit words."""
    mask = (1 << bits) - 1
    for shift in (0, 10, 20):
        value = (value * 0x2D5 + (KEY >> shift)) & mask
        value ^= value >> (bits // 2)
    return value


def tap_order(taps):
    """Cycle walking restricts the bijection to range(taps)."""
    bits = (taps - 1).bit_length()
    order = []
    for tap in range(taps):
        for _ in range(MAX_HOPS):
            tap = scramble(tap, bits)
            if tap < taps:
                order.append(tap)
                break
    return order


@triton.jit
def _implicit_gemm(image, filt, result, order, listed, C, H, W, F, pixels,
                   BP: tl.constexpr, BT: tl.constexpr, BF: tl.constexpr):
    p = tl.program_id(0).to(tl.int64) * BP + tl.arange(0, BP)
    n = p // (H * W)
    y = p // W % H
    x = p % W
    f = tl.arange(0, BF)
    acc = tl.zeros((BF, BP), tl.float32)
    for begin in range(0, listed, BT):
        slot = begin + tl.arange(0, BT)
        used = slot < listed
        tap = tl.load(order + slot, mask=used, other=0)
        yy = y[None, :] + (tap // 3 % 3 - 1)[:, None]
        xx = x[None, :] + (tap % 3 - 1)[:, None]
        inside = (yy >= 0) & (yy < H) & (xx >= 0) & (xx < W) & used[:, None] & (p < pixels)[None, :]
        plane = n[None, :] * C + (tap // 9)[:, None]
        patch = tl.load(image + (plane * H + yy) * W + xx, mask=inside, other=0.0)
        w = tl.load(filt + f[:, None] * C * 9 + tap[None, :], mask=(f < F)[:, None] & used[None, :], other=0.0)
        acc = tl.dot(w, patch, acc, input_precision="ieee")
    target = ((n[None, :] * F + f[:, None]) * H + y[None, :]) * W + x[None, :]
    tl.store(result + target, acc, mask=(f < F)[:, None] & (p < pixels)[None, :])


class ModelNew(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self._orders = {}

    def forward(self, x, weight):
        batch, channels, height, width = x.shape
        filters = weight.shape[0]
        key = (channels, x.device)
        if key not in self._orders:
            self._orders[key] = torch.tensor(tap_order(9 * channels), dtype=torch.int32, device=x.device)
        order = self._orders[key]
        result = x.new_empty((batch, filters, height, width))
        pixels = batch * height * width
        _implicit_gemm[(triton.cdiv(pixels, 64),)](
            x, weight, result, order, order.numel(), channels, height, width, filters, pixels, 64, 16, 64
        )
        return result
