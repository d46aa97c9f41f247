"""Gated experts as route -> gate/up -> down -> combine.

Each of the two products has three kernels: wgmma tiles fed by TMA for full batches, a weight-streaming
mma kernel for a handful of tokens, and a scalar one for sizes that are not multiples of 32.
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

using bf16 = __nv_bfloat16;

DEV uint32_t pack2(float lo, float hi) {
    uint32_t v;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(v) : "f"(hi), "f"(lo));
    return v;
}

DEV float2 unpack2(uint32_t v) { return make_float2(__uint_as_float(v << 16), __uint_as_float(v & 0xffff0000u)); }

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

DEV void mma16816(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0, uint32_t b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                 "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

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
    const CUresult status = encode(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 3, const_cast<void*>(base), dims, strides,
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
                 "wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 {"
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

// ---- Routing ----

constexpr int EXPERTS = 8;

// lists[e] holds token * 2 + slot for each row of expert e. Activations are stored by expert, with each
// expert's rows padded to a multiple of 128.
struct Routing {
    int* counts;
    int* lists;
    int tokens;
};

// One block for each expert. A token that names an expert twice gets one row, under slot 0.
__global__ void __launch_bounds__(1024) route_kernel(const int2* __restrict__ experts, Routing routing) {
    __shared__ int filled;
    release_successor();
    if (threadIdx.x == 0) filled = 0;
    __syncthreads();
    const int expert = blockIdx.x, lane = threadIdx.x & 31;
    int* list = routing.lists + (size_t)expert * routing.tokens;
    for (int base = 0; base < routing.tokens; base += 4096) {
        int2 choice[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const int token = base + i * 1024 + threadIdx.x;
            choice[i] = token < routing.tokens ? experts[token] : make_int2(-1, -1);
        }
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const int token = base + i * 1024 + threadIdx.x;
            const bool mine = choice[i].x == expert || choice[i].y == expert;
            const unsigned votes = __ballot_sync(ALL_LANES, mine);
            int start = 0;
            if (lane == 0 && votes) start = atomicAdd(&filled, __popc(votes));
            start = __shfl_sync(ALL_LANES, start, 0);
            if (mine) list[start + __popc(votes & ((1u << lane) - 1))] = token * 2 + (choice[i].x != expert);
        }
    }
    __syncthreads();
    if (threadIdx.x == 0) routing.counts[expert] = filled;
}

struct Tile {
    int expert, rows;  // rows == 0: the grid's upper bound overshot
    const int* list;
};

DEV Tile find_tile(const Routing& routing, int index) {
    Tile tile = {0, 0, nullptr};
#pragma unroll
    for (int e = 0; e < EXPERTS; ++e) {
        const int count = __ldcg(routing.counts + e), tiles = cdiv(count, 128);
        if (index >= 0 && index < tiles) {
            tile.expert = e;
            tile.rows = min(128, count - index * 128);
            tile.list = routing.lists + (size_t)e * routing.tokens + index * 128;
        }
        index -= tiles;
    }
    return tile;
}

DEV float swiglu(float gate, float up) { return __fdividef(gate, 1.0f + __expf(-gate)) * up; }

// ---- Fast path: hidden == 512, intermediate a multiple of 256 ----

constexpr int UP_SMEM = 8 * A_TILE + 3 * B_TILE + 1024;
constexpr int DOWN_SMEM = 4 * (A_TILE + B_TILE) + 1024;

// The 128 gathered tokens stay in shared memory while half of the expert's weights stream past them.
// A weight stage is 128 gate rows above the matching 128 up rows, so SwiGLU never leaves the thread.
__global__ void __launch_bounds__(288, 1)
up_wgmma_kernel(const __grid_constant__ CUtensorMap weights, const bf16* x, bf16* h, Routing routing, int inter) {
    extern __shared__ uint8_t dynamic_smem[];
    __shared__ Ring<3> ring;
    const uint32_t a = (smem_address(dynamic_smem) + 1023) & ~1023u, b = a + 8 * A_TILE;
    const int warp = threadIdx.x >> 5, lane = threadIdx.x & 31;
    if (threadIdx.x == 0) ring.init();
    __syncthreads();
    wait_for_predecessor();
    release_successor();
    const int index = blockIdx.x >> 1;
    const Tile tile = find_tile(routing, index);
    if (tile.rows == 0) return;
    const int passes = inter / 256, col0 = (blockIdx.x & 1) * (inter / 2);

    if (warp == 8) {
        if (lane == 0) {
            for (int step = 0; step < passes * 8; ++step) {
                uint64_t* bar = ring.acquire(step, B_TILE);
                const uint32_t dst = b + (step % 3) * B_TILE;
                const int k = (step & 7) * 64, n = col0 + (step >> 3) * 128;
                tma_load(dst, &weights, bar, k, n, tile.expert);
                tma_load(dst + B_TILE / 2, &weights, bar, k, inter + n, tile.expert);
            }
        }
        return;
    }

    // Padding rows repeat the tile's last token; the down kernel drops them.
    const int own_token = __ldcg(tile.list + min(warp * 16 + (lane & 15), tile.rows - 1)) >> 1;
#pragma unroll
    for (int i = 0; i < 16; ++i) {
        const bf16* source = x + (size_t)__shfl_sync(ALL_LANES, own_token, i) * 512;
#pragma unroll
        for (int part = 0; part < 2; ++part) {
            const int chunk = part * 32 + lane;
            const uint32_t dst = a + (chunk >> 3) * A_TILE + (warp * 16 + i) * 128 + (((chunk ^ i) & 7) << 4);
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(dst), "l"(source + chunk * 8) : "memory");
        }
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
    fence_async_proxy();
    warpgroup_sync(warp >> 2);

    float acc[128] = {};
    bf16* dst = h + ((size_t)index * 128 + warp * 16 + (lane >> 2)) * inter + col0 + (lane & 3) * 8;
    for (int pass = 0; pass < passes; ++pass) {
        multiply<3, true>(acc, ring, pass * 8, 8, a + (warp >> 2) * (A_TILE / 2), b);
#pragma unroll
        for (int r = 0; r < 2; ++r) {
#pragma unroll
            for (int span = 0; span < 4; ++span) {
                uint32_t v[4];
#pragma unroll
                for (int j = 0; j < 4; ++j) {
                    const int i = span * 16 + j * 4 + r * 2;
                    v[j] = pack2(swiglu(acc[i], acc[i + 64]), swiglu(acc[i + 1], acc[i + 65]));
                }
                *reinterpret_cast<uint4*>(dst + r * 8 * inter + pass * 128 + span * 32) = quad_transpose(v);
            }
        }
    }
}

// A 128 x 256 tile of the down projection, scattered to y[token * 2 + slot].
__global__ void __launch_bounds__(288, 1)
down_wgmma_kernel(const __grid_constant__ CUtensorMap activations, const __grid_constant__ CUtensorMap weights,
                  bf16* y, Routing routing, int inter) {
    extern __shared__ uint8_t dynamic_smem[];
    __shared__ Ring<4> ring;
    const uint32_t a = (smem_address(dynamic_smem) + 1023) & ~1023u, b = a + 4 * A_TILE;
    const int warp = threadIdx.x >> 5, lane = threadIdx.x & 31;
    if (threadIdx.x == 0) ring.init();
    __syncthreads();
    wait_for_predecessor();
    release_successor();
    const int index = blockIdx.x >> 1;
    const Tile tile = find_tile(routing, index);
    if (tile.rows == 0) return;
    const int blocks = inter / 64, col0 = (blockIdx.x & 1) * 256;

    if (warp == 8) {
        if (lane == 0) {
            for (int step = 0; step < blocks; ++step) {
                uint64_t* bar = ring.acquire(step, A_TILE + B_TILE);
                tma_load(a + (step & 3) * A_TILE, &activations, bar, step * 64, 0, index);
                tma_load(b + (step & 3) * B_TILE, &weights, bar, step * 64, col0, tile.expert);
            }
        }
        return;
    }

    int target[2];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
        const int row = warp * 16 + r * 8 + (lane >> 2);
        target[r] = row < tile.rows ? __ldcg(tile.list + row) : -1;
    }
    float acc[128] = {};
    multiply<4, false>(acc, ring, 0, blocks, a + (warp >> 2) * (A_TILE / 2), b);
#pragma unroll
    for (int r = 0; r < 2; ++r) {
#pragma unroll
        for (int span = 0; span < 8; ++span) {
            uint32_t v[4];
#pragma unroll
            for (int j = 0; j < 4; ++j) {
                const int i = span * 16 + j * 4 + r * 2;
                v[j] = pack2(acc[i], acc[i + 1]);
            }
            const uint4 block = quad_transpose(v);
            if (target[r] >= 0) {
                *reinterpret_cast<uint4*>(y + (size_t)target[r] * 512 + col0 + span * 32 + (lane & 3) * 8) = block;
            }
        }
    }
}

// ---- Few tokens, or other multiples of 32: weights go from global memory straight into mma ----

// A warp owns 16 weight rows (UP: 8 gate and 8 up) and walks the tile eight tokens at a time.
// Both operands use the same permutation of k, so each lane can load 16 contiguous bytes.
template <bool UP>
__global__ void __launch_bounds__(128)
skinny_kernel(const bf16* in, const bf16* weights, bf16* out, Routing routing, int n, int k) {
    wait_for_predecessor();
    release_successor();
    const Tile tile = find_tile(routing, blockIdx.x);
    const int lane = threadIdx.x & 31, g = lane >> 2, t = lane & 3;
    const int col = (blockIdx.y * 4 + (threadIdx.x >> 5)) * (UP ? 8 : 16) + g;
    if (col >= n) return;
    const bf16* w0 = weights + ((size_t)tile.expert * (UP ? 2 * n : n) + col) * k + t * 8;
    const bf16* w1 = w0 + (size_t)(UP ? n : 8) * k;
    const size_t first = (size_t)blockIdx.x * 128;
    for (int base = 0; base < tile.rows; base += 8) {
        const int row = min(base + g, tile.rows - 1);
        const bf16* source = in + (UP ? (size_t)(__ldcg(tile.list + row) >> 1) : first + row) * k + t * 8;
        float c[4] = {};
#pragma unroll 4
        for (int i = 0; i < k; i += 32) {
            const uint4 p = *reinterpret_cast<const uint4*>(w0 + i);
            const uint4 q = *reinterpret_cast<const uint4*>(w1 + i);
            const uint4 v = *reinterpret_cast<const uint4*>(source + i);
            mma16816(c, p.x, q.x, p.y, q.y, v.x, v.y);
            mma16816(c, p.z, q.z, p.w, q.w, v.z, v.w);
        }
#pragma unroll
        for (int j = 0; j < 2; ++j) {
            const int r = base + t * 2 + j;
            if (r >= tile.rows) continue;
            if (UP) {
                out[(first + r) * n + col] = __float2bfloat16(swiglu(c[j], c[j + 2]));
            } else {
                bf16* dst = out + (size_t)__ldcg(tile.list + r) * n + col;
                dst[0] = __float2bfloat16(c[j]);
                dst[8] = __float2bfloat16(c[j + 2]);
            }
        }
    }
}

// ---- Any size: a warp for each output column ----

template <bool UP>
__global__ void __launch_bounds__(128)
scalar_kernel(const bf16* in, const bf16* weights, bf16* out, Routing routing, int n, int k) {
    wait_for_predecessor();
    const Tile tile = find_tile(routing, blockIdx.x);
    const int lane = threadIdx.x & 31, col = blockIdx.y * 4 + (threadIdx.x >> 5);
    if (col >= n) return;
    const bf16* w = weights + ((size_t)tile.expert * (UP ? 2 * n : n) + col) * k;
    for (int row = 0; row < tile.rows; ++row) {
        const size_t id = __ldcg(tile.list + row), sorted = (size_t)blockIdx.x * 128 + row;
        const bf16* source = in + (UP ? id >> 1 : sorted) * k;
        float first = 0.0f, second = 0.0f;
        for (int i = lane; i < k; i += 32) {
            const float v = __bfloat162float(source[i]);
            first += v * __bfloat162float(w[i]);
            if (UP) second += v * __bfloat162float(w[(size_t)n * k + i]);
        }
        first = warp_sum(first);
        if (UP) first = swiglu(first, warp_sum(second));
        if (lane == 0) out[(UP ? sorted : id) * n + col] = __float2bfloat16(first);
    }
}

// ---- Weighted sum of a token's rows. Rows that were never written are never read. ----

template <int VEC>
__global__ void __launch_bounds__(256)
combine_kernel(const bf16* y, const int2* experts, const float2* weights, bf16* out, int tokens, int hidden) {
    struct alignas(2 * VEC) Chunk { bf16 v[VEC]; };
    const int chunks = hidden / VEC;
    const size_t i = (size_t)blockIdx.x * 256 + threadIdx.x;
    const int token = min((int)(i / chunks), tokens - 1), chunk = (int)(i % chunks);
    const int2 choice = experts[token];
    const float2 weight = weights[token];
    wait_for_predecessor();
    if (i >= (size_t)tokens * chunks) return;
    const bool twice = choice.x == choice.y;
    const bool live[2] = {(unsigned)choice.x < 8u, (unsigned)choice.y < 8u && !twice};
    const float share[2] = {twice ? weight.x + weight.y : weight.x, weight.y};
    float sum[VEC] = {};
#pragma unroll
    for (int slot = 0; slot < 2; ++slot) {
        if (!live[slot]) continue;
        const Chunk part = reinterpret_cast<const Chunk*>(y)[((size_t)token * 2 + slot) * chunks + chunk];
#pragma unroll
        for (int j = 0; j < VEC; ++j) sum[j] += share[slot] * __bfloat162float(part.v[j]);
    }
    Chunk result;
#pragma unroll
    for (int j = 0; j < VEC; ++j) result.v[j] = __float2bfloat16(sum[j]);
    reinterpret_cast<Chunk*>(out)[i] = result;
}

}  // namespace entry

torch::Tensor moe_forward(torch::Tensor x, torch::Tensor experts, torch::Tensor weights, torch::Tensor gate_up,
                          torch::Tensor down) {
    using namespace entry;
    x = dense(x, at::kBFloat16, "x");
    const c10::cuda::CUDAGuard guard(x.device());
    experts = dense(experts, at::kInt, "experts");
    weights = dense(weights, at::kFloat, "weights");
    gate_up = dense(gate_up, at::kBFloat16, "gate_up");
    down = dense(down, at::kBFloat16, "down");
    TORCH_CHECK(x.dim() == 2 && x.size(1) == down.size(1), "x must be (tokens, hidden)");
    const int tokens = x.size(0), hidden = x.size(1), inter = down.size(2);
    TORCH_CHECK(experts.numel() == 2 * tokens && weights.numel() == 2 * tokens, "each token needs two experts");
    torch::Tensor out = at::empty_like(x);
    if (tokens == 0) return out;

    const int tiles = cdiv(2 * tokens, 128) + EXPERTS;  // enough for any routing
    torch::Tensor table = at::empty({(int64_t)EXPERTS * (tokens + 1)}, experts.options());
    torch::Tensor scratch = at::empty({(int64_t)tiles * 128 * inter + (int64_t)tokens * 2 * hidden}, x.options());
    bf16* h = raw<bf16>(scratch);
    bf16* y = h + (size_t)tiles * 128 * inter;
    const Routing routing = {raw<int>(table), raw<int>(table) + EXPERTS, tokens};
    launch(route_kernel, dim3(EXPERTS), 1024, 0, false, raw<int2>(experts), routing);

    if (hidden == 512 && inter % 256 == 0 && tokens > 96) {
        const CUtensorMap up_map = tile_map(gate_up.data_ptr(), EXPERTS, 2 * inter, hidden, 128);
        launch(up_wgmma_kernel, dim3(2 * tiles), 288, UP_SMEM, true, up_map, raw<bf16>(x), h, routing, inter);
        const CUtensorMap h_map = tile_map(h, tiles, 128, inter, 128);
        const CUtensorMap down_map = tile_map(down.data_ptr(), EXPERTS, hidden, inter, 256);
        launch(down_wgmma_kernel, dim3(2 * tiles), 288, DOWN_SMEM, true, h_map, down_map, y, routing, inter);
    } else if (hidden % 32 == 0 && inter % 32 == 0) {
        launch(skinny_kernel<true>, dim3(tiles, inter / 32), 128, 0, true,
               raw<bf16>(x), raw<bf16>(gate_up), h, routing, inter, hidden);
        launch(skinny_kernel<false>, dim3(tiles, cdiv(hidden, 64)), 128, 0, true,
               h, raw<bf16>(down), y, routing, hidden, inter);
    } else {
        launch(scalar_kernel<true>, dim3(tiles, cdiv(inter, 4)), 128, 0, true,
               raw<bf16>(x), raw<bf16>(gate_up), h, routing, inter, hidden);
        launch(scalar_kernel<false>, dim3(tiles, cdiv(hidden, 4)), 128, 0, true,
               h, raw<bf16>(down), y, routing, hidden, inter);
    }

    const int vec = hidden % 8 == 0 ? 8 : 1;
    auto combine = combine_kernel<8>;
    if (vec == 1) combine = combine_kernel<1>;
    launch(combine, dim3((unsigned)((x.numel() / vec + 255) / 256)), 256, 0, true,
           y, raw<int2>(experts), raw<float2>(weights), raw<bf16>(out), tokens, hidden);
    return out;
}
"""

CPP_SOURCE = """
torch::Tensor moe_forward(torch::Tensor x, torch::Tensor experts, torch::Tensor weights, torch::Tensor gate_up,
                          torch::Tensor down);
"""

_ext = load_inline(
    name="moe_layer_routed_wgmma_tiles",
    cpp_sources=CPP_SOURCE,
    cuda_sources=CUDA_SOURCE,
    functions=["moe_forward"],
    extra_cflags=["-O3"],
    extra_cuda_cflags=["-O3", "-gencode=arch=compute_90a,code=sm_90a"],
)


EXPERTS = 8


class ModelNew(nn.Module):
    def __init__(self, hidden, intermediate):
        super().__init__()
        gate_up = torch.randn(EXPERTS, 2 * intermediate, hidden) * hidden**-0.5
        self.gate_up = nn.Parameter(gate_up.bfloat16())
        self.down = nn.Parameter((torch.randn(EXPERTS, hidden, intermediate) * intermediate**-0.5).bfloat16())

    def forward(self, x, experts, weights):
        return _ext.moe_forward(x, experts, weights, self.gate_up, self.down)
