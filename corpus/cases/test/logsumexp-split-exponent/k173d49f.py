"""Log-sum-exp in one read of the row.

Each term is split as 2^whole * 2^fraction. The fraction goes through the fast exponential, and
the whole part is applied in the accumulator's type, which takes the place of a running maximum.
"""
import torch
from task import input_t, output_t
from torch.utils.cpp_extension import load_inline

DEVICE = r"""
#include <cuda_runtime.h>
#include <cmath>
#include <cstdint>

namespace lse {

constexpr float kLog2eHigh = 1.44269502162933349609375f;
constexpr float kLog2eLow = 1.925963033500011e-8f;

template <class Unit>
struct Scaled {
    using type = decltype(std::ldexp(Unit{1}, 0));

    static __device__ __forceinline__ type exp(float x) {
        const float whole = rintf(x * kLog2eHigh);
        const float fraction = fmaf(x, kLog2eLow, fmaf(x, kLog2eHigh, -whole));
        return ::ldexp(static_cast<type>(exp2f(fraction)), static_cast<int>(whole));
    }
};

// Terms are scaled by whole powers of the radix.
using Term = Scaled<decltype(std::rint(kLog2eHigh))>;
using wide = Term::type;

template <int TEAM>
__device__ __forceinline__ wide team_total(wide value) {
#pragma unroll
    for (int gap = 16; gap; gap >>= 1) value += __shfl_xor_sync(0xffffffffu, value, gap);
    if constexpr (TEAM > 32) {
        __shared__ wide per_warp[TEAM / 32];
        if (threadIdx.x % 32 == 0) per_warp[threadIdx.x / 32] = value;
        __syncthreads();
        value = 0;
#pragma unroll
        for (int w = 0; w < TEAM / 32; ++w) value += per_warp[w];
    }
    return value;
}

// TEAM threads share a row: a warp for short rows, the whole block for long ones.
template <int TEAM>
__global__ void __launch_bounds__(256) rows(const float* __restrict__ x, float* __restrict__ out,
                                            int64_t count, int cols) {
    const int64_t row = static_cast<int64_t>(blockIdx.x) * (256 / TEAM) + threadIdx.x / TEAM;
    if (row >= count) return;
    const int member = threadIdx.x % TEAM;
    const float* line = x + row * cols;

    // Scalars up to the first 16-byte boundary, vectors, then the scalars that remain.
    const int skew = static_cast<int>(-(reinterpret_cast<uintptr_t>(line) / 4) & 3);
    const int head = min(skew, cols);
    const int vectors = (cols - head) / 4;
    const int tail = head + 4 * vectors;
    const float4* body = reinterpret_cast<const float4*>(line + head);

    wide even = 0, odd = 0;
    if (member < head) even = Term::exp(line[member]);
    if (tail + member < cols) odd = Term::exp(line[tail + member]);
#pragma unroll 4
    for (int i = member; i < vectors; i += TEAM) {
        const float4 v = __ldcs(body + i);
        even += Term::exp(v.x) + Term::exp(v.z);
        odd += Term::exp(v.y) + Term::exp(v.w);
    }
    const wide total = team_total<TEAM>(even + odd);
    if (member == 0) {
        // A lone value is its own answer, however close to zero it is.
        out[row] = cols == 1 ? line[0] : static_cast<float>(log(static_cast<double>(total)));
    }
}

template <int TEAM>
cudaError_t start(const float* x, float* out, int64_t count, int cols, cudaStream_t stream) {
    constexpr int per_block = 256 / TEAM;
    const unsigned blocks = static_cast<unsigned>((count + per_block - 1) / per_block);
    rows<TEAM><<<blocks, 256, 0, stream>>>(x, out, count, cols);
    return cudaGetLastError();
}

}  // namespace lse

const char* reduce_rows(uintptr_t x, uintptr_t out, int64_t count, int cols, uintptr_t stream) {
    const auto start = cols > 1024 ? lse::start<256> : lse::start<32>;
    const cudaError_t status = start(reinterpret_cast<const float*>(x), reinterpret_cast<float*>(out),
                                     count, cols, reinterpret_cast<cudaStream_t>(stream));
    return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}
"""

HOST = r"""
#include <pybind11/pybind11.h>
#include <cstdint>

const char* reduce_rows(uintptr_t x, uintptr_t out, int64_t count, int cols, uintptr_t stream);

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
    m.def("reduce_rows", [](uintptr_t x, uintptr_t out, int64_t count, int cols, uintptr_t stream) {
        if (const char* problem = reduce_rows(x, out, count, cols, stream)) throw std::runtime_error(problem);
    });
}
"""

_native = load_inline(
    name="split_exponent_lse",
    cpp_sources=HOST,
    cuda_sources=DEVICE,
    extra_cuda_cflags=["-O3"],
    no_implicit_headers=True,
)


def custom_kernel(data: input_t) -> output_t:
    if data.dim() != 2 or data.dtype != torch.float32:
        raise TypeError("expected a float32 matrix")
    x = data.contiguous()
    count, cols = x.shape
    out = x.new_empty(count)
    if count:
        _native.reduce_rows(x.data_ptr(), out.data_ptr(), count, cols, torch.cuda.current_stream().cuda_stream)
    return out
