# grad is read once: 132 SMs x (224 KB smem + 32 KB registers) holds all of it across the grid sync.
import torch
from torch.utils.cpp_extension import load_inline

CU = r"""
#include <cooperative_groups.h>
#include <stdint.h>

constexpr int NT = 1024, IN_SMEM = 14, IN_REG = 2, HELD = IN_SMEM + IN_REG;
constexpr float LR = 0.01f, WD = 0.1f, MAX_NORM = 1000.f;
constexpr double ipow(double b, int e) { return e ? b * ipow(b, e - 1) : 1.0; }
constexpr float C1 = LR / (1.0 - ipow(0.9, 20)), C2 = 1.0 / (1.0 - ipow(0.95, 20));

struct Args { const float *p, *g, *m, *v; float *p2, *m2, *v2, *partial; int n; };

__device__ float cta_sum(float x) {
  __shared__ float w[32];
  for (int i = 1; i < 32; i <<= 1) x += __shfl_xor_sync(-1, x, i);
  __syncthreads();
  w[threadIdx.x >> 5] = x;
  __syncthreads();
  x = w[threadIdx.x & 31];
  for (int i = 1; i < 32; i <<= 1) x += __shfl_xor_sync(-1, x, i);
  return x;
}
__device__ __forceinline__ float dot(float4 a) { return a.x * a.x + a.y * a.y + a.z * a.z + a.w * a.w; }
__device__ __forceinline__ float3 one(float p, float g, float m, float v) {
  m = 0.9f * m + 0.1f * g;
  v = 0.95f * v + 0.05f * g * g;
  return {p * (1.f - LR * WD) - C1 * m / (sqrtf(v * C2) + 1e-8f), m, v};
}

__global__ __launch_bounds__(NT, 1) void fused(const Args a) {
  extern __shared__ float4 keep[];
  const int t = threadIdx.x, first = blockIdx.x * NT + t, stride = gridDim.x * NT, n4 = a.n >> 2;
  const float4 *g4 = (const float4 *)a.g;

#pragma unroll
  for (int j = 0; j < IN_SMEM; j++) {
    const int i = first + j * stride;
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :: "r"((uint32_t)__cvta_generic_to_shared(keep + j * NT + t)), "l"(g4 + (i < n4 ? i : 0)), "r"(i < n4 ? 16 : 0));
  }
  float4 r[IN_REG] = {};
  float ss = 0.f;
#pragma unroll
  for (int j = 0; j < IN_REG; j++)
    if (first + (IN_SMEM + j) * stride < n4) r[j] = __ldcs(g4 + first + (IN_SMEM + j) * stride);
  for (int i = first + HELD * stride; i < n4; i += stride) ss += dot(g4[i]);
  const int odd = n4 * 4 + first;
  const float g_odd = odd < a.n ? a.g[odd] : 0.f;
  asm volatile("cp.async.wait_all;" ::: "memory");
#pragma unroll
  for (int j = 0; j < IN_SMEM; j++) ss += dot(keep[j * NT + t]);
  ss = cta_sum(ss + dot(r[0]) + dot(r[1]) + g_odd * g_odd);
  if (t == 0) a.partial[blockIdx.x] = ss;

  cooperative_groups::this_grid().sync();
  const float k = fminf(1.f, MAX_NORM / (sqrtf(cta_sum(t < gridDim.x ? __ldcg(a.partial + t) : 0.f)) + 1e-6f));

  auto four = [&](int i, float4 g) {
    if (i >= n4) return;
    const float4 p = __ldcs((const float4 *)a.p + i), m = __ldcs((const float4 *)a.m + i), v = __ldcs((const float4 *)a.v + i);
    const float3 x = one(p.x, g.x * k, m.x, v.x), y = one(p.y, g.y * k, m.y, v.y), z = one(p.z, g.z * k, m.z, v.z), w = one(p.w, g.w * k, m.w, v.w);
    __stcs((float4 *)a.p2 + i, make_float4(x.x, y.x, z.x, w.x));
    __stcs((float4 *)a.m2 + i, make_float4(x.y, y.y, z.y, w.y));
    __stcs((float4 *)a.v2 + i, make_float4(x.z, y.z, z.z, w.z));
  };
#pragma unroll
  for (int j = 0; j < IN_REG; j++) four(first + (IN_SMEM + j) * stride, r[j]);
#pragma unroll 2
  for (int j = 0; j < IN_SMEM; j++) four(first + j * stride, keep[j * NT + t]);
  for (int i = first + HELD * stride; i < n4; i += stride) four(i, g4[i]);
  if (odd < a.n) {
    const float3 o = one(a.p[odd], g_odd * k, a.m[odd], a.v[odd]);
    a.p2[odd] = o.x; a.m2[odd] = o.y; a.v2[odd] = o.z;
  }
}

int adamw(const uint64_t *ptrs, int n, int sms, uint64_t stream) {
  constexpr int bytes = IN_SMEM * NT * 16;
  static const auto set = cudaFuncSetAttribute(fused, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
  if (set) return set;
  auto f = [&](int i) { return (float *)ptrs[i]; };
  cudaLaunchAttribute coop{};
  coop.id = cudaLaunchAttributeCooperative;
  coop.val.cooperative = 1;
  cudaLaunchConfig_t cfg{};
  cfg.gridDim = sms; cfg.blockDim = NT; cfg.dynamicSmemBytes = bytes;
  cfg.stream = (cudaStream_t)stream; cfg.attrs = &coop; cfg.numAttrs = 1;
  return cudaLaunchKernelEx(&cfg, fused, Args{f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7), n});
}
"""

CPP = r"""
#include <pybind11/pybind11.h>
int adamw(const uint64_t *, int, int, uint64_t);
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("adamw", [](pybind11::list l, int n, int sms, uint64_t stream) {
    uint64_t p[8];
    for (size_t i = 0; i < 8; i++) p[i] = l[i].cast<uint64_t>();
    return adamw(p, n, sms, stream);
  });
}
"""

ext = load_inline("adamw_coop", CPP, CU, functions=None, no_implicit_headers=True, extra_cuda_cflags=["-O3", "--use_fast_math"])
SMS = torch.cuda.get_device_properties(0).multi_processor_count
ON_CHIP = SMS * 14 * 1024 * 4


def step(p, g, m, v):
    g = g * (1000.0 / (g.norm() + 1e-6)).clamp(max=1.0)
    m = torch.lerp(m, g, 0.1)
    v = (0.95 * v).addcmul_(g, g, value=0.05)
    denom = (v / (1 - 0.95**20)).sqrt_().add_(1e-8)
    return (p * (1 - 0.01 * 0.1)).addcdiv_(m, denom, value=-0.01 / (1 - 0.9**20)), m, v


def custom_kernel(data):
    p = data[0]
    if p.numel() % 4 or p.numel() > ON_CHIP:
        return step(*data)
    outs = tuple(torch.empty_like(p) for _ in range(3))
    partial = p.new_empty(SMS)
    status = ext.adamw([t.data_ptr() for t in (*data, *outs, partial)], p.numel(), SMS, torch.cuda.current_stream().cuda_stream)
    assert status == 0, f"cuda error {status}"
    return outs
