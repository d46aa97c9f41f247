# Two consumer warpgroups take turns on the tensor cores, so one's epilogue hides under the other's main loop.
import torch
from torch.utils.cpp_extension import load_inline

body = r'''
#include <cuda.h>
#include <cuda_runtime.h>
#include <cuda_fp16.h>
typedef unsigned int uint;
typedef unsigned long long ull;

namespace {
const int DEPTH = 6;
struct Layout {
  char a[DEPTH][16384], b[DEPTH][16384];
  float2 col[2][2][128];
  ull loaded[DEPTH], freed[DEPTH], turn[2];
};
struct Args { const float *as, *ws, *bias; __half* c; int m, n, k; };

__device__ __forceinline__ uint at(const void* p) { return (uint)__cvta_generic_to_shared(p); }
__device__ __forceinline__ void post(ull& b) { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(at(&b)) : "memory"); }
__device__ __forceinline__ void pend(ull& b, uint odd) {
  asm volatile("{.reg .pred p; .reg .u64 s, t;\n mov.u64 s, %%clock64;\n"
               "AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;\n @p bra DONE;\n"
               "mov.u64 t, %%clock64; sub.u64 t, t, s; setp.lt.u64 p, t, 2000000000;\n @p bra AGAIN;\n trap;\n DONE: }"
               :: "r"(at(&b)), "r"(odd) : "memory");
}
__device__ __forceinline__ void imma(int (&r)[64], ull a, ull b, int more) {
  asm volatile("{.reg .pred p; setp.ne.s32 p, %66, 0; wgmma.mma_async.sync.aligned.m64n128k32.s32.s8.s8 {REGISTERS}, %64, %65, p;}"
               : OPERANDS : "l"(a), "l"(b), "r"(more));
}
__device__ __forceinline__ void drain(int (&r)[64]) { asm volatile("wgmma.wait_group.sync.aligned 0;" : OPERANDS :: "memory"); }

__device__ __forceinline__ void emit(int (&r)[64], const Args& g, const float2* col, int row, int n0, int q) {
#pragma unroll
  for (int h = 0; h < 2; h++, row += 8) {
    const float s = g.as[min(row, g.m - 1)];
#pragma unroll
    for (int j = 0; j < 16; j += 2) {
      uint v[2];
#pragma unroll
      for (int u = 0; u < 2; u++) {
        float4 p = *(const float4*)(col + (j + u) * 8 + 2 * q);
        __half2 o = __floats2half2_rn(r[4 * (j + u) + 2 * h] * s * p.x + p.y, r[4 * (j + u) + 2 * h + 1] * s * p.z + p.w);
        v[u] = *(uint*)&o;
      }
      // Neighbours trade halves, and a quad writes a whole sector.
      uint got = __shfl_xor_sync(~0u, q & 1 ? v[0] : v[1], 1);
      int c = n0 + (j + (q & 1)) * 8 + (q & 2) * 2;
      if (row < g.m && c < g.n) *(uint2*)(g.c + (size_t)row * g.n + c) = q & 1 ? make_uint2(got, v[1]) : make_uint2(v[0], got);
    }
  }
}

__global__ void __launch_bounds__(384, 1) pingpong(const __grid_constant__ CUtensorMap ma, const __grid_constant__ CUtensorMap mw, const Args g) {
  extern __shared__ __align__(1024) char space[];
  Layout& L = *(Layout*)space;
  const int who = threadIdx.x / 128, t = threadIdx.x % 128;
  if (threadIdx.x < 2 * DEPTH + 2)
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1; fence.mbarrier_init.release.cluster;" :: "r"(at(L.loaded) + 8 * t), "r"(t < DEPTH ? 1 : 4) : "memory");
  __syncthreads();
  const int across = (g.n + 127) / 128, total = across * ((g.m + 127) / 128), steps = (g.k + 127) / 128;
  if (who == 2) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (t) return;
    uint i = 0;
    for (int tile = blockIdx.x; tile < total; tile += gridDim.x)
      for (int k = 0; k < steps; k++, i++) {
        uint s = i % DEPTH;
        pend(L.freed[s], ~(i / DEPTH) & 1);
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], 32768;\n"
                     "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%1], [%2, {%5, %6}], [%0];\n"
                     "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%3], [%4, {%5, %7}], [%0];"
                     :: "r"(at(L.loaded + s)), "r"(at(L.a[s])), "l"(&ma), "r"(at(L.b[s])), "l"(&mw),
                        "r"(k * 128), "r"(tile / across * 128), "r"(tile % across * 128) : "memory");
      }
    return;
  }
  asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
  int upper[64], lower[64];
  for (int tile = blockIdx.x + who * gridDim.x, round = 0; tile < total; tile += 2 * gridDim.x, round++) {
    const int n0 = tile % across * 128, c = min(n0 + t, g.n - 1);
    float2* col = L.col[who][round & 1];
    col[t] = make_float2(g.ws[c], g.bias[c]);
    asm volatile("bar.sync %0, 128;" :: "r"(who + 1) : "memory");
    pend(L.turn[who], (round ^ who ^ 1) & 1);
    uint i = (2 * round + who) * steps;
    for (int k = 0; k < steps; k++, i++) {
      uint s = i % DEPTH;
      pend(L.loaded[s], i / DEPTH & 1);
      const ull bits = 1ull << 62 | 64ull << 32, a = bits | at(L.a[s]) >> 4, b = bits | at(L.b[s]) >> 4;
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
      for (int j = 0; j < 8; j += 2) { imma(upper, a + j, b + j, k + j); imma(lower, a + 512 + j, b + j, k + j); }
      asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
      if (k && t % 32 == 0) post(L.freed[(i - 1) % DEPTH]);
    }
    if (t % 32 == 0) post(L.turn[who ^ 1]);
    drain(upper); drain(lower);
    if (t % 32 == 0) post(L.freed[(i - 1) % DEPTH]);
    const int row = tile / across * 128 + t / 32 * 16 + t % 32 / 4;
    emit(upper, g, col, row, n0, t % 4);
    emit(lower, g, col, row + 64, n0, t % 4);
  }
}
}

void linear8(ull a, ull w, ull as, ull ws, ull bias, ull c, int m, int n, int k, ull stream) {
  static void* entry = nullptr;
  if (entry == nullptr) {
    cudaDriverEntryPointQueryResult res;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &entry, 12000, cudaEnableDefault, &res);
    cudaFuncSetAttribute(pingpong, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Layout));
  }
  auto operand = [&](ull p, int rows) {
    CUtensorMap map;
    cuuint64_t dims[2] = {(cuuint64_t)k, (cuuint64_t)rows};
    uint tile[2] = {128, 128}, dense[2] = {1, 1};
    reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(entry)(&map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 2, (void*)p, dims, dims, tile, dense,
        CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return map;
  };
  Args g = {(float*)as, (float*)ws, (float*)bias, (__half*)c, m, n, k};
  pingpong<<<128, 384, sizeof(Layout), (cudaStream_t)stream>>>(operand(a, m), operand(w, n), g);
}
'''
body = body.replace("REGISTERS", ", ".join(map("%{}".format, range(64))))
body = body.replace("OPERANDS", ", ".join(map('"+r"(r[{}])'.format, range(64))))
head = '''#include <pybind11/pybind11.h>
typedef unsigned long long ull;
void linear8(ull, ull, ull, ull, ull, ull, int, int, int, ull);
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("linear8", &linear8); }'''
linear8 = load_inline("i8_pingpong", head, body, no_implicit_headers=True,
                      extra_cuda_cflags=["-O3", "-gencode", "arch=compute_90a,code=sm_90a"]).linear8


def custom_kernel(data):
    tensors = [t.contiguous() for t in data]
    m, k = tensors[0].shape
    n = tensors[1].shape[0]
    c = tensors[0].new_empty((m, n), dtype=torch.half)
    linear8(*[t.data_ptr() for t in tensors], c.data_ptr(), m, n, k, torch.cuda.current_stream().cuda_stream)
    return c
