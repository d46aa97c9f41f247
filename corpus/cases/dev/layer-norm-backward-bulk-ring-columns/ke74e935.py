# Rows arrive 4 at a time by bulk copy. Stats: a warp per row. Output: a thread per 4 columns.
import torch
from torch.utils.cpp_extension import load_inline

cuda_src = r"""
#include <c10/cuda/CUDAStream.h>

constexpr int R = 4, NSTG = 3, V = 256;  // V float4 per row
constexpr int MAX_CTAS = 264;

__device__ __forceinline__ unsigned sptr(const void *p) { return __cvta_generic_to_shared(p); }
__device__ __forceinline__ float hsum(float4 a) { return (a.x + a.y) + (a.z + a.w); }
__device__ __forceinline__ float4 operator*(float4 a, float4 b) { return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w}; }
__device__ __forceinline__ float4 operator+(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }
__device__ __forceinline__ float4 all4(float s) { return {s, s, s, s}; }
__device__ __forceinline__ float row_mean(float s) {
  for (int m = 16; m; m >>= 1) s += __shfl_xor_sync(0xffffffff, s, m);
  return s * (1.f / 1024);
}

__global__ __launch_bounds__(V, 2)
void main_pass(const float4 *dy, const float4 *x, const float4 *w, float4 *dx, float4 *partial, int rows) {
  extern __shared__ __align__(128) float4 ring[];  // [NSTG][x, dy][R][V]
  __shared__ float4 stat[R];
  __shared__ uint64_t bar[NSTG];
  const int t = threadIdx.x, step = gridDim.x * R;

  auto request = [&](int r0, int s) {
    if (r0 >= rows) return;
    const int bytes = min(R, rows - r0) * V * 16;
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;\n"
                 "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%2], [%4], %6, [%0];\n"
                 "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%3], [%5], %6, [%0];"
                 :: "r"(sptr(bar + s)), "r"(2 * bytes), "r"(sptr(ring + s * 2 * R * V)), "r"(sptr(ring + (s * 2 + 1) * R * V)),
                    "l"(x + (size_t)r0 * V), "l"(dy + (size_t)r0 * V), "r"(bytes) : "memory");
  };
  if (t == 0)
    for (int s = 0; s < NSTG; s++) {
      asm volatile("mbarrier.init.shared.b64 [%0], 1;\nfence.proxy.async;" :: "r"(sptr(bar + s)) : "memory");
      request(blockIdx.x * R + s * step, s);
    }
  const float4 wc = w[t];
  float4 wr[8], dw = {}, db = {};
#pragma unroll
  for (int i = 0; i < 8; i++) wr[i] = w[i * 32 + t % 32];
  __syncthreads();

  for (int it = 0, r0 = blockIdx.x * R; r0 < rows; it++, r0 += step) {
    const int s = it % NSTG, live = min(R, rows - r0);
    asm volatile("{.reg .pred p;\nL: mbarrier.try_wait.parity.shared.b64 p, [%0], %1;\n@!p bra L;\n}" :: "r"(sptr(bar + s)), "r"(it / NSTG & 1) : "memory");
    const float4 *xs = ring + s * 2 * R * V, *gs = xs + R * V;

    if (t / 32 < live) {
      const int o = t / 32 * V + t % 32;
      float4 v[8];
      float m = 0, var = 0, a = 0, b = 0;
#pragma unroll
      for (int i = 0; i < 8; i++) m += hsum(v[i] = xs[o + i * 32]);
      m = row_mean(m);
#pragma unroll
      for (int i = 0; i < 8; i++) {
        const float4 c = v[i] + all4(-m), gw = gs[o + i * 32] * wr[i];
        var += hsum(c * c); a += hsum(gw); b += hsum(gw * c);
      }
      const float rstd = rsqrtf(row_mean(var) + 1e-5f);
      a = row_mean(a); b = row_mean(b);
      if (t % 32 == 0) stat[t / 32] = make_float4(-m, rstd, -a, -b * rstd);
    }
    __syncthreads();
#pragma unroll
    for (int r = 0; r < R; r++)
      if (r < live) {
        const float4 st = stat[r], g = gs[r * V + t], xh = (xs[r * V + t] + all4(st.x)) * all4(st.y);
        dw = dw + g * xh;
        db = db + g;
        __stcs(dx + (size_t)(r0 + r) * V + t, (g * wc + all4(st.z) + xh * all4(st.w)) * all4(st.y));
      }
    __syncthreads();
    if (t == V - 1) request(r0 + NSTG * step, s);
  }
  partial[blockIdx.x * 2 * V + t] = dw;
  partial[blockIdx.x * 2 * V + V + t] = db;
}

__global__ void fold(const float *partial, float *dw, float *db, int parts) {
  __shared__ float sq[32][33];
  float s = 0;
#pragma unroll 9
  for (int p = threadIdx.y; p < parts; p += 32) s += partial[p * 2048 + blockIdx.x * 32 + threadIdx.x];
  sq[threadIdx.x][threadIdx.y] = s;
  __syncthreads();
  s = row_mean(sq[threadIdx.y][threadIdx.x]) * 1024;
  if (threadIdx.x == 0) (blockIdx.x < 32 ? dw : db)[blockIdx.x % 32 * 32 + threadIdx.y] = s;
}

std::vector<at::Tensor> ln_backward(at::Tensor dy, at::Tensor x, at::Tensor w) {
  TORCH_CHECK(x.size(1) == 4 * V);
  const int rows = x.size(0), ctas = std::min(MAX_CTAS, (rows + R - 1) / R), smem = NSTG * 2 * R * V * 16;
  int smem_max = 0;
  cudaDeviceGetAttribute(&smem_max, cudaDevAttrMaxSharedMemoryPerBlock, (int)x.get_device());
  if (smem > smem_max) {
    at::Tensor c = x - x.mean(-1, true);
    at::Tensor rstd = (c.square().mean(-1, true) + 1e-5).rsqrt();
    at::Tensor xh = c * rstd, gw = dy * w;
    at::Tensor a = gw.mean(-1, true), b = (gw * xh).mean(-1, true);
    return {(gw - a - xh * b) * rstd, (dy * xh).sum(0), dy.sum(0)};
  }
  auto dx = at::empty_like(x), dw = at::empty_like(w), db = at::empty_like(w), partial = at::empty({ctas, 2048}, x.options());
  auto stream = c10::cuda::getCurrentCUDAStream();
  cudaFuncSetAttribute(main_pass, cudaFuncAttributeMaxDynamicSharedMemorySize, smem);
  main_pass<<<ctas, V, smem, stream>>>((float4 *)dy.data_ptr(), (float4 *)x.data_ptr(), (float4 *)w.data_ptr(), (float4 *)dx.data_ptr(), (float4 *)partial.data_ptr(), rows);
  fold<<<64, dim3(32, 32), 0, stream>>>(partial.data_ptr<float>(), dw.data_ptr<float>(), db.data_ptr<float>(), ctas);
  return {dx, dw, db};
}
"""

module = load_inline(
    name="ln_bwd_ring",
    cpp_sources="std::vector<at::Tensor> ln_backward(at::Tensor dy, at::Tensor x, at::Tensor w);",
    cuda_sources=cuda_src,
    functions=["ln_backward"],
    extra_cuda_cflags=["-O3"],
)


def custom_kernel(data):
    return tuple(module.ln_backward(*data))
