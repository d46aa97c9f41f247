import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.cpp_extension import load_inline

cuda_source = """
#include <cuda_runtime.h>
#include <cstdint>

// Folds the per-filter scale into the bias: one thread for each filter
__global__ void prepare_kernel(const float* bias, const float* scale, float2* affine) {
    affine[threadIdx.x] = make_float2(scale[threadIdx.x], bias[threadIdx.x] * scale[threadIdx.x]);
}

__global__ void pool_kernel(const float* in, const float2* affine, float* out, int filters, int h, int w) {
    const float2 f = affine[blockIdx.x % filters];
    const int across = w / 2, cells = across * (h / 2);
    for (int i = threadIdx.x; i < cells; i += blockDim.x) {
        const float* corner = in + ((int64_t)blockIdx.x * h + i / across * 2) * w + i % across * 2;
        float best = 0.0f;
        for (int j = 0; j < 4; ++j) best = fmaxf(best, fmaf(corner[j / 2 * w + j % 2], f.x, f.y));
        out[(int64_t)blockIdx.x * cells + i] = best;
    }
}

int finish(int64_t in, int64_t bias, int64_t scale, int64_t affine, int64_t out, int n, int filters, int h, int w, int64_t stream) {
    prepare_kernel<<<1, filters, 0, (cudaStream_t)stream>>>((const float*)bias, (const float*)scale, (float2*)affine);
    pool_kernel<<<n * filters, 256, 0, (cudaStream_t)stream>>>((const float*)in, (const float2*)affine, (float*)out, filters, h, w);
    return cudaGetLastError();
}
"""

cpp_source = """
#include <pybind11/pybind11.h>
int finish(int64_t, int64_t, int64_t, int64_t, int64_t, int, int, int, int, int64_t);
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("finish", &finish); }
"""

custom_ops = load_inline(
    name="conv_block_ops", cpp_sources=cpp_source, cuda_sources=cuda_source, no_implicit_headers=True
)


def checked(status):
    if status:
        raise RuntimeError(f"CUDA error {status}")


class ModelNew(nn.Module):
    """Conv2d + scale + ReLU + MaxPool, accelerated with a custom CUDA extension."""

    def __init__(self, channels, filters):
        super().__init__()
        self.conv = nn.Conv2d(channels, filters, kernel_size=3, padding=1)
        self.scale = nn.Parameter(torch.randn(filters))

    def forward(self, x):
        stream = torch.cuda.current_stream().cuda_stream
        # cuDNN picks the best convolution algorithm
        y = F.conv2d(x, self.conv.weight, None, padding=1).contiguous()
        n, filters, h, w = y.shape
        affine, out = y.new_empty(filters, 2), y.new_empty(n, filters, h // 2, w // 2)
        pointers = [t.data_ptr() for t in (y, self.conv.bias, self.scale, affine, out)]
        checked(custom_ops.finish(*pointers, n, filters, h, w, stream))
        return out
