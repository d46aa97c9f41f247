import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

dequant_source = """
#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAException.h>
#include <cuda_fp16.h>

constexpr int ROWS = 8;

// A thread owns 4 columns of 8 rows, so the column scales and biases are loaded once
// and eight 16-byte loads are in flight.
__global__ void __launch_bounds__(256) dequant_kernel(
    const int4* __restrict__ product,
    const float* __restrict__ a_scale,
    const float4* __restrict__ w_scale,
    const float4* __restrict__ bias,
    uint2* __restrict__ out,
    int m,
    int quads) {

    const int col = blockIdx.x * blockDim.x + threadIdx.x;
    if (col >= quads) return;
    const int row0 = blockIdx.y * ROWS;

    int4 acc[ROWS];
    #pragma unroll
    for (int r = 0; r < ROWS; ++r) {
        if (row0 + r < m) acc[r] = __ldcs(product + (size_t)(row0 + r) * quads + col);
    }
    const float4 ws = w_scale[col];
    const float4 b = bias[col];

    #pragma unroll
    for (int r = 0; r < ROWS; ++r) {
        if (row0 + r < m) {
            const float s = a_scale[row0 + r];
            __half2 first = __floats2half2_rn(acc[r].x * s * ws.x + b.x, acc[r].y * s * ws.y + b.y);
            __half2 second = __floats2half2_rn(acc[r].z * s * ws.z + b.z, acc[r].w * s * ws.w + b.w);
            uint2 packed;
            packed.x = reinterpret_cast<unsigned&>(first);
            packed.y = reinterpret_cast<unsigned&>(second);
            out[(size_t)(row0 + r) * quads + col] = packed;
        }
    }
}

torch::Tensor quantized_linear_cuda(torch::Tensor a, torch::Tensor w, torch::Tensor a_scale,
                                    torch::Tensor w_scale, torch::Tensor bias) {
    TORCH_CHECK(a.is_cuda() && w.is_cuda(), "a and w must be CUDA tensors");
    TORCH_CHECK(a.scalar_type() == torch::kInt8 && w.scalar_type() == torch::kInt8, "a and w must be int8");
    TORCH_CHECK(a.size(1) == w.size(1), "inner dimensions differ");
    const int m = a.size(0);
    const int n = w.size(0);
    TORCH_CHECK(n % 4 == 0, "n must be a multiple of 4");

    // int8 tensor-core GEMM through cuBLASLt
    auto product = at::_int_mm(a, w.t()).contiguous();
    auto out = torch::empty({m, n}, a.options().dtype(torch::kHalf));

    const int quads = n / 4;
    const dim3 grid((quads + 255) / 256, (m + ROWS - 1) / ROWS);
    dequant_kernel<<<grid, 256, 0, at::cuda::getCurrentCUDAStream()>>>(
        reinterpret_cast<const int4*>(product.data_ptr<int>()),
        a_scale.data_ptr<float>(),
        reinterpret_cast<const float4*>(w_scale.data_ptr<float>()),
        reinterpret_cast<const float4*>(bias.data_ptr<float>()),
        reinterpret_cast<uint2*>(out.data_ptr<at::Half>()),
        m,
        quads);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}
"""

dequant_cpp_source = """
torch::Tensor quantized_linear_cuda(torch::Tensor a, torch::Tensor w, torch::Tensor a_scale,
                                    torch::Tensor w_scale, torch::Tensor bias);
"""

quantized_linear = load_inline(
    name="quantized_linear_dequant",
    cpp_sources=dequant_cpp_source,
    cuda_sources=dequant_source,
    functions=["quantized_linear_cuda"],
    verbose=False,
)


class ModelNew(nn.Module):
    """The cast, both scales, the bias and the cast to half are one pass over the int32 product."""

    def __init__(self):
        super(ModelNew, self).__init__()
        self.quantized_linear = quantized_linear

    def forward(self, a, w, a_scale, w_scale, bias):
        return self.quantized_linear.quantized_linear_cuda(a, w, a_scale, w_scale, bias)
