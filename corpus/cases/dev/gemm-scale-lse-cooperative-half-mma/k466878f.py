"""Linear + scale + leaky ReLU + clamp + log-sum-exp in one cooperative launch; the logits are never stored.

A warp keeps 32 rows of x (all 256 features, as half) in registers and streams a slice of the weights
past them. Rounding errors of the half operands are independent across the columns and average out in
the sum; accumulation is float32. After a grid barrier the slices' sums are added and the log is taken.
"""
import os

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.cpp_extension import load_inline

os.environ.setdefault("MAX_JOBS", "2")

KERNEL = r"""
#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAException.h>
#include <cooperative_groups.h>
#include <cuda_fp16.h>

namespace cg = cooperative_groups;

constexpr int K = 256, SLICES = 8, BLOCK_ROWS = 128;

struct Args {
    const float4* x;
    const uint4* w;        // [column / 8][k / 32][lane]: eight halves each
    const float4* affine;  // for two columns: (scale, bias * scale) twice, times log2(e)
    float* partial;        // [slice][row]
    float* out;
    int rows, cols;
    float bound;           // limit * log2(e)
};

__device__ __forceinline__ unsigned h2(float a, float b) {
    const __half2 v = __floats2half2_rn(a, b);
    return *reinterpret_cast<const unsigned*>(&v);
}

#define MMA(c, a0, a1, a2, a3, b0, b1)                                                                         \
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1))

// The clamp bounds the exponent, so no running maximum is kept.
__device__ __forceinline__ float weight_of(float dot, float scale, float shift, float bound) {
    const float z = fmaf(dot, scale, shift);
    return exp2f(fminf(fmaxf(fmaxf(z, 0.1f * z), -bound), bound));
}

__global__ void __launch_bounds__(128, 2) linear_lse(const Args p) {
    const int lane = threadIdx.x & 31, g = lane >> 2, t = lane & 3;
    const int jobs = (p.rows + BLOCK_ROWS - 1) / BLOCK_ROWS * SLICES;
    const int per_slice = p.cols / 8 / SLICES;

    for (int job = blockIdx.x; job < jobs; job += gridDim.x) {
        const int slice = job % SLICES;
        const int r0 = job / SLICES * BLOCK_ROWS + (threadIdx.x & ~31) + g;

        // Lane t holds features 32 c + 8 t .. + 7 of rows r0 + 8 i
        uint4 a[4][K / 32];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const float4* src = p.x + (size_t)min(r0 + 8 * i, p.rows - 1) * (K / 4) + 2 * t;
#pragma unroll
            for (int c = 0; c < K / 32; ++c) {
                const float4 u = __ldg(src + 8 * c), v = __ldg(src + 8 * c + 1);
                a[i][c] = make_uint4(h2(u.x, u.y), h2(u.z, u.w), h2(v.x, v.y), h2(v.z, v.w));
            }
        }

        const int begin = slice * per_slice, end = begin + per_slice;
        uint4 b[2][K / 32];
#pragma unroll
        for (int u = 0; u < 2; ++u)
#pragma unroll
            for (int c = 0; c < K / 32; ++c) b[u][c] = __ldg(p.w + ((begin + u) * 8 + c) * 32 + lane);

        float sum[4] = {};
        for (int tile = begin; tile < end; tile += 2) {
            const int ahead = min(tile + 2, end - 2);
            const float4 f[2] = {__ldg(p.affine + tile * 4 + t), __ldg(p.affine + tile * 4 + 4 + t)};
            float acc[2][2][4] = {};
#pragma unroll
            for (int c = 0; c < K / 32; ++c)
#pragma unroll
                for (int u = 0; u < 2; ++u) {
                    MMA(acc[u][0], a[0][c].x, a[1][c].x, a[0][c].y, a[1][c].y, b[u][c].x, b[u][c].y);
                    MMA(acc[u][1], a[2][c].x, a[3][c].x, a[2][c].y, a[3][c].y, b[u][c].x, b[u][c].y);
                    MMA(acc[u][0], a[0][c].z, a[1][c].z, a[0][c].w, a[1][c].w, b[u][c].z, b[u][c].w);
                    MMA(acc[u][1], a[2][c].z, a[3][c].z, a[2][c].w, a[3][c].w, b[u][c].z, b[u][c].w);
                    // Refill the fragment as soon as it has been used
                    b[u][c] = __ldg(p.w + ((ahead + u) * 8 + c) * 32 + lane);
                }
#pragma unroll
            for (int u = 0; u < 2; ++u)
#pragma unroll
                for (int i = 0; i < 4; ++i)
                    sum[i] += weight_of(acc[u][i / 2][i % 2 * 2], f[u].x, f[u].y, p.bound) +
                              weight_of(acc[u][i / 2][i % 2 * 2 + 1], f[u].z, f[u].w, p.bound);
        }

#pragma unroll
        for (int i = 0; i < 4; ++i) {
            sum[i] += __shfl_xor_sync(~0u, sum[i], 1);
            sum[i] += __shfl_xor_sync(~0u, sum[i], 2);
            if (t == 0 && r0 + 8 * i < p.rows) p.partial[slice * p.rows + r0 + 8 * i] = sum[i];
        }
    }

    cg::this_grid().sync();

    for (int row = blockIdx.x * 128 + threadIdx.x; row < p.rows; row += gridDim.x * 128) {
        float total = 0.f;
#pragma unroll
        for (int s = 0; s < SLICES; ++s) total += __ldcg(p.partial + s * p.rows + row);
        p.out[row] = logf(total);
    }
}

torch::Tensor forward_lse(torch::Tensor x, torch::Tensor w, torch::Tensor affine, double limit) {
    TORCH_CHECK(x.is_cuda() && x.is_contiguous() && x.size(1) == K, "x must be contiguous, (rows, 256), on the GPU");
    TORCH_CHECK(affine.size(0) % (16 * SLICES) == 0, "out_features must be a multiple of 128");
    TORCH_CHECK(limit < 64, "exp(limit) must stay well inside float32");
    const int rows = x.size(0);
    auto partial = torch::empty({SLICES, rows}, x.options());
    auto out = torch::empty({rows, 1}, x.options());

    static int resident = 0;
    if (resident == 0) {
        C10_CUDA_CHECK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, linear_lse, 128, 0));
        resident *= at::cuda::getCurrentDeviceProperties()->multiProcessorCount;
    }
    Args args{(const float4*)x.data_ptr<float>(), (const uint4*)w.data_ptr(), (const float4*)affine.data_ptr<float>(),
              partial.data_ptr<float>(), out.data_ptr<float>(), rows, (int)affine.size(0), (float)(limit * 1.4426950408889634)};
    void* params[] = {&args};
    const int blocks = std::min(resident, (rows + BLOCK_ROWS - 1) / BLOCK_ROWS * SLICES);
    C10_CUDA_CHECK(cudaLaunchCooperativeKernel((void*)linear_lse, dim3(blocks), dim3(128), params, 0, at::cuda::getCurrentCUDAStream()));
    return out;
}
"""

