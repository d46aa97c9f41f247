import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

# This is attention with K = V = codebook and a bias of -|c|^2 / 2.
# The whole codebook lives in shared memory, and the weights never leave registers.
vq_cuda = r"""
#include <torch/extension.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_fp16.h>

#define CODES 512
#define STRIDE 72
#define SHARED_BYTES (CODES * STRIDE * 2 + CODES * 4)

__device__ __forceinline__ void tc(float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};\n"
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

__device__ __forceinline__ uint32_t two_halves(float lo, float hi) {
    uint32_t r;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(r) : "f"(hi), "f"(lo));
    return r;
}

__global__ void __launch_bounds__(256) soft_vq_kernel(const uint32_t* __restrict__ x, const uint4* __restrict__ book,
                                                      uint32_t* __restrict__ out, int points, float gain) {
    extern __shared__ uint4 sbook[];
    float* offset = reinterpret_cast<float*>(sbook + CODES * STRIDE / 8);
    const int lane = threadIdx.x & 31, quad = lane & 3;

#pragma unroll 4
    for (int i = threadIdx.x; i < CODES * 8; i += 256) {
        uint4 v = book[i];
        sbook[(i >> 3) * (STRIDE / 8) + (i & 7)] = v;
        float sq = 0.f;
#pragma unroll
        for (int j = 0; j < 4; j++) {
            float2 f = __half22float2(reinterpret_cast<__half2*>(&v)[j]);
            sq += f.x * f.x + f.y * f.y;
        }
        for (int m = 1; m < 8; m <<= 1) sq += __shfl_xor_sync(0xffffffff, sq, m);
        if ((i & 7) == 0) offset[i >> 3] = -0.5f * sq;
    }
    __syncthreads();
    const uint32_t sb = (uint32_t)__cvta_generic_to_shared(sbook);

    // 32 points per warp, as two 16-row tiles that share every codebook fragment
    for (int first = (blockIdx.x * 8 + (threadIdx.x >> 5)) * 32; first < points; first += gridDim.x * 256) {
        uint32_t p[2][4][4];
#pragma unroll
        for (int r = 0; r < 4; r++) {
            const uint32_t* src = x + (size_t)min(first + r * 8 + (lane >> 2), points - 1) * 32 + quad;
#pragma unroll
            for (int c = 0; c < 8; c++) p[r / 2][c / 2][(c & 1) * 2 + (r & 1)] = src[c * 4];
        }
        float mean[2][8][4] = {};
        float peak[4] = {-1e30f, -1e30f, -1e30f, -1e30f}, mass[4] = {};

#pragma unroll 1
        for (int c0 = 0; c0 < CODES; c0 += 64) {
            float s[2][8][4];
#pragma unroll
            for (int n = 0; n < 8; n++) {
                const float2 o = *reinterpret_cast<float2*>(offset + c0 + n * 8 + quad * 2);
                s[0][n][0] = s[0][n][2] = s[1][n][0] = s[1][n][2] = o.x;
                s[0][n][1] = s[0][n][3] = s[1][n][1] = s[1][n][3] = o.y;
#pragma unroll
                for (int k = 0; k < 4; k += 2) {
                    uint32_t b0, b1, b2, b3;
                    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];\n"
                                 : "=r"(b0), "=r"(b1), "=r"(b2), "=r"(b3)
                                 : "r"(sb + 2 * ((c0 + n * 8 + (lane & 7)) * STRIDE + k * 16 + (lane >> 3) * 8)));
                    tc(s[0][n], p[0][k], b0, b1);
                    tc(s[1][n], p[1][k], b0, b1);
                    tc(s[0][n], p[0][k + 1], b2, b3);
                    tc(s[1][n], p[1][k + 1], b2, b3);
                }
            }

            uint32_t w[2][4][4];
#pragma unroll
            for (int r = 0; r < 4; r++) {
                const int t = r / 2, e = (r & 1) * 2;
                float hi = peak[r];
#pragma unroll
                for (int n = 0; n < 8; n++) hi = fmaxf(hi, fmaxf(s[t][n][e], s[t][n][e + 1]));
                hi = fmaxf(hi, __shfl_xor_sync(0xffffffff, hi, 1));
                hi = fmaxf(hi, __shfl_xor_sync(0xffffffff, hi, 2));
                const float fade = exp2f((peak[r] - hi) * gain), shift = -hi * gain;
                peak[r] = hi;
                mass[r] *= fade;
#pragma unroll
                for (int n = 0; n < 8; n++) {
                    const float u = exp2f(fmaf(s[t][n][e], gain, shift)), v = exp2f(fmaf(s[t][n][e + 1], gain, shift));
                    mass[r] += u + v;
                    w[t][n / 2][(n & 1) * 2 + (r & 1)] = two_halves(u, v);
                    mean[t][n][e] *= fade;
                    mean[t][n][e + 1] *= fade;
                }
            }

#pragma unroll
            for (int k = 0; k < 4; k++)
#pragma unroll
                for (int n = 0; n < 8; n += 2) {
                    uint32_t b0, b1, b2, b3;
                    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];\n"
                                 : "=r"(b0), "=r"(b1), "=r"(b2), "=r"(b3)
                                 : "r"(sb + 2 * ((c0 + k * 16 + (lane & 15)) * STRIDE + n * 8 + (lane >> 4) * 8)));
                    tc(mean[0][n], w[0][k], b0, b1);
                    tc(mean[1][n], w[1][k], b0, b1);
                    tc(mean[0][n + 1], w[0][k], b2, b3);
                    tc(mean[1][n + 1], w[1][k], b2, b3);
                }
        }

#pragma unroll
        for (int r = 0; r < 4; r++) {
            float z = mass[r] + __shfl_xor_sync(0xffffffff, mass[r], 1);
            z = 1.f / (z + __shfl_xor_sync(0xffffffff, z, 2));
            const int point = first + r * 8 + (lane >> 2);
            if (point < points) {
#pragma unroll
                for (int n = 0; n < 8; n++)
                    out[(size_t)point * 32 + n * 4 + quad] =
                        two_halves(mean[r / 2][n][(r & 1) * 2] * z, mean[r / 2][n][(r & 1) * 2 + 1] * z);
            }
        }
    }
}

torch::Tensor soft_vq(torch::Tensor x, torch::Tensor codebook, double temperature) {
    TORCH_CHECK(codebook.size(0) == CODES && codebook.size(1) == 64, "codebook must be 512 x 64");
    const int points = x.size(0);
    auto out = torch::empty_like(x);
    cudaFuncSetAttribute(soft_vq_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, SHARED_BYTES);
    soft_vq_kernel<<<std::min(132, (points + 255) / 256), 256, SHARED_BYTES, c10::cuda::getCurrentCUDAStream()>>>(
        (const uint32_t*)x.data_ptr(), (const uint4*)codebook.data_ptr(), (uint32_t*)out.data_ptr(), points,
        (float)(2.0 * 1.4426950408889634 / temperature));
    return out;
}
"""

vq_cpp = "torch::Tensor soft_vq(torch::Tensor x, torch::Tensor codebook, double temperature);"

vq = load_inline(
    name="soft_vq_resident",
    cpp_sources=vq_cpp,
    cuda_sources=vq_cuda,
    functions=["soft_vq"],
    extra_cuda_cflags=["-O3", "--use_fast_math"],
    verbose=False,
)


class ModelNew(nn.Module):
    def __init__(self, codes, width, temperature):
        super(ModelNew, self).__init__()
        self.codebook = nn.Parameter(torch.randn(codes, width, dtype=torch.float16))
        self.temperature = temperature

    def forward(self, x):
        return vq.soft_vq(x.contiguous(), self.codebook, self.temperature)
