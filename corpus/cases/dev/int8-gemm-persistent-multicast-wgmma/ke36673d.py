import torch
from torch.utils.cpp_extension import load_inline

CUDA = r'''
#include <cuda.h>
#include <cuda_runtime.h>
#include <cuda_fp16.h>
#include <stdint.h>
#define DEV __device__ __forceinline__
constexpr int STAGES = 4, STAGE = 49152;
constexpr int OUT_OFF = STAGES * STAGE, BAR_OFF = OUT_OFF + 32768, SMEM = BAR_OFF + 128;

DEV void bar_wait(uint32_t bar, uint32_t parity) {
    long long t0 = 0;
    for (;;) {
        uint32_t ok;
        asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                     : "=r"(ok) : "r"(bar), "r"(parity) : "memory");
        if (ok) return;
        if (!t0) t0 = clock64();
        else if (clock64() - t0 > 2000000000LL) __trap();
    }
}
DEV void arrive_on(uint32_t bar, uint32_t cta) {
    asm volatile("{.reg .b32 r; mapa.shared::cluster.u32 r, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [r];}"
                 :: "r"(bar), "r"(cta) : "memory");
}
DEV void cluster_sync() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }
DEV uint64_t desc(uint32_t a) { return 0x4000004000010000ull | ((a & 0x3ffff) >> 4); }
DEV void mma(int (&d)[128], uint64_t a, uint64_t b, int keep) {
    asm volatile("{.reg .pred p; setp.ne.b32 p, %130, 0;"
                 "wgmma.mma_async.sync.aligned.m64n256k32.s32.s8.s8 {@REGS@}, %128, %129, p;}"
                 : @OUTS@ : "l"(a), "l"(b), "r"(keep));
}

__global__ void __cluster_dims__(2, 1, 1) __launch_bounds__(384, 1)
qgemm(const __grid_constant__ CUtensorMap ta, const __grid_constant__ CUtensorMap tw,
      const __grid_constant__ CUtensorMap tc, const float* __restrict__ sa, const float* __restrict__ sw,
      const float* __restrict__ bias, int M, int N, int K) {
    extern __shared__ __align__(1024) uint8_t smem[];
    const uint32_t base = (uint32_t)__cvta_generic_to_shared(smem);
    const uint32_t full = base + BAR_OFF, empty = full + 8 * STAGES;
    const int tid = threadIdx.x, rank = blockIdx.x & 1;
    if (tid == 0) {
        for (int s = 0; s < STAGES; s++) {
            asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(full + 8 * s));
            asm volatile("mbarrier.init.shared::cta.b64 [%0], 4;" :: "r"(empty + 8 * s));
        }
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    cluster_sync();
    const int tm = (M + 255) / 256, tiles = tm * ((N + 255) / 256), nk = (K + 127) / 128;
    if (tid < 128) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        if (tid == 0) {
            uint32_t it = 0;
            for (int t = blockIdx.x / 2; t < tiles; t += gridDim.x / 2) {
                int m0 = (t % tm) * 256 + rank * 128, n0 = (t / tm) * 256 + rank * 128;
                for (int k = 0; k < nk; k++, it++) {
                    uint32_t s = it % STAGES, dst = base + s * STAGE, b = full + 8 * s;
                    bar_wait(empty + 8 * s, ((it / STAGES) & 1) ^ 1);
                    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], 49152;" :: "r"(b) : "memory");
                    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], [%2];"
                                 :: "r"(dst), "l"(&ta), "r"(b), "r"(k * 128), "r"(m0) : "memory");
                    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1, {%3, %4}], [%2], %5;"
                                 :: "r"(dst + 16384 + rank * 16384), "l"(&tw), "r"(b), "r"(k * 128), "r"(n0), "h"((uint16_t)3) : "memory");
                }
            }
        }
        __syncwarp();
        cluster_sync();
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        const int wg = tid / 128 - 1, t128 = tid & 127, warp = t128 / 32, lane = tid & 31;
        int acc[128];
        uint32_t it = 0;
        for (int t = blockIdx.x / 2; t < tiles; t += gridDim.x / 2) {
            const int m0 = (t % tm) * 256 + rank * 128 + wg * 64, n0 = (t / tm) * 256;
            const int row = m0 + warp * 16 + lane / 4;
            const float r0 = sa[min(row, M - 1)], r1 = sa[min(row + 8, M - 1)];
            if (t128 < 16) {
                const float* p = (t128 < 8 ? sw : bias) + min(n0 + (t128 & 7) * 32, N - 1);
                asm volatile("prefetch.global.L1 [%0];" :: "l"(p));
            }
            for (int k = 0; k < nk; k++, it++) {
                uint32_t s = it % STAGES;
                bar_wait(full + 8 * s, (it / STAGES) & 1);
                uint64_t da = desc(base + s * STAGE + wg * 8192), db = desc(base + s * STAGE + 16384);
                asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
                for (int j = 0; j < 4; j++) mma(acc, da + 2 * j, db + 2 * j, k | j);
                asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
                if (k && t128 < 2) arrive_on(empty + 8 * ((it - 1) % STAGES), t128);
            }
            asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
            for (int i = 0; i < 128; i++) asm volatile("" : "+r"(acc[i]) :: "memory");
            if (t128 < 2) arrive_on(empty + 8 * ((it - 1) % STAGES), t128);
            // Each warp owns two 16 x 64 staging tiles and stores them on its own.
#pragma unroll
            for (int c = 0; c < 4; c++) {
                const uint32_t buf = base + OUT_OFF + (wg * 4 + warp) * 4096 + (c & 1) * 2048;
                if (lane == 0) asm volatile("cp.async.bulk.wait_group.read 1;" ::: "memory");
                __syncwarp();
#pragma unroll
                for (int j = 0; j < 4; j++) {
                    uint32_t h[4];
#pragma unroll
                    for (int u = 0; u < 2; u++) {
                        const int g = c * 8 + j * 2 + u, col = min(n0 + g * 8 + (lane & 3) * 2, N - 2);
                        float2 s = __ldg((const float2*)(sw + col)), b = __ldg((const float2*)(bias + col));
                        __half2 lo = __floats2half2_rn(acc[4 * g] * r0 * s.x + b.x, acc[4 * g + 1] * r0 * s.y + b.y);
                        __half2 hi = __floats2half2_rn(acc[4 * g + 2] * r1 * s.x + b.x, acc[4 * g + 3] * r1 * s.y + b.y);
                        h[2 * u] = *(uint32_t*)&lo;
                        h[2 * u + 1] = *(uint32_t*)&hi;
                    }
                    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                                 :: "r"(buf + (lane & 15) * 128 + (((2 * j + lane / 16) ^ (lane & 7)) << 4)),
                                    "r"(h[0]), "r"(h[1]), "r"(h[2]), "r"(h[3]));
                }
                asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
                __syncwarp();
                if (lane == 0)
                    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%2, %3}], [%1]; cp.async.bulk.commit_group;"
                                 :: "l"(&tc), "r"(buf), "r"(n0 + c * 64), "r"(m0 + warp * 16) : "memory");
            }
        }
        if (lane == 0) asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
        __syncwarp();
        cluster_sync();
    }
}

static CUtensorMap make_map(uint64_t p, int bytes, uint64_t rows, uint64_t cols, uint32_t box_rows) {
    static decltype(&cuTensorMapEncodeTiled) encode = nullptr;
    if (!encode) {
        cudaDriverEntryPointQueryResult q;
        cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void**)&encode, 12000, cudaEnableDefault, &q);
        cudaFuncSetAttribute(qgemm, cudaFuncAttributeMaxDynamicSharedMemorySize, SMEM);
    }
    CUtensorMap m;
    cuuint64_t dim[2] = {cols, rows}, stride[1] = {cols * bytes};
    cuuint32_t box[2] = {128u / bytes, box_rows}, one[2] = {1, 1};
    encode(&m, bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 2, (void*)p, dim, stride, box, one,
           CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return m;
}
int launch(uint64_t a, uint64_t w, uint64_t sa, uint64_t sw, uint64_t b, uint64_t c, int M, int N, int K, uint64_t st) {
    CUtensorMap ta = make_map(a, 1, M, K, 128), tw = make_map(w, 1, N, K, 128), tc = make_map(c, 2, M, N, 16);
    int tiles = ((M + 255) / 256) * ((N + 255) / 256);
    qgemm<<<2 * (tiles < 64 ? tiles : 64), 384, SMEM, (cudaStream_t)st>>>(ta, tw, tc, (float*)sa, (float*)sw, (float*)b, M, N, K);
    return cudaGetLastError();
}
'''.replace("@REGS@", ",".join(f"%{i}" for i in range(128))).replace("@OUTS@", ",".join(f'"+r"(d[{i}])' for i in range(128)))

CPP = '''
#include <pybind11/pybind11.h>
#include <cstdint>
int launch(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, int, int, int, uint64_t);
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("launch", &launch); }
'''
ext = load_inline("qgemm_multicast", CPP, CUDA, no_implicit_headers=True,
                  extra_cuda_cflags=["-O3", "-gencode", "arch=compute_90a,code=sm_90a"])


def run(a, w, a_scale, w_scale, bias):
    a, w = a.contiguous(), w.contiguous()
    (m, k), n = a.shape, w.shape[0]
    out = torch.empty(m, n, dtype=torch.float16, device=a.device)
    err = ext.launch(a.data_ptr(), w.data_ptr(), a_scale.data_ptr(), w_scale.data_ptr(), bias.data_ptr(),
                     out.data_ptr(), m, n, k, torch.cuda.current_stream().cuda_stream)
    if err:
        raise RuntimeError(f"CUDA error {err}")
    return out
