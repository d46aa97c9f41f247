import torch
from torch.utils.cpp_extension import load_inline

# Tokens, then head dimensions, go on wgmma's M side. The four query heads of a group fill half of N = 8.
# A cluster splits a sequence in two and merges through distributed shared memory.
DEVICE = r'''
#include <cuda.h>
#include <cuda_runtime.h>
#include <cuda_bf16.h>
#include <cooperative_groups.h>
#include <stdint.h>

struct Smem {
  char ring[3][16384];            // K and V chunks take turns
  uint4 q[16][8];
  __nv_bfloat16 p[8][8][8];       // token / 8, head, token % 8
  float peak[4][4], mass[4][4], top[4];
  uint64_t landed[3];
};
template <int T> __device__ __forceinline__ void mma8(float (&d)[4], uint64_t a, uint64_t b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {%0,%1,%2,%3}, %4, %5, 1, 1, 1, %6, 0;"
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(a), "l"(b), "n"(T));
}
#define TOUCH(d) asm volatile("" : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) :: "memory")
#define OPEN asm volatile("wgmma.fence.sync.aligned;" ::: "memory")
#define CLOSE asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory")
#define ADDR(x) ((uint32_t)__cvta_generic_to_shared(x))

__global__ void __cluster_dims__(2, 1, 1) __launch_bounds__(128, 4)
decode(const __grid_constant__ CUtensorMap km, const __grid_constant__ CUtensorMap vm, const uint4* __restrict__ q,
       const int* __restrict__ table, const int* __restrict__ lengths, __nv_bfloat16* __restrict__ out, int pages) {
  extern __shared__ __align__(1024) char bytes[];
  Smem& S = *reinterpret_cast<Smem*>(bytes);
  const int t = threadIdx.x, part = blockIdx.x, kv = blockIdx.y, seq = blockIdx.z, w = t >> 5, c = t & 3, row = w * 16 + ((t & 31) >> 2);
  const int len = min(lengths[seq], pages * 16), chunks = ((len + 63) / 64 + 1 - part) / 2, last = (len - 1) / 16;
  auto page_of = [&](int i) { return table[seq * pages + min((i * 2 + part) * 4 + (t >> 1 & 3), last)]; };
  auto issue = [&](int job, int page) {
    if (t >= 8 || job >= 2 * chunks) return;
    uint32_t b = ADDR(&S.landed[job % 3]);
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], 2048;" :: "r"(b) : "memory");
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
                 :: "r"(ADDR(S.ring[job % 3]) + (t & 1) * 8192 + (t >> 1) * 2048), "l"(job & 1 ? &vm : &km),
                    "r"(kv * 128 + (t & 1) * 64), "r"(page * 16), "r"(b) : "memory");
  };
  auto take = [&](int job) {
    long long t0 = clock64();
    uint32_t ok;
    do {
      asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                   : "=r"(ok) : "r"(ADDR(&S.landed[job % 3])), "r"(job / 3 & 1) : "memory");
      if (!ok && clock64() - t0 > 2000000000ll) __trap();
    } while (!ok);
    return 0x4000004000400000ull | ((ADDR(S.ring[job % 3]) & 0x3ffff) >> 4);
  };
  int first = page_of(0), next = page_of(1);
  if (t < 3) asm volatile("mbarrier.init.shared::cta.b64 [%0], 8; fence.mbarrier_init.release.cluster;" :: "r"(ADDR(&S.landed[t])) : "memory");
  S.q[t >> 3][t & 7] = q[(seq * 32 + kv * 4 + c) * 16 + (t >> 3)];   // heads 4 to 7 repeat 0 to 3
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();
  issue(0, first); issue(1, first); issue(2, next);
  const uint64_t plain = 8ull << 16 | 8ull << 32;
  const uint64_t dq = plain | ((ADDR(S.q) & 0x3ffff) >> 4), dp = plain | ((ADDR(S.p) & 0x3ffff) >> 4);
  const int h0 = (c & 1) * 2;
  float lo[4] = {}, hi[4] = {}, m[2] = {-1e30f, -1e30f}, l[2] = {};
  for (int i = 0; i < chunks; i++) {
    int later = page_of(i + 2);
    float s[4] = {};
    uint64_t d = take(2 * i);
    TOUCH(s); OPEN;
#pragma unroll
    for (int k = 0; k < 8; k++) mma8<0>(s, d + (k >> 2) * 512 + (k & 3) * 2, dq + k * 16);
    CLOSE; TOUCH(s);
#pragma unroll
    for (int j = 0; j < 4; j++) s[j] = (i * 2 + part) * 64 + row + (j & 2) * 4 < len ? s[j] * 0.12751743f : -1e30f;
#pragma unroll
    for (int j = 0; j < 2; j++) {
      float v = fmaxf(s[j], s[j + 2]);
      for (int o = 4; o < 32; o *= 2) v = fmaxf(v, __shfl_xor_sync(~0u, v, o));
      if ((t & 31) < 2) S.peak[h0 + j][w] = v;
    }
    __syncthreads();
    issue(2 * i + 3, next);
#pragma unroll
    for (int j = 0; j < 2; j++) {
      float4 v = *(float4*)S.peak[h0 + j];
      float top = fmaxf(fmaxf(fmaxf(v.x, v.y), fmaxf(v.z, v.w)), m[j]), f = exp2f(m[j] - top);
      float a = exp2f(s[j] - top), b = exp2f(s[j + 2] - top);
      m[j] = top; l[j] = l[j] * f + a + b;
      lo[j] *= f; lo[j + 2] *= f; hi[j] *= f; hi[j + 2] *= f;
      // The spare four columns carry the rounding error of the weights.
      if (c >= 2) { a -= __bfloat162float(__float2bfloat16(a)); b -= __bfloat162float(__float2bfloat16(b)); }
      S.p[2 * w][2 * c + j][row & 7] = __float2bfloat16(a);
      S.p[2 * w + 1][2 * c + j][row & 7] = __float2bfloat16(b);
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    d = take(2 * i + 1);
    TOUCH(lo); TOUCH(hi); OPEN;
#pragma unroll
    for (int k = 0; k < 4; k++) { mma8<1>(lo, d + k * 128, dp + k * 16); mma8<1>(hi, d + 512 + k * 128, dp + k * 16); }
    CLOSE; TOUCH(lo); TOUCH(hi);
    __syncthreads();
    issue(2 * i + 4, later);
    next = later;
  }
  float* partial = (float*)S.ring;
#pragma unroll
  for (int j = 0; j < 4; j++) {
    float a = lo[j] + __shfl_xor_sync(~0u, lo[j], 2), b = hi[j] + __shfl_xor_sync(~0u, hi[j], 2);
    partial[(h0 + (j & 1)) * 128 + row + (j & 2) * 4 + (c >> 1) * 64] = c < 2 ? a : b;
  }
#pragma unroll
  for (int j = 0; j < 2; j++) {
    for (int o = 4; o < 32; o *= 2) l[j] += __shfl_xor_sync(~0u, l[j], o);
    if ((t & 31) < 2) S.mass[h0 + j][w] = l[j];
    if (t < 2) S.top[h0 + j] = m[j];
  }
  auto pair = cooperative_groups::this_cluster();
  pair.sync();
  Smem* O = pair.map_shared_rank(&S, part ^ 1);
  for (int h = 2 * part; h < 2 * part + 2; h++) {
    float top = fmaxf(S.top[h], O->top[h]), f = exp2f(S.top[h] - top), g = exp2f(O->top[h] - top), den = 0;
    for (int j = 0; j < 4; j++) den += f * S.mass[h][j] + g * O->mass[h][j];
    out[(seq * 32 + kv * 4 + h) * 128 + t] = __float2bfloat16((f * partial[h * 128 + t] + g * ((float*)O->ring)[h * 128 + t]) / den);
  }
  pair.sync();
}

void step(size_t q, size_t k, size_t v, size_t table, size_t lengths, size_t out, int seqs, int pages, size_t pool, size_t stream) {
  static void* sym;
  if (!sym) {
    cudaDriverEntryPointQueryResult found;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &sym, 12000, cudaEnableDefault, &found);
    cudaFuncSetAttribute(decode, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Smem));
  }
  CUtensorMap maps[2];
  cuuint64_t shape[2] = {1024, pool * 16}, pitch = 2048;
  cuuint32_t box[2] = {64, 16}, unit[2] = {1, 1};
  for (int i = 0; i < 2; i++)
    ((decltype(&cuTensorMapEncodeTiled))sym)(maps + i, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, (void*)(i ? v : k), shape, &pitch, box, unit,
        CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  decode<<<dim3(2, 8, seqs), 128, sizeof(Smem), (cudaStream_t)stream>>>(maps[0], maps[1], (uint4*)q, (int*)table, (int*)lengths, (__nv_bfloat16*)out, pages);
}
'''
BIND = '''#include <pybind11/pybind11.h>
void step(size_t, size_t, size_t, size_t, size_t, size_t, int, int, size_t, size_t);
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("step", &step); }'''
_step = load_inline("paged_decode_t", BIND, DEVICE, no_implicit_headers=True,
                    extra_cuda_cflags=["-O3", "--use_fast_math", "-gencode", "arch=compute_90a,code=sm_90a"]).step


def custom_kernel(data):
    data = [t.contiguous() for t in data]
    out = torch.empty_like(data[0])
    _step(*[t.data_ptr() for t in data], out.data_ptr(), *data[3].shape, len(data[1]), torch.cuda.current_stream().cuda_stream)
    return out
