"""The whole block in one kernel.

A stride-2 4x4 transposed convolution is four 2x2 convolutions, one for each output parity (py, px):
    out[2y + py, 2x + px] = sum over a, b in {0, 1} of in[y + py - a, x + px - b] @ w[1 - py + 2a, 1 - px + 2b]
Each runs on mma.sync with half operands (the mantissa of TF32) and float32 accumulators.
A pixel's 32 channels end up in one quad of lanes, so the layer norm costs two shuffles per statistic.
"""
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.cpp_extension import load_inline

cuda_code = r"""
#include "deconv_phase_tiles.cuh"
#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAException.h>
#include <cuda_fp16.h>

constexpr int CH = 32;
constexpr int TH = 8, TW = 16;                 // input pixels per block; a warp takes one row
constexpr int HALO_W = TW + 2, HALO = (TH + 2) * HALO_W;

struct Epilogue {
    const float *conv_bias, *gamma, *beta, *gate_bias;
    float eps;
};

__device__ __forceinline__ void tensor_op(float (&d)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0, uint32_t b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

__device__ __forceinline__ float quad_mean(float v) {
    v += __shfl_xor_sync(0xffffffffu, v, 1);
    v += __shfl_xor_sync(0xffffffffu, v, 2);
    return v * (1.f / CH);
}

__device__ __forceinline__ float fast_tanh(float v) {
    float r;
    asm("tanh.approx.f32 %0, %1;" : "=f"(r) : "f"(v));
    return r;
}

// GELU in its tanh form, within 1e-3 of the erf one
__device__ __forceinline__ float finish(float h, float skip, float gate_bias) {
    const float gelu = 0.5f * h * (1.f + fast_tanh(h * (0.79788456f + 0.03567741f * h * h)));
    return gelu + __fdividef(skip, 1.f + __expf(-h - gate_bias));
}

__global__ void __launch_bounds__(256, 2)
deconv_norm_gate(const float* __restrict__ x, const float* __restrict__ skip, const uint4* __restrict__ taps,
                 float* __restrict__ out, Epilogue ep, int H, int W) {
    __shared__ uint4 patch[HALO * 4];          // [pixel][32 channels] in half
    __shared__ float4 consts[CH];
    const int x0 = blockIdx.x * TW, y0 = blockIdx.y * TH;
    const float* image = x + (size_t)blockIdx.z * CH * H * W;

    if (threadIdx.x < CH)
        consts[threadIdx.x] = make_float4(ep.conv_bias[threadIdx.x], ep.gamma[threadIdx.x], ep.beta[threadIdx.x], ep.gate_bias[threadIdx.x]);
    for (int i = threadIdx.x; i < HALO * 4; i += 256) {
        const int pixel = i >> 2, octet = i & 3;
        const int iy = y0 - 1 + pixel / HALO_W, ix = x0 - 1 + pixel % HALO_W;
        uint32_t w[4] = {0, 0, 0, 0};
        if (iy >= 0 && iy < H && ix >= 0 && ix < W) {
            const float* p = image + (octet * 8 * H + iy) * W + ix;
#pragma unroll
            for (int j = 0; j < 4; ++j) {
                __half2 h = __floats2half2_rn(p[2 * j * H * W], p[(2 * j + 1) * H * W]);
                w[j] = *reinterpret_cast<uint32_t*>(&h);
            }
        }
        patch[i] = make_uint4(w[0], w[1], w[2], w[3]);
    }
    __syncthreads();

    const int row = threadIdx.x >> 5, lane = threadIdx.x & 31, g = lane >> 2, t = lane & 3;
    if (y0 + row >= H) return;
    const int plane = 4 * H * W;

#pragma unroll 1
    for (int py = 0; py < 2; ++py) {
        const size_t origin = (size_t)blockIdx.z * CH * plane + (2 * (y0 + row) + py) * 2 * W + 2 * (x0 + g);

        // Start the skip loads now; they arrive during the MMAs
        float2 sk[2][8];
#pragma unroll
        for (int s = 0; s < 2; ++s)
#pragma unroll
            for (int j = 0; j < 8; ++j) {
                const int c = (j >> 1) * 8 + 2 * t + (j & 1);
                sk[s][j] = x0 + g + 8 * s < W ? __ldcs(reinterpret_cast<const float2*>(skip + origin + c * plane + 16 * s))
                                              : make_float2(0.f, 0.f);
            }

        // Lane t supplies input channels 8t .. 8t + 7 of both operands
        float acc[2][4][4] = {};
#pragma unroll
        for (int px = 0; px < 2; ++px)
#pragma unroll
            for (int tap = 0; tap < 4; ++tap) {
                const int a = tap >> 1, b = tap & 1;
                const int first = (row + 1 + py - a) * HALO_W + 1 + px - b;
                const uint4 lo = patch[first * 4 + lane], hi = patch[(first + 8) * 4 + lane];
                const uint4* wt = taps + ((1 - py + 2 * a) * 4 + 1 - px + 2 * b) * 128 + lane;
#pragma unroll
                for (int n = 0; n < 4; ++n) {
                    const uint4 w = __ldg(wt + n * 32);
                    tensor_op(acc[px][n], lo.x, hi.x, lo.y, hi.y, w.x, w.y);
                    tensor_op(acc[px][n], lo.z, hi.z, lo.w, hi.w, w.z, w.w);
                }
            }

#pragma unroll
        for (int s = 0; s < 2; ++s) {
            float v[2][8], rstd[2];
#pragma unroll
            for (int px = 0; px < 2; ++px) {
                float sum = 0.f, sq = 0.f;
#pragma unroll
                for (int j = 0; j < 8; ++j) {
                    v[px][j] = acc[px][j >> 1][2 * s + (j & 1)] + consts[(j >> 1) * 8 + 2 * t + (j & 1)].x;
                    sum += v[px][j];
                }
                const float mean = quad_mean(sum);
#pragma unroll
                for (int j = 0; j < 8; ++j) {
                    v[px][j] -= mean;
                    sq += v[px][j] * v[px][j];
                }
                rstd[px] = rsqrtf(quad_mean(sq) + ep.eps);
            }
            if (x0 + g + 8 * s < W) {
#pragma unroll
                for (int j = 0; j < 8; ++j) {
                    const int c = (j >> 1) * 8 + 2 * t + (j & 1);
                    const float4 k = consts[c];
                    __stcs(reinterpret_cast<float2*>(out + origin + c * plane + 16 * s),
                           make_float2(finish(v[0][j] * rstd[0] * k.y + k.z, sk[s][j].x, k.w),
                                       finish(v[1][j] * rstd[1] * k.y + k.z, sk[s][j].y, k.w)));
                }
            }
        }
    }
}

torch::Tensor fused_upsample(torch::Tensor x, torch::Tensor skip, torch::Tensor taps, std::vector<torch::Tensor> vectors, double eps) {
    TORCH_CHECK(x.size(1) == CH && skip.size(1) == CH, "32 channels in and out");
    TORCH_CHECK(x.is_contiguous() && skip.is_contiguous(), "inputs must be contiguous");
    const int H = x.size(2), W = x.size(3);
    auto out = torch::empty_like(skip);
    Epilogue ep{vectors[0].data_ptr<float>(), vectors[1].data_ptr<float>(), vectors[2].data_ptr<float>(),
                vectors[3].data_ptr<float>(), (float)eps};
    dim3 grid((W + TW - 1) / TW, (H + TH - 1) / TH, x.size(0));
    deconv_norm_gate<<<grid, 256, 0, at::cuda::getCurrentCUDAStream()>>>(
        x.data_ptr<float>(), skip.data_ptr<float>(), (const uint4*)taps.data_ptr(), out.data_ptr<float>(), ep, H, W);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}
"""

