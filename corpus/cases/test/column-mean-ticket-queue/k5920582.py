import collections

import torch
from torch.utils.cpp_extension import load_inline

cuda_text = r"""
#include <cuda_runtime.h>
#include <cstdint>

constexpr int STRIP = 32;    // columns of a tile
constexpr int WARPS = 8;
constexpr int BAND = 256;    // rows of a tile

struct Queue {
    unsigned* cursor;
    unsigned tiles;
    unsigned workers;
    unsigned period = 0;

    // Every worker draws until it gets a ticket that names no tile.
    auto& staffed(unsigned resident) {
        workers = tiles < resident ? tiles : resident;
        return *this;
    }
    void close() { period = tiles + workers; }
    __device__ unsigned draw() const { return atomicInc(cursor, period - 1); }
};

__global__ void __launch_bounds__(STRIP * WARPS)
sum_tiles(const float* __restrict__ x, float* __restrict__ partial, int64_t rows, int cols, Queue queue) {
    __shared__ float across[WARPS][STRIP];
    __shared__ unsigned ticket;
    const int lane = threadIdx.x % STRIP, warp = threadIdx.x / STRIP;
    const unsigned strips = (cols + STRIP - 1) / STRIP;

    for (;;) {
        if (threadIdx.x == 0) ticket = queue.draw();
        __syncthreads();
        const unsigned tile = ticket;
        if (tile >= queue.tiles) return;

        const int64_t band = tile / strips;
        const int col = (tile % strips) * STRIP + lane;
        float sum[4] = {0.f, 0.f, 0.f, 0.f};
        if (col < cols) {
#pragma unroll
            for (int i = 0; i < BAND / WARPS; ++i) {
                const int64_t row = band * BAND + i * WARPS + warp;
                if (row < rows) sum[i % 4] += __ldg(x + row * cols + col);
            }
        }
        across[warp][lane] = (sum[0] + sum[1]) + (sum[2] + sum[3]);
        __syncthreads();
        if (warp == 0 && col < cols) {
            float total = 0.f;
#pragma unroll
            for (int w = 0; w < WARPS; ++w) total += across[w][lane];
            partial[band * cols + col] = total;
        }
    }
}

// Bands are added in a fixed order, so the result doesn't depend on who drew which tile.
__global__ void fold_bands(const float* __restrict__ partial, float* __restrict__ mean,
                           int bands, int cols, double share) {
    const int col = blockIdx.x * blockDim.x + threadIdx.x;
    if (col >= cols) return;
    double total = 0.0;
#pragma unroll 8
    for (int band = 0; band < bands; ++band) total += partial[static_cast<int64_t>(band) * cols + col];
    mean[col] = static_cast<float>(total * share);
}

int band_count(int64_t rows) { return static_cast<int>((rows + BAND - 1) / BAND); }

int column_mean(int64_t x, int64_t partial, int64_t cursor, int64_t mean,
                int64_t rows, int cols, int resident, int64_t stream) {
    const cudaStream_t s = reinterpret_cast<cudaStream_t>(stream);
    const int bands = band_count(rows);
    Queue queue;
    queue.cursor = reinterpret_cast<unsigned*>(cursor);
    queue.tiles = bands * ((cols + STRIP - 1) / STRIP);
    queue.staffed(resident).close();

    float* sums = reinterpret_cast<float*>(partial);
    sum_tiles<<<queue.workers, STRIP * WARPS, 0, s>>>(reinterpret_cast<const float*>(x), sums, rows, cols, queue);
    fold_bands<<<(cols + 63) / 64, 64, 0, s>>>(sums, reinterpret_cast<float*>(mean), bands, cols, 1.0 / rows);
    return cudaGetLastError();
}
"""

cpp_text = """
#include <pybind11/pybind11.h>
int band_count(int64_t rows);
int column_mean(int64_t x, int64_t partial, int64_t cursor, int64_t mean,
                int64_t rows, int cols, int resident, int64_t stream);
"""

ext = load_inline(
    "ticket_column_mean",
    cpp_sources=cpp_text,
    cuda_sources=cuda_text,
    functions=["band_count", "column_mean"],
    no_implicit_headers=True,
    with_pytorch_error_handling=False,
)

Scratch = collections.namedtuple("Scratch", "partial cursor resident")


class ModelNew(torch.nn.Module):
    """Persistent blocks draw tiles from a queue that rewinds itself, which saves a memset a call."""

    def __init__(self):
        super().__init__()
        self.scratch = {}

    def scratch_for(self, x, stream):
        # Reductions of different tensors, or on different streams, never share a queue.
        owner = (stream, x.data_ptr(), *x.shape)
        if owner not in self.scratch:
            if len(self.scratch) >= 64:
                self.scratch.clear()
            rows, cols = x.shape
            processors = torch.cuda.get_device_properties(x.device).multi_processor_count
            self.scratch[owner] = Scratch(
                partial=x.new_empty(int(ext.band_count(rows)), cols),
                cursor=x.new_zeros(1, dtype=torch.int32),
                resident=4 * processors,
            )
        return self.scratch[owner]

    def forward(self, x):
        x = x.contiguous()
        rows, cols = x.shape
        stream = torch.cuda.current_stream().cuda_stream
        partial, cursor, resident = self.scratch_for(x, stream)
        mean = x.new_empty(cols)
        error = ext.column_mean(
            x.data_ptr(), partial.data_ptr(), cursor.data_ptr(), mean.data_ptr(), rows, cols, resident, stream
        )
        if error:
            raise RuntimeError(f"column_mean failed with CUDA error {error}")
        return mean
