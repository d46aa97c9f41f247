import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

adamw_source = r"""
#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAException.h>
#include <cmath>
#include <vector>

constexpr int THREADS = 512;

struct Hyper {
    float beta1, rest1, beta2, rest2;
    float decay;       // 1 - lr * weight_decay
    float step_size;   // lr / (1 - beta1^step)
    float unbias2;     // 1 / (1 - beta2^step)
    float max_norm;
};

// Every thread gets the total
__device__ float block_total(float v) {
    __shared__ float per_warp[THREADS / 32];
    for (int o = 16; o > 0; o >>= 1) v += __shfl_xor_sync(0xffffffff, v, o);
    if (threadIdx.x % 32 == 0) per_warp[threadIdx.x / 32] = v;
    __syncthreads();
    float total = 0.0f;
    #pragma unroll
    for (int w = 0; w < THREADS / 32; w++) total += per_warp[w];
    return total;
}

// Pass 1: one partial sum of squares per block. No atomics, so nothing has to be cleared.
__global__ void __launch_bounds__(THREADS) grad_squares_kernel(const float* __restrict__ grad, float* __restrict__ partials, int64_t n) {
    const int64_t id = (int64_t)blockIdx.x * THREADS + threadIdx.x;
    const int64_t stride = (int64_t)gridDim.x * THREADS;
    float acc = 0.0f;
    #pragma unroll 4
    for (int64_t i = id; i < n / 4; i += stride) {
        const float4 g = reinterpret_cast<const float4*>(grad)[i];
        acc += g.x * g.x + g.y * g.y + g.z * g.z + g.w * g.w;
    }
    if (id < n % 4) acc += grad[n - 1 - id] * grad[n - 1 - id];
    acc = block_total(acc);
    if (threadIdx.x == 0) partials[blockIdx.x] = acc;
}

__device__ __forceinline__ void adamw(float& p, float g, float& m, float& v, const Hyper& h) {
    m = h.beta1 * m + h.rest1 * g;
    v = h.beta2 * v + h.rest2 * g * g;
    p = p * h.decay - h.step_size * m / (sqrtf(v * h.unbias2) + 1e-8f);
}

#define LOAD4(ptr) __ldcs(reinterpret_cast<const float4*>(ptr) + i)
#define STORE4(ptr, value) __stcs(reinterpret_cast<float4*>(ptr) + i, value)

// Pass 2 runs backwards, starting with the part of the gradient that pass 1 left in L2.
__global__ void __launch_bounds__(THREADS) adamw_update_kernel(
    const float* __restrict__ param, const float* __restrict__ grad, const float* __restrict__ m, const float* __restrict__ v,
    float* __restrict__ new_param, float* __restrict__ new_m, float* __restrict__ new_v,
    const float* __restrict__ partials, int parts, int64_t n, Hyper h) {

    const float norm = sqrtf(block_total(threadIdx.x < parts ? partials[threadIdx.x] : 0.0f));
    const float clip = fminf(h.max_norm / (norm + 1e-6f), 1.0f);

    const int64_t id = (int64_t)blockIdx.x * THREADS + threadIdx.x;
    for (int64_t i = n / 4 - 1 - id; i >= 0; i -= (int64_t)gridDim.x * THREADS) {
        float4 P = LOAD4(param), G = LOAD4(grad), M = LOAD4(m), V = LOAD4(v);
        adamw(P.x, G.x * clip, M.x, V.x, h);
        adamw(P.y, G.y * clip, M.y, V.y, h);
        adamw(P.z, G.z * clip, M.z, V.z, h);
        adamw(P.w, G.w * clip, M.w, V.w, h);
        STORE4(new_param, P);
        STORE4(new_m, M);
        STORE4(new_v, V);
    }
    if (id < n % 4) {
        const int64_t i = n - 1 - id;
        float P = param[i], M = m[i], V = v[i];
        adamw(P, grad[i] * clip, M, V, h);
        new_param[i] = P;
        new_m[i] = M;
        new_v[i] = V;
    }
}

std::vector<torch::Tensor> clipped_adamw_cuda(torch::Tensor param, torch::Tensor grad, torch::Tensor m, torch::Tensor v,
                                              double lr, double beta1, double beta2, double weight_decay,
                                              double max_norm, double step) {
    const int64_t n = param.numel();
    for (const auto& t : {param, grad, m, v}) {
        TORCH_CHECK(t.is_cuda() && t.is_contiguous() && t.numel() == n, "expected contiguous CUDA tensors of one size");
    }

    Hyper h;
    h.beta1 = beta1;
    h.rest1 = 1.0 - beta1;
    h.beta2 = beta2;
    h.rest2 = 1.0 - beta2;
    h.decay = 1.0 - lr * weight_decay;
    h.step_size = lr / (1.0 - std::pow(beta1, step));
    h.unbias2 = 1.0 / (1.0 - std::pow(beta2, step));
    h.max_norm = max_norm;

    const int64_t needed = n / (4 * THREADS) + 1;
    const int parts = (int)std::min<int64_t>(needed, THREADS);
    const int blocks = (int)std::min<int64_t>(needed, 2048);
    auto partials = torch::empty({parts}, param.options());
    auto new_param = torch::empty_like(param);
    auto new_m = torch::empty_like(m);
    auto new_v = torch::empty_like(v);

    cudaStream_t stream = at::cuda::getCurrentCUDAStream();
    grad_squares_kernel<<<parts, THREADS, 0, stream>>>(grad.data_ptr<float>(), partials.data_ptr<float>(), n);
    adamw_update_kernel<<<blocks, THREADS, 0, stream>>>(
        param.data_ptr<float>(), grad.data_ptr<float>(), m.data_ptr<float>(), v.data_ptr<float>(),
        new_param.data_ptr<float>(), new_m.data_ptr<float>(), new_v.data_ptr<float>(),
        partials.data_ptr<float>(), parts, n, h);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return {new_param, new_m, new_v};
}
"""

adamw_cpp_source = """
std::vector<torch::Tensor> clipped_adamw_cuda(torch::Tensor param, torch::Tensor grad, torch::Tensor m, torch::Tensor v,
                                              double lr, double beta1, double beta2, double weight_decay,
                                              double max_norm, double step);
"""

adamw_op = load_inline(
    name="clipped_adamw_two_pass",
    cpp_sources=adamw_cpp_source,
    cuda_sources=adamw_source,
    functions=["clipped_adamw_cuda"],
    extra_cuda_cflags=["-O3", "--use_fast_math"],
)


class ModelNew(nn.Module):
    def __init__(self, lr, beta1, beta2, weight_decay, max_norm, step):
        super(ModelNew, self).__init__()
        self.lr, self.beta1, self.beta2 = lr, beta1, beta2
        self.weight_decay, self.max_norm, self.step = weight_decay, max_norm, step
        self.op = adamw_op

    def forward(self, param, grad, m, v):
        return tuple(
            self.op.clipped_adamw_cuda(
                param, grad, m, v, self.lr, self.beta1, self.beta2, self.weight_decay, self.max_norm, float(self.step)
            )
        )
