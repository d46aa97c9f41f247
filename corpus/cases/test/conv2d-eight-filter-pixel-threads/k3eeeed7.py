import collections

import torch
from torch.utils.cpp_extension import load_inline

src = r"""
#include <cuda_runtime.h>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <thread>

// A thread owns one pixel of eight filters; their taps sit in shared memory.
__global__ void octet_stencil(const float* x, const float* w, float* y, int C, int H, int W, int F, int tiles) {
    __shared__ float taps[64 * 9][8];
    int image = blockIdx.x / tiles, f0 = blockIdx.y * 8;
    for (int i = threadIdx.x; i < C * 72; i += blockDim.x) {
        int f = f0 + i % 8;
        taps[i / 8][i % 8] = f < F ? w[f * C * 9 + i / 8] : 0.f;
    }
    __syncthreads();
    int pixel = (blockIdx.x % tiles) * blockDim.x + threadIdx.x;
    if (pixel >= H * W) return;
    int py = pixel / W, px = pixel % W;
    float sum[8] = {};
    for (int c = 0; c < C; ++c) {
        const float* plane = x + ((size_t)image * C + c) * H * W;
#pragma unroll
        for (int t = 0; t < 9; ++t) {
            int v = py + t / 3 - 1, u = px + t % 3 - 1;
            float s = (v >= 0 && v < H && u >= 0 && u < W) ? plane[v * W + u] : 0.f;
#pragma unroll
            for (int f = 0; f < 8; ++f) sum[f] += s * taps[c * 9 + t][f];
        }
    }
#pragma unroll
    for (int f = 0; f < 8; ++f)
        if (f0 + f < F) y[((size_t)image * F + f0 + f) * H * W + pixel] = sum[f];
}

static std::timed_mutex gate;
constexpr std::chrono::milliseconds BACKOFF(6);

void convolve3(int64_t x, int64_t w, int64_t y, int N, int C, int H, int W, int F, int64_t s) {
    int tiles = (H * W + 255) / 256;
    auto submit = [=] {
        // Submissions from several host threads take turns.
        while (!gate.try_lock()) std::this_thread::sleep_for(BACKOFF);
        std::lock_guard<std::timed_mutex> turn(gate, std::adopt_lock);
        octet_stencil<<<dim3(N * tiles, (F + 7) / 8), 256, 0, (cudaStream_t)s>>>(
            (const float*)x, (const float*)w, (float*)y, C, H, W, F, tiles);
    };
    submit();
}
"""
decl = "#include <pybind11/pybind11.h>\n#include <cstdint>\nvoid convolve3(int64_t, int64_t, int64_t, int, int, int, int, int, int64_t);"
lib = load_inline("octet_stencil", cpp_sources=decl, cuda_sources=src, functions=["convolve3"],
                  no_implicit_headers=True, with_pytorch_error_handling=False)

# Raw pointers cross the boundary, so recent operands are kept alive here.
recent = collections.deque(maxlen=40)


def run(x, weight):
    n, c, h, w = x.shape
    f = weight.shape[0]
    y = x.new_empty(n, f, h, w)
    recent.append((x, weight, y))
    lib.convolve3(x.data_ptr(), weight.data_ptr(), y.data_ptr(), n, c, h, w, f,
                  torch.cuda.current_stream().cuda_stream)
    return y
