import torch
import torch.nn.functional as F
from torch.utils.cpp_extension import load_inline

# T = 2, so exp(s) is exp(s / T) squared: two ex2 per pair of logits.
# KL = sum(e_t * (t - s)) / (T * Z_t) - lse(t / T) + lse(s / T)
cuda = r"""
#include <stdint.h>

#define C 0.72134752044f  // log2(e) / T
#define NEG -1e30f

__device__ __forceinline__ float ex2(float x) { asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
__device__ __forceinline__ float b2f(uint16_t x) { return __uint_as_float((uint32_t)x << 16); }

struct Stat {
  float ms, mt, zs, z1, zt, d;

  __device__ __forceinline__ void rebase(float ns, float nt) {
    const float a = ex2((ms - ns) * C), b = ex2((mt - nt) * C);
    zs *= a; z1 *= a * a; zt *= b; d *= b;
    ms = ns; mt = nt;
  }
  __device__ __forceinline__ void push(float s, float t) {
    const float a = ex2(fmaf(s, C, -ms * C)), b = ex2(fmaf(t, C, -mt * C));
    zs += a; z1 = fmaf(a, a, z1); zt += b; d = fmaf(b, t - s, d);
  }
  __device__ __forceinline__ void warp_merge() {
    float a = ms, b = mt;
    for (int o = 16; o; o >>= 1) {
      a = fmaxf(a, __shfl_xor_sync(~0u, a, o));
      b = fmaxf(b, __shfl_xor_sync(~0u, b, o));
    }
    rebase(a, b);
    for (int o = 16; o; o >>= 1) {
      zs += __shfl_xor_sync(~0u, zs, o);
      z1 += __shfl_xor_sync(~0u, z1, o);
      zt += __shfl_xor_sync(~0u, zt, o);
      d += __shfl_xor_sync(~0u, d, o);
    }
  }
};

__device__ __forceinline__ float max8(uint4 v) {
  uint32_t r;
  asm("{.reg .b32 a, b; max.bf16x2 a, %1, %2; max.bf16x2 b, %3, %4; max.bf16x2 %0, a, b;}"
      : "=r"(r) : "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w));
  return fmaxf(__uint_as_float(r << 16), __uint_as_float(r & 0xffff0000u));
}
__device__ __forceinline__ void push2(Stat &st, uint32_t s, uint32_t t) {
  st.push(__uint_as_float(s << 16), __uint_as_float(t << 16));
  st.push(__uint_as_float(s & 0xffff0000u), __uint_as_float(t & 0xffff0000u));
}

__global__ void __launch_bounds__(128, 8) kd(const uint16_t *S, const uint16_t *T, const int64_t *labels, float *out, int V) {
  const int tid = threadIdx.x;
  const size_t base = (size_t)blockIdx.x * V;
  S += base; T += base;
  const int head = min((int)(-base & 7), V), nv = (V - head) >> 3, tail = head + nv * 8;
  const uint4 *S8 = (const uint4 *)(S + head), *T8 = (const uint4 *)(T + head);

  Stat st = {NEG, NEG, 0.f, 0.f, 0.f, 0.f};
  for (int i = tid; i < nv; i += 512) {
    uint4 s[4], t[4];
#pragma unroll
    for (int u = 0; u < 4; u++) {
      const int j = min(i + u * 128, nv - 1);
      s[u] = __ldcs(S8 + j);
      t[u] = __ldcs(T8 + j);
    }
    float a = st.ms, b = st.mt;
#pragma unroll
    for (int u = 0; u < 4; u++) { a = fmaxf(a, max8(s[u])); b = fmaxf(b, max8(t[u])); }
    st.rebase(a, b);
#pragma unroll
    for (int u = 0; u < 4; u++)
      if (i + u * 128 < nv) {
        push2(st, s[u].x, t[u].x); push2(st, s[u].y, t[u].y);
        push2(st, s[u].z, t[u].z); push2(st, s[u].w, t[u].w);
      }
  }
  // unaligned ends
  const int e = tid < head ? tid : tail + tid - head;
  if (e < V) {
    const float s = b2f(S[e]), t = b2f(T[e]);
    st.rebase(fmaxf(st.ms, s), fmaxf(st.mt, t));
    st.push(s, t);
  }

  __shared__ Stat sh[4];
  st.warp_merge();
  if (tid % 32 == 0) sh[tid / 32] = st;
  __syncthreads();
  if (tid >= 32) return;
  st = tid < 4 ? sh[tid] : Stat{NEG, NEG, 0.f, 0.f, 0.f, 0.f};
  st.warp_merge();
  if (tid == 0) {
    const float kl = 0.5f * (st.d / st.zt + st.ms - st.mt) + logf(st.zs / st.zt);
    const int64_t y = labels[blockIdx.x];
    const float ce = y == -100 ? 0.f : st.ms - b2f(S[y]) + logf(st.z1);
    out[blockIdx.x] = 0.7f * 4.f * kl + 0.3f * ce;
  }
}

void kd_loss(size_t s, size_t t, size_t y, size_t o, int rows, int V, size_t q) {
  kd<<<rows, 128, 0, (cudaStream_t)q>>>((uint16_t *)s, (uint16_t *)t, (int64_t *)y, (float *)o, V);
}
"""
cpp = """
#include <pybind11/pybind11.h>
void kd_loss(size_t, size_t, size_t, size_t, int, int, size_t);
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("kd_loss", kd_loss); }
"""
kd_loss = load_inline("kd_online", cpp, cuda, functions=None, no_implicit_headers=True, extra_cuda_cflags=["-O3"]).kd_loss


def kd_rows(s, t, y, out):
    s = s.float()
    lp, lq = F.log_softmax(t.float() * 0.5, -1), F.log_softmax(s * 0.5, -1)
    kl = F.kl_div(lq, lp, reduction="none", log_target=True).sum(-1)
    torch.add(0.7 * 4.0 * kl, F.cross_entropy(s, y, reduction="none"), alpha=0.3, out=out)


def custom_kernel(data):
    s, t, y = data
    out = torch.empty(s.shape[0], device=s.device, dtype=torch.float32)
    kd_rows(s, t, y, out)
    return out
