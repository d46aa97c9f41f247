import json

import torch
from task import input_t, output_t
from torch.utils.cpp_extension import load_inline

cuda_src = r"""
#include <cuda_runtime.h>
#include <math_constants.h>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <stdexcept>
#include <thread>

#define FULL 0xffffffffu
#define WARPS 4
#define SLICE 2048

// A descending list that lives in registers.
template <int K>
struct Ladder {
    float rung[K];

    __device__ void reset() {
        #pragma unroll
        for (int i = 0; i < K; ++i) {
            rung[i] = -CUDART_INF_F;
        }
    }

    __device__ void offer(float v) {
        if (v <= rung[K - 1]) {
            return;
        }
        #pragma unroll
        for (int i = 0; i < K; ++i) {
            const float hi = fmaxf(rung[i], v);
            v = fminf(rung[i], v);
            rung[i] = hi;
        }
    }

    __device__ void pop() {
        #pragma unroll
        for (int i = 0; i + 1 < K; ++i) {
            rung[i] = rung[i + 1];
        }
        rung[K - 1] = -CUDART_INF_F;
    }
};

// On a tie only the lowest lane pops, which keeps repeats.
template <int K>
__device__ void drain(Ladder<K>& mine, int k, float* dst) {
    const int lane = threadIdx.x & 31;
    float kept = 0.f;
    for (int place = 0; place < k; ++place) {
        float best = mine.rung[0];
        for (int step = 16; step > 0; step >>= 1) {
            best = fmaxf(best, __shfl_xor_sync(FULL, best, step));
        }
        const unsigned holders = __ballot_sync(FULL, mine.rung[0] == best);
        if (lane == __ffs(holders) - 1) {
            mine.pop();
        }
        if (lane == place) {
            kept = best;
        }
    }
    if (lane < k) {
        dst[lane] = kept;
    }
}

template <int K>
__global__ void slice_leaders(const float* x, float* leaders, int rows, int cols, int slices, int k) {
    const int64_t job = (int64_t)blockIdx.x * WARPS + (threadIdx.x >> 5);
    if (job >= (int64_t)rows * slices) {
        return;
    }
    const float* row = x + (job / slices) * cols;
    const int begin = (int)(job % slices) * SLICE;
    const int end = min(begin + SLICE, cols);
    Ladder<K> mine;
    mine.reset();
    for (int c = begin + (threadIdx.x & 31); c < end; c += 128) {
        float v[4];
        #pragma unroll
        for (int j = 0; j < 4; ++j) {
            v[j] = c + 32 * j < end ? __ldg(row + c + 32 * j) : -CUDART_INF_F;
        }
        #pragma unroll
        for (int j = 0; j < 4; ++j) {
            mine.offer(v[j]);
        }
    }
    drain(mine, k, leaders + job * k);
}

// At most 64 candidates a row, so two for each lane.
__global__ void merge_leaders(const float* leaders, float* out, int rows, int count, int k) {
    const int64_t row = (int64_t)blockIdx.x * WARPS + (threadIdx.x >> 5);
    const int lane = threadIdx.x & 31;
    if (row >= rows) {
        return;
    }
    Ladder<2> mine;
    mine.reset();
    for (int i = lane; i < count; i += 32) {
        mine.offer(leaders[row * count + i]);
    }
    drain(mine, k, out + row * k);
}

static std::mutex scratch_guard;
static float* scratch = nullptr;
static size_t scratch_floats = 0;
static cudaEvent_t scratch_free = nullptr;

static cudaError_t submit(const float* x, float* out, int rows, int cols, int k, cudaStream_t s) {
    std::lock_guard<std::mutex> hold(scratch_guard);
    const int slices = (cols + SLICE - 1) / SLICE;
    const size_t jobs = (size_t)rows * slices;
    if (scratch_free == nullptr) {
        cudaEventCreateWithFlags(&scratch_free, cudaEventDisableTiming);
    }
    if (jobs * 16 > scratch_floats) {
        cudaFree(scratch);
        scratch = nullptr;
        scratch_floats = 0;
        const cudaError_t status = cudaMalloc(&scratch, jobs * 16 * sizeof(float));
        if (status != cudaSuccess) {
            return status;
        }
        scratch_floats = jobs * 16;
    }
    cudaStreamWaitEvent(s, scratch_free, 0);
    const unsigned blocks = (jobs + WARPS - 1) / WARPS;
    if (k <= 8) {
        slice_leaders<8><<<blocks, WARPS * 32, 0, s>>>(x, scratch, rows, cols, slices, k);
    } else {
        slice_leaders<16><<<blocks, WARPS * 32, 0, s>>>(x, scratch, rows, cols, slices, k);
    }
    merge_leaders<<<(rows + WARPS - 1) / WARPS, WARPS * 32, 0, s>>>(scratch, out, rows, slices * k, k);
    cudaEventRecord(scratch_free, s);
    return cudaGetLastError();
}

void largest(int64_t x, int64_t out, int rows, int cols, int k, int64_t stream) {
    auto job = [=] { return submit((const float*)x, (float*)out, rows, cols, k, (cudaStream_t)stream); };
    const cudaError_t status = job();
    if (status != cudaSuccess) {
        throw std::runtime_error(cudaGetErrorString(status));
    }
}
"""

cpp_src = """#include <pybind11/pybind11.h>
#include <cstdint>
void largest(int64_t x, int64_t out, int rows, int cols, int k, int64_t stream);
"""

module = load_inline(
    "sliced_ladders",
    cpp_sources=cpp_src,
    cuda_sources=cuda_src,
    functions=["largest"],
    no_implicit_headers=True,
    with_pytorch_error_handling=False,
)

HBM_BYTES_PER_MS = 3.35e9
announced = set()


def announce(rows, cols, k):
    # One line for each problem size, to set against the profile.
    floor = round(4 * rows * (cols + k) / HBM_BYTES_PER_MS, 5)
    fields = {"rows": rows, "cols": cols, "k": k, "floor_ms": floor}
    fields["result_bytes"] = 4 * rows * k
    print("roofline".upper(), json.dumps(fields), flush=True)
    announced.add((rows, cols, k))


def custom_kernel(data: input_t) -> output_t:
    x, k = data
    rows, cols = x.shape
    assert 1 <= k <= 16 and k <= cols <= 8192
    if (rows, cols, k) not in announced:
        announce(rows, cols, k)
    values = torch.empty((rows, k), dtype=torch.float32, device=x.device)
    module.largest(x.data_ptr(), values.data_ptr(), rows, cols, k, torch.cuda.current_stream().cuda_stream)
    return values
