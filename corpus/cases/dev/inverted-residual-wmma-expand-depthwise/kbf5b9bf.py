import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.cpp_extension import load_inline

# Three launches, no library calls:
#   front:  expand (wmma) into shared memory, ReLU6, depthwise, hardswish -> channels-last hidden, tile sums
#   excite: means -> squeeze -> sigmoid -> the image's own projection matrix
#   back:   projection (wmma) + bias + residual -> NCHW
block_source = r"""
#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAException.h>
#include <cuda_fp16.h>
#include <mma.h>

namespace wm = nvcuda::wmma;

constexpr int CIN = 32, HID = 128;
constexpr int OUT_H = 8, OUT_W = 14;          // with the halo a tile is 10 x 16: one wmma tile per row
constexpr int PIXELS = 160;
constexpr int X_PITCH = PIXELS + 8, E_PITCH = HID + 8;
constexpr int FRONT_SMEM = (CIN * X_PITCH + PIXELS * E_PITCH) * 2;

__global__ void __launch_bounds__(256) front_kernel(
    const __half* __restrict__ x, const __half* __restrict__ expand_w, const __half2* __restrict__ expand_b,
    const __half* __restrict__ dw_w, const __half2* __restrict__ dw_b,
    __half2* __restrict__ hidden, float* __restrict__ tile_sums, int H, int W, int padded) {

    extern __shared__ __align__(128) unsigned char shared[];
    __half* xs = reinterpret_cast<__half*>(shared);
    __half* es = xs + CIN * X_PITCH;
    const int n = blockIdx.z, top = blockIdx.y * OUT_H - 1, left = blockIdx.x * OUT_W - 1;
    const int tid = threadIdx.x, warp = tid / 32;

    #pragma unroll 10
    for (int i = tid; i < CIN * PIXELS; i += 256) {
        const int c = i / PIXELS, p = i % PIXELS, y = top + p / 16, col = left + p % 16;
        const bool inside = y >= 0 && y < H && col >= 0 && col < W;
        xs[c * X_PITCH + p] = inside ? x[((size_t)(n * CIN + c) * H + y) * W + col] : __float2half(0.0f);
    }

    // A warp makes 16 hidden channels for all pixels
    wm::fragment<wm::matrix_b, 16, 16, 16, __half, wm::col_major> w0, w1;
    wm::load_matrix_sync(w0, expand_w + warp * 16 * CIN, CIN);
    wm::load_matrix_sync(w1, expand_w + warp * 16 * CIN + 16, CIN);
    __syncthreads();
    #pragma unroll 2
    for (int p = 0; p < PIXELS; p += 16) {
        wm::fragment<wm::matrix_a, 16, 16, 16, __half, wm::col_major> a;
        wm::fragment<wm::accumulator, 16, 16, 16, __half> e;
        wm::fill_fragment(e, __float2half(0.0f));
        wm::load_matrix_sync(a, xs + p, X_PITCH);
        wm::mma_sync(e, a, w0, e);
        wm::load_matrix_sync(a, xs + 16 * X_PITCH + p, X_PITCH);
        wm::mma_sync(e, a, w1, e);
        wm::store_matrix_sync(es + p * E_PITCH + warp * 16, e, E_PITCH, wm::mem_row_major);
    }

    // A thread slides a 4 x 3 window along two output rows, for two channels
    const int pair = tid % 64, band = tid / 64;
    __half2 k[9];
    #pragma unroll
    for (int i = 0; i < 9; i++) k[i] = __halves2half2(dw_w[pair * 18 + i], dw_w[pair * 18 + 9 + i]);
    const __half2 eb = expand_b[pair], db = dw_b[pair];
    const __half2 zero = __float2half2_rn(0.0f), six = __float2half2_rn(6.0f);
    const __half2 sixth = __float2half2_rn(1.0f / 6.0f), one_half = __float2half2_rn(0.5f);
    __syncthreads();

    __half2 win[3][4];
    float2 sum = make_float2(0.0f, 0.0f);
    #pragma unroll
    for (int j = 0; j < 16; j++) {
        #pragma unroll
        for (int r = 0; r < 4; r++) {
            const int y = top + 2 * band + r;
            const __half2 e = reinterpret_cast<const __half2*>(es + ((2 * band + r) * 16 + j) * E_PITCH)[pair];
            // The padding is zero after the activation
            const bool inside = y >= 0 && y < H && left + j >= 0 && left + j < W;
            win[j % 3][r] = inside ? __hmin2(__hmax2(__hadd2(e, eb), zero), six) : zero;
        }
        if (j >= 2) {
            #pragma unroll
            for (int r = 0; r < 2; r++) {
                __half2 v = db;
                #pragma unroll
                for (int i = 0; i < 9; i++) v = __hfma2(k[i], win[(j - 2 + i % 3) % 3][r + i / 3], v);
                v = __hmul2(v, __hfma2_sat(v, sixth, one_half));
                const int y = top + 1 + 2 * band + r, col = left + j - 1;
                if (y < H && col < W) {
                    hidden[((size_t)n * padded + y * W + col) * (HID / 2) + pair] = v;
                    sum.x += __low2float(v);
                    sum.y += __high2float(v);
                }
            }
        }
    }

    float* scratch = reinterpret_cast<float*>(shared);   // the x tile is dead by now
    reinterpret_cast<float2*>(scratch)[tid] = sum;
    __syncthreads();
    if (tid < HID) {
        const size_t tile = ((size_t)n * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
        tile_sums[tile * HID + tid] = scratch[tid] + scratch[HID + tid] + scratch[2 * HID + tid] + scratch[3 * HID + tid];
    }
}

__global__ void __launch_bounds__(1024) excite_kernel(
    const float* __restrict__ tile_sums, const __half* __restrict__ squeeze_w, const __half* __restrict__ squeeze_b,
    const __half* __restrict__ project_w, __half* __restrict__ gated_w, int tiles, float inv_area) {

    __shared__ float mean[HID], gate[HID];
    const int c = threadIdx.x / 8, part = threadIdx.x % 8;
    auto sum_of_eight = [](float v) {
        for (int d = 4; d > 0; d /= 2) v += __shfl_xor_sync(0xffffffff, v, d);
        return v;
    };

    float s = 0.0f;
    for (int t = part; t < tiles; t += 8) s += tile_sums[((size_t)blockIdx.x * tiles + t) * HID + c];
    s = sum_of_eight(s);
    if (part == 0) mean[c] = s * inv_area;
    __syncthreads();

    s = 0.0f;
    for (int j = part; j < HID; j += 8) s += mean[j] * __half2float(squeeze_w[c * HID + j]);
    s = sum_of_eight(s) + __half2float(squeeze_b[c]);
    if (part == 0) gate[c] = 1.0f / (1.0f + __expf(-s));
    __syncthreads();

    for (int i = threadIdx.x; i < CIN * HID; i += 1024)
        gated_w[blockIdx.x * CIN * HID + i] = __float2half(__half2float(project_w[i]) * gate[i % HID]);
}

// 128 pixels per block. The padded pixels of `hidden` only reach columns that are never stored.
__global__ void __launch_bounds__(256) back_kernel(
    const __half* __restrict__ hidden, const __half* __restrict__ gated_w, const __half* __restrict__ project_b,
    const __half* __restrict__ x, __half* __restrict__ out, int area, int padded) {

    __shared__ __align__(128) __half hs[(128 + CIN) * E_PITCH];   // the pixels, then the weights
    const int n = gridDim.y - 1 - blockIdx.y, p0 = blockIdx.x * 128, warp = threadIdx.x / 32;
    const uint4* pixels = reinterpret_cast<const uint4*>(hidden + ((size_t)n * padded + p0) * HID);
    const uint4* matrix = reinterpret_cast<const uint4*>(gated_w + n * CIN * HID);
    #pragma unroll
    for (int step = 0; step < 10; step++) {
        const int i = step * 256 + threadIdx.x;
        *reinterpret_cast<uint4*>(hs + (i / 16) * E_PITCH + (i % 16) * 8) = step < 8 ? pixels[i] : matrix[i - 2048];
    }
    __syncthreads();

    wm::fragment<wm::accumulator, 16, 16, 16, float> acc[2];
    wm::fill_fragment(acc[0], 0.0f);
    wm::fill_fragment(acc[1], 0.0f);
    #pragma unroll
    for (int kk = 0; kk < HID; kk += 16) {
        wm::fragment<wm::matrix_b, 16, 16, 16, __half, wm::col_major> h;
        wm::load_matrix_sync(h, hs + warp * 16 * E_PITCH + kk, E_PITCH);
        #pragma unroll
        for (int m = 0; m < 2; m++) {
            wm::fragment<wm::matrix_a, 16, 16, 16, __half, wm::row_major> w;
            wm::load_matrix_sync(w, hs + (128 + 16 * m) * E_PITCH + kk, E_PITCH);
            wm::mma_sync(acc[m], w, h, acc[m]);
        }
    }
    __syncthreads();
    float* result = reinterpret_cast<float*>(hs);
    wm::store_matrix_sync(result + warp * 16, acc[0], 132, wm::mem_row_major);
    wm::store_matrix_sync(result + 16 * 132 + warp * 16, acc[1], 132, wm::mem_row_major);
    __syncthreads();

    const int p = threadIdx.x % 128;
    if (p0 + p >= area) return;
    #pragma unroll
    for (int step = 0; step < CIN / 2; step++) {
        const int c = 2 * step + threadIdx.x / 128;
        const size_t idx = (size_t)(n * CIN + c) * area + p0 + p;
        out[idx] = __float2half(result[c * 132 + p] + __half2float(project_b[c]) + __half2float(x[idx]));
    }
}

template <typename T = __half>
static T* ptr(const torch::Tensor& t) { return static_cast<T*>(t.data_ptr()); }

// p: weight and bias of expand, depthwise, squeeze, project
torch::Tensor mobile_block(torch::Tensor x, std::vector<torch::Tensor> p) {
    TORCH_CHECK(x.is_cuda() && x.scalar_type() == torch::kHalf, "x must be CUDA float16");
    TORCH_CHECK(p.size() == 8 && x.size(1) == CIN && p[0].size(0) == HID, "built for 32 -> 128 -> 32 channels");
    x = x.contiguous();
    const int N = x.size(0), H = x.size(2), W = x.size(3);
    const int padded = (H * W + 127) / 128 * 128;
    const dim3 grid((W + OUT_W - 1) / OUT_W, (H + OUT_H - 1) / OUT_H, N);
    const int tiles = grid.x * grid.y;

    auto hidden = torch::empty({N, padded, HID}, x.options());
    auto sums = torch::empty({N, tiles, HID}, x.options().dtype(torch::kFloat));
    auto gated = torch::empty({N, CIN, HID}, x.options());
    auto out = torch::empty_like(x);

    auto stream = at::cuda::getCurrentCUDAStream();
    C10_CUDA_CHECK(cudaFuncSetAttribute(front_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, FRONT_SMEM));
    front_kernel<<<grid, 256, FRONT_SMEM, stream>>>(ptr(x), ptr(p[0]), ptr<__half2>(p[1]), ptr(p[2]), ptr<__half2>(p[3]),
                                                    ptr<__half2>(hidden), ptr<float>(sums), H, W, padded);
    excite_kernel<<<N, 1024, 0, stream>>>(ptr<float>(sums), ptr(p[4]), ptr(p[5]), ptr(p[6]), ptr(gated), tiles, 1.0f / (H * W));
    back_kernel<<<dim3(padded / 128, N), 256, 0, stream>>>(ptr(hidden), ptr(gated), ptr(p[7]), ptr(x), ptr(out), H * W, padded);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}
"""

mobile_ext = load_inline(
    name="mobile_block_wmma",
    cpp_sources="torch::Tensor mobile_block(torch::Tensor x, std::vector<torch::Tensor> p);",
    cuda_sources=block_source,
    functions=["mobile_block"],
    extra_cuda_cflags=["-O3", "-U__CUDA_NO_HALF_OPERATORS__", "-U__CUDA_NO_HALF_CONVERSIONS__"],
)


class ModelNew(nn.Module):
    def __init__(self, channels, expansion):
        super().__init__()
        hidden = channels * expansion
        self.expand = nn.Conv2d(channels, hidden, 1, dtype=torch.float16)
        self.depthwise = nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden, dtype=torch.float16)
        self.squeeze = nn.Linear(hidden, hidden, dtype=torch.float16)
        self.project = nn.Conv2d(hidden, channels, 1, dtype=torch.float16)
        self.ext = mobile_ext

    def forward(self, x):
        # front
        hidden = F.hardswish(self.depthwise(F.relu6(self.expand(x))))
        # excite
        gate = torch.sigmoid(self.squeeze(hidden.mean((2, 3))))
        # back
        return x + self.project(hidden * gate[:, :, None, None])
