import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.cpp_extension import load_inline

attention_source = r"""
#include <torch/extension.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_fp16.h>

constexpr int WIDTH = 512, HD = 64, LD = 72;

// Layer norm, a warp per token. Also writes x + projection bias for the last GEMM to add onto.
__global__ void norm_kernel(const uint4* __restrict__ x, const uint4* __restrict__ gamma, const uint4* __restrict__ beta,
                            const uint4* __restrict__ pbias, uint4* __restrict__ y, uint4* __restrict__ res, int rows, float eps) {
    const int row = blockIdx.x * 8 + threadIdx.x / 32, lane = threadIdx.x % 32;
    if (row >= rows) return;
    float v[16], mean = 0.f, var = 0.f;
#pragma unroll
    for (int p = 0; p < 2; p++) {
        uint4 a = x[row * 64 + p * 32 + lane], b = pbias[p * 32 + lane];
#pragma unroll
        for (int j = 0; j < 8; j++) {
            mean += v[p * 8 + j] = __half2float(((__half*)&a)[j]);
            ((__half*)&b)[j] = __hadd(((__half*)&a)[j], ((__half*)&b)[j]);
        }
        res[row * 64 + p * 32 + lane] = b;
    }
    for (int o = 16; o; o >>= 1) mean += __shfl_xor_sync(~0u, mean, o);
    mean /= WIDTH;
#pragma unroll
    for (int j = 0; j < 16; j++) { v[j] -= mean; var += v[j] * v[j]; }
    for (int o = 16; o; o >>= 1) var += __shfl_xor_sync(~0u, var, o);
    const float r = rsqrtf(var / WIDTH + eps);
#pragma unroll
    for (int p = 0; p < 2; p++) {
        uint4 g = gamma[p * 32 + lane], b = beta[p * 32 + lane];
#pragma unroll
        for (int j = 0; j < 8; j++)
            ((__half*)&g)[j] = __float2half(v[p * 8 + j] * r * __half2float(((__half*)&g)[j]) + __half2float(((__half*)&b)[j]));
        y[row * 64 + p * 32 + lane] = g;
    }
}

__device__ __forceinline__ unsigned saddr(const void* p) { return (unsigned)__cvta_generic_to_shared(p); }

__device__ __forceinline__ void fetch_tile(__half* dst, const __half* src, int first, int L) {
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const int r = i * 16 + threadIdx.x / 8, c = threadIdx.x % 8 * 8;
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(saddr(dst + r * LD + c)),
                     "l"(src + (size_t)min(first + r, L - 1) * 3 * WIDTH + c));
    }
}
__device__ __forceinline__ void ldm(unsigned* r, const __half* p) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(saddr(p)));
}
__device__ __forceinline__ void ldm_t(unsigned* r, const __half* p) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(saddr(p)));
}
__device__ __forceinline__ void mma(float* c, const unsigned* a, const unsigned* b) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}
__device__ __forceinline__ unsigned pack(float a, float b) {
    __half2 h = __floats2half2_rn(a, b);
    return *(unsigned*)&h;
}

// 64 queries per block. Key tiles run from the diagonal backwards, so each row's max is finite after the first.
__global__ void __launch_bounds__(128) window_attention(const __half* __restrict__ qkv, __half* __restrict__ y, int L, int window) {
    __shared__ __align__(16) __half sq[64 * LD];
    __shared__ __align__(16) __half sk[2][64 * LD];
    __shared__ __align__(16) __half sv[2][64 * LD];
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const int diag = gridDim.x - 1 - blockIdx.x, q0 = diag * 64;
    const __half* Q = qkv + (size_t)blockIdx.z * L * 3 * WIDTH + blockIdx.y * HD;
    const int last = max(q0 - window + 1, 0) / 64;
    const int row = q0 + warp * 16 + lane / 4;
    const float k2 = 0.125f * 1.44269504f;

    fetch_tile(sq, Q, q0, L);
    fetch_tile(sk[0], Q + WIDTH, q0, L);
    fetch_tile(sv[0], Q + 2 * WIDTH, q0, L);

    unsigned qf[4][4];
    float o[8][4] = {}, top[2] = {-INFINITY, -INFINITY}, z[2] = {0.f, 0.f};
    for (int tile = diag, buf = 0; tile >= last; tile--, buf ^= 1) {
        asm volatile("cp.async.wait_all;" ::: "memory");
        __syncthreads();
        if (tile > last) {
            fetch_tile(sk[buf ^ 1], Q + WIDTH, tile * 64 - 64, L);
            fetch_tile(sv[buf ^ 1], Q + 2 * WIDTH, tile * 64 - 64, L);
        }
        if (tile == diag) {
#pragma unroll
            for (int k = 0; k < 4; k++) ldm(qf[k], sq + (warp * 16 + lane % 16) * LD + k * 16 + lane / 16 * 8);
        }
        float s[8][4] = {};
#pragma unroll
        for (int n = 0; n < 8; n++)
#pragma unroll
            for (int k = 0; k < 2; k++) {
                unsigned b[4];
                ldm(b, sk[buf] + (n * 8 + lane % 8) * LD + k * 32 + lane / 8 * 8);
                mma(s[n], qf[2 * k], b);
                mma(s[n], qf[2 * k + 1], b + 2);
            }
        if (tile == diag || q0 + 63 - tile * 64 >= window) {
#pragma unroll
            for (int n = 0; n < 8; n++)
#pragma unroll
                for (int e = 0; e < 4; e++) {
                    const int d = row + e / 2 * 8 - (tile * 64 + n * 8 + lane % 4 * 2 + e % 2);
                    if (d < 0 || d >= window) s[n][e] = -INFINITY;
                }
        }
#pragma unroll
        for (int h = 0; h < 2; h++) {
            float m = top[h];
#pragma unroll
            for (int n = 0; n < 8; n++) m = fmaxf(m, fmaxf(s[n][2 * h], s[n][2 * h + 1]));
            m = fmaxf(m, __shfl_xor_sync(~0u, m, 1));
            m = fmaxf(m, __shfl_xor_sync(~0u, m, 2));
            const float shrink = exp2f((top[h] - m) * k2);
            top[h] = m;
            z[h] *= shrink;
#pragma unroll
            for (int n = 0; n < 8; n++)
#pragma unroll
                for (int e = 2 * h; e < 2 * h + 2; e++) {
                    z[h] += s[n][e] = exp2f(s[n][e] * k2 - m * k2);
                    o[n][e] *= shrink;
                }
        }
#pragma unroll
        for (int k = 0; k < 4; k++) {
            const unsigned p[4] = {pack(s[2 * k][0], s[2 * k][1]), pack(s[2 * k][2], s[2 * k][3]),
                                   pack(s[2 * k + 1][0], s[2 * k + 1][1]), pack(s[2 * k + 1][2], s[2 * k + 1][3])};
#pragma unroll
            for (int n = 0; n < 4; n++) {
                unsigned b[4];
                ldm_t(b, sv[buf] + (k * 16 + lane % 16) * LD + n * 16 + lane / 16 * 8);
                mma(o[2 * n], p, b);
                mma(o[2 * n + 1], p, b + 2);
            }
        }
    }
#pragma unroll
    for (int h = 0; h < 2; h++) {
        z[h] += __shfl_xor_sync(~0u, z[h], 1);
        z[h] += __shfl_xor_sync(~0u, z[h], 2);
        const float inv = 1.f / z[h];
        if (row + 8 * h < L) {
            unsigned* dst = (unsigned*)(y + ((size_t)blockIdx.z * L + row + 8 * h) * WIDTH + blockIdx.y * HD) + lane % 4;
#pragma unroll
            for (int n = 0; n < 8; n++) dst[n * 4] = pack(o[n][2 * h] * inv, o[n][2 * h + 1] * inv);
        }
    }
}

std::vector<torch::Tensor> norm_cuda(torch::Tensor x, torch::Tensor gamma, torch::Tensor beta, torch::Tensor pbias, double eps) {
    const int rows = x.numel() / WIDTH;
    auto y = torch::empty({rows, WIDTH}, x.options());
    auto res = torch::empty_like(y);
    norm_kernel<<<(rows + 7) / 8, 256, 0, c10::cuda::getCurrentCUDAStream()>>>(
        (uint4*)x.data_ptr(), (uint4*)gamma.data_ptr(), (uint4*)beta.data_ptr(), (uint4*)pbias.data_ptr(),
        (uint4*)y.data_ptr(), (uint4*)res.data_ptr(), rows, (float)eps);
    return {y, res};
}

torch::Tensor attention_cuda(torch::Tensor qkv, int batch, int length, int window) {
    auto y = torch::empty({batch * length, WIDTH}, qkv.options());
    window_attention<<<dim3((length + 63) / 64, WIDTH / HD, batch), 128, 0, c10::cuda::getCurrentCUDAStream()>>>(
        (const __half*)qkv.data_ptr(), (__half*)y.data_ptr(), length, window);
    return y;
}
"""

