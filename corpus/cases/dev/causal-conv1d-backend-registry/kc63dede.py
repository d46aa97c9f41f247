from typing import Callable, NamedTuple

import torch
from torch.utils.cpp_extension import load_inline

TILE = 1024

kernel_text = f"""
#include <cuda_runtime.h>
#include <cstdint>

constexpr int TILE = {TILE};
constexpr int HALO = 3;
""" + """
// A block stages one tile of one channel, with the samples just before it, in shared memory.
template <int WIDTH>
__global__ void halo_conv(const float* x, const float* weight, const float* bias, float* y,
                          int channels, int length, int tiles) {
    __shared__ float staged[HALO + TILE];
    const int64_t line = blockIdx.x / tiles;
    const int begin = blockIdx.x % tiles * TILE;
    const int channel = line % channels;

    for (int i = threadIdx.x; i < HALO + TILE; i += blockDim.x) {
        const int t = begin + i - HALO;
        staged[i] = t >= 0 && t < length ? x[line * length + t] : 0.0f;
    }
    float taps[WIDTH];
    for (int j = 0; j < WIDTH; ++j) taps[j] = weight[channel * WIDTH + j];
    const float offset = bias[channel];
    __syncthreads();

    for (int i = threadIdx.x; i < TILE && begin + i < length; i += blockDim.x) {
        float sum = offset;
        for (int j = 0; j < WIDTH; ++j) sum = fmaf(taps[j], staged[HALO + i - (WIDTH - 1) + j], sum);
        y[line * length + begin + i] = sum;
    }
}

void conv(int64_t x, int64_t weight, int64_t bias, int64_t y, int batch, int channels, int length,
          int width, int64_t stream) {
    int tiles = (length + TILE - 1) / TILE;
    const void* kernel = width == 2 ? (const void*)halo_conv<2>
                       : width == 3 ? (const void*)halo_conv<3> : (const void*)halo_conv<4>;
    void* args[] = {&x, &weight, &bias, &y, &channels, &length, &tiles};
    cudaLaunchKernel(kernel, dim3(batch * channels * tiles), dim3(256), args, 0, (cudaStream_t)stream);
}
"""

extension = load_inline(
    name="halo_conv1d",
    cpp_sources="#include <pybind11/pybind11.h>\n"
    "void conv(int64_t, int64_t, int64_t, int64_t, int, int, int, int, int64_t);",
    cuda_sources=kernel_text,
    functions=["conv"],
    no_implicit_headers=True,
    with_pytorch_error_handling=False,
)


class Backend(NamedTuple):
    priority: int
    accepts: Callable
    compute: Callable


BACKENDS = []


def backend(priority, accepts):
    def register(compute):
        BACKENDS.append(Backend(priority, accepts, compute))
        BACKENDS.sort(key=lambda entry: entry.priority)
        return compute

    return register


@backend(priority=100, accepts=lambda x, weight: x.dtype == torch.float32 and 2 <= weight.shape[1] <= 4)
def tiled(x, weight, bias, out):
    x, weight, bias = x.contiguous(), weight.contiguous(), bias.contiguous()
    addresses = (t.data_ptr() for t in (x, weight, bias, out))
    extension.conv(*addresses, *x.shape, weight.shape[1], torch.cuda.current_stream().cuda_stream)


@backend(priority=0, accepts=lambda x, weight: True)
def generic(x, weight, bias, out):
    # Any dtype and width: one shifted multiply-add for each tap.
    length, width = x.shape[2], weight.shape[1]
    out.copy_(bias[:, None])
    for lag in range(min(width, length)):
        out[..., lag:].addcmul_(x[..., : length - lag], weight[:, width - 1 - lag, None])


def run(x, weight, bias, out):
    """Write the convolution into `out` with the preferred backend that accepts the inputs."""
    chosen = next(entry for entry in BACKENDS if entry.accepts(x, weight))
    chosen.compute(x, weight, bias, out)
