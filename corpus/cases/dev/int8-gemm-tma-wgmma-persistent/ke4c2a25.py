import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

TILE_N = 256
ACC = TILE_N // 2  # int32 accumulators per thread

acc_list = ",".join(f"%{i}" for i in range(ACC))
acc_constraints = ",".join(f'"+r"(acc[{i}])' for i in range(ACC))

# Persistent, warp-specialized int8 GEMM. One thread feeds a ring of TMA stages and two warpgroups
# consume it. The producer runs ahead into the next tile during the dequantizing epilogue.
# TMA fills out-of-range rows with zeros, which takes care of ragged shapes.
header = f"""
#include "sm90_ring_pipeline.h"
#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAException.h>
#include <cuda.h>
#include <cuda_fp16.h>

constexpr int TM = 128, TN = {TILE_N}, TK = 128, RING = 4, ACC = {ACC};

__device__ __forceinline__ void imma(int (&acc)[ACC], uint64_t a, uint64_t b, int accumulate) {{
    asm volatile(
        "{{ .reg .pred keep; setp.ne.b32 keep, %{ACC + 2}, 0; "
        "wgmma.mma_async.sync.aligned.m64n{TILE_N}k32.s32.s8.s8 {{{acc_list}}}, %{ACC}, %{ACC + 1}, keep; }}"
        : {acc_constraints}
        : "l"(a), "l"(b), "r"(accumulate));
}}
"""

