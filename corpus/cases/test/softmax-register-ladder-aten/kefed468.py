import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

kernel_source = r"""
#include <cuda_runtime.h>
#include <cstdint>

struct Greatest {
    __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};
struct Total {
    __device__ float operator()(float a, float b) const { return a + b; }
};

template <int THREADS, class Op>
__device__ __forceinline__ float all_reduce(float value, Op op, float* exchange) {
#pragma unroll
    for (int mask = 16; mask >= 1; mask >>= 1) value = op(value, __shfl_xor_sync(0xffffffff, value, mask));
    if (THREADS == 32) return value;
    if (threadIdx.x % 32 == 0) exchange[threadIdx.x / 32] = value;
    __syncthreads();
    value = exchange[0];
#pragma unroll
    for (int w = 1; w < THREADS / 32; ++w) value = op(value, exchange[w]);
    return value;
}

// The row lives in registers from its one read to its one write.
template <int THREADS, int HELD>
__global__ void __launch_bounds__(THREADS) resident_row(const float* __restrict__ in, float* __restrict__ out, int width) {
    __shared__ float peaks[THREADS / 32], sums[THREADS / 32];
    in += static_cast<int64_t>(blockIdx.x) * width;
    out += static_cast<int64_t>(blockIdx.x) * width;

    float held[HELD], peak = -INFINITY;
#pragma unroll
    for (int i = 0; i < HELD; ++i) {
        const int at = i * THREADS + threadIdx.x;
        held[i] = at < width ? in[at] : -INFINITY;
        peak = fmaxf(peak, held[i]);
    }
    peak = all_reduce<THREADS>(peak, Greatest{}, peaks);

    float sum = 0.f;
#pragma unroll
    for (int i = 0; i < HELD; ++i) {
        held[i] = __expf(held[i] - peak);
        sum += held[i];
    }
    const float share = 1.f / all_reduce<THREADS>(sum, Total{}, sums);
#pragma unroll
    for (int i = 0; i < HELD; ++i) {
        const int at = i * THREADS + threadIdx.x;
        if (at < width) out[at] = held[i] * share;
    }
}

#define RUNG(THREADS, HELD)                                                   \
    if (width <= (THREADS) * (HELD)) {                                        \
        resident_row<THREADS, HELD><<<rows, THREADS, 0, on>>>(in, out, width); \
        return cudaGetLastError();                                            \
    }

int climb_ladder(const float* in, float* out, int rows, int width, void* stream) {
    const cudaStream_t on = static_cast<cudaStream_t>(stream);
    RUNG(32, 4)
    RUNG(128, 8)
    RUNG(256, 16)
    RUNG(512, 16)
    return cudaErrorInvalidValue;
}
"""

binding_source = r"""
#include <torch/extension.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

int climb_ladder(const float* in, float* out, int rows, int width, void* stream);

namespace ladder {

constexpr int kWidest = 8192;

torch::Tensor softmax(const torch::Tensor& x, int axis) {
    const torch::Tensor rows = x.transpose(axis, -1).contiguous();
    torch::Tensor out = torch::empty_like(rows);
    if (rows.numel() > 0) {
        const int width = rows.size(-1);
        const int status = climb_ladder(rows.data_ptr<float>(), out.data_ptr<float>(), rows.numel() / width, width,
                                        c10::cuda::getCurrentCUDAStream().stream());
        TORCH_CHECK(status == 0, "resident_row failed with CUDA error ", status);
    }
    return out.transpose(axis, -1);
}

template <class Index>
auto checked_axis(const torch::Tensor& x, Index axis) {
    const auto rank = x.dim();
    TORCH_CHECK(-rank <= axis && axis < rank, "axis ", axis, " is out of range");
    TORCH_CHECK(x.size(axis) <= kWidest, "rows may hold at most ", kWidest, " values");
    return axis < 0 ? axis + rank : axis;
}

torch::Tensor forward(const torch::Tensor& x, int axis) {
    TORCH_CHECK(x.is_cuda(), "x must be on the GPU");
    TORCH_CHECK(x.scalar_type() == torch::kFloat, "x must be float32");
    const c10::cuda::CUDAGuard guard(x.device());
    return softmax(x, checked_axis(x, axis));
}

}  // namespace ladder

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
    m.def("forward", &ladder::forward, "Softmax along one axis", pybind11::arg("x"), pybind11::arg("axis") = -1);
}
"""

register_ladder = load_inline(
    name="register_ladder_softmax",
    cpp_sources=binding_source,
    cuda_sources=kernel_source,
    extra_cuda_cflags=["-O3"],
    no_implicit_headers=True,
)


class ModelNew(nn.Module):
    """Softmax with the smallest block whose registers hold the row."""

    def __init__(self, axis=1):
        super().__init__()
        self.axis = axis

    def forward(self, x):
        return register_ladder.forward(x, self.axis)
