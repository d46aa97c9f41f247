import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

add_rms_source = """
#include <torch/extension.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_bf16.h>

constexpr int HIDDEN = 4096;
constexpr int THREADS = 256;
constexpr int VECS = HIDDEN / 8 / THREADS;

__device__ __forceinline__ void widen(const uint4& v, float* f) {
    const unsigned w[4] = {v.x, v.y, v.z, v.w};
#pragma unroll
    for (int i = 0; i < 4; i++) {
        f[2 * i] = __uint_as_float(w[i] << 16);
        f[2 * i + 1] = __uint_as_float(w[i] & 0xffff0000u);
    }
}

__device__ __forceinline__ uint4 narrow(const float* f) {
    uint4 v;
    __nv_bfloat162* p = reinterpret_cast<__nv_bfloat162*>(&v);
#pragma unroll
    for (int i = 0; i < 4; i++) p[i] = __floats2bfloat162_rn(f[2 * i], f[2 * i + 1]);
    return v;
}

// One block per row. The sum stays in registers between the two phases.
__global__ void __launch_bounds__(THREADS) add_rms_kernel(
    const uint4* __restrict__ x, const uint4* __restrict__ residual, const uint4* __restrict__ weight,
    uint4* __restrict__ out, uint4* __restrict__ total, float* __restrict__ inv_rms) {
    __shared__ float warp_sums[THREADS / 32];
    const size_t base = (size_t)blockIdx.x * (HIDDEN / 8) + threadIdx.x;

    uint4 xv[VECS], rv[VECS];
#pragma unroll
    for (int i = 0; i < VECS; i++) {
        xv[i] = __ldcs(x + base + i * THREADS);
        rv[i] = __ldcs(residual + base + i * THREADS);
    }

    float t[VECS][8];
    float ss = 0.f;
#pragma unroll
    for (int i = 0; i < VECS; i++) {
        float r[8];
        widen(xv[i], t[i]);
        widen(rv[i], r);
#pragma unroll
        for (int j = 0; j < 8; j++) {
            t[i][j] += r[j];
            ss = fmaf(t[i][j], t[i][j], ss);
        }
        __stcs(total + base + i * THREADS, narrow(t[i]));
    }

    for (int o = 16; o > 0; o >>= 1) ss += __shfl_xor_sync(0xffffffff, ss, o);
    if ((threadIdx.x & 31) == 0) warp_sums[threadIdx.x >> 5] = ss;
    __syncthreads();
    ss = 0.f;
#pragma unroll
    for (int i = 0; i < THREADS / 32; i++) ss += warp_sums[i];
    const float inv = rsqrtf(ss / HIDDEN + 1e-6f);
    if (threadIdx.x == 0) inv_rms[blockIdx.x] = inv;

#pragma unroll
    for (int i = 0; i < VECS; i++) {
        float w[8];
        widen(__ldg(weight + threadIdx.x + i * THREADS), w);
#pragma unroll
        for (int j = 0; j < 8; j++) w[j] *= t[i][j] * inv;
        __stcs(out + base + i * THREADS, narrow(w));
    }
}

std::vector<torch::Tensor> add_rms_cuda(torch::Tensor x, torch::Tensor residual, torch::Tensor weight) {
    TORCH_CHECK(x.size(1) == HIDDEN, "hidden size must be 4096");
    const int rows = x.size(0);
    auto out = torch::empty_like(x);
    auto total = torch::empty_like(x);
    auto inv = torch::empty({rows}, x.options().dtype(torch::kFloat32));
    add_rms_kernel<<<rows, THREADS, 0, c10::cuda::getCurrentCUDAStream()>>>(
        (const uint4*)x.data_ptr(), (const uint4*)residual.data_ptr(), (const uint4*)weight.data_ptr(),
        (uint4*)out.data_ptr(), (uint4*)total.data_ptr(), inv.data_ptr<float>());
    return {out, total, inv};
}
"""

add_rms_cpp_source = "std::vector<torch::Tensor> add_rms_cuda(torch::Tensor x, torch::Tensor residual, torch::Tensor weight);"

add_rms = load_inline(
    name="add_rms_registers",
    cpp_sources=add_rms_cpp_source,
    cuda_sources=add_rms_source,
    functions=["add_rms_cuda"],
    extra_cuda_cflags=["-O3"],
    verbose=False,
)


class ModelNew(nn.Module):
    """Residual add and RMS norm in a single pass over memory."""

    def forward(self, x, residual, weight):
        return tuple(add_rms.add_rms_cuda(x.contiguous(), residual.contiguous(), weight.contiguous()))
