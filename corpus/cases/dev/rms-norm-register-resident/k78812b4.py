import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

HIDDEN, EPSILON = 2048, 1e-6

rms_source = f"""
#include <cuda_runtime.h>
#include <cstdint>
static constexpr int kHidden = {HIDDEN};
static constexpr float kEpsilon = {EPSILON}f;
""" + """
__device__ float block_total(float v) {
    __shared__ float lanes[8];
    for (int o = 16; o > 0; o /= 2) v += __shfl_down_sync(0xffffffff, v, o);
    if (threadIdx.x % 32 == 0) lanes[threadIdx.x / 32] = v;
    __syncthreads();
    return ((lanes[0] + lanes[1]) + (lanes[2] + lanes[3])) + ((lanes[4] + lanes[5]) + (lanes[6] + lanes[7]));
}

__device__ float sq(float4 v) { return v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w; }

__device__ float4 weigh(float4 v, float4 g, float r) {
    return make_float4(v.x * r * g.x, v.y * r * g.y, v.z * r * g.z, v.w * r * g.w);
}

// The whole row lives in registers: two float4 per thread, read once.
__global__ void rms_resident(const float4* x, const float4* g, float4* y) {
    const size_t i = (size_t)blockIdx.x * (kHidden / 4) + threadIdx.x;
    const float4 lo = x[i], hi = x[i + 256];
    const float r = rsqrtf(block_total(sq(lo) + sq(hi)) * (1.0f / kHidden) + kEpsilon);
    y[i] = weigh(lo, g[threadIdx.x], r);
    y[i + 256] = weigh(hi, g[threadIdx.x + 256], r);
}

__global__ void rms_looped(const float* x, const float* g, float* y, int n, float eps) {
    const size_t row = (size_t)blockIdx.x * n;
    float s = 0.0f;
    for (int j = threadIdx.x; j < n; j += 256) s += x[row + j] * x[row + j];
    const float r = rsqrtf(block_total(s) / n + eps);
    for (int j = threadIdx.x; j < n; j += 256) y[row + j] = x[row + j] * r * g[j];
}

void resident(int64_t x, int64_t g, int64_t y, int rows, int64_t s) {
    rms_resident<<<rows, 256, 0, (cudaStream_t)s>>>((const float4*)x, (const float4*)g, (float4*)y);
}

void looped(int64_t x, int64_t g, int64_t y, int rows, int n, float eps, int64_t s) {
    rms_looped<<<rows, 256, 0, (cudaStream_t)s>>>((const float*)x, (const float*)g, (float*)y, n, eps);
}
"""

rms_header = """#include <pybind11/pybind11.h>
void resident(int64_t x, int64_t g, int64_t y, int rows, int64_t s);
void looped(int64_t x, int64_t g, int64_t y, int rows, int n, float eps, int64_t s);
"""

rms = load_inline(name="rms_register_resident", cpp_sources=rms_header, cuda_sources=rms_source,
                  functions=["resident", "looped"], no_implicit_headers=True, with_pytorch_error_handling=False)


class ModelNew(nn.Module):
    def forward(self, x: torch.Tensor, weight: torch.Tensor, eps: float) -> torch.Tensor:
        rows, n = x.shape
        y = torch.empty_like(x)
        px, pg, py = x.data_ptr(), weight.data_ptr(), y.data_ptr()
        stream = torch.cuda.current_stream().cuda_stream
        if (n, eps) == (HIDDEN, EPSILON) and (px | pg | py) % 16 == 0:
            rms.resident(px, pg, py, rows, stream)
        else:
            rms.looped(px, pg, py, rows, n, eps, stream)
        return y
