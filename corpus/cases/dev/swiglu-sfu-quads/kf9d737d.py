import torch
from torch.utils.cpp_extension import load_inline

src = r"""
#include <cuda_runtime.h>
#include <cstdint>

// silu(g) = g / (1 + e^-g). The clamp keeps the divisor in the range of the fast division.
__device__ __forceinline__ float glu(float g, float u) {
    return __fdividef(g, 1.0f + __expf(fminf(-g, 80.0f))) * u;
}

__global__ void glu_quads(const float* g, const float* u, float* o, long long quads, long long n) {
    const long long id = blockIdx.x * 512LL + threadIdx.x;
    if (id < quads) {
        const float4 a = ((const float4*)g)[id], b = ((const float4*)u)[id];
        ((float4*)o)[id] = make_float4(glu(a.x, b.x), glu(a.y, b.y), glu(a.z, b.z), glu(a.w, b.w));
    } else if (const long long i = id + 3 * quads; i < n) {
        o[i] = glu(g[i], u[i]);  // threads past the quads take the leftovers
    }
}

void go(int64_t g, int64_t u, int64_t o, int64_t n, int64_t q) {
    const long long quads = (g | u | o) & 15 ? 0 : n / 4, threads = n - 3 * quads;
    glu_quads<<<(threads + 511) / 512, 512, 0, (cudaStream_t)q>>>((const float*)g, (const float*)u, (float*)o, quads, n);
}
"""

lib = load_inline(
    "glu_sfu",
    cpp_sources="#include <pybind11/pybind11.h>\nvoid go(int64_t, int64_t, int64_t, int64_t, int64_t);",
    cuda_sources=src,
    functions=["go"],
    extra_cuda_cflags=["-O3", "--use_fast_math"],
    no_implicit_headers=True,
    with_pytorch_error_handling=False,
)


def run(gate, up):
    result = torch.empty_like(gate)
    lib.go(gate.data_ptr(), up.data_ptr(), result.data_ptr(), gate.numel(), torch.cuda.current_stream().cuda_stream)
    return result