try:
    deconv = load_inline(
        name="deconv_phases_mma",
        cpp_sources="torch::Tensor fused_upsample(torch::Tensor, torch::Tensor, torch::Tensor, std::vector<torch::Tensor>, double);",
        cuda_sources=cuda_code,
        functions=["fused_upsample"],
        extra_cuda_cflags=["-O3", "--use_fast_math"],
    )
except Exception:  # mma.sync m16n8k16 needs sm_80
    deconv = None


class ModelNew(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.up = nn.ConvTranspose2d(in_channels, out_channels, 4, stride=2, padding=1)
        self.norm = nn.LayerNorm(out_channels)
        self.gate_bias = nn.Parameter(torch.randn(out_channels, 1, 1))
        self.taps = None

    def forward(self, x, skip):
        if deconv is None:
            h = self.norm(self.up(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
            return (F.gelu(h) + skip * torch.sigmoid(h + self.gate_bias)).contiguous()
        if self.taps is None:
            # (in, out, ky, kx) -> (ky, kx, out, in)
            self.taps = self.up.weight.detach().permute(2, 3, 1, 0).contiguous().half()
        vectors = [self.up.bias, self.norm.weight, self.norm.bias, self.gate_bias]
        return deconv.fused_upsample(x.contiguous(), skip.contiguous(), self.taps, vectors, self.norm.eps)
