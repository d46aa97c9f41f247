import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

STRIP_ROWS = 40

# Four time steps in one pass over memory, with no shared memory.
# A warp walks down a strip 128 columns wide (a float4 per lane; the outer two lanes are halo).
# For each time level it keeps the last two rows in registers; every new input row pushes one row
# through all levels. Left and right neighbours come from shuffles.
heat_source = f"""
#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAException.h>

constexpr int STRIP = {STRIP_ROWS};
""" + """
constexpr int USEFUL = 120;

template <bool ALIGNED>
__device__ __forceinline__ float4 load_row(const float* __restrict__ grid, int y, int x, int H, int W) {
    float4 v = make_float4(0.f, 0.f, 0.f, 0.f);
    if (y < 0 || y >= H || x < 0 || x >= W) return v;
    const float* p = grid + (size_t)y * W + x;
    if (ALIGNED) return *reinterpret_cast<const float4*>(p);
    v.x = p[0];
    if (x + 1 < W) v.y = p[1];
    if (x + 2 < W) v.z = p[2];
    if (x + 3 < W) v.w = p[3];
    return v;
}

template <int STEPS, bool ALIGNED>
__global__ void __launch_bounds__(128) heat_kernel(const float* __restrict__ in, float* __restrict__ out,
                                                   int H, int W, float rate) {
    const int lane = threadIdx.x;
    const int x = blockIdx.x * USEFUL + (lane - 1) * 4;
    const int y0 = (blockIdx.y * blockDim.y + threadIdx.y) * STRIP;
    if (y0 >= H) return;
    const int y1 = min(y0 + STRIP, H);
    const bool writer = lane > 0 && lane < 31 && x < W;

    // A rate of zero keeps the border columns fixed
    float r[4];
    #pragma unroll
    for (int j = 0; j < 4; ++j) r[j] = (x + j > 0 && x + j < W - 1) ? rate : 0.f;

    float4 above[STEPS], centre[STEPS];
    #pragma unroll
    for (int s = 0; s < STEPS; ++s) above[s] = centre[s] = make_float4(0.f, 0.f, 0.f, 0.f);

    for (int top = y0 - STEPS; top < y1 + STEPS; top += 4) {
        float4 fetched[4];
        #pragma unroll
        for (int i = 0; i < 4; ++i) fetched[i] = load_row<ALIGNED>(in, top + i, x, H, W);

        #pragma unroll
        for (int i = 0; i < 4; ++i) {
            float4 below = fetched[i];
            #pragma unroll
            for (int s = 0; s < STEPS; ++s) {
                const int y = top + i - s - 1;
                const float4 a = above[s], c = centre[s];
                const float left = __shfl_up_sync(0xffffffff, c.w, 1);
                const float right = __shfl_down_sync(0xffffffff, c.x, 1);
                float4 next = c;
                if (y > 0 && y < H - 1) {
                    next.x += r[0] * (a.x + below.x + left + c.y - 4.f * c.x);
                    next.y += r[1] * (a.y + below.y + c.x + c.z - 4.f * c.y);
                    next.z += r[2] * (a.z + below.z + c.y + c.w - 4.f * c.z);
                    next.w += r[3] * (a.w + below.w + c.z + right - 4.f * c.w);
                }
                above[s] = c;
                centre[s] = below;
                below = next;
            }

            const int y = top + i - STEPS;
            if (writer && y >= y0 && y < y1) {
                float* p = out + (size_t)y * W + x;
                if (ALIGNED) {
                    *reinterpret_cast<float4*>(p) = below;
                } else {
                    p[0] = below.x;
                    if (x + 1 < W) p[1] = below.y;
                    if (x + 2 < W) p[2] = below.z;
                    if (x + 3 < W) p[3] = below.w;
                }
            }
        }
    }
}

template <int STEPS>
torch::Tensor advance(const torch::Tensor& grid, float rate) {
    const int H = grid.size(0), W = grid.size(1);
    auto out = torch::empty_like(grid);
    dim3 blocks((W + USEFUL - 1) / USEFUL, (H + 4 * STRIP - 1) / (4 * STRIP));
    auto kernel = (W % 4 == 0) ? heat_kernel<STEPS, true> : heat_kernel<STEPS, false>;
    kernel<<<blocks, dim3(32, 4), 0, at::cuda::getCurrentCUDAStream()>>>(
        grid.data_ptr<float>(), out.data_ptr<float>(), H, W, rate);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}

torch::Tensor heat_steps(torch::Tensor grid, int64_t steps, double rate) {
    TORCH_CHECK(grid.is_cuda() && grid.dim() == 2, "grid must be a 2D CUDA tensor");
    TORCH_CHECK(steps > 0, "steps must be positive");
    grid = grid.contiguous();
    for (; steps >= 4; steps -= 4) grid = advance<4>(grid, (float)rate);
    for (; steps > 0; --steps) grid = advance<1>(grid, (float)rate);
    return grid;
}
"""

heat = load_inline(
    name="heat_streaming",
    cpp_sources="torch::Tensor heat_steps(torch::Tensor grid, int64_t steps, double rate);",
    cuda_sources=heat_source,
    functions=["heat_steps"],
    extra_cuda_cflags=["-O3"],
)


class ModelNew(nn.Module):
    def __init__(self, steps, rate):
        super().__init__()
        self.steps = steps
        self.rate = rate

    def forward(self, grid):
        return heat.heat_steps(grid, self.steps, self.rate)
