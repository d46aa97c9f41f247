import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

gemm_cu = r"""
#include <cuda_fp16.h>
#include <cuda_pipeline.h>
#include <cuda_runtime.h>
#include <mma.h>
#include <cstdint>
using namespace nvcuda;

constexpr int BM = 128, BN = 128, BK = 32, RING = 2, WARPS = 8;

// Rows are padded by one 16-byte copy, which spreads them over the banks.
template <class T, int COLS, class Unit = T>
using PaddedRow = T[COLS + 16 / sizeof(Unit)];

struct Shared {
    PaddedRow<__half, BK> a[RING][BM];
    PaddedRow<__half, BN> b[RING][BK];
    PaddedRow<float, 16> spill[WARPS][16];
};
constexpr int LDA = sizeof(PaddedRow<__half, BK>) / sizeof(__half);
constexpr int LDB = sizeof(PaddedRow<__half, BN>) / sizeof(__half);
constexpr int LDS = sizeof(PaddedRow<float, 16>) / sizeof(float);

__device__ __forceinline__ void copy8(__half* to, const __half* from, bool inside) {
    if (inside) __pipeline_memcpy_async(to, from, 16);
    else *reinterpret_cast<uint4*>(to) = make_uint4(0, 0, 0, 0);
}

__global__ void __launch_bounds__(32 * WARPS)
ring_product(const __half* __restrict__ a, const __half* __restrict__ b, __half* __restrict__ c, int m, int n, int k) {
    extern __shared__ __align__(128) unsigned char raw[];
    Shared& sh = *reinterpret_cast<Shared*>(raw);
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int top = blockIdx.y * BM, left = blockIdx.x * BN;
    const int wr = warp / 2 * 32, wc = warp % 2 * 64;

    auto request = [&](int slot, int k0) {
#pragma unroll
        for (int pass = 0; pass < 2; ++pass) {
            const int i = threadIdx.x + pass * 32 * WARPS;
            const int ar = i / 4, ac = i % 4 * 8, br = i / 16, bc = i % 16 * 8;
            copy8(&sh.a[slot][ar][ac], a + (top + ar) * k + k0 + ac, top + ar < m && k0 + ac < k);
            copy8(&sh.b[slot][br][bc], b + (k0 + br) * n + left + bc, k0 + br < k && left + bc < n);
        }
        __pipeline_commit();
    };

    wmma::fragment<wmma::accumulator, 16, 16, 16, float> acc[2][4];
#pragma unroll
    for (int i = 0; i < 8; ++i) wmma::fill_fragment(acc[i / 4][i % 4], 0.f);

    request(0, 0);
    for (int k0 = 0, slot = 0; k0 < k; k0 += BK, slot ^= 1) {
        __pipeline_wait_prior(0);
        __syncthreads();
        if (k0 + BK < k) request(slot ^ 1, k0 + BK);
#pragma unroll
        for (int kk = 0; kk < BK; kk += 16) {
            wmma::fragment<wmma::matrix_a, 16, 16, 16, __half, wmma::row_major> fa[2];
            wmma::fragment<wmma::matrix_b, 16, 16, 16, __half, wmma::row_major> fb;
            wmma::load_matrix_sync(fa[0], &sh.a[slot][wr][kk], LDA);
            wmma::load_matrix_sync(fa[1], &sh.a[slot][wr + 16][kk], LDA);
#pragma unroll
            for (int j = 0; j < 4; ++j) {
                wmma::load_matrix_sync(fb, &sh.b[slot][kk][wc + 16 * j], LDB);
                wmma::mma_sync(acc[0][j], fa[0], fb, acc[0][j]);
                wmma::mma_sync(acc[1][j], fa[1], fb, acc[1][j]);
            }
        }
    }

#pragma unroll
    for (int i = 0; i < 8; ++i) {
        wmma::store_matrix_sync(&sh.spill[warp][0][0], acc[i / 4][i % 4], LDS, wmma::mem_row_major);
        __syncwarp();
        const float* from = &sh.spill[warp][lane / 2][lane % 2 * 8];
        const int row = top + wr + i / 4 * 16 + lane / 2, col = left + wc + i % 4 * 16 + lane % 2 * 8;
        __align__(16) __half2 eight[4];
#pragma unroll
        for (int e = 0; e < 4; ++e) eight[e] = __floats2half2_rn(from[2 * e], from[2 * e + 1]);
        if (row < m && col < n) *reinterpret_cast<uint4*>(c + row * n + col) = *reinterpret_cast<uint4*>(eight);
        __syncwarp();
    }
}

static bool device_is_capable() {
    int device = 0, major = 0, room = 0;
    cudaGetDevice(&device);
    cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
    cudaDeviceGetAttribute(&room, cudaDevAttrMaxSharedMemoryPerBlock, device);
    return major >= 8 && sizeof(Shared) <= static_cast<size_t>(room) &&
           cudaFuncSetAttribute(ring_product, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared)) == cudaSuccess;
}

// 0: launched. -1: not for this device or these sizes. Anything else is a CUDA error.
int try_product(int64_t a, int64_t b, int64_t c, int m, int n, int k, int64_t stream) {
    static const bool capable = device_is_capable();
    if (!capable || (n | k) % 8 || (a | b | c) % 16 || !m || !n || !k) return -1;
    ring_product<<<dim3((n + BN - 1) / BN, (m + BM - 1) / BM), 32 * WARPS, sizeof(Shared), (cudaStream_t)stream>>>(
        (const __half*)a, (const __half*)b, (__half*)c, m, n, k);
    return cudaGetLastError();
}
"""

ring = load_inline(
    "wmma_async_ring",
    "#include <pybind11/pybind11.h>\nint try_product(int64_t, int64_t, int64_t, int, int, int, int64_t);",
    gemm_cu,
    functions=["try_product"],
    extra_cuda_cflags=["-O3"],
    no_implicit_headers=True,
    with_pytorch_error_handling=False,
)


class ModelNew(nn.Module):
    def forward(self, a, b):
        if a.dtype != torch.float16 or b.dtype != torch.float16 or a.shape[1] != b.shape[0]:
            raise ValueError("two half-precision matrices of matching inner size expected")
        # The copies are 16 bytes wide, so a view that starts off that grid is moved onto it.
        a, b = (t.clone() if t.data_ptr() % 16 else t for t in (a.contiguous(), b.contiguous()))
        (m, k), n = a.shape, b.shape[1]
        c = a.new_empty(m, n)
        stream = torch.cuda.current_stream().cuda_stream
        status = ring.try_product(a.data_ptr(), b.data_ptr(), c.data_ptr(), m, n, k, stream)
        if status == -1:
            return torch.mm(a, b, out=c)
        if status:
            raise RuntimeError(f"ring_product: CUDA error {status}")
        return c
