import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

# Soft quantization is attention with K = V = codebook and a bias of -|c|^2 / T on each key.
# The whole codebook sits in shared memory, so after the first barrier the warps run on their own:
# 32 points each, 32 codes at a time, with an online softmax. The logits never leave registers.
flash_vq_source = r"""
#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAException.h>
#include <cuda_fp16.h>

namespace vq {

constexpr int kDim = 64;
constexpr int kPitch = 72;      // halves; the padding keeps ldmatrix free of bank conflicts
constexpr int kThreads = 256;

template <bool kTranspose>
__device__ __forceinline__ uint4 load_matrices(const __half* p) {
    uint4 r;
    const uint32_t addr = (uint32_t)__cvta_generic_to_shared(p);
    if (kTranspose)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(r.x), "=r"(r.y), "=r"(r.z), "=r"(r.w) : "r"(addr));
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(r.x), "=r"(r.y), "=r"(r.z), "=r"(r.w) : "r"(addr));
    return r;
}

__device__ __forceinline__ void multiply(float4& c, const uint4& a, uint32_t b0, uint32_t b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(c.x), "+f"(c.y), "+f"(c.z), "+f"(c.w)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

__device__ __forceinline__ uint32_t halves(float lo, float hi) {
    uint32_t r;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(r) : "f"(hi), "f"(lo));
    return r;
}

__device__ __forceinline__ float quad_max(float v) {
    v = fmaxf(v, __shfl_xor_sync(0xffffffff, v, 1));
    return fmaxf(v, __shfl_xor_sync(0xffffffff, v, 2));
}

__global__ void __launch_bounds__(kThreads)
soft_quantize_kernel(const uint32_t* __restrict__ x, const uint4* __restrict__ codebook, uint32_t* __restrict__ out,
                     int points, int codes, float gain) {
    extern __shared__ uint4 smem[];
    __half* book = reinterpret_cast<__half*>(smem);
    float* offset = reinterpret_cast<float*>(book + codes * kPitch);   // -|c|^2 / 2

    for (int i = threadIdx.x; i < codes * 8; i += kThreads) {
        const uint4 v = codebook[i];
        smem[(i >> 3) * (kPitch / 8) + (i & 7)] = v;
        float sq = 0.0f;
        #pragma unroll
        for (int j = 0; j < 4; j++) {
            const float2 f = __half22float2(reinterpret_cast<const __half2*>(&v)[j]);
            sq += f.x * f.x + f.y * f.y;
        }
        for (int d = 1; d < 8; d *= 2) sq += __shfl_xor_sync(0xffffffff, sq, d);
        if ((i & 7) == 0) offset[i >> 3] = -0.5f * sq;
    }
    __syncthreads();

    const int lane = threadIdx.x & 31, g = lane >> 2, t = lane & 3;
    const uint32_t ones = 0x3c003c00u;

    for (int p0 = blockIdx.x * kThreads + (threadIdx.x & ~31); p0 < points; p0 += gridDim.x * kThreads) {
        uint4 a[2][4];
        float4 mix[2][8] = {}, mass[2] = {};
        float2 peak[2];
        #pragma unroll
        for (int m = 0; m < 2; m++) {
            const uint32_t* upper = x + (size_t)min(p0 + 16 * m + g, points - 1) * 32 + t;
            const uint32_t* lower = x + (size_t)min(p0 + 16 * m + g + 8, points - 1) * 32 + t;
            #pragma unroll
            for (int k = 0; k < 4; k++) a[m][k] = make_uint4(upper[8 * k], lower[8 * k], upper[8 * k + 4], lower[8 * k + 4]);
            peak[m] = make_float2(-1e30f, -1e30f);
        }

        for (int c0 = 0; c0 < codes; c0 += 32) {
            // x.c - |c|^2 / 2: the bias is the accumulator's starting value
            float4 s[2][4];
            #pragma unroll
            for (int n = 0; n < 4; n++) {
                const float2 o = *reinterpret_cast<const float2*>(offset + c0 + 8 * n + 2 * t);
                s[0][n] = s[1][n] = make_float4(o.x, o.y, o.x, o.y);
                #pragma unroll
                for (int k = 0; k < 2; k++) {
                    const uint4 b = load_matrices<false>(book + (c0 + 8 * n + (lane & 7)) * kPitch + 32 * k + (lane >> 3) * 8);
                    #pragma unroll
                    for (int m = 0; m < 2; m++) {
                        multiply(s[m][n], a[m][2 * k], b.x, b.y);
                        multiply(s[m][n], a[m][2 * k + 1], b.z, b.w);
                    }
                }
            }

            uint4 prob[2][2];
            #pragma unroll
            for (int m = 0; m < 2; m++) {
                float u = peak[m].x, l = peak[m].y;
                #pragma unroll
                for (int n = 0; n < 4; n++) {
                    u = fmaxf(u, fmaxf(s[m][n].x, s[m][n].y));
                    l = fmaxf(l, fmaxf(s[m][n].z, s[m][n].w));
                }
                // Rescale only when some row has outgrown its reference by 2^8, which half still holds
                if (__any_sync(0xffffffff, fmaxf(u - peak[m].x, l - peak[m].y) * gain > 8.0f)) {
                    u = quad_max(u);
                    l = quad_max(l);
                    const float fu = exp2f((peak[m].x - u) * gain), fl = exp2f((peak[m].y - l) * gain);
                    peak[m] = make_float2(u, l);
                    mass[m].x *= fu;
                    mass[m].z *= fl;
                    #pragma unroll
                    for (int n = 0; n < 8; n++) {
                        mix[m][n].x *= fu; mix[m][n].y *= fu;
                        mix[m][n].z *= fl; mix[m][n].w *= fl;
                    }
                }
                const float bu = -peak[m].x * gain, bl = -peak[m].y * gain;
                #pragma unroll
                for (int k = 0; k < 2; k++) {
                    const float4 e = s[m][2 * k], f = s[m][2 * k + 1];
                    prob[m][k] = make_uint4(halves(exp2f(e.x * gain + bu), exp2f(e.y * gain + bu)),
                                            halves(exp2f(e.z * gain + bl), exp2f(e.w * gain + bl)),
                                            halves(exp2f(f.x * gain + bu), exp2f(f.y * gain + bu)),
                                            halves(exp2f(f.z * gain + bl), exp2f(f.w * gain + bl)));
                    multiply(mass[m], prob[m][k], ones, ones);   // row sums on the tensor core
                }
            }

            #pragma unroll
            for (int k = 0; k < 2; k++) {
                #pragma unroll
                for (int n = 0; n < 4; n++) {
                    const uint4 b = load_matrices<true>(book + (c0 + 16 * k + (lane & 15)) * kPitch + 16 * n + (lane >> 4) * 8);
                    #pragma unroll
                    for (int m = 0; m < 2; m++) {
                        multiply(mix[m][2 * n], prob[m][k], b.x, b.y);
                        multiply(mix[m][2 * n + 1], prob[m][k], b.z, b.w);
                    }
                }
            }
        }

        #pragma unroll
        for (int m = 0; m < 2; m++) {
            const int p = p0 + 16 * m + g;
            const float iu = 1.0f / mass[m].x, il = 1.0f / mass[m].z;
            #pragma unroll
            for (int n = 0; n < 8; n++) {
                if (p < points) out[(size_t)p * 32 + 4 * n + t] = halves(mix[m][n].x * iu, mix[m][n].y * iu);
                if (p + 8 < points) out[(size_t)(p + 8) * 32 + 4 * n + t] = halves(mix[m][n].z * il, mix[m][n].w * il);
            }
        }
    }
}

}  // namespace vq

torch::Tensor soft_quantize_cuda(torch::Tensor x, torch::Tensor codebook, double temperature) {
    TORCH_CHECK(x.is_cuda() && x.scalar_type() == torch::kHalf && x.size(1) == vq::kDim, "x must be CUDA float16, 64 wide");
    TORCH_CHECK(codebook.size(0) % 32 == 0, "the number of codes must be a multiple of 32");
    x = x.contiguous();
    const int points = x.size(0), codes = codebook.size(0);
    const int bytes = codes * (vq::kPitch * 2 + 4);
    C10_CUDA_CHECK(cudaFuncSetAttribute(vq::soft_quantize_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));

    auto out = torch::empty_like(x);
    const int blocks = std::min((points + vq::kThreads - 1) / vq::kThreads, at::cuda::getCurrentDeviceProperties()->multiProcessorCount);
    vq::soft_quantize_kernel<<<blocks, vq::kThreads, bytes, at::cuda::getCurrentCUDAStream()>>>(
        static_cast<const uint32_t*>(x.data_ptr()), static_cast<const uint4*>(codebook.data_ptr()),
        static_cast<uint32_t*>(out.data_ptr()), points, codes, (float)(2.0 * 1.4426950408889634 / temperature));
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}
"""

flash_vq = load_inline(
    name="flash_vq",
    cpp_sources="torch::Tensor soft_quantize_cuda(torch::Tensor x, torch::Tensor codebook, double temperature);",
    cuda_sources=flash_vq_source,
    functions=["soft_quantize_cuda"],
    extra_cuda_cflags=["-O3", "--use_fast_math"],
    verbose=False,
)


class ModelNew(nn.Module):
    def __init__(self, codes, width, temperature):
        super(ModelNew, self).__init__()
        self.codebook = nn.Parameter(torch.randn(codes, width, dtype=torch.float16))
        self.temperature = temperature
        self.ext = flash_vq

    def forward(self, x):
        return self.ext.soft_quantize_cuda(x, self.codebook, self.temperature)
