# S^T = K q^T and O^T = V^T P^T, so the 4 query heads sit on the n8 side of the mma.
# Each warp has its own cp.async ring of pages. No block barrier until the merge.
import torch
from torch.utils.cpp_extension import load_inline

CUDA_SRC = r"""
#include <cuda_bf16.h>
#include <stdint.h>
#include <math.h>
typedef uint32_t u32;

constexpr int NW = 4, STAGES = 3, PAGE_BYTES = 8192;
constexpr int SMEM = NW * STAGES * PAGE_BYTES;

__device__ __forceinline__ void mma(float *c, const u32 *a, u32 b0, u32 b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
__device__ __forceinline__ u32 pack_t(float a, float b) {
  u32 r;
  asm volatile("{.reg .b32 t; cvt.rn.bf16x2.f32 t, %2, %1; movmatrix.sync.aligned.m8n8.trans.b16 %0, t;}" : "=r"(r) : "f"(a), "f"(b));
  return r;
}
__device__ __forceinline__ u32 swz(int row, int chunk) { return row * 256 + ((chunk ^ (row & 7)) << 4); }

__global__ __launch_bounds__(NW * 32)
void decode(const u32 *Q, const char *K, const char *V, const int *table, const int *lens, __nv_bfloat16 *O, int P) {
  extern __shared__ __align__(128) char smem[];
  __shared__ float sm_m[NW][4], sm_l[NW][4];
  const int kv = blockIdx.x, seq = blockIdx.y;
  const int warp = threadIdx.x >> 5, lane = threadIdx.x & 31, g = lane >> 2, c = lane & 3;
  const int len = min(lens[seq], P * 16), pages = (len + 15) >> 4;
  const u32 ring = (u32)__cvta_generic_to_shared(smem) + warp * STAGES * PAGE_BYTES;
  table += seq * P;

  int ahead = table[min(warp, P - 1)];
  auto issue = [&](int it) {
    const int p = warp + it * NW;
    if (p < pages) {
      const size_t src = (size_t)ahead * 32768 + kv * 256 + (lane & 15) * 16;
      ahead = table[min(p + NW, P - 1)];
#pragma unroll
      for (int i = 0; i < 8; i++) {
        const int row = i * 2 + (lane >> 4), sz = p * 16 + row < len ? 16 : 0;
        const u32 dst = ring + it % STAGES * PAGE_BYTES + swz(row, lane & 15);
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(dst), "l"(K + src + row * 2048), "r"(sz));
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(dst + 4096), "l"(V + src + row * 2048), "r"(sz));
      }
    }
    asm volatile("cp.async.commit_group;");
  };
  for (int i = 0; i < STAGES - 1; i++) issue(i);

  u32 q[16];
#pragma unroll
  for (int i = 0; i < 16; i++) q[i] = Q[(seq * 32 + kv * 4 + (g & 3)) * 64 + i * 4 + c];

  float o[8][4] = {}, m[2] = {-1e30f, -1e30f}, l[2] = {};
  for (int it = 0, p = warp; p < pages; it++, p += NW) {
    __syncwarp();
    issue(it + STAGES - 1);
    asm volatile("cp.async.wait_group %0;" :: "n"(STAGES - 1) : "memory");
    __syncwarp();
    const u32 buf = ring + it % STAGES * PAGE_BYTES;

    float s[4] = {};
    u32 a[4];
#pragma unroll
    for (int k = 0; k < 8; k++) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                   : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3]) : "r"(buf + swz(lane & 15, k * 2 + (lane >> 4))));
      mma(s, a, q[2 * k], q[2 * k + 1]);
    }
#pragma unroll
    for (int e = 0; e < 4; e++) s[e] = p * 16 + g + (e >> 1) * 8 < len ? s[e] * (0.08838834765f * 1.44269504f) : -INFINITY;
#pragma unroll
    for (int h = 0; h < 2; h++) {
      float mx = fmaxf(m[h], fmaxf(s[h], s[h + 2]));
      for (int d = 4; d < 32; d *= 2) mx = fmaxf(mx, __shfl_xor_sync(~0u, mx, d));
      const float f = exp2f(m[h] - mx);
      m[h] = mx;
      s[h] = exp2f(s[h] - mx);
      s[h + 2] = exp2f(s[h + 2] - mx);
      l[h] = l[h] * f + s[h] + s[h + 2];
#pragma unroll
      for (int d = 0; d < 8; d++) { o[d][h] *= f; o[d][h + 2] *= f; }
    }
    // columns 4..7 repeat the heads, so they carry the bf16 rounding error of P for free
    if (c >= 2)
#pragma unroll
      for (int e = 0; e < 4; e++) s[e] -= __bfloat162float(__float2bfloat16_rn(s[e]));
    const u32 p0 = pack_t(s[0], s[1]), p1 = pack_t(s[2], s[3]);
#pragma unroll
    for (int d = 0; d < 8; d++) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                   : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3])
                   : "r"(buf + 4096 + swz((lane & 7) + (lane >> 4) * 8, d * 2 + (lane >> 3 & 1))));
      mma(o[d], a, p0, p1);
    }
  }
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();

  float *part = (float *)smem;  // [warp][8][132]
#pragma unroll
  for (int h = 0; h < 2; h++) {
    for (int d = 4; d < 32; d *= 2) l[h] += __shfl_xor_sync(~0u, l[h], d);
    if (lane < 2) { sm_m[warp][c * 2 + h] = m[h]; sm_l[warp][c * 2 + h] = l[h]; }
#pragma unroll
    for (int d = 0; d < 16; d++) part[(warp * 8 + c * 2 + h) * 132 + d * 8 + g] = o[d >> 1][(d & 1) * 2 + h];
  }
  __syncthreads();
  for (int h = 0; h < 4; h++) {
    float mx = -1e30f, num = 0.f, den = 0.f;
    for (int w = 0; w < NW; w++) mx = fmaxf(mx, sm_m[w][h]);
    for (int w = 0; w < NW; w++) {
      const float f = exp2f(sm_m[w][h] - mx);
      den += f * sm_l[w][h];
      num += f * (part[(w * 8 + h) * 132 + threadIdx.x] + part[(w * 8 + h + 4) * 132 + threadIdx.x]);
    }
    O[(seq * 32 + kv * 4 + h) * 128 + threadIdx.x] = __float2bfloat16_rn(num / den);
  }
}

void run(size_t q, size_t k, size_t v, size_t table, size_t lens, size_t o, int B, int P, size_t stream) {
  static auto _ = cudaFuncSetAttribute(decode, cudaFuncAttributeMaxDynamicSharedMemorySize, SMEM);
  decode<<<dim3(8, B), NW * 32, SMEM, (cudaStream_t)stream>>>((u32 *)q, (char *)k, (char *)v, (int *)table, (int *)lens, (__nv_bfloat16 *)o, P);
}
"""

CPP_SRC = """
#include <pybind11/pybind11.h>
void run(size_t, size_t, size_t, size_t, size_t, size_t, int, int, size_t);
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("run", &run); }
"""

ext = load_inline("paged_decode_t", CPP_SRC, CUDA_SRC, functions=None, no_implicit_headers=True, extra_cuda_cflags=["-O3", "--use_fast_math"])


def custom_kernel(data):
    out = torch.empty_like(data[0])
    ext.run(*(t.data_ptr() for t in data), out.data_ptr(), *data[3].shape, torch.cuda.current_stream().cuda_stream)
    return out