coop_lse = load_inline(
    name="coop_linear_lse",
    cpp_sources="torch::Tensor forward_lse(torch::Tensor x, torch::Tensor w, torch::Tensor affine, double limit);",
    cuda_sources=KERNEL,
    functions=["forward_lse"],
    extra_cuda_cflags=["-O3", "--use_fast_math"],
)

LOG2E = 1.4426950408889634


class ModelNew(nn.Module):
    def __init__(self, in_features, out_features, limit):
        super().__init__()
        self.linear = nn.Linear(in_features, out_features)
        self.scale = nn.Parameter(torch.rand(out_features) * 2 + 1)
        self.limit = limit
        self.packed = None

    def _pack(self):
        weight = self.linear.weight.detach().half()
        fragments = weight.view(-1, 8, weight.shape[1] // 32, 32).transpose(1, 2).contiguous()
        gain = self.scale.detach() * LOG2E
        return fragments, torch.stack([gain, gain * self.linear.bias.detach()], dim=1)

    def _tiles_fit(self, x):
        features, columns = self.linear.weight.shape
        return x.is_cuda and features == 256 and columns % 128 == 0 and self.limit < 64

    def forward(self, x):
        if not self._tiles_fit(x):
            z = F.leaky_relu(self.linear(x) * self.scale, 0.1)
            return torch.logsumexp(z.clamp(-self.limit, self.limit), dim=1, keepdim=True)
        if self.packed is None:
            self.packed = self._pack()
        return coop_lse.forward_lse(x.contiguous(), *self.packed, self.limit)
