import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

tail_source = """
#include <c10/cuda/CUDAStream.h>

__global__ void block_tail(float* h, const float* bias, const float* gain, int width, float eps) {
    __shared__ float energy[256];
    float* row = h + (size_t)blockIdx.x * width;
    float mine = 0.f;
    for (int j = threadIdx.x; j < width; j += 256) {
        float z = row[j] + bias[j];
        z *= normcdff(z);
        row[j] = z;
        mine += z * z;
    }
    energy[threadIdx.x] = mine;
    for (int half = 128; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) energy[threadIdx.x] += energy[threadIdx.x + half];
    }
    __syncthreads();
    const float inv = rsqrtf(energy[0] / width + eps);
    for (int j = threadIdx.x; j < width; j += 256) row[j] *= inv * gain[j];
}

void finish_rows(at::Tensor& h, const at::Tensor& bias, const at::Tensor& gain, double eps) {
    block_tail<<<h.size(0), 256, 0, c10::cuda::getCurrentCUDAStream()>>>(
        h.data_ptr<float>(), bias.data_ptr<float>(), gain.data_ptr<float>(), h.size(1), (float)eps);
}
"""

block_source = """
void finish_rows(at::Tensor& h, const at::Tensor& bias, const at::Tensor& gain, double eps);

// The whole block is one native call, and the projection's buffer is reused for the result.
at::Tensor fused_block_cuda(at::Tensor x, at::Tensor weight, at::Tensor bias, at::Tensor gain, double eps) {
    TORCH_CHECK(x.is_cuda(), "x must be a CUDA tensor");
    TORCH_CHECK(x.dim() == 2 && x.size(1) == weight.size(1), "x must be (rows, in_features)");
    at::Tensor h = at::mm(x, weight.t());
    finish_rows(h, bias, gain, eps);
    return h;
}
"""

fused_block = load_inline(
    name="fused_block",
    cpp_sources=block_source,
    cuda_sources=tail_source,
    functions=["fused_block_cuda"],
    verbose=False,
)


class ModelNew(nn.Module):
    """Linear -> GELU -> RMS normalisation with a custom fused operator."""

    def __init__(self, in_features, out_features):
        super(ModelNew, self).__init__()
        self.linear = nn.Linear(in_features, out_features)
        self.gain = nn.Parameter(torch.rand(out_features) + 0.5)
        self.fused_block = fused_block

    def forward(self, x):
        return self.fused_block.fused_block_cuda(x, self.linear.weight, self.linear.bias, self.gain, 1e-6)
