import torch
from torch.utils.cpp_extension import load_inline

CUDA_SRC = r"""
#include <ATen/ATen.h>
#include <ATen/cuda/CUDAContext.h>
#include <torch/library.h>
#include <cuda_fp16.h>

// 128x128x128 tile, 4 warps of 64x64, 3 stages, 2 CTAs per SM
constexpr int BLOCK = 128;
constexpr int NUM_STAGES = 3;
constexpr int OPERAND = BLOCK * BLOCK;
constexpr int OUT_PITCH = BLOCK + 8;

struct Frags { uint32_t a[4][4], b[4][4]; };

__device__ inline void ldmatrix_x4(uint32_t r[4], uint32_t addr) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(addr));
}

__device__ inline void imma(int c[4], const uint32_t a[4], const uint32_t b[2]) {
  asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

__device__ inline void g2s(uint32_t dst, const int8_t *src, int row0, int rows, int k0, int K) {
  const int r = threadIdx.x / 8, chunk = threadIdx.x % 8, k = k0 + chunk * 16;
  dst += r * 128 + (chunk ^ (r % 8)) * 16;
#pragma unroll
  for (int i = 0; i < 8; i++)
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
                 :: "r"(dst + i * 2048), "l"(src + min(row0 + r + i * 16, rows - 1) * K + min(k, K - 16)), "r"(k < K ? 16 : 0));
}

__global__ __launch_bounds__(128, 2)
void scaled_mm_kernel(const int8_t *A, const int8_t *B, const float *row_scale, const float *col_scale, const float *bias, half *C, int M, int N, int K) {
  extern __shared__ __align__(128) char smem[];
  const uint32_t smem_u32 = __cvta_generic_to_shared(smem);
  const int lane = threadIdx.x % 32, warp_m = threadIdx.x / 64 * 64, warp_n = threadIdx.x / 32 % 2 * 64;
  const int off_m = blockIdx.y * BLOCK, off_n = blockIdx.x * BLOCK, iters = (K + BLOCK - 1) / BLOCK;

  auto prefetch = [&](int i) {
    if (i < iters) {
      const uint32_t dst = smem_u32 + i % NUM_STAGES * 2 * OPERAND;
      g2s(dst, A, off_m, M, i * BLOCK, K);
      g2s(dst + OPERAND, B, off_n, N, i * BLOCK, K);
    }
    asm volatile("cp.async.commit_group;");
  };
  const uint32_t a_lane = (warp_m + lane % 16) * 128 + ((lane / 16) ^ (lane % 8)) * 16;
  const uint32_t b_lane = OPERAND + (warp_n + lane / 16 * 8 + lane % 8) * 128 + ((lane / 8 % 2) ^ (lane % 8)) * 16;
  auto s2r = [&](Frags &f, int i, int k) {
    const uint32_t base = smem_u32 + i % NUM_STAGES * 2 * OPERAND;
#pragma unroll
    for (int j = 0; j < 4; j++) {
      ldmatrix_x4(f.a[j], base + (a_lane ^ (k * 32)) + j * 2048);
      ldmatrix_x4(f.b[j], base + (b_lane ^ (k * 32)) + j * 2048);
    }
  };

  int acc[4][8][4] = {};
  Frags f[2];
  prefetch(0);
  prefetch(1);
  asm volatile("cp.async.wait_group 1;" ::: "memory");
  __syncthreads();
  s2r(f[0], 0, 0);

  for (int i = 0; i < iters; i++) {
#pragma unroll
    for (int k = 0; k < 4; k++) {
      if (k == 3) {
        asm volatile("cp.async.wait_group 1;" ::: "memory");
        __syncthreads();
      }
      s2r(f[(k + 1) % 2], i + k / 3, (k + 1) % 4);
      if (k == 0) prefetch(i + 2);
#pragma unroll
      for (int m = 0; m < 4; m++)
#pragma unroll
        for (int n = 0; n < 8; n++) imma(acc[m][n], f[k % 2].a[m], f[k % 2].b[n / 2] + n % 2 * 2);
    }
  }
  __syncthreads();

  half *tile = reinterpret_cast<half *>(smem);
  float rs[8];
#pragma unroll
  for (int r = 0; r < 8; r++) rs[r] = row_scale[min(off_m + warp_m + r * 8 + lane / 4, M - 1)];
#pragma unroll
  for (int n = 0; n < 8; n++) {
    const int col = warp_n + n * 8 + lane % 4 * 2, gc = min(off_n + col, N - 2);
    const float2 cs = *reinterpret_cast<const float2 *>(col_scale + gc), b = *reinterpret_cast<const float2 *>(bias + gc);
#pragma unroll
    for (int r = 0; r < 8; r++) {
      const int *v = acc[r / 2][n] + r % 2 * 2;
      *reinterpret_cast<half2 *>(tile + (warp_m + r * 8 + lane / 4) * OUT_PITCH + col) =
          __floats2half2_rn(v[0] * rs[r] * cs.x + b.x, v[1] * rs[r] * cs.y + b.y);
    }
  }
  __syncthreads();
  const int col = threadIdx.x % 16 * 8;
  if (off_n + col < N)
    for (int r = threadIdx.x / 16; r < min(BLOCK, M - off_m); r += 8)
      *reinterpret_cast<int4 *>(C + (size_t)(off_m + r) * N + off_n + col) = *reinterpret_cast<int4 *>(tile + r * OUT_PITCH + col);
}

at::Tensor scaled_mm(const at::Tensor &a, const at::Tensor &w, const at::Tensor &a_scale, const at::Tensor &w_scale, const at::Tensor &bias) {
  const int M = a.size(0), N = w.size(0), K = a.size(1), smem = NUM_STAGES * 2 * OPERAND;
  TORCH_CHECK(K % 16 == 0 && N % 8 == 0);
  at::Tensor out = at::empty({M, N}, a.options().dtype(at::kHalf));
  cudaFuncSetAttribute(scaled_mm_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, smem);
  scaled_mm_kernel<<<dim3((N + BLOCK - 1) / BLOCK, (M + BLOCK - 1) / BLOCK), 128, smem, at::cuda::getCurrentCUDAStream()>>>(
      a.data_ptr<int8_t>(), w.data_ptr<int8_t>(), a_scale.data_ptr<float>(), w_scale.data_ptr<float>(), bias.data_ptr<float>(),
      reinterpret_cast<half *>(out.data_ptr()), M, N, K);
  return out;
}

TORCH_LIBRARY(imma, m) { m.def("scaled_mm(Tensor a, Tensor w, Tensor a_scale, Tensor w_scale, Tensor bias) -> Tensor"); }
TORCH_LIBRARY_IMPL(imma, CUDA, m) { m.impl("scaled_mm", &scaled_mm); }
"""

load_inline("imma_multistage", cpp_sources="", cuda_sources=CUDA_SRC, extra_cuda_cflags=["-O3", "-lineinfo"], is_python_module=False)


def custom_kernel(data):
    return torch.ops.imma.scaled_mm(*data)
