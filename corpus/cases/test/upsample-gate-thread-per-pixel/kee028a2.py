import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.cpp_extension import load_inline

DECLARATION = "void finish(at::Tensor y, at::Tensor skip, at::Tensor bias, at::Tensor w, at::Tensor b, at::Tensor gate, double eps)"
SOURCE = r"""
#include <c10/cuda/CUDAStream.h>
#include <c10/cuda/CUDAException.h>
using In = const float* __restrict__;
__global__ void __launch_bounds__(128) norm_gate(float* __restrict__ y, In skip, In bias, In w, In b, In gate, int area, float eps) {
    const int pixel = blockIdx.x * 128 + threadIdx.x;
    if (pixel >= area) return;
    const size_t at = (size_t)blockIdx.y * CHANNELS * area + pixel;
    float v[CHANNELS], s[CHANNELS], mean = 0.f, var = 0.f;
    #pragma unroll
    for (int c = 0; c < CHANNELS; ++c) { v[c] = y[at + c * area] + bias[c]; s[c] = skip[at + c * area]; mean += v[c]; }
    #pragma unroll
    for (int c = 0; c < CHANNELS; ++c) { v[c] -= mean / CHANNELS; var += v[c] * v[c]; }
    const float inverse = rsqrtf(var / CHANNELS + eps);
    #pragma unroll
    for (int c = 0; c < CHANNELS; ++c) {
        const float h = v[c] * inverse * w[c] + b[c];
        y[at + c * area] = 0.5f * h * (1.f + erff(h * 0.70710678f)) + s[c] / (1.f + __expf(-h - gate[c]));
    }
}
""" + DECLARATION + r""" {
    const int area = y.size(2) * y.size(3);
    norm_gate<<<dim3((area + 127) / 128, y.size(0)), 128, 0, c10::cuda::getCurrentCUDAStream()>>>(
        y.data_ptr<float>(), skip.data_ptr<float>(), bias.data_ptr<float>(), w.data_ptr<float>(),
        b.data_ptr<float>(), gate.data_ptr<float>(), area, (float)eps);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
}
"""


class ModelNew(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.up = nn.ConvTranspose2d(in_channels, out_channels, 4, stride=2, padding=1)
        self.norm = nn.LayerNorm(out_channels)
        self.gate_bias = nn.Parameter(torch.randn(out_channels, 1, 1))
        self.finish = load_inline(
            f"upsample_gate_thread_per_pixel_{out_channels}", DECLARATION + ";", f"#define CHANNELS {out_channels}\n" + SOURCE,
            functions=["finish"], extra_cuda_cflags=["-O3", "--use_fast_math"],
        ).finish

    @torch.no_grad()
    def forward(self, x, skip):
        y = F.conv_transpose2d(x, self.up.weight, None, stride=2, padding=1).contiguous()
        self.finish(y, skip.contiguous(), self.up.bias, self.norm.weight, self.norm.bias, self.gate_bias, self.norm.eps)
        return y