attention_cpp_source = """
std::vector<torch::Tensor> norm_cuda(torch::Tensor x, torch::Tensor gamma, torch::Tensor beta, torch::Tensor pbias, double eps);
torch::Tensor attention_cuda(torch::Tensor qkv, int batch, int length, int window);
"""

attention_ops = load_inline(
    name="window_flash_ops",
    cpp_sources=attention_cpp_source,
    cuda_sources=attention_source,
    functions=["norm_cuda", "attention_cuda"],
    extra_cuda_cflags=["-O3", "--use_fast_math"],
)


class ModelNew(nn.Module):
    def __init__(self, width, heads, window):
        super().__init__()
        assert width == 512 and heads == 8
        self.norm = nn.LayerNorm(width, dtype=torch.float16)
        self.qkv = nn.Linear(width, 3 * width, dtype=torch.float16)
        self.proj = nn.Linear(width, width, dtype=torch.float16)
        self.heads = heads
        self.window = window

    def forward(self, x):
        batch, length, _ = x.shape
        h, out = attention_ops.norm_cuda(x.contiguous(), self.norm.weight, self.norm.bias, self.proj.bias, self.norm.eps)
        y = attention_ops.attention_cuda(F.linear(h, self.qkv.weight, self.qkv.bias), batch, length, self.window)
        return out.addmm_(y, self.proj.weight.t()).view(x.shape)
