"""Layer norm backward, with the statistics recomputed.

Notebook (nothing here was compiled or timed; the figures are counted from the shapes):

  The floor is two reads and one write of 64 MiB each.

  v1 "two_pass"  a row kernel saves mean and rstd, then a column kernel reads both inputs again.
                 Five passes instead of three, but any width, so it stays on as the fallback.
  v2 "block"     a block of 256 threads walks over groups of rows, four columns to a thread.
                 Three passes and few registers, but two block-wide reductions per group.
  v3 "warp"      a warp per row, column sums in registers. IN USE. No barrier in the loop, and
                 twelve warps can have 96 KiB of loads in flight on each SM.
  v4 "ring"      v3 fed from a cp.async ring, so that loads go on during the arithmetic. Costs
                 a trip through shared memory; the first thing to time against v3.

  The column sums end in one of two ways. "partials" (IN USE) writes a row per block and adds
  them in a second kernel, in a fixed order. "atomics" swaps that kernel for a memset, and the
  low bits then vary from run to run.

  Every variant centres x before squaring it: E[x^2] - E[x]^2 would save a reduction but loses
  the variance when a row has a large mean.
"""
import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

VARIANT = "warp"       # "two_pass" | "block" | "warp" | "ring"
FINISH = "partials"    # "partials" | "atomics"
ROW_WARPS = 12         # v3: 12 leaves 168 registers a thread, of which row and sums take 128
GROUP_ROWS = 4         # v2: rows that share a pair of reductions
RING_WARPS = 8         # v4: shared memory is RING_WARPS * RING_DEPTH * 8 KiB
RING_DEPTH = 3
STREAMING = True       # evict-first hints on the big tensors

CPP = r"""
#include <torch/extension.h>
#include <vector>
std::vector<torch::Tensor> ln_backward(torch::Tensor grad, torch::Tensor x, torch::Tensor weight,
                                       int64_t variant, bool atomics);
"""

