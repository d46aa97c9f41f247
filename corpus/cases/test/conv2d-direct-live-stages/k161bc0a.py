"""Direct 3x3 convolution that passes over pruned (all-zero) blocks of the filter bank."""
import string

import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

TUNING = {"TILE_W": 32, "TILE_H": 8, "FILTERS": 16, "STAGE_BYTES": 2 * 4}

TEMPLATE = string.Template(r"""
#include <cuda_runtime.h>
#include <cstdint>

constexpr int TW = $TILE_W, TH = $TILE_H, FB = $FILTERS;
constexpr int STAGE = $STAGE_BYTES / sizeof(float);
constexpr int THREADS = TW * TH;

struct Shape {
    int batch, channels, height, width, filters;
    __host__ __device__ int stages() const { return (channels + STAGE - 1) / STAGE; }
    __host__ __device__ int banks() const { return (filters + FB - 1) / FB; }
    __host__ __device__ int tiles_x() const { return (width + TW - 1) / TW; }
    __host__ __device__ int tiles_y() const { return (height + TH - 1) / TH; }
};

// One block to a bank of filters: lay the taps out as [stage][channel][tap][filter], and note
// which stages hold anything.
template <class Mask>
__global__ void survey_bank(const float* __restrict__ weight, float* __restrict__ packed, Mask* live, Shape s) {
    const int bank = blockIdx.x;
    Mask found = 0;
    for (int stage = 0; stage < s.stages(); ++stage) {
        int any = 0;
        for (int i = threadIdx.x; i < STAGE * 9 * FB; i += blockDim.x) {
            const int f = bank * FB + i % FB, tap = i / FB % 9, c = stage * STAGE + i / (9 * FB);
            const float w = f < s.filters && c < s.channels ? weight[(f * s.channels + c) * 9 + tap] : 0.f;
            packed[(bank * s.stages() + stage) * STAGE * 9 * FB + i] = w;
            any |= w != 0.f;
        }
        if (__syncthreads_or(any)) found |= 1ull << stage;
    }
    if (threadIdx.x == 0) live[bank] = found;
}

template <class Mask>
__global__ void __launch_bounds__(THREADS)
convolve_tile(const float* __restrict__ x, const float* __restrict__ packed, const Mask* live,
              float* __restrict__ y, Shape s) {
    __shared__ float window[STAGE][TH + 2][TW + 2];
    __shared__ __align__(16) float taps[STAGE * 9 * FB];
    const int bank = blockIdx.y, tx = threadIdx.x % TW, ty = threadIdx.x / TW;
    const int x0 = blockIdx.x % s.tiles_x() * TW;
    const int y0 = blockIdx.x / s.tiles_x() % s.tiles_y() * TH;
    const int64_t image = blockIdx.x / (s.tiles_x() * s.tiles_y());
    float acc[FB] = {};

    for (uint64_t todo = live[bank]; todo; todo &= todo - 1) {
        const int stage = __ffsll(todo) - 1;
        for (int i = threadIdx.x; i < STAGE * (TH + 2) * (TW + 2); i += THREADS) {
            const int u = i % (TW + 2), v = i / (TW + 2) % (TH + 2), local = i / ((TW + 2) * (TH + 2));
            const int c = stage * STAGE + local, row = y0 + v - 1, col = x0 + u - 1;
            const bool real = c < s.channels && row >= 0 && row < s.height && col >= 0 && col < s.width;
            window[local][v][u] = real ? x[((image * s.channels + c) * s.height + row) * s.width + col] : 0.f;
        }
        for (int i = threadIdx.x; i < STAGE * 9 * FB; i += THREADS)
            taps[i] = packed[(bank * s.stages() + stage) * STAGE * 9 * FB + i];
        __syncthreads();
#pragma unroll 2
        for (int local = 0; local < STAGE; ++local) {
#pragma unroll
            for (int tap = 0; tap < 9; ++tap) {
                const float pixel = window[local][ty + tap / 3][tx + tap % 3];
#pragma unroll
                for (int f = 0; f < FB; ++f) acc[f] = fmaf(pixel, taps[(local * 9 + tap) * FB + f], acc[f]);
            }
        }
        __syncthreads();
    }
    if (y0 + ty >= s.height || x0 + tx >= s.width) return;
#pragma unroll
    for (int f = 0; f < FB; ++f) {
        const int filter = bank * FB + f;
        if (filter < s.filters) y[((image * s.filters + filter) * s.height + y0 + ty) * s.width + x0 + tx] = acc[f];
    }
}

int64_t scratch_floats(int channels, int filters) {
    const Shape s{1, channels, 1, 1, filters};
    return s.banks() * (s.stages() * STAGE * 9 * FB + 2);
}

int convolve(int64_t x, int64_t weight, int64_t scratch, int64_t y,
             int batch, int channels, int height, int width, int filters, int64_t stream) {
    const Shape s{batch, channels, height, width, filters};
    const auto queue = reinterpret_cast<cudaStream_t>(stream);
    // The masks sit at the head of the scratch buffer, and the packed taps behind them.
    auto* live = reinterpret_cast<unsigned char*>(scratch);
    auto* packed = reinterpret_cast<float*>(live + s.banks() * sizeof(uint64_t));
    survey_bank<<<s.banks(), 288, 0, queue>>>(reinterpret_cast<const float*>(weight), packed, live, s);
    convolve_tile<<<dim3(batch * s.tiles_x() * s.tiles_y(), s.banks()), THREADS, 0, queue>>>(
        reinterpret_cast<const float*>(x), packed, live, reinterpret_cast<float*>(y), s);
    return cudaGetLastError();
}
""")

DECLARATIONS = """
#include <pybind11/pybind11.h>
int64_t scratch_floats(int, int);
int convolve(int64_t, int64_t, int64_t, int64_t, int, int, int, int, int, int64_t);
"""


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.ops = load_inline(
            name="live_stage_conv",
            cpp_sources=DECLARATIONS,
            cuda_sources=TEMPLATE.substitute(TUNING),
            functions=["scratch_floats", "convolve"],
            extra_cuda_cflags=["-O3"],
            no_implicit_headers=True,
            with_pytorch_error_handling=False,
        )

    def forward(self, x, weight):
        x, weight = x.contiguous(), weight.contiguous()
        batch, channels, height, width = x.shape
        filters = len(weight)
        if weight.shape[1:] != (channels, 3, 3) or channels > 64:
            raise ValueError("3x3 filters over at most 64 channels expected")
        scratch = x.new_empty(int(self.ops.scratch_floats(channels, filters)))
        y = x.new_empty(batch, filters, height, width)
        pointers = [t.data_ptr() for t in (x, weight, scratch, y)]
        code = self.ops.convolve(*pointers, *x.shape, filters, torch.cuda.current_stream().cuda_stream)
        if code:
            raise RuntimeError(f"convolution launch failed ({code})")
        return y
