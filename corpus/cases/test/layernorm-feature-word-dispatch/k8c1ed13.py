import enum

import torch
from torch.utils.cpp_extension import load_inline

NORM_CU = r"""
#include <cuda_runtime.h>
#include <cstdint>

enum Feature : unsigned { kVector = 1, kScale = 2, kShift = 4 };

#define AFFINE kScale | kShift
#define LACKS(word, wanted) ((~(word) & wanted) != 0)

struct Moments {
    float count, mean, spread;
};

// Chan's pairwise update; an empty side leaves the other as it is.
__device__ __forceinline__ Moments join(Moments a, Moments b) {
    const float count = a.count + b.count;
    const float part = count > 0.f ? b.count / count : 0.f;
    const float gap = b.mean - a.mean;
    return {count, fmaf(gap, part, a.mean), a.spread + b.spread + gap * gap * a.count * part};
}

__device__ __forceinline__ Moments across_block(Moments m) {
    __shared__ Moments posted[8];
#pragma unroll
    for (int delta = 16; delta > 0; delta >>= 1) {
        const Moments peer{__shfl_down_sync(0xffffffff, m.count, delta), __shfl_down_sync(0xffffffff, m.mean, delta),
                           __shfl_down_sync(0xffffffff, m.spread, delta)};
        m = join(m, peer);
    }
    if (threadIdx.x % 32 == 0) posted[threadIdx.x / 32] = m;
    __syncthreads();
    m = posted[0];
    for (int w = 1; w < blockDim.x / 32; ++w) m = join(m, posted[w]);
    return m;
}

template <int N>
struct alignas(sizeof(float) * N) Run {
    float at[N];
};

template <unsigned WORD>
__global__ void __launch_bounds__(256)
normalise(const float* __restrict__ x, const float* __restrict__ weight, const float* __restrict__ bias,
          float* __restrict__ y, int cols, float eps) {
    constexpr int N = WORD & kVector ? 4 : 1;
    extern __shared__ float4 arena[];
    Run<N>* kept = reinterpret_cast<Run<N>*>(arena);
    const size_t start = size_t(blockIdx.x) * cols;
    const int runs = cols / N;

    Moments mine{0.f, 0.f, 0.f};
    for (int i = threadIdx.x; i < runs; i += blockDim.x) {
        const Run<N> r = reinterpret_cast<const Run<N>*>(x + start)[i];
        kept[i] = r;
        Moments local{float(N), 0.f, 0.f};
#pragma unroll
        for (int j = 0; j < N; ++j) local.mean += r.at[j] * (1.f / N);
#pragma unroll
        for (int j = 0; j < N; ++j) local.spread += (r.at[j] - local.mean) * (r.at[j] - local.mean);
        mine = join(mine, local);
    }
    const Moments row = across_block(mine);
    const float inverse = rsqrtf(row.spread / cols + eps);

    for (int i = threadIdx.x; i < runs; i += blockDim.x) {
        Run<N> r = kept[i];
#pragma unroll
        for (int j = 0; j < N; ++j) r.at[j] = (r.at[j] - row.mean) * inverse;
        if constexpr (!LACKS(WORD, AFFINE)) {
            const Run<N> w = reinterpret_cast<const Run<N>*>(weight)[i];
            const Run<N> b = reinterpret_cast<const Run<N>*>(bias)[i];
#pragma unroll
            for (int j = 0; j < N; ++j) r.at[j] = fmaf(r.at[j], w.at[j], b.at[j]);
        }
        reinterpret_cast<Run<N>*>(y + start)[i] = r;
    }
}

#define VARIANT(word)                                                                           \
    case (word):                                                                                \
        normalise<(word)><<<rows, threads, cols * sizeof(float), (cudaStream_t)stream>>>(       \
            (const float*)x, (const float*)weight, (const float*)bias, (float*)y, cols, eps);   \
        return cudaGetLastError();

int layer_norm(unsigned features, int64_t x, int64_t weight, int64_t bias, int64_t y,
               int rows, int cols, float eps, int64_t stream) {
    const int threads = cols <= 256 ? 64 : cols <= 2048 ? 128 : 256;
    switch (features) {
        VARIANT(0)
        VARIANT(kVector)
        VARIANT(AFFINE)
        VARIANT(AFFINE | kVector)
    }
    return cudaErrorNotSupported;
}
"""

norm = load_inline(
    name="feature_word_layer_norm",
    cpp_sources="""
        #include <pybind11/pybind11.h>
        int layer_norm(unsigned, int64_t, int64_t, int64_t, int64_t, int, int, float, int64_t);
    """,
    cuda_sources=NORM_CU,
    functions=["layer_norm"],
    no_implicit_headers=True,
    with_pytorch_error_handling=False,
)


class Feature(enum.IntFlag):
    VECTOR = 1
    SCALE = 2
    SHIFT = 4


def run(x, weight, bias, eps):
    x, weight, bias = (t if t is None else t.contiguous() for t in (x, weight, bias))
    rows, cols = x.shape
    if not 1 <= cols <= 8192:
        raise ValueError("rows must hold 1 to 8192 values")
    y = torch.empty_like(x)
    addresses = [0 if t is None else t.data_ptr() for t in (x, weight, bias, y)]
    present = {
        Feature.VECTOR: cols % 4 == 0 and not any(address % 16 for address in addresses),
        Feature.SCALE: weight is not None,
        Feature.SHIFT: bias is not None,
    }
    features = int(sum(flag for flag, on in present.items() if on))
    if rows:
        error = norm.layer_norm(features, *addresses, rows, cols, eps, torch.cuda.current_stream().cuda_stream)
        if error:
            raise RuntimeError(f"layer_norm: CUDA error {error}")
    return y
