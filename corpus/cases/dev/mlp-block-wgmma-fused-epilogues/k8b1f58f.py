"""Gated MLP on Hopper warpgroup MMA.

One 128 x 256 GEMM kernel serves both layers. For the first, gate and up rows are interleaved, so each
thread's accumulator pairs are (gate, up) and SwiGLU is done in registers. For the second, the epilogue
adds the residual. Operands reach shared memory by cp.async, in the 128-byte swizzle.
"""
import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

_REGS = ", ".join(f"%{i}" for i in range(128))
_OPERANDS = ", ".join(f'"+f"(d[{i}])' for i in range(128))

_PRELUDE = r"""
#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAException.h>
#include <cuda_bf16.h>

typedef __nv_bfloat16 bf16;
typedef __nv_bfloat162 bf162;

__device__ __forceinline__ void wgmma_64x256x16(float (&d)[128], uint64_t a, uint64_t b) {
    asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %130, 0;\n"
                 "wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 {""" + _REGS + r"""}, %128, %129, p, 1, 1, 0, 0;\n}\n"
                 : """ + _OPERANDS + r"""
                 : "l"(a), "l"(b), "r"(1));
}
"""

_BODY = r"""
constexpr int BM = 128, BN = 256, BK = 64, DEPTH = 4;
constexpr int STAGE_BYTES = (BM + BN) * BK * 2;
constexpr int SMEM = DEPTH * STAGE_BYTES + 1024;

enum Epilogue { kSwiglu, kResidual };

// K-major, 128-byte swizzle, 1024 bytes between groups of eight rows
__device__ __forceinline__ uint64_t describe(uint32_t addr) {
    return (uint64_t)((addr & 0x3ffff) >> 4) | (1ull << 16) | (64ull << 32) | (1ull << 62);
}

__device__ __forceinline__ void copy16(uint32_t dst, const bf16* src) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(dst), "l"(src) : "memory");
}

__device__ __forceinline__ float silu(float v) { return __fdividef(v, 1.f + __expf(-v)); }

template <Epilogue E>
__global__ void __launch_bounds__(256, 1)
gemm(const bf16* __restrict__ A, const bf16* __restrict__ B, const bf16* __restrict__ residual, bf16* __restrict__ C,
     int M, int N, int K) {
    extern __shared__ unsigned char pool[];
    const uint32_t smem = ((uint32_t)__cvta_generic_to_shared(pool) + 1023) & ~1023u;
    const int tid = threadIdx.x, m0 = blockIdx.y * BM, n0 = blockIdx.x * BN, steps = K / BK;

    const int r = tid >> 3, chunk = tid & 7;
    const uint32_t slot = r * 128 + ((chunk ^ (r & 7)) << 4);
    auto prefetch = [&](int step) {
        if (step < steps) {
            const uint32_t dst = smem + (step % DEPTH) * STAGE_BYTES + slot;
            const int k = step * BK + chunk * 8;
#pragma unroll
            for (int i = 0; i < BM / 32; ++i) copy16(dst + i * 4096, A + (size_t)min(m0 + r + 32 * i, M - 1) * K + k);
#pragma unroll
            for (int i = 0; i < BN / 32; ++i) copy16(dst + BM * 128 + i * 4096, B + (size_t)(n0 + r + 32 * i) * K + k);
        }
        asm volatile("cp.async.commit_group;" ::: "memory");
    };

    float d[128];
#pragma unroll
    for (int i = 0; i < 128; ++i) d[i] = 0.f;

    // Two stages are being loaded and two may be in use by the tensor cores.
    prefetch(0);
    prefetch(1);
    for (int step = 0; step < steps; ++step) {
        asm volatile("cp.async.wait_group 1;" ::: "memory");
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        __syncthreads();

        const uint32_t stage = smem + (step % DEPTH) * STAGE_BYTES;
        const uint64_t da = describe(stage + (tid >> 7) * 64 * 128), db = describe(stage + BM * 128);
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
        for (int k = 0; k < BK / 16; ++k) wgmma_64x256x16(d, da + 2 * k, db + 2 * k);
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
        prefetch(step + 2);
        asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
    }
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
    for (int i = 0; i < 128; ++i) asm volatile("" : "+f"(d[i])::"memory");

    const int t = tid & 3;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
        const int row = m0 + (tid >> 5) * 16 + ((tid & 31) >> 2) + 8 * h;
        if (row >= M) continue;
        if (E == kSwiglu) {
            // The weights are ordered so that four column groups give this thread four adjacent outputs,
            // twice over: one 16-byte store per eight groups.
            bf16* dst = C + (size_t)row * (N / 2) + n0 / 2 + 8 * t;
#pragma unroll
            for (int j = 0; j < 4; ++j) {
                uint32_t w[4];
#pragma unroll
                for (int p = 0; p < 4; ++p) {
                    const int i = (8 * j + 2 * p) * 4 + 2 * h;
                    bf162 v = __floats2bfloat162_rn(silu(d[i]) * d[i + 1], silu(d[i + 4]) * d[i + 5]);
                    w[p] = *reinterpret_cast<uint32_t*>(&v);
                }
                *reinterpret_cast<uint4*>(dst + 32 * j) = make_uint4(w[0], w[1], w[2], w[3]);
            }
        } else {
            const size_t at = (size_t)row * N + n0 + 2 * t;
#pragma unroll
            for (int j = 0; j < 32; ++j) {
                const float2 x = __bfloat1622float2(*reinterpret_cast<const bf162*>(residual + at + 8 * j));
                *reinterpret_cast<bf162*>(C + at + 8 * j) = __floats2bfloat162_rn(x.x + d[4 * j + 2 * h], x.y + d[4 * j + 2 * h + 1]);
            }
        }
    }
}

// One block per row, eight values per thread
__global__ void rms_norm(const uint4* __restrict__ x, const uint4* __restrict__ weight, uint4* __restrict__ y, float eps) {
    __shared__ float parts[32];
    const size_t at = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    uint4 v = x[at];
    const uint4 w = weight[threadIdx.x];
    bf162* pairs = reinterpret_cast<bf162*>(&v);
    float sq = 0.f;
#pragma unroll
    for (int i = 0; i < 4; ++i) sq += __low2float(pairs[i]) * __low2float(pairs[i]) + __high2float(pairs[i]) * __high2float(pairs[i]);
    for (int o = 16; o; o >>= 1) sq += __shfl_xor_sync(~0u, sq, o);
    if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = sq;
    __syncthreads();
    sq = 0.f;
    for (int i = 0; i < blockDim.x / 32; ++i) sq += parts[i];
    const float s = rsqrtf(sq / (8 * blockDim.x) + eps);
#pragma unroll
    for (int i = 0; i < 4; ++i)
        pairs[i] = __hmul2(__floats2bfloat162_rn(__low2float(pairs[i]) * s, __high2float(pairs[i]) * s), reinterpret_cast<const bf162*>(&w)[i]);
    y[at] = v;
}

#define RUN_GEMM(E, a, b, res, c)                                                                          \
    C10_CUDA_CHECK(cudaFuncSetAttribute(gemm<E>, cudaFuncAttributeMaxDynamicSharedMemorySize, SMEM));      \
    gemm<E><<<dim3(b.size(0) / BN, (rows + BM - 1) / BM), 256, SMEM, stream>>>(                            \
        (const bf16*)a.data_ptr(), (const bf16*)b.data_ptr(), res, (bf16*)c.data_ptr(), rows, b.size(0), b.size(1))

torch::Tensor mlp(torch::Tensor x, torch::Tensor norm_weight, torch::Tensor woven, torch::Tensor down, double eps) {
    const int hidden = x.size(-1), rows = x.numel() / hidden;
    TORCH_CHECK(x.is_cuda() && x.is_contiguous(), "x must be a contiguous CUDA tensor");
    TORCH_CHECK(hidden % BN == 0 && woven.size(0) % BN == 0, "layer sizes must fill whole tiles");
    cudaStream_t stream = at::cuda::getCurrentCUDAStream();

    auto normed = torch::empty_like(x);
    auto act = torch::empty({rows, down.size(1)}, x.options());
    auto out = torch::empty_like(x);
    rms_norm<<<rows, hidden / 8, 0, stream>>>((const uint4*)x.data_ptr(), (const uint4*)norm_weight.data_ptr(), (uint4*)normed.data_ptr(), (float)eps);
    RUN_GEMM(kSwiglu, normed, woven, nullptr, act);
    RUN_GEMM(kResidual, act, down, (const bf16*)x.data_ptr(), out);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}
"""

