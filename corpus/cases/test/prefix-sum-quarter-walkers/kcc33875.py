import torch
from torch.utils.cpp_extension import load_inline

from task import input_t, output_t

cuda_source = r"""
#include <cuda_runtime.h>
#include <cstdint>

constexpr int QUARTERS = 4, CAPACITY = 60;
struct Stretch { const float* x; float* y; int from, to; };
struct Manifest { Stretch item[CAPACITY]; };

// Returns what the threads before this one hold, and moves the carry on by the block's total.
__device__ int ahead(int mine, int& carry, int* warps) {
    int lane = threadIdx.x & 31, warp = threadIdx.x >> 5, run = mine;
    for (int d = 1; d < 32; d <<= 1) {
        int below = __shfl_up_sync(0xffffffff, run, d);
        if (lane >= d) run += below;
    }
    if (lane == 31) warps[warp] = run;
    __syncthreads();
    int before = carry + run - mine;
    for (int w = 0; w < 8; ++w) {
        if (w < warp) before += warps[w];
        carry += warps[w];
    }
    __syncthreads();
    return before;
}

// Every block walks from the start, so none waits for another; it writes only its own stretch.
__global__ void walk(const __grid_constant__ Manifest manifest) {
    __shared__ int warps[8];
    const Stretch s = manifest.item[blockIdx.x];
    int positives = 0, total = 0;
    for (int base = 0; base < s.to; base += 1024) {
        int at = base + 4 * threadIdx.x, v[4], count = 0, sum = 0;
        for (int j = 0; j < 4; ++j) {
            v[j] = at + j < s.to ? (int)s.x[at + j] : 0;
            count += v[j] > 0;
        }
        int seen = ahead(count, positives, warps);
        for (int j = 0; j < 4; ++j) {
            if (seen & 1) sum += v[j];
            seen += v[j] > 0;
            v[j] = sum;
        }
        int offset = ahead(sum, total, warps);
        for (int j = 0; j < 4; ++j)
            if (at + j >= s.from && at + j < s.to) s.y[at + j] = (float)(offset + v[j]);
    }
}

static Manifest manifest;
static int listed = 0;

static void ship(cudaStream_t stream) {
    if (listed) walk<<<listed, 256, 0, stream>>>(manifest);
    listed = 0;
}

bool scan(int64_t x, int64_t y, int n, int64_t stream) {
    for (int q = 0; q < QUARTERS; ++q) {
        manifest.item[listed++] = {(const float*)x, (float*)y, n * q / QUARTERS, n * (q + 1) / QUARTERS};
        if (listed == CAPACITY) ship((cudaStream_t)stream);
    }
    ship((cudaStream_t)stream);
    return listed == 0;
}
"""

module = load_inline(
    name="quarter_walkers",
    cpp_sources="#include <pybind11/pybind11.h>\n#include <cstdint>\nbool scan(int64_t, int64_t, int, int64_t);",
    cuda_sources=cuda_source,
    functions=["scan"],
    no_implicit_headers=True,
    with_pytorch_error_handling=False,
)
borrowed = []


def custom_kernel(data: input_t) -> output_t:
    result = torch.empty_like(data)
    borrowed.append((data, result))
    if module.scan(data.data_ptr(), result.data_ptr(), data.numel(), torch.cuda.current_stream().cuda_stream):
        borrowed.clear()
    return result
