import enum

import torch
from torch.utils.cpp_extension import load_inline

cuda_text = r"""
#include <cuda_runtime.h>
#include <cfloat>
#include <cstdint>

// A sum of exponentials, held as weight * exp(pivot).
struct Scaled {
    float pivot;
    float weight;

    __device__ static Scaled none() {
        return {-FLT_MAX, 0.f};
    }
    __device__ void join(Scaled other) {
        const float higher = fmaxf(pivot, other.pivot);
        weight = weight * expf(pivot - higher) + other.weight * expf(other.pivot - higher);
        pivot = higher;
    }
    __device__ void add(float v) {
        join({v, 1.f});
    }
    __device__ void add(float4 v) {
        const float top = fmaxf(fmaxf(v.x, v.y), fmaxf(v.z, v.w));
        const float low_pair = expf(v.x - top) + expf(v.y - top);
        const float high_pair = expf(v.z - top) + expf(v.w - top);
        join({top, low_pair + high_pair});
    }
    __device__ float logarithm() const {
        return pivot + logf(weight);
    }
};

__device__ Scaled across_warp(Scaled s) {
#pragma unroll
    for (int gap = 16; gap > 0; gap /= 2) {
        Scaled other;
        other.pivot = __shfl_xor_sync(0xffffffffu, s.pivot, gap);
        other.weight = __shfl_xor_sync(0xffffffffu, s.weight, gap);
        s.join(other);
    }
    return s;
}

template <int WARPS>
__device__ Scaled across_block(Scaled s) {
    __shared__ Scaled heads[WARPS];
    s = across_warp(s);
    if (threadIdx.x % 32 == 0) {
        heads[threadIdx.x / 32] = s;
    }
    __syncthreads();
    Scaled whole = heads[0];
#pragma unroll
    for (int w = 1; w < WARPS; ++w) {
        whole.join(heads[w]);
    }
    return whole;
}

// Short rows: a thread takes a whole row.
__global__ void lse_thread(const float* __restrict__ x, float* __restrict__ y, int rows, int cols) {
    const int r = blockIdx.x * blockDim.x + threadIdx.x;
    if (r >= rows) {
        return;
    }
    Scaled s = Scaled::none();
    for (int c = 0; c < cols; ++c) {
        s.add(x[(size_t)r * cols + c]);
    }
    y[r] = s.logarithm();
}

// Any width and alignment: a warp takes a row.
__global__ void lse_warp(const float* __restrict__ x, float* __restrict__ y, int rows, int cols) {
    const int r = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32;
    if (r >= rows) {
        return;
    }
    const float* line = x + (size_t)r * cols;
    Scaled s = Scaled::none();
    for (int c = threadIdx.x % 32; c < cols; c += 32) {
        s.add(line[c]);
    }
    s = across_warp(s);
    if (threadIdx.x % 32 == 0) {
        y[r] = s.logarithm();
    }
}

// Large aligned problems: a block takes a row, in 16-byte packets.
template <int WARPS, int DEPTH>
__global__ void lse_block(const float4* __restrict__ x, float* __restrict__ y, int packets) {
    const float4* line = x + (size_t)blockIdx.x * packets;
    constexpr int SWEEP = WARPS * 32;
    Scaled s = Scaled::none();
    for (int p = threadIdx.x; p < packets; p += SWEEP * DEPTH) {
#pragma unroll
        for (int d = 0; d < DEPTH; ++d) {
            if (p + d * SWEEP < packets) s.add(__ldg(line + p + d * SWEEP));
        }
    }
    s = across_block<WARPS>(s);
    if (threadIdx.x == 0) {
        y[blockIdx.x] = s.logarithm();
    }
}

int reduce_rows(int tier, int64_t input, int64_t output, int rows, int cols, int64_t on) {
    const float* x = reinterpret_cast<const float*>(input);
    float* y = reinterpret_cast<float*>(output);
    cudaStream_t stream = reinterpret_cast<cudaStream_t>(on);
    switch (tier) {
    case 0:
        lse_thread<<<(rows + 127) / 128, 128, 0, stream>>>(x, y, rows, cols);
        break;
    case 1:
        lse_warp<<<(rows + 7) / 8, 256, 0, stream>>>(x, y, rows, cols);
        break;
    case 2:
        lse_block<4, 8><<<rows, 128, 0, stream>>>(reinterpret_cast<const float4*>(x), y, cols / 4);
        break;
    default:
        return cudaErrorInvalidValue;
    }
    return cudaGetLastError();
}
"""

cpp_text = """
#include <pybind11/pybind11.h>
#include <cstdint>

int reduce_rows(int tier, int64_t input, int64_t output, int rows, int cols, int64_t on);

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
    m.def("reduce_rows", &reduce_rows);
}
"""

tiers = load_inline(
    name="lse_three_tiers",
    cpp_sources=cpp_text,
    cuda_sources=cuda_text,
    extra_cuda_cflags=["-O3"],
    no_implicit_headers=True,
)


class Tier(enum.IntEnum):
    THREAD = 0
    WARP = 1
    BLOCK = 2


def pick_tier(x):
    rows, cols = x.shape
    if cols <= 16:
        return Tier.THREAD
    packed = cols % 4 == 0 and x.data_ptr() % 16 == 0
    if packed and rows * cols >= 1 << 20:
        return Tier.BLOCK
    return Tier.WARP


class ModelNew(torch.nn.Module):
    def forward(self, x):
        if x.dim() != 2 or x.dtype != torch.float32:
            raise TypeError("expected a float32 matrix")
        x = x.contiguous()
        rows, cols = x.shape
        y = torch.empty(rows, dtype=x.dtype, device=x.device)
        status = tiers.reduce_rows(
            int(pick_tier(x)),
            x.data_ptr(),
            y.data_ptr(),
            rows,
            cols,
            torch.cuda.current_stream().cuda_stream,
        )
        if status:
            raise RuntimeError(f"CUDA error {status}")
        return y
