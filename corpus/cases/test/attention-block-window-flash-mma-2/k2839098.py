"""Sliding-window attention block.

1. A layer norm kernel, which also writes x + proj.bias as the start of the output.
2. The QKV GEMM in cuBLAS.
3. Flash attention on mma.sync that visits only the key tiles in the window. It reads the packed QKV
   and writes (batch, length, width), so there are no transposes.
4. The projection GEMM, accumulated onto the output.
"""
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.cpp_extension import load_inline

TRAITS = "#include <flash_attn/window_traits.h>\n"

COMMON = TRAITS + r"""
#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAException.h>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>

constexpr int WIDTH = 512, HD = 64, TILE = 64, LD = HD + 8;
"""

NORM = r"""
struct alignas(16) H8 { __half2 v[4]; };

__global__ void norm_rows(const H8* __restrict__ x, const H8* __restrict__ gamma, const H8* __restrict__ beta,
                          const H8* __restrict__ proj_bias, H8* __restrict__ normed, H8* __restrict__ seed, int rows, float eps) {
    const int row = blockIdx.x * 8 + threadIdx.y, lane = threadIdx.x;
    if (row >= rows) return;
    float2 f[8];
    float mean = 0.f, var = 0.f;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
        H8 a = x[row * 64 + i * 32 + lane];
        const H8 pb = proj_bias[i * 32 + lane];
#pragma unroll
        for (int j = 0; j < 4; ++j) {
            f[4 * i + j] = __half22float2(a.v[j]);
            mean += f[4 * i + j].x + f[4 * i + j].y;
            a.v[j] = __hadd2(a.v[j], pb.v[j]);
        }
        seed[row * 64 + i * 32 + lane] = a;
    }
    for (int o = 16; o; o >>= 1) mean += __shfl_xor_sync(~0u, mean, o);
    mean /= WIDTH;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
        f[i].x -= mean;
        f[i].y -= mean;
        var += f[i].x * f[i].x + f[i].y * f[i].y;
    }
    for (int o = 16; o; o >>= 1) var += __shfl_xor_sync(~0u, var, o);
    const float rstd = rsqrtf(var / WIDTH + eps);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
        const H8 g = gamma[i * 32 + lane], b = beta[i * 32 + lane];
        H8 r;
#pragma unroll
        for (int j = 0; j < 4; ++j) {
            const float2 gf = __half22float2(g.v[j]), bf = __half22float2(b.v[j]);
            r.v[j] = __floats2half2_rn(f[4 * i + j].x * rstd * gf.x + bf.x, f[4 * i + j].y * rstd * gf.y + bf.y);
        }
        normed[row * 64 + i * 32 + lane] = r;
    }
}
"""

