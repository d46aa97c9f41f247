import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

# The transposed convolution stays in cuDNN (without its bias). Everything after it is one kernel:
# bias + LayerNorm over channels + GELU + sigmoid gate, directly on NCHW, so both permutes disappear.
norm_gate_source = """
#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAException.h>
#include <cuda_runtime.h>

__device__ __forceinline__ float gelu_plus_gate(float h, float skip, float gate_bias) {
    float gelu = 0.5f * h * (1.0f + erff(h * 0.70710678f));
    return gelu + __fdividef(skip, 1.0f + __expf(-(h + gate_bias)));
}

// One thread owns two neighbouring pixels and keeps all their channels in registers.
template <int C>
__global__ void __launch_bounds__(128) norm_gate_kernel(
    const float2* __restrict__ conv,
    const float2* __restrict__ skip,
    const float* __restrict__ conv_bias,
    const float* __restrict__ gamma,
    const float* __restrict__ beta,
    const float* __restrict__ gate_bias,
    float2* __restrict__ out,
    int pairs_per_plane,
    float eps
) {
    __shared__ float4 params[C];
    if (threadIdx.x < C) {
        int c = threadIdx.x;
        params[c] = make_float4(conv_bias[c], gamma[c], beta[c], gate_bias[c]);
    }
    __syncthreads();

    int pair = blockIdx.x * blockDim.x + threadIdx.x;
    if (pair >= pairs_per_plane) return;
    size_t base = (size_t)blockIdx.y * C * pairs_per_plane + pair;

    float2 v[C];
    float mean_x = 0.0f, mean_y = 0.0f;
    #pragma unroll
    for (int c = 0; c < C; c++) {
        v[c] = conv[base + (size_t)c * pairs_per_plane];
        v[c].x += params[c].x;
        v[c].y += params[c].x;
        mean_x += v[c].x;
        mean_y += v[c].y;
    }
    mean_x /= C;
    mean_y /= C;

    // Centred variance, from registers
    float var_x = 0.0f, var_y = 0.0f;
    #pragma unroll
    for (int c = 0; c < C; c++) {
        v[c].x -= mean_x;
        v[c].y -= mean_y;
        var_x += v[c].x * v[c].x;
        var_y += v[c].y * v[c].y;
    }
    float rstd_x = rsqrtf(var_x / C + eps);
    float rstd_y = rsqrtf(var_y / C + eps);

    #pragma unroll
    for (int c = 0; c < C; c++) {
        size_t idx = base + (size_t)c * pairs_per_plane;
        float4 p = params[c];
        float2 s = __ldcs(skip + idx);
        float2 r;
        r.x = gelu_plus_gate(v[c].x * rstd_x * p.y + p.z, s.x, p.w);
        r.y = gelu_plus_gate(v[c].y * rstd_y * p.y + p.z, s.y, p.w);
        out[idx] = r;
    }
}

torch::Tensor upsample_gate_cuda(
    torch::Tensor x, torch::Tensor skip, torch::Tensor weight, torch::Tensor bias,
    torch::Tensor gamma, torch::Tensor beta, torch::Tensor gate_bias, double eps
) {
    TORCH_CHECK(x.is_cuda() && skip.is_cuda(), "inputs must be CUDA tensors");
    TORCH_CHECK(weight.size(1) == 32, "the kernel is specialised for 32 output channels");

    auto conv = at::conv_transpose2d(x, weight, {}, {2, 2}, {1, 1}).contiguous();
    skip = skip.contiguous();
    TORCH_CHECK(conv.sizes() == skip.sizes(), "skip must have the upsampled shape");
    auto out = torch::empty_like(conv);

    // The output width is even, so a plane always splits into pairs
    const int pairs = conv.size(2) * conv.size(3) / 2;
    dim3 grid((pairs + 127) / 128, conv.size(0));
    norm_gate_kernel<32><<<grid, 128, 0, at::cuda::getCurrentCUDAStream()>>>(
        reinterpret_cast<const float2*>(conv.data_ptr<float>()),
        reinterpret_cast<const float2*>(skip.data_ptr<float>()),
        bias.data_ptr<float>(),
        gamma.data_ptr<float>(),
        beta.data_ptr<float>(),
        gate_bias.data_ptr<float>(),
        reinterpret_cast<float2*>(out.data_ptr<float>()),
        pairs,
        (float)eps
    );
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}
"""

norm_gate_cpp_source = """
torch::Tensor upsample_gate_cuda(
    torch::Tensor x, torch::Tensor skip, torch::Tensor weight, torch::Tensor bias,
    torch::Tensor gamma, torch::Tensor beta, torch::Tensor gate_bias, double eps);
"""

norm_gate = load_inline(
    name="upsample_norm_gate",
    cpp_sources=norm_gate_cpp_source,
    cuda_sources=norm_gate_source,
    functions=["upsample_gate_cuda"],
    extra_cuda_cflags=["-O3"],
    verbose=False,
)


class ModelNew(nn.Module):
    def __init__(self, in_channels, out_channels):
        super(ModelNew, self).__init__()
        self.up = nn.ConvTranspose2d(in_channels, out_channels, 4, stride=2, padding=1)
        self.norm = nn.LayerNorm(out_channels)
        self.gate_bias = nn.Parameter(torch.randn(out_channels, 1, 1))
        self.ext = norm_gate

    def forward(self, x, skip):
        return self.ext.upsample_gate_cuda(
            x, skip, self.up.weight, self.up.bias, self.norm.weight, self.norm.bias, self.gate_bias, self.norm.eps
        )
