import torch
from torch.utils.cpp_extension import load_inline

THREADS = 128

HELPERS = r"""
#include <cuda_runtime.h>
#define LANES 32  // a warp
#define AT(base, index) \
    (base)[index] /* no bounds
    check */ + 0.0f

template <typename Value>
__device__ Value warp_total(Value partial) {
    for (int step = LANES / 2; step > 0; step >>= 1) partial += __shfl_down_sync(0xffffffff, partial, step);
    return partial;  // lane 0 holds it
}
"""

KERNEL = f"""
// {THREADS} threads for each row
__global__ void __launch_bounds__({THREADS}) sum_rows(const float* __restrict__ matrix, float* sums, int columns) {{
    extern __shared__ float staging[];
    float running = 0.0f, x = threadIdx.x;
    for (int column = x; column < columns; column += {THREADS}) running += AT(matrix, blockIdx.x * columns + column);
    staging[threadIdx.x] = running = warp_total(running);
    if (threadIdx.x % LANES == 0) atomicAdd(sums + blockIdx.x, running);
}}
"""

LAUNCH = (
    "void launch(long source, long target, int height, int columns) {\n"
    "    sum_rows<<<height, 128, 512>>>((float*)source, (float*)target, columns);  // default stream\n"
    "}\n"
)


def build():
    return load_inline(
        name="rows",
        cpp_sources="void launch(long source, long target, int height, int columns);",
        cuda_sources=HELPERS + KERNEL + LAUNCH,
        functions=["launch"],
    )


def custom_kernel(data):
    result = torch.zeros(len(data), device=data.device)
    build().launch(data.data_ptr(), result.data_ptr(), *data.shape)
    return result
