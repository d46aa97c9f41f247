import torch
from torch.utils.cpp_extension import load_inline

NVCC = ["-O3", "--use_fast_math"]

lse = load_inline(
    name="team_lse",
    cpp_sources="#include <pybind11/pybind11.h>\nvoid reduce(int64_t, int64_t, int, int, int64_t);",
    cuda_sources=r"""
#include <cuda_runtime.h>
#include <cstdint>

#define TEAM 16
#define GULP 8
#define FLOOR (-1e30f)

struct Scaled { float top, sum; };  /* stands for sum * exp(top) */

__device__ Scaled join(Scaled p, Scaled q)
{
    float top = fmaxf(p.top, q.top);
    return {top, p.sum * expf(p.top - top) + q.sum * expf(q.top - top)};
}

__global__ void team_lse(const float *x, float *y, int rows, int cols)
{
    int row = (blockIdx.x * blockDim.x + threadIdx.x) / TEAM;
    int seat = threadIdx.x % TEAM;
    /* a spare team repeats the last row, so that the shuffles see whole warps */
    x += (size_t)min(row, rows - 1) * cols;

    Scaled all = {FLOOR, 0.f};
    for (int c = seat; c < cols; c += TEAM * GULP) {
        float v[GULP];
        Scaled part = {FLOOR, 0.f};
#pragma unroll
        for (int g = 0; g < GULP; g++) {
            v[g] = c + g * TEAM < cols ? x[c + g * TEAM] : FLOOR;
            part.top = fmaxf(part.top, v[g]);
        }
#pragma unroll
        for (int g = 0; g < GULP; g++)
            part.sum += expf(v[g] - part.top);
        all = join(all, part);
    }
    for (int gap = TEAM / 2; gap; gap /= 2)
        all = join(all, {__shfl_xor_sync(~0u, all.top, gap), __shfl_xor_sync(~0u, all.sum, gap)});
    if (seat == 0 && row < rows)
        y[row] = all.top + logf(all.sum);
}

void reduce(int64_t x, int64_t y, int rows, int cols, int64_t stream)
{
    team_lse<<<(rows + 3) / 4, 4 * TEAM, 0, (cudaStream_t)stream>>>((const float *)x, (float *)y, rows, cols);
}
""",
    functions=["reduce"],
    extra_cuda_cflags=NVCC,
    no_implicit_headers=True,
    with_pytorch_error_handling=False,
)


def custom_kernel(data):
    y = data.new_empty(data.shape[0])
    lse.reduce(data.data_ptr(), y.data_ptr(), *data.shape, torch.cuda.current_stream().cuda_stream)
    return y
