from typing import NamedTuple

import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

RAKE_SOURCE = r"""
#include <cuda_runtime.h>
#include <cstdint>

constexpr int HANDS = 256;

// Each thread rakes TEETH consecutive values. An odd count keeps shared memory free of bank conflicts.
template <int TEETH>
__global__ void __launch_bounds__(HANDS) rake_rows(const float* __restrict__ x, float* __restrict__ y, int cols) {
    __shared__ float bed[HANDS * TEETH];
    __shared__ float warp_sum[HANDS / 32];
    const size_t first = (size_t)blockIdx.x * cols;
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;

#pragma unroll
    for (int i = 0; i < TEETH; ++i) {
        const int c = i * HANDS + threadIdx.x;
        bed[c] = c < cols ? x[first + c] : 0.f;
    }
    __syncthreads();

    float* strip = bed + threadIdx.x * TEETH;
    float running[TEETH];
    running[0] = strip[0];
#pragma unroll
    for (int i = 1; i < TEETH; ++i) running[i] = running[i - 1] + strip[i];

    float upto = running[TEETH - 1];
#pragma unroll
    for (int d = 1; d < 32; d <<= 1) {
        const float below = __shfl_up_sync(~0u, upto, d);
        if (lane >= d) upto += below;
    }
    if (lane == 31) warp_sum[warp] = upto;
    float before = __shfl_up_sync(~0u, upto, 1);
    if (lane == 0) before = 0.f;
    __syncthreads();

    for (int w = 0; w < warp; ++w) before += warp_sum[w];
#pragma unroll
    for (int i = 0; i < TEETH; ++i) strip[i] = before + running[i];
    __syncthreads();

#pragma unroll
    for (int i = 0; i < TEETH; ++i) {
        const int c = i * HANDS + threadIdx.x;
        if (c < cols) y[first + c] = bed[c];
    }
}

int rake(int64_t x, int64_t y, int rows, int cols, int teeth, int64_t stream) {
    void (*kernel)(const float*, float*, int);
    switch (teeth) {
        case 1: kernel = rake_rows<1>; break;
        case 5: kernel = rake_rows<5>; break;
        case 17: kernel = rake_rows<17>; break;
        case 33: kernel = rake_rows<33>; break;
        default: return (int)cudaErrorInvalidValue;
    }
    kernel<<<rows, HANDS, 0, (cudaStream_t)stream>>>((const float*)x, (float*)y, cols);
    return (int)cudaGetLastError();
}
"""

rakes = load_inline(
    "odd_pitch_rakes",
    cpp_sources="#include <pybind11/pybind11.h>\nint rake(int64_t, int64_t, int, int, int, int64_t);",
    cuda_sources=RAKE_SOURCE,
    functions=["rake"],
    no_implicit_headers=True,
    with_pytorch_error_handling=False,
)


class Kind(NamedTuple):
    """What decides whether a compiled rake can take a tensor."""

    device: torch.device
    dtype: torch.dtype
    rank: int
    dense: bool
    size_class: int

    @classmethod
    def of(cls, x):
        hands_full = (x.shape[-1] - 1) >> 8
        return cls(x.device, x.dtype, x.dim(), x.is_contiguous(), hands_full.bit_length())


def catalogue(home, teeth=(1, 5, 17, 33)):
    table = {}
    for size_class in range(teeth[-1].bit_length()):
        enough = min(count for count in teeth if count >> size_class)
        table[Kind(home, torch.float32, 2, True, size_class)] = enough
    return table


class ModelNew(nn.Module):
    def __init__(self, device="cuda"):
        super().__init__()
        self.teeth = catalogue(torch.empty(0, device=device).device)

    def forward(self, x):
        teeth = self.teeth.get(Kind.of(x))
        if teeth is None or x.numel() == 0:
            return torch.cumsum(x, dim=-1)
        y = torch.empty_like(x)
        status = rakes.rake(
            x.data_ptr(),
            y.data_ptr(),
            x.shape[0],
            x.shape[1],
            teeth,
            torch.cuda.current_stream().cuda_stream,
        )
        if status != 0:
            raise RuntimeError(f"rake_rows: CUDA error {status}")
        return y
