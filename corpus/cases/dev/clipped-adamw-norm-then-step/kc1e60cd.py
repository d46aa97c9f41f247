import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

cuda_src = r"""
#include <torch/extension.h>
#include <c10/cuda/CUDAStream.h>

#define NT 512
#define PARTS 512

struct Hyper { float b1, omb1, b2, omb2, inv_c1, inv_c2, decay, lr, max_norm; };

__device__ float block_total(float s) {
    __shared__ float buf[NT / 32];
    for (int d = 16; d; d >>= 1) s += __shfl_xor_sync(~0u, s, d);
    if (threadIdx.x % 32 == 0) buf[threadIdx.x / 32] = s;
    __syncthreads();
    s = buf[threadIdx.x % 16];
    for (int d = 8; d; d >>= 1) s += __shfl_xor_sync(~0u, s, d);
    return s;
}

__global__ void __launch_bounds__(NT) grad_sq_partials(const float* __restrict__ g, float* __restrict__ parts, int n) {
    const float4* g4 = (const float4*)g;
    float s = 0.f;
#pragma unroll 4
    for (int i = blockIdx.x * NT + threadIdx.x; i < n / 4; i += PARTS * NT) {
        float4 a = g4[i];
        s += a.x * a.x + a.y * a.y + a.z * a.z + a.w * a.w;
    }
    if (blockIdx.x == 0 && threadIdx.x < (n & 3)) {
        float a = g[(n & ~3) + threadIdx.x];
        s += a * a;
    }
    s = block_total(s);
    if (threadIdx.x == 0) parts[blockIdx.x] = s;
}

__device__ __forceinline__ void step_one(float& p, float g, float& m, float& v, const Hyper& h) {
    m = h.b1 * m + h.omb1 * g;
    v = h.b2 * v + h.omb2 * (g * g);
    p = p * h.decay - h.lr * __fdividef(m * h.inv_c1, sqrtf(v * h.inv_c2) + 1e-8f);
}

// Blocks walk the array backwards: the end of grad is the part most likely to be in L2.
__global__ void __launch_bounds__(NT) adamw_step(
        const float* __restrict__ p, const float* __restrict__ g, const float* __restrict__ m,
        const float* __restrict__ v, const float* __restrict__ parts,
        float* __restrict__ po, float* __restrict__ mo, float* __restrict__ vo, int n, Hyper h) {
    const int i = (gridDim.x - 1 - blockIdx.x) * NT + threadIdx.x;
    const bool whole = i < n / 4;
    float4 P, G, M, V;
    if (whole) {
        G = __ldcs((const float4*)g + i);
        P = __ldcs((const float4*)p + i);
        M = __ldcs((const float4*)m + i);
        V = __ldcs((const float4*)v + i);
    }
    const float clip = fminf(h.max_norm / (sqrtf(block_total(parts[threadIdx.x])) + 1e-6f), 1.f);
    if (whole) {
        step_one(P.x, G.x * clip, M.x, V.x, h);
        step_one(P.y, G.y * clip, M.y, V.y, h);
        step_one(P.z, G.z * clip, M.z, V.z, h);
        step_one(P.w, G.w * clip, M.w, V.w, h);
        __stcs((float4*)po + i, P);
        __stcs((float4*)mo + i, M);
        __stcs((float4*)vo + i, V);
    } else {
        for (int j = 4 * i; j < n; j++) {
            float a = p[j], b = m[j], c = v[j];
            step_one(a, g[j] * clip, b, c, h);
            po[j] = a; mo[j] = b; vo[j] = c;
        }
    }
}

std::vector<torch::Tensor> clipped_adamw(torch::Tensor p, torch::Tensor g, torch::Tensor m, torch::Tensor v,
                                         double lr, double b1, double b2, double wd, double max_norm, double step) {
    int n = p.numel();
    auto po = torch::empty_like(p), mo = torch::empty_like(p), vo = torch::empty_like(p);
    auto parts = torch::empty({PARTS}, p.options());
    Hyper h{(float)b1, (float)(1 - b1), (float)b2, (float)(1 - b2),
            (float)(1 / (1 - std::pow(b1, step))), (float)(1 / (1 - std::pow(b2, step))),
            (float)(1 - lr * wd), (float)lr, (float)max_norm};
    cudaStream_t s = c10::cuda::getCurrentCUDAStream();
    grad_sq_partials<<<PARTS, NT, 0, s>>>(g.data_ptr<float>(), parts.data_ptr<float>(), n);
    adamw_step<<<(n + 4 * NT - 1) / (4 * NT), NT, 0, s>>>(
        p.data_ptr<float>(), g.data_ptr<float>(), m.data_ptr<float>(), v.data_ptr<float>(), parts.data_ptr<float>(),
        po.data_ptr<float>(), mo.data_ptr<float>(), vo.data_ptr<float>(), n, h);
    return {po, mo, vo};
}
"""

cpp_src = """
std::vector<torch::Tensor> clipped_adamw(torch::Tensor p, torch::Tensor g, torch::Tensor m, torch::Tensor v,
                                         double lr, double b1, double b2, double wd, double max_norm, double step);
"""

ext = load_inline(name="clipped_adamw_two_pass", cpp_sources=cpp_src, cuda_sources=cuda_src,
                  functions=["clipped_adamw"], extra_cuda_cflags=["-O3"])


class ModelNew(nn.Module):
    def __init__(self, lr, beta1, beta2, weight_decay, max_norm, step):
        super().__init__()
        self.hyper = tuple(float(h) for h in (lr, beta1, beta2, weight_decay, max_norm, step))

    def forward(self, param, grad, m, v):
        new_p, new_m, new_v = ext.clipped_adamw(param, grad, m, v, *self.hyper)
        return new_p, new_m, new_v
