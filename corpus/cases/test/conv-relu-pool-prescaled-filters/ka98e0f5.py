import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.cpp_extension import load_inline

source = """
#include <cuda_runtime.h>
#include <cstdint>

// Stage the scaled filters in a dense buffer ahead of the convolution
__global__ void prepare_kernel(const float* src, const float* scale, float* dst, int taps) {
    for (int t = threadIdx.x; t < taps; t += blockDim.x) {
        dst[blockIdx.x * taps + t] = src[blockIdx.x * taps + t] * scale[blockIdx.x];
    }
}

__global__ void pool_kernel(const float* y, const float* bias, const float* scale, float* out, int C, int H, int W) {
    const int OW = W / 2, cells = (H / 2) * OW;
    const float shift = bias[blockIdx.x % C] * scale[blockIdx.x % C];
    for (int idx = threadIdx.x; idx < cells; idx += blockDim.x) {
        const float* p = y + ((int64_t)blockIdx.x * H + idx / OW * 2) * W + idx % OW * 2;
        const float top = fmaxf(fmaxf(p[0], p[1]), fmaxf(p[W], p[W + 1]));
        out[(int64_t)blockIdx.x * cells + idx] = fmaxf(top + shift, 0.0f);
    }
}

void prepare_cuda(int64_t src, int64_t scale, int64_t dst, int filters, int taps, int64_t stream) {
    prepare_kernel<<<filters, 128, 0, (cudaStream_t)stream>>>((const float*)src, (const float*)scale, (float*)dst, taps);
}

void pool_cuda(int64_t y, int64_t bias, int64_t scale, int64_t out, int N, int C, int H, int W, int64_t stream) {
    pool_kernel<<<N * C, 256, 0, (cudaStream_t)stream>>>(
        (const float*)y, (const float*)bias, (const float*)scale, (float*)out, C, H, W);
}
"""

cpp_source = """
#include <pybind11/pybind11.h>
#include <cstdint>
void prepare_cuda(int64_t src, int64_t scale, int64_t dst, int filters, int taps, int64_t stream);
void pool_cuda(int64_t y, int64_t bias, int64_t scale, int64_t out, int N, int C, int H, int W, int64_t stream);
"""

conv_ops = load_inline(
    name="conv_ops",
    cpp_sources=cpp_source,
    cuda_sources=source,
    functions=["prepare_cuda", "pool_cuda"],
    no_implicit_headers=True,
    with_pytorch_error_handling=False,
)


class ModelNew(nn.Module):
    """
    Convolution, per-filter scale, ReLU and max pooling, using custom CUDA operators.
    """

    def __init__(self, channels, filters):
        super(ModelNew, self).__init__()
        self.conv = nn.Conv2d(channels, filters, kernel_size=3, padding=1)
        self.scale = nn.Parameter(torch.randn(filters))
        self.ops = conv_ops

    def forward(self, x):
        stream = torch.cuda.current_stream().cuda_stream
        weight, scale = self.conv.weight, self.scale.data_ptr()
        staged = torch.empty_like(weight)
        self.ops.prepare_cuda(weight.data_ptr(), scale, staged.data_ptr(), len(weight), weight[0].numel(), stream)
        y = F.conv2d(x, staged, None, padding=1).contiguous()
        n, c, h, w = y.shape
        out = y.new_empty(n, c, h // 2, w // 2)
        self.ops.pool_cuda(y.data_ptr(), self.conv.bias.data_ptr(), scale, out.data_ptr(), n, c, h, w, stream)
        return out
