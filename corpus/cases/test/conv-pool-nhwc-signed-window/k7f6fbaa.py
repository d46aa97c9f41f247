"""cuDNN does the convolution in NHWC; one kernel adds the bias, scales, rectifies, pools and transposes."""
import copy
import functools

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.cpp_extension import load_inline

EPILOGUE = r"""
#include <cuda_runtime.h>
#include <cstdint>

constexpr int SIDE = 32;

// A block takes 32 pooled pixels by 32 filters: read along filters, written along pixels.
__global__ void __launch_bounds__(256)
pool_and_turn(const float* __restrict__ conv, const float* __restrict__ bias, const float* __restrict__ scale,
              float* __restrict__ out, int filters, int height, int width, int strips) {
    __shared__ float turn[SIDE][SIDE + 1];
    const int pooled_w = width / 2, pixels = (height / 2) * pooled_w;
    const int64_t image = blockIdx.x / strips;
    const int pixel0 = blockIdx.x % strips * SIDE, filter0 = blockIdx.y * SIDE;
    const int fast = threadIdx.x % SIDE, slow = threadIdx.x / SIDE;

    if (const int f = filter0 + fast; f < filters) {
        const float gain = scale[f], shift = bias[f];
        // A negative scale turns the window's least value into its greatest.
        const float sign = copysignf(1.f, gain);
        for (int p = slow; p < SIDE && pixel0 + p < pixels; p += 8) {
            const int y = (pixel0 + p) / pooled_w * 2, x = (pixel0 + p) % pooled_w * 2;
            const float* upper = conv + ((image * height + y) * width + x) * filters + f;
            const float* lower = upper + static_cast<int64_t>(width) * filters;
            const float best = fmaxf(fmaxf(sign * upper[0], sign * upper[filters]),
                                     fmaxf(sign * lower[0], sign * lower[filters]));
            turn[p][fast] = fmaxf((sign * best + shift) * gain, 0.f);
        }
    }
    __syncthreads();
    if (pixel0 + fast >= pixels) return;
    for (int f = slow; f < SIDE && filter0 + f < filters; f += 8)
        out[(image * filters + filter0 + f) * pixels + pixel0 + fast] = turn[fast][f];
}

int finish(int64_t conv, int64_t bias, int64_t scale, int64_t out,
           int batch, int filters, int height, int width, int64_t stream) {
    const int strips = ((height / 2) * (width / 2) + SIDE - 1) / SIDE;
    const dim3 grid(batch * strips, (filters + SIDE - 1) / SIDE);
    pool_and_turn<<<grid, 256, 0, reinterpret_cast<cudaStream_t>(stream)>>>(
        reinterpret_cast<const float*>(conv), reinterpret_cast<const float*>(bias),
        reinterpret_cast<const float*>(scale), reinterpret_cast<float*>(out), filters, height, width, strips);
    return cudaGetLastError();
}
"""

PROTOTYPE = """
#include <pybind11/pybind11.h>
int finish(int64_t conv, int64_t bias, int64_t scale, int64_t out,
           int batch, int filters, int height, int width, int64_t stream);
"""

NHWC = torch.channels_last


@functools.cache
def epilogue():
    return load_inline(
        "signed_window_pool",
        cpp_sources=PROTOTYPE,
        cuda_sources=EPILOGUE,
        functions=["finish"],
        no_implicit_headers=True,
        with_pytorch_error_handling=False,
    )


class NhwcConvolution:
    """Convolves in NHWC. Other layouts are staged a slab at a time, which bounds the extra memory."""

    def __init__(self, padding, slab=1):
        self.padding = padding
        self.slab = slab

    def __call__(self, x, weight, bias):
        if x.is_contiguous(memory_format=NHWC):
            return F.conv2d(x, weight, bias, padding=self.padding)
        slabs = (part.contiguous(memory_format=NHWC) for part in x.split(self.slab))
        return torch.cat([self(part, weight, bias) for part in slabs]).contiguous()


def variant(original, **overrides):
    """A copy of `original` with some attributes replaced."""
    derived = copy.copy(original)
    for name, value in overrides.items():
        setattr(derived, name, value)
    return derived


def nhwc_layer(kind, *sizes, padding):
    adapt = functools.partial(variant, _conv_forward=NhwcConvolution(padding))
    return adapt(kind)(*sizes, padding=padding)


class ModelNew(nn.Module):
    def __init__(self, channels, filters):
        super().__init__()
        self.conv = nhwc_layer(nn.Conv2d, channels, filters, 3, padding=1)
        self.scale = nn.Parameter(torch.randn(filters))
        self.native = epilogue()
        self.packed = None

    def filter_bank(self):
        weight = self.conv.weight
        if self.packed is None or self.packed.device != weight.device:
            self.packed = weight.detach().contiguous(memory_format=NHWC)
        return self.packed

    def forward(self, x):
        batch, _, height, width = x.shape
        if min(height, width) < 2:
            raise ValueError("the image must be at least 2 by 2")
        filters = self.conv.out_channels
        out = x.new_empty(batch, filters, height // 2, width // 2)
        if batch == 0:
            return out
        raw = self.conv._conv_forward(x.contiguous(memory_format=NHWC), self.filter_bank(), None)
        raw = raw.contiguous(memory_format=NHWC)
        code = self.native.finish(
            raw.data_ptr(), self.conv.bias.data_ptr(), self.scale.data_ptr(), out.data_ptr(),
            batch, filters, height, width, torch.cuda.current_stream().cuda_stream,
        )
        if code:
            raise RuntimeError(f"pool_and_turn returned CUDA error {code}")
        return out
