"""
SGEMM on CUDA cores, split along K.

A block computes a 64 x 64 tile over one slice of K, 4 x 4 outputs per thread, with the next operands
prefetched into registers. Slices meet in the output through atomics, or in a second pass.
"""

import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

TILE = 64
DEPTH = 16
MAX_SLICES = 4
TWO_PASS = False

CODE = r"""
#include <cuda_runtime.h>
#include <cstdint>
#include <stdexcept>

constexpr int TILE = 64;
constexpr int DEPTH = 16;
constexpr int PATCH = 4;
constexpr int CREW = 256;
constexpr int FETCH = TILE * DEPTH / CREW;

struct Operands {
    const float* a;
    const float* b;
    int m;
    int n;
    int k;
    int span;
};

struct Fetched {
    float a[FETCH];
    float b[FETCH];
};

__device__ __forceinline__ Fetched fetch(const Operands& op, int from, int until) {
    Fetched f;
#pragma unroll
    for (int i = 0; i < FETCH; i++) {
        const int e = threadIdx.x + i * CREW;
        const int a_row = blockIdx.y * TILE + e / DEPTH;
        const int a_col = from + e % DEPTH;
        const int b_row = from + e / TILE;
        const int b_col = blockIdx.x * TILE + e % TILE;
        f.a[i] = (a_row < op.m && a_col < until) ? op.a[a_row * op.k + a_col] : 0.0f;
        f.b[i] = (b_row < until && b_col < op.n) ? op.b[b_row * op.n + b_col] : 0.0f;
    }
    return f;
}

template <bool ATOMIC>
__global__ void __launch_bounds__(CREW) slice_product(Operands op, float* dest) {
    // A is stored transposed, so both operands are read as float4.
    __shared__ __align__(16) float a_panel[DEPTH][TILE + 4];
    __shared__ __align__(16) float b_panel[DEPTH][TILE];
    const int from = blockIdx.z * op.span;
    const int until = min(from + op.span, op.k);
    const int down = threadIdx.x / 16 * PATCH;
    const int along = threadIdx.x % 16 * PATCH;

    float sums[PATCH][PATCH] = {};
    Fetched next = fetch(op, from, until);
    for (int at = from; at < until; at += DEPTH) {
#pragma unroll
        for (int i = 0; i < FETCH; i++) {
            const int e = threadIdx.x + i * CREW;
            a_panel[e % DEPTH][e / DEPTH] = next.a[i];
            b_panel[e / TILE][e % TILE] = next.b[i];
        }
        __syncthreads();
        next = fetch(op, at + DEPTH, until);
#pragma unroll
        for (int d = 0; d < DEPTH; d++) {
            const float4 av = *reinterpret_cast<const float4*>(&a_panel[d][down]);
            const float4 bv = *reinterpret_cast<const float4*>(&b_panel[d][along]);
            const float column[PATCH] = {av.x, av.y, av.z, av.w};
            const float row[PATCH] = {bv.x, bv.y, bv.z, bv.w};
#pragma unroll
            for (int i = 0; i < PATCH; i++) {
#pragma unroll
                for (int j = 0; j < PATCH; j++) {
                    sums[i][j] = fmaf(column[i], row[j], sums[i][j]);
                }
            }
        }
        __syncthreads();
    }

#pragma unroll
    for (int i = 0; i < PATCH; i++) {
#pragma unroll
        for (int j = 0; j < PATCH; j++) {
            const int r = blockIdx.y * TILE + down + i;
            const int c = blockIdx.x * TILE + along + j;
            if (r >= op.m || c >= op.n) {
                continue;
            }
            if (ATOMIC) {
                atomicAdd(dest + r * op.n + c, sums[i][j]);
            } else {
                dest[((size_t)blockIdx.z * op.m + r) * op.n + c] = sums[i][j];
            }
        }
    }
}

__global__ void gather_slices(const float* layers, float* c, int cells, int slices) {
    const int cell = blockIdx.x * CREW + threadIdx.x;
    if (cell >= cells) {
        return;
    }
    float total = 0.0f;
    for (int s = 0; s < slices; s++) {
        total += layers[(size_t)s * cells + cell];
    }
    c[cell] = total;
}

void multiply(int64_t a, int64_t b, int64_t c, int64_t layers, int m, int n, int k, int span, int64_t handle) {
    const cudaStream_t stream = (cudaStream_t)handle;
    const Operands op = {(const float*)a, (const float*)b, m, n, k, span};
    const dim3 grid((n + TILE - 1) / TILE, (m + TILE - 1) / TILE, (k + span - 1) / span);
    if (layers) {
        slice_product<false><<<grid, CREW, 0, stream>>>(op, (float*)layers);
        gather_slices<<<(m * n + CREW - 1) / CREW, CREW, 0, stream>>>((const float*)layers, (float*)c, m * n, grid.z);
    } else {
        cudaMemsetAsync((void*)c, 0, sizeof(float) * m * n, stream);
        slice_product<true><<<grid, CREW, 0, stream>>>(op, (float*)c);
    }
    const cudaError_t outcome = cudaGetLastError();
    if (outcome != cudaSuccess) {
        throw std::runtime_error(cudaGetErrorString(outcome));
    }
}
"""

sliced = load_inline(
    name="sliced_sgemm",
    cpp_sources=[
        "#include <pybind11/pybind11.h>",
        "void multiply(int64_t, int64_t, int64_t, int64_t, int, int, int, int, int64_t);",
    ],
    cuda_sources=[CODE],
    functions=["multiply"],
    extra_cuda_cflags=["-O3"],
    no_implicit_headers=True,
    with_pytorch_error_handling=False,
)


def ceil_div(a, b):
    return -(-a // b)


def slice_span(m, n, k):
    """Split further when there are too few tiles to fill the GPU."""
    tiles = ceil_div(m, TILE) * ceil_div(n, TILE)
    slices = MAX_SLICES if tiles < 512 else 2
    return DEPTH * ceil_div(k, DEPTH * slices)


class ModelNew(nn.Module):
    def forward(self, a, b):
        m, k = a.shape
        n = b.shape[1]
        span = slice_span(m, n, k)
        c = a.new_empty(m, n)
        layers = a.new_empty(ceil_div(k, span), m, n) if TWO_PASS else None
        scratch = 0 if layers is None else layers.data_ptr()
        stream = torch.cuda.current_stream().cuda_stream
        sliced.multiply(a.data_ptr(), b.data_ptr(), c.data_ptr(), scratch, m, n, k, span, stream)
        return c
