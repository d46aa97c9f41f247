import torch
import triton
import triton.language as tl
from task import input_t, output_t

PIXELS = 128


@triton.jit
def shifted_dots(img, taps, res, C, H, W, F, CP: tl.constexpr, FP: tl.constexpr, PIXELS: tl.constexpr):
    """A 3x3 convolution as nine (filters x channels) @ (channels x pixels) products."""
    strips = tl.cdiv(H * W, PIXELS)
    n = (tl.program_id(0) // strips).to(tl.int64)
    p = (tl.program_id(0) % strips) * PIXELS + tl.arange(0, PIXELS)
    ch = tl.arange(0, CP)
    fl = tl.arange(0, FP)
    acc = tl.zeros((FP, PIXELS), tl.float32)
    for tap in range(9):
        y = p // W + tap // 3 - 1
        x = p % W + tap % 3 - 1
        on_image = (y >= 0) & (y < H) & (x >= 0) & (x < W)
        patch = tl.load(
            img + (n * C + ch[:, None]) * H * W + (y * W + x)[None, :],
            mask=(ch[:, None] < C) & on_image[None, :],
            other=0.0,
        )
        w = tl.load(
            taps + (fl[:, None] * C + ch[None, :]) * 9 + tap,
            mask=(fl[:, None] < F) & (ch[None, :] < C),
            other=0.0,
        )
        acc = tl.dot(w, patch, acc)
    tl.store(res + (n * F + fl[:, None]) * H * W + p[None, :], acc, mask=(fl[:, None] < F) & (p[None, :] < H * W))


def padded(count):
    return max(16, triton.next_power_of_2(count))


def with_accessors(maps, fill):
    # The accessors close over `maps` and sit on a view, which avoids a reference cycle.
    handle = maps.view(maps.shape)

    def accessor(order):
        def method(*args, **kwargs):
            return maps.permute(order).contiguous(*args, **kwargs)

        return method

    fill()
    for name, order in (("nhwc", (0, 2, 3, 1)), ("chwn", (1, 2, 3, 0))):
        setattr(handle, name, accessor(order))
    return handle


def custom_kernel(data: input_t) -> output_t:
    x, weight = data
    N, C, H, W = x.shape
    F = weight.shape[0]
    maps = x.new_empty((N, F, H, W))

    def fill():
        shifted_dots[(N * triton.cdiv(H * W, PIXELS),)](
            x, weight, maps, C, H, W, F, CP=padded(C), FP=padded(F), PIXELS=PIXELS, num_stages=2
        )

    return with_accessors(maps, fill)
