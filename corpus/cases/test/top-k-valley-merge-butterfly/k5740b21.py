import torch
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <cuda_runtime.h>
#include <cstdint>
#include <math.h>

__device__ __forceinline__ void order(float& hi, float& lo) {
    const float a = hi, b = lo;
    hi = fmaxf(a, b);
    lo = fminf(a, b);
}

// Each code names two slots, a nibble each; the first one gets the larger value.
template <int... Codes>
__device__ __forceinline__ void exchange(float* s) {
    (order(s[Codes >> 4], s[Codes & 15]), ...);
}

// Sorts a list that falls and then rises, which takes fewer exchanges than a full sort.
template <int N>
__device__ __forceinline__ void sort_valley(float* s) {
    if constexpr (N == 7) exchange<
        0x16, 0x25, 0x36, 0x45, 0x56, 0x01, 0x12, 0x23, 0x34, 0x45>(s);
    if constexpr (N == 11) exchange<
        0x4A, 0x39, 0x28, 0x17, 0x7A, 0x04, 0x69, 0x57, 0x78, 0x46, 0x8A, 0x14, 0x67, 0x79,
        0x9A, 0x56, 0x24, 0x13, 0x89, 0x23, 0x67, 0x34>(s);
    if constexpr (N == 16) exchange<
        0x4F, 0x5E, 0x3D, 0x2C, 0x8F, 0x6B, 0x1A, 0x7D, 0xAE, 0x05, 0x9C, 0xBF, 0xCF, 0x59,
        0x14, 0x7A, 0x68, 0x9B, 0xDE, 0xBD, 0x89, 0xEF, 0x25, 0xBC, 0xCD, 0x9A, 0xAB, 0x78,
        0xDE, 0x34, 0x46, 0x67, 0x45, 0x56, 0x23, 0x89, 0xEF, 0x9A, 0x01, 0x78>(s);
}

template <int N>
__global__ void best_of_row(const float* __restrict__ x, float* __restrict__ out, int64_t rows, int cols, int k) {
    const int64_t row = (int64_t)blockIdx.x * 4 + threadIdx.y;
    if (row >= rows) return;

    float best[N];
#pragma unroll
    for (int i = 0; i < N; ++i) best[i] = -INFINITY;
    for (int c = threadIdx.x; c < cols; c += 32) {
        float incoming = x[row * cols + c];
#pragma unroll
        for (int i = 0; i < N; ++i) order(best[i], incoming);
    }

    // Against the partner's list reversed, the slotwise maxima are the N largest of both.
    for (int partner = 16; partner > 0; partner >>= 1) {
        float theirs[N];
#pragma unroll
        for (int i = 0; i < N; ++i) theirs[i] = __shfl_xor_sync(0xffffffffu, best[N - 1 - i], partner);
#pragma unroll
        for (int i = 0; i < N; ++i) best[i] = fmaxf(best[i], theirs[i]);
        sort_valley<N>(best);
    }

    if (threadIdx.x == 0) {
#pragma unroll
        for (int i = 0; i < N; ++i)
            if (i < k) out[row * k + i] = best[i];
    }
}

void largest(int64_t x, int64_t out, int64_t rows, int64_t cols, int64_t k, int64_t stream) {
    auto kernel = k <= 7 ? best_of_row<7> : k <= 11 ? best_of_row<11> : best_of_row<16>;
    kernel<<<(unsigned)((rows + 3) / 4), dim3(32, 4), 0, (cudaStream_t)stream>>>(
        (const float*)x, (float*)out, rows, (int)cols, (int)k);
}
"""

HEADER = """#include <pybind11/pybind11.h>
#include <cstdint>
void largest(int64_t x, int64_t out, int64_t rows, int64_t cols, int64_t k, int64_t stream);
"""

_module = load_inline(
    name="valley_top_k",
    cpp_sources=HEADER,
    cuda_sources=SOURCE,
    functions=["largest"],
    no_implicit_headers=True,
    with_pytorch_error_handling=False,
)


def run(x, k):
    rows, cols = x.shape
    values = x.new_empty((rows, k))
    _module.largest(x.data_ptr(), values.data_ptr(), rows, cols, k, torch.cuda.current_stream().cuda_stream)
    return values
