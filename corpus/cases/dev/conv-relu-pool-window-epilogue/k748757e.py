import types

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.cpp_extension import load_inline

epilogue_source = """
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

// scale may be negative, so it is applied before the maximum is taken
__global__ void window_max_kernel(const float* __restrict__ maps, const float* __restrict__ bias,
                                  const float* __restrict__ scale, float* __restrict__ pooled,
                                  int64_t total, int filters, int height, int width) {
    const int64_t idx = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (idx >= total) return;
    const int pw = width / 2, ph = height / 2;
    const int64_t plane = idx / (pw * ph);
    const int cell = idx - plane * (pw * ph);
    const float b = bias[plane % filters], s = scale[plane % filters];
    const float* corner = maps + (plane * height + 2 * (cell / pw)) * width + 2 * (cell % pw);
    float best = 0.0f;
    for (int dy = 0; dy < 2; ++dy)
        for (int dx = 0; dx < 2; ++dx)
            best = fmaxf(best, (corner[dy * width + dx] + b) * s);
    pooled[idx] = best;
}

torch::Tensor window_max(torch::Tensor maps, torch::Tensor bias, torch::Tensor scale) {
    TORCH_CHECK(maps.is_cuda() && maps.is_contiguous(), "maps must be a contiguous CUDA tensor");
    auto pooled = torch::empty({maps.size(0), maps.size(1), maps.size(2) / 2, maps.size(3) / 2}, maps.options());
    const int64_t total = pooled.numel();
    window_max_kernel<<<(total + 255) / 256, 256, 0, c10::cuda::getCurrentCUDAStream()>>>(
        maps.data_ptr<float>(), bias.data_ptr<float>(), scale.data_ptr<float>(), pooled.data_ptr<float>(),
        total, maps.size(1), maps.size(2), maps.size(3));
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return pooled;
}
"""

fused = load_inline(
    name="window_max_epilogue",
    cpp_sources="torch::Tensor window_max(torch::Tensor maps, torch::Tensor bias, torch::Tensor scale);",
    cuda_sources=epilogue_source,
    functions=["window_max"],
)


def _without_bias(layer, x):
    return F.conv2d(x, layer.weight, None, layer.stride, layer.padding)


def _precise(layer, x):
    wide = F.conv2d(x.double(), layer.weight.double(), layer.bias.double(), layer.stride, layer.padding)
    return wide.to(x.dtype)


class ModelNew(nn.Module):
    def __init__(self, channels, filters):
        super().__init__()
        self.conv = nn.Conv2d(channels, filters, 3, padding=1)
        self.scale = nn.Parameter(torch.randn(filters))
        # The bias moves into the epilogue; the unfused form stays available for debugging.
        self.conv.unfused = types.MethodType(_precise, self.conv)
        self.conv.forward = types.MethodType(_without_bias, self.conv)

    def forward(self, x):
        return fused.window_max(self.conv(x).contiguous(), self.conv.bias, self.scale)
