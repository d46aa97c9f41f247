"""A 4-bit projection whose weights go from global memory to the tensor cores through registers only.

Weights are the mma's 16-row operand and tokens its 8-column one. The nibbles are turned into exact
float16 integers, and each group's scale is applied to a float32 partial sum. The dispatcher picks:

    resident  up to 4 tokens, k of 4096 or 8192: x in shared memory, a fully unrolled weight stream
    split     up to 32 tokens, any n and k: eight warps share the groups of 16 rows
    tiled     more tokens: 64 tokens x 128 rows a block, with x double-buffered in shared memory
    strided   weights that are a strided or misaligned view, read in place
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

DEV __half2 as_half2(uint32_t v) { return *reinterpret_cast<__half2*>(&v); }
DEV uint32_t as_bits(__half2 v) { return *reinterpret_cast<uint32_t*>(&v); }
DEV uint32_t pack2(float lo, float hi) { return as_bits(__floats2half2_rn(lo, hi)); }
DEV float2 unpack2(uint32_t v) { return __half22float2(as_half2(v)); }

DEV void mma16816(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0, uint32_t b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                 "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

constexpr int GROUP = 128;

struct Problem {
    const __half* x;
    const uint32_t* packed;
    const __half* scales;
    __half* out;
    int tokens, n, k;
};

// Weights are read once, so they bypass L1.
DEV uint4 load_weights(const uint4* p) {
    uint4 v;
    asm volatile("ld.global.nc.L1::no_allocate.L2::128B.v4.u32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(p));
    return v;
}

DEV uint4 load_cached(const uint4* p) {
    uint4 v;
    asm volatile("ld.global.nc.v4.u32 {%0,%1,%2,%3}, [%4];" : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(p));
    return v;
}

DEV uint32_t word_of(const uint4& v, int j) { return j == 0 ? v.x : j == 1 ? v.y : j == 2 ? v.z : v.w; }

// (word & MASK) | 1024.0 in both halves, as one instruction.
template <uint32_t MASK>
DEV __half2 splice(uint32_t word) {
    uint32_t v;
    asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(v) : "r"(word), "n"(MASK), "n"(0x64006400));
    return as_half2(v);
}

// A word's eight weights, less 8, as the pairs (0, 4), (1, 5), (2, 6) and (3, 7).
// A low nibble lands as 1024 + w and a high one as 1024 + 16 w; both corrections are exact.
DEV uint4 dequantise(uint32_t word) {
    const __half2 low_offset = as_half2(0x64086408u);   // 1032
    const __half2 sixteenth = as_half2(0x2c002c00u);    // 1 / 16
    const __half2 high_offset = as_half2(0xd480d480u);  // -72
    const uint32_t upper = word >> 8;
    return make_uint4(as_bits(__hsub2(splice<0x000f000fu>(word), low_offset)),
                      as_bits(__hfma2(splice<0x00f000f0u>(word), sixteenth, high_offset)),
                      as_bits(__hsub2(splice<0x000f000fu>(upper), low_offset)),
                      as_bits(__hfma2(splice<0x00f000f0u>(upper), sixteenth, high_offset)));
}

// Puts eight activations in the order in which dequantise() yields the weights.
DEV uint4 interleave(const uint4& v) {
    return make_uint4(__byte_perm(v.x, v.z, 0x5410), __byte_perm(v.x, v.z, 0x7632),
                      __byte_perm(v.y, v.w, 0x5410), __byte_perm(v.y, v.w, 0x7632));
}

// One word of row g and of row g + 8, against the matching activations of token g.
DEV void multiply_word(float (&c)[4], const uint4& upper, const uint4& lower, const uint4& x) {
    mma16816(c, upper.x, lower.x, upper.y, lower.y, x.x, x.y);
    mma16816(c, upper.z, lower.z, upper.w, lower.w, x.z, x.w);
}

DEV void add_scaled(float (&acc)[4], const float (&c)[4], float upper, float lower) {
    acc[0] += c[0] * upper;
    acc[1] += c[1] * upper;
    acc[2] += c[2] * lower;
    acc[3] += c[3] * lower;
}

// ---- Resident: the decode fast path ----

template <int TOKENS, int STEPS>
struct Resident {
    static constexpr int GROUPS = 8 * STEPS, K = GROUPS * GROUP;
    static constexpr int X_CHUNKS = TOKENS * K / 8;
    static constexpr int SCALE_PITCH = GROUPS + 8;
    static constexpr int SMEM = X_CHUNKS * 16 + 64 * SCALE_PITCH * 2 + 8 * TOKENS * 64 * 4;
};

// A block owns 64 rows. Its 16 warps are 2 halves of the rows x 8 slices of k, STEPS groups to a slice.
// Each lane keeps DEPTH groups of four rows in flight, which is 128 KB for the block.
template <int TOKENS, int STEPS>
__global__ void __launch_bounds__(512, 1) resident_kernel(Problem p) {
    using Shape = Resident<TOKENS, STEPS>;
    constexpr int DEPTH = 4, X_LOADS = Shape::X_CHUNKS / 512, ROW_CHUNKS = Shape::K / 32;
    static_assert(STEPS >= DEPTH && STEPS <= 8 && Shape::X_CHUNKS % 512 == 0, "unsupported shape");
    extern __shared__ uint4 dynamic_smem[];
    uint4* xs = dynamic_smem;  // [group][word][token][lane of the quad]
    __half* scales = reinterpret_cast<__half*>(xs + Shape::X_CHUNKS);
    float* partial = reinterpret_cast<float*>(scales + 64 * Shape::SCALE_PITCH);
    const int tid = threadIdx.x, warp = tid >> 5, g = (tid & 31) >> 2, t = tid & 3;
    const int slice = warp & 7, own_row = (warp >> 3) * 32 + g, row0 = blockIdx.x * 64;

    // x and the scales are requested first, so that they do not queue behind the weights.
    uint4 staged[X_LOADS];
#pragma unroll
    for (int i = 0; i < X_LOADS; ++i) {
        const int slot = i * 512 + tid;
        const int token = min((slot >> 2) % TOKENS, p.tokens - 1);
        const int word = (slot / (4 * TOKENS)) & 3, group = slot / (16 * TOKENS);
        staged[i] = load_cached(reinterpret_cast<const uint4*>(p.x) + token * (Shape::K / 8) + group * 16 + t * 4 + word);
    }
    const bool scale_loader = tid < 64 * STEPS;
    uint4 staged_scales = make_uint4(0, 0, 0, 0);
    if (scale_loader) staged_scales = load_cached(reinterpret_cast<const uint4*>(p.scales) + (size_t)row0 * STEPS + tid);

    const uint4* source =
        reinterpret_cast<const uint4*>(p.packed) + (size_t)(row0 + own_row) * ROW_CHUNKS + slice * STEPS * 4 + t;
    uint4 ring[DEPTH][4];
#pragma unroll
    for (int step = 0; step < DEPTH; ++step) {
#pragma unroll
        for (int r = 0; r < 4; ++r) ring[step][r] = load_weights(source + r * 8 * ROW_CHUNKS + step * 4);
    }

#pragma unroll
    for (int i = 0; i < X_LOADS; ++i) xs[i * 512 + tid] = interleave(staged[i]);
    if (scale_loader) {
        *reinterpret_cast<uint4*>(scales + (tid / STEPS) * Shape::SCALE_PITCH + (tid % STEPS) * 8) = staged_scales;
    }
    __syncthreads();

    // Columns past TOKENS repeat earlier tokens and are dropped below.
    float acc[2][4] = {};
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
        const int group = slice * STEPS + step;
        float c[2][4] = {};
#pragma unroll
        for (int j = 0; j < 4; ++j) {
            const uint4 x = xs[((group * 4 + j) * TOKENS + g % TOKENS) * 4 + t];
#pragma unroll
            for (int m = 0; m < 2; ++m) {
                multiply_word(c[m], dequantise(word_of(ring[step % DEPTH][2 * m], j)),
                              dequantise(word_of(ring[step % DEPTH][2 * m + 1], j)), x);
            }
        }
        if (step + DEPTH < STEPS) {
#pragma unroll
            for (int r = 0; r < 4; ++r) ring[step % DEPTH][r] = load_weights(source + r * 8 * ROW_CHUNKS + (step + DEPTH) * 4);
        }
#pragma unroll
        for (int m = 0; m < 2; ++m) {
            const __half* scale = scales + (own_row + m * 16) * Shape::SCALE_PITCH + group;
            add_scaled(acc[m], c[m], __half2float(scale[0]), __half2float(scale[8 * Shape::SCALE_PITCH]));
        }
    }

#pragma unroll
    for (int m = 0; m < 2; ++m) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const int token = t * 2 + (i & 1);
            if (token < TOKENS) partial[(slice * TOKENS + token) * 64 + own_row + m * 16 + (i >> 1) * 8] = acc[m][i];
        }
    }
    __syncthreads();
    if (tid < p.tokens * 64) {
        float sum = 0.0f;
#pragma unroll
        for (int s = 0; s < 8; ++s) sum += partial[s * TOKENS * 64 + tid];
        p.out[(size_t)(tid >> 6) * p.n + row0 + (tid & 63)] = __float2half(sum);
    }
}

// ---- Shared by the split and tiled kernels ----

// A lane's view of rows `row` and `row + 8`. Rows past the end repeat the last and are never stored.
struct RowPair {
    struct Group {
        uint4 upper, lower;
        float upper_scale, lower_scale;
    };
    const uint4* words[2];
    const __half* scales[2];

    DEV void init(const Problem& p, int row, int t) {
#pragma unroll
        for (int r = 0; r < 2; ++r) {
            const size_t clamped = min(row + r * 8, p.n - 1);
            words[r] = reinterpret_cast<const uint4*>(p.packed) + clamped * (p.k / 32) + t;
            scales[r] = p.scales + clamped * (p.k / GROUP);
        }
    }

    DEV Group load(int group) const {
        Group v;
        v.upper = load_weights(words[0] + group * 4);
        v.lower = load_weights(words[1] + group * 4);
        v.upper_scale = __half2float(__ldg(scales[0] + group));
        v.lower_scale = __half2float(__ldg(scales[1] + group));
        return v;
    }
};

// ---- Split: any n and k, up to 8 * OCTETS tokens ----

template <int OCTETS>
__global__ void __launch_bounds__(256) split_kernel(Problem p) {
    __shared__ float partial[8][OCTETS * 8][17];
    const int warp = threadIdx.x >> 5, g = (threadIdx.x & 31) >> 2, t = threadIdx.x & 3;
    const int row0 = blockIdx.x * 16, groups = p.k / GROUP;
    RowPair rows;
    rows.init(p, row0 + g, t);
    const uint4* x[OCTETS];
#pragma unroll
    for (int o = 0; o < OCTETS; ++o) {
        x[o] = reinterpret_cast<const uint4*>(p.x + (size_t)min(o * 8 + g, p.tokens - 1) * p.k) + t * 4;
    }

    float acc[OCTETS][4] = {};
    RowPair::Group next = rows.load(min(warp, groups - 1));
    for (int group = warp; group < groups; group += 8) {
        const RowPair::Group now = next;
        if (group + 8 < groups) next = rows.load(group + 8);
        float c[OCTETS][4] = {};
#pragma unroll
        for (int j = 0; j < 4; ++j) {
            const uint4 upper = dequantise(word_of(now.upper, j)), lower = dequantise(word_of(now.lower, j));
#pragma unroll
            for (int o = 0; o < OCTETS; ++o) multiply_word(c[o], upper, lower, interleave(__ldg(x[o] + group * 16 + j)));
        }
#pragma unroll
        for (int o = 0; o < OCTETS; ++o) add_scaled(acc[o], c[o], now.upper_scale, now.lower_scale);
    }

#pragma unroll
    for (int o = 0; o < OCTETS; ++o) {
#pragma unroll
        for (int i = 0; i < 4; ++i) partial[warp][o * 8 + t * 2 + (i & 1)][g + (i >> 1) * 8] = acc[o][i];
    }
    __syncthreads();
    for (int i = threadIdx.x; i < p.tokens * 16; i += 256) {
        const int token = i >> 4, row = i & 15;
        float sum = 0.0f;
#pragma unroll
        for (int w = 0; w < 8; ++w) sum += partial[w][token][row];
        if (row0 + row < p.n) p.out[(size_t)token * p.n + row0 + row] = __float2half(sum);
    }
}

// ---- Tiled: many tokens ----

// Each warp owns 16 rows for all of k and reuses every dequantised word for 64 tokens.
__global__ void __launch_bounds__(256) tiled_kernel(Problem p) {
    __shared__ uint4 xs[2][4 * 256];  // [buffer][word][token][lane of the quad]
    const int tid = threadIdx.x, lane = tid & 31, t = tid & 3;
    const int row = blockIdx.x * 128 + (tid >> 5) * 16 + (lane >> 2), token0 = blockIdx.y * 64;
    const int groups = p.k / GROUP;
    RowPair rows;
    rows.init(p, row, t);
    const uint4* x = reinterpret_cast<const uint4*>(p.x + (size_t)min(token0 + (tid >> 2), p.tokens - 1) * p.k) + t * 4;

    uint4 staged[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) staged[j] = __ldg(x + j);
    RowPair::Group next = rows.load(0);
    float acc[8][4] = {};
    for (int group = 0; group < groups; ++group) {
        uint4* tile = xs[group & 1];
#pragma unroll
        for (int j = 0; j < 4; ++j) tile[j * 256 + tid] = interleave(staged[j]);
        __syncthreads();  // one barrier is enough: the other buffer was last read before it
        const RowPair::Group now = next;
        if (group + 1 < groups) {
            next = rows.load(group + 1);
#pragma unroll
            for (int j = 0; j < 4; ++j) staged[j] = __ldg(x + (group + 1) * 16 + j);
        }
        float c[8][4] = {};
#pragma unroll
        for (int j = 0; j < 4; ++j) {
            const uint4 upper = dequantise(word_of(now.upper, j)), lower = dequantise(word_of(now.lower, j));
#pragma unroll
            for (int o = 0; o < 8; ++o) multiply_word(c[o], upper, lower, tile[j * 256 + o * 32 + lane]);
        }
#pragma unroll
        for (int o = 0; o < 8; ++o) add_scaled(acc[o], c[o], now.upper_scale, now.lower_scale);
    }

#pragma unroll
    for (int o = 0; o < 8; ++o) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const int token = token0 + o * 8 + t * 2 + (i & 1), column = row + (i >> 1) * 8;
            if (token < p.tokens && column < p.n) p.out[(size_t)token * p.n + column] = __float2half(acc[o][i]);
        }
    }
}

// ---- Strided: a copy of the weights would cost more than the product ----

// A warp for each row and four tokens.
__global__ void __launch_bounds__(128) strided_kernel(Problem p, int64_t row_stride, int64_t word_stride) {
    const int lane = threadIdx.x & 31, row = blockIdx.x * 4 + (threadIdx.x >> 5), token0 = blockIdx.y * 4;
    if (row >= p.n) return;
    float acc[4] = {};
    for (int word = lane; word < p.k / 8; word += 32) {
        const uint4 w = dequantise(p.packed[row * row_stride + word * word_stride]);
        const float scale = __half2float(p.scales[(size_t)row * (p.k / GROUP) + word / 16]);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const __half* source = p.x + (size_t)min(token0 + i, p.tokens - 1) * p.k;
            const uint4 x = interleave(__ldg(reinterpret_cast<const uint4*>(source) + word));
            float dot = 0.0f;
#pragma unroll
            for (int j = 0; j < 4; ++j) {
                const float2 a = unpack2(word_of(w, j)), b = unpack2(word_of(x, j));
                dot += a.x * b.x + a.y * b.y;
            }
            acc[i] += dot * scale;
        }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#pragma unroll
        for (int step = 16; step > 0; step >>= 1) acc[i] += __shfl_xor_sync(ALL_LANES, acc[i], step);
        if (lane == 0 && token0 + i < p.tokens) p.out[(size_t)(token0 + i) * p.n + row] = __float2half(acc[i]);
    }
}

// ---- Dispatch ----

template <int TOKENS, int STEPS>
void run_resident(const Problem& p) {
    launch(resident_kernel<TOKENS, STEPS>, dim3(p.n / 64), 512, Resident<TOKENS, STEPS>::SMEM, false, p);
}

template <int STEPS>
void pick_resident(const Problem& p) {
    if (p.tokens == 1) run_resident<1, STEPS>(p);
    else if (p.tokens == 2) run_resident<2, STEPS>(p);
    else run_resident<4, STEPS>(p);
}

inline void dispatch(const Problem& p) {
    const bool decode = p.tokens <= 4 && p.n % 64 == 0 && p.n >= 4096;
    const dim3 strips(cdiv(p.n, 16));
    if (decode && p.k == 8192) pick_resident<8>(p);
    else if (decode && p.k == 4096) pick_resident<4>(p);
    else if (p.tokens <= 8) launch(split_kernel<1>, strips, 256, 0, false, p);
    else if (p.tokens <= 16) launch(split_kernel<2>, strips, 256, 0, false, p);
    else if (p.tokens <= 32) launch(split_kernel<4>, strips, 256, 0, false, p);
    else launch(tiled_kernel, dim3(cdiv(p.n, 128), cdiv(p.tokens, 64)), 256, 0, false, p);
}

}  // namespace entry

torch::Tensor gemv_forward(torch::Tensor x, torch::Tensor packed, torch::Tensor scales) {
    using namespace entry;
    x = dense(x, at::kHalf, "x");
    const c10::cuda::CUDAGuard guard(x.device());
    scales = dense(scales, at::kHalf, "scales");
    TORCH_CHECK(packed.is_cuda() && packed.scalar_type() == at::kInt, "packed must be an int32 CUDA tensor");
    TORCH_CHECK(x.dim() == 2 && packed.dim() == 2, "x and packed must be matrices");
    const int64_t tokens = x.size(0), n = packed.size(0), k = x.size(1);
    TORCH_CHECK(k > 0 && k % GROUP == 0 && packed.size(1) * 8 == k, "k must be a multiple of 128 and match packed");
    TORCH_CHECK(scales.numel() == n * (k / GROUP), "scales must be (n, k / 128)");
    torch::Tensor out = at::empty({tokens, n}, x.options());
    if (out.numel() == 0) return out;

    const Problem p = {raw<__half>(x), raw<uint32_t>(packed), raw<__half>(scales), raw<__half>(out),
                       (int)tokens, (int)n, (int)k};
    if (packed.is_contiguous() && reinterpret_cast<uintptr_t>(p.packed) % 16 == 0) {
        dispatch(p);
    } else {
        launch(strided_kernel, dim3(cdiv(p.n, 4), cdiv(p.tokens, 4)), 128, 0, false, p, packed.stride(0), packed.stride(1));
    }
    return out;
}
"""

CPP_SOURCE = "torch::Tensor gemv_forward(torch::Tensor x, torch::Tensor packed, torch::Tensor scales);"

_ext = load_inline(
    name="int4_gemv_register_dequant_mma",
    cpp_sources=CPP_SOURCE,
    cuda_sources=CUDA_SOURCE,
    functions=["gemv_forward"],
    extra_cflags=["-O3"],
    extra_cuda_cflags=["-O3", "-gencode=arch=compute_90a,code=sm_90a"],
)


class ModelNew(nn.Module):
    def forward(self, x, packed, scales):
        return _ext.gemv_forward(x, packed, scales)
