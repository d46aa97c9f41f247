"""Top-k: each lane keeps a sorted shortlist in registers, then the warp plays k knockout rounds."""
import torch
from torch.utils.cpp_extension import load_inline

TOURNAMENT = r"""
#include <cuda_runtime.h>
#include <cstdint>

template <int DEPTH>
struct Shortlist {
    float rank[DEPTH];

    __device__ Shortlist() {
#pragma unroll
        for (int i = 0; i < DEPTH; ++i) rank[i] = -INFINITY;
    }
    __device__ void offer(float value) {
        if (value <= rank[DEPTH - 1]) return;
#pragma unroll
        for (int i = 0; i < DEPTH; ++i) {
            const float loser = fminf(rank[i], value);
            rank[i] = fmaxf(rank[i], value);
            value = loser;
        }
    }
    __device__ void retire_head() {
#pragma unroll
        for (int i = 0; i + 1 < DEPTH; ++i) rank[i] = rank[i + 1];
        rank[DEPTH - 1] = -INFINITY;
    }
};

template <int DEPTH>
__global__ void __launch_bounds__(128) knockout(const float* __restrict__ x, float* __restrict__ best,
                                                int rows, int cols, int k) {
    const int lane = threadIdx.x & 31;
    const int64_t row = blockIdx.x * 4ll + (threadIdx.x >> 5);
    if (row >= rows) return;
    x += row * cols;

    Shortlist<DEPTH> mine;
    for (int base = lane; base < cols; base += 32 * 4) {
        float batch[4];
#pragma unroll
        for (int j = 0; j < 4; ++j) batch[j] = base + 32 * j < cols ? x[base + 32 * j] : -INFINITY;
#pragma unroll
        for (int j = 0; j < 4; ++j) mine.offer(batch[j]);
    }

    float prize = 0.f;
    for (int round = 0; round < k; ++round) {
        float winner = mine.rank[0];
        for (int hop = 16; hop; hop >>= 1) winner = fmaxf(winner, __shfl_xor_sync(~0u, winner, hop));
        // Of several lanes that tie, only the first gives up its entry.
        const unsigned tied = __ballot_sync(~0u, mine.rank[0] == winner);
        if (lane == __ffs(tied) - 1) mine.retire_head();
        if (lane == round) prize = winner;
    }
    if (lane < k) best[row * k + lane] = prize;
}

// Selection usually sits on a sampler's critical path, so it gets a stream of the top priority.
class Express {
  public:
    explicit Express(unsigned blocking) {
        int low, high;
        cudaDeviceGetStreamPriorityRange(&low, &high);
        cudaStreamCreateWithPriority(&stream, blocking, high);
        cudaEventCreateWithFlags(&fence, blocking | cudaEventDisableTiming);
    }

    template <class Work>
    cudaError_t carry(cudaStream_t caller, Work work) {
        order(caller, stream);
        work(stream);
        order(stream, caller);
        return cudaGetLastError();
    }

  private:
    void order(cudaStream_t first, cudaStream_t second) {
        if (!first || !second) return;  // the default stream orders itself with blocking streams
        cudaEventRecord(fence, first);
        cudaStreamWaitEvent(second, fence, 0);
    }

    cudaStream_t stream;
    cudaEvent_t fence;
};

int select_top(int64_t x, int64_t best, int rows, int cols, int k, int64_t caller) {
    static Express express(cudaEventDefault);
    const auto kernel = k <= 4 ? knockout<4> : k <= 8 ? knockout<8> : knockout<16>;
    return express.carry(reinterpret_cast<cudaStream_t>(caller), [&](cudaStream_t stream) {
        kernel<<<(rows + 3) / 4, 128, 0, stream>>>(
            reinterpret_cast<const float*>(x), reinterpret_cast<float*>(best), rows, cols, k);
    });
}
"""

tournament = load_inline(
    name="lane_tournament",
    cpp_sources=(
        "#include <pybind11/pybind11.h>\n"
        "int select_top(int64_t x, int64_t best, int rows, int cols, int k, int64_t caller);\n"
    ),
    cuda_sources=TOURNAMENT,
    functions=["select_top"],
    extra_cuda_cflags=["-O3"],
    no_implicit_headers=True,
    with_pytorch_error_handling=False,
)


def run(x, k, out):
    rows, cols = x.shape
    if not 1 <= k <= min(16, cols):
        raise ValueError(f"k = {k} is outside 1..{min(16, cols)}")
    if out.shape != (rows, k):
        raise ValueError(f"out must have shape {(rows, k)}")
    for name, tensor in (("x", x), ("out", out)):
        if tensor.dtype != torch.float32 or not tensor.is_contiguous():
            raise TypeError(f"{name} must be contiguous float32")
    if rows == 0:
        return out
    caller = torch.cuda.current_stream().cuda_stream
    outcome = tournament.select_top(x.data_ptr(), out.data_ptr(), rows, cols, k, caller)
    if outcome:
        raise RuntimeError(f"knockout: CUDA error {outcome}")
    return out
