"""A sliding-window attention block in three launches: norm + qkv, attention, projection + residual.

Width 512 and head size 64 run on wgmma and TMA. The dispatcher picks a general kernel, stage by stage,
for any other width or head size.
"""

import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

CUDA_SOURCE = r"""
#include <torch/types.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <algorithm>
#include <cmath>
#include <cstdint>

#define DEV __device__ __forceinline__

namespace entry {

constexpr unsigned ALL_LANES = 0xffffffffu;

__host__ __device__ constexpr int cdiv(int a, int b) { return (a + b - 1) / b; }

template <typename T>
T* raw(const torch::Tensor& t) { return static_cast<T*>(t.data_ptr()); }

// Contiguous and 16-byte aligned. Copies only when the caller passed an odd view.
inline torch::Tensor dense(const torch::Tensor& t, at::ScalarType type, const char* name) {
    TORCH_CHECK(t.is_cuda() && t.scalar_type() == type, name, " has the wrong device or dtype");
    torch::Tensor c = t.contiguous();
    return reinterpret_cast<uintptr_t>(c.data_ptr()) % 16 == 0 ? c : c.clone();
}

// With `chained`, the kernel may start before its predecessor ends and must wait for it itself.
template <typename... Params, typename... Args>
void launch(void (*kernel)(Params...), dim3 grid, int threads, int smem, bool chained, Args... args) {
    if (smem > 40 * 1024) {
        C10_CUDA_CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, smem));
    }
    cudaLaunchAttribute attribute = {};
    attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attribute.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config = {};
    config.gridDim = grid;
    config.blockDim = dim3(threads);
    config.dynamicSmemBytes = smem;
    config.stream = c10::cuda::getCurrentCUDAStream().stream();
    config.attrs = &attribute;
    config.numAttrs = chained ? 1 : 0;
    C10_CUDA_CHECK(cudaLaunchKernelEx(&config, kernel, static_cast<Params>(args)...));
}

DEV void wait_for_predecessor() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
DEV void release_successor() { asm volatile("griddepcontrol.launch_dependents;" ::: "memory"); }
DEV uint32_t smem_address(const void* p) { return static_cast<uint32_t>(__cvta_generic_to_shared(p)); }

DEV float warp_sum(float v) {
#pragma unroll
    for (int step = 16; step > 0; step >>= 1) v += __shfl_xor_sync(ALL_LANES, v, step);
    return v;
}

DEV __half2 as_half2(uint32_t v) { return *reinterpret_cast<__half2*>(&v); }
DEV uint32_t as_bits(__half2 v) { return *reinterpret_cast<uint32_t*>(&v); }
DEV uint32_t pack2(float lo, float hi) { return as_bits(__floats2half2_rn(lo, hi)); }
DEV float2 unpack2(uint32_t v) { return __half22float2(as_half2(v)); }

DEV void bar_init(uint64_t* bar, int count) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(smem_address(bar)), "r"(count) : "memory");
}

DEV void bar_arrive(uint64_t* bar) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(smem_address(bar)) : "memory");
}

DEV void bar_expect(uint64_t* bar, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 ::"r"(smem_address(bar)), "r"(bytes) : "memory");
}

DEV void bar_wait(uint64_t* bar, int parity) {
    uint32_t done;
    do {
        asm volatile("{\n.reg .pred p;\n"
                     "mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;\n"
                     "selp.u32 %0, 1, 0, p;\n}"
                     : "=r"(done) : "r"(smem_address(bar)), "r"(parity) : "memory");
    } while (!done);
}

DEV void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// A ring of shared-memory stages between one producer and eight consumer warps.
template <int STAGES>
struct Ring {
    uint64_t full[STAGES], empty[STAGES];

    DEV void init() {
        for (int s = 0; s < STAGES; ++s) {
            bar_init(&full[s], 1);
            bar_init(&empty[s], 8);
        }
        fence_async_proxy();
    }
    DEV uint64_t* acquire(int step, int bytes) {
        if (step >= STAGES) bar_wait(&empty[step % STAGES], (step / STAGES - 1) & 1);
        bar_expect(&full[step % STAGES], bytes);
        return &full[step % STAGES];
    }
    DEV void wait(int step) { bar_wait(&full[step % STAGES], (step / STAGES) & 1); }
    DEV void release(int step) {
        __syncwarp();
        if ((threadIdx.x & 31) == 0) bar_arrive(&empty[step % STAGES]);
        __syncwarp();
    }
};

// ---- TMA and wgmma. Every tile is rows of 64 elements under the 128-byte swizzle. ----

// Describes a dense (planes, rows, cols) tensor, read in boxes of box_rows x 64.
inline CUtensorMap tile_map(const void* base, uint64_t planes, uint64_t rows, uint64_t cols, uint32_t box_rows) {
    using Encode = decltype(&cuTensorMapEncodeTiled);
    static Encode encode = [] {
        void* fn = nullptr;
        cudaDriverEntryPointQueryResult found;
        C10_CUDA_CHECK(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &fn, 12000, cudaEnableDefault, &found));
        TORCH_CHECK(fn != nullptr, "the driver has no cuTensorMapEncodeTiled");
        return reinterpret_cast<Encode>(fn);
    }();
    CUtensorMap map;
    const cuuint64_t dims[3] = {cols, rows, planes};
    const cuuint64_t strides[2] = {cols * 2, rows * cols * 2};
    const cuuint32_t box[3] = {64, box_rows, 1};
    const cuuint32_t steps[3] = {1, 1, 1};
    const CUresult status = encode(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 3, const_cast<void*>(base), dims, strides,
                                   box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                   CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    TORCH_CHECK(status == CUDA_SUCCESS, "tensor map encoding failed: ", static_cast<int>(status));
    return map;
}

DEV void tma_load(uint32_t dst, const CUtensorMap* map, uint64_t* bar, int col, int row, int plane) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%3, %4, %5}], [%2];"
                 ::"r"(dst), "l"(map), "r"(smem_address(bar)), "r"(col), "r"(row), "r"(plane) : "memory");
}

DEV uint64_t descriptor(uint32_t address, uint64_t leading = 1) {
    return static_cast<uint64_t>((address & 0x3ffff) >> 4) | (leading << 16) | (64ull << 32) | (1ull << 62);
}

DEV void warpgroup_sync(int group) { asm volatile("bar.sync %0, 128;" ::"r"(group + 1) : "memory"); }
DEV void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEV void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int PENDING>
DEV void wgmma_wait() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory"); }

// Keeps the compiler from moving accumulator accesses across a fence or a wait.
template <int N>
DEV void pin(float (&d)[N]) {
#pragma unroll
    for (int i = 0; i < N; ++i) asm volatile("" : "+f"(d[i])::"memory");
}

#define ACC4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define ACC16(i) ACC4(i), ACC4(i + 4), ACC4(i + 8), ACC4(i + 12)

DEV void wgmma_n256(float (&d)[128], uint64_t a, uint64_t b, int accumulate) {
    asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %130, 0;\n"
                 "wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 {"
                 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,"
                 "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,"
                 "%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,"
                 "%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,"
                 "%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,"
                 "%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95,"
                 "%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111,"
                 "%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
                 "}, %128, %129, p, 1, 1, 0, 0;\n}"
                 : ACC16(0), ACC16(16), ACC16(32), ACC16(48), ACC16(64), ACC16(80), ACC16(96), ACC16(112)
                 : "l"(a), "l"(b), "r"(accumulate));
}

constexpr int A_TILE = 128 * 128;  // bytes in 128 rows of 64
constexpr int B_TILE = 256 * 128;  // bytes in 256 rows of 64

// One warpgroup's 64 x 256 product over `blocks` ring steps. A is either resident or in the ring too.
template <int STAGES, bool RESIDENT>
DEV void multiply(float (&acc)[128], Ring<STAGES>& ring, int first, int blocks, uint32_t a, uint32_t b) {
    pin(acc);
    for (int kb = 0; kb < blocks; ++kb) {
        const int step = first + kb, stage = step % STAGES;
        const uint64_t da = descriptor(a + (RESIDENT ? kb : stage) * A_TILE);
        const uint64_t db = descriptor(b + stage * B_TILE);
        ring.wait(step);
        wgmma_fence();
#pragma unroll
        for (int k = 0; k < 4; ++k) wgmma_n256(acc, da + 2 * k, db + 2 * k, (kb | k) != 0);
        wgmma_commit();
        wgmma_wait<1>();
        if (kb > 0) ring.release(step - 1);
    }
    wgmma_wait<0>();
    pin(acc);
    ring.release(first + blocks - 1);
}

// Four lanes that each hold two columns of four 8-column blocks end up with one whole block each.
DEV uint4 quad_transpose(uint32_t (&v)[4]) {
    const bool odd = threadIdx.x & 1, high = threadIdx.x & 2;
    uint32_t p = __shfl_xor_sync(ALL_LANES, odd ? v[0] : v[1], 1);
    uint32_t q = __shfl_xor_sync(ALL_LANES, odd ? v[2] : v[3], 1);
    const uint32_t a = odd ? p : v[0], b = odd ? v[1] : p, c = odd ? q : v[2], d = odd ? v[3] : q;
    p = __shfl_xor_sync(ALL_LANES, high ? a : c, 2);
    q = __shfl_xor_sync(ALL_LANES, high ? b : d, 2);
    return high ? make_uint4(p, q, c, d) : make_uint4(a, b, p, q);
}

#define REGS32 "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15," \
               "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}"

DEV void wgmma_scores(float (&d)[32], uint64_t q, uint64_t k, int accumulate) {
    asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %34, 0;\n"
                 "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 " REGS32 ", %32, %33, p, 1, 1, 0, 0;\n}"
                 : ACC16(0), ACC16(16) : "l"(q), "l"(k), "r"(accumulate));
}

// Probabilities come from registers. V is stored key-major, hence the transpose flag.
DEV void wgmma_values(float (&d)[32], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint64_t v) {
    asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %37, 0;\n"
                 "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 " REGS32
                 ", {%32,%33,%34,%35}, %36, p, 1, 1, 1;\n}"
                 : ACC16(0), ACC16(16) : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "l"(v), "r"(1));
}

DEV float fast_exp2(float v) {
    float r;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(v));
    return r;
}

DEV uint32_t add2(uint32_t a, uint32_t b) { return as_bits(__hadd2(as_half2(a), as_half2(b))); }

// ---- Linear layers of width 512 ----

constexpr int LINEAR_SMEM = 8 * A_TILE + 3 * B_TILE + 1024;

struct Linear {
    const __half *in, *bias, *gamma, *beta, *residual;
    __half* out;
    int rows;
    float eps;
};

DEV uint32_t resident_slot(uint32_t a, int row, int chunk) {
    return a + (chunk >> 3) * A_TILE + row * 128 + (((chunk ^ row) & 7) << 4);
}

// A warp normalises its 16 rows, eight in flight at a time, straight into the swizzled A operand.
DEV void stage_normalised(const Linear& p, uint32_t a, int row0, int warp, int lane) {
    uint4 gamma[2], beta[2];
#pragma unroll
    for (int part = 0; part < 2; ++part) {
        gamma[part] = reinterpret_cast<const uint4*>(p.gamma)[part * 32 + lane];
        beta[part] = reinterpret_cast<const uint4*>(p.beta)[part * 32 + lane];
    }
#pragma unroll 1
    for (int base = warp * 16; base < warp * 16 + 16; base += 8) {
        uint4 data[8][2];
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            const uint4* source = reinterpret_cast<const uint4*>(p.in + (size_t)min(row0 + base + i, p.rows - 1) * 512);
            data[i][0] = source[lane];
            data[i][1] = source[32 + lane];
        }
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            const uint32_t words[8] = {data[i][0].x, data[i][0].y, data[i][0].z, data[i][0].w,
                                       data[i][1].x, data[i][1].y, data[i][1].z, data[i][1].w};
            float2 v[8];
            float sum = 0.0f, squares = 0.0f;
#pragma unroll
            for (int j = 0; j < 8; ++j) {
                v[j] = unpack2(words[j]);
                sum += v[j].x + v[j].y;
            }
            const float mean = warp_sum(sum) * (1.0f / 512);
#pragma unroll
            for (int j = 0; j < 8; ++j) {
                v[j].x -= mean;
                v[j].y -= mean;
                squares += v[j].x * v[j].x + v[j].y * v[j].y;
            }
            const float scale = rsqrtf(warp_sum(squares) * (1.0f / 512) + p.eps);
#pragma unroll
            for (int part = 0; part < 2; ++part) {
                const uint32_t gs[4] = {gamma[part].x, gamma[part].y, gamma[part].z, gamma[part].w};
                const uint32_t bs[4] = {beta[part].x, beta[part].y, beta[part].z, beta[part].w};
                uint32_t r[4];
#pragma unroll
                for (int j = 0; j < 4; ++j) {
                    const float2 u = v[part * 4 + j], g = unpack2(gs[j]), b = unpack2(bs[j]);
                    r[j] = pack2(u.x * scale * g.x + b.x, u.y * scale * g.y + b.y);
                }
                asm volatile("st.shared.v4.b32 [%0], {%1,%2,%3,%4};"
                             ::"r"(resident_slot(a, base + i, part * 32 + lane)),
                               "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3]) : "memory");
            }
        }
    }
}

DEV void stage_plain(const Linear& p, uint32_t a, int row0, int warp, int lane) {
#pragma unroll
    for (int i = 0; i < 32; ++i) {
        const int row = warp * 16 + (i >> 1), chunk = (i & 1) * 32 + lane;
        const __half* source = p.in + (size_t)min(row0 + row, p.rows - 1) * 512 + chunk * 8;
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                     ::"r"(resident_slot(a, row, chunk)), "l"(source) : "memory");
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
}

// 128 input rows stay in shared memory while half of the weight matrix streams past them.
// QKV normalises the rows on the way in; the projection adds the residual on the way out.
template <bool QKV>
__global__ void __launch_bounds__(288, 1) linear512_kernel(const __grid_constant__ CUtensorMap weights, Linear p) {
    constexpr int PASSES = QKV ? 3 : 1, N = PASSES * 512;
    extern __shared__ uint8_t dynamic_smem[];
    __shared__ Ring<3> ring;
    const uint32_t a = (smem_address(dynamic_smem) + 1023) & ~1023u, b = a + 8 * A_TILE;
    const int warp = threadIdx.x >> 5, lane = threadIdx.x & 31;
    const int row0 = (blockIdx.x >> 1) * 128, col0 = (blockIdx.x & 1) * (N / 2);
    if (threadIdx.x == 0) ring.init();
    __syncthreads();
    release_successor();

    if (warp == 8) {  // the weights do not depend on the previous kernel
        if (lane == 0) {
            for (int step = 0; step < PASSES * 8; ++step) {
                uint64_t* bar = ring.acquire(step, B_TILE);
                tma_load(b + (step % 3) * B_TILE, &weights, bar, (step & 7) * 64, col0 + (step >> 3) * 256, 0);
            }
        }
        return;
    }

    wait_for_predecessor();
    if (QKV) stage_normalised(p, a, row0, warp, lane);
    else stage_plain(p, a, row0, warp, lane);
    fence_async_proxy();
    warpgroup_sync(warp >> 2);

    float acc[128] = {};
#pragma unroll 1
    for (int pass = 0; pass < PASSES; ++pass) {
        multiply<3, true>(acc, ring, pass * 8, 8, a + (warp >> 2) * (A_TILE / 2), b);
#pragma unroll
        for (int span = 0; span < 8; ++span) {
            const int col = col0 + pass * 256 + span * 32;
            uint32_t v[2][4];
#pragma unroll
            for (int j = 0; j < 4; ++j) {
                const float2 bias = unpack2(__ldg(reinterpret_cast<const uint32_t*>(p.bias + col + j * 8) + (lane & 3)));
                const int i = span * 16 + j * 4;
                v[0][j] = pack2(acc[i] + bias.x, acc[i + 1] + bias.y);
                v[1][j] = pack2(acc[i + 2] + bias.x, acc[i + 3] + bias.y);
            }
#pragma unroll
            for (int r = 0; r < 2; ++r) {
                const int row = row0 + warp * 16 + r * 8 + (lane >> 2);
                const size_t offset = (size_t)min(row, p.rows - 1) * N + col + (lane & 3) * 8;
                uint4 block = quad_transpose(v[r]);
                if (!QKV) {
                    const uint4 x = __ldg(reinterpret_cast<const uint4*>(p.residual + offset));
                    block = make_uint4(add2(block.x, x.x), add2(block.y, x.y), add2(block.z, x.z), add2(block.w, x.w));
                }
                if (row < p.rows) *reinterpret_cast<uint4*>(p.out + offset) = block;
            }
        }
    }
}

// ---- Attention with head size 64 ----

constexpr int HEAD_TILE = 64 * 128;
constexpr int FLASH_SMEM = 5 * HEAD_TILE + 1024;

// One warpgroup for 64 queries. Key tiles run from the diagonal backwards, so every row has a finite
// maximum after the first tile, and only the tiles at the two ends of the window need a mask.
__global__ void __launch_bounds__(128, 4)
flash_kernel(const __grid_constant__ CUtensorMap qkv, __half* out, int length, int heads, int window) {
    extern __shared__ uint8_t dynamic_smem[];
    __shared__ uint64_t full[2];
    const uint32_t q_tile = (smem_address(dynamic_smem) + 1023) & ~1023u, kv_tiles = q_tile + HEAD_TILE;
    const int warp = threadIdx.x >> 5, lane = threadIdx.x & 31, width = heads * 64;
    const int batch = blockIdx.x / heads, head = blockIdx.x % heads, q0 = (gridDim.y - 1 - blockIdx.y) * 64;
    const int steps = q0 / 64 - max(q0 - window + 1, 0) / 64 + 1;
    const CUtensorMap* map = &qkv;
    auto fetch = [&](int step) {
        uint64_t* bar = &full[step & 1];
        const uint32_t dst = kv_tiles + (step & 1) * 2 * HEAD_TILE;
        bar_expect(bar, (step == 0 ? 3 : 2) * HEAD_TILE);
        if (step == 0) tma_load(q_tile, map, bar, head * 64, q0, batch);
        tma_load(dst, map, bar, width + head * 64, q0 - step * 64, batch);
        tma_load(dst + HEAD_TILE, map, bar, 2 * width + head * 64, q0 - step * 64, batch);
    };
    wait_for_predecessor();
    release_successor();
    if (threadIdx.x == 0) {
        bar_init(&full[0], 1);
        bar_init(&full[1], 1);
        fence_async_proxy();
        fetch(0);
        if (steps > 1) fetch(1);
    }
    __syncthreads();

    constexpr float SCALE = 0.125f * 1.4426950408889634f;
    float o[32] = {}, s[32] = {}, peak[2] = {-INFINITY, -INFINITY}, total[2] = {};
    const int own_row = warp * 16 + (lane >> 2);
    for (int step = 0; step < steps; ++step) {
        const uint32_t k_tile = kv_tiles + (step & 1) * 2 * HEAD_TILE;
        bar_wait(&full[step & 1], (step >> 1) & 1);
        pin(s);
        wgmma_fence();
#pragma unroll
        for (int k = 0; k < 4; ++k) wgmma_scores(s, descriptor(q_tile) + 2 * k, descriptor(k_tile) + 2 * k, k != 0);
        wgmma_commit();
        wgmma_wait<0>();
        pin(s);

        if (step == 0 || step * 64 + 63 >= window) {
#pragma unroll
            for (int i = 0; i < 32; ++i) {
                const int distance = step * 64 + own_row + (i & 2) * 4 - ((i >> 2) * 8 + (lane & 3) * 2 + (i & 1));
                if (distance < 0 || distance >= window) s[i] = -INFINITY;
            }
        }
        uint32_t prob[16];
#pragma unroll
        for (int r = 0; r < 2; ++r) {
            float top = peak[r];
#pragma unroll
            for (int j = 0; j < 8; ++j) top = fmaxf(top, fmaxf(s[j * 4 + r * 2], s[j * 4 + r * 2 + 1]));
            top = fmaxf(top, __shfl_xor_sync(ALL_LANES, top, 1));
            top = fmaxf(top, __shfl_xor_sync(ALL_LANES, top, 2));
            const float decay = fast_exp2((peak[r] - top) * SCALE), shift = top * SCALE;
            peak[r] = top;
            total[r] *= decay;
#pragma unroll
            for (int j = 0; j < 8; ++j) {
                const int i = j * 4 + r * 2;
                const float e0 = fast_exp2(s[i] * SCALE - shift), e1 = fast_exp2(s[i + 1] * SCALE - shift);
                total[r] += e0 + e1;
                prob[j * 2 + r] = pack2(e0, e1);
                o[i] *= decay;
                o[i + 1] *= decay;
            }
        }
#pragma unroll
        for (int i = 0; i < 16; ++i) asm volatile("" : "+r"(prob[i])::"memory");
        pin(o);
        wgmma_fence();
#pragma unroll
        for (int k = 0; k < 4; ++k) {
            wgmma_values(o, prob[k * 4], prob[k * 4 + 1], prob[k * 4 + 2], prob[k * 4 + 3],
                         descriptor(k_tile + HEAD_TILE + k * 2048, 64));
        }
        wgmma_commit();
        wgmma_wait<0>();
        pin(o);
        if (step + 2 < steps) {
            __syncthreads();
            if (threadIdx.x == 0) fetch(step + 2);
            __syncwarp();
        }
    }

#pragma unroll
    for (int r = 0; r < 2; ++r) {
        float sum = total[r] + __shfl_xor_sync(ALL_LANES, total[r], 1);
        sum += __shfl_xor_sync(ALL_LANES, sum, 2);
        const float inverse = __fdividef(1.0f, sum);
        const int row = q0 + own_row + r * 8;
        __half* dst = out + ((size_t)batch * length + row) * width + head * 64 + (lane & 3) * 8;
#pragma unroll
        for (int span = 0; span < 2; ++span) {
            uint32_t v[4];
#pragma unroll
            for (int j = 0; j < 4; ++j) {
                const int i = span * 16 + j * 4 + r * 2;
                v[j] = pack2(o[i] * inverse, o[i + 1] * inverse);
            }
            const uint4 block = quad_transpose(v);
            if (row < length) *reinterpret_cast<uint4*>(dst + span * 32) = block;
        }
    }
}

// ---- General kernels ----

__global__ void __launch_bounds__(128) norm_kernel(Linear p, __half* out, int width) {
    const int lane = threadIdx.x & 31, row = blockIdx.x * 4 + (threadIdx.x >> 5);
    if (row >= p.rows) return;
    const __half* x = p.in + (size_t)row * width;
    float sum = 0.0f, squares = 0.0f;
    for (int i = lane; i < width; i += 32) sum += __half2float(x[i]);
    const float mean = warp_sum(sum) / width;
    for (int i = lane; i < width; i += 32) {
        const float d = __half2float(x[i]) - mean;
        squares += d * d;
    }
    const float scale = rsqrtf(warp_sum(squares) / width + p.eps);
    for (int i = lane; i < width; i += 32) {
        const float v = (__half2float(x[i]) - mean) * scale;
        out[(size_t)row * width + i] = __float2half(v * __half2float(p.gamma[i]) + __half2float(p.beta[i]));
    }
}

// 32 x 32 outputs a block, with the bias and an optional residual.
__global__ void __launch_bounds__(256) linear_kernel(Linear p, const __half* weights, int n, int k) {
    __shared__ float as[32][33], bs[32][33];
    const int tx = threadIdx.x & 31, ty = threadIdx.x >> 5, row0 = blockIdx.x * 32, col0 = blockIdx.y * 32;
    float acc[4] = {};
    for (int k0 = 0; k0 < k; k0 += 32) {
        const bool inside = k0 + tx < k;
        for (int r = ty; r < 32; r += 8) {
            as[r][tx] = inside && row0 + r < p.rows ? __half2float(p.in[(size_t)(row0 + r) * k + k0 + tx]) : 0.0f;
            bs[r][tx] = inside && col0 + r < n ? __half2float(weights[(size_t)(col0 + r) * k + k0 + tx]) : 0.0f;
        }
        __syncthreads();
        for (int i = 0; i < 32; ++i) {
#pragma unroll
            for (int j = 0; j < 4; ++j) acc[j] += as[ty + j * 8][i] * bs[tx][i];
        }
        __syncthreads();
    }
#pragma unroll
    for (int j = 0; j < 4; ++j) {
        const int row = row0 + ty + j * 8, col = col0 + tx;
        if (row >= p.rows || col >= n) continue;
        const size_t offset = (size_t)row * n + col;
        const float residual = p.residual ? __half2float(p.residual[offset]) : 0.0f;
        p.out[offset] = __float2half(acc[j] + __half2float(p.bias[col]) + residual);
    }
}

// A warp for each query and head, with its running output in shared memory.
__global__ void __launch_bounds__(32)
attention_kernel(const __half* qkv, __half* out, int length, int width, int dim, int window) {
    extern __shared__ float running[];
    const int lane = threadIdx.x, position = blockIdx.x % length;
    const __half* q = qkv + (size_t)blockIdx.x * 3 * width + blockIdx.y * dim;
    const float scale = rsqrtf((float)dim);
    float peak = -INFINITY, total = 0.0f;
    for (int i = lane; i < dim; i += 32) running[i] = 0.0f;
    for (int back = 0; back < min(window, position + 1); ++back) {
        const __half* k = q - (size_t)back * 3 * width + width;
        float dot = 0.0f;
        for (int i = lane; i < dim; i += 32) dot += __half2float(q[i]) * __half2float(k[i]);
        const float score = warp_sum(dot) * scale, top = fmaxf(peak, score);
        const float decay = __expf(peak - top), weight = __expf(score - top);
        peak = top;
        total = total * decay + weight;
        for (int i = lane; i < dim; i += 32) running[i] = running[i] * decay + weight * __half2float(k[width + i]);
    }
    __half* dst = out + (size_t)blockIdx.x * width + blockIdx.y * dim;
    for (int i = lane; i < dim; i += 32) dst[i] = __float2half(running[i] / total);
}

}  // namespace entry

torch::Tensor block_forward(torch::Tensor x, std::vector<torch::Tensor> params, int64_t heads, int64_t window,
                            double eps) {
    using namespace entry;
    x = dense(x, at::kHalf, "x");
    const c10::cuda::CUDAGuard guard(x.device());
    for (torch::Tensor& p : params) p = dense(p, at::kHalf, "a parameter");
    TORCH_CHECK(x.dim() == 3 && x.size(2) == params[0].numel(), "x must be (batch, length, width)");
    TORCH_CHECK(heads > 0 && x.size(2) % heads == 0 && window > 0, "bad number of heads or window");
    const int batch = x.size(0), length = x.size(1), width = x.size(2), rows = batch * length;
    const int dim = width / heads, reach = std::min<int64_t>(window, length);
    torch::Tensor out = at::empty_like(x);
    if (rows == 0) return out;

    torch::Tensor scratch = at::empty({4 * x.numel()}, x.options());
    __half* qkv = raw<__half>(scratch);
    __half* mixed = qkv + 3 * x.numel();
    const __half *qkv_weight = raw<__half>(params[2]), *proj_weight = raw<__half>(params[4]);
    Linear first = {raw<__half>(x), raw<__half>(params[3]), raw<__half>(params[0]), raw<__half>(params[1]),
                    nullptr, qkv, rows, (float)eps};
    const Linear last = {mixed, raw<__half>(params[5]), nullptr, nullptr, raw<__half>(x), raw<__half>(out), rows, 0.0f};

    if (width == 512) {
        launch(linear512_kernel<true>, dim3(2 * cdiv(rows, 128)), 288, LINEAR_SMEM, false,
               tile_map(qkv_weight, 1, 1536, 512, 256), first);
    } else {
        launch(norm_kernel, dim3(cdiv(rows, 4)), 128, 0, false, first, mixed, width);
        first.in = mixed;
        launch(linear_kernel, dim3(cdiv(rows, 32), cdiv(3 * width, 32)), 256, 0, false,
               first, qkv_weight, 3 * width, width);
    }
    if (dim == 64) {
        launch(flash_kernel, dim3(batch * heads, cdiv(length, 64)), 128, FLASH_SMEM, true,
               tile_map(qkv, batch, length, 3 * width, 64), mixed, length, heads, reach);
    } else {
        launch(attention_kernel, dim3(rows, heads), 32, dim * 4, false, qkv, mixed, length, width, dim, reach);
    }
    if (width == 512) {
        launch(linear512_kernel<false>, dim3(2 * cdiv(rows, 128)), 288, LINEAR_SMEM, true,
               tile_map(proj_weight, 1, 512, 512, 256), last);
    } else {
        launch(linear_kernel, dim3(cdiv(rows, 32), cdiv(width, 32)), 256, 0, false, last, proj_weight, width, width);
    }
    return out;
}
"""

CPP_SOURCE = """
torch::Tensor block_forward(torch::Tensor x, std::vector<torch::Tensor> params, int64_t heads, int64_t window,
                            double eps);
"""

_ext = load_inline(
    name="attention_block_wgmma_window_flash",
    cpp_sources=CPP_SOURCE,
    cuda_sources=CUDA_SOURCE,
    functions=["block_forward"],
    extra_cflags=["-O3"],
    extra_cuda_cflags=["-O3", "-gencode=arch=compute_90a,code=sm_90a"],
)


class ModelNew(nn.Module):
    def __init__(self, width, heads, window):
        super().__init__()
        self.norm = nn.LayerNorm(width, dtype=torch.float16)
        self.qkv = nn.Linear(width, 3 * width, dtype=torch.float16)
        self.proj = nn.Linear(width, width, dtype=torch.float16)
        self.heads = heads
        self.window = window

    def forward(self, x):
        norm, qkv, proj = self.norm, self.qkv, self.proj
        params = [norm.weight, norm.bias, qkv.weight, qkv.bias, proj.weight, proj.bias]
        return _ext.block_forward(x, params, self.heads, self.window, norm.eps)
