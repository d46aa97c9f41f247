"""SGEMM on CUDA cores: 64 x 128 tiles, a 4 x 8 patch per thread, register prefetch."""

import torch
from torch.utils.cpp_extension import load_inline

from task import input_t, output_t

DEVICE_CODE = r"""
#include <cuda_runtime.h>
#include <algorithm>
#include <cstdint>
#include <stdexcept>

constexpr int TM = 64, TN = 128, TK = 16, THREADS = 256;
constexpr int A_PER = TM * TK / THREADS;
constexpr int B_PER = TN * TK / THREADS;

struct Band {
    const float* a;
    const float* b;
    float* c;
    int m, n, k;
};

struct Staged {
    float a[A_PER];
    float b[B_PER];
};

__device__ __forceinline__ void fetch(const Band& p, int top, int left, int depth, Staged& s) {
#pragma unroll
    for (int i = 0; i < A_PER; ++i) {
        int e = threadIdx.x + i * THREADS;
        int r = top + e / TK;
        int d = depth + e % TK;
        s.a[i] = (r < p.m && d < p.k) ? p.a[(size_t)r * p.k + d] : 0.f;
    }
#pragma unroll
    for (int i = 0; i < B_PER; ++i) {
        int e = threadIdx.x + i * THREADS;
        int d = depth + e / TN;
        int c = left + e % TN;
        s.b[i] = (d < p.k && c < p.n) ? p.b[(size_t)d * p.n + c] : 0.f;
    }
}

__device__ __forceinline__ void publish(const Staged& s, float (*sa)[TM + 4], float (*sb)[TN]) {
#pragma unroll
    for (int i = 0; i < A_PER; ++i) {
        int e = threadIdx.x + i * THREADS;
        sa[e % TK][e / TK] = s.a[i];
    }
#pragma unroll
    for (int i = 0; i < B_PER; ++i) {
        int e = threadIdx.x + i * THREADS;
        sb[e / TN][e % TN] = s.b[i];
    }
}

__global__ void __launch_bounds__(THREADS) band_product(Band p) {
    __shared__ float sa[TK][TM + 4];
    __shared__ float sb[TK][TN];
    const int top = blockIdx.y * TM;
    const int left = blockIdx.x * TN;
    const int ty = threadIdx.x / 16;
    const int tx = threadIdx.x % 16;
    float patch[4][8] = {};
    Staged next;
    fetch(p, top, left, 0, next);
    for (int depth = 0; depth < p.k; depth += TK) {
        publish(next, sa, sb);
        __syncthreads();
        // The next slice travels while this one is multiplied.
        if (depth + TK < p.k) {
            fetch(p, top, left, depth + TK, next);
        }
#pragma unroll
        for (int d = 0; d < TK; ++d) {
            float u[4], w[8];
#pragma unroll
            for (int i = 0; i < 4; ++i) u[i] = sa[d][ty * 4 + i];
#pragma unroll
            for (int j = 0; j < 8; ++j) w[j] = sb[d][tx + 16 * j];
#pragma unroll
            for (int i = 0; i < 4; ++i) {
#pragma unroll
                for (int j = 0; j < 8; ++j) patch[i][j] = fmaf(u[i], w[j], patch[i][j]);
            }
        }
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        int r = top + ty * 4 + i;
#pragma unroll
        for (int j = 0; j < 8; ++j) {
            int c = left + tx + 16 * j;
            if (r < p.m && c < p.n) p.c[(size_t)r * p.n + c] = patch[i][j];
        }
    }
}

static void must(cudaError_t status) {
    if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

static void enqueue(const Band& p, cudaStream_t stream) {
    dim3 grid((p.n + TN - 1) / TN, (p.m + TM - 1) / TM);
    band_product<<<grid, THREADS, 0, stream>>>(p);
    must(cudaGetLastError());
}

constexpr int LANES = 2;

struct Lanes {
    cudaStream_t stream[LANES];
    cudaEvent_t done[LANES];
    cudaEvent_t ready;
    Lanes() {
        must(cudaEventCreateWithFlags(&ready, cudaEventDisableTiming));
        for (int i = 0; i < LANES; ++i) {
            must(cudaStreamCreateWithFlags(&stream[i], cudaStreamNonBlocking));
            must(cudaEventCreateWithFlags(&done[i], cudaEventDisableTiming));
        }
    }
};

void multiply(int64_t a, int64_t b, int64_t c, int m, int n, int k, int64_t stream) {
    cudaStream_t caller = reinterpret_cast<cudaStream_t>(stream);
    Band whole;
    whole.a = reinterpret_cast<const float*>(a);
    whole.b = reinterpret_cast<const float*>(b);
    whole.c = reinterpret_cast<float*>(c);
    whole.m = m;
    whole.n = n;
    whole.k = k;
    static Lanes lanes;
    const int height = (m + LANES * TM - 1) / (LANES * TM) * TM;
    must(cudaEventRecord(lanes.ready, caller));
    // One band of rows per lane, so that the tail of one overlaps the other.
    for (int i = 0; i * height < m; ++i) {
        Band band = whole;
        band.a += (size_t)i * height * k;
        band.c += (size_t)i * height * n;
        band.m = std::min(height, m - i * height);
        must(cudaStreamWaitEvent(lanes.stream[i], lanes.ready, 0));
        enqueue(band, lanes.stream[i]);
        must(cudaEventRecord(lanes.done[i], lanes.stream[i]));
        must(cudaStreamWaitEvent(caller, lanes.done[i], 0));
    }
}
"""

HOST_CODE = """
#include <pybind11/pybind11.h>
#include <cstdint>
void multiply(int64_t a, int64_t b, int64_t c, int m, int n, int k, int64_t stream);
"""


def build():
    return load_inline(
        "row_band_sgemm",
        cpp_sources=HOST_CODE,
        cuda_sources=DEVICE_CODE,
        functions=["multiply"],
        extra_cuda_cflags=["-O3"],
        no_implicit_headers=True,
        with_pytorch_error_handling=False,
    )


native = build()


def operands(data):
    a, b = data
    if a.dtype != torch.float32 or b.dtype != torch.float32:
        raise TypeError("both operands must be float32")
    if a.shape[1] != b.shape[0]:
        raise ValueError(f"cannot multiply {tuple(a.shape)} by {tuple(b.shape)}")
    return a.contiguous(), b.contiguous()


def custom_kernel(data: input_t) -> output_t:
    a, b = operands(data)
    m, k = a.shape
    n = b.shape[1]
    c = a.new_empty((m, n))
    stream = torch.cuda.current_stream().cuda_stream
    native.multiply(a.data_ptr(), b.data_ptr(), c.data_ptr(), m, n, k, stream)
    return c
