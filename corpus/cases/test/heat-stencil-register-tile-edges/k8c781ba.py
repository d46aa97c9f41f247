# A 64 x 128 tile lives in registers, 8 x 4 cells per thread, for all four steps.
# Left and right neighbours come by shuffle. Only each warp's top and bottom rows touch smem.
import torch
from torch.utils.cpp_extension import load_inline

CUDA_SRC = r"""
#include <ATen/ATen.h>
#include <ATen/cuda/CUDAContext.h>
#include <torch/library.h>

constexpr int HALO = 4, PER = 8, NWARP = 8;
constexpr int OUT_H = PER * NWARP - 2 * HALO, OUT_W = 128 - 2 * HALO;

typedef float4 Edges[2][NWARP][2][32];

template <bool INNER>
__device__ __forceinline__ void tile(const float *src, float *dst, int H, int W, int gy, int gx, float rate, Edges &edge) {
  const int lane = threadIdx.x, warp = threadIdx.y;
  const bool vec = INNER || (W % 4 == 0 && gx >= 0 && gx < W);
  float u[PER][4];
#pragma unroll
  for (int r = 0; r < PER; r++) {
    const float *row = src + (size_t)(INNER ? gy + r : min(max(gy + r, 0), H - 1)) * W;
    if (vec) {
      asm("ld.global.nc.v4.f32 {%0,%1,%2,%3}, [%4];" : "=f"(u[r][0]), "=f"(u[r][1]), "=f"(u[r][2]), "=f"(u[r][3]) : "l"(row + gx));
    } else {
#pragma unroll
      for (int c = 0; c < 4; c++) u[r][c] = row[min(max(gx + c, 0), W - 1)];
    }
  }

#pragma unroll
  for (int step = 0; step < HALO; step++) {
    auto &e = edge[step & 1];
    e[warp][0][lane] = make_float4(u[0][0], u[0][1], u[0][2], u[0][3]);
    e[warp][1][lane] = make_float4(u[PER - 1][0], u[PER - 1][1], u[PER - 1][2], u[PER - 1][3]);
    __syncthreads();
    // the wrap-around only spoils halo cells
    const float4 a = e[(warp - 1) & (NWARP - 1)][1][lane], z = e[(warp + 1) & (NWARP - 1)][0][lane];
    float above[4] = {a.x, a.y, a.z, a.w};
    const float bottom[4] = {z.x, z.y, z.z, z.w};
#pragma unroll
    for (int r = 0; r < PER; r++) {
      const float line[6] = {__shfl_up_sync(~0u, u[r][3], 1), u[r][0], u[r][1], u[r][2], u[r][3], __shfl_down_sync(~0u, u[r][0], 1)};
#pragma unroll
      for (int c = 0; c < 4; c++) {
        const float below = r == PER - 1 ? bottom[c] : u[(r + 1) % PER][c];
        const float next = line[c + 1] + rate * (above[c] + below + line[c] + line[c + 2] - 4.f * line[c + 1]);
        above[c] = line[c + 1];
        if (INNER || (gy + r > 0 && gy + r < H - 1 && gx + c > 0 && gx + c < W - 1)) u[r][c] = next;
      }
    }
  }

  if (lane == 0 || lane == 31) return;
#pragma unroll
  for (int r = 0; r < PER; r++) {
    if ((unsigned)(warp * PER + r - HALO) >= OUT_H || (!INNER && gy + r >= H)) continue;
    float *p = dst + (size_t)(gy + r) * W + gx;
    if (vec) {
      asm volatile("st.global.cs.v4.f32 [%0], {%1,%2,%3,%4};" :: "l"(p), "f"(u[r][0]), "f"(u[r][1]), "f"(u[r][2]), "f"(u[r][3]));
    } else {
#pragma unroll
      for (int c = 0; c < 4; c++)
        if (gx + c < W) p[c] = u[r][c];
    }
  }
}

__global__ __launch_bounds__(32 * NWARP, 3) void diffuse_kernel(const float *src, float *dst, int H, int W, float rate) {
  __shared__ Edges edge;
  const int top = blockIdx.y * OUT_H - HALO, left = blockIdx.x * OUT_W - HALO;
  const int gy = top + threadIdx.y * PER, gx = left + threadIdx.x * 4;
  if (W % 4 == 0 && top > 0 && left > 0 && top + PER * NWARP < H && left + 128 < W) tile<true>(src, dst, H, W, gy, gx, rate, edge);
  else tile<false>(src, dst, H, W, gy, gx, rate, edge);
}

at::Tensor diffuse(const at::Tensor &grid, double rate) {
  const int H = grid.size(0), W = grid.size(1);
  at::Tensor out = at::empty_like(grid);
  const dim3 blocks((W + OUT_W - 1) / OUT_W, (H + OUT_H - 1) / OUT_H);
  diffuse_kernel<<<blocks, dim3(32, NWARP), 0, at::cuda::getCurrentCUDAStream()>>>(grid.data_ptr<float>(), out.data_ptr<float>(), H, W, rate);
  return out;
}

TORCH_LIBRARY(heat_tile, m) {
  m.def("diffuse(Tensor grid, float rate) -> Tensor");
  m.impl("diffuse", c10::DispatchKey::CUDA, &diffuse);
}
"""

load_inline("heat_tile", cpp_sources="", cuda_sources=CUDA_SRC, is_python_module=False, extra_cuda_cflags=["-O3"])


def custom_kernel(data):
    if isinstance(data, (list, tuple)):
        data = data[0]
    return torch.ops.heat_tile.diffuse(data.contiguous(), 0.2)