CUDA = r"""
#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <algorithm>
#include <cstdint>
#include <vector>

using torch::Tensor;

constexpr int WIDTH = 1024;         // v2 to v4 are specialised to this
constexpr int QUADS = WIDTH / 4;    // float4s in a row
constexpr int PER_LANE = QUADS / 32;
constexpr float EPS = 1e-5f;
constexpr unsigned FULL = 0xffffffffu;

enum Variant { TWO_PASS = 0, BLOCK_ROWS = 1, WARP_ROWS = 2, RING_ROWS = 3 };

struct Problem {
    const float* grad;
    const float* x;
    const float* weight;
    float* grad_x;
    float* sums;    // partials: [blocks][2][width]; atomics: [2][width], zeroed
    int rows;
    int width;
    bool atomics;
};

// ---------------------------------------------------------------- small pieces

__device__ __forceinline__ float4 zero4() {
    return make_float4(0.f, 0.f, 0.f, 0.f);
}

__device__ __forceinline__ float4 add4(float4 a, float4 b) {
    return make_float4(a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w);
}

__device__ __forceinline__ float4 mul4(float4 a, float4 b) {
    return make_float4(a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w);
}

__device__ __forceinline__ float4 shift4(float4 a, float by) {
    return make_float4(a.x + by, a.y + by, a.z + by, a.w + by);
}

__device__ __forceinline__ float4 scale4(float4 a, float by) {
    return make_float4(a.x * by, a.y * by, a.z * by, a.w * by);
}

__device__ __forceinline__ float4 fma4(float4 a, float4 b, float4 c) {
    return make_float4(fmaf(a.x, b.x, c.x), fmaf(a.y, b.y, c.y), fmaf(a.z, b.z, c.z), fmaf(a.w, b.w, c.w));
}

__device__ __forceinline__ float total4(float4 a) {
    return (a.x + a.y) + (a.z + a.w);
}

__device__ __forceinline__ float dot4(float4 a, float4 b) {
    return fmaf(a.x, b.x, fmaf(a.y, b.y, fmaf(a.z, b.z, a.w * b.w)));
}

__device__ __forceinline__ float4 input_grad(float4 scaled, float4 normed, float mean_scaled, float along, float rstd) {
    return make_float4((scaled.x - mean_scaled - normed.x * along) * rstd,
                       (scaled.y - mean_scaled - normed.y * along) * rstd,
                       (scaled.z - mean_scaled - normed.z * along) * rstd,
                       (scaled.w - mean_scaled - normed.w * along) * rstd);
}

__device__ __forceinline__ float4 load_quad(const float* base, int row, int quad) {
    const float4* p = reinterpret_cast<const float4*>(base) + (int64_t)row * QUADS + quad;
#if STREAMING
    return __ldcs(p);
#else
    return __ldg(p);
#endif
}

__device__ __forceinline__ void store_quad(float* base, int row, int quad, float4 v) {
    float4* p = reinterpret_cast<float4*>(base) + (int64_t)row * QUADS + quad;
#if STREAMING
    __stcs(p, v);
#else
    *p = v;
#endif
}

__device__ __forceinline__ float warp_sum(float v) {
#pragma unroll
    for (int step = 16; step > 0; step >>= 1) v += __shfl_xor_sync(FULL, v, step);
    return v;
}

// N sums at once over 256 threads. There is only one barrier, so calls that follow one another
// must alternate between two scratch arrays.
template <int N>
__device__ __forceinline__ void block_sums(float (&v)[N], float (*scratch)[8]) {
    const int lane = threadIdx.x & 31, warp = threadIdx.x >> 5;
#pragma unroll
    for (int i = 0; i < N; ++i) {
        const float s = warp_sum(v[i]);
        if (lane == 0) scratch[i][warp] = s;
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < N; ++i) {
        float s = 0.f;
#pragma unroll
        for (int k = 0; k < 8; ++k) s += scratch[i][k];
        v[i] = s;
    }
}

// Hands over a block's sum of four columns. `which` is 0 for the weight and 1 for the bias.
__device__ __forceinline__ void emit_quad(const Problem& p, int which, int quad, float4 v) {
    if (p.atomics) {
        float* to = p.sums + which * WIDTH + quad * 4;
        atomicAdd(to + 0, v.x);
        atomicAdd(to + 1, v.y);
        atomicAdd(to + 2, v.z);
        atomicAdd(to + 3, v.w);
    } else {
        reinterpret_cast<float4*>(p.sums)[(blockIdx.x * 2 + which) * QUADS + quad] = v;
    }
}

// ---------------------------------------------------------------- v1: two passes, any width

__global__ void __launch_bounds__(256)
row_pass_kernel(Problem p, float2* __restrict__ stats) {
    __shared__ float first[1][8], second[3][8];
    const int64_t base = (int64_t)blockIdx.x * p.width;
    const float* x = p.x + base;
    const float* grad = p.grad + base;
    const float inv_width = 1.f / p.width;

    float sum[1] = {0.f};
    for (int c = threadIdx.x; c < p.width; c += 256) sum[0] += x[c];
    block_sums(sum, first);
    const float mean = sum[0] * inv_width;

    float moments[3] = {0.f, 0.f, 0.f};
    for (int c = threadIdx.x; c < p.width; c += 256) {
        const float centred = x[c] - mean, scaled = grad[c] * p.weight[c];
        moments[0] = fmaf(centred, centred, moments[0]);
        moments[1] += scaled;
        moments[2] = fmaf(scaled, centred, moments[2]);
    }
    block_sums(moments, second);
    const float rstd = rsqrtf(moments[0] * inv_width + EPS);
    const float mean_scaled = moments[1] * inv_width;
    const float along = moments[2] * inv_width * rstd;

    for (int c = threadIdx.x; c < p.width; c += 256) {
        const float normed = (x[c] - mean) * rstd;
        p.grad_x[base + c] = (grad[c] * p.weight[c] - mean_scaled - normed * along) * rstd;
    }
    if (threadIdx.x == 0) stats[blockIdx.x] = make_float2(mean, rstd);
}

__global__ void __launch_bounds__(128)
column_pass_kernel(Problem p, const float2* __restrict__ stats) {
    const int c = blockIdx.x * 128 + threadIdx.x;
    if (c >= p.width) return;
    float dw = 0.f, db = 0.f;
#pragma unroll 4
    for (int row = blockIdx.y; row < p.rows; row += gridDim.y) {
        const int64_t at = (int64_t)row * p.width + c;
        const float2 s = stats[row];
        const float g = p.grad[at];
        dw = fmaf(g, (p.x[at] - s.x) * s.y, dw);
        db += g;
    }
    if (p.atomics) {
        atomicAdd(p.sums + c, dw);
        atomicAdd(p.sums + p.width + c, db);
    } else {
        float* to = p.sums + (int64_t)blockIdx.y * 2 * p.width;
        to[c] = dw;
        to[p.width + c] = db;
    }
}

// ---------------------------------------------------------------- v2: a block per group of rows

__global__ void __launch_bounds__(256, 3)
block_kernel(Problem p) {
    __shared__ float first[GROUP_ROWS][8], second[3 * GROUP_ROWS][8];
    const int quad = threadIdx.x;
    const float4 w = reinterpret_cast<const float4*>(p.weight)[quad];
    float4 dw = zero4(), db = zero4();

    for (int top = blockIdx.x * GROUP_ROWS; top < p.rows; top += gridDim.x * GROUP_ROWS) {
        // Rows past the end are zeros, which add nothing to the column sums.
        float4 x[GROUP_ROWS], g[GROUP_ROWS];
#pragma unroll
        for (int r = 0; r < GROUP_ROWS; ++r) {
            const bool live = top + r < p.rows;
            x[r] = live ? load_quad(p.x, top + r, quad) : zero4();
            g[r] = live ? load_quad(p.grad, top + r, quad) : zero4();
        }

        float sum[GROUP_ROWS];
#pragma unroll
        for (int r = 0; r < GROUP_ROWS; ++r) sum[r] = total4(x[r]);
        block_sums(sum, first);

        float moments[3 * GROUP_ROWS];
#pragma unroll
        for (int r = 0; r < GROUP_ROWS; ++r) {
            x[r] = shift4(x[r], -sum[r] * (1.f / WIDTH));
            const float4 scaled = mul4(g[r], w);
            moments[3 * r + 0] = dot4(x[r], x[r]);
            moments[3 * r + 1] = total4(scaled);
            moments[3 * r + 2] = dot4(scaled, x[r]);
        }
        block_sums(moments, second);

#pragma unroll
        for (int r = 0; r < GROUP_ROWS; ++r) {
            const float rstd = rsqrtf(moments[3 * r] * (1.f / WIDTH) + EPS);
            const float mean_scaled = moments[3 * r + 1] * (1.f / WIDTH);
            const float along = moments[3 * r + 2] * (1.f / WIDTH) * rstd;
            const float4 normed = scale4(x[r], rstd);
            dw = fma4(g[r], normed, dw);
            db = add4(db, g[r]);
            if (top + r < p.rows)
                store_quad(p.grad_x, top + r, quad, input_grad(mul4(g[r], w), normed, mean_scaled, along, rstd));
        }
    }
    emit_quad(p, 0, quad, dw);
    emit_quad(p, 1, quad, db);
}

// ---------------------------------------------------------------- shared by v3 and v4

// Volatile on purpose: hoisted out of the row loop, the weights would take 32 more registers.
__device__ __forceinline__ float4 read_shared(const float4* p) {
    float4 v;
    asm volatile("ld.volatile.shared.v4.f32 {%0,%1,%2,%3}, [%4];"
                 : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w)
                 : "r"((uint32_t)__cvta_generic_to_shared(p))
                 : "memory");
    return v;
}

// One row, held by one warp. Lane l has quads l, l + 32, ...; x and g are used up.
__device__ __forceinline__ void warp_row(const Problem& p, int row, int lane, const float4* weight,
                                         float4 (&x)[PER_LANE], float4 (&g)[PER_LANE],
                                         float4 (&dw)[PER_LANE], float4 (&db)[PER_LANE]) {
    float sum = 0.f;
#pragma unroll
    for (int i = 0; i < PER_LANE; ++i) sum += total4(x[i]);
    const float mean = warp_sum(sum) * (1.f / WIDTH);

    float m2 = 0.f;
#pragma unroll
    for (int i = 0; i < PER_LANE; ++i) {
        x[i] = shift4(x[i], -mean);
        m2 += dot4(x[i], x[i]);
    }
    const float rstd = rsqrtf(warp_sum(m2) * (1.f / WIDTH) + EPS);

    // The column sums take the raw gradient first, so that it can be scaled in place.
    float mean_scaled = 0.f, along = 0.f;
#pragma unroll
    for (int i = 0; i < PER_LANE; ++i) {
        x[i] = scale4(x[i], rstd);
        dw[i] = fma4(g[i], x[i], dw[i]);
        db[i] = add4(db[i], g[i]);
        g[i] = mul4(g[i], read_shared(weight + i * 32 + lane));
        mean_scaled += total4(g[i]);
        along += dot4(g[i], x[i]);
    }
    mean_scaled = warp_sum(mean_scaled) * (1.f / WIDTH);
    along = warp_sum(along) * (1.f / WIDTH);

#pragma unroll
    for (int i = 0; i < PER_LANE; ++i)
        store_quad(p.grad_x, row, i * 32 + lane, input_grad(g[i], x[i], mean_scaled, along, rstd));
}

// Adds one set of column sums over the block's warps. `scratch` holds WARPS rows and may
// overlay anything that the row loop used.
template <int WARPS>
__device__ __forceinline__ void fold_warps(const Problem& p, int which, const float4 (&mine)[PER_LANE],
                                           float4* scratch) {
    const int lane = threadIdx.x & 31, warp = threadIdx.x >> 5;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < PER_LANE; ++i) scratch[warp * QUADS + i * 32 + lane] = mine[i];
    __syncthreads();
    for (int quad = threadIdx.x; quad < QUADS; quad += WARPS * 32) {
        float4 s = scratch[quad];
#pragma unroll
        for (int k = 1; k < WARPS; ++k) s = add4(s, scratch[k * QUADS + quad]);
        emit_quad(p, which, quad, s);
    }
}

__device__ __forceinline__ void stage_weight(const Problem& p, float4* to) {
    for (int quad = threadIdx.x; quad < QUADS; quad += blockDim.x)
        to[quad] = reinterpret_cast<const float4*>(p.weight)[quad];
    __syncthreads();
}

// ---------------------------------------------------------------- v3: a warp per row

constexpr int WARP_SMEM = ROW_WARPS * WIDTH * 4;

__global__ void __launch_bounds__(ROW_WARPS * 32, 1)
warp_kernel(Problem p) {
    extern __shared__ float4 pool[];  // the weights during the loop, scratch after it
    const int lane = threadIdx.x & 31, warp = threadIdx.x >> 5;
    stage_weight(p, pool);

    float4 dw[PER_LANE], db[PER_LANE];
#pragma unroll
    for (int i = 0; i < PER_LANE; ++i) dw[i] = db[i] = zero4();

    // Rows go round the blocks first, so the last, partial round is spread over all the SMs.
#pragma unroll 1
    for (int row = warp * gridDim.x + blockIdx.x; row < p.rows; row += gridDim.x * ROW_WARPS) {
        float4 x[PER_LANE], g[PER_LANE];
#pragma unroll
        for (int i = 0; i < PER_LANE; ++i) x[i] = load_quad(p.x, row, i * 32 + lane);
#pragma unroll
        for (int i = 0; i < PER_LANE; ++i) g[i] = load_quad(p.grad, row, i * 32 + lane);
        warp_row(p, row, lane, pool, x, g, dw, db);
    }
    fold_warps<ROW_WARPS>(p, 0, dw, pool);
    fold_warps<ROW_WARPS>(p, 1, db, pool);
}

// ---------------------------------------------------------------- v4: v3 behind a cp.async ring

constexpr int SLOT = 2 * QUADS;  // a row of x, then a row of grad
constexpr int RING_SMEM = (QUADS + RING_WARPS * RING_DEPTH * SLOT) * 16;
static_assert(RING_DEPTH >= 2 && RING_SMEM <= 227 * 1024, "the ring must have two slots and fit an SM");

__device__ __forceinline__ void copy_async(float4* to, const float* from) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                 :: "r"((uint32_t)__cvta_generic_to_shared(to)), "l"(from) : "memory");
}

// Commits a group even past the last row, which keeps the wait count constant.
__device__ __forceinline__ void request_row(const Problem& p, int row, int lane, float4* slot) {
    if (row < p.rows) {
        const int64_t base = (int64_t)row * WIDTH;
#pragma unroll
        for (int i = 0; i < PER_LANE; ++i) {
            const int quad = i * 32 + lane;
            copy_async(slot + quad, p.x + base + quad * 4);
            copy_async(slot + QUADS + quad, p.grad + base + quad * 4);
        }
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
}

// Each lane reads back only what it copied itself, so the ring needs no barrier.
__global__ void __launch_bounds__(RING_WARPS * 32, 1)
ring_kernel(Problem p) {
    extern __shared__ float4 pool[];
    const int lane = threadIdx.x & 31, warp = threadIdx.x >> 5;
    const int first = warp * gridDim.x + blockIdx.x, stride = gridDim.x * RING_WARPS;
    float4* ring = pool + QUADS + warp * RING_DEPTH * SLOT;

#pragma unroll
    for (int s = 0; s < RING_DEPTH - 1; ++s) request_row(p, first + s * stride, lane, ring + s * SLOT);
    stage_weight(p, pool);

    float4 dw[PER_LANE], db[PER_LANE];
#pragma unroll
    for (int i = 0; i < PER_LANE; ++i) dw[i] = db[i] = zero4();

    int head = 0, vacant = RING_DEPTH - 1;
#pragma unroll 1
    for (int row = first; row < p.rows; row += stride) {
        request_row(p, row + (RING_DEPTH - 1) * stride, lane, ring + vacant * SLOT);
        asm volatile("cp.async.wait_group %0;" :: "n"(RING_DEPTH - 1) : "memory");

        const float4* slot = ring + head * SLOT;
        float4 x[PER_LANE], g[PER_LANE];
#pragma unroll
        for (int i = 0; i < PER_LANE; ++i) {
            x[i] = slot[i * 32 + lane];
            g[i] = slot[QUADS + i * 32 + lane];
        }
        warp_row(p, row, lane, pool, x, g, dw, db);
        vacant = head;
        head = head + 1 == RING_DEPTH ? 0 : head + 1;
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
    fold_warps<RING_WARPS>(p, 0, dw, pool);
    fold_warps<RING_WARPS>(p, 1, db, pool);
}

// ---------------------------------------------------------------- adding up the partials

// A block takes 32 of the 2 * width columns, with the partial rows dealt out to 16 warps.
__global__ void __launch_bounds__(512)
finish_kernel(const float* __restrict__ partials, float* __restrict__ grad_w, float* __restrict__ grad_b,
              int parts, int width) {
    __shared__ float tile[16][32];
    const int lane = threadIdx.x & 31, warp = threadIdx.x >> 5;
    const int c = blockIdx.x * 32 + lane;
    const bool live = c < 2 * width;

    float s = 0.f;
    if (live) {
#pragma unroll 4
        for (int part = warp; part < parts; part += 16) s += partials[(int64_t)part * 2 * width + c];
    }
    tile[warp][lane] = s;
    __syncthreads();
    if (warp != 0 || !live) return;
#pragma unroll
    for (int k = 1; k < 16; ++k) s += tile[k][lane];
    if (c < width)
        grad_w[c] = s;
    else
        grad_b[c - width] = s;
}

// ---------------------------------------------------------------- host

static int ceil_div(int a, int b) {
    return (a + b - 1) / b;
}

static bool aligned16(const Tensor& t) {
    return reinterpret_cast<uintptr_t>(t.data_ptr()) % 16 == 0;
}

// How many blocks contribute to each column sum.
static int count_parts(int64_t variant, int rows, int sms) {
    switch (variant) {
        case BLOCK_ROWS: return std::min(3 * sms, ceil_div(rows, GROUP_ROWS));
        case WARP_ROWS: return std::min(sms, ceil_div(rows, ROW_WARPS));
        case RING_ROWS: return std::min(sms, ceil_div(rows, RING_WARPS));
        default: return std::min(2 * sms, ceil_div(rows, 16));
    }
}

static void launch_two_pass(const Problem& p, int parts, const Tensor& like, cudaStream_t stream) {
    Tensor saved = torch::empty({p.rows, 2}, like.options());
    float2* stats = reinterpret_cast<float2*>(saved.data_ptr<float>());
    row_pass_kernel<<<p.rows, 256, 0, stream>>>(p, stats);
    column_pass_kernel<<<dim3(ceil_div(p.width, 128), parts), 128, 0, stream>>>(p, stats);
}

static void launch_warp(const Problem& p, int parts, cudaStream_t stream) {
    if (WARP_SMEM > 48 * 1024) {
        C10_CUDA_CHECK(cudaFuncSetAttribute(warp_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, WARP_SMEM));
    }
    warp_kernel<<<parts, ROW_WARPS * 32, WARP_SMEM, stream>>>(p);
}

static void launch_ring(const Problem& p, int parts, cudaStream_t stream) {
    C10_CUDA_CHECK(cudaFuncSetAttribute(ring_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, RING_SMEM));
    ring_kernel<<<parts, RING_WARPS * 32, RING_SMEM, stream>>>(p);
}

std::vector<Tensor> ln_backward(Tensor grad, Tensor x, Tensor weight, int64_t variant, bool atomics) {
    TORCH_CHECK(grad.is_cuda() && x.is_cuda() && weight.is_cuda(), "expected CUDA tensors");
    TORCH_CHECK(x.dim() == 2 && grad.sizes() == x.sizes(), "grad and x must be matrices of one shape");
    TORCH_CHECK(weight.numel() == x.size(1), "weight must have one entry for each column");
    const c10::cuda::CUDAGuard guard(x.device());
    const cudaStream_t stream = at::cuda::getCurrentCUDAStream();
    grad = grad.contiguous();
    x = x.contiguous();
    weight = weight.contiguous();

    const int rows = x.size(0), width = x.size(1);
    Tensor grad_x = torch::empty({rows, width}, x.options());
    if (x.numel() == 0) return {grad_x, torch::zeros({width}, x.options()), torch::zeros({width}, x.options())};

    if (width != WIDTH || !aligned16(grad) || !aligned16(x) || !aligned16(weight)) variant = TWO_PASS;
    const int parts = count_parts(variant, rows, at::cuda::getCurrentDeviceProperties()->multiProcessorCount);
    Tensor sums = torch::empty({atomics ? 2 : 2 * parts, width}, x.options());
    if (atomics) {
        C10_CUDA_CHECK(cudaMemsetAsync(sums.data_ptr<float>(), 0, sizeof(float) * 2 * width, stream));
    }

    const Problem p{grad.data_ptr<float>(), x.data_ptr<float>(), weight.data_ptr<float>(),
                    grad_x.data_ptr<float>(), sums.data_ptr<float>(), rows, width, atomics};
    switch (variant) {
        case BLOCK_ROWS: block_kernel<<<parts, 256, 0, stream>>>(p); break;
        case WARP_ROWS: launch_warp(p, parts, stream); break;
        case RING_ROWS: launch_ring(p, parts, stream); break;
        default: launch_two_pass(p, parts, x, stream); break;
    }
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    if (atomics) return {grad_x, sums.select(0, 0), sums.select(0, 1)};

    Tensor grad_w = torch::empty({width}, x.options());
    Tensor grad_b = torch::empty({width}, x.options());
    finish_kernel<<<ceil_div(2 * width, 32), 512, 0, stream>>>(
        sums.data_ptr<float>(), grad_w.data_ptr<float>(), grad_b.data_ptr<float>(), parts, width);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return {grad_x, grad_w, grad_b};
}
"""

_DEFINES = {
    "ROW_WARPS": ROW_WARPS,
    "GROUP_ROWS": GROUP_ROWS,
    "RING_WARPS": RING_WARPS,
    "RING_DEPTH": RING_DEPTH,
    "STREAMING": int(STREAMING),
}
_VARIANTS = {"two_pass": 0, "block": 1, "warp": 2, "ring": 3}

_ext = load_inline(
    name="ln_backward_warp_rows_" + "_".join(str(v) for v in _DEFINES.values()),
    cpp_sources=CPP,
    cuda_sources=CUDA,
    functions=["ln_backward"],
    extra_cuda_cflags=["-O3", "-gencode=arch=compute_90,code=sm_90"]
    + [f"-D{key}={value}" for key, value in _DEFINES.items()],
)


class ModelNew(nn.Module):
    def forward(self, grad, x, weight):
        return tuple(_ext.ln_backward(grad, x, weight, _VARIANTS[VARIANT], FINISH == "atomics"))
