# Three launches: norm + QKV, windowed flash attention, projection + residual.
import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline


def wgmma(name, n, register_a):
    r = n // 2
    acc = ",".join(f"%{i}" for i in range(r))
    outs = ",".join(f'"+f"(d[{i}])' for i in range(r))
    if register_a:
        sig, ins = "const u32* a", '"r"(a[0]),"r"(a[1]),"r"(a[2]),"r"(a[3]),"l"(b)'
        tail = f"{{%{r},%{r+1},%{r+2},%{r+3}}},%{r+4},1,1,1,1"
    else:
        sig, ins, tail = "u64 a", '"l"(a),"l"(b)', f"%{r},%{r+1},1,1,1,0,0"
    return (f'D void {name}(float* d, {sig}, u64 b) {{ asm volatile("wgmma.mma_async.sync.aligned.m64n{n}k16.f32.f16.f16 '
            f'{{{acc}}},{tail};" : {outs} : {ins}); }}\n')


cuda = r'''
#include <cuda.h>
#include <cuda_runtime.h>
#include <cuda_fp16.h>
#define D __device__ __forceinline__
using u32 = unsigned; using u64 = unsigned long long;
''' + wgmma("mm128", 128, False) + wgmma("mm_qk", 64, False) + wgmma("mm_pv", 64, True) + r'''
template <int N> D void hold(float (&v)[N]) {
#pragma unroll
  for (int i = 0; i < N; i++) asm volatile("" : "+f"(v[i]) :: "memory");
}
D void wg_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
template <int N> D void wg_end() { asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned %0;" :: "n"(N) : "memory"); }
D u64 sw(u32 a) { return 0x4000004000400000ull + (a >> 4); }
D void mb_init(u32 b, int n) { asm volatile("mbarrier.init.shared::cta.b64 [%0],%1; fence.mbarrier_init.release.cluster;" :: "r"(b), "r"(n) : "memory"); }
D void mb_expect(u32 b, int n) { asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _,[%0],%1;" :: "r"(b), "r"(n) : "memory"); }
D void mb_arrive(u32 b) { asm volatile("mbarrier.arrive.shared::cta.b64 _,[%0];" :: "r"(b) : "memory"); }
D void mb_wait(u32 b, int ph) {
  u32 ok = 0;
  const long long limit = clock64() + 2000000000ll;
  while (true) {
    asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p,[%1],%2; selp.u32 %0,1,0,p;}" : "=r"(ok) : "r"(b), "r"(ph) : "memory");
    if (ok) return;
    if (clock64() > limit) __trap();
  }
}
D void tma(u32 to, const CUtensorMap& m, u32 b, int x, int y) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0],[%1,{%3,%4}],[%2];" :: "r"(to), "l"(&m), "r"(b), "r"(x), "r"(y) : "memory");
}
D u32 h2(float a, float b) { __half2 v = __floats2half2_rn(a, b); return *(u32*)&v; }

// 128 rows stay in shared memory. No residual means: normalize them first (the affine part is in the weights).
__global__ void __launch_bounds__(288, 1) linear(const __grid_constant__ CUtensorMap X, const __grid_constant__ CUtensorMap W,
    const float* __restrict__ bias, const uint4* __restrict__ res, uint4* __restrict__ out, int rows, int tiles) {
  extern __shared__ __align__(1024) char mem[];
  const u32 A = (u32)__cvta_generic_to_shared(mem), B = A + 131072, F = B + 6 * 16384, E = F + 48, R = E + 48;
  const int t = threadIdx.x, l = t & 31, w = __shfl_sync(~0u, t / 32, 0), m0 = blockIdx.y * 128, n0 = blockIdx.x * tiles * 128;
  if (t < 13) mb_init(F + 8 * t, t >= 6 && t < 12 ? 8 : 1);
  __syncthreads();
  if (w == 8) {
    if (l) return;
    mb_expect(R, 131072);
    for (int k = 0; k < 8; k++) tma(A + k * 16384, X, R, k * 64, m0);
    for (int i = 0; i < tiles * 8; i++) {
      int s = i % 6;
      mb_wait(E + 8 * s, (i / 6 + 1) & 1);
      mb_expect(F + 8 * s, 16384);
      tma(B + s * 16384, W, F + 8 * s, i % 8 * 64, n0 + i / 8 * 128);
    }
    return;
  }
  mb_wait(R, 0);
  if (!res) {
    for (int pass = 0; pass < 4; pass++) {
      uint4* p = (uint4*)mem + (w * 16 + pass * 4) * 8 + l;
      uint4 v[8];
      float s = 0, ss = 0;
#pragma unroll
      for (int k = 0; k < 8; k++) v[k] = p[k * 1024];
#pragma unroll
      for (int i = 0; i < 32; i++) { float2 f = __half22float2(((__half2*)v)[i]); s += f.x + f.y; ss += f.x * f.x + f.y * f.y; }
      for (int o = 1; o < 8; o *= 2) { s += __shfl_xor_sync(~0u, s, o); ss += __shfl_xor_sync(~0u, ss, o); }
      s /= 512;
      float r = rsqrtf(fmaxf(ss / 512 - s * s, 0.f) + 1e-5f);
      __half2 mul = __float2half2_rn(r), add = __float2half2_rn(-s * r);
#pragma unroll
      for (int i = 0; i < 32; i++) ((__half2*)v)[i] = __hfma2(((__half2*)v)[i], mul, add);
#pragma unroll
      for (int k = 0; k < 8; k++) p[k * 1024] = v[k];
    }
    asm volatile("fence.proxy.async.shared::cta; bar.sync %0,128;" :: "r"(1 + w / 4) : "memory");
  }
  for (int n = 0; n < tiles; n++) {
    float c[64];
#pragma unroll
    for (int j = 0; j < 16; j++) {
      float2 b = *(const float2*)(bias + n0 + n * 128 + j / 4 * 32 + (l & 3) * 8 + j % 4 * 2);
      c[4 * j] = c[4 * j + 2] = b.x; c[4 * j + 1] = c[4 * j + 3] = b.y;
    }
    hold(c);
#pragma unroll
    for (int k = 0; k < 8; k++) {
      int i = n * 8 + k, s = i % 6;
      mb_wait(F + 8 * s, i / 6 & 1);
      wg_begin();
#pragma unroll
      for (int j = 0; j < 4; j++) mm128(c, sw(A + k * 16384 + w / 4 * 8192) + 2 * j, sw(B + s * 16384) + 2 * j);
      wg_end<1>();
      if (k && !l) mb_arrive(E + 8 * ((i - 1) % 6));
    }
    wg_end<0>();
    hold(c);
    if (!l) mb_arrive(E + 8 * ((n * 8 + 7) % 6));
#pragma unroll
    for (int u = 0; u < 8; u++) {
      int row = m0 + w * 16 + l / 4 + (u & 1) * 8, i = u / 2 * 16 + (u & 1) * 2;
      if (row >= rows) continue;
      size_t at = (size_t)row * tiles * 32 + n0 / 8 + n * 16 + u / 2 * 4 + (l & 3);
      uint4 v = {h2(c[i], c[i + 1]), h2(c[i + 4], c[i + 5]), h2(c[i + 8], c[i + 9]), h2(c[i + 12], c[i + 13])};
      if (res) {
        uint4 x = res[at];
#pragma unroll
        for (int j = 0; j < 4; j++) ((__half2*)&v)[j] = __hadd2(((__half2*)&v)[j], ((__half2*)&x)[j]);
      }
      out[at] = v;
    }
  }
}

__global__ void __launch_bounds__(128, 4) window_attn(const __grid_constant__ CUtensorMap T, u32* __restrict__ y, int len, int window) {
  extern __shared__ __align__(1024) char mem[];
  const u32 Q = (u32)__cvta_generic_to_shared(mem), bar = Q + 40960;
  const int t = threadIdx.x, head = blockIdx.x, seq = blockIdx.y * len, qb = gridDim.z - 1 - blockIdx.z;
  const int steps = qb - max(0, qb * 64 - window + 1) / 64 + 1, qi = qb * 64 + t / 32 * 16 + t % 32 / 4;
  auto request = [&](int i) {
    u32 b = bar + (i & 1) * 8, to = Q + 8192 + (i & 1) * 16384;
    mb_expect(b, i ? 16384 : 24576);
    if (!i) tma(Q, T, b, head * 64, seq + qb * 64);
    tma(to, T, b, 512 + head * 64, seq + (qb - i) * 64);
    tma(to + 8192, T, b, 1024 + head * 64, seq + (qb - i) * 64);
  };
  if (!t) { mb_init(bar, 1); mb_init(bar + 8, 1); request(0); if (steps > 1) request(1); }
  __syncthreads();
  float o[32] = {}, mx[2] = {-1e30f, -1e30f}, sum[2] = {};
  for (int i = 0; i < steps; i++) {
    const u32 K = Q + 8192 + (i & 1) * 16384;
    float s[32] = {};
    mb_wait(bar + (i & 1) * 8, i / 2 & 1);
    hold(s); wg_begin();
#pragma unroll
    for (int j = 0; j < 4; j++) mm_qk(s, sw(Q) + 2 * j, sw(K) + 2 * j);
    wg_end<0>(); hold(s);
    if (!i || i * 64 + 63 >= window) {
#pragma unroll
      for (int j = 0; j < 32; j++)
        if ((u32)(qi + (j & 2) * 4 - ((qb - i) * 64 + j / 4 * 8 + t % 4 * 2 + (j & 1))) >= (u32)window) s[j] = -1e30f;
    }
    u32 p[16];
#pragma unroll
    for (int h = 0; h < 2; h++) {
      float m = mx[h];
#pragma unroll
      for (int j = 2 * h; j < 32; j += 4) m = fmaxf(m, fmaxf(s[j], s[j + 1]));
      m = fmaxf(m, __shfl_xor_sync(~0u, m, 1)); m = fmaxf(m, __shfl_xor_sync(~0u, m, 2));
      float f = exp2f(mx[h] - m);
      mx[h] = m; sum[h] *= f;
#pragma unroll
      for (int j = 2 * h; j < 32; j += 4) {
        float a = exp2f(s[j] - m), b = exp2f(s[j + 1] - m);
        sum[h] += a + b; p[j / 2] = h2(a, b); o[j] *= f; o[j + 1] *= f;
        asm volatile("" : "+r"(p[j / 2]));
      }
    }
    hold(o); wg_begin();
#pragma unroll
    for (int j = 0; j < 4; j++) mm_pv(o, p + 4 * j, sw(K + 8192) + 128 * j);
    wg_end<0>(); hold(o);
    if (i + 2 < steps) { __syncthreads(); if (!t) request(i + 2); }
  }
#pragma unroll
  for (int h = 0; h < 2; h++) {
    float d = sum[h] + __shfl_xor_sync(~0u, sum[h], 1);
    d = 1.f / (d + __shfl_xor_sync(~0u, d, 2));
#pragma unroll
    for (int j = 0; j < 8; j++)
      if (qi + 8 * h < len) y[(size_t)(seq + qi + 8 * h) * 256 + head * 32 + j * 4 + t % 4] = h2(o[4 * j + 2 * h] * d, o[4 * j + 2 * h + 1] * d);
  }
}

static decltype(&cuTensorMapEncodeTiled) enc;
static CUtensorMap view(u64 p, cuuint64_t rows, cuuint64_t cols, u32 h) {
  CUtensorMap m; cuuint64_t d[2] = {cols, rows}, s = cols * 2; u32 box[2] = {64, h}, e[2] = {1, 1};
  enc(&m, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 2, (void*)p, d, &s, box, e, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return m;
}
void block(u64 x, u64 w1, u64 b1, u64 w2, u64 b2, u64 qkv, u64 y, u64 out, int batch, int len, int window, u64 stream) {
  if (!enc) {
    cudaDriverEntryPointQueryResult q;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void**)&enc, 12000, cudaEnableDefault, &q);
    cudaFuncSetAttribute(linear, cudaFuncAttributeMaxDynamicSharedMemorySize, 229504);
  }
  auto s = (cudaStream_t)stream;
  int rows = batch * len;
  dim3 g(2, (rows + 127) / 128);
  linear<<<g, 288, 229504, s>>>(view(x, rows, 512, 128), view(w1, 1536, 512, 128), (float*)b1, nullptr, (uint4*)qkv, rows, 6);
  window_attn<<<dim3(8, batch, (len + 63) / 64), 128, 40976, s>>>(view(qkv, rows, 1536, 64), (u32*)y, len, window);
  linear<<<g, 288, 229504, s>>>(view(y, rows, 512, 128), view(w2, 512, 512, 128), (float*)b2, (uint4*)x, (uint4*)out, rows, 2);
}
'''
ext = load_inline("window_block", '''#include <pybind11/pybind11.h>
using U = unsigned long long;
void block(U, U, U, U, U, U, U, U, int, int, int, U);
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("block", &block); }''', cuda, no_implicit_headers=True,
                  extra_cuda_cflags=["-O3", "--use_fast_math", "-gencode", "arch=compute_90a,code=sm_90a"])


