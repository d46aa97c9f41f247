import enum

import torch
from torch.utils.cpp_extension import load_inline

QUEUE_CU = r"""
#include <cuda_runtime.h>
#include <math_constants.h>
#include <cstdint>

namespace wq {

constexpr unsigned kAll = 0xffffffffu;
constexpr int kWarps = 4;
constexpr int kAhead = 4;

enum Status {
    kDone = 0,
    kBadType = 1,
    kTooMany = 2,
    kNoRoom = 3,
    kFault = 4,
};

// A sorted list of 32 values, one in each lane, the largest in lane 0.
struct Queue {
    float held;
    float bar;
    int k;

    __device__ explicit Queue(int k_) : k(k_) { held = bar = -CUDART_INF_F; }

    __device__ void insert(float value) {
        const float above = __shfl_up_sync(kAll, held, 1);
        if (value > held) {
            const bool first = (threadIdx.x & 31) == 0;
            held = first ? value : fminf(above, value);
        }
    }

    // Every lane offers one value; only those over the k-th best so far cost anything.
    __device__ void offer(float value) {
        unsigned waiting = __ballot_sync(kAll, value > bar);
        if (waiting == 0) {
            return;
        }
        while (waiting != 0) {
            const int lane = __ffs(waiting) - 1;
            waiting &= waiting - 1;
            insert(__shfl_sync(kAll, value, lane));
        }
        bar = __shfl_sync(kAll, held, k - 1);
    }
};

__global__ void select_rows(const float* __restrict__ x, float* __restrict__ best, int cols, int k) {
    __shared__ float finalists[kWarps][32];
    const int lane = threadIdx.x & 31;
    const int warp = threadIdx.x >> 5;
    const float* row = x + (int64_t)blockIdx.x * cols;

    Queue queue(k);
    for (int base = warp * 32 * kAhead; base < cols; base += kWarps * 32 * kAhead) {
        float batch[kAhead];
#pragma unroll
        for (int i = 0; i < kAhead; ++i) {
            const int col = base + i * 32 + lane;
            batch[i] = col < cols ? row[col] : -CUDART_INF_F;
        }
#pragma unroll
        for (int i = 0; i < kAhead; ++i) {
            queue.offer(batch[i]);
        }
    }

    finalists[warp][lane] = lane < k ? queue.held : -CUDART_INF_F;
    __syncthreads();
    if (warp != 0) {
        return;
    }
    for (int other = 1; other < kWarps; ++other) {
        queue.offer(finalists[other][lane]);
    }
    if (lane < k) {
        best[(int64_t)blockIdx.x * k + lane] = queue.held;
    }
}

size_t shared_budget() {
    int device = 0;
    int bytes = 0;
    cudaGetDevice(&device);
    cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlock, device);
    return bytes;
}

Status admit(bool is_float, int k) {
    if (!is_float) {
        return kBadType;
    }
    if (k > 32) {
        return kTooMany;
    }
    static const size_t budget = shared_budget();
    const size_t footprint = sizeof(float) * 32 * kWarps;
    return footprint <= budget ? kDone : kNoRoom;
}

}  // namespace wq

int try_select(int64_t x, int64_t best, bool is_float, int rows, int cols, int k, int64_t stream) {
    const wq::Status verdict = wq::admit(is_float, k);
    if (verdict != wq::kDone) {
        return verdict;
    }
    wq::select_rows<<<rows, wq::kWarps * 32, 0, (cudaStream_t)stream>>>(
        (const float*)x,
        (float*)best,
        cols,
        k);
    return cudaGetLastError() == cudaSuccess ? wq::kDone : wq::kFault;
}
"""

QUEUE_H = """
#include <pybind11/pybind11.h>
#include <cstdint>

int try_select(int64_t x, int64_t best, bool is_float, int rows, int cols, int k, int64_t stream);
"""


class Status(enum.IntEnum):
    DONE = 0
    BAD_TYPE = 1
    TOO_MANY = 2
    NO_ROOM = 3
    FAULT = 4


warp_queue = load_inline(
    name="warp_queue",
    cpp_sources=QUEUE_H,
    cuda_sources=QUEUE_CU,
    functions=["try_select"],
    extra_cuda_cflags=["-O3"],
    no_implicit_headers=True,
    with_pytorch_error_handling=False,
)


def largest(x, k):
    rows, cols = x.shape
    if not 0 < k <= cols:
        raise ValueError(f"k = {k} is out of range for {cols} columns")
    best = torch.empty((rows, k), dtype=x.dtype, device=x.device)
    status = warp_queue.try_select(
        x.data_ptr(),
        best.data_ptr(),
        x.dtype == torch.float32,
        rows,
        cols,
        k,
        torch.cuda.current_stream().cuda_stream,
    )
    if status == Status.FAULT:
        raise RuntimeError("select_rows did not launch")
    if status != Status.DONE:
        # The queue declined this problem.
        return torch.topk(x, k, dim=1).values
    return best


class ModelNew(torch.nn.Module):
    def forward(self, x, k):
        return largest(x.contiguous(), int(k))
