import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

dequant_source = """
#include <torch/extension.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_fp16.h>

constexpr int ROWS_PER_THREAD = 8;

// A thread keeps the scale and bias of four columns and applies them to eight rows.
__global__ void dequant_kernel(const int4* __restrict__ acc, const float* __restrict__ a_scale,
                               const float4* __restrict__ w_scale, const float4* __restrict__ bias,
                               uint2* __restrict__ out, int m, int n4) {
    const int col = blockIdx.x * blockDim.x + threadIdx.x;
    if (col >= n4) return;
    const int row0 = (gridDim.y - 1 - blockIdx.y) * ROWS_PER_THREAD;
    const float4 ws = w_scale[col], b = bias[col];

    int4 v[ROWS_PER_THREAD];
#pragma unroll
    for (int r = 0; r < ROWS_PER_THREAD; r++) v[r] = __ldcs(acc + (size_t)min(row0 + r, m - 1) * n4 + col);

#pragma unroll
    for (int r = 0; r < ROWS_PER_THREAD; r++) {
        if (row0 + r < m) {
            const float s = a_scale[row0 + r];
            __half2 lo = __floats2half2_rn(v[r].x * s * ws.x + b.x, v[r].y * s * ws.y + b.y);
            __half2 hi = __floats2half2_rn(v[r].z * s * ws.z + b.z, v[r].w * s * ws.w + b.w);
            out[(size_t)(row0 + r) * n4 + col] =
                make_uint2(*reinterpret_cast<unsigned*>(&lo), *reinterpret_cast<unsigned*>(&hi));
        }
    }
}

torch::Tensor dequant_cuda(torch::Tensor acc, torch::Tensor a_scale, torch::Tensor w_scale, torch::Tensor bias) {
    TORCH_CHECK(acc.scalar_type() == torch::kInt32 && acc.is_contiguous(), "acc must be contiguous int32");
    const int m = acc.size(0), n = acc.size(1);
    TORCH_CHECK(n % 4 == 0, "n must be a multiple of 4");
    auto out = torch::empty({m, n}, acc.options().dtype(torch::kFloat16));

    const dim3 grid((n / 4 + 127) / 128, (m + ROWS_PER_THREAD - 1) / ROWS_PER_THREAD);
    dequant_kernel<<<grid, 128, 0, c10::cuda::getCurrentCUDAStream()>>>(
        reinterpret_cast<const int4*>(acc.data_ptr()), a_scale.data_ptr<float>(),
        reinterpret_cast<const float4*>(w_scale.data_ptr()), reinterpret_cast<const float4*>(bias.data_ptr()),
        reinterpret_cast<uint2*>(out.data_ptr()), m, n / 4);

    cudaError_t err = cudaGetLastError();
    TORCH_CHECK(err == cudaSuccess, cudaGetErrorString(err));
    return out;
}
"""

dequant_cpp_source = """
torch::Tensor dequant_cuda(torch::Tensor acc, torch::Tensor a_scale, torch::Tensor w_scale, torch::Tensor bias);
"""

dequant = load_inline(
    name="int8_dequant",
    cpp_sources=dequant_cpp_source,
    cuda_sources=dequant_source,
    functions=["dequant_cuda"],
    verbose=True,
)


class ModelNew(nn.Module):
    def forward(self, a, w, a_scale, w_scale, bias):
        return dequant.dequant_cuda(torch._int_mm(a, w.t()), a_scale, w_scale, bias)
