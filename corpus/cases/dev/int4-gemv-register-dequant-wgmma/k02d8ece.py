import torch
from torch.utils.cpp_extension import load_inline

GPU = r'''
#include <cuda.h>
#include <cuda_runtime.h>
#include <cuda_fp16.h>
#include <cstdint>

// A block owns 64 rows. Four warpgroups split k, each with its own 4-deep TMA ring of 64 x 256 weights.
// shared: rings 128 KB | x, 8 bytes for each k, 64 KB | sums | barriers
constexpr int XS = 131072, SUMS = XS + 65536, BARS = SUMS + 4096;

__device__ __forceinline__ void unpack(uint32_t w, uint32_t* o) {
#pragma unroll
  for (int i = 0; i < 2; ++i, w >>= 8) {
    uint32_t a, b;
    asm("lop3.b32 %0, %1, 0x000f000f, 0x64006400, 0xea;" : "=r"(a) : "r"(w));
    asm("lop3.b32 %0, %1, 0x00f000f0, 0x64006400, 0xea;" : "=r"(b) : "r"(w));
    asm volatile("sub.f16x2 %0, %1, %2;" : "=r"(o[2 * i]) : "r"(a), "r"(0x64086408));
    asm volatile("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(o[2 * i + 1]) : "r"(b), "r"(0x2c002c00), "r"(0xd480d480));
  }
}

__global__ void __launch_bounds__(512, 1) w4(const __grid_constant__ CUtensorMap map, const uint4* __restrict__ x, const __half2* __restrict__ scales,
                                             __half* __restrict__ y, int tokens, int n, int k) {
  extern __shared__ __align__(1024) unsigned char sh[];
  const int tid = threadIdx.x, wg = __shfl_sync(~0u, tid >> 7, 0), q = tid & 3, r = ((tid >> 5) & 3) * 16 + ((tid >> 2) & 7);
  const uint32_t s0 = (uint32_t)__cvta_generic_to_shared(sh), ring = s0 + wg * 32768, bars = s0 + BARS + wg * 32;
  const int slabs = k / 256, mine = (slabs + 3 - wg) / 4, row0 = blockIdx.x * 64;
  auto pull = [&](int i) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], 8192;"
                 "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%1], [%2, {%3, %4}], [%0];"
                 :: "r"(bars + (i & 3) * 8), "r"(ring + (i & 3) * 8192), "l"(&map), "r"((i * 4 + wg) * 32), "r"(row0) : "memory");
  };
  if ((tid & 127) == 0) {
    for (int i = 0; i < 4; ++i) asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(bars + i * 8) : "memory");
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    for (int i = 0; i < min(4, mine); ++i) pull(i);
  }
  // The 8 columns are (token, group parity): both groups of a slab share one B tile.
  for (int i = tid; i < slabs * 32; i += 512) {
    const int col = i >> 2 & 7, slab = i >> 5;
    const uint4* p = x + min(col >> 1, tokens - 1) * (k / 8) + slab * 32 + (col & 1) * 16 + q * 4;
    uint32_t* d = (uint32_t*)(sh + XS) + slab * 512 + col * 4 + q;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      uint4 v = p[j];
      d[j * 128] = __byte_perm(v.x, v.z, 0x5410);
      d[j * 128 + 32] = __byte_perm(v.x, v.z, 0x7632);
      d[j * 128 + 64] = __byte_perm(v.y, v.w, 0x5410);
      d[j * 128 + 96] = __byte_perm(v.y, v.w, 0x7632);
    }
  }
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();
  float top = 0, bottom = 0;
  for (int i = 0; i < mine; ++i) {
    const int slab = i * 4 + wg;
    const __half2 sa = scales[min(row0 + r, n - 1) * slabs + slab], sb = scales[min(row0 + r + 8, n - 1) * slabs + slab];
    const long long since = clock64();
    while (true) {
      uint32_t here;
      asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                   : "=r"(here) : "r"(bars + (i & 3) * 8), "r"(i >> 2 & 1) : "memory");
      if (here) break;
      if (clock64() - since > 2000000000) __trap();
    }
    const uint4* tile = (const uint4*)(sh + wg * 32768 + (i & 3) * 8192) + r * 8;
    const uint64_t b = ((s0 + XS + slab * 2048) >> 4) | 8ull << 16 | 8ull << 32;
    float d[2][4] = {};
#pragma unroll
    for (int g = 0; g < 2; ++g) {
      uint4 u = tile[(g * 4 + q) ^ (r & 7)], v = tile[64 + ((g * 4 + q) ^ (r & 7))];
      uint32_t A[16], B[16];
#pragma unroll
      for (int j = 0; j < 4; ++j) { unpack(((uint32_t*)&u)[j], A + 4 * j); unpack(((uint32_t*)&v)[j], B + 4 * j); }
      asm volatile("wgmma.fence.sync.aligned;" : "+f"(d[g][0]), "+f"(d[g][1]), "+f"(d[g][2]), "+f"(d[g][3]) :: "memory");
#pragma unroll
      for (int j = 0; j < 8; ++j)
        asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0,%1,%2,%3}, {%4,%5,%6,%7}, %8, 1, 1, 1, 0;"
                     : "+f"(d[g][0]), "+f"(d[g][1]), "+f"(d[g][2]), "+f"(d[g][3])
                     : "r"(A[2 * j]), "r"(B[2 * j]), "r"(A[2 * j + 1]), "r"(B[2 * j + 1]), "l"(b + j * 16));
      asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    }
    asm volatile("wgmma.wait_group.sync.aligned 0;" : "+f"(d[0][0]), "+f"(d[0][2]), "+f"(d[1][1]), "+f"(d[1][3]) :: "memory");
    if (i + 4 < mine) {
      asm volatile("bar.sync %0, 128;" :: "r"(wg + 1) : "memory");
      if ((tid & 127) == 0) pull(i + 4);
    }
    top += d[0][0] * __low2float(sa) + d[1][1] * __high2float(sa);
    bottom += d[0][2] * __low2float(sb) + d[1][3] * __high2float(sb);
  }
  float* sums = (float*)(sh + SUMS);
  sums[wg * 256 + q * 64 + r] = top;
  sums[wg * 256 + q * 64 + r + 8] = bottom;
  __syncthreads();
  if (tid < tokens * 64 && row0 + (tid & 63) < n)
    y[(tid >> 6) * n + row0 + (tid & 63)] = __float2half(sums[tid] + sums[tid + 256] + sums[tid + 512] + sums[tid + 768]);
}

void gemv(uint64_t x, uint64_t w, uint64_t s, uint64_t y, int tokens, int n, int k, uint64_t stream) {
  static decltype(&cuTensorMapEncodeTiled) tiled;
  if (!tiled) {
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void**)&tiled, 12000, cudaEnableDefault, nullptr);
    cudaFuncSetAttribute(w4, cudaFuncAttributeMaxDynamicSharedMemorySize, BARS + 128);
  }
  CUtensorMap map;
  const cuuint64_t extent[] = {cuuint64_t(k / 8), cuuint64_t(n)}, pitch[] = {cuuint64_t(k / 2)};
  const cuuint32_t box[] = {32, 64}, ones[] = {1, 1};
  tiled(&map, CU_TENSOR_MAP_DATA_TYPE_INT32, 2, (void*)w, extent, pitch, box, ones, CU_TENSOR_MAP_INTERLEAVE_NONE,
        CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  w4<<<(n + 63) / 64, 512, BARS + 128, (cudaStream_t)stream>>>(map, (uint4*)x, (__half2*)s, (__half*)y, tokens, n, k);
}
'''
CPU = r'''
#include <pybind11/pybind11.h>
#include <cstdint>
void gemv(uint64_t, uint64_t, uint64_t, uint64_t, int, int, int, uint64_t);
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("gemv", &gemv); }
'''
w4 = load_inline("w4_wgmma", CPU, GPU, no_implicit_headers=True, extra_cuda_cflags=["-O3", "-gencode", "arch=compute_90a,code=sm_90a"])


def run(x, packed, scales):
    tokens, k = x.shape
    assert tokens <= 4 and k % 256 == 0 and k <= 8192
    y = x.new_empty(tokens, len(packed))
    w4.gemv(x.data_ptr(), packed.data_ptr(), scales.data_ptr(), y.data_ptr(), tokens, len(packed), k, torch.cuda.current_stream().cuda_stream)
    return y
