import torch
from torch.utils.cpp_extension import load_inline

CUDA = r"""
#include <cuda_runtime.h>
#include <cstdint>

constexpr int TILE = 128, DEPTH = 8, THREADS = 256, LANES = 4, LEVELS = 2;

struct Region { int row0, col0, rows, cols; };

template <bool RIM>
__global__ void __launch_bounds__(THREADS)
region_product(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c,
               int m, int n, int k, Region at) {
    __shared__ float left[DEPTH][TILE + 4];
    __shared__ float right[DEPTH][TILE];
    const int top = at.row0 + blockIdx.y * TILE, side = at.col0 + blockIdx.x * TILE;
    const int tx = threadIdx.x & 15, ty = threadIdx.x >> 4;
    float acc[8][8] = {};
    float next_a[4], next_b[4];

    auto fetch = [&](int k0) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const int e = threadIdx.x + i * THREADS;
            const int r = top + e / DEPTH, ka = k0 + e % DEPTH;
            const int q = side + e % TILE, kb = k0 + e / TILE;
            next_a[i] = ka < k && (!RIM || r < m) ? a[(size_t)r * k + ka] : 0.f;
            next_b[i] = kb < k && (!RIM || q < n) ? b[(size_t)kb * n + q] : 0.f;
        }
    };

    fetch(0);
    for (int k0 = 0; k0 < k; k0 += DEPTH) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const int e = threadIdx.x + i * THREADS;
            left[e % DEPTH][e / DEPTH] = next_a[i];
            right[e / TILE][e % TILE] = next_b[i];
        }
        __syncthreads();
        fetch(k0 + DEPTH);
#pragma unroll
        for (int d = 0; d < DEPTH; ++d) {
            float u[8], v[8];
#pragma unroll
            for (int i = 0; i < 8; ++i) {
                u[i] = left[d][ty * 8 + i];
                v[i] = right[d][tx + 16 * i];
            }
#pragma unroll
            for (int i = 0; i < 64; ++i) acc[i / 8][i % 8] = fmaf(u[i / 8], v[i % 8], acc[i / 8][i % 8]);
        }
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < 64; ++i) {
        const int r = top + ty * 8 + i / 8, q = side + tx + 16 * (i % 8);
        if (!RIM || (r < m && q < n)) c[(size_t)r * n + q] = acc[i / 8][i % 8];
    }
}

// Lane 0 is the caller's stream; the others hang off it as a binomial tree.
struct Tree {
    cudaStream_t lane[LANES];
    cudaEvent_t baton[LANES];

    Tree() {
        for (int i = 0; i < LANES; ++i) {
            if (i) cudaStreamCreateWithFlags(&lane[i], cudaStreamNonBlocking);
            cudaEventCreateWithFlags(&baton[i], cudaEventDisableTiming);
        }
    }
    void hand_over(int from, int to) {
        cudaEventRecord(baton[from], lane[from]);
        cudaStreamWaitEvent(lane[to], baton[from], 0);
    }
    void fork(cudaStream_t caller) {
        lane[0] = caller;
        for (int level = 0; level < LEVELS; ++level)
            for (int i = 0, span = 1 << level; i < span; ++i) hand_over(i, i + span);
    }
    void join() {
        for (int level = 0; level < LEVELS; ++level)
            for (int i = 0, span = LEVELS >> level; i < span; ++i) hand_over(i + span, i);
    }
};

// Bit 0 picks the whole-tile columns and bit 1 the whole-tile rows.
static Region region_of(int piece, int m, int n) {
    const int whole_m = m / TILE * TILE, whole_n = n / TILE * TILE;
    Region r;
    r.row0 = piece & 2 ? 0 : whole_m;
    r.rows = piece & 2 ? whole_m : m - whole_m;
    r.col0 = piece & 1 ? 0 : whole_n;
    r.cols = piece & 1 ? whole_n : n - whole_n;
    return r;
}

int multiply(int64_t a, int64_t b, int64_t c, int m, int n, int k, int64_t stream) {
    static Tree tree;
    tree.fork((cudaStream_t)stream);
    for (int piece = 0; piece < LANES; ++piece) {
        const Region r = region_of(piece, m, n);
        if (!r.rows || !r.cols) continue;
        const dim3 grid((r.cols + TILE - 1) / TILE, (r.rows + TILE - 1) / TILE);
        auto kernel = (r.rows | r.cols) % TILE ? region_product<true> : region_product<false>;
        kernel<<<grid, THREADS, 0, tree.lane[piece]>>>((const float*)a, (const float*)b, (float*)c, m, n, k, r);
    }
    tree.join();
    return (int)cudaGetLastError();
}
"""

_ext = load_inline(
    "interior_and_rims",
    cpp_sources="#include <pybind11/pybind11.h>\nint multiply(int64_t, int64_t, int64_t, int, int, int, int64_t);",
    cuda_sources=CUDA,
    functions=["multiply"],
    extra_cuda_cflags=["-O3"],
    no_implicit_headers=True,
    with_pytorch_error_handling=False,
)


def run(a, b):
    (m, k), n = a.shape, b.shape[1]
    if b.shape[0] != k:
        raise ValueError(f"cannot multiply {tuple(a.shape)} by {tuple(b.shape)}")
    c = a.new_empty(m, n)
    status = _ext.multiply(a.data_ptr(), b.data_ptr(), c.data_ptr(), m, n, k, torch.cuda.current_stream().cuda_stream)
    if status:
        raise RuntimeError(f"CUDA error {status}")
    return c
