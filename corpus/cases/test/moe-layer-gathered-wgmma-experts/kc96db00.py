"""Routed experts as two grouped wgmma GEMMs.

route -> gather + gate/up + SwiGLU -> down + scatter -> weighted sum.
Intermediates are rounded to bf16 wherever eager execution rounds them.
"""
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.cpp_extension import load_inline

EXPERTS = 8

CUDA = r"""
#include <torch/types.h>
#include <c10/cuda/CUDAStream.h>
#include <c10/cuda/CUDAException.h>
#include <cuda_bf16.h>
#include <cstdint>

using bf16 = __nv_bfloat16;
using bf162 = __nv_bfloat162;

constexpr int NE = 8;
constexpr int BM = 128;
constexpr int BN = 128;
constexpr int BK = 64;
constexpr int STAGES = 3;
constexpr int A_BYTES = BM * BK * 2;
constexpr int STAGE_BYTES = A_BYTES + BN * BK * 2;
constexpr int SMEM_BYTES = STAGES * STAGE_BYTES + 1024;

__device__ __forceinline__ float round_bf16(float v) {
    return __bfloat162float(__float2bfloat16_rn(v));
}

__device__ __forceinline__ float swiglu(float gate, float up) {
    const float g = round_bf16(gate);
    const float s = __fdividef(g, 1.0f + __expf(-g));
    return round_bf16(s) * round_bf16(up);
}

__device__ __forceinline__ void copy16(uint32_t dst, const void* src) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(dst), "l"(src) : "memory");
}

__device__ __forceinline__ void copy_commit() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

// K-major operand, 128-byte swizzle, 1024 bytes between groups of eight rows.
__device__ __forceinline__ uint64_t descriptor(uint32_t address) {
    uint64_t d = (address & 0x3FFFF) >> 4;
    d |= 1ull << 16;
    d |= 64ull << 32;
    d |= 1ull << 62;
    return d;
}

#define ACC4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define ACC16(i) ACC4(i), ACC4(i + 4), ACC4(i + 8), ACC4(i + 12)

__device__ __forceinline__ void wgmma_128(float (&d)[64], uint64_t a, uint64_t b) {
    asm volatile(
        "{\n"
        ".reg .pred p;\n"
        "setp.ne.b32 p, %66, 0;\n"
        "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 "
        "{%0, %1, %2, %3, %4, %5, %6, %7, "
        "%8, %9, %10, %11, %12, %13, %14, %15, "
        "%16, %17, %18, %19, %20, %21, %22, %23, "
        "%24, %25, %26, %27, %28, %29, %30, %31, "
        "%32, %33, %34, %35, %36, %37, %38, %39, "
        "%40, %41, %42, %43, %44, %45, %46, %47, "
        "%48, %49, %50, %51, %52, %53, %54, %55, "
        "%56, %57, %58, %59, %60, %61, %62, %63}, "
        "%64, %65, p, 1, 1, 0, 0;\n"
        "}\n"
        : ACC16(0), ACC16(16), ACC16(32), ACC16(48)
        : "l"(a), "l"(b), "r"(1)
        : "memory");
}

__device__ __forceinline__ void pin(float (&d)[64]) {
    asm volatile("" : ACC16(0), ACC16(16), ACC16(32), ACC16(48) :: "memory");
}

// ---------------------------------------------------------------- routing

// A block per expert. A token that names an expert twice is listed once.
__global__ void __launch_bounds__(1024) route_kernel(
    const int2* __restrict__ experts,
    int* __restrict__ lists,
    int* __restrict__ counts,
    int tokens) {
    __shared__ int cursor;
    const int expert = blockIdx.x;
    const int lane = threadIdx.x & 31;
    if (threadIdx.x == 0) {
        cursor = 0;
    }
    __syncthreads();
    for (int first = 0; first < tokens; first += 1024) {
        const int token = first + threadIdx.x;
        int2 pick = make_int2(-1, -1);
        if (token < tokens) {
            pick = experts[token];
        }
        const bool mine = pick.x == expert || pick.y == expert;
        const unsigned votes = __ballot_sync(0xffffffffu, mine);
        int base = 0;
        if (lane == 0) {
            base = atomicAdd(&cursor, __popc(votes));
        }
        base = __shfl_sync(0xffffffffu, base, 0);
        if (mine) {
            const int rank = __popc(votes & ((1u << lane) - 1));
            lists[expert * tokens + base + rank] = 2 * token + (pick.x != expert);
        }
    }
    __syncthreads();
    if (threadIdx.x == 0) {
        counts[expert] = cursor;
    }
}

// ---------------------------------------------------------------- grouped GEMM

// UP:   rows gathered from x, SwiGLU applied, written in tile order.
// DOWN: rows read in tile order, scattered to their slots.
template <bool UP>
__global__ void __launch_bounds__(256, 2) expert_gemm(
    const bf16* __restrict__ input,
    const bf16* __restrict__ weight,
    bf16* __restrict__ output,
    const int* __restrict__ lists,
    const int* __restrict__ counts,
    int tokens,
    int N,
    int K) {
    extern __shared__ unsigned char raw[];
    __shared__ int slots[BM];

    int expert = -1;
    int first_row = 0;
    int rows = 0;
    int tile = blockIdx.y;
#pragma unroll
    for (int e = 0; e < NE; ++e) {
        const int count = counts[e];
        const int tiles = (count + BM - 1) / BM;
        if (tile >= 0 && tile < tiles) {
            expert = e;
            first_row = tile * BM;
            rows = min(BM, count - first_row);
        }
        tile -= tiles;
    }
    if (expert < 0) {
        return;
    }

    const int tid = threadIdx.x;
    if (tid < BM) {
        slots[tid] = lists[expert * tokens + first_row + min(tid, rows - 1)];
    }
    __syncthreads();

    const uint32_t raw_address = (uint32_t)__cvta_generic_to_shared(raw);
    const uint32_t ring = (raw_address + 1023) & ~1023u;
    const int load_row = tid >> 3;
    const int load_chunk = tid & 7;
    const uint32_t load_offset = load_row * 128 + ((load_chunk ^ (load_row & 7)) << 4);

    const bf16* a_src[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const int r = load_row + 32 * i;
        const int source = UP ? slots[r] >> 1 : (int)blockIdx.y * BM + r;
        a_src[i] = input + (size_t)source * K + load_chunk * 8;
    }
    const bf16* b_src = weight + ((size_t)expert * N + blockIdx.x * BN + load_row) * K + load_chunk * 8;
    const int steps = K / BK;

    auto fetch = [&](int step) {
        if (step < steps) {
            const uint32_t dst = ring + (step % STAGES) * STAGE_BYTES + load_offset;
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                copy16(dst + i * 4096, a_src[i] + step * BK);
                copy16(dst + A_BYTES + i * 4096, b_src + i * 32 * K + step * BK);
            }
        }
        copy_commit();
    };

    float acc[64];
#pragma unroll
    for (int i = 0; i < 64; ++i) {
        acc[i] = 0.0f;
    }

    fetch(0);
    fetch(1);
    for (int step = 0; step < steps; ++step) {
        asm volatile("cp.async.wait_group 1;" ::: "memory");
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        __syncthreads();
        const uint32_t stage = ring + (step % STAGES) * STAGE_BYTES;
        const uint64_t da = descriptor(stage + (tid >> 7) * 8192);
        const uint64_t db = descriptor(stage + A_BYTES);
        pin(acc);
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
        for (int k = 0; k < 4; ++k) {
            wgmma_128(acc, da + 2 * k, db + 2 * k);
        }
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
        fetch(step + 2);
        asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
        pin(acc);
    }
    __syncthreads();

    // Stage the tile in the ring so that global stores are whole lines.
    constexpr int COLS = UP ? BN / 2 : BN;
    constexpr int PITCH = COLS + 8;
    bf16* staged = reinterpret_cast<bf16*>(raw + (ring - raw_address));
    const int lane = tid & 31;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
        const int r = (tid >> 5) * 16 + (lane >> 2) + 8 * h;
        bf16* dst = staged + r * PITCH + (lane & 3) * 2;
#pragma unroll
        for (int j = 0; j < COLS / 8; ++j) {
            float v0;
            float v1;
            if constexpr (UP) {
                v0 = swiglu(acc[8 * j + 2 * h], acc[8 * j + 2 * h + 4]);
                v1 = swiglu(acc[8 * j + 2 * h + 1], acc[8 * j + 2 * h + 5]);
            } else {
                v0 = acc[4 * j + 2 * h];
                v1 = acc[4 * j + 2 * h + 1];
            }
            *reinterpret_cast<bf162*>(dst + 8 * j) = __floats2bfloat162_rn(v0, v1);
        }
    }
    __syncthreads();

    constexpr int CHUNKS = COLS / 8;
    const int stride = UP ? N / 2 : N;
#pragma unroll
    for (int i = 0; i < BM * CHUNKS / 256; ++i) {
        const int r = (tid + 256 * i) / CHUNKS;
        const int c = (tid % CHUNKS) * 8;
        if (UP || r < rows) {
            const int target = UP ? (int)blockIdx.y * BM + r : slots[r];
            const uint4 v = *reinterpret_cast<const uint4*>(staged + r * PITCH + c);
            *reinterpret_cast<uint4*>(output + (size_t)target * stride + blockIdx.x * COLS + c) = v;
        }
    }
}

__device__ __forceinline__ void add_scaled(float2 (&sum)[4], const bf16* src, float share) {
    const uint4 v = *reinterpret_cast<const uint4*>(src);
    const bf162* pairs = reinterpret_cast<const bf162*>(&v);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const float2 f = __bfloat1622float2(pairs[i]);
        sum[i].x += share * f.x;
        sum[i].y += share * f.y;
    }
}

__global__ void combine_kernel(
    const bf16* __restrict__ y,
    const int2* __restrict__ experts,
    const float2* __restrict__ weights,
    bf16* __restrict__ out,
    int tokens,
    int hidden) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    const int chunks = hidden / 8;
    const int token = index / chunks;
    if (token >= tokens) {
        return;
    }
    const int column = (index - token * chunks) * 8;
    const int2 pick = experts[token];
    const float2 share = weights[token];
    const bf16* src = y + (size_t)token * 2 * hidden + column;
    const bool same = pick.x == pick.y;
    float2 sum[4] = {};
    if ((unsigned)pick.x < NE) {
        add_scaled(sum, src, same ? share.x + share.y : share.x);
    }
    if (!same && (unsigned)pick.y < NE) {
        add_scaled(sum, src + hidden, share.y);
    }
    uint4 packed;
    bf162* pairs = reinterpret_cast<bf162*>(&packed);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        pairs[i] = __floats2bfloat162_rn(sum[i].x, sum[i].y);
    }
    *reinterpret_cast<uint4*>(out + (size_t)token * hidden + column) = packed;
}

// ---------------------------------------------------------------- any layer size

__device__ __forceinline__ float warp_dot(const bf16* a, const bf16* b, int n) {
    float sum = 0.0f;
    for (int i = threadIdx.x & 31; i < n; i += 32) {
        sum = fmaf(__bfloat162float(a[i]), __bfloat162float(b[i]), sum);
    }
#pragma unroll
    for (int d = 16; d > 0; d >>= 1) {
        sum += __shfl_xor_sync(0xffffffffu, sum, d);
    }
    return sum;
}

__global__ void general_up(
    const bf16* x,
    const int* experts,
    const bf16* gate_up,
    bf16* act,
    int hidden,
    int inter) {
    const int slot = blockIdx.x;
    const int column = blockIdx.y * 8 + (threadIdx.x >> 5);
    const int expert = experts[slot];
    if (column >= inter || (unsigned)expert >= NE) {
        return;
    }
    const bf16* row = x + (size_t)(slot >> 1) * hidden;
    const bf16* w = gate_up + ((size_t)expert * 2 * inter + column) * hidden;
    const float gate = warp_dot(row, w, hidden);
    const float up = warp_dot(row, w + (size_t)inter * hidden, hidden);
    if ((threadIdx.x & 31) == 0) {
        act[(size_t)slot * inter + column] = __float2bfloat16_rn(swiglu(gate, up));
    }
}

__global__ void general_down(
    const bf16* act,
    const int* experts,
    const float* weights,
    const bf16* down,
    bf16* out,
    int hidden,
    int inter) {
    const int token = blockIdx.x;
    const int column = blockIdx.y * 8 + (threadIdx.x >> 5);
    if (column >= hidden) {
        return;
    }
    float sum = 0.0f;
    for (int slot = 2 * token; slot < 2 * token + 2; ++slot) {
        const int expert = experts[slot];
        if ((unsigned)expert < NE) {
            const bf16* w = down + ((size_t)expert * hidden + column) * inter;
            sum += weights[slot] * round_bf16(warp_dot(act + (size_t)slot * inter, w, inter));
        }
    }
    if ((threadIdx.x & 31) == 0) {
        out[(size_t)token * hidden + column] = __float2bfloat16_rn(sum);
    }
}

// ---------------------------------------------------------------- host

static bf16* bf(const at::Tensor& t) {
    return reinterpret_cast<bf16*>(t.data_ptr());
}

at::Tensor moe_tiled(
    at::Tensor x,
    at::Tensor experts,
    at::Tensor weights,
    at::Tensor gate_up,
    at::Tensor down,
    at::Tensor routing,
    at::Tensor act,
    at::Tensor y) {
    static bool configured = false;
    if (!configured) {
        C10_CUDA_CHECK(cudaFuncSetAttribute(
            expert_gemm<true>, cudaFuncAttributeMaxDynamicSharedMemorySize, SMEM_BYTES));
        C10_CUDA_CHECK(cudaFuncSetAttribute(
            expert_gemm<false>, cudaFuncAttributeMaxDynamicSharedMemorySize, SMEM_BYTES));
        configured = true;
    }
    const int tokens = x.size(0);
    const int hidden = x.size(1);
    const int inter = down.size(2);
    const int tiles = act.size(0) / BM;
    cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
    int* counts = routing.data_ptr<int>();
    int* lists = counts + NE;
    const int2* picks = reinterpret_cast<const int2*>(experts.data_ptr<int>());
    const float2* shares = reinterpret_cast<const float2*>(weights.data_ptr<float>());

    route_kernel<<<NE, 1024, 0, stream>>>(picks, lists, counts, tokens);
    expert_gemm<true><<<dim3(2 * inter / BN, tiles), 256, SMEM_BYTES, stream>>>(
        bf(x), bf(gate_up), bf(act), lists, counts, tokens, 2 * inter, hidden);
    expert_gemm<false><<<dim3(hidden / BN, tiles), 256, SMEM_BYTES, stream>>>(
        bf(act), bf(down), bf(y), lists, counts, tokens, hidden, inter);
    at::Tensor out = at::empty_like(x);
    const int blocks = (tokens * (hidden / 8) + 255) / 256;
    combine_kernel<<<blocks, 256, 0, stream>>>(bf(y), picks, shares, bf(out), tokens, hidden);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}

at::Tensor moe_general(at::Tensor x, at::Tensor experts, at::Tensor weights, at::Tensor gate_up, at::Tensor down) {
    const int tokens = x.size(0);
    const int hidden = x.size(1);
    const int inter = down.size(2);
    cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
    at::Tensor act = at::empty({2 * tokens, inter}, x.options());
    at::Tensor out = at::empty_like(x);
    general_up<<<dim3(2 * tokens, (inter + 7) / 8), 256, 0, stream>>>(
        bf(x), experts.data_ptr<int>(), bf(gate_up), bf(act), hidden, inter);
    general_down<<<dim3(tokens, (hidden + 7) / 8), 256, 0, stream>>>(
        bf(act), experts.data_ptr<int>(), weights.data_ptr<float>(), bf(down), bf(out), hidden, inter);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}
"""

