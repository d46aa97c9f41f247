import functools

import torch
import triton
import triton.language as tl


@triton.jit
def lagged_sum(signal, taps, bias, out, channels, length, width, LAGS: tl.constexpr, RUN: tl.constexpr):
    line = tl.program_id(0)
    channel = line % channels
    t = tl.program_id(1) * RUN + tl.arange(0, RUN)
    here = line.to(tl.int64) * length + t
    y = tl.zeros([RUN], tl.float32) + tl.load(bias + channel)
    for lag in tl.static_range(LAGS):
        tap = tl.load(taps + channel * width + width - 1 - lag)
        y += tap * tl.load(signal + here - lag, mask=(t >= lag) & (t < length), other=0.0)
    tl.store(out + here, y, mask=t < length)


def post_process(owner, name):
    """Decorator: pass whatever owner.name returns through the decorated function."""

    def install(finish):
        inner = getattr(owner, name)
        setattr(owner, name, functools.wraps(inner)(lambda *a, **k: finish(inner(*a, **k))))
        return finish

    return install


class Feed:
    @staticmethod
    def get_inputs(data):
        return list(data)


@post_process(Feed, Feed.get_inputs.__name__)
def canonical(operands):
    x, weight, bias = (t.contiguous() for t in operands)
    weight = weight.reshape(x.shape[1], -1)
    return [x, weight, bias]


def custom_kernel(data):
    x, weight, bias = Feed.get_inputs(data)
    batch, channels, length = x.shape
    width = weight.shape[1]
    out = torch.empty_like(x)
    # One program for each run of 1024 steps of one channel.
    grid = (batch * channels, triton.cdiv(length, 1024))
    lagged_sum[grid](x, weight, bias, out, channels, length, width, LAGS=width, RUN=1024)
    return out
