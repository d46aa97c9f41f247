// A 128 x 128 tile of A * B^T on wmma, with a three-stage cp.async pipeline.
// Rows of both operands are given by pointer, so they can be gathered.
#pragma once
#include <cuda_bf16.h>
#include <cuda_pipeline.h>
#include <mma.h>

namespace tile {

namespace wmma = nvcuda::wmma;
using bf16 = __nv_bfloat16;
using Acc = wmma::fragment<wmma::accumulator, 16, 16, 16, float>;

constexpr int SIDE = 128, BK = 64, PITCH = BK + 8, STAGES = 3, THREADS = 256;
constexpr int STAGE_ELEMS = 2 * SIDE * PITCH;
constexpr int SMEM_BYTES = STAGES * STAGE_ELEMS * sizeof(bf16);
constexpr int OUT_PITCH = SIDE + 4;

// A thread copies rows threadIdx.x / 8 + 32 * i, from a[i] and b[i].
// The float32 result is left at the start of smem, with pitch OUT_PITCH.
__device__ __forceinline__ void multiply(const bf16* const (&a)[4], const bf16* const (&b)[4], int K, bf16* smem) {
    const int warp = threadIdx.x / 32;
    const int wm = (warp / 4) * 64, wn = (warp % 4) * 32;
    const int r = threadIdx.x / 8, c = (threadIdx.x % 8) * 8;
    const int steps = K / BK;

    auto issue = [&](int step) {
        if (step < steps) {
            bf16* stage = smem + (step % STAGES) * STAGE_ELEMS;
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                __pipeline_memcpy_async(stage + (r + 32 * i) * PITCH + c, a[i] + step * BK + c, 16);
                __pipeline_memcpy_async(stage + (SIDE + r + 32 * i) * PITCH + c, b[i] + step * BK + c, 16);
            }
        }
        __pipeline_commit();
    };

    Acc acc[4][2];
#pragma unroll
    for (int i = 0; i < 8; ++i) wmma::fill_fragment(acc[i / 2][i % 2], 0.0f);

    issue(0);
    issue(1);
    for (int step = 0; step < steps; ++step) {
        __pipeline_wait_prior(1);
        __syncthreads();
        issue(step + 2);
        const bf16* stage = smem + (step % STAGES) * STAGE_ELEMS;
#pragma unroll
        for (int k = 0; k < BK; k += 16) {
            wmma::fragment<wmma::matrix_b, 16, 16, 16, bf16, wmma::col_major> fb[2];
#pragma unroll
            for (int j = 0; j < 2; ++j) wmma::load_matrix_sync(fb[j], stage + (SIDE + wn + 16 * j) * PITCH + k, PITCH);
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                wmma::fragment<wmma::matrix_a, 16, 16, 16, bf16, wmma::row_major> fa;
                wmma::load_matrix_sync(fa, stage + (wm + 16 * i) * PITCH + k, PITCH);
#pragma unroll
                for (int j = 0; j < 2; ++j) wmma::mma_sync(acc[i][j], fa, fb[j], acc[i][j]);
            }
        }
    }
    __syncthreads();

    float* result = reinterpret_cast<float*>(smem);
#pragma unroll
    for (int i = 0; i < 8; ++i)
        wmma::store_matrix_sync(result + (wm + 16 * (i / 2)) * OUT_PITCH + wn + 16 * (i % 2), acc[i / 2][i % 2], OUT_PITCH,
                                wmma::mem_row_major);
    __syncthreads();
}

}  // namespace tile
