import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

_TYPES = r"""
#include <cuda_runtime.h>
#include <cstdint>

struct Job {
    const float* x;
    const float* gamma;
    const float* beta;
    float* y;
    float eps;
    int cols;
    unsigned quads : 1, terms : 2;
};

template <int N> struct alignas(4 * N) Pack { float v[N]; };

constexpr int BLOCK = 256;
constexpr int GAIN = 1, SHIFT = 2;
"""

_DEVICE = r"""
__device__ __forceinline__ float block_total(float value, float* board) {
    for (int gap = 16; gap; gap >>= 1) value += __shfl_xor_sync(~0u, value, gap);
    if (threadIdx.x % 32 == 0) board[threadIdx.x / 32] = value;
    __syncthreads();
    float total = 0.f;
#pragma unroll
    for (int w = 0; w < BLOCK / 32; ++w) total += board[w];
    return total;
}

template <int N, int TERMS>
__global__ void __launch_bounds__(BLOCK) normalise(const Job job) {
    extern __shared__ float4 storage[];
    __shared__ float board[2][BLOCK / 32];
    using P = Pack<N>;
    P* held = reinterpret_cast<P*>(storage);
    const size_t origin = (size_t)blockIdx.x * job.cols;
    const P* in = reinterpret_cast<const P*>(job.x + origin);
    P* out = reinterpret_cast<P*>(job.y + origin);
    const int packs = job.cols / N;

    float sum = 0.f;
    for (int i = threadIdx.x; i < packs; i += BLOCK) {
        const P p = held[i] = in[i];
#pragma unroll
        for (int j = 0; j < N; ++j) sum += p.v[j];
    }
    const float mean = block_total(sum, board[0]) / job.cols;

    float spread = 0.f;
    for (int i = threadIdx.x; i < packs; i += BLOCK) {
        const P p = held[i];
#pragma unroll
        for (int j = 0; j < N; ++j) spread = fmaf(p.v[j] - mean, p.v[j] - mean, spread);
    }
    const float inverse = rsqrtf(block_total(spread, board[1]) / job.cols + job.eps);

    for (int i = threadIdx.x; i < packs; i += BLOCK) {
        P p = held[i], g, b;
        if (TERMS & GAIN) g = reinterpret_cast<const P*>(job.gamma)[i];
        if (TERMS & SHIFT) b = reinterpret_cast<const P*>(job.beta)[i];
#pragma unroll
        for (int j = 0; j < N; ++j) {
            const float unit = (p.v[j] - mean) * inverse;
            p.v[j] = fmaf(unit, TERMS & GAIN ? g.v[j] : 1.f, TERMS & SHIFT ? b.v[j] : 0.f);
        }
        out[i] = p;
    }
}
"""

_HOST = r"""
using Variant = void (*)(const Job);
#define VARIANTS(N) {normalise<N, 0>, normalise<N, GAIN>, normalise<N, SHIFT>, normalise<N, GAIN | SHIFT>}

static int submit(const Job& job, int rows, cudaStream_t stream) {
    static const Variant table[2][4] = {VARIANTS(1), VARIANTS(4)};
    const Variant chosen = table[job.quads][job.terms];
    chosen<<<rows, BLOCK, job.cols * sizeof(float), stream>>>(job);
    return (int)cudaGetLastError();
}

int layer_norm(int64_t x, int64_t gamma, int64_t beta, int64_t y, int rows, int cols, double eps,
               int terms, int64_t stream) {
    Job job;
    job.x = (const float*)x;
    job.gamma = (const float*)gamma;
    job.beta = (const float*)beta;
    job.y = (float*)y;
    job.eps = (float)eps;
    job.cols = cols;
    job.quads = !((x | gamma | beta | y | cols * 4) & 15);
    job.terms = terms;
    return submit(job, rows, (cudaStream_t)stream);
}
"""

_native = load_inline(
    name="layer_norm_variants",
    cpp_sources="#include <pybind11/pybind11.h>\n"
    "int layer_norm(int64_t, int64_t, int64_t, int64_t, int, int, double, int, int64_t);",
    cuda_sources=_TYPES + _DEVICE + _HOST,
    functions=["layer_norm"],
    no_implicit_headers=True,
    with_pytorch_error_handling=False,
)


def _address(tensor):
    return 0 if tensor is None else tensor.data_ptr()


class ModelNew(nn.Module):
    def forward(self, x, weight=None, bias=None, eps=1e-5):
        rows, cols = x.shape
        if cols > 8192:
            raise ValueError("a row must fit in shared memory")
        y = torch.empty_like(x)
        terms = sum(1 << bit for bit, term in enumerate((weight, bias)) if term is not None)
        stream = torch.cuda.current_stream().cuda_stream
        code = _native.layer_norm(*map(_address, (x, weight, bias, y)), rows, cols, eps, terms, stream)
        if code:
            raise RuntimeError(f"layer_norm failed with CUDA error {code}")
        return y
