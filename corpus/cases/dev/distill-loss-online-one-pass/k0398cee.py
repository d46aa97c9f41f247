import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

# KL = E_p[t - s] / T - lse(t / T) + lse(s / T), so one sweep with running maxima is enough.
distill_source = """
#include <torch/extension.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_bf16.h>

#define LOG2E 1.4426950408889634f

struct Running {
    float ms, mt;   // maxima of student and teacher
    float z1, zs;   // student sums at temperature 1 and T
    float zt, dot;  // teacher sum, and its weighted sum of t - s
};

__device__ __forceinline__ float ex2(float x) {
    float y;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

__device__ __forceinline__ void rebase(Running& r, float ms, float mt, float k) {
    float ft = ex2((r.mt - mt) * k);
    r.z1 *= ex2((r.ms - ms) * LOG2E);
    r.zs *= ex2((r.ms - ms) * k);
    r.zt *= ft;
    r.dot *= ft;
    r.ms = ms;
    r.mt = mt;
}

template <int N>
__device__ __forceinline__ void absorb(Running& r, const float* s, const float* t, float k, bool square) {
    float ms = r.ms, mt = r.mt;
#pragma unroll
    for (int j = 0; j < N; j++) {
        ms = fmaxf(ms, s[j]);
        mt = fmaxf(mt, t[j]);
    }
    rebase(r, ms, mt, k);
#pragma unroll
    for (int j = 0; j < N; j++) {
        float es = ex2((s[j] - ms) * k), et = ex2((t[j] - mt) * k);
        r.zs += es;
        r.z1 += square ? es * es : ex2((s[j] - ms) * LOG2E);
        r.zt += et;
        r.dot = fmaf(et, t[j] - s[j], r.dot);
    }
}

__device__ __forceinline__ void warp_merge(Running& r, float k) {
    float ms = r.ms, mt = r.mt;
    for (int o = 16; o; o >>= 1) {
        ms = fmaxf(ms, __shfl_xor_sync(0xffffffff, ms, o));
        mt = fmaxf(mt, __shfl_xor_sync(0xffffffff, mt, o));
    }
    rebase(r, ms, mt, k);
    for (int o = 16; o; o >>= 1) {
        r.z1 += __shfl_xor_sync(0xffffffff, r.z1, o);
        r.zs += __shfl_xor_sync(0xffffffff, r.zs, o);
        r.zt += __shfl_xor_sync(0xffffffff, r.zt, o);
        r.dot += __shfl_xor_sync(0xffffffff, r.dot, o);
    }
}

template <bool T_IS_TWO>
__global__ void __launch_bounds__(128) distill_kernel(
    const __nv_bfloat16* __restrict__ student, const __nv_bfloat16* __restrict__ teacher,
    const int64_t* __restrict__ labels, float* __restrict__ loss, int V, float T, float alpha) {
    __shared__ Running per_warp[4];
    const __nv_bfloat16* srow = student + (size_t)blockIdx.x * V;
    const __nv_bfloat16* trow = teacher + (size_t)blockIdx.x * V;
    const float k = LOG2E / T;
    const Running empty = {-1e30f, -1e30f, 0.f, 0.f, 0.f, 0.f};
    Running r = empty;

    if (V % 8 == 0) {
#pragma unroll 4
        for (int i = threadIdx.x; i < V / 8; i += 128) {
            uint4 a = __ldg((const uint4*)srow + i), b = __ldg((const uint4*)trow + i);
            unsigned aw[4] = {a.x, a.y, a.z, a.w}, bw[4] = {b.x, b.y, b.z, b.w};
            float s[8], t[8];
#pragma unroll
            for (int j = 0; j < 8; j++) {
                s[j] = __uint_as_float(j & 1 ? aw[j / 2] & 0xffff0000u : aw[j / 2] << 16);
                t[j] = __uint_as_float(j & 1 ? bw[j / 2] & 0xffff0000u : bw[j / 2] << 16);
            }
            absorb<8>(r, s, t, k, T_IS_TWO);
        }
    } else {
        for (int i = threadIdx.x; i < V; i += 128) {
            float s = __bfloat162float(srow[i]), t = __bfloat162float(trow[i]);
            absorb<1>(r, &s, &t, k, T_IS_TWO);
        }
    }

    warp_merge(r, k);
    if (threadIdx.x % 32 == 0) per_warp[threadIdx.x / 32] = r;
    __syncthreads();
    if (threadIdx.x >= 32) return;
    r = empty;
    if (threadIdx.x < 4) r = per_warp[threadIdx.x];
    warp_merge(r, k);
    if (threadIdx.x == 0) {
        float kl = (r.dot / r.zt - r.mt + r.ms) / T + logf(r.zs / r.zt);
        int64_t y = labels[blockIdx.x];
        float ce = y == -100 ? 0.f : r.ms + logf(r.z1) - __bfloat162float(srow[y]);
        loss[blockIdx.x] = alpha * kl * T * T + (1.f - alpha) * ce;
    }
}

torch::Tensor distill_cuda(torch::Tensor student, torch::Tensor teacher, torch::Tensor labels, double T, double alpha) {
    int rows = student.size(0), V = student.size(1);
    auto loss = torch::empty({rows}, student.options().dtype(torch::kFloat32));
    auto kernel = T == 2.0 ? distill_kernel<true> : distill_kernel<false>;
    kernel<<<rows, 128, 0, c10::cuda::getCurrentCUDAStream()>>>(
        (const __nv_bfloat16*)student.data_ptr(), (const __nv_bfloat16*)teacher.data_ptr(),
        labels.data_ptr<int64_t>(), loss.data_ptr<float>(), V, (float)T, (float)alpha);
    return loss;
}
"""

distill_cpp_source = (
    "torch::Tensor distill_cuda(torch::Tensor student, torch::Tensor teacher, torch::Tensor labels, double T, double alpha);"
)

distill = load_inline(
    name="distill_online",
    cpp_sources=distill_cpp_source,
    cuda_sources=distill_source,
    functions=["distill_cuda"],
    verbose=False,
)


class ModelNew(nn.Module):
    def __init__(self, temperature, alpha):
        super(ModelNew, self).__init__()
        self.temperature = temperature
        self.alpha = alpha

    def forward(self, student, teacher, labels):
        return distill.distill_cuda(student.contiguous(), teacher.contiguous(), labels, self.temperature, self.alpha)
