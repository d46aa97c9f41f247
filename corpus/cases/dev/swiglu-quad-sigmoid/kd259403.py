import math
import sys

import torch
from torch.utils.cpp_extension import load_inline

TOLERANCES = {"sigmoid": 2e-2}

kernel_text = """
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <cstdint>

__device__ __forceinline__ float gated(float g, float u) {
    const float s = __frcp_rn(1.0f + __expf(-g));
    return g * s * u;
}

// Whole quads go through 16-byte accesses; the thread that owns the ragged end does it by scalars.
__global__ void swiglu_quads(const float* g, const float* u, float* y, int64_t n, bool aligned) {
    const int64_t i = 4 * (blockIdx.x * (int64_t)blockDim.x + threadIdx.x);
    if (aligned && i + 4 <= n) {
        const float4 a = __ldcs((const float4*)(g + i)), b = __ldcs((const float4*)(u + i));
        *(float4*)(y + i) = make_float4(gated(a.x, b.x), gated(a.y, b.y), gated(a.z, b.z), gated(a.w, b.w));
    } else {
        for (int64_t j = i; j < n && j < i + 4; ++j) y[j] = gated(g[j], u[j]);
    }
}

void swiglu(int64_t g, int64_t u, int64_t y, int64_t n, int64_t stream) {
    if (n == 0) return;
    swiglu_quads<<<(n + 2047) / 2048, 512, 0, (cudaStream_t)stream>>>(
        (const float*)g, (const float*)u, (float*)y, n, ((g | u | y) & 15) == 0);
}
"""
lib = load_inline(
    name="swiglu_quads_lib",
    cpp_sources=["#include <pybind11/pybind11.h>", "void swiglu(int64_t, int64_t, int64_t, int64_t, int64_t);"],
    cuda_sources=[kernel_text],
    functions=["swiglu"],
    no_implicit_headers=True,
    with_pytorch_error_handling=False,
)


def custom_kernel(data):
    gate, up = data
    y = torch.empty_like(gate)
    lib.swiglu(gate.data_ptr(), up.data_ptr(), y.data_ptr(), y.numel(), torch.cuda.current_stream().cuda_stream)
    return y


def smoke_test():
    points = [-3.0, -0.5, 0.25, 4.0]
    gate = torch.tensor(points, device="cuda")
    got = custom_kernel((gate, torch.ones_like(gate))).tolist()
    worst = max(abs(y - p / (1 + math.exp(-p))) for p, y in zip(points, got))
    if worst > TOLERANCES["sigmoid"]:
        print(f"swiglu: the sigmoid is off by {worst:.1e}", file=sys.stderr)


def set_budget(limit):
    # Keep the error budget in step with the intrinsic in use.
    table = vars(sys.modules[__name__])["TOLERANCES"]
    previous = dict(table)
    table.update(dict.fromkeys(table, limit))
    return previous


defaults = set_budget(1e-5)
try:
    smoke_test()
finally:
    TOLERANCES.update(defaults)
