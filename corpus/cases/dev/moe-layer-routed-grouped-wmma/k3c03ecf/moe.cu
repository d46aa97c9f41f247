#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAException.h>

#include "tile_gemm.cuh"

using tile::bf16;
constexpr int EXPERTS = 8;

// A "pair" is 2 * token + choice. Block e lists the pairs of expert e.
__global__ void route(const int* __restrict__ experts, int* __restrict__ lists, int* __restrict__ counts, int pairs) {
    __shared__ int cursor;
    if (threadIdx.x == 0) cursor = 0;
    __syncthreads();
    for (int p = threadIdx.x; p < pairs; p += blockDim.x)
        if (experts[p] == (int)blockIdx.x) lists[blockIdx.x * pairs + atomicAdd(&cursor, 1)] = p;
    __syncthreads();
    if (threadIdx.x == 0) counts[blockIdx.x] = cursor;
}

__device__ __forceinline__ float rounded(float v) { return __bfloat162float(__float2bfloat16(v)); }

// Rounds where the reference does
__device__ __forceinline__ float gated(float gate, float up) {
    gate = rounded(gate);
    return rounded(__fdividef(gate, 1.0f + __expf(-gate))) * rounded(up);
}

// GATED: rows of `in` are tokens, and the tile's columns are 64 gate and the matching 64 up outputs.
// Otherwise rows of `in` are pairs. Rows of `out` are always pairs.
template <bool GATED>
__global__ void __launch_bounds__(tile::THREADS, 2)
expert_gemm(const bf16* __restrict__ in, const bf16* __restrict__ weight, bf16* __restrict__ out,
            const int* __restrict__ lists, const int* __restrict__ counts, int pairs, int N, int K) {
    extern __shared__ __align__(128) unsigned char raw[];
    constexpr int COLS = GATED ? 64 : 128;

    // Find the expert that owns this row tile
    int expert = 0, first = blockIdx.y * tile::SIDE, count = 0;
    for (; expert < EXPERTS; ++expert) {
        count = counts[expert];
        if (first < count) break;
        first -= (count + tile::SIDE - 1) / tile::SIDE * tile::SIDE;
    }
    if (expert == EXPERTS) return;
    const int* list = lists + expert * pairs + first;
    const int rows = min(count - first, (int)tile::SIDE);
    const int n0 = blockIdx.x * COLS;
    weight += (size_t)expert * (GATED ? 2 : 1) * N * K;

    const bf16* a[4];
    const bf16* b[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const int r = threadIdx.x / 8 + 32 * i;
        const int pair = list[min(r, rows - 1)];
        a[i] = in + (size_t)(GATED ? pair / 2 : pair) * K;
        b[i] = weight + (size_t)(r / COLS * N + n0 + r % COLS) * K;
    }
    tile::multiply(a, b, K, reinterpret_cast<bf16*>(raw));

    const float* result = reinterpret_cast<const float*>(raw);
    for (int i = threadIdx.x; i < rows * (COLS / 4); i += tile::THREADS) {
        const int r = i / (COLS / 4), c = i % (COLS / 4) * 4;
        float4 v = *reinterpret_cast<const float4*>(result + r * tile::OUT_PITCH + c);
        if (GATED) {
            const float4 u = *reinterpret_cast<const float4*>(result + r * tile::OUT_PITCH + 64 + c);
            v = make_float4(gated(v.x, u.x), gated(v.y, u.y), gated(v.z, u.z), gated(v.w, u.w));
        }
        __nv_bfloat162 lo = __floats2bfloat162_rn(v.x, v.y), hi = __floats2bfloat162_rn(v.z, v.w);
        *reinterpret_cast<uint2*>(out + (size_t)list[r] * N + n0 + c) =
            make_uint2(*reinterpret_cast<unsigned*>(&lo), *reinterpret_cast<unsigned*>(&hi));
    }
}

__global__ void combine(const __nv_bfloat162* __restrict__ y, const float2* __restrict__ weights,
                        __nv_bfloat162* __restrict__ out, int width2) {
    const size_t token = blockIdx.x;
    const float2 w = weights[token];
    for (int c = threadIdx.x; c < width2; c += blockDim.x) {
        const float2 p = __bfloat1622float2(y[2 * token * width2 + c]);
        const float2 q = __bfloat1622float2(y[(2 * token + 1) * width2 + c]);
        out[token * width2 + c] = __floats2bfloat162_rn(w.x * p.x + w.y * q.x, w.x * p.y + w.y * q.y);
    }
}

template <bool GATED>
static torch::Tensor launch_gemm(const torch::Tensor& in, const torch::Tensor& weight, const int* lists, const int* counts, int pairs) {
    const int N = weight.size(1) / (GATED ? 2 : 1), K = weight.size(2);
    TORCH_CHECK(N % 128 == 0 && K % 64 == 0, "layer sizes must be multiples of 128");
    auto out = torch::empty({pairs, N}, in.options());
    C10_CUDA_CHECK(cudaFuncSetAttribute(expert_gemm<GATED>, cudaFuncAttributeMaxDynamicSharedMemorySize, tile::SMEM_BYTES));
    // Each expert can add one partly filled tile
    const dim3 grid(N / (GATED ? 64 : 128), pairs / tile::SIDE + EXPERTS);
    expert_gemm<GATED><<<grid, tile::THREADS, tile::SMEM_BYTES, at::cuda::getCurrentCUDAStream()>>>(
        (const bf16*)in.data_ptr(), (const bf16*)weight.data_ptr(), (bf16*)out.data_ptr(), lists, counts, pairs, N, K);
    return out;
}

torch::Tensor run(torch::Tensor x, torch::Tensor experts, torch::Tensor weights, torch::Tensor gate_up, torch::Tensor down) {
    TORCH_CHECK(x.is_cuda() && x.scalar_type() == at::kBFloat16, "x must be CUDA bfloat16");
    const int tokens = x.size(0), pairs = 2 * tokens;
    auto stream = at::cuda::getCurrentCUDAStream();

    auto routing = torch::empty({EXPERTS * (pairs + 1)}, experts.options());
    int* counts = routing.data_ptr<int>();
    int* lists = counts + EXPERTS;
    route<<<EXPERTS, 1024, 0, stream>>>(experts.data_ptr<int>(), lists, counts, pairs);

    auto act = launch_gemm<true>(x, gate_up, lists, counts, pairs);
    auto y = launch_gemm<false>(act, down, lists, counts, pairs);

    auto out = torch::empty_like(x);
    combine<<<tokens, 128, 0, stream>>>((const __nv_bfloat162*)y.data_ptr(), (const float2*)weights.data_ptr<float>(),
                                        (__nv_bfloat162*)out.data_ptr(), (int)x.size(1) / 2);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("run", &run); }
