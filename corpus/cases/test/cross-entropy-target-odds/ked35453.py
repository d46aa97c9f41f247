from functools import partial

import torch
from torch.utils.cpp_extension import load_inline

KERNELS = r"""
#include <cuda_runtime.h>
#include <cstdint>
#include <stdexcept>

#define FULL 0xffffffffu
constexpr int64_t IGNORED = -100;

struct Running {
    float top = -3.0e38f, mass = 0.f;

    __device__ void merge(float other_top, float other_mass) {
        const float joint = fmaxf(top, other_top);
        mass = mass * expf(top - joint) + other_mass * expf(other_top - joint);
        top = joint;
    }
};

// A warp to a row. The target's own term is kept out of the mass, so a tiny loss keeps its digits.
__global__ void row_losses(const float* __restrict__ logits, const int64_t* __restrict__ targets,
                           float* __restrict__ losses, int rows, int classes) {
    const int row = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
    if (row >= rows) return;
    const int64_t target = targets[row];
    if (target == IGNORED) {
        if (lane == 0) losses[row] = -1.f;
        return;
    }
    const float* z = logits + static_cast<int64_t>(row) * classes;
    Running others;
    for (int base = lane; base < classes; base += 32 * 8) {
        float v[8], top = -3.0e38f, mass = 0.f;
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            const int c = base + 32 * i;
            v[i] = c < classes && c != target ? z[c] : -INFINITY;
            top = fmaxf(top, v[i]);
        }
#pragma unroll
        for (int i = 0; i < 8; ++i) mass += expf(v[i] - top);
        others.merge(top, mass);
    }
    for (int gap = 16; gap > 0; gap /= 2)
        others.merge(__shfl_xor_sync(FULL, others.top, gap), __shfl_xor_sync(FULL, others.mass, gap));
    if (lane == 0) {
        const double odds = others.mass * exp(static_cast<double>(others.top) - z[target]);
        losses[row] = static_cast<float>(log1p(odds));
    }
}

__global__ void average_counted(const float* __restrict__ losses, float* __restrict__ mean, int rows) {
    __shared__ double sums[256];
    __shared__ int counts[256];
    const int t = threadIdx.x;
    double sum = 0.0;
    int count = 0;
    for (int row = t; row < rows; row += 256) {
        const float loss = losses[row];
        if (!(loss < 0.f)) sum += loss, ++count;
    }
    sums[t] = sum, counts[t] = count;
    for (int half = 128; half > 0; half /= 2) {
        __syncthreads();
        if (t < half) sums[t] += sums[t + half], counts[t] += counts[t + half];
    }
    if (t == 0) *mean = static_cast<float>(sums[0] / counts[0]);
}

static void confirm() {
    const cudaError_t status = cudaGetLastError();
    if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

void score(int64_t stream, int64_t logits, int64_t targets, int64_t losses, int rows, int classes) {
    row_losses<<<(rows + 3) / 4, 128, 0, (cudaStream_t)stream>>>(
        (const float*)logits, (const int64_t*)targets, (float*)losses, rows, classes);
    confirm();
}

void average(int64_t stream, int64_t losses, int64_t mean, int rows) {
    average_counted<<<1, 256, 0, (cudaStream_t)stream>>>((const float*)losses, (float*)mean, rows);
    confirm();
}
"""

lib = load_inline(
    "replayed_cross_entropy",
    cpp_sources=[
        "#include <pybind11/pybind11.h>",
        "void score(int64_t, int64_t, int64_t, int64_t, int, int);",
        "void average(int64_t, int64_t, int64_t, int);",
    ],
    cuda_sources=KERNELS,
    functions=["score", "average"],
    no_implicit_headers=True,
    with_pytorch_error_handling=False,
)


def handle():
    return torch.cuda.current_stream().cuda_stream


class Recording:
    def __init__(self, logits, targets):
        self.rows, classes = logits.shape
        self.losses = logits.new_empty(self.rows)
        self.mean = logits.new_empty(())
        self.graph = torch.cuda.CUDAGraph()
        addresses = [t.data_ptr() for t in (logits, targets, self.losses)]

        # Warm up and capture away from the caller's stream, as the graph API asks.
        caller, studio = torch.cuda.current_stream(), torch.cuda.Stream()
        studio.wait_stream(caller)
        with torch.cuda.stream(studio):
            score = partial(lib.score, handle(), *addresses, self.rows, classes)
            self.perform(score)
            options = dict(pool=None, capture_error_mode="thread_local")
            with torch.cuda.graph(self.graph, **options):
                self.perform(score)
        caller.wait_stream(studio)

    def perform(self, score):
        score()
        lib.average(handle(), self.losses.data_ptr(), self.mean.data_ptr(), self.rows)

    def play(self):
        self.graph.replay()
        return self.mean.clone()


recordings = {}


def run(logits, targets):
    if not (logits.is_contiguous() and targets.is_contiguous() and targets.dtype == torch.int64):
        raise ValueError("contiguous logits and int64 targets expected")
    site = (logits.data_ptr(), targets.data_ptr(), logits.shape)
    if site not in recordings:
        if len(recordings) >= 48:
            torch.cuda.synchronize()
            recordings.clear()
        recordings[site] = Recording(logits, targets)
    return recordings[site].play()
