import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

# Custom CUDA kernels for LayerNorm, with single-pass Welford statistics
layer_norm_source = """
#include <ATen/ATen.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_runtime.h>

#define WARP_SIZE 32
#define THREADS 256
#define CHECK_INPUT(t)                                                  \\
    TORCH_CHECK(t.is_cuda(), #t " must be a CUDA tensor");              \\
    TORCH_CHECK(t.is_contiguous(), #t " must be contiguous");           \\
    TORCH_CHECK(t.scalar_type() == at::kFloat, #t " must be float32")

struct Welford {
    float count;
    float mean;
    float m2;
};

__device__ __forceinline__ void welford_push(Welford& s, float value) {
    s.count += 1.0f;
    const float delta = value - s.mean;
    s.mean += delta / s.count;
    s.m2 += delta * (value - s.mean);
}

__device__ __forceinline__ Welford welford_merge(const Welford& a, const Welford& b) {
    const float count = a.count + b.count;
    const float share = count > 0.0f ? b.count / count : 0.0f;
    const float delta = b.mean - a.mean;
    Welford merged;
    merged.count = count;
    merged.mean = a.mean + delta * share;
    merged.m2 = a.m2 + b.m2 + delta * delta * a.count * share;
    return merged;
}

__device__ __forceinline__ Welford warp_reduce(Welford s) {
    #pragma unroll
    for (int offset = WARP_SIZE / 2; offset > 0; offset /= 2) {
        Welford other;
        other.count = __shfl_down_sync(0xffffffff, s.count, offset);
        other.mean = __shfl_down_sync(0xffffffff, s.mean, offset);
        other.m2 = __shfl_down_sync(0xffffffff, s.m2, offset);
        s = welford_merge(s, other);
    }
    return s;
}

// Returns (mean, 1 / deviation) to every thread of the block
__device__ float2 block_statistics(Welford s, float eps) {
    __shared__ Welford partial[THREADS / WARP_SIZE];
    __shared__ float2 result;
    s = warp_reduce(s);
    if (threadIdx.x % WARP_SIZE == 0) {
        partial[threadIdx.x / WARP_SIZE] = s;
    }
    __syncthreads();
    if (threadIdx.x == 0) {
        for (int w = 1; w < THREADS / WARP_SIZE; ++w) {
            s = welford_merge(s, partial[w]);
        }
        result = make_float2(s.mean, rsqrtf(s.m2 / s.count + eps));
    }
    __syncthreads();
    return result;
}

// Statistics only, for callers that fold the normalization into a later operator
__global__ void row_statistics_kernel(const float* __restrict__ x, float2* __restrict__ stats,
                                      int cols, float eps) {
    const float* row = x + (size_t)blockIdx.x * cols;
    Welford s = {0.0f, 0.0f, 0.0f};
    for (int i = threadIdx.x; i < cols; i += THREADS) {
        welford_push(s, row[i]);
    }
    const float2 st = block_statistics(s, eps);
    if (threadIdx.x == 0) {
        stats[blockIdx.x] = st;
    }
}

// General kernel: one block per row
__global__ void layer_norm_scalar_kernel(const float* __restrict__ x, const float* __restrict__ gamma,
                                         const float* __restrict__ beta, float* __restrict__ y,
                                         int cols, float eps) {
    const float* row = x + (size_t)blockIdx.x * cols;
    float* out = y + (size_t)blockIdx.x * cols;
    Welford s = {0.0f, 0.0f, 0.0f};
    for (int i = threadIdx.x; i < cols; i += THREADS) {
        welford_push(s, row[i]);
    }
    const float2 st = block_statistics(s, eps);
    for (int i = threadIdx.x; i < cols; i += THREADS) {
        out[i] = (row[i] - st.x) * st.y * gamma[i] + beta[i];
    }
}

// Vectorized kernel: 128-bit loads and stores
__global__ void layer_norm_vec4_kernel(const float4* __restrict__ x, const float4* __restrict__ gamma,
                                       const float4* __restrict__ beta, float4* __restrict__ y,
                                       int vectors, float eps) {
    const float4* row = x + (size_t)blockIdx.x * vectors;
    float4* out = y + (size_t)blockIdx.x * vectors;
    Welford s = {0.0f, 0.0f, 0.0f};
    for (int i = threadIdx.x; i < vectors; i += THREADS) {
        const float4 v = row[i];
        welford_push(s, v.x);
        welford_push(s, v.y);
        welford_push(s, v.z);
        welford_push(s, v.w);
    }
    const float2 st = block_statistics(s, eps);
    for (int i = threadIdx.x; i < vectors; i += THREADS) {
        const float4 g = gamma[i];
        const float4 b = beta[i];
        float4 v = row[i];
        v.x = (v.x - st.x) * st.y * g.x + b.x;
        v.y = (v.y - st.x) * st.y * g.y + b.y;
        v.z = (v.z - st.x) * st.y * g.z + b.z;
        v.w = (v.w - st.x) * st.y * g.w + b.w;
        out[i] = v;
    }
}

static bool aligned16(const at::Tensor& t) {
    return reinterpret_cast<uintptr_t>(t.data_ptr()) % 16 == 0;
}

at::Tensor layer_norm_cuda(at::Tensor x, at::Tensor gamma, at::Tensor beta, double eps) {
    CHECK_INPUT(x);
    CHECK_INPUT(gamma);
    CHECK_INPUT(beta);
    TORCH_CHECK(x.dim() == 2, "x must be a matrix");
    const int rows = x.size(0);
    const int cols = x.size(1);
    TORCH_CHECK(gamma.numel() == cols && beta.numel() == cols, "gamma and beta must match the row");

    at::Tensor y;
    if (cols % 4 == 0 && aligned16(x) && aligned16(gamma) && aligned16(beta)) {
        y = at::empty_like(x);
        layer_norm_vec4_kernel<<<rows, THREADS, 0, c10::cuda::getCurrentCUDAStream()>>>(
            (const float4*)x.data_ptr(), (const float4*)gamma.data_ptr(), (const float4*)beta.data_ptr(),
            (float4*)y.data_ptr(), cols / 4, (float)eps);
    } else {
        y = at::empty_like(x);
        layer_norm_scalar_kernel<<<rows, THREADS, 0, c10::cuda::getCurrentCUDAStream()>>>(
            x.data_ptr<float>(), gamma.data_ptr<float>(), beta.data_ptr<float>(), y.data_ptr<float>(), cols, (float)eps);
    }
    const cudaError_t status = cudaGetLastError();
    TORCH_CHECK(status == cudaSuccess, cudaGetErrorString(status));
    return y;
}
"""

layer_norm_cpp_source = "at::Tensor layer_norm_cuda(at::Tensor x, at::Tensor gamma, at::Tensor beta, double eps);"

layer_norm_ext = load_inline(
    name="welford_layer_norm",
    cpp_sources=layer_norm_cpp_source,
    cuda_sources=layer_norm_source,
    functions=["layer_norm_cuda"],
    extra_cflags=["-O2"],
    extra_cuda_cflags=["-O3"],
    verbose=False,
)


class ModelNew(nn.Module):
    """
    LayerNorm over the last dimension using the custom CUDA operator.
    """

    def __init__(self):
        super().__init__()
        self.ext = layer_norm_ext

    def forward(self, x, weight, bias, eps):
        x = x.contiguous()
        return self.ext.layer_norm_cuda(x, weight.contiguous(), bias.contiguous(), eps)