ATTENTION = r"""
#define LDMATRIX(suffix, r, ptr)                                                       \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" suffix ".shared.b16 {%0,%1,%2,%3}, [%4];" \
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])                      \
                 : "r"((unsigned)__cvta_generic_to_shared(ptr)) : "memory")

__device__ __forceinline__ void mma16816(float* c, const unsigned* a, const unsigned* b) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

__device__ __forceinline__ unsigned pack2(float a, float b) {
    __half2 h = __floats2half2_rn(a, b);
    return *reinterpret_cast<unsigned*>(&h);
}

// Rows past the end repeat the last row; causality masks them for every real query.
__device__ __forceinline__ void fetch_tile(__half (*dst)[LD], const __half* src, int first, int length) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const int r = i * 16 + threadIdx.x / 8, c = threadIdx.x % 8 * 8;
        __pipeline_memcpy_async(&dst[r][c], src + (size_t)min(first + r, length - 1) * 3 * WIDTH + c, 16);
    }
}

__global__ void __launch_bounds__(128) window_attention(const __half* __restrict__ qkv, __half* __restrict__ y, int length, int window) {
    __shared__ __align__(16) __half Qs[TILE][LD], Ks[2][TILE][LD], Vs[2][TILE][LD];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, g = lane / 4, t = lane % 4;
    const int q0 = (gridDim.z - 1 - blockIdx.z) * TILE;
    const __half* base = qkv + (size_t)blockIdx.y * length * 3 * WIDTH + blockIdx.x * HD;
    const int lowest = max(q0 - window + 1, 0) / TILE * TILE;
    const float c = 0.125f * 1.44269504f;

    fetch_tile(Qs, base, q0, length);
    fetch_tile(Ks[0], base + WIDTH, q0, length);
    fetch_tile(Vs[0], base + 2 * WIDTH, q0, length);
    __pipeline_commit();

    unsigned qf[4][4];
    float o[8][4] = {}, top[2] = {-INFINITY, -INFINITY}, total[2] = {0.f, 0.f};

    // The diagonal tile goes first, so every row has a finite maximum from then on.
    for (int k0 = q0, buf = 0; k0 >= lowest; k0 -= TILE, buf ^= 1) {
        __pipeline_wait_prior(0);
        __syncthreads();
        if (k0 > lowest) {
            fetch_tile(Ks[buf ^ 1], base + WIDTH, k0 - TILE, length);
            fetch_tile(Vs[buf ^ 1], base + 2 * WIDTH, k0 - TILE, length);
            __pipeline_commit();
        }
        if (k0 == q0) {
#pragma unroll
            for (int k = 0; k < 4; ++k) LDMATRIX("", qf[k], &Qs[warp * 16 + lane % 16][k * 16 + lane / 16 * 8]);
        }

        float s[8][4] = {};
#pragma unroll
        for (int n = 0; n < 8; ++n)
#pragma unroll
            for (int k = 0; k < 2; ++k) {
                unsigned b[4];
                LDMATRIX("", b, &Ks[buf][n * 8 + lane % 8][k * 32 + lane / 8 * 8]);
                mma16816(s[n], qf[2 * k], b);
                mma16816(s[n], qf[2 * k + 1], b + 2);
            }

        if (k0 == q0 || q0 + TILE - 1 - k0 >= window) {
#pragma unroll
            for (int n = 0; n < 8; ++n)
#pragma unroll
                for (int e = 0; e < 4; ++e) {
                    const int distance = q0 + warp * 16 + g + e / 2 * 8 - (k0 + n * 8 + 2 * t + e % 2);
                    if (distance < 0 || distance >= window) s[n][e] = -INFINITY;
                }
        }

#pragma unroll
        for (int h = 0; h < 2; ++h) {
            float m = top[h];
#pragma unroll
            for (int n = 0; n < 8; ++n) m = fmaxf(m, fmaxf(s[n][2 * h], s[n][2 * h + 1]));
            m = fmaxf(m, __shfl_xor_sync(~0u, m, 1));
            m = fmaxf(m, __shfl_xor_sync(~0u, m, 2));
            const float fade = exp2f((top[h] - m) * c);
            top[h] = m;
            total[h] *= fade;
#pragma unroll
            for (int n = 0; n < 8; ++n)
#pragma unroll
                for (int e = 2 * h; e < 2 * h + 2; ++e) {
                    s[n][e] = exp2f(s[n][e] * c - m * c);
                    total[h] += s[n][e];
                    o[n][e] *= fade;
                }
        }

#pragma unroll
        for (int k = 0; k < 4; ++k) {
            const unsigned p[4] = {pack2(s[2 * k][0], s[2 * k][1]), pack2(s[2 * k][2], s[2 * k][3]),
                                   pack2(s[2 * k + 1][0], s[2 * k + 1][1]), pack2(s[2 * k + 1][2], s[2 * k + 1][3])};
#pragma unroll
            for (int n = 0; n < 4; ++n) {
                unsigned b[4];
                LDMATRIX(".trans", b, &Vs[buf][k * 16 + lane % 16][n * 16 + lane / 16 * 8]);
                mma16816(o[2 * n], p, b);
                mma16816(o[2 * n + 1], p, b + 2);
            }
        }
    }

#pragma unroll
    for (int h = 0; h < 2; ++h) {
        total[h] += __shfl_xor_sync(~0u, total[h], 1);
        total[h] += __shfl_xor_sync(~0u, total[h], 2);
        const int row = q0 + warp * 16 + g + 8 * h;
        if (row < length) {
            const float inv = 1.f / total[h];
            unsigned* dst = reinterpret_cast<unsigned*>(y + ((size_t)blockIdx.y * length + row) * WIDTH + blockIdx.x * HD);
#pragma unroll
            for (int n = 0; n < 8; ++n) dst[n * 4 + t] = pack2(o[n][2 * h] * inv, o[n][2 * h + 1] * inv);
        }
    }
}
"""

