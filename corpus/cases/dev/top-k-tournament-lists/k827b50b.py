"""Row-wise top-k. Each thread keeps a short sorted list; the block then plays k rounds between list heads."""

import torch
from task import input_t, output_t
from torch.utils.cpp_extension import load_inline

CUDA = r"""
#include <cuda_runtime.h>
#include <cstdint>
#include <math.h>

namespace tournament {

constexpr int kThreads = 128;
constexpr int kWarps = kThreads / 32;
constexpr int kMaxK = 16;

enum Status { kDone = 0, kUnsupported = 1, kLaunchFailed = 2 };

struct Entry {
    float value;
    int owner;
};

// Ties go to the lower thread, so that exactly one list advances in a round.
__device__ __forceinline__ Entry better(Entry a, Entry b) {
    const bool second = b.value > a.value || (b.value == a.value && b.owner < a.owner);
    return second ? b : a;
}

__device__ __forceinline__ Entry warp_winner(Entry mine) {
#pragma unroll
    for (int gap = 16; gap > 0; gap >>= 1) {
        Entry rival;
        rival.value = __shfl_xor_sync(0xffffffffu, mine.value, gap);
        rival.owner = __shfl_xor_sync(0xffffffffu, mine.owner, gap);
        mine = better(mine, rival);
    }
    return mine;
}

template <int N>
struct SortedList {
    float item[N];

    __device__ void clear() {
#pragma unroll
        for (int i = 0; i < N; ++i) {
            item[i] = -INFINITY;
        }
    }

    __device__ void offer(float v) {
        if (v <= item[N - 1]) {
            return;
        }
#pragma unroll
        for (int i = 0; i < N; ++i) {
            const float larger = fmaxf(item[i], v);
            v = fminf(item[i], v);
            item[i] = larger;
        }
    }

    __device__ void pop() {
#pragma unroll
        for (int i = 0; i + 1 < N; ++i) {
            item[i] = item[i + 1];
        }
        item[N - 1] = -INFINITY;
    }
};

template <int N>
__global__ void __launch_bounds__(kThreads) select_rows(const float* __restrict__ x, float* __restrict__ out,
                                                        int cols, int k, bool packed) {
    __shared__ Entry finalists[2][kWarps];
    const float* row = x + static_cast<int64_t>(blockIdx.x) * cols;
    SortedList<N> list;
    list.clear();

    if (packed) {
        const float4* quads = reinterpret_cast<const float4*>(row);
        for (int i = threadIdx.x; i < cols / 4; i += kThreads) {
            const float4 q = quads[i];
            list.offer(q.x);
            list.offer(q.y);
            list.offer(q.z);
            list.offer(q.w);
        }
    } else {
        for (int i = threadIdx.x; i < cols; i += kThreads) {
            list.offer(row[i]);
        }
    }

    // The two sets of finalists alternate, which saves a barrier per round.
    for (int place = 0; place < k; ++place) {
        Entry* slots = finalists[place & 1];
        Entry best = warp_winner(Entry{list.item[0], static_cast<int>(threadIdx.x)});
        if (threadIdx.x % 32 == 0) {
            slots[threadIdx.x / 32] = best;
        }
        __syncthreads();
        for (int w = 0; w < kWarps - 1; ++w) {
            best = better(best, slots[w]);
        }
        if (best.owner == static_cast<int>(threadIdx.x)) {
            out[static_cast<int64_t>(blockIdx.x) * k + place] = best.value;
            list.pop();
        }
    }
}

static bool supported(int element_size, int cols, int k) {
    if (element_size != sizeof(float)) {
        return false;
    }
    return k >= 1 && k <= kMaxK && k <= cols;
}

}  // namespace tournament

int top_k(int64_t x, int64_t out, int rows, int cols, int k, int element_size, int64_t stream) {
    using namespace tournament;
    if (!supported(element_size, cols, k)) {
        return kUnsupported;
    }
    const auto* source = reinterpret_cast<const float*>(x);
    auto* target = reinterpret_cast<float*>(out);
    const auto queue = reinterpret_cast<cudaStream_t>(stream);
    const bool packed = cols % 4 == 0 && x % 16 == 0;
    if (k <= 4) {
        select_rows<4><<<rows, kThreads, 0, queue>>>(source, target, cols, k, packed);
    } else if (k <= 8) {
        select_rows<8><<<rows, kThreads, 0, queue>>>(source, target, cols, k, packed);
    } else {
        select_rows<kMaxK><<<rows, kThreads, 0, queue>>>(source, target, cols, k, packed);
    }
    return cudaGetLastError() == cudaSuccess ? kDone : kLaunchFailed;
}
"""

HEADER = """
#include <pybind11/pybind11.h>
int top_k(int64_t x, int64_t out, int rows, int cols, int k, int element_size, int64_t stream);
"""

UNSUPPORTED, LAUNCH_FAILED = 1, 2

native = load_inline(
    name="tournament_top_k",
    cpp_sources=HEADER,
    cuda_sources=CUDA,
    functions=["top_k"],
    extra_cuda_cflags=["-O3"],
    no_implicit_headers=True,
    with_pytorch_error_handling=False,
)


def custom_kernel(data: input_t) -> output_t:
    x, k = data
    if not x.is_floating_point():
        raise TypeError("top-k expects floating-point scores")
    x = x.contiguous()
    rows, cols = x.shape
    out = torch.empty((rows, k), dtype=x.dtype, device=x.device)
    status = native.top_k(
        x.data_ptr(),
        out.data_ptr(),
        rows,
        cols,
        k,
        x.element_size(),
        torch.cuda.current_stream().cuda_stream,
    )
    if status == LAUNCH_FAILED:
        raise RuntimeError("the top-k kernel failed to launch")
    if status == UNSUPPORTED:
        # Other precisions and long lists.
        return torch.topk(x, k, dim=1).values
    return out
