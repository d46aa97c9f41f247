import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

# out[2i + py, 2j + px] = sum over a, b in {0, 1} of x[i + py - 1 + a, j + px - 1 + b] @ w[:, :, 3 - py - 2a, 3 - px - 2b]
# A warp takes 16 input columns and both px, so skip and out move as float2. A pixel's channels sit in one quad.
src = r"""
#include <c10/cuda/CUDAStream.h>
#include <cuda_fp16.h>

constexpr int TI = 2, TJ = 48, PITCH = 40;  // halves per pixel, padded
constexpr int HALO = (TI + 2) * (TJ + 2);

__device__ __forceinline__ float fast_tanh(float x) { asm("tanh.approx.f32 %0, %0;" : "+f"(x)); return x; }
__device__ __forceinline__ float quad_sum(float x) { x += __shfl_xor_sync(~0u, x, 1); return x + __shfl_xor_sync(~0u, x, 2); }
__device__ __forceinline__ float gate(float h, float skip, float gb) {
  const float gelu = 0.5f * h * (1.f + fast_tanh(h * fmaf(h * h, 0.0356774f, 0.7978846f)));
  return gelu + __fdividef(skip, 1.f + __expf(-h - gb));
}

__global__ __launch_bounds__(128, 4)
void up_gate(const float *__restrict__ x, const float *__restrict__ skip, const uint4 *__restrict__ wfrag,
             const float4 *__restrict__ chan, float *__restrict__ out, int H, int W) {
  __shared__ __align__(16) __half xs[HALO * PITCH];
  __shared__ float4 cp[32];  // conv bias, gamma, beta, gate bias
  const int n = blockIdx.z, i0 = blockIdx.y * TI, j0 = blockIdx.x * TJ;
  const int tid = threadIdx.x, lane = tid % 32, g = lane / 4, t = lane % 4;
  if (tid < 32) cp[tid] = chan[tid];
#pragma unroll 2
  for (int e = tid; e < HALO * 4; e += 128) {
    const int p = e % HALO, c8 = e / HALO, i = i0 - 1 + p / (TJ + 2), j = j0 - 1 + p % (TJ + 2);
    uint4 v = {};
    if (i >= 0 && i < H && j >= 0 && j < W) {
      const float *s = x + ((n * 32 + c8 * 8) * H + i) * W + j;
#pragma unroll
      for (int k = 0; k < 4; k++) ((__half2 *)&v)[k] = __floats2half2_rn(s[2 * k * H * W], s[(2 * k + 1) * H * W]);
    }
    *(uint4 *)(xs + p * PITCH + c8 * 8) = v;
  }
  __syncthreads();

  const int py = tid / 32 % 2, di = tid / 64;
  if (i0 + di >= H) return;
  const int plane = 2 * H * W;  // in float2
  for (int jt = 0; jt < TJ && j0 + jt < W; jt += 16) {
    const int at = (n * 32 + t * 2) * plane + (2 * (i0 + di) + py) * W + j0 + jt + g;
    float2 sk[2][8];
#pragma unroll
    for (int h = 0; h < 2; h++)
#pragma unroll
      for (int c = 0; c < 8; c++)
        sk[h][c] = j0 + jt + g + h * 8 < W ? __ldcs((const float2 *)skip + at + (c / 2 * 8 + c % 2) * plane + h * 8) : make_float2(0, 0);

    float acc[2][4][4];
#pragma unroll
    for (int e = 0; e < 32; e++) acc[e / 16][e / 4 % 4][e % 4] = cp[e / 4 % 4 * 8 + t * 2 + e % 2].x;
#pragma unroll
    for (int a = 0; a < 2; a++)
#pragma unroll
      for (int sh = 0; sh < 3; sh++) {
        unsigned f[8];
        const unsigned addr = __cvta_generic_to_shared(xs + ((di + py + a) * (TJ + 2) + jt + sh + lane % 16) * PITCH + lane / 16 * 8);
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%8];\n"
                     "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%4,%5,%6,%7}, [%8+32];"
                     : "=&r"(f[0]), "=&r"(f[1]), "=&r"(f[2]), "=&r"(f[3]), "=r"(f[4]), "=r"(f[5]), "=r"(f[6]), "=r"(f[7]) : "r"(addr));
#pragma unroll
        for (int px = 0; px < 2; px++) {
          const int b = sh - px;
          if (b < 0 || b > 1) continue;
#pragma unroll
          for (int nt = 0; nt < 4; nt++) {
            const uint4 w = wfrag[(((3 - py - 2 * a) * 4 + 3 - px - 2 * b) * 4 + nt) * 32 + lane];
            float *d = acc[px][nt];
            asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%12,%13}, {%0,%1,%2,%3};\n"
                "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%8,%9,%10,%11}, {%14,%15}, {%0,%1,%2,%3};"
                : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
                : "r"(f[0]), "r"(f[1]), "r"(f[2]), "r"(f[3]), "r"(f[4]), "r"(f[5]), "r"(f[6]), "r"(f[7]), "r"(w.x), "r"(w.y), "r"(w.z), "r"(w.w));
          }
        }
      }

#pragma unroll
    for (int h = 0; h < 2; h++) {
      float v[2][8], rs[2];
#pragma unroll
      for (int px = 0; px < 2; px++) {
        float m = 0, q = 0;
#pragma unroll
        for (int c = 0; c < 8; c++) m += v[px][c] = acc[px][c / 2][h * 2 + c % 2];
        m = quad_sum(m) / 32;
#pragma unroll
        for (int c = 0; c < 8; c++) { v[px][c] -= m; q += v[px][c] * v[px][c]; }
        rs[px] = rsqrtf(quad_sum(q) / 32 + 1e-5f);
      }
      if (j0 + jt + g + h * 8 < W) {
#pragma unroll
        for (int c = 0; c < 8; c++) {
          const float4 p = cp[c / 2 * 8 + t * 2 + c % 2];
          __stcs((float2 *)out + at + (c / 2 * 8 + c % 2) * plane + h * 8,
                 make_float2(gate(v[0][c] * rs[0] * p.y + p.z, sk[h][c].x, p.w), gate(v[1][c] * rs[1] * p.y + p.z, sk[h][c].y, p.w)));
        }
      }
    }
  }
}

at::Tensor fused(at::Tensor x, at::Tensor skip, at::Tensor wfrag, at::Tensor chan) {
  const int H = x.size(2), W = x.size(3);
  auto out = at::empty_like(skip);
  up_gate<<<dim3((W + TJ - 1) / TJ, (H + TI - 1) / TI, x.size(0)), 128, 0, c10::cuda::getCurrentCUDAStream()>>>(
      x.data_ptr<float>(), skip.data_ptr<float>(), (uint4 *)wfrag.data_ptr(), (float4 *)chan.data_ptr(), out.data_ptr<float>(), H, W);
  return out;
}
"""

fused = load_inline("up_gate_phase", "at::Tensor fused(at::Tensor, at::Tensor, at::Tensor, at::Tensor);", src,
                    functions=["fused"], extra_cuda_cflags=["-O3", "--use_fast_math"]).fused


class ModelNew(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        assert in_channels == out_channels == 32
        self.up = nn.ConvTranspose2d(in_channels, out_channels, 4, stride=2, padding=1)
        self.norm = nn.LayerNorm(out_channels)
        self.gate_bias = nn.Parameter(torch.randn(out_channels, 1, 1))
        self.consts = ()

    def forward(self, x, skip):
        if not self.consts:
            w = self.up.weight.half().reshape(4, 4, 2, 4, 8, 16)  # reg, t, pair, n tile, g, tap
            chan = torch.stack([self.up.bias, self.norm.weight, self.norm.bias, self.gate_bias.view(-1)], 1)
            self.consts = w.permute(5, 3, 4, 1, 0, 2).contiguous(), chan
        return fused(x.contiguous(), skip.contiguous(), *self.consts)
