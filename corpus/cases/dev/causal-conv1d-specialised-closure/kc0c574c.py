from functools import lru_cache

import torch
import triton
import triton.language as tl
from task import input_t, output_t


@triton.jit
def fir(signal, taps, offsets, result, channels, steps, TAPS: tl.constexpr, STRIP: tl.constexpr):
    track = tl.program_id(0)
    ch = track % channels
    origin = track.to(tl.int64) * steps
    t = tl.program_id(1) * STRIP + tl.arange(0, STRIP)
    y = tl.zeros([STRIP], tl.float32) + tl.load(offsets + ch)
    for lag in tl.static_range(TAPS):
        past = tl.load(signal + origin + t - lag, mask=(t >= lag) & (t < steps), other=0.0)
        y += past * tl.load(taps + ch * TAPS + (TAPS - 1 - lag))
    tl.store(result + origin + t, y, mask=t < steps)


@lru_cache(maxsize=32)
def specialise(batch, channels, steps, width):
    """One launcher per problem size, so that grid arithmetic is off the hot path."""
    strip = 1024
    launch = fir[(batch * channels, triton.cdiv(steps, strip))]
    built = []

    def call(x, weight, bias):
        y = torch.empty_like(x)
        binary = launch(x, weight, bias, y, channels, steps, width, strip)
        if not built:
            built.append(binary)
        return y

    call.binaries = built
    return call


def custom_kernel(data: input_t) -> output_t:
    x, weight, bias = data
    return specialise(*x.shape, weight.shape[1])(x, weight, bias)
