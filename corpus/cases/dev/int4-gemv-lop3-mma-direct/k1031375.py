import torch
from torch.utils.cpp_extension import load_inline

CUDA_SRC = r"""
#include <cuda_fp16.h>
#include <stdint.h>

// Weights are the A operand, straight from global memory. Tokens are the n8 side.
// k order inside an mma is free, so x is permuted to match what lop3 gives: nibbles (j, j+4).
constexpr int NW = 16;  // warps split K
constexpr int MT = 4;   // m16 tiles per CTA

__device__ __forceinline__ void dequant(uint32_t w, uint32_t (&h)[4]) {
#pragma unroll
  for (int i = 0; i < 2; i++, w >>= 8) {
    uint32_t a, b;
    asm("lop3.b32 %0, %1, 0x000f000f, 0x64006400, 0xea;" : "=r"(a) : "r"(w));
    asm("lop3.b32 %0, %1, 0x00f000f0, 0x64006400, 0xea;" : "=r"(b) : "r"(w));
    asm("sub.f16x2 %0, %1, %2;" : "=r"(h[2 * i]) : "r"(a), "r"(0x64086408));                               // - 1032
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(h[2 * i + 1]) : "r"(b), "r"(0x2c002c00), "r"(0xd480d480));  // / 16 - 72
  }
}

__device__ __forceinline__ void mma(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

__global__ __launch_bounds__(NW * 32)
void gemv(const __half *__restrict__ x, const uint4 *__restrict__ wq, const __half *__restrict__ sc, __half *__restrict__ y, int T, int N, int K) {
  __shared__ float red[NW][8][MT * 16 + 4];
  const int warp = threadIdx.x >> 5, g = (threadIdx.x & 31) >> 2, c = threadIdx.x & 3;
  const int n0 = blockIdx.x * MT * 16, G = K >> 7;
  float acc[MT][4] = {};

  for (int kg = warp; kg < G; kg += NW) {
    uint32_t w[MT * 2][4];
    float s[MT * 2];
#pragma unroll
    for (int r = 0; r < MT * 2; r++) {
      const int idx = min(n0 + r * 8 + g, N - 1) * G + kg;
      asm volatile("ld.global.nc.L1::no_allocate.L2::256B.v4.b32 {%0,%1,%2,%3}, [%4];"
                   : "=r"(w[r][0]), "=r"(w[r][1]), "=r"(w[r][2]), "=r"(w[r][3]) : "l"(wq + (size_t)idx * 4 + c));
      s[r] = __half2float(sc[idx]);
    }
    uint32_t b[4][4];
#pragma unroll
    for (int j = 0; j < 4; j++) {
      uint4 v = {0, 0, 0, 0};
      if (g < T) v = __ldg((const uint4 *)(x + g * K + kg * 128 + c * 32) + j);
      b[j][0] = __byte_perm(v.x, v.z, 0x5410);
      b[j][1] = __byte_perm(v.x, v.z, 0x7632);
      b[j][2] = __byte_perm(v.y, v.w, 0x5410);
      b[j][3] = __byte_perm(v.y, v.w, 0x7632);
    }
#pragma unroll
    for (int m = 0; m < MT; m++) {
      float d[4] = {};
#pragma unroll
      for (int j = 0; j < 4; j++) {
        uint32_t top[4], bot[4];
        dequant(w[2 * m][j], top);
        dequant(w[2 * m + 1][j], bot);
        mma(d, top[0], bot[0], top[1], bot[1], b[j][0], b[j][1]);
        mma(d, top[2], bot[2], top[3], bot[3], b[j][2], b[j][3]);
      }
#pragma unroll
      for (int e = 0; e < 4; e++) acc[m][e] = fmaf(d[e], s[2 * m + (e >> 1)], acc[m][e]);
    }
  }

#pragma unroll
  for (int m = 0; m < MT; m++)
#pragma unroll
    for (int e = 0; e < 4; e++) red[warp][c * 2 + (e & 1)][m * 16 + (e >> 1) * 8 + g] = acc[m][e];
  __syncthreads();
  const int t = threadIdx.x >> 6, r = threadIdx.x & 63;
  if (t < T && n0 + r < N) {
    float v = 0.f;
#pragma unroll
    for (int i = 0; i < NW; i++) v += red[i][t][r];
    y[t * N + n0 + r] = __float2half_rn(v);
  }
}

void w4a16(uint64_t x, uint64_t w, uint64_t s, uint64_t y, int T, int N, int K, uint64_t stream) {
  gemv<<<(N + 63) / 64, NW * 32, 0, (cudaStream_t)stream>>>((__half *)x, (uint4 *)w, (__half *)s, (__half *)y, T, N, K);
}
"""

CPP_SRC = r"""
#include <pybind11/pybind11.h>
void w4a16(uint64_t x, uint64_t w, uint64_t s, uint64_t y, int T, int N, int K, uint64_t stream);
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("w4a16", &w4a16); }
"""

w4a16 = load_inline("w4a16_lop3", CPP_SRC, CUDA_SRC, functions=None, extra_cuda_cflags=["-O3"], no_implicit_headers=True).w4a16


def custom_kernel(data):
    x, packed, scales = data
    (T, K), N = x.shape, packed.shape[0]
    assert T <= 8
    y = x.new_empty(T, N)
    w4a16(x.data_ptr(), packed.data_ptr(), scales.data_ptr(), y.data_ptr(), T, N, K, torch.cuda.current_stream().cuda_stream)
    return y
