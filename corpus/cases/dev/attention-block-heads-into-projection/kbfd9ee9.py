import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.cpp_extension import load_inline

# A block owns 64 positions. Four warpgroups run two heads each, overwrite their queries with the result,
# and then project it. Keys, values and projection weights all arrive through the same per-group ring.
SRC = r'''
#include <cuda.h>
#include <cuda_runtime.h>
#include <cuda_fp16.h>
#include <cstdint>
#define FN __device__ __forceinline__

FN void ss(float (&m)[32], uint32_t a, uint32_t b) {
    const uint64_t hi = 0x4000004000010000ull;
    asm volatile("wgmma.fence.sync.aligned;" : M_IO :: "memory");
#pragma unroll
    for (int k = 0; k < 8; k += 2)
        asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {M_ID}, %32, %33, 1, 1, 1, 0, 0;" : M_IO : "l"(hi + a / 16 + k), "l"(hi + b / 16 + k));
}
FN void rs(float (&m)[32], uint32_t (&p)[16], uint32_t b) {
    asm volatile("wgmma.fence.sync.aligned;" : M_IO :: "memory");
#pragma unroll
    for (int k = 0; k < 4; ++k)
        asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {M_ID}, {%32,%33,%34,%35}, %36, 1, 1, 1, 1;"
                     : M_IO : "r"(p[4 * k]), "r"(p[4 * k + 1]), "r"(p[4 * k + 2]), "r"(p[4 * k + 3]), "l"(0x4000004000400000ull + b / 16 + 128 * k));
}
FN void finish(float (&m)[32]) { asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" : M_IO :: "memory"); }
FN void two_tiles(uint32_t dst, uint32_t bar, const CUtensorMap* map, int x0, int y0, int x1, int y1) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%1], 16384;"
                 "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%2, {%3, %4}], [%1];"
                 "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0+8192], [%2, {%5, %6}], [%1];"
                 :: "r"(dst), "r"(bar), "l"(map), "r"(x0), "r"(y0), "r"(x1), "r"(y1) : "memory");
}
FN void acquire(uint32_t bar, int phase) {
    const long long t = clock64();
    int ok;
    do {
        asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.s32 %0, 1, 0, p;}" : "=r"(ok) : "r"(bar), "r"(phase) : "memory");
        if (!ok && clock64() - t > 2000000000) __trap();
    } while (!ok);
}

__global__ void __launch_bounds__(512, 1) attend_project(const __grid_constant__ CUtensorMap qkv, const __grid_constant__ CUtensorMap wo,
        const __half2* __restrict__ bo, const __half2* __restrict__ x, __half2* __restrict__ out, int length, int window) {
    extern __shared__ __align__(1024) char tile[];
    const int g = __shfl_sync(~0u, threadIdx.x / 128, 0), c = threadIdx.x % 4, r = threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4;
    const uint32_t Y = (uint32_t)__cvta_generic_to_shared(tile), ring = Y + 65536 + g * 32768, bars = Y + 196608 + g * 24;
    const int p0 = blockIdx.x * 64, row0 = blockIdx.y * length + p0, span = min((int)blockIdx.x, (window + 62) / 64) + 1;
    const bool leader = threadIdx.x % 128 == 0;
    auto feed = [&](int j) {
        const uint32_t dst = ring + j % 2 * 16384, bar = bars + j % 2 * 8;
        if (j < 2 * span) {
            int second = j >= span, col = (2 * g + second) * 64, y = row0 - (j - second * span) * 64;
            two_tiles(dst, bar, &qkv, 512 + col, y, 1024 + col, y);
        } else if (j < 2 * span + 8) {
            two_tiles(dst, bar, &wo, (j - 2 * span) * 64, g * 128, (j - 2 * span) * 64, g * 128 + 64);
        }
    };
    int job = 0;
    auto release = [&] {
        asm volatile("bar.sync %0, 128;" :: "r"(g + 1) : "memory");
        if (leader) feed(job + 2);
        ++job;
    };
    if (leader) {
        for (int i = 0; i < 3; ++i) asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.mbarrier_init.release.cluster;" :: "r"(bars + 8 * i) : "memory");
        two_tiles(Y + g * 16384, bars + 16, &qkv, g * 128, row0, g * 128 + 64, row0);
        feed(0); feed(1);
    }
    __syncthreads();
    acquire(bars + 16, 0);
    const float scale = 0.125f * 1.44269504f;
    for (int head = 2 * g; head < 2 * g + 2; ++head) {
        float acc[32] = {}, high[2] = {-1e30f, -1e30f}, norm[2] = {};
        for (int back = 0; back < span; ++back) {
            float s[32] = {};
            acquire(bars + job % 2 * 8, job / 2 % 2);
            ss(s, Y + head * 8192, ring + job % 2 * 16384);
            finish(s);
            if (back == 0 || back * 64 + 64 > window) {
#pragma unroll
                for (int i = 0; i < 32; ++i) {
                    int distance = back * 64 + r + (i & 2) * 4 - (i / 4 * 8 + 2 * c + i % 2);
                    if (distance < 0 || distance >= window) s[i] = -1e30f;
                }
            }
            float now[2] = {high[0], high[1]}, fade[2];
#pragma unroll
            for (int i = 0; i < 32; ++i) now[i / 2 % 2] = fmaxf(now[i / 2 % 2], s[i]);
#pragma unroll
            for (int h = 0; h < 2; ++h) {
                for (int o = 1; o < 4; o *= 2) now[h] = fmaxf(now[h], __shfl_xor_sync(~0u, now[h], o));
                fade[h] = exp2f((high[h] - now[h]) * scale);
                high[h] = now[h]; norm[h] *= fade[h];
            }
            uint32_t p[16];
#pragma unroll
            for (int i = 0; i < 16; ++i) {
                float a = exp2f(s[2 * i] * scale - now[i % 2] * scale), b = exp2f(s[2 * i + 1] * scale - now[i % 2] * scale);
                norm[i % 2] += a + b; acc[2 * i] *= fade[i % 2]; acc[2 * i + 1] *= fade[i % 2];
                asm volatile("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(p[i]) : "f"(a), "f"(b));
            }
            rs(acc, p, ring + job % 2 * 16384 + 8192);
            finish(acc);
            release();
        }
        for (int o = 1; o < 4; o *= 2) { norm[0] += __shfl_xor_sync(~0u, norm[0], o); norm[1] += __shfl_xor_sync(~0u, norm[1], o); }
#pragma unroll
        for (int i = 0; i < 16; ++i)
            *(__half2*)(tile + head * 8192 + (r + i % 2 * 8) * 128 + ((i / 2) ^ (r & 7)) * 16 + c * 4) =
                __floats2half2_rn(acc[2 * i] / norm[i % 2], acc[2 * i + 1] / norm[i % 2]);
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    float o[2][32] = {};
    for (int k = 0; k < 8; ++k) {
        acquire(bars + job % 2 * 8, job / 2 % 2);
        ss(o[0], Y + k * 8192, ring + job % 2 * 16384);
        ss(o[1], Y + k * 8192, ring + job % 2 * 16384 + 8192);
        finish(o[0]); finish(o[1]);
        release();
    }
#pragma unroll
    for (int i = 0; i < 32; ++i) {
        const int rr = r + i % 2 * 8, col = g * 64 + i / 2 * 4 + c, at = (row0 + rr) * 256 + col;
        if (p0 + rr < length) out[at] = __hadd2(x[at], __hadd2(bo[col], __floats2half2_rn(o[i / 16][i % 16 * 2], o[i / 16][i % 16 * 2 + 1])));
    }
}

void tail(size_t qkv, size_t w, size_t b, size_t x, size_t out, int batch, int length, int window, size_t stream) {
    static decltype(&cuTensorMapEncodeTiled) make = nullptr;
    if (!make) {
        cudaDriverEntryPointQueryResult status;
        cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void**)&make, 12000, cudaEnableDefault, &status);
        cudaFuncSetAttribute(attend_project, cudaFuncAttributeMaxDynamicSharedMemorySize, 196736);
    }
    CUtensorMap m[2];
    cuuint64_t dims[2][2] = {{1536, (cuuint64_t)batch * length}, {512, 512}}, pitch[2] = {3072, 1024};
    cuuint32_t box[2] = {64, 64}, each[2] = {1, 1};
    for (int i = 0; i < 2; ++i)
        make(&m[i], CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 2, (void*)(i ? w : qkv), dims[i], &pitch[i], box, each, CU_TENSOR_MAP_INTERLEAVE_NONE,
             CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    attend_project<<<dim3((length + 63) / 64, batch), 512, 196736, (cudaStream_t)stream>>>(m[0], m[1], (__half2*)b, (__half2*)x, (__half2*)out, length, window);
}
'''.replace("M_IO", ",".join(f'"+f"(m[{i}])' for i in range(32))).replace("M_ID", ",".join(f"%{i}" for i in range(32)))

fused = load_inline(
    "attend_project",
    cpp_sources='#include <pybind11/pybind11.h>\nvoid tail(size_t, size_t, size_t, size_t, size_t, int, int, int, size_t);\n'
                'PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("tail", &tail); }',
    cuda_sources=SRC, no_implicit_headers=True,
    extra_cuda_cflags=["-O3", "--use_fast_math", "-gencode", "arch=compute_90a,code=sm_90a"])


class ModelNew(nn.Module):
    def __init__(self, width, heads, window):
        super().__init__()
        assert width == 512 and heads == 8
        self.norm = nn.LayerNorm(width, dtype=torch.float16)
        self.qkv = nn.Linear(width, 3 * width, dtype=torch.float16)
        self.proj = nn.Linear(width, width, dtype=torch.float16)
        self.window = window

    def forward(self, x):
        x = x.contiguous()
        qkv = F.linear(self.norm(x), self.qkv.weight, self.qkv.bias)
        out = torch.empty_like(x)
        fused.tail(qkv.data_ptr(), self.proj.weight.data_ptr(), self.proj.bias.data_ptr(), x.data_ptr(), out.data_ptr(),
                   x.shape[0], x.shape[1], self.window, torch.cuda.current_stream().cuda_stream)
        return out
