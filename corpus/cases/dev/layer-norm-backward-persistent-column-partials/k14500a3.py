import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

WIDTH = 1024
WARPS = 4

config = f"""
#define WIDTH {WIDTH}
#define WARPS {WARPS}
#define VECS {WIDTH // 128}
"""

kernels = r"""
#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include <vector>

__device__ __forceinline__ float warp_mean(float v) {
    #pragma unroll
    for (int m = 16; m >= 1; m >>= 1) v += __shfl_xor_sync(0xffffffff, v, m);
    return v * (1.0f / WIDTH);
}

#define EACH(stmt) \
    _Pragma("unroll") for (int i = 0; i < VECS * 4; ++i) { stmt; }

// x and grad are read exactly once. A warp owns a row at a time (no block barriers in the loop)
// and keeps its running column sums for grad_weight and grad_bias in registers.
__global__ void __launch_bounds__(WARPS * 32, 3)
ln_backward_rows(const float4* __restrict__ grad, const float4* __restrict__ x, const float4* __restrict__ weight,
                 float4* __restrict__ grad_x, float* __restrict__ partial, int rows) {
    __shared__ float4 w_s[WIDTH / 4];
    __shared__ __align__(16) float sums[WARPS][2 * WIDTH];
    const int lane = threadIdx.x & 31, warp = threadIdx.x >> 5;
    for (int i = threadIdx.x; i < WIDTH / 4; i += WARPS * 32) w_s[i] = weight[i];
    __syncthreads();

    float dw[VECS * 4] = {}, db[VECS * 4] = {};
    for (int row = blockIdx.x * WARPS + warp; row < rows; row += gridDim.x * WARPS) {
        const size_t off = (size_t)row * (WIDTH / 4) + lane;
        float n[VECS * 4], g[VECS * 4];
        #pragma unroll
        for (int v = 0; v < VECS; ++v) {
            const float4 a = __ldcs(x + off + v * 32), b = __ldcs(grad + off + v * 32);
            n[4 * v] = a.x; n[4 * v + 1] = a.y; n[4 * v + 2] = a.z; n[4 * v + 3] = a.w;
            g[4 * v] = b.x; g[4 * v + 1] = b.y; g[4 * v + 2] = b.z; g[4 * v + 3] = b.w;
        }

        float mean = 0.f, var = 0.f;
        EACH(mean += n[i])
        mean = warp_mean(mean);
        EACH(n[i] -= mean; var += n[i] * n[i])
        const float rstd = rsqrtf(warp_mean(var) + 1e-5f);
        EACH(n[i] *= rstd; dw[i] += g[i] * n[i]; db[i] += g[i])

        #pragma unroll
        for (int v = 0; v < VECS; ++v) {
            const float4 w = w_s[v * 32 + lane];
            g[4 * v] *= w.x; g[4 * v + 1] *= w.y; g[4 * v + 2] *= w.z; g[4 * v + 3] *= w.w;
        }
        float level = 0.f, along = 0.f;
        EACH(level += g[i]; along += g[i] * n[i])
        level = warp_mean(level);
        along = warp_mean(along);
        EACH(g[i] = (g[i] - level - n[i] * along) * rstd)

        #pragma unroll
        for (int v = 0; v < VECS; ++v)
            __stcs(grad_x + off + v * 32, make_float4(g[4 * v], g[4 * v + 1], g[4 * v + 2], g[4 * v + 3]));
    }

    // Fold the warps of the block into one partial row
    float4* mine = reinterpret_cast<float4*>(sums[warp]);
    #pragma unroll
    for (int v = 0; v < VECS; ++v) {
        mine[v * 32 + lane] = make_float4(dw[4 * v], dw[4 * v + 1], dw[4 * v + 2], dw[4 * v + 3]);
        mine[WIDTH / 4 + v * 32 + lane] = make_float4(db[4 * v], db[4 * v + 1], db[4 * v + 2], db[4 * v + 3]);
    }
    __syncthreads();
    for (int c = threadIdx.x; c < 2 * WIDTH; c += WARPS * 32) {
        float s = 0.f;
        #pragma unroll
        for (int k = 0; k < WARPS; ++k) s += sums[k][c];
        partial[(size_t)blockIdx.x * 2 * WIDTH + c] = s;
    }
}

// 32 columns per block, 32 row groups
__global__ void ln_backward_columns(const float* __restrict__ partial, float* __restrict__ grad_w,
                                    float* __restrict__ grad_b, int parts) {
    __shared__ float tile[32][33];
    float s = 0.f;
    for (int p = threadIdx.y; p < parts; p += 32) s += partial[(size_t)p * 2 * WIDTH + blockIdx.x * 32 + threadIdx.x];
    tile[threadIdx.y][threadIdx.x] = s;
    __syncthreads();
    s = tile[threadIdx.x][threadIdx.y];
    for (int m = 16; m >= 1; m >>= 1) s += __shfl_xor_sync(0xffffffff, s, m);
    if (threadIdx.x == 0) {
        const int c = blockIdx.x * 32 + threadIdx.y;
        if (c < WIDTH) grad_w[c] = s;
        else grad_b[c - WIDTH] = s;
    }
}

std::vector<torch::Tensor> ln_backward(torch::Tensor grad, torch::Tensor x, torch::Tensor weight) {
    TORCH_CHECK(x.is_cuda() && x.dim() == 2 && x.size(1) == WIDTH, "x must be (rows, ", WIDTH, ") on the GPU");
    const int rows = x.size(0);
    const int sms = at::cuda::getCurrentDeviceProperties()->multiProcessorCount;
    const int blocks = std::min(3 * sms, (rows + WARPS - 1) / WARPS);

    auto grad_x = torch::empty_like(x);
    auto grad_w = torch::empty_like(weight);
    auto grad_b = torch::empty_like(weight);
    auto partial = torch::empty({blocks, 2 * WIDTH}, x.options());

    auto stream = at::cuda::getCurrentCUDAStream();
    ln_backward_rows<<<blocks, WARPS * 32, 0, stream>>>(
        (const float4*)grad.data_ptr<float>(), (const float4*)x.data_ptr<float>(), (const float4*)weight.data_ptr<float>(),
        (float4*)grad_x.data_ptr<float>(), partial.data_ptr<float>(), rows);
    ln_backward_columns<<<2 * WIDTH / 32, dim3(32, 32), 0, stream>>>(
        partial.data_ptr<float>(), grad_w.data_ptr<float>(), grad_b.data_ptr<float>(), blocks);
    return {grad_x, grad_w, grad_b};
}
"""

ln_ext = load_inline(
    name="ln_backward_persistent",
    cpp_sources="std::vector<torch::Tensor> ln_backward(torch::Tensor grad, torch::Tensor x, torch::Tensor weight);",
    cuda_sources=config + kernels,
    functions=["ln_backward"],
    extra_cuda_cflags=["-O3"],
)


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.ext = ln_ext

    def forward(self, grad, x, weight):
        grad_x, grad_weight, grad_bias = self.ext.ln_backward(grad.contiguous(), x.contiguous(), weight.contiguous())
        return grad_x, grad_weight, grad_bias
