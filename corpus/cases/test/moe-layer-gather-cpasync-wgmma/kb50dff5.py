import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

CUDA_SRC = r"""
#include <ATen/cuda/CUDAContext.h>
#include <cuda_bf16.h>

using bf16 = __nv_bfloat16;
using bf162 = __nv_bfloat162;
constexpr int NE = 8, HID = 512, INTER = 1024;
constexpr int STAGES = 3, STAGE_BYTES = 2 * 128 * 128, SMEM = STAGES * STAGE_BYTES + 1024;

// block e lists the (token, k) pairs of expert e
__global__ void route(const int *experts, int *list, int *count, int pairs) {
  __shared__ int n;
  if (threadIdx.x == 0) n = 0;
  __syncthreads();
  const int lane = threadIdx.x & 31;
  for (int base = 0; base < pairs; base += 1024) {
    const int i = base + threadIdx.x;
    const bool hit = i < pairs && experts[i] == blockIdx.x;
    const unsigned votes = __ballot_sync(~0u, hit);
    int at = lane ? 0 : atomicAdd(&n, __popc(votes));
    at = __shfl_sync(~0u, at, 0) + __popc(votes & ((1u << lane) - 1));
    if (hit) list[blockIdx.x * pairs + at] = i;
  }
  __syncthreads();
  if (threadIdx.x == 0) count[blockIdx.x] = n;
}

#define R8(b) "+f"(d[b]), "+f"(d[b + 1]), "+f"(d[b + 2]), "+f"(d[b + 3]), "+f"(d[b + 4]), "+f"(d[b + 5]), "+f"(d[b + 6]), "+f"(d[b + 7])
#define R64 R8(0), R8(8), R8(16), R8(24), R8(32), R8(40), R8(48), R8(56)

__device__ __forceinline__ void wgmma128(float (&d)[64], uint32_t a, uint32_t b) {
  const uint64_t hi = 0x4000004000010000ull;
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 "
               "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,"
               "%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63},"
               "%64, %65, 1, 1, 1, 0, 0;" : R64 : "l"(hi | (a >> 4 & 0x3fff)), "l"(hi | (b >> 4 & 0x3fff)));
}

// UP: 64 gate and 64 up columns per tile. Rows of the outputs are indexed by pair.
template <bool UP>
__global__ __launch_bounds__(256, 2)
void grouped(const bf16 *__restrict__ A, const bf16 *__restrict__ W, bf16 *__restrict__ C, const int *__restrict__ list, const int *__restrict__ count, int pairs) {
  constexpr int K = UP ? HID : INTER, NK = K / 64;
  extern __shared__ char dyn[];
  int e = 0, m0 = blockIdx.y * 128, rows = 0;
  for (; e < NE; e++) {
    rows = count[e];
    if (m0 < rows) break;
    m0 -= (rows + 127) & ~127;
  }
  if (e == NE) return;
  list += e * pairs;

  const int tid = threadIdx.x;
  const uint32_t sm = ((uint32_t)__cvta_generic_to_shared(dyn) + 1023) & ~1023;
  int ao[4], wo[4];
#pragma unroll
  for (int i = 0; i < 4; i++) {
    const int r = i * 32 + tid / 8;
    ao[i] = (list[min(m0 + r, rows - 1)] >> (UP ? 1 : 0)) * K + tid % 8 * 8;
    wo[i] = (UP ? e * 2 * INTER + r / 64 * INTER + blockIdx.x * 64 + r % 64 : e * HID + blockIdx.x * 128 + r) * K + tid % 8 * 8;
  }
  auto fill = [&](int k) {
    const uint32_t dst = sm + k % STAGES * STAGE_BYTES + tid / 8 * 128 + ((tid ^ tid / 8) & 7) * 16;
    if (k < NK) {
#pragma unroll
      for (int i = 0; i < 4; i++) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(dst + i * 4096), "l"(A + ao[i] + k * 64));
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(dst + i * 4096 + 16384), "l"(W + wo[i] + k * 64));
      }
    }
    asm volatile("cp.async.commit_group;");
  };
  fill(0);
  fill(1);

  float d[64] = {};
#pragma unroll 1
  for (int k = 0; k < NK; k++) {
    asm volatile("cp.async.wait_group 1;\nfence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    const uint32_t s = sm + k % STAGES * STAGE_BYTES;
    asm volatile("wgmma.fence.sync.aligned;" : R64 :: "memory");
#pragma unroll
    for (int j = 0; j < 4; j++) wgmma128(d, s + tid / 128 * 8192 + j * 32, s + 16384 + j * 32);
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    fill(k + 2);
    asm volatile("wgmma.wait_group.sync.aligned 0;" : R64 :: "memory");
  }

#pragma unroll
  for (int h = 0; h < 2; h++) {
    const int r = m0 + tid / 32 * 16 + h * 8 + tid % 32 / 4;
    if (r >= rows) continue;
    bf162 *dst = (bf162 *)(C + list[r] * (UP ? INTER : HID) + blockIdx.x * (UP ? 64 : 128)) + tid % 4;
#pragma unroll
    for (int j = 0; j < (UP ? 8 : 16); j++) {
      const int i = j * 4 + h * 2;
      bf162 v = __floats2bfloat162_rn(d[i], d[i + 1]);
      if constexpr (UP) {  // round where eager bf16 does
        const float2 g = __bfloat1622float2(v);
        v = __hmul2(__floats2bfloat162_rn(__fdividef(g.x, 1.f + __expf(-g.x)), __fdividef(g.y, 1.f + __expf(-g.y))),
                    __floats2bfloat162_rn(d[i + 32], d[i + 33]));
      }
      dst[j * 4] = v;
    }
  }
}

__global__ void combine(const uint4 *y, const float2 *w, uint4 *out, int tokens) {
  const int t = blockIdx.x * 4 + threadIdx.y;
  if (t >= tokens) return;
  uint4 a = y[t * 128 + threadIdx.x], b = y[t * 128 + 64 + threadIdx.x];
  const float2 s = w[t];
#pragma unroll
  for (int i = 0; i < 4; i++) {
    const float2 p = __bfloat1622float2(((bf162 *)&a)[i]), q = __bfloat1622float2(((bf162 *)&b)[i]);
    ((bf162 *)&a)[i] = __floats2bfloat162_rn(p.x * s.x + q.x * s.y, p.y * s.x + q.y * s.y);
  }
  out[t * 64 + threadIdx.x] = a;
}

at::Tensor moe(at::Tensor x, at::Tensor experts, at::Tensor weights, at::Tensor w1, at::Tensor w2) {
  static bool ready = false;
  if (!ready) {
    cudaFuncSetAttribute(grouped<true>, cudaFuncAttributeMaxDynamicSharedMemorySize, SMEM);
    cudaFuncSetAttribute(grouped<false>, cudaFuncAttributeMaxDynamicSharedMemorySize, SMEM);
    ready = true;
  }
  const int tokens = x.size(0), pairs = 2 * tokens, mt = pairs / 128 + NE;
  auto meta = at::empty({NE * pairs + NE}, experts.options());
  auto act = at::empty({pairs, INTER}, x.options()), y = at::empty({pairs, HID}, x.options()), out = at::empty_like(x);
  int *count = meta.data_ptr<int>(), *list = count + NE;
  cudaStream_t s = at::cuda::getCurrentCUDAStream();
  route<<<NE, 1024, 0, s>>>(experts.data_ptr<int>(), list, count, pairs);
  grouped<true><<<dim3(INTER / 64, mt), 256, SMEM, s>>>((bf16 *)x.data_ptr(), (bf16 *)w1.data_ptr(), (bf16 *)act.data_ptr(), list, count, pairs);
  grouped<false><<<dim3(HID / 128, mt), 256, SMEM, s>>>((bf16 *)act.data_ptr(), (bf16 *)w2.data_ptr(), (bf16 *)y.data_ptr(), list, count, pairs);
  combine<<<(tokens + 3) / 4, dim3(64, 4), 0, s>>>((uint4 *)y.data_ptr(), (float2 *)weights.data_ptr(), (uint4 *)out.data_ptr(), tokens);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}
"""

ext = load_inline(
    name="moe_gather_wgmma",
    cpp_sources="at::Tensor moe(at::Tensor x, at::Tensor experts, at::Tensor weights, at::Tensor w1, at::Tensor w2);",
    cuda_sources=CUDA_SRC,
    functions=["moe"],
    extra_cuda_cflags=["-O3", "-gencode=arch=compute_90a,code=sm_90a"],
)


class ModelNew(nn.Module):
    def __init__(self, hidden, intermediate):
        super().__init__()
        assert (hidden, intermediate) == (512, 1024)
        self.gate_up = nn.Parameter((torch.randn(8, 2 * intermediate, hidden) * hidden**-0.5).bfloat16())
        self.down = nn.Parameter((torch.randn(8, hidden, intermediate) * intermediate**-0.5).bfloat16())

    def forward(self, x, experts, weights):
        return ext.moe(x, experts, weights, self.gate_up, self.down)
