import torch
from task import input_t, output_t
from torch.utils.cpp_extension import load_inline

MATH = r"""
#include <cuda_runtime.h>
#include <cfloat>
#include <cstdint>

#define COUNT(xs) ((int)(sizeof(xs) / sizeof(xs[0])))
#define INLINE __device__ __forceinline__

typedef float Series[7];

INLINE float horner(const Series terms, float at) {
    float value = terms[COUNT(terms) - 1];
#pragma unroll
    for (int i = COUNT(terms) - 2; i >= 0; --i) value = fmaf(value, at, terms[i]);
    return value;
}

// e^x for x <= 0 on the FMA pipe, which leaves the special-function unit out of the loop.
INLINE float decay(float x) {
    const Series two_to_the = {1.0f,           6.93147181e-1f, 2.40226507e-1f, 5.55041087e-2f,
                               9.61812911e-3f, 1.33335581e-3f, 1.54035304e-4f};
    const float magic = 12582912.0f;
    const float t = fmaxf(x * 1.44269504f, -120.0f);
    const float rounded = __fadd_rn(t, magic);
    const float fraction = t - __fsub_rn(rounded, magic);
    return __uint_as_float(__float_as_uint(horner(two_to_the, fraction)) + (__float_as_uint(rounded) << 23));
}

struct Larger { INLINE float operator()(float a, float b) const { return fmaxf(a, b); } };
struct Plus { INLINE float operator()(float a, float b) const { return a + b; } };

template <int WARPS, class Op>
INLINE float across_row(float value, float* slots, Op op) {
#pragma unroll
    for (int d = 1; d < 32; d *= 2) value = op(value, __shfl_xor_sync(0xffffffffu, value, d));
    if (WARPS == 1) return value;
    if ((threadIdx.x & 31) == 0) slots[threadIdx.x >> 5] = value;
    __syncthreads();
    value = slots[0];
#pragma unroll
    for (int w = 1; w < WARPS; ++w) value = op(value, slots[w]);
    return value;
}
"""

KERNELS = r"""
template <int WARPS, int EACH>
__global__ void __launch_bounds__(32 * WARPS) resident_rows(const float* __restrict__ x, float* __restrict__ y, int cols) {
    __shared__ float tops[WARPS], sums[WARPS];
    x += (size_t)blockIdx.x * cols;
    y += (size_t)blockIdx.x * cols;

    float mine[EACH];
    float top = -FLT_MAX;
#pragma unroll
    for (int i = 0; i < EACH; ++i) {
        const int c = threadIdx.x + i * 32 * WARPS;
        mine[i] = c < cols ? __ldcs(x + c) : -1e30f;
        top = fmaxf(top, mine[i]);
    }
    top = across_row<WARPS>(top, tops, Larger());

    float sum = 0.0f;
#pragma unroll
    for (int i = 0; i < EACH; ++i) {
        mine[i] = decay(mine[i] - top);
        sum += mine[i];
    }
    const float share = __frcp_rn(across_row<WARPS>(sum, sums, Plus()));

#pragma unroll
    for (int i = 0; i < EACH; ++i) {
        const int c = threadIdx.x + i * 32 * WARPS;
        if (c < cols) __stcs(y + c, mine[i] * share);
    }
}

template <int WARPS, int EACH>
static bool attempt(const float* x, float* y, int rows, int cols, cudaStream_t stream) {
    if (cols > 32 * WARPS * EACH) return false;
    resident_rows<WARPS, EACH><<<rows, 32 * WARPS, 0, stream>>>(x, y, cols);
    return true;
}

const char* softmax_rows(int64_t input, int64_t output, int rows, int cols, int64_t handle) {
    const float* x = reinterpret_cast<const float*>(input);
    float* y = reinterpret_cast<float*>(output);
    cudaStream_t stream = reinterpret_cast<cudaStream_t>(handle);
    const bool taken = attempt<1, 4>(x, y, rows, cols, stream)
                    || attempt<4, 8>(x, y, rows, cols, stream)
                    || attempt<8, 16>(x, y, rows, cols, stream)
                    || attempt<16, 16>(x, y, rows, cols, stream);
    if (!taken) return "rows wider than 8192 are not supported";
    const cudaError_t status = cudaGetLastError();
    return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}
"""

BINDING = """
#include <pybind11/pybind11.h>
const char* softmax_rows(int64_t input, int64_t output, int rows, int cols, int64_t handle);
"""

module = load_inline(
    "softmax_fma_pipe",
    cpp_sources=BINDING,
    cuda_sources=MATH + KERNELS,
    functions=["softmax_rows"],
    extra_cuda_cflags=["-O3"],
    no_implicit_headers=True,
    with_pytorch_error_handling=False,
)


def custom_kernel(data: input_t) -> output_t:
    if data.dtype != torch.float32 or data.dim() != 2:
        raise TypeError("expected a float32 matrix")
    result = torch.empty_like(data)
    complaint = module.softmax_rows(
        data.data_ptr(),
        result.data_ptr(),
        *data.shape,
        torch.cuda.current_stream().cuda_stream,
    )
    if complaint is not None:
        raise RuntimeError(complaint)
    return result