class ModelNew(nn.Module):
    def __init__(self, width, heads, window):
        super().__init__()
        self.norm = nn.LayerNorm(width, dtype=torch.float16)
        self.qkv = nn.Linear(width, 3 * width, dtype=torch.float16)
        self.proj = nn.Linear(width, width, dtype=torch.float16)
        self.window = window
        self.prepared = None

    def prepare(self):
        w = self.qkv.weight.float()
        b = self.qkv.bias.float() + (w * self.norm.bias.float()).sum(1)
        w = w * self.norm.weight.float()
        w[:512] *= 0.125 * 1.44269504
        b[:512] *= 0.125 * 1.44269504
        shuffle = lambda m: m.half().view(-1, 4, 4, 2, 512).transpose(1, 2).contiguous()
        self.prepared = [shuffle(w), b, shuffle(self.proj.weight), self.proj.bias.float()]

    def forward(self, x):
        if self.prepared is None:
            self.prepare()
        x = x.contiguous()
        batch, length, _ = x.shape
        qkv, y, out = x.new_empty(batch, length, 1536), torch.empty_like(x), torch.empty_like(x)
        ext.block(*[t.data_ptr() for t in (x, *self.prepared, qkv, y, out)], batch, length, self.window,
                  torch.cuda.current_stream().cuda_stream)
        return out
