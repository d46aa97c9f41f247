import torch
from torch.utils.cpp_extension import load_inline

GEOMETRY = r"""
#include <cuda_runtime.h>
#include <cstdint>
#include <stdexcept>
#include <string>

constexpr int PATCH_H = 8;
constexpr int PATCH_W = 32;
constexpr int HALO_H = PATCH_H + 2;
constexpr int HALO_W = PATCH_W + 2;
constexpr int HALO = HALO_H * HALO_W;
constexpr int WORKERS = PATCH_H * PATCH_W;

struct Layer {
    const float* image;
    const float* filters;
    float* result;
    int batch;
    int channels;
    int height;
    int width;
    int outputs;
    int patches_x;
    int patches_y;
};

struct Patch {
    int sample;
    int y0;
    int x0;
};

__device__ inline Patch locate(const Layer& l, int id) {
    Patch p;
    p.x0 = id % l.patches_x * PATCH_W;
    id /= l.patches_x;
    p.y0 = id % l.patches_y * PATCH_H;
    p.sample = id / l.patches_y;
    return p;
}
"""

DEVICE = r"""
// Every channel of the patch stays resident, next to one bank of filters.
__device__ inline void stage_pixels(const Layer& l, const Patch& p, float* pixels) {
    const float* sample = l.image + (size_t)p.sample * l.channels * l.height * l.width;
    for (int i = threadIdx.x; i < l.channels * HALO; i += WORKERS) {
        const int c = i / HALO;
        const int y = p.y0 + i % HALO / HALO_W - 1;
        const int x = p.x0 + i % HALO_W - 1;
        float v = 0.f;
        if (y >= 0 && y < l.height && x >= 0 && x < l.width) {
            v = sample[((size_t)c * l.height + y) * l.width + x];
        }
        pixels[i] = v;
    }
}

template <int BANK>
__device__ inline void stage_bank(const Layer& l, int first, float* bank) {
    const int taps = l.channels * 9;
    for (int i = threadIdx.x; i < taps * BANK; i += WORKERS) {
        const int f = first + i % BANK;
        bank[i] = f < l.outputs ? l.filters[f * taps + i / BANK] : 0.f;
    }
}

template <int BANK>
__global__ void __launch_bounds__(WORKERS) correlate(Layer l) {
    extern __shared__ __align__(16) float arena[];
    float* bank = arena;
    float* pixels = arena + l.channels * 9 * BANK;
    const Patch p = locate(l, blockIdx.x);
    const int first = blockIdx.y * BANK;
    stage_pixels(l, p, pixels);
    stage_bank<BANK>(l, first, bank);
    __syncthreads();

    const int ty = threadIdx.x / PATCH_W;
    const int tx = threadIdx.x % PATCH_W;
    float sums[BANK] = {};
    for (int c = 0; c < l.channels; ++c) {
        const float* corner = pixels + c * HALO + ty * HALO_W + tx;
#pragma unroll
        for (int tap = 0; tap < 9; ++tap) {
            const float v = corner[tap / 3 * HALO_W + tap % 3];
            const float* w = bank + (c * 9 + tap) * BANK;
#pragma unroll
            for (int f = 0; f < BANK; ++f) {
                sums[f] = fmaf(v, w[f], sums[f]);
            }
        }
    }

    const int y = p.y0 + ty;
    const int x = p.x0 + tx;
    if (y >= l.height || x >= l.width) return;
#pragma unroll
    for (int f = 0; f < BANK; ++f) {
        if (first + f < l.outputs) {
            const size_t plane = (size_t)p.sample * l.outputs + first + f;
            l.result[(plane * l.height + y) * l.width + x] = sums[f];
        }
    }
}
"""

HOST = r"""
static void require(cudaError_t status, const char* step) {
    if (status != cudaSuccess) {
        throw std::runtime_error(std::string(step) + ": " + cudaGetErrorString(status));
    }
}

template <int BANK>
static void submit(const Layer& l, cudaStream_t stream) {
    const int bytes = sizeof(float) * l.channels * (HALO + 9 * BANK);
    // Anything over 48 KB has to be requested.
    require(cudaFuncSetAttribute(correlate<8>, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes), "opt-in");
    const dim3 grid(l.batch * l.patches_y * l.patches_x, (l.outputs + BANK - 1) / BANK);
    correlate<BANK><<<grid, WORKERS, bytes, stream>>>(l);
    cudaGetLastError();
    require(cudaPeekAtLastError(), "launch");
}

void conv3x3(int64_t image, int64_t filters, int64_t result, int batch, int channels,
             int height, int width, int outputs, int64_t stream) {
    Layer l;
    l.image = (const float*)image;
    l.filters = (const float*)filters;
    l.result = (float*)result;
    l.batch = batch;
    l.channels = channels;
    l.height = height;
    l.width = width;
    l.outputs = outputs;
    l.patches_x = (width + PATCH_W - 1) / PATCH_W;
    l.patches_y = (height + PATCH_H - 1) / PATCH_H;
    if (outputs > 8) {
        submit<32>(l, (cudaStream_t)stream);
    } else {
        submit<8>(l, (cudaStream_t)stream);
    }
}
"""

BINDING = """
#include <pybind11/pybind11.h>
void conv3x3(int64_t, int64_t, int64_t, int, int, int, int, int, int64_t);
"""

native = load_inline(
    "resident_filter_bank",
    cpp_sources=BINDING,
    cuda_sources=GEOMETRY + DEVICE + HOST,
    functions=["conv3x3"],
    no_implicit_headers=True,
    with_pytorch_error_handling=False,
)


def run(x, weight, out):
    batch, channels, height, width = x.shape
    if weight.shape[1:] != (channels, 3, 3):
        raise ValueError(f"expected 3x3 filters over {channels} channels, got {tuple(weight.shape)}")
    native.conv3x3(
        x.data_ptr(),
        weight.data_ptr(),
        out.data_ptr(),
        batch,
        channels,
        height,
        width,
        weight.shape[0],
        torch.cuda.current_stream().cuda_stream,
    )
