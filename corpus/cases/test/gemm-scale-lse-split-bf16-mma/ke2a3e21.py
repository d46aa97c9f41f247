"""Linear + scale + leaky ReLU + clamp + row log-sum-exp.

Notebook (not compiled or timed):
  v1 "torch_gemm"  fp32 product in torch, then a row kernel. Kept for K not a multiple of 32.
  v2 TERMS = 1     bf16 MMAs with a fused epilogue. Eight bits of mantissa are too few for 1e-4.
  v3 TERMS = 3     hi*hi + hi*lo + lo*hi, about 16 bits. IN USE. Plain TF32 would be cheaper, but
                   relies on errors averaging out, which fails when a few columns dominate.
"""
import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

VARIANT = "mma"  # "torch_gemm" | "mma"
TERMS = 3
STAGES = 3       # 32 KiB each; three leave room for two blocks on an SM

CPP = r"""
torch::Tensor row_lse(torch::Tensor z, torch::Tensor bias, torch::Tensor scale, double limit);
torch::Tensor fused_lse(torch::Tensor x, torch::Tensor w, torch::Tensor bias, torch::Tensor scale, double limit);
"""

CUDA = r"""
#include <torch/extension.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_bf16.h>
using torch::Tensor;

constexpr float LOWEST = -1e30f;
constexpr int PANEL = 128 * 128;  // bytes: 128 rows of 32 hi and 32 lo values
constexpr int SMEM = STAGES * 2 * PANEL;

__device__ __forceinline__ float activate(float z, float bias, float scale, float limit) {
    z = (z + bias) * scale;
    return fminf(fmaxf(fmaxf(z, 0.1f * z), -limit), limit);
}
// A partial log-sum-exp is (maximum, sum of exp(value - maximum)).
__device__ __forceinline__ float2 merge(float2 a, float2 b) {
    const float top = fmaxf(a.x, b.x);
    return make_float2(top, a.y * __expf(a.x - top) + b.y * __expf(b.x - top));
}
__device__ __forceinline__ float warp_lse(float2 a) {
    for (int d = 16; d > 0; d >>= 1)
        a = merge(a, make_float2(__shfl_xor_sync(~0u, a.x, d), __shfl_xor_sync(~0u, a.y, d)));
    return a.x + logf(a.y);
}
__device__ __forceinline__ void load_matrices(uint32_t (&r)[4], uint32_t at) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(at) : "memory");
}
__device__ __forceinline__ void mma(float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
__device__ __forceinline__ uint32_t swizzle(int row, int chunk) { return row * 128 + ((chunk ^ (row & 7)) << 4); }

// v1: a warp per row of the finished product.
__global__ void row_kernel(const float* z, const float* bias, const float* scale, float* out, int M, int N, float limit) {
    const int row = blockIdx.x * 4 + threadIdx.x / 32, lane = threadIdx.x & 31;
    if (row >= M) return;
    float2 a = make_float2(LOWEST, 0.f);
    for (int c = lane; c < N; c += 32)
        a = merge(a, make_float2(activate(z[(int64_t)row * N + c], bias[c], scale[c], limit), 1.f));
    const float result = warp_lse(a);
    if (lane == 0) out[row] = result;
}

// Stacks x on w. Each run of 32 floats becomes 32 hi halves, then 32 lo halves.
__global__ void split_kernel(const float2* x, const float2* w, __nv_bfloat162* to, int64_t x_pairs, int64_t pairs) {
    const int64_t i = (int64_t)blockIdx.x * 256 + threadIdx.x;
    if (i >= pairs) return;
    const float2 v = i < x_pairs ? x[i] : w[i - x_pairs];
    const __nv_bfloat162 hi = __floats2bfloat162_rn(v.x, v.y);
    to += (i >> 4) * 32 + (i & 15);
    to[0] = hi;
    to[16] = __floats2bfloat162_rn(v.x - __low2float(hi), v.y - __high2float(hi));
}

// 128 x 128 for a block, 64 x 64 for a warp. Rows past an edge repeat the last row.
__global__ void __launch_bounds__(128, 2)
gemm_kernel(const char* __restrict__ split, const float* __restrict__ bias, const float* __restrict__ scale,
            float2* __restrict__ partials, int M, int N, int K, float limit) {
    extern __shared__ __align__(128) char pool[];
    const uint32_t smem = (uint32_t)__cvta_generic_to_shared(pool);
    const int lane = threadIdx.x & 31, wm = (threadIdx.x >> 6) * 64, wn = (threadIdx.x >> 5 & 1) * 64;
    const int m0 = blockIdx.x * 128, n0 = blockIdx.y * 128, steps = K / 32;

    auto request = [&](int step) {
        if (step < steps) {
#pragma unroll
            for (int i = 0; i < 16; ++i) {
                const int row = (i & 7) * 16 + (threadIdx.x >> 3), chunk = threadIdx.x & 7;
                const int64_t source = i < 8 ? min(m0 + row, M - 1) : M + min(n0 + row, N - 1);
                asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                             :: "r"(smem + (step % STAGES * 2 + (i >> 3)) * PANEL + swizzle(row, chunk)),
                                "l"(split + source * K * 4 + step * 128 + chunk * 16) : "memory");
            }
        }
        asm volatile("cp.async.commit_group;" ::: "memory");
    };

    float acc[4][8][4] = {};
    for (int s = 0; s < STAGES - 1; ++s) request(s);
    for (int step = 0; step < steps; ++step) {
        asm volatile("cp.async.wait_group %0;" :: "n"(STAGES - 2) : "memory");
        __syncthreads();
        request(step + STAGES - 1);
        const uint32_t stage = smem + step % STAGES * 2 * PANEL;
#pragma unroll
        for (int k = 0; k < 4; k += 2) {
            uint32_t a[2][4][4], b[2][4];  // first index: hi or lo
#pragma unroll
            for (int i = 0; i < 8; ++i)
                load_matrices(a[i >> 2][i & 3], stage + swizzle(wm + (i & 3) * 16 + (lane & 15), (i & 4) + k + (lane >> 4)));
#pragma unroll
            for (int j = 0; j < 4; ++j) {
                const int row = wn + j * 16 + (lane >> 4) * 8 + (lane & 7), chunk = k + (lane >> 3 & 1);
                load_matrices(b[0], stage + PANEL + swizzle(row, chunk));
                load_matrices(b[1], stage + PANEL + swizzle(row, chunk + 4));
#pragma unroll
                for (int term = 0; term < TERMS; ++term) {
#pragma unroll
                    for (int i = 0; i < 4; ++i) {
                        mma(acc[i][2 * j], a[term >> 1][i], b[term & 1][0], b[term & 1][1]);
                        mma(acc[i][2 * j + 1], a[term >> 1][i], b[term & 1][2], b[term & 1][3]);
                    }
                }
            }
        }
    }

#pragma unroll
    for (int c = 0; c < 16; ++c) {
        const int col = n0 + wn + (c >> 1) * 8 + (lane & 3) * 2 + (c & 1);
        const float bc = bias[min(col, N - 1)], sc = scale[min(col, N - 1)];
#pragma unroll
        for (int r = 0; r < 8; ++r) {
            float& v = acc[r >> 1][c >> 1][(r & 1) * 2 + (c & 1)];
            v = col < N ? activate(v, bc, sc, limit) : LOWEST;
        }
    }
#pragma unroll
    for (int r = 0; r < 8; ++r) {
        float top = LOWEST, sum = 0.f;
#pragma unroll
        for (int c = 0; c < 16; ++c) top = fmaxf(top, acc[r >> 1][c >> 1][(r & 1) * 2 + (c & 1)]);
        for (int d = 1; d < 4; d *= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, d));
#pragma unroll
        for (int c = 0; c < 16; ++c) sum += __expf(acc[r >> 1][c >> 1][(r & 1) * 2 + (c & 1)] - top);
        for (int d = 1; d < 4; d *= 2) sum += __shfl_xor_sync(~0u, sum, d);
        const int64_t row = m0 + wm + r * 8 + (lane >> 2);
        if ((lane & 3) == 0 && row < M) partials[(row * gridDim.y + blockIdx.y) * 2 + wn / 64] = make_float2(top, sum);
    }
}

__global__ void merge_kernel(const float2* partials, float* out, int M, int parts) {
    const int row = blockIdx.x * 4 + threadIdx.x / 32, lane = threadIdx.x & 31;
    if (row >= M) return;
    float2 a = make_float2(LOWEST, 0.f);
    for (int c = lane; c < parts; c += 32) a = merge(a, partials[(int64_t)row * parts + c]);
    const float result = warp_lse(a);
    if (lane == 0) out[row] = result;
}

Tensor row_lse(Tensor z, Tensor bias, Tensor scale, double limit) {
    const c10::cuda::CUDAGuard guard(z.device());
    const int M = z.size(0), N = z.size(1);
    Tensor out = torch::empty({M, 1}, z.options());
    row_kernel<<<(M + 3) / 4, 128, 0, c10::cuda::getCurrentCUDAStream()>>>(
        z.data_ptr<float>(), bias.data_ptr<float>(), scale.data_ptr<float>(), out.data_ptr<float>(), M, N, (float)limit);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}

Tensor fused_lse(Tensor x, Tensor w, Tensor bias, Tensor scale, double limit) {
    TORCH_CHECK(x.is_cuda() && x.dim() == 2 && x.size(1) == w.size(1), "x must be (rows, in_features), on CUDA");
    const c10::cuda::CUDAGuard guard(x.device());
    const cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
    const int M = x.size(0), N = w.size(0), K = x.size(1), tiles = (N + 127) / 128;
    Tensor split = torch::empty({M + N, K}, x.options()), out = torch::empty({M, 1}, x.options());
    Tensor partials = torch::empty({M, tiles * 4}, x.options());
    const int64_t pairs = split.numel() / 2;
    split_kernel<<<(unsigned)((pairs + 255) / 256), 256, 0, stream>>>(
        (const float2*)x.data_ptr<float>(), (const float2*)w.data_ptr<float>(), (__nv_bfloat162*)split.data_ptr(),
        x.numel() / 2, pairs);
    C10_CUDA_CHECK(cudaFuncSetAttribute(gemm_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, SMEM));
    gemm_kernel<<<dim3((M + 127) / 128, tiles), 128, SMEM, stream>>>(
        (const char*)split.data_ptr(), bias.data_ptr<float>(), scale.data_ptr<float>(), (float2*)partials.data_ptr(),
        M, N, K, (float)limit);
    merge_kernel<<<(M + 3) / 4, 128, 0, stream>>>((const float2*)partials.data_ptr(), out.data_ptr<float>(), M, tiles * 2);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}
"""

_ext = load_inline(
    name=f"gemm_scale_lse_split_bf16_{TERMS}_{STAGES}",
    cpp_sources=CPP,
    cuda_sources=f"constexpr int TERMS = {TERMS}, STAGES = {STAGES};\n" + CUDA,
    functions=["row_lse", "fused_lse"],
    extra_cuda_cflags=["-O3", "--use_fast_math", "-gencode=arch=compute_90,code=sm_90"],
)


class ModelNew(nn.Module):
    def __init__(self, in_features, out_features, limit):
        super().__init__()
        self.linear = nn.Linear(in_features, out_features)
        self.scale = nn.Parameter(torch.rand(out_features) * 2 + 1)
        self.limit = limit

    def forward(self, x):
        x, w = x.contiguous(), self.linear.weight.contiguous()
        if VARIANT == "mma" and x.shape[1] % 32 == 0 and (x.data_ptr() | w.data_ptr()) % 8 == 0:
            return _ext.fused_lse(x, w, self.linear.bias, self.scale, self.limit)
        return _ext.row_lse(x @ w.t(), self.linear.bias, self.scale, self.limit)