_ext = load_inline(
    name="mlp_wgmma",
    cpp_sources="torch::Tensor mlp(torch::Tensor x, torch::Tensor norm_weight, torch::Tensor woven, torch::Tensor down, double eps);",
    cuda_sources=_PRELUDE + _BODY,
    functions=["mlp"],
    extra_cuda_cflags=["-O3", "-gencode", "arch=compute_90a,code=sm_90a"],
)


def _weave(gate, up):
    # Output 32 * block + 8 * t + j goes to GEMM columns 64 * block + 8 * j + 2 * t + (0: gate, 1: up).
    hidden = gate.shape[1]
    both = torch.stack([gate, up], dim=1).view(-1, 4, 8, 2, hidden)
    return both.transpose(1, 2).reshape(-1, hidden).contiguous()


class ModelNew(nn.Module):
    def __init__(self, hidden, intermediate, eps):
        super().__init__()
        self.norm_weight = nn.Parameter(torch.rand(hidden, dtype=torch.bfloat16) + 0.5)
        self.gate = nn.Linear(hidden, intermediate, bias=False, dtype=torch.bfloat16)
        self.up = nn.Linear(hidden, intermediate, bias=False, dtype=torch.bfloat16)
        self.down = nn.Linear(intermediate, hidden, bias=False, dtype=torch.bfloat16)
        self.eps = eps
        self._woven = None

    def forward(self, x):
        if self._woven is None:
            self._woven = _weave(self.gate.weight.detach(), self.up.weight.detach())
        return _ext.mlp(x.contiguous(), self.norm_weight, self._woven, self.down.weight, self.eps)
