import torch
from task import input_t, output_t
from torch.utils.cpp_extension import load_inline

device_code = r"""
#include <cuda_runtime.h>
#include <cstdint>

struct Repair { int row; float factor; };

// Most rows pass through untouched, so copy first and list the exceptions.
__global__ void carry_over(const float* x, float* y, int cols, float cap, int* pending, Repair* list) {
    __shared__ float part[4];
    const size_t base = (size_t)blockIdx.x * cols;
    float energy = 0.f;
    for (int c = threadIdx.x; c < cols; c += 128) {
        const float v = x[base + c];
        y[base + c] = v;
        energy = fmaf(v, v, energy);
    }
    for (int d = 16; d; d >>= 1) energy += __shfl_down_sync(~0u, energy, d);
    if (threadIdx.x % 32 == 0) part[threadIdx.x / 32] = energy;
    __syncthreads();
    if (threadIdx.x == 0) {
        const float norm = sqrtf(part[0] + part[1] + part[2] + part[3]);
        if (norm > cap) list[atomicAdd(pending, 1)] = Repair{(int)blockIdx.x, cap / norm};
    }
}

__global__ void repair(float* y, int cols, const int* pending, const Repair* list) {
    for (int job = blockIdx.x; job < *pending; job += gridDim.x) {
        float* row = y + (size_t)list[job].row * cols;
        const float factor = list[job].factor;
        for (int c = threadIdx.x; c < cols; c += blockDim.x) row[c] *= factor;
    }
}

void clip(int64_t x, int64_t y, int64_t scratch, int rows, int cols, float cap, int64_t handle) {
    cudaStream_t s = (cudaStream_t)handle;
    int* pending = (int*)scratch;
    Repair* list = (Repair*)(pending + 2);
    cudaMemsetAsync(pending, 0, sizeof(int), s);
    carry_over<<<rows, 128, 0, s>>>((const float*)x, (float*)y, cols, cap, pending, list);
    repair<<<rows < 264 ? rows : 264, 256, 0, s>>>((float*)y, cols, pending, list);
}
"""

clipper = load_inline(
    "copy_then_repair",
    cpp_sources="#include <pybind11/pybind11.h>\nvoid clip(int64_t, int64_t, int64_t, int, int, float, int64_t);",
    cuda_sources=device_code,
    functions=["clip"],
    no_implicit_headers=True,
    with_pytorch_error_handling=False,
)


def custom_kernel(data: input_t) -> output_t:
    x, max_norm = data
    rows, cols = x.shape
    y = torch.empty_like(x)
    scratch = torch.empty(2 * rows + 2, dtype=torch.int32, device=x.device)
    clipper.clip(x.data_ptr(), y.data_ptr(), scratch.data_ptr(), rows, cols, float(max_norm), torch.cuda.current_stream().cuda_stream)
    return y
