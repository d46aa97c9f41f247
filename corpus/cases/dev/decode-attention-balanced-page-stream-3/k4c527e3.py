"""Paged grouped-query decode attention.

Long contexts: the live pages of all sequences are dealt evenly to the SMs and streamed with bulk copies,
then a small kernel merges the pieces. Short contexts, or very many sequences: one launch with a block for
each sequence and cache head. Caches that are strided views are read in place by a general kernel.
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

constexpr int HEADS = 32, KV_HEADS = 8, DIM = 128, PAGE = 16;
constexpr int TOKEN = KV_HEADS * DIM;                                // elements in one cached token
constexpr float SCALE = 0.08838834764831845f * 1.4426950408889634f;  // DIM^-0.5, for base-2 exponents

struct Problem {
    const bf16 *q, *k, *v;
    const int *table, *lengths;
    bf16* out;
    int sequences, pages;
};

DEV int length_of(const Problem& p, int sequence) { return min(max(p.lengths[sequence], 1), p.pages * PAGE); }

DEV void load_matrices(uint32_t (&r)[4], uint32_t address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(address) : "memory");
}

DEV void load_matrices_transposed(uint32_t (&r)[4], uint32_t address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(address) : "memory");
}

// One warp's online softmax for the four query heads of a cache head. They take mma rows 0-3.
// Rows 8-11 would idle, so they carry what rounding the probabilities to bfloat16 lost.
struct Attender {
    uint32_t q[16];
    float o[16][4], peak, total;

    DEV void start(const Problem& p, int sequence, int kv_head) {
        const int lane = threadIdx.x & 31, g = lane >> 2;
        const uint32_t* source =
            reinterpret_cast<const uint32_t*>(p.q + ((size_t)sequence * HEADS + kv_head * 4 + (g & 3)) * DIM);
#pragma unroll
        for (int i = 0; i < 16; ++i) {
            q[i] = g < 4 ? __ldg(source + i * 4 + (lane & 3)) : 0u;
            o[i][0] = o[i][1] = o[i][2] = o[i][3] = 0.0f;
        }
        peak = -INFINITY;
        total = 0.0f;
    }

    // Takes in a page from shared memory. Rows at or after `valid` may hold anything.
    template <int PITCH>
    DEV void page(uint32_t keys, uint32_t values, int valid) {
        const int lane = threadIdx.x & 31, t = lane & 3;
        float s[2][4] = {};
        const uint32_t key_row = keys + ((lane & 7) + (lane >> 4) * 8) * PITCH + ((lane >> 3) & 1) * 16;
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            uint32_t b[4];
            load_matrices(b, key_row + i * 32);
            mma16816(s[0], q[2 * i], 0u, q[2 * i + 1], 0u, b[0], b[1]);
            mma16816(s[1], q[2 * i], 0u, q[2 * i + 1], 0u, b[2], b[3]);
        }

        float top = peak;
        uint32_t keep[2];
#pragma unroll
        for (int j = 0; j < 2; ++j) {
            const bool first = j * 8 + t * 2 < valid, second = j * 8 + t * 2 + 1 < valid;
            s[j][0] = first ? s[j][0] * SCALE : -INFINITY;
            s[j][1] = second ? s[j][1] * SCALE : -INFINITY;
            keep[j] = (first ? 0xffffu : 0u) | (second ? 0xffff0000u : 0u);
            top = fmaxf(top, fmaxf(s[j][0], s[j][1]));
        }
        top = fmaxf(top, __shfl_xor_sync(ALL_LANES, top, 1));
        top = fmaxf(top, __shfl_xor_sync(ALL_LANES, top, 2));
        const float decay = exp2f(peak - top);
        peak = top;
        total *= decay;
        uint32_t coarse[2], fine[2];
#pragma unroll
        for (int j = 0; j < 2; ++j) {
            const float e0 = exp2f(s[j][0] - top), e1 = exp2f(s[j][1] - top);
            total += e0 + e1;
            coarse[j] = pack2(e0, e1);
            const float2 rounded = unpack2(coarse[j]);
            fine[j] = pack2(e0 - rounded.x, e1 - rounded.y);
        }

        const uint32_t value_row = values + (lane & 15) * PITCH + (lane >> 4) * 16;
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            uint32_t b[4];
            load_matrices_transposed(b, value_row + i * 32);
#pragma unroll
            for (int j = 0; j < 2; ++j) {
#pragma unroll
                for (int c = 0; c < 4; ++c) o[2 * i + j][c] *= decay;
                mma16816(o[2 * i + j], coarse[0], fine[0], coarse[1], fine[1], b[2 * j] & keep[0], b[2 * j + 1] & keep[1]);
            }
        }
    }

    // Writes four unnormalised rows of DIM floats, and each row's (maximum, sum).
    DEV void save(float* rows, float2* stats) {
        const int lane = threadIdx.x & 31, g = lane >> 2, t = lane & 3;
        float sum = total + __shfl_xor_sync(ALL_LANES, total, 1);
        sum += __shfl_xor_sync(ALL_LANES, sum, 2);
        if (g < 4) {
#pragma unroll
            for (int i = 0; i < 16; ++i) {
                *reinterpret_cast<float2*>(rows + g * DIM + i * 8 + t * 2) = make_float2(o[i][0] + o[i][2], o[i][1] + o[i][3]);
            }
            if (t == 0) stats[g] = make_float2(peak, sum);
        }
        __syncwarp();
    }
};

// One warp merges `count` saved pieces of a head, `stride` rows apart, and writes the result.
DEV void merge_pieces(const float* rows, const float2* stats, int count, int stride, bf16* out) {
    const int lane = threadIdx.x & 31;
    float peak = -INFINITY, total = 0.0f;
    float4 acc = make_float4(0.0f, 0.0f, 0.0f, 0.0f);
#pragma unroll 4
    for (int i = 0; i < count; ++i) {
        const float2 stat = stats[(size_t)i * stride];
        const float4 v = reinterpret_cast<const float4*>(rows + (size_t)i * stride * DIM)[lane];
        const float top = fmaxf(peak, stat.x), decay = exp2f(peak - top), weight = exp2f(stat.x - top);
        peak = top;
        total = total * decay + stat.y * weight;
        acc.x = acc.x * decay + v.x * weight;
        acc.y = acc.y * decay + v.y * weight;
        acc.z = acc.z * decay + v.z * weight;
        acc.w = acc.w * decay + v.w * weight;
    }
    const float inverse = 1.0f / total;
    reinterpret_cast<uint2*>(out)[lane] =
        make_uint2(pack2(acc.x * inverse, acc.y * inverse), pack2(acc.z * inverse, acc.w * inverse));
}

// ---- Long contexts ----

constexpr int MAX_SEQUENCES = 1024;
constexpr int STREAM_PITCH = TOKEN * 2 + 16;  // padded so that ldmatrix meets no bank conflicts
constexpr int STREAM_STAGE = 2 * PAGE * STREAM_PITCH;
constexpr int STREAM_SMEM = 3 * STREAM_STAGE;

// Block b's piece of sequence s lives in slot b + s, which no other pair uses.
struct Pieces {
    float* rows;
    float2* stats;
    int2* spans;  // for each sequence: its first slot and its number of pieces
};

DEV int sequence_of(const int* starts, int sequences, int item) {
    int lo = 0, hi = sequences;
    while (hi - lo > 1) {
        const int middle = (lo + hi) >> 1;
        if (starts[middle] <= item) lo = middle;
        else hi = middle;
    }
    return lo;
}

// The producer looks up 32 pages at once. Then, for each page, lanes 0-15 copy a key token each and
// lanes 16-31 a value token. Tokens past the end of a sequence are never fetched.
DEV void produce(const Problem& p, Ring<3>& ring, const int* starts, const int* lengths, uint32_t stages,
                 int begin, int end) {
    const int lane = threadIdx.x & 31;
    const bf16* cache = (lane < 16 ? p.k : p.v) + (lane & 15) * TOKEN;
    for (int base = begin; base < end; base += 32) {
        const int item = min(base + lane, end - 1), sequence = sequence_of(starts, p.sequences, item);
        const int index = item - starts[sequence];
        const int own_page = p.table[(size_t)sequence * p.pages + index];
        const int own_valid = min(PAGE, lengths[sequence] - index * PAGE);
        for (int i = 0; i < min(32, end - base); ++i) {
            const int page = __shfl_sync(ALL_LANES, own_page, i), valid = __shfl_sync(ALL_LANES, own_valid, i);
            const int step = base + i - begin, stage = step % 3;
            if (lane == 0) ring.acquire(step, valid * TOKEN * 4);
            __syncwarp();
            if ((lane & 15) < valid) {
                asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                             ::"r"(stages + stage * STREAM_STAGE + lane * STREAM_PITCH),
                               "l"(cache + (size_t)page * PAGE * TOKEN), "r"(TOKEN * 2),
                               "r"(smem_address(&ring.full[stage])) : "memory");
            }
        }
    }
}

// Warps 0-7 each attend for one cache head; warp 8 feeds them whole pages.
__global__ void __launch_bounds__(288, 1) stream_kernel(Problem p, Pieces pieces) {
    extern __shared__ uint4 dynamic_smem[];
    __shared__ Ring<3> ring;
    __shared__ int starts[MAX_SEQUENCES + 1], lengths[MAX_SEQUENCES];
    const int warp = threadIdx.x >> 5, lane = threadIdx.x & 31;
    const uint32_t stages = smem_address(dynamic_smem);
    release_successor();
    if (threadIdx.x == 32) ring.init();
    if (warp == 0) {  // prefix sum of the live pages
        int carried = 0;
        if (lane == 0) starts[0] = 0;
        for (int base = 0; base < p.sequences; base += 32) {
            const int sequence = base + lane;
            const int length = sequence < p.sequences ? length_of(p, sequence) : 0;
            int sum = cdiv(length, PAGE);
#pragma unroll
            for (int step = 1; step < 32; step <<= 1) {
                const int below = __shfl_up_sync(ALL_LANES, sum, step);
                if (lane >= step) sum += below;
            }
            if (sequence < p.sequences) {
                starts[sequence + 1] = carried + sum;
                lengths[sequence] = length;
            }
            carried += __shfl_sync(ALL_LANES, sum, 31);
        }
    }
    __syncthreads();

    const int items = starts[p.sequences], share = cdiv(items, (int)gridDim.x);
    const int begin = blockIdx.x * share, end = min(begin + share, items);
    if (begin >= end) return;
    if (warp == 8) {
        produce(p, ring, starts, lengths, stages, begin, end);
        return;
    }
    if (blockIdx.x == 0) {
        for (int s = threadIdx.x; s < p.sequences; s += 256) {
            const int first = starts[s] / share, last = (starts[s + 1] - 1) / share;
            pieces.spans[s] = make_int2(first + s, last - first + 1);
        }
        __syncwarp();
    }

    Attender attender;
    int item = begin;
    for (int sequence = sequence_of(starts, p.sequences, begin); item < end; ++sequence) {
        attender.start(p, sequence, warp);
        const int origin = starts[sequence], stop = min(end, starts[sequence + 1]), length = lengths[sequence];
        for (; item < stop; ++item) {
            const int step = item - begin;
            const uint32_t keys = stages + (step % 3) * STREAM_STAGE + warp * DIM * 2;
            ring.wait(step);
            attender.page<STREAM_PITCH>(keys, keys + PAGE * STREAM_PITCH, length - (item - origin) * PAGE);
            ring.release(step);
        }
        const size_t row = (size_t)(blockIdx.x + sequence) * HEADS + warp * 4;
        attender.save(pieces.rows + row * DIM, pieces.stats + row);
    }
}

__global__ void __launch_bounds__(256) merge_kernel(Pieces pieces, bf16* out) {
    wait_for_predecessor();
    const int sequence = blockIdx.x >> 2, head = (blockIdx.x & 3) * 8 + (threadIdx.x >> 5);
    const int2 span = __ldcg(pieces.spans + sequence);
    const size_t row = (size_t)span.x * HEADS + head;
    merge_pieces(pieces.rows + row * DIM, pieces.stats + row, span.y, HEADS, out + ((size_t)sequence * HEADS + head) * DIM);
}

// ---- Short contexts, or enough sequences to fill the GPU without splitting ----

constexpr int DIRECT_PITCH = DIM * 2 + 16;

// Four warps take turns at the pages of one sequence and cache head, and merge in shared memory.
__global__ void __launch_bounds__(128) direct_kernel(Problem p) {
    __shared__ uint4 tiles[4][2 * PAGE * DIRECT_PITCH / 16];
    __shared__ __align__(16) float rows[4 * 4 * DIM];
    __shared__ float2 stats[4 * 4];
    const int warp = threadIdx.x >> 5, lane = threadIdx.x & 31;
    const int sequence = blockIdx.x / KV_HEADS, kv_head = blockIdx.x % KV_HEADS;
    const int length = length_of(p, sequence), pages = cdiv(length, PAGE);
    const uint32_t keys = smem_address(tiles[warp]), values = keys + PAGE * DIRECT_PITCH;
    Attender attender;
    attender.start(p, sequence, kv_head);
    for (int index = warp; index < pages; index += 4) {
        const size_t origin = (size_t)p.table[(size_t)sequence * p.pages + index] * PAGE * TOKEN + kv_head * DIM;
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            const int token = i * 2 + (lane >> 4), offset = token * DIRECT_PITCH + (lane & 15) * 16;
            const size_t source = origin + token * TOKEN + (lane & 15) * 8;
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(keys + offset), "l"(p.k + source) : "memory");
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(values + offset), "l"(p.v + source) : "memory");
        }
        asm volatile("cp.async.wait_all;" ::: "memory");
        __syncwarp();
        attender.page<DIRECT_PITCH>(keys, values, length - index * PAGE);
        __syncwarp();
    }
    attender.save(rows + warp * 4 * DIM, stats + warp * 4);
    __syncthreads();
    merge_pieces(rows + warp * DIM, stats + warp, min(pages, 4), 4, p.out + ((size_t)blockIdx.x * 4 + warp) * DIM);
}

// ---- Caches with any strides, which would cost more to copy than to attend over ----

struct Strides {
    int64_t page, token, head, dim;
};

// Eight warps take turns at the tokens of one sequence and query head.
__global__ void __launch_bounds__(256) strided_kernel(Problem p, Strides ks, Strides vs) {
    __shared__ __align__(16) float rows[8 * DIM];
    __shared__ float2 stats[8];
    const int warp = threadIdx.x >> 5, lane = threadIdx.x & 31;
    const int sequence = blockIdx.x / HEADS, kv_head = (blockIdx.x % HEADS) / 4, length = length_of(p, sequence);
    float q[4], acc[4] = {}, peak = -INFINITY, total = 0.0f;
#pragma unroll
    for (int j = 0; j < 4; ++j) q[j] = __bfloat162float(p.q[(size_t)blockIdx.x * DIM + j * 32 + lane]) * SCALE;
    for (int token = warp; token < length; token += 8) {
        const int64_t page = p.table[(size_t)sequence * p.pages + token / PAGE];
        const bf16* k = p.k + page * ks.page + (token % PAGE) * ks.token + kv_head * ks.head;
        const bf16* v = p.v + page * vs.page + (token % PAGE) * vs.token + kv_head * vs.head;
        float dot = 0.0f;
#pragma unroll
        for (int j = 0; j < 4; ++j) dot += q[j] * __bfloat162float(k[(j * 32 + lane) * ks.dim]);
        const float score = warp_sum(dot), top = fmaxf(peak, score);
        const float decay = exp2f(peak - top), weight = exp2f(score - top);
        peak = top;
        total = total * decay + weight;
#pragma unroll
        for (int j = 0; j < 4; ++j) acc[j] = acc[j] * decay + weight * __bfloat162float(v[(j * 32 + lane) * vs.dim]);
    }
#pragma unroll
    for (int j = 0; j < 4; ++j) rows[warp * DIM + j * 32 + lane] = acc[j];
    if (lane == 0) stats[warp] = make_float2(peak, total);
    __syncthreads();
    if (warp == 0) merge_pieces(rows, stats, min(length, 8), 1, p.out + (size_t)blockIdx.x * DIM);
}

// ---- Dispatch ----

inline void check_cache(const torch::Tensor& cache) {
    TORCH_CHECK(cache.is_cuda() && cache.scalar_type() == at::kBFloat16, "caches must be bfloat16 CUDA tensors");
    TORCH_CHECK(cache.dim() == 4 && cache.size(1) == PAGE && cache.size(2) == KV_HEADS && cache.size(3) == DIM,
                "caches must be (pages, 16, 8, 128)");
}

inline bool streamable(const torch::Tensor& cache) {
    return cache.is_contiguous() && reinterpret_cast<uintptr_t>(cache.data_ptr()) % 16 == 0;
}

inline Strides strides_of(const torch::Tensor& t) { return {t.stride(0), t.stride(1), t.stride(2), t.stride(3)}; }

inline void run_stream(const Problem& p, const torch::Tensor& q) {
    int sms = 0;
    C10_CUDA_CHECK(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, q.get_device()));
    const int blocks = (int)std::min<int64_t>(sms, (int64_t)p.sequences * p.pages);
    const int64_t rows = (int64_t)(blocks + p.sequences) * HEADS;
    torch::Tensor scratch = at::empty({rows * (DIM + 2) + 2 * p.sequences}, q.options().dtype(at::kFloat));
    float* base = raw<float>(scratch);
    const Pieces pieces = {base, reinterpret_cast<float2*>(base + rows * DIM),
                           reinterpret_cast<int2*>(base + rows * (DIM + 2))};
    launch(stream_kernel, dim3(blocks), 288, STREAM_SMEM, false, p, pieces);
    launch(merge_kernel, dim3(p.sequences * 4), 256, 0, true, pieces, p.out);
}

}  // namespace entry

torch::Tensor decode_forward(torch::Tensor q, torch::Tensor k, torch::Tensor v, torch::Tensor table,
                             torch::Tensor lengths) {
    using namespace entry;
    q = dense(q, at::kBFloat16, "q");
    const c10::cuda::CUDAGuard guard(q.device());
    table = dense(table, at::kInt, "table");
    lengths = dense(lengths, at::kInt, "lengths");
    check_cache(k);
    check_cache(v);
    TORCH_CHECK(q.dim() == 3 && q.size(1) == HEADS && q.size(2) == DIM, "q must be (sequences, 32, 128)");
    TORCH_CHECK(table.dim() == 2 && table.size(0) == q.size(0) && table.size(1) > 0, "table must be (sequences, pages)");
    TORCH_CHECK(lengths.numel() == q.size(0), "each sequence needs a length");
    torch::Tensor out = at::empty_like(q);
    if (q.size(0) == 0) return out;

    const Problem p = {raw<bf16>(q), raw<bf16>(k), raw<bf16>(v), raw<int>(table), raw<int>(lengths),
                       raw<bf16>(out), (int)q.size(0), (int)table.size(1)};
    if (!streamable(k) || !streamable(v)) {
        launch(strided_kernel, dim3(p.sequences * HEADS), 256, 0, false, p, strides_of(k), strides_of(v));
    } else if (p.pages <= 8 || p.sequences > MAX_SEQUENCES) {
        launch(direct_kernel, dim3(p.sequences * KV_HEADS), 128, 0, false, p);
    } else {
        run_stream(p, q);
    }
    return out;
}
"""

CPP_SOURCE = """
torch::Tensor decode_forward(torch::Tensor q, torch::Tensor k, torch::Tensor v, torch::Tensor table,
                             torch::Tensor lengths);
"""

_ext = load_inline(
    name="decode_attention_balanced_page_stream",
    cpp_sources=CPP_SOURCE,
    cuda_sources=CUDA_SOURCE,
    functions=["decode_forward"],
    extra_cflags=["-O3"],
    extra_cuda_cflags=["-O3", "-gencode=arch=compute_90a,code=sm_90a"],
)


class ModelNew(nn.Module):
    def forward(self, q, k_cache, v_cache, table, lengths):
        return _ext.decode_forward(q, k_cache, v_cache, table, lengths)
