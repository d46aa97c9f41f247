import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

SRC = r"""
#include <torch/extension.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_bf16.h>

using bf = __nv_bfloat16;
using u32 = unsigned;

// One block per (sequence, kv head). Each of its four warps streams every fourth page
// through a private cp.async ring, so the main loop has no block barriers.
constexpr int kDepth = 3;
constexpr int kRow = 272;             // bytes per token in shared memory
constexpr int kSlot = 32 * kRow;      // a page of K, then a page of V
constexpr int kShared = 4 * kDepth * kSlot;

// Only rows 0..3 of the A operand hold query heads, so its lower half is zero.
__device__ __forceinline__ void mma_top(float (&c)[4], u32 a0, u32 a2, u32 b0, u32 b1) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%5}, {%7,%8}, {%0,%1,%2,%3};"
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : "r"(a0), "r"(0), "r"(a2), "r"(b0), "r"(b1));
}

__global__ void __launch_bounds__(128) gqa_decode(const bf* __restrict__ q, const bf* __restrict__ kc, const bf* __restrict__ vc,
                                                  const int* __restrict__ table, const int* __restrict__ lengths,
                                                  bf* __restrict__ out, int max_pages) {
  extern __shared__ __align__(16) char ring[];
  __shared__ float w_max[4][4], w_sum[4][4];
  const int head = blockIdx.x, seq = blockIdx.y;
  const int warp = threadIdx.x >> 5, lane = threadIdx.x & 31, g = lane >> 2, t = lane & 3;
  const int len = lengths[seq], pages = (len + 15) >> 4;
  const u32 mine = (u32)__cvta_generic_to_shared(ring) + warp * kDepth * kSlot;

  auto request = [&](int it) {
    const int p = warp + 4 * it;
    if (p < pages) {
      const size_t src = ((size_t)table[seq * max_pages + p] * 128 + head) * 128 + (lane & 15) * 8;
      const u32 dst = mine + (it % kDepth) * kSlot + (lane & 15) * 16;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int tok = 2 * i + (lane >> 4);
        const int bytes = p * 16 + tok < len ? 16 : 0;
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(dst + tok * kRow), "l"(kc + src + tok * 1024), "r"(bytes));
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(dst + (16 + tok) * kRow), "l"(vc + src + tok * 1024), "r"(bytes));
      }
    }
    asm volatile("cp.async.commit_group;");
  };
  for (int it = 0; it < kDepth; ++it) request(it);

  u32 qa[16];
#pragma unroll
  for (int i = 0; i < 16; ++i)
    qa[i] = g < 4 ? reinterpret_cast<const u32*>(q)[(seq * 32 + head * 4 + g) * 64 + i * 4 + t] : 0u;

  float o[16][4] = {}, m = -1e30f, l = 0.f;
  for (int it = 0; warp + 4 * it < pages; ++it) {
    asm volatile("cp.async.wait_group 2;" ::: "memory");
    __syncwarp();
    const u32 slot = mine + (it % kDepth) * kSlot;

    float s[2][4] = {};
#pragma unroll
    for (int k = 0; k < 8; ++k) {
      u32 r0, r1, r2, r3;
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];" : "=r"(r0), "=r"(r1), "=r"(r2), "=r"(r3)
                   : "r"(slot + (lane & 15) * kRow + k * 32 + (lane >> 4) * 16));
      mma_top(s[0], qa[2 * k], qa[2 * k + 1], r0, r2);
      mma_top(s[1], qa[2 * k], qa[2 * k + 1], r1, r3);
    }

    float e[4], peak = m;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int tok = (warp + 4 * it) * 16 + (i >> 1) * 8 + 2 * t + (i & 1);
      e[i] = tok < len ? s[i >> 1][i & 1] * (0.08838834764f * 1.44269504089f) : -INFINITY;
      peak = fmaxf(peak, e[i]);
    }
    peak = fmaxf(peak, __shfl_xor_sync(~0u, peak, 1));
    peak = fmaxf(peak, __shfl_xor_sync(~0u, peak, 2));
    const float keep = exp2f(m - peak);
    m = peak;
    __nv_bfloat162 p0 = __floats2bfloat162_rn(exp2f(e[0] - m), exp2f(e[1] - m));
    __nv_bfloat162 p1 = __floats2bfloat162_rn(exp2f(e[2] - m), exp2f(e[3] - m));
    // what rounding to bf16 lost goes through a second mma
    __nv_bfloat162 d0 = __floats2bfloat162_rn(exp2f(e[0] - m) - __low2float(p0), exp2f(e[1] - m) - __high2float(p0));
    __nv_bfloat162 d1 = __floats2bfloat162_rn(exp2f(e[2] - m) - __low2float(p1), exp2f(e[3] - m) - __high2float(p1));
    l = l * keep + exp2f(e[0] - m) + exp2f(e[1] - m) + exp2f(e[2] - m) + exp2f(e[3] - m);

#pragma unroll
    for (int n = 0; n < 16; n += 2) {
      u32 r[4];
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];" : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                   : "r"(slot + (16 + (lane & 15)) * kRow + n * 16 + (lane >> 4) * 16));
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        o[n + j][0] *= keep;
        o[n + j][1] *= keep;
        mma_top(o[n + j], *(u32*)&p0, *(u32*)&p1, r[2 * j], r[2 * j + 1]);
        mma_top(o[n + j], *(u32*)&d0, *(u32*)&d1, r[2 * j], r[2 * j + 1]);
      }
    }
    __syncwarp();
    request(it + kDepth);
  }

  l += __shfl_xor_sync(~0u, l, 1);
  l += __shfl_xor_sync(~0u, l, 2);
  __syncthreads();
  float* parts = reinterpret_cast<float*>(ring);
  if (g < 4) {
    if (t == 0) { w_max[warp][g] = m; w_sum[warp][g] = l; }
#pragma unroll
    for (int n = 0; n < 16; ++n)
      *reinterpret_cast<float2*>(parts + (warp * 4 + g) * 128 + n * 8 + 2 * t) = make_float2(o[n][0], o[n][1]);
  }
  __syncthreads();
#pragma unroll
  for (int h = 0; h < 4; ++h) {
    const float top = fmaxf(fmaxf(w_max[0][h], w_max[1][h]), fmaxf(w_max[2][h], w_max[3][h]));
    float num = 0.f, den = 0.f;
    for (int w = 0; w < 4; ++w) {
      const float f = exp2f(w_max[w][h] - top);
      num += f * parts[(w * 4 + h) * 128 + threadIdx.x];
      den += f * w_sum[w][h];
    }
    out[(seq * 32 + head * 4 + h) * 128 + threadIdx.x] = __float2bfloat16(num / den);
  }
}

torch::Tensor decode(torch::Tensor q, torch::Tensor k_cache, torch::Tensor v_cache, torch::Tensor table, torch::Tensor lengths) {
  static const cudaError_t opted_in = cudaFuncSetAttribute(gqa_decode, cudaFuncAttributeMaxDynamicSharedMemorySize, kShared);
  TORCH_CHECK(opted_in == cudaSuccess, "not enough shared memory");
  auto out = torch::empty_like(q);
  gqa_decode<<<dim3(8, q.size(0)), 128, kShared, c10::cuda::getCurrentCUDAStream()>>>(
      (const bf*)q.data_ptr(), (const bf*)k_cache.data_ptr(), (const bf*)v_cache.data_ptr(),
      table.data_ptr<int>(), lengths.data_ptr<int>(), (bf*)out.data_ptr(), (int)table.size(1));
  return out;
}
"""

DECL = "torch::Tensor decode(torch::Tensor q, torch::Tensor k_cache, torch::Tensor v_cache, torch::Tensor table, torch::Tensor lengths);"

_ext = load_inline(
    name="gqa_ring_decode",
    cpp_sources=DECL,
    cuda_sources=SRC,
    functions=["decode"],
    extra_cuda_cflags=["-O3", "--use_fast_math"],
)


class ModelNew(nn.Module):
    def forward(self, q, k_cache, v_cache, table, lengths):
        return _ext.decode(q, k_cache, v_cache, table, lengths)