body = r"""
constexpr int SLOT_BYTES = (TM + TN) * TK;
constexpr int DYNAMIC_SMEM = RING * SLOT_BYTES + 1024;

__device__ __forceinline__ void barrier_wait(uint32_t bar, uint32_t parity) {
    uint32_t done = 0;
    while (!done) {
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                     : "=r"(done) : "r"(bar), "r"(parity) : "memory");
    }
}

__device__ __forceinline__ void barrier_arrive(uint32_t bar) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(bar) : "memory");
}

__device__ __forceinline__ void tma_load(uint32_t dst, const CUtensorMap* map, int k, int row, uint32_t bar) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
                 :: "r"(dst), "l"(map), "r"(k), "r"(row), "r"(bar) : "memory");
}

__global__ void __launch_bounds__(288, 1) int8_linear_kernel(
    const __grid_constant__ CUtensorMap a_map, const __grid_constant__ CUtensorMap w_map,
    const float* __restrict__ a_scale, const float* __restrict__ w_scale, const float* __restrict__ bias,
    __half* __restrict__ out, int m, int n, int k) {

    extern __shared__ unsigned char dynamic_smem[];
    __shared__ uint64_t barriers[2 * RING];
    const uint32_t ring = ((uint32_t)__cvta_generic_to_shared(dynamic_smem) + 1023u) & ~1023u;
    const uint32_t full = (uint32_t)__cvta_generic_to_shared(barriers), empty = full + 8 * RING;

    if (threadIdx.x == 0) {
        for (int s = 0; s < RING; s++) {
            asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(full + 8 * s) : "memory");
            asm volatile("mbarrier.init.shared::cta.b64 [%0], 8;" :: "r"(empty + 8 * s) : "memory");   // one per consumer warp
        }
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }
    __syncthreads();

    const int across = (n + TN - 1) / TN;
    const int tiles = across * ((m + TM - 1) / TM);
    const int chunks = (k + TK - 1) / TK;
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    uint32_t turn = 0;

    if (warp == 8) {
        if (lane == 0) {
            for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
                for (int c = 0; c < chunks; c++, turn++) {
                    const uint32_t s = turn % RING, bar = full + 8 * s;
                    barrier_wait(empty + 8 * s, ((turn / RING) & 1) ^ 1);
                    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(bar), "r"(SLOT_BYTES) : "memory");
                    tma_load(ring + s * SLOT_BYTES, &a_map, c * TK, tile / across * TM, bar);
                    tma_load(ring + s * SLOT_BYTES + TM * TK, &w_map, c * TK, tile % across * TN, bar);
                }
            }
        }
        return;
    }

    // Descriptor bits for a K-major operand with the 128-byte swizzle
    const uint64_t layout = 0x4000004000010000ull;
    int acc[ACC] = {};

    for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
        for (int c = 0; c < chunks; c++, turn++) {
            const uint32_t s = turn % RING, slot = ring + s * SLOT_BYTES;
            barrier_wait(full + 8 * s, (turn / RING) & 1);
            const uint64_t a = layout | (((slot + (warp / 4) * 64 * TK) >> 4) & 0x3fff);
            const uint64_t b = layout | (((slot + TM * TK) >> 4) & 0x3fff);
            asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
            #pragma unroll
            for (int j = 0; j < TK / 32; j++) imma(acc, a + 2 * j, b + 2 * j, c + j);
            asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
            asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
            if (c > 0 && lane == 0) barrier_arrive(empty + 8 * ((turn - 1) % RING));
        }
        asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
        if (lane == 0) barrier_arrive(empty + 8 * ((turn - 1) % RING));
        #pragma unroll
        for (int i = 0; i < ACC; i++) asm volatile("" : "+r"(acc[i]) :: "memory");

        const int row = tile / across * TM + warp * 16 + lane / 4;
        const int col0 = tile % across * TN + 2 * (lane % 4);
        const float upper = a_scale[min(row, m - 1)], lower = a_scale[min(row + 8, m - 1)];
        #pragma unroll
        for (int j = 0; j < TN / 8; j++) {
            const int col = col0 + 8 * j;
            if (col < n) {
                const float2 ws = __ldg(reinterpret_cast<const float2*>(w_scale + col));
                const float2 bs = __ldg(reinterpret_cast<const float2*>(bias + col));
                if (row < m)
                    *reinterpret_cast<__half2*>(out + (size_t)row * n + col) =
                        __floats2half2_rn(acc[4 * j] * upper * ws.x + bs.x, acc[4 * j + 1] * upper * ws.y + bs.y);
                if (row + 8 < m)
                    *reinterpret_cast<__half2*>(out + (size_t)(row + 8) * n + col) =
                        __floats2half2_rn(acc[4 * j + 2] * lower * ws.x + bs.x, acc[4 * j + 3] * lower * ws.y + bs.y);
            }
        }
    }
}

static CUtensorMap make_map(const torch::Tensor& t, unsigned box_rows) {
    // Taken from the runtime, so the extension does not link against libcuda
    using Encode = decltype(&cuTensorMapEncodeTiled);
    static Encode encode = nullptr;
    if (!encode) {
        void* fn = nullptr;
        cudaDriverEntryPointQueryResult status;
        C10_CUDA_CHECK(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &fn, 12000, cudaEnableDefault, &status));
        TORCH_CHECK(fn != nullptr, "the driver has no cuTensorMapEncodeTiled");
        encode = reinterpret_cast<Encode>(fn);
    }
    CUtensorMap map;
    const cuuint64_t dims[2] = {(cuuint64_t)t.size(1), (cuuint64_t)t.size(0)};
    const cuuint64_t pitch[1] = {(cuuint64_t)t.size(1)};
    const cuuint32_t box[2] = {TK, box_rows}, unit[2] = {1, 1};
    const CUresult rc = encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 2, t.data_ptr(), dims, pitch, box, unit,
                               CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                               CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    TORCH_CHECK(rc == CUDA_SUCCESS, "could not encode a tensor map: ", (int)rc);
    return map;
}

torch::Tensor int8_linear(torch::Tensor a, torch::Tensor w, torch::Tensor a_scale, torch::Tensor w_scale, torch::Tensor bias) {
    TORCH_CHECK(a.is_cuda() && a.is_contiguous() && w.is_contiguous(), "a and w must be contiguous CUDA tensors");
    const int m = a.size(0), n = w.size(0), k = a.size(1);
    TORCH_CHECK(k % 16 == 0 && n % 2 == 0, "k must be a multiple of 16 and n even");
    auto out = torch::empty({m, n}, a.options().dtype(torch::kFloat16));

    const int tiles = ((m + TM - 1) / TM) * ((n + TN - 1) / TN);
    const int blocks = std::min(tiles, at::cuda::getCurrentDeviceProperties()->multiProcessorCount);
    C10_CUDA_CHECK(cudaFuncSetAttribute(int8_linear_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, DYNAMIC_SMEM));
    int8_linear_kernel<<<blocks, 288, DYNAMIC_SMEM, at::cuda::getCurrentCUDAStream()>>>(
        make_map(a, TM), make_map(w, TN), a_scale.data_ptr<float>(), w_scale.data_ptr<float>(), bias.data_ptr<float>(),
        reinterpret_cast<__half*>(out.data_ptr<at::Half>()), m, n, k);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}
"""

declarations = """
#include "sm90_ring_pipeline.h"
torch::Tensor int8_linear(torch::Tensor a, torch::Tensor w, torch::Tensor a_scale, torch::Tensor w_scale, torch::Tensor bias);
"""

try:
    hopper_int8 = load_inline(
        name="hopper_int8_linear",
        cpp_sources=declarations,
        cuda_sources=header + body,
        functions=["int8_linear"],
        extra_cuda_cflags=["-O3", "-gencode=arch=compute_90a,code=sm_90a"],
        verbose=False,
    )
except Exception:
    # wgmma needs sm_90a
    hopper_int8 = None


class ModelNew(nn.Module):
    def forward(self, a, w, a_scale, w_scale, bias):
        if hopper_int8 is not None:
            return hopper_int8.int8_linear(a, w, a_scale, w_scale, bias)
        acc = torch._int_mm(a, w.t())
        return (acc.float() * a_scale[:, None] * w_scale[None, :] + bias).half()
