"""Flash attention with K = V = codebook. One swizzled copy in shared memory serves both GEMMs."""
import math
import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline


def _rs(name, trans):
    regs = ",".join(f"%{i}" for i in range(32))
    outs = ",".join(f'"+f"(d[{i}])' for i in range(32))
    return f'''
__device__ __forceinline__ void {name}(float* d, const unsigned* a, unsigned long long b) {{
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {{{regs}}}, {{%32,%33,%34,%35}}, %36, 1, 1, 1, {trans};"
    : {outs} : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
}}'''


_SRC = "#include <cuda_runtime.h>\n#include <cuda_fp16.h>\n" + _rs("score_mma", 0) + _rs("value_mma", 1) + r'''
#define PIN(v) _Pragma("unroll") for (int i_ = 0; i_ < 32; ++i_) asm volatile("" : "+f"(v[i_]) :: "memory")
__device__ __forceinline__ float ex2(float x) { float y; asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x)); return y; }
__device__ __forceinline__ unsigned pack(float a, float b) { __half2 h = __floats2half2_rn(a, b); return *(unsigned*)&h; }

// blob: 64 KB of swizzled codes, then 512 floats of -|c|^2 / 2
__global__ void __launch_bounds__(512, 1) softvq(const unsigned* __restrict__ x, const char* blob, unsigned* __restrict__ y, int n, float c) {
  extern __shared__ __align__(1024) char sm[];
  const unsigned s0 = (unsigned)__cvta_generic_to_shared(sm), bar = s0 + 67584;
  const int lane = threadIdx.x & 31, q = lane & 3, warp = (threadIdx.x >> 5) & 3;
  const int group = __shfl_sync(~0u, threadIdx.x >> 7, 0);
  if (threadIdx.x == 0) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.mbarrier_init.release.cluster;" :: "r"(bar) : "memory");
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], 67584;" :: "r"(bar) : "memory");
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 67584, [%2];"
                 :: "r"(s0), "l"(blob), "r"(bar) : "memory");
  }
  __syncthreads();
  const float2* offs = (const float2*)(sm + 65536) + q;
  const unsigned long long book = 0x4000004000400000ull | (s0 >> 4);
  for (int tile = blockIdx.x * 4 + group; tile * 64 < n; tile += gridDim.x * 4) {
    const int row = tile * 64 + warp * 16 + (lane >> 2);
    unsigned a[16];
#pragma unroll
    for (int i = 0; i < 16; ++i) a[i] = x[(size_t)min(row + (i & 1) * 8, n - 1) * 32 + (i >> 1) * 4 + q];
    if (row + gridDim.x * 256 + 8 < n && q < 2)
      asm volatile("prefetch.global.L2 [%0];" :: "l"(x + (size_t)(row + gridDim.x * 256 + q * 8) * 32));
    unsigned ready = 0;
    for (long long t = clock64(); !ready;) {
      asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0,1,0,p;}" : "=r"(ready) : "r"(bar) : "memory");
      if (!ready && clock64() - t > 1800000000LL) __trap();
    }
    float o[32], top[2] = {-1e30f, -1e30f}, den[2] = {0.f, 0.f};
#pragma unroll
    for (int i = 0; i < 32; ++i) o[i] = 0.f;
#pragma unroll 1
    for (int blk = 0; blk < 8; ++blk) {
      float s[32];
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        float2 b = offs[blk * 32 + j * 4];
        s[4 * j] = s[4 * j + 2] = b.x;
        s[4 * j + 1] = s[4 * j + 3] = b.y;
      }
      PIN(s);
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
      for (int k = 0; k < 4; ++k) score_mma(s, a + 4 * k, book + blk * 512 + 2 * k);
      asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
      PIN(s);
      unsigned p[16];
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        float m = -1e30f;
#pragma unroll
        for (int j = 0; j < 8; ++j) m = fmaxf(m, fmaxf(s[4 * j + 2 * h], s[4 * j + 2 * h + 1]));
        m *= c;
        // The reference point only moves when a weight would come near the top of fp16.
        if (__any_sync(~0u, m > top[h] + 12.f)) {
          m = fmaxf(m, __shfl_xor_sync(~0u, m, 1));
          m = fmaxf(fmaxf(m, __shfl_xor_sync(~0u, m, 2)), top[h]);
          const float f = ex2(top[h] - m);
          top[h] = m;
          den[h] *= f;
#pragma unroll
          for (int j = 0; j < 8; ++j) { o[4 * j + 2 * h] *= f; o[4 * j + 2 * h + 1] *= f; }
        }
#pragma unroll
        for (int j = 0; j < 8; ++j) {
          float u = ex2(fmaf(s[4 * j + 2 * h], c, -top[h])), v = ex2(fmaf(s[4 * j + 2 * h + 1], c, -top[h]));
          den[h] += u + v;
          p[2 * j + h] = pack(u, v);
        }
      }
      PIN(o);
#pragma unroll
      for (int i = 0; i < 16; ++i) asm volatile("" : "+r"(p[i]) :: "memory");
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
      for (int k = 0; k < 4; ++k) value_mma(o, p + 4 * k, book + blk * 512 + 128 * k);
      asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
      PIN(o);
    }
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      float d = den[h] + __shfl_xor_sync(~0u, den[h], 1);
      d = __fdividef(1.f, d + __shfl_xor_sync(~0u, d, 2));
      if (row + 8 * h < n) {
#pragma unroll
        for (int j = 0; j < 8; ++j) y[(size_t)(row + 8 * h) * 32 + 4 * j + q] = pack(o[4 * j + 2 * h] * d, o[4 * j + 2 * h + 1] * d);
      }
    }
  }
}

void go(size_t x, size_t blob, size_t y, int n, float c, size_t stream) {
  static cudaError_t once = cudaFuncSetAttribute(softvq, cudaFuncAttributeMaxDynamicSharedMemorySize, 67600);
  int blocks = (n + 255) / 256;
  softvq<<<blocks > 128 ? 128 : blocks, 512, 67600, (cudaStream_t)stream>>>((unsigned*)x, (char*)blob, (unsigned*)y, n, c);
}
'''
_mod = load_inline(
    "softvq_resident",
    '#include <pybind11/pybind11.h>\nvoid go(size_t, size_t, size_t, int, float, size_t);\n'
    'PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("go", &go); }',
    _SRC, extra_cuda_cflags=["-O3", "-gencode", "arch=compute_90a,code=sm_90a"], no_implicit_headers=True)


class ModelNew(nn.Module):
    def __init__(self, codes, width, temperature):
        super().__init__()
        assert (codes, width) == (512, 64)
        self.codebook = nn.Parameter(torch.randn(codes, width, dtype=torch.float16))
        self.temperature = temperature
        self._blob = None

    def forward(self, x):
        if self._blob is None:
            book = self.codebook.detach()
            r = torch.arange(512, device=x.device)[:, None]
            swizzled = book.view(512, 8, 8)[r, torch.arange(8, device=x.device) ^ (r & 7)]
            offset = -0.5 * book.float().square().sum(1)
            self._blob = torch.cat([swizzled.flatten().view(torch.uint8), offset.view(torch.uint8)])
        x = x.contiguous()
        y = torch.empty_like(x)
        _mod.go(x.data_ptr(), self._blob.data_ptr(), y.data_ptr(), len(x), 2 * math.log2(math.e) / self.temperature,
                torch.cuda.current_stream().cuda_stream)
        return y
