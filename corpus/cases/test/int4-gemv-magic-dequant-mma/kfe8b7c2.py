"""4-bit GEMV on tensor cores.

The weights are the A operand of mma.m16n8k16 (16 output rows), the tokens are B (up to 8 columns).
A dot product does not care about the order of k, so nothing is repacked: each lane loads 16 bytes of
a row, the nibbles come out in the order (0,4) (1,5) (2,6) (3,7), and x is permuted to match.
Four lanes cover exactly one group of 128 weights, so the scale is applied once per group, in float32.
"""
import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

SRC = r"""
#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include <cuda_fp16.h>

constexpr int kWarps = 8;   // split k
constexpr int kTiles = 2;   // 16-row tiles that share each x fragment

// 0x6400 is 1024 in half: OR-ing a nibble into it gives 1024 + q exactly.
__device__ __forceinline__ void unpack8(unsigned w, unsigned (&h)[4]) {
    const unsigned minus = 0x64086408u;      // 1032
    const unsigned sixteenth = 0x2c002c00u;  // 1 / 16
    const unsigned shift = 0xd480d480u;      // -72
#pragma unroll
    for (int i = 0; i < 2; ++i) {
        const unsigned lo = (w & 0x000f000fu) | 0x64006400u;
        const unsigned hi = (w & 0x00f000f0u) | 0x64006400u;
        asm("sub.f16x2 %0, %1, %2;" : "=r"(h[2 * i]) : "r"(lo), "r"(minus));
        asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(h[2 * i + 1]) : "r"(hi), "r"(sixteenth), "r"(shift));
        w >>= 8;
    }
}

__device__ __forceinline__ void mma(float (&d)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

__device__ __forceinline__ unsigned word(const uint4& v, int i) { return i == 0 ? v.x : i == 1 ? v.y : i == 2 ? v.z : v.w; }

__global__ void __launch_bounds__(kWarps * 32, 2)
w4_gemv(const uint4* __restrict__ x, const uint4* __restrict__ packed, const __half* __restrict__ scales,
        __half* __restrict__ y, int tokens, int n, int groups) {
    __shared__ float red[kWarps][8][kTiles * 16 + 1];
    const int warp = threadIdx.x >> 5, g = (threadIdx.x & 31) >> 2, t = threadIdx.x & 3;
    const int row0 = blockIdx.x * kTiles * 16;

    int row[2 * kTiles];
#pragma unroll
    for (int r = 0; r < 2 * kTiles; ++r) row[r] = min(row0 + 8 * r + g, n - 1);

    float acc[kTiles][4] = {};
#pragma unroll 2
    for (int grp = warp; grp < groups; grp += kWarps) {
        uint4 q[2 * kTiles];
        float s[2 * kTiles];
#pragma unroll
        for (int r = 0; r < 2 * kTiles; ++r) {
            const size_t at = (size_t)row[r] * groups + grp;
            q[r] = __ldcs(packed + at * 4 + t);
            s[r] = __half2float(scales[at]);
        }
        float part[kTiles][4] = {};
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            uint4 a = make_uint4(0, 0, 0, 0);
            if (g < tokens) a = __ldg(x + ((size_t)g * groups + grp) * 16 + t * 4 + i);
            const unsigned x04 = __byte_perm(a.x, a.z, 0x5410), x15 = __byte_perm(a.x, a.z, 0x7632);
            const unsigned x26 = __byte_perm(a.y, a.w, 0x5410), x37 = __byte_perm(a.y, a.w, 0x7632);
#pragma unroll
            for (int m = 0; m < kTiles; ++m) {
                unsigned top[4], bottom[4];
                unpack8(word(q[2 * m], i), top);
                unpack8(word(q[2 * m + 1], i), bottom);
                mma(part[m], top[0], bottom[0], top[1], bottom[1], x04, x15);
                mma(part[m], top[2], bottom[2], top[3], bottom[3], x26, x37);
            }
        }
#pragma unroll
        for (int m = 0; m < kTiles; ++m)
#pragma unroll
            for (int e = 0; e < 4; ++e) acc[m][e] += part[m][e] * s[2 * m + (e >> 1)];
    }

#pragma unroll
    for (int m = 0; m < kTiles; ++m)
#pragma unroll
        for (int e = 0; e < 4; ++e) red[warp][2 * t + (e & 1)][16 * m + 8 * (e >> 1) + g] = acc[m][e];
    __syncthreads();

    const int token = threadIdx.x / 32, r = threadIdx.x % 32;
    if (token < tokens && row0 + r < n) {
        float sum = 0.f;
#pragma unroll
        for (int w = 0; w < kWarps; ++w) sum += red[w][token][r];
        y[(size_t)token * n + row0 + r] = __float2half(sum);
    }
}

torch::Tensor gemv(torch::Tensor x, torch::Tensor packed, torch::Tensor scales) {
    TORCH_CHECK(x.is_contiguous() && packed.is_contiguous() && scales.is_contiguous(), "inputs must be contiguous");
    const int tokens = x.size(0), k = x.size(1), n = packed.size(0);
    TORCH_CHECK(tokens <= 8, "at most 8 tokens");
    TORCH_CHECK(k % 128 == 0, "k must be a multiple of the group size");
    auto y = torch::empty({tokens, n}, x.options());
    w4_gemv<<<(n + 31) / 32, kWarps * 32, 0, at::cuda::getCurrentCUDAStream()>>>(
        (const uint4*)x.data_ptr(), (const uint4*)packed.data_ptr(), (const __half*)scales.data_ptr(),
        (__half*)y.data_ptr(), tokens, n, k / 128);
    return y;
}
"""

w4 = load_inline(
    name="w4a16_mma_gemv",
    cpp_sources="torch::Tensor gemv(torch::Tensor x, torch::Tensor packed, torch::Tensor scales);",
    cuda_sources=SRC,
    functions=["gemv"],
    extra_cuda_cflags=["-O3"],
)


class ModelNew(nn.Module):
    def forward(self, x, packed, scales):
        return w4.gemv(x, packed, scales)
