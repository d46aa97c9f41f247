import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

cuda_src = r"""
#include <c10/cuda/CUDAStream.h>

constexpr int kThreads = 256;
constexpr int kStrip = 4;

__device__ inline float swish(float v) { return v / (1.0f + expf(-v)); }

__global__ void swish_kernel(const float* in, float* out, long n) {
    long i = (long)blockIdx.x * kThreads + threadIdx.x;
    if (i < n) out[i] = swish(in[i]);
}

// Each thread owns kStrip elements, a block's width apart, so every access is coalesced.
__global__ void swish_mul_kernel(const float* gate, const float* up, float* out, long n) {
    long i = (long)blockIdx.x * kThreads * kStrip + threadIdx.x;
#pragma unroll
    for (int s = 0; s < kStrip; ++s, i += kThreads)
        if (i < n) out[i] = swish(gate[i]) * up[i];
}

torch::Tensor swish_mul(torch::Tensor gate, torch::Tensor up) {
    auto out = torch::empty_like(gate);
    const long n = gate.numel();
    const int blocks = (n + kThreads * kStrip - 1) / (kThreads * kStrip);
    swish_mul_kernel<<<blocks, kThreads, 0, c10::cuda::getCurrentCUDAStream()>>>(
        gate.data_ptr<float>(), up.data_ptr<float>(), out.data_ptr<float>(), n);
    return out;
}
"""

gated_ops = load_inline(
    name="gated_ops",
    cpp_sources="torch::Tensor swish_mul(torch::Tensor gate, torch::Tensor up);",
    cuda_sources=cuda_src,
    functions=["swish_mul"],
)


class ModelNew(nn.Module):
    """
    Optimized SwiGLU: the activation is applied to the gate and multiplied into the up projection.
    """

    def __init__(self) -> None:
        super().__init__()
        self.gated_ops = gated_ops

    def forward(self, gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
        assert gate.shape == up.shape
        return self.gated_ops.swish_mul(gate.contiguous(), up.contiguous())
