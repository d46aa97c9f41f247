import os

import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

os.environ.setdefault("MAX_JOBS", "4")

fused_block_source = """
#include <ATen/ATen.h>
#include <c10/cuda/CUDAStream.h>

__global__ void scale_relu_pool_kernel(const float* __restrict__ features, const float* __restrict__ scale,
                                       float* __restrict__ pooled, int64_t total, int filters, int h, int w) {
    const int64_t i = blockIdx.x * (int64_t)blockDim.x + threadIdx.x;
    if (i >= total) return;
    const int ow = w / 2, oh = h / 2;
    const int64_t plane = i / (ow * oh);
    const float* p = features + (plane * h + 2 * (i / ow % oh)) * w + 2 * (i % ow);
    const float s = scale[plane % filters];
    pooled[i] = fmaxf(fmaxf(fmaxf(p[0] * s, p[1] * s), fmaxf(p[w] * s, p[w + 1] * s)), 0.0f);
}

// Scale, ReLU and 2x2 max pooling. The scale may be negative, so it comes before the maximum.
static at::Tensor fused_tail(at::Tensor features, const at::Tensor& scale) {
    const int64_t filters = features.size(1), h = features.size(2), w = features.size(3);
    TORCH_CHECK(h >= 2 && w >= 2, "the image is smaller than the pooling window");
    at::Tensor pooled = at::empty({features.size(0), filters, h / 2, w / 2}, features.options());
    const int64_t total = pooled.numel();
    scale_relu_pool_kernel<<<(total + 255) / 256, 256, 0, c10::cuda::getCurrentCUDAStream()>>>(
        features.data_ptr<float>(), scale.data_ptr<float>(), pooled.data_ptr<float>(), total, filters, h, w);
    return pooled;
}

at::Tensor fused_block_cuda(at::Tensor x, at::Tensor weight, at::Tensor bias, at::Tensor scale) {
    TORCH_CHECK(x.is_cuda(), "x must be a CUDA tensor");
    TORCH_CHECK(x.dim() == 4 && x.scalar_type() == at::kFloat, "x must be float32 NCHW");
    const std::vector<int64_t> one = {1, 1};
    at::Tensor features = at::conv2d(x, weight, bias, at::IntArrayRef(one), at::IntArrayRef(one));
    return fused_tail(features.contiguous(), scale.contiguous());
}
"""

fused_block_cpp_source = (
    "at::Tensor fused_block_cuda(at::Tensor x, at::Tensor weight, at::Tensor bias, at::Tensor scale);"
)

# Compile the inline CUDA code
fused_block = load_inline(
    name="fused_block",
    cpp_sources=fused_block_cpp_source,
    cuda_sources=fused_block_source,
    functions=["fused_block_cuda"],
    extra_cuda_cflags=["-O3"],
    verbose=False,
)


class ModelNew(nn.Module):
    """
    Optimized model: convolution followed by a fused scale + ReLU + max pool operator.
    """

    def __init__(self, channels, filters):
        super(ModelNew, self).__init__()
        self.conv = nn.Conv2d(channels, filters, 3, padding=1)
        self.scale = nn.Parameter(torch.randn(filters))
        self.fused_block = fused_block

    def forward(self, x):
        return self.fused_block.fused_block_cuda(x, self.conv.weight, self.conv.bias, self.scale)
