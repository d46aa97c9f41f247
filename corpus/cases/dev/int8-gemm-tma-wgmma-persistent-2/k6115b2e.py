import torch
from torch.utils.cpp_extension import load_inline

CUDA_SRC = r"""
#include <cuda.h>
#include <cudaTypedefs.h>
#include <stdint.h>

constexpr int BM = 128, BN = 256, BK = 128, NS = 4;
constexpr int STAGE = (BM + BN) * BK;
constexpr int SMEM = NS * STAGE + 1024;

__device__ __forceinline__ void bar_wait(uint32_t bar, int parity) {
  asm volatile("{\n.reg .pred p;\nW: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;\n@!p bra W;\n}" :: "r"(bar), "r"(parity) : "memory");
}
__device__ __forceinline__ void bar_arrive(uint32_t bar) { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(bar) : "memory"); }
__device__ __forceinline__ void tma(uint32_t dst, const CUtensorMap *map, int x, int y, uint32_t bar) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
               :: "r"(dst), "l"(map), "r"(x), "r"(y), "r"(bar) : "memory");
}
// K-major, 128B swizzle, 1024B between 8-row groups
__device__ __forceinline__ uint64_t desc(uint32_t a) { return (a & 0x3ffff) >> 4 | 1ull << 16 | 64ull << 32 | 1ull << 62; }

__device__ __forceinline__ void wgmma(int (&d)[128], uint64_t a, uint64_t b, int keep) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %130, 0;\n"
               "wgmma.mma_async.sync.aligned.m64n256k32.s32.s8.s8 {@REGS@}, %128, %129, p;}"
               : @OUTS@ : "l"(a), "l"(b), "r"(keep));
}

__global__ __launch_bounds__(384, 1)
void gemm(const __grid_constant__ CUtensorMap mapA, const __grid_constant__ CUtensorMap mapW,
          const float *__restrict__ sa, const float *__restrict__ sw, const float *__restrict__ bias, uint16_t *__restrict__ C, int M, int N, int K) {
  extern __shared__ char raw[];
  __shared__ uint64_t bars[2 * NS];
  const uint32_t sm = ((uint32_t)__cvta_generic_to_shared(raw) + 1023) & ~1023u;
  const uint32_t full = __cvta_generic_to_shared(bars), empty = full + NS * 8;
  const int tid = threadIdx.x, wg = tid >> 7;
  const int tm = (M + BM - 1) / BM, tiles = tm * ((N + BN - 1) / BN), nk = (K + BK - 1) / BK;

  if (tid == 0) {
    for (int i = 0; i < NS; i++) {
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(full + i * 8));
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 8;" :: "r"(empty + i * 8));
    }
    asm volatile("fence.proxy.async;" ::: "memory");
  }
  __syncthreads();

  uint32_t it = 0;
  if (wg == 2) {
    if (tid == 256)
      for (int t = blockIdx.x; t < tiles; t += gridDim.x)
        for (int k = 0; k < nk; k++, it++) {
          const int s = it % NS;
          bar_wait(empty + s * 8, (it / NS & 1) ^ 1);
          asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(full + s * 8), "r"(STAGE) : "memory");
          tma(sm + s * STAGE, &mapA, k * BK, t % tm * BM, full + s * 8);
          tma(sm + s * STAGE + BM * BK, &mapW, k * BK, t / tm * BN, full + s * 8);
        }
    return;
  }

  const int lane = tid & 31, c = lane & 3;
  int acc[128];
  for (int t = blockIdx.x; t < tiles; t += gridDim.x) {
    for (int k = 0; k < nk; k++, it++) {
      const int s = it % NS;
      bar_wait(full + s * 8, it / NS & 1);
      const uint64_t da = desc(sm + s * STAGE + wg * 64 * BK), db = desc(sm + s * STAGE + BM * BK);
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
      for (int j = 0; j < 4; j++) wgmma(acc, da + 2 * j, db + 2 * j, k | j);
      asm volatile("wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 1;" ::: "memory");
      if (k && lane == 0) bar_arrive(empty + (it - 1) % NS * 8);
    }
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
    for (int i = 0; i < 128; i++) asm volatile("" : "+r"(acc[i]) :: "memory");
    if (lane == 0) bar_arrive(empty + (it - 1) % NS * 8);

    const int row = t % tm * BM + (tid >> 5) * 16 + (lane >> 2), n0 = t / tm * BN;
    const float r[2] = {sa[min(row, M - 1)], sa[min(row + 8, M - 1)]};
#pragma unroll
    for (int j = 0; j < 32; j += 2) {
      uint32_t h[2][2];
#pragma unroll
      for (int u = 0; u < 2; u++) {
        const int col = min(n0 + (j + u) * 8 + c * 2, N - 2);
        const float2 w = *(const float2 *)(sw + col), b = *(const float2 *)(bias + col);
#pragma unroll
        for (int v = 0; v < 2; v++)
          asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(h[v][u])
              : "f"(fmaf(acc[(j + u) * 4 + v * 2] * r[v], w.x, b.x)), "f"(fmaf(acc[(j + u) * 4 + v * 2 + 1] * r[v], w.y, b.y)));
      }
      // swap with the neighbour so a quad stores a whole 32B sector
      const int col = n0 + (j + (c & 1)) * 8 + (c >> 1) * 4;
#pragma unroll
      for (int v = 0; v < 2; v++) {
        const uint32_t got = __shfl_xor_sync(~0u, c & 1 ? h[v][0] : h[v][1], 1);
        if (row + v * 8 < M && col < N)
          *(uint2 *)(C + (size_t)(row + v * 8) * N + col) = c & 1 ? make_uint2(got, h[v][1]) : make_uint2(h[v][0], got);
      }
    }
  }
}

int launch(uint64_t a, uint64_t w, uint64_t sa, uint64_t sw, uint64_t bias, uint64_t out, int M, int N, int K, uint64_t stream) {
  static PFN_cuTensorMapEncodeTiled_v12000 encode = nullptr;
  if (!encode) {
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void **)&encode, 12000, cudaEnableDefault, nullptr);
    cudaFuncSetAttribute(gemm, cudaFuncAttributeMaxDynamicSharedMemorySize, SMEM);
  }
  CUtensorMap maps[2];
  for (int i = 0; i < 2; i++) {
    const cuuint64_t dims[2] = {(cuuint64_t)K, (cuuint64_t)(i ? N : M)}, stride[1] = {(cuuint64_t)K};
    const cuuint32_t box[2] = {BK, (cuuint32_t)(i ? BN : BM)}, one[2] = {1, 1};
    if (int e = encode(maps + i, CU_TENSOR_MAP_DATA_TYPE_UINT8, 2, (void *)(i ? w : a), dims, stride, box, one, CU_TENSOR_MAP_INTERLEAVE_NONE,
                       CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)) return e;
  }
  gemm<<<128, 384, SMEM, (cudaStream_t)stream>>>(maps[0], maps[1], (float *)sa, (float *)sw, (float *)bias, (uint16_t *)out, M, N, K);
  return cudaGetLastError();
}
"""
CUDA_SRC = CUDA_SRC.replace("@REGS@", ",".join(f"%{i}" for i in range(128)))
CUDA_SRC = CUDA_SRC.replace("@OUTS@", ",".join(f'"+r"(d[{i}])' for i in range(128)))

CPP_SRC = r"""
#include <pybind11/pybind11.h>
using u64 = uint64_t;
int launch(u64, u64, u64, u64, u64, u64, int, int, int, u64);
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("launch", &launch); }
"""

ext = load_inline(
    "i8_wgmma", CPP_SRC, CUDA_SRC, functions=None, no_implicit_headers=True,
    extra_cuda_cflags=["-O3", "-gencode=arch=compute_90a,code=sm_90a"],
)


def _wgmma(data):
    a, w = data[:2]
    (M, K), N = a.shape, w.shape[0]
    out = torch.empty(M, N, dtype=torch.float16, device=a.device)
    rc = ext.launch(*[t.data_ptr() for t in data], out.data_ptr(), M, N, K)
    if rc:
        raise RuntimeError(f"launch failed: {rc}")
    return out


def custom_kernel(data):
    try:
        return _wgmma(data)
    except Exception:  # TMA wants 16B-aligned rows
        a, w, sa, sw, bias = data
        return (torch._int_mm(a, w.t()).float() * sa[:, None] * sw[None, :] + bias).half()
