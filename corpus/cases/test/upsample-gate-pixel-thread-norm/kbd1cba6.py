import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.cpp_extension import load_inline

norm_gate_source = """
#include <torch/extension.h>
#include <c10/cuda/CUDAStream.h>

#define CH 32

// Each thread owns one pixel. Neighbouring threads own neighbouring pixels,
// so every channel plane is read coalesced and no permute is needed.
__global__ void __launch_bounds__(128) norm_gate_kernel(
    const float* __restrict__ h, const float* __restrict__ skip,
    const float* __restrict__ conv_bias, const float* __restrict__ ln_w,
    const float* __restrict__ ln_b, const float* __restrict__ gate_bias,
    float* __restrict__ out, int plane, float eps) {

    __shared__ float4 params[CH];
    if (threadIdx.x < CH) {
        int c = threadIdx.x;
        params[c] = make_float4(conv_bias[c], ln_w[c], ln_b[c], gate_bias[c]);
    }
    __syncthreads();

    int pixel = blockIdx.x * blockDim.x + threadIdx.x;
    if (pixel >= plane) return;
    size_t offset = (size_t)blockIdx.y * CH * plane + pixel;

    float v[CH], s[CH];
    #pragma unroll
    for (int c = 0; c < CH; ++c) {
        v[c] = h[offset + c * plane];
        s[c] = __ldcs(skip + offset + c * plane);
    }

    // Layer norm statistics
    float mean = 0.0f;
    #pragma unroll
    for (int c = 0; c < CH; ++c) {
        v[c] += params[c].x;
        mean += v[c];
    }
    mean /= CH;
    float var = 0.0f;
    #pragma unroll
    for (int c = 0; c < CH; ++c) {
        v[c] -= mean;
        var += v[c] * v[c];
    }
    float inv_std = rsqrtf(var / CH + eps);

    // GELU plus gated skip
    #pragma unroll
    for (int c = 0; c < CH; ++c) {
        float4 p = params[c];
        float n = v[c] * inv_std * p.y + p.z;
        float gelu = 0.5f * n * (1.0f + erff(n * 0.70710678f));
        out[offset + c * plane] = gelu + __fdividef(s[c], 1.0f + __expf(-n - p.w));
    }
}

torch::Tensor norm_gate_cuda(torch::Tensor h, torch::Tensor skip, torch::Tensor conv_bias,
                             torch::Tensor ln_w, torch::Tensor ln_b, torch::Tensor gate_bias, float eps) {
    TORCH_CHECK(h.size(1) == CH, "kernel is built for 32 channels");
    h = h.contiguous();
    skip = skip.contiguous();
    auto out = torch::empty_like(h);
    int plane = h.size(2) * h.size(3);
    dim3 grid((plane + 127) / 128, h.size(0));
    norm_gate_kernel<<<grid, 128, 0, c10::cuda::getCurrentCUDAStream()>>>(
        h.data_ptr<float>(), skip.data_ptr<float>(), conv_bias.data_ptr<float>(), ln_w.data_ptr<float>(),
        ln_b.data_ptr<float>(), gate_bias.data_ptr<float>(), out.data_ptr<float>(), plane, eps);
    return out;
}
"""

norm_gate_cpp_source = (
    "torch::Tensor norm_gate_cuda(torch::Tensor h, torch::Tensor skip, torch::Tensor conv_bias,"
    " torch::Tensor ln_w, torch::Tensor ln_b, torch::Tensor gate_bias, float eps);"
)

norm_gate = load_inline(
    name="norm_gate",
    cpp_sources=norm_gate_cpp_source,
    cuda_sources=norm_gate_source,
    functions=["norm_gate_cuda"],
    verbose=False,
    extra_cuda_cflags=["-O3"],
)


class ModelNew(nn.Module):
    """
    cuDNN transposed convolution, then one fused kernel.
    """
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.up = nn.ConvTranspose2d(in_channels, out_channels, 4, stride=2, padding=1)
        self.norm = nn.LayerNorm(out_channels)
        self.gate_bias = nn.Parameter(torch.randn(out_channels, 1, 1))
        self.norm_gate = norm_gate

    def forward(self, x, skip):
        # The convolution's bias is added in the kernel
        h = F.conv_transpose2d(x, self.up.weight, None, stride=2, padding=1)
        return self.norm_gate.norm_gate_cuda(
            h, skip, self.up.bias, self.norm.weight, self.norm.bias, self.gate_bias, self.norm.eps
        )