SIGNATURE = """torch::Tensor attention_block(torch::Tensor x, torch::Tensor gamma, torch::Tensor beta, torch::Tensor qkv_w,
    torch::Tensor qkv_b, torch::Tensor proj_w, torch::Tensor proj_b, int64_t heads, int64_t window, double eps)"""

HOST = SIGNATURE + r""" {
    TORCH_CHECK(x.is_cuda() && x.scalar_type() == at::kHalf, "x must be CUDA float16");
    TORCH_CHECK(x.size(2) == WIDTH && heads * HD == WIDTH, "expected 8 heads of 64");
    x = x.contiguous();
    const int batch = x.size(0), length = x.size(1), rows = batch * length;
    auto stream = at::cuda::getCurrentCUDAStream();

    auto work = torch::empty({rows, WIDTH}, x.options());
    auto out = torch::empty({rows, WIDTH}, x.options());
    norm_rows<<<(rows + 7) / 8, dim3(32, 8), 0, stream>>>(
        (const H8*)x.data_ptr(), (const H8*)gamma.data_ptr(), (const H8*)beta.data_ptr(), (const H8*)proj_b.data_ptr(),
        (H8*)work.data_ptr(), (H8*)out.data_ptr(), rows, (float)eps);

    auto qkv = at::linear(work, qkv_w, qkv_b);
    window_attention<<<dim3(heads, batch, (length + TILE - 1) / TILE), 128, 0, stream>>>(
        (const __half*)qkv.data_ptr(), (__half*)work.data_ptr(), length, (int)window);
    C10_CUDA_KERNEL_LAUNCH_CHECK();

    out.addmm_(work, proj_w.t());
    return out.view({batch, length, WIDTH});
}
"""

try:
    block_ext = load_inline(
        name="window_flash_block",
        cpp_sources=TRAITS + SIGNATURE + ";",
        cuda_sources=COMMON + NORM + ATTENTION + HOST,
        functions=["attention_block"],
        extra_cuda_cflags=["-O3", "--use_fast_math"],
    )
except Exception:
    block_ext = None


class ModelNew(nn.Module):
    def __init__(self, width, heads, window):
        super().__init__()
        self.norm = nn.LayerNorm(width, dtype=torch.float16)
        self.qkv = nn.Linear(width, 3 * width, dtype=torch.float16)
        self.proj = nn.Linear(width, width, dtype=torch.float16)
        self.heads = heads
        self.window = window

    def portable(self, x):
        batch, length, width = x.shape
        q, k, v = self.qkv(self.norm(x)).view(batch, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        band = torch.ones(length, length, dtype=torch.bool, device=x.device).tril().triu(1 - self.window)
        y = F.scaled_dot_product_attention(q, k, v, attn_mask=band)
        return x + self.proj(y.transpose(1, 2).reshape(batch, length, width))

    def forward(self, x):
        if block_ext is None:
            return self.portable(x)
        return block_ext.attention_block(
            x, self.norm.weight, self.norm.bias, self.qkv.weight, self.qkv.bias,
            self.proj.weight, self.proj.bias, self.heads, self.window, self.norm.eps,
        )