CPP = """
using at::Tensor;
Tensor moe_tiled(Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor);
Tensor moe_general(Tensor, Tensor, Tensor, Tensor, Tensor);
"""

ext = load_inline(
    name="moe_gathered_wgmma",
    cpp_sources=CPP,
    cuda_sources=CUDA,
    functions=["moe_tiled", "moe_general"],
    extra_cuda_cflags=["-O3", "-gencode=arch=compute_90a,code=sm_90a"],
)


class ModelNew(nn.Module):
    def __init__(self, hidden, intermediate):
        super().__init__()
        gate_up = torch.randn(EXPERTS, 2 * intermediate, hidden) * hidden**-0.5
        self.gate_up = nn.Parameter(gate_up.bfloat16())
        self.down = nn.Parameter((torch.randn(EXPERTS, hidden, intermediate) * intermediate**-0.5).bfloat16())
        self.hidden = hidden
        self.intermediate = intermediate
        self.tileable = hidden % 128 == 0 and intermediate % 64 == 0
        self._packed = None
        self._packed_key = None
        self._spaces = {}

    def _interleaved(self):
        """Eight gate rows, then their eight up rows: a thread ends up with both."""
        w = self.gate_up
        key = (w.data_ptr(), w._version)
        if key != self._packed_key:
            grouped = w.detach().view(EXPERTS, 2, self.intermediate // 8, 8, self.hidden)
            self._packed = grouped.transpose(1, 2).contiguous()
            self._packed_key = key
        return self._packed

    def _workspace(self, x):
        tokens = x.shape[0]
        if tokens not in self._spaces:
            tiles = 2 * tokens // 128 + EXPERTS
            self._spaces[tokens] = (
                torch.empty(EXPERTS * (tokens + 1), dtype=torch.int32, device=x.device),
                x.new_empty(tiles * 128, self.intermediate),
                x.new_empty(2 * tokens, self.hidden),
            )
        return self._spaces[tokens]

    def _mixed(self, x, experts, weights):
        out = torch.zeros(x.shape, dtype=torch.float32, device=x.device)
        for expert in range(EXPERTS):
            gate, up = F.linear(x, self.gate_up[expert]).chunk(2, dim=-1)
            share = (weights * (experts == expert)).sum(-1, keepdim=True)
            out += share * F.linear(F.silu(gate) * up, self.down[expert])
        return out.to(x.dtype)

    def forward(self, x, experts, weights):
        if any(t.dtype != torch.bfloat16 for t in (x, weights, self.gate_up, self.down)):
            return self._mixed(x, experts, weights)
        x = x.contiguous()
        experts = experts.contiguous()
        weights = weights.contiguous()
        if self.tileable:
            return ext.moe_tiled(x, experts, weights, self._interleaved(), self.down, *self._workspace(x))
        return ext.moe_general(x, experts, weights, self.gate_up, self.down)
