import os

import torch
from torch.utils.cpp_extension import load_inline

os.environ.setdefault("MAX_JOBS", "2")

TILE = 128
PANEL = 8

SGEMM = f"constexpr int TILE = {TILE}, PANEL = {PANEL};\n" + r"""
#include <cuda_runtime.h>
#include <cstdint>

constexpr int THREADS = 256;
constexpr int HALF = TILE / 2;
constexpr int SKEW = 4;  // keeps the transposed stores of A off a single bank

struct Operands {
    const float* a;
    const float* b;
    float* c;
    int m, n, depth, lda;
};

template <bool GUARD>
__device__ __forceinline__ float4 fetch4(const float* base, int row, int col, int rows, int cols, int pitch) {
    const float* p = base + (size_t)row * pitch + col;
    if (!GUARD) {
        return *reinterpret_cast<const float4*>(p);
    }
    float4 v = make_float4(0.f, 0.f, 0.f, 0.f);
    if (row < rows) {
        if (col < cols) v.x = p[0];
        if (col + 1 < cols) v.y = p[1];
        if (col + 2 < cols) v.z = p[2];
        if (col + 3 < cols) v.w = p[3];
    }
    return v;
}

template <bool GUARD>
__device__ __forceinline__ void put4(float* base, int row, int col, int rows, int cols, const float* v) {
    float* p = base + (size_t)row * cols + col;
    if (!GUARD) {
        *reinterpret_cast<float4*>(p) = make_float4(v[0], v[1], v[2], v[3]);
        return;
    }
    if (row >= rows) {
        return;
    }
    #pragma unroll
    for (int e = 0; e < 4; ++e) {
        if (col + e < cols) p[e] = v[e];
    }
}

__device__ __forceinline__ void unpack(float* dst, const float* src) {
    const float4 v = *reinterpret_cast<const float4*>(src);
    dst[0] = v.x;
    dst[1] = v.y;
    dst[2] = v.z;
    dst[3] = v.w;
}

// 128x128 tile per block, 8x8 per thread as four 4x4 quadrants, ping-pong panels in shared memory.
template <bool GUARD>
__global__ void __launch_bounds__(THREADS) pingpong_tile(Operands op) {
    __shared__ __align__(16) float sa[2][PANEL][TILE + SKEW];
    __shared__ __align__(16) float sb[2][PANEL][TILE];

    const int tid = threadIdx.x;
    const int top = blockIdx.y * TILE;
    const int left = blockIdx.x * TILE;
    const int a_row = tid / 2;
    const int a_col = (tid % 2) * 4;
    const int b_row = tid / 32;
    const int b_col = (tid % 32) * 4;
    const int ty = (tid / 16) * 4;
    const int tx = (tid % 16) * 4;

    float acc[8][8] = {};
    float4 next_a = fetch4<GUARD>(op.a, top + a_row, a_col, op.m, op.depth, op.lda);
    float4 next_b = fetch4<GUARD>(op.b, b_row, left + b_col, op.depth, op.n, op.n);

    int side = 0;
    for (int k0 = 0; k0 < op.depth; k0 += PANEL) {
        sa[side][a_col + 0][a_row] = next_a.x;
        sa[side][a_col + 1][a_row] = next_a.y;
        sa[side][a_col + 2][a_row] = next_a.z;
        sa[side][a_col + 3][a_row] = next_a.w;
        *reinterpret_cast<float4*>(&sb[side][b_row][b_col]) = next_b;
        __syncthreads();

        // the next panel's global loads are in flight while this one is consumed
        const int k1 = k0 + PANEL;
        if (k1 < op.depth) {
            next_a = fetch4<GUARD>(op.a, top + a_row, k1 + a_col, op.m, op.depth, op.lda);
            next_b = fetch4<GUARD>(op.b, k1 + b_row, left + b_col, op.depth, op.n, op.n);
        }

        #pragma unroll
        for (int p = 0; p < PANEL; ++p) {
            float fa[8];
            float fb[8];
            unpack(fa, &sa[side][p][ty]);
            unpack(fa + 4, &sa[side][p][ty + HALF]);
            unpack(fb, &sb[side][p][tx]);
            unpack(fb + 4, &sb[side][p][tx + HALF]);
            #pragma unroll
            for (int i = 0; i < 8; ++i) {
                #pragma unroll
                for (int j = 0; j < 8; ++j) {
                    acc[i][j] = fmaf(fa[i], fb[j], acc[i][j]);
                }
            }
        }
        side ^= 1;
    }

    #pragma unroll
    for (int i = 0; i < 8; ++i) {
        const int row = top + ty + (i % 4) + (i / 4) * HALF;
        put4<GUARD>(op.c, row, left + tx, op.m, op.n, &acc[i][0]);
        put4<GUARD>(op.c, row, left + tx + HALF, op.m, op.n, &acc[i][4]);
    }
}

int multiply(int64_t a, int64_t b, int64_t c, int m, int n, int depth, int lda, bool guard, int64_t stream) {
    Operands op;
    op.a = reinterpret_cast<const float*>(a);
    op.b = reinterpret_cast<const float*>(b);
    op.c = reinterpret_cast<float*>(c);
    op.m = m;
    op.n = n;
    op.depth = depth;
    op.lda = lda;
    const dim3 grid((n + TILE - 1) / TILE, (m + TILE - 1) / TILE);
    cudaStream_t s = reinterpret_cast<cudaStream_t>(stream);
    if (guard) {
        pingpong_tile<true><<<grid, THREADS, 0, s>>>(op);
    } else {
        pingpong_tile<false><<<grid, THREADS, 0, s>>>(op);
    }
    return static_cast<int>(cudaGetLastError());
}
"""

BINDING = """
#include <pybind11/pybind11.h>
int multiply(int64_t a, int64_t b, int64_t c, int m, int n, int depth, int lda, bool guard, int64_t stream);
PYBIND11_MODULE(TORCH_EXTENSION_NAME, mod) { mod.def("multiply", &multiply); }
"""

native = load_inline(
    name="pingpong_simt",
    cpp_sources=BINDING,
    cuda_sources=SGEMM,
    extra_cuda_cflags=["-O3"],
    no_implicit_headers=True,
)


class Dispatcher:
    """Starts on the bounds-checked kernel, and goes asynchronous once that has run cleanly."""

    PROBATION = 3

    def __init__(self):
        self.served = 0

    @staticmethod
    def tiles_evenly(a, b, depth):
        if a.data_ptr() % 16 or b.data_ptr() % 16:
            return False
        if a.shape[0] % TILE or b.shape[1] % TILE:
            return False
        return depth % PANEL == 0 and a.shape[1] % 4 == 0

    def __call__(self, a, b):
        m, k = a.shape
        n = b.shape[1]
        c = torch.empty(m, n, device=a.device, dtype=torch.float32)
        stream = torch.cuda.current_stream()

        self.served += 1
        settling = self.served <= self.PROBATION
        depth = b.shape[0]
        guard = settling or not self.tiles_evenly(a, b, depth)

        status = native.multiply(a.data_ptr(), b.data_ptr(), c.data_ptr(), m, n, depth, k, guard, stream.cuda_stream)
        if settling:
            stream.synchronize()
        if status != 0:
            raise RuntimeError(f"sgemm launch failed with CUDA error {status}")
        return c


_dispatch = Dispatcher()


def custom_kernel(data):
    a, b = data
    return _dispatch(a, b)
