import torch
import torch.nn as nn
import torch.nn.functional as F
import triton
import triton.language as tl

KERNEL_DTYPES = {tl.float32, tl.float16, tl.bfloat16}
STEPS = 512


@triton.jit
def window_dot_kernel(x_ptr, w_ptr, b_ptr, y_ptr, channels, length, width, STEPS: tl.constexpr):
    signal = tl.program_id(0)
    channel = signal % channels
    origin = signal.to(tl.int64) * length
    now = tl.program_id(1) * STEPS + tl.arange(0, STEPS)

    # A (4, STEPS) window of the past; narrower filters leave their last taps at zero.
    tap = tl.arange(0, 4)[:, None]
    then = now[None, :] + tap - (width - 1)
    window = tl.load(x_ptr + origin + then, mask=(tap < width) & (then >= 0) & (then < length), other=0.0)
    taps = tl.load(w_ptr + channel * width + tap, mask=tap < width, other=0.0)

    y = tl.sum(window.to(tl.float32) * taps.to(tl.float32), axis=0) + tl.load(b_ptr + channel)
    tl.store(y_ptr + origin + now, y, mask=now < length)


def can_use_kernel(x, weight, bias):
    tensors = (x, weight, bias)
    return weight.shape[1] <= 4 and all(t.dtype in KERNEL_DTYPES for t in tensors)


class ModelNew(nn.Module):
    def forward(self, x, weight, bias):
        batch, channels, length = x.shape
        width = weight.shape[1]
        if can_use_kernel(x, weight, bias):
            y = torch.empty_like(x)
            grid = (batch * channels, triton.cdiv(length, STEPS))
            window_dot_kernel[grid](x, weight, bias, y, channels, length, width, STEPS=STEPS)
            return y
        # Double precision and wide filters
        return F.conv1d(F.pad(x, (width - 1, 0)), weight.unsqueeze(1), bias, groups=channels)
