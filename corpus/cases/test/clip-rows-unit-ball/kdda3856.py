# Row clipping as projection onto a ball. The row is copied out while its norm is being measured,
# and only rows that turn out to lie outside are visited again.
import torch
from task import input_t, output_t
from torch.utils.cpp_extension import load_inline

_CUDA = r"""
#include <cuda_runtime.h>
#include <cstdint>

struct Ball {
    double radius = 1.0;
    double per_radius = 1.0 / radius;

    __device__ bool holds(double norm) const { return norm * per_radius <= 1.0; }
    __device__ double pull(double norm) const { return radius / norm; }
};

struct Job {
    const float* source = nullptr;
    float* target = nullptr;
    int cols = 0;
    Ball ball;
};

template <int N>
struct alignas(4 * N) Packet {
    float item[N];
};

// Squares are summed in double: those of very small entries would vanish in float.
template <int N>
__device__ __forceinline__ double energy_of(const Packet<N>& p) {
    double sum = 0.0;
#pragma unroll
    for (int i = 0; i < N; ++i) sum = fma(static_cast<double>(p.item[i]), static_cast<double>(p.item[i]), sum);
    return sum;
}

__device__ __forceinline__ double everyone(double mine) {
    __shared__ double board[32];
    for (int step = 1; step < 32; step *= 2) mine += __shfl_xor_sync(~0u, mine, step);
    if ((threadIdx.x & 31) == 0) board[threadIdx.x >> 5] = mine;
    __syncthreads();
    double all = 0.0;
    for (unsigned w = 0; w < blockDim.x >> 5; ++w) all += board[w];
    return all;
}

template <int N>
__global__ void project_rows(const Job job) {
    const size_t offset = static_cast<size_t>(blockIdx.x) * job.cols;
    const auto* in = reinterpret_cast<const Packet<N>*>(job.source + offset);
    auto* out = reinterpret_cast<Packet<N>*>(job.target + offset);
    const int packets = job.cols / N;

    double energy = 0.0;
#pragma unroll 2
    for (int at = threadIdx.x; at < packets; at += blockDim.x) {
        const Packet<N> p = in[at];
        out[at] = p;
        energy += energy_of(p);
    }
    const double norm = sqrt(everyone(energy));
    if (job.ball.holds(norm)) return;

    const double factor = job.ball.pull(norm);
    for (int at = threadIdx.x; at < packets; at += blockDim.x) {
        Packet<N> p = in[at];
#pragma unroll
        for (int i = 0; i < N; ++i) p.item[i] = static_cast<float>(p.item[i] * factor);
        out[at] = p;
    }
}

static int packet_width(const Job& job) {
    const uintptr_t bits = reinterpret_cast<uintptr_t>(job.source) | reinterpret_cast<uintptr_t>(job.target) |
                           job.cols * sizeof(float);
    return bits % 16 == 0 ? 4 : bits % 8 == 0 ? 2 : 1;
}

static int block_size(int packets) {
    int threads = 32;
    while (threads < 256 && threads * 2 < packets) threads *= 2;
    return threads;
}

int project(int64_t source, int64_t target, int rows, int cols, double max_norm, int64_t stream) {
    Job job{reinterpret_cast<const float*>(source), reinterpret_cast<float*>(target), cols};
    job.ball.radius = {max_norm};

    const int width = packet_width(job);
    const int threads = block_size(cols / width);
    const cudaStream_t on = reinterpret_cast<cudaStream_t>(stream);
    switch (width) {
        case 4: project_rows<4><<<rows, threads, 0, on>>>(job); break;
        case 2: project_rows<2><<<rows, threads, 0, on>>>(job); break;
        default: project_rows<1><<<rows, threads, 0, on>>>(job);
    }
    return static_cast<int>(cudaGetLastError());
}
"""

_CPP = """
#include <pybind11/pybind11.h>
int project(int64_t source, int64_t target, int rows, int cols, double max_norm, int64_t stream);
"""

_module = load_inline(
    name="ball_projection",
    cpp_sources=_CPP,
    cuda_sources=_CUDA,
    functions="project",
    no_implicit_headers=True,
    with_pytorch_error_handling=False,
)


def custom_kernel(data: input_t) -> output_t:
    x, max_norm = data
    if not max_norm > 0:
        raise ValueError(f"max_norm must be above 0, not {max_norm}")
    if x.dim() != 2 or x.dtype != torch.float32:
        raise TypeError("x must be a float32 matrix")
    x = x.contiguous()
    clipped = torch.empty_like(x)
    if x.numel() == 0:
        return clipped
    failure = _module.project(
        x.data_ptr(), clipped.data_ptr(), *x.shape, float(max_norm), torch.cuda.current_stream().cuda_stream
    )
    if failure:
        raise RuntimeError(f"project_rows: CUDA error {failure}")
    return clipped
