"""An inverted residual block in three launches.

1. Expand, ReLU6, depthwise and hardswish on haloed tiles, with each tile's channel sums.
2. The squeeze gate, folded into a copy of the projection weights for each image.
3. The projection and the residual.

That path is for 32 -> 128 channels, with vector and ragged variants. Other widths use general kernels.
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

DEV void mma16816(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0, uint32_t b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                 "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

struct Block {
    const __half *x, *expand_w, *expand_b, *depth_w, *depth_b, *squeeze_w, *squeeze_b, *project_w, *project_b;
    __half* out;
    int images, channels, hidden, height, width;
};

DEV float relu6(float v) { return fminf(fmaxf(v, 0.0f), 6.0f); }
DEV float sigmoid(float v) { return 1.0f / (1.0f + __expf(-v)); }
DEV uint32_t add2(uint32_t a, uint32_t b) { return as_bits(__hadd2(as_half2(a), as_half2(b))); }

// ---- Fast path, step 1 ----

constexpr int C = 32, HIDDEN = 128;
constexpr int TILE_H = 8, TILE_W = 28;
// The halo is one row above and below, and two columns on each side so that pixel pairs stay aligned.
constexpr int HALO_H = TILE_H + 2, HALO_W = 32, HALO = HALO_H * HALO_W;
constexpr int X_PITCH = HALO + 8;  // halves for each input channel, padded for ldmatrix
constexpr int EXPANDED_BYTES = HALO * HIDDEN * 2;
constexpr int FRONT_SMEM = EXPANDED_BYTES + C * X_PITCH * 2;

// Copies the haloed input as [channel][pixel], with zeros outside the image.
template <bool EVEN_WIDTH>
DEV void stage_input(const Block& p, __half* xs, int image, int y0, int x0) {
    const size_t plane = (size_t)p.height * p.width;
    const __half* source = p.x + (size_t)image * C * plane;
    if (EVEN_WIDTH) {
        const int pair = threadIdx.x & 15, x = x0 - 2 + pair * 2;
#pragma unroll
        for (int row = 0; row < HALO_H; ++row) {
            const int y = y0 - 1 + row;
            const bool inside = y >= 0 && y < p.height && x >= 0 && x < p.width;
            const int offset = inside ? y * p.width + x : 0;
#pragma unroll
            for (int part = 0; part < 2; ++part) {
                const int c = part * 16 + (threadIdx.x >> 4);
                asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;"
                             ::"r"(smem_address(xs + c * X_PITCH + row * HALO_W + pair * 2)),
                               "l"(source + c * plane + offset), "r"(inside ? 4 : 0) : "memory");
            }
        }
    } else {
        for (int i = threadIdx.x; i < C * HALO; i += 256) {
            const int c = i / HALO, pixel = i % HALO;
            const int y = y0 - 1 + pixel / HALO_W, x = x0 - 2 + pixel % HALO_W;
            const bool inside = y >= 0 && y < p.height && x >= 0 && x < p.width;
            xs[c * X_PITCH + pixel] = inside ? source[c * plane + y * p.width + x] : __float2half(0.0f);
        }
    }
}

// A warp's 32 rows of the expand weights, as mma B fragments. The rows are permuted so that a lane's
// accumulators are eight consecutive channels, which it can store at once.
struct Expander {
    uint32_t w[4][4];
    float2 bias[4];

    DEV void load(const Block& p, int quarter, int lane) {
        const int g = lane >> 2, t = lane & 3;
#pragma unroll
        for (int j = 0; j < 4; ++j) {
            const int channel = quarter * 32 + (g >> 1) * 8 + j * 2 + (g & 1);
            const uint32_t* row = reinterpret_cast<const uint32_t*>(p.expand_w + channel * C);
#pragma unroll
            for (int i = 0; i < 4; ++i) w[j][i] = __ldg(row + i * 4 + t);
            bias[j] = unpack2(__ldg(reinterpret_cast<const uint32_t*>(p.expand_b) + quarter * 16 + t * 4 + j));
        }
    }

    // Expands 16 halo pixels. Pixels outside the image become the depthwise convolution's zero padding.
    // Odd pixels swap the 64-byte halves of each 128 bytes, which keeps the stores free of conflicts.
    DEV void run(const Block& p, const __half* xs, uint8_t* expanded, int first, int quarter, int lane, int y0, int x0) {
        uint32_t a[2][4];
#pragma unroll
        for (int k = 0; k < 2; ++k) {
            const __half* row = xs + (k * 16 + (lane & 7) + (lane >> 4) * 8) * X_PITCH + first + (lane & 8);
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                         : "=r"(a[k][0]), "=r"(a[k][1]), "=r"(a[k][2]), "=r"(a[k][3])
                         : "r"(smem_address(row)) : "memory");
        }
        const __half2 zero = __float2half2_rn(0.0f), six = __float2half2_rn(6.0f);
        uint32_t v[2][4];
#pragma unroll
        for (int j = 0; j < 4; ++j) {
            float c[4] = {bias[j].x, bias[j].y, bias[j].x, bias[j].y};
            mma16816(c, a[0][0], a[0][1], a[0][2], a[0][3], w[j][0], w[j][1]);
            mma16816(c, a[1][0], a[1][1], a[1][2], a[1][3], w[j][2], w[j][3]);
            v[0][j] = as_bits(__hmin2(__hmax2(__floats2half2_rn(c[0], c[1]), zero), six));
            v[1][j] = as_bits(__hmin2(__hmax2(__floats2half2_rn(c[2], c[3]), zero), six));
        }
#pragma unroll
        for (int r = 0; r < 2; ++r) {
            const int pixel = first + r * 8 + (lane >> 2);
            const int y = y0 - 1 + (pixel >> 5), x = x0 - 2 + (pixel & 31);
            const bool inside = y >= 0 && y < p.height && x >= 0 && x < p.width;
            const int chunk = (quarter * 4 + (lane & 3)) ^ ((pixel & 1) * 4);
            *reinterpret_cast<uint4*>(expanded + pixel * 256 + chunk * 16) =
                inside ? make_uint4(v[r][0], v[r][1], v[r][2], v[r][3]) : make_uint4(0, 0, 0, 0);
        }
    }
};

// A lane's four depthwise filters. A warp covers all channels and slides a 3 x 3 window along one row.
// The nine taps are summed in half2; the channel sums are kept in float.
struct Depthwise {
    __half2 w[9][2], bias[2];

    DEV void load(const Block& p, int lane) {
        uint32_t words[18];  // 4 channels x 9 taps
        const uint2* source = reinterpret_cast<const uint2*>(p.depth_w) + lane * 9;
#pragma unroll
        for (int i = 0; i < 9; ++i) {
            const uint2 v = __ldg(source + i);
            words[2 * i] = v.x;
            words[2 * i + 1] = v.y;
        }
#pragma unroll
        for (int pair = 0; pair < 2; ++pair) {
#pragma unroll
            for (int tap = 0; tap < 9; ++tap) {
                const int lo = pair * 18 + tap, hi = lo + 9;
                w[tap][pair] = as_half2(__byte_perm(words[lo >> 1], words[hi >> 1], (lo & 1) ? 0x5432 : 0x7610));
            }
            bias[pair] = as_half2(__ldg(reinterpret_cast<const uint32_t*>(p.depth_b) + lane * 2 + pair));
        }
    }

    DEV float4 run(const uint8_t* top_row, __half* dst, int columns, int lane) {
        const __half2 sixth = __float2half2_rn(1.0f / 6.0f), one_half = __float2half2_rn(0.5f);
        float4 sum = make_float4(0.0f, 0.0f, 0.0f, 0.0f);
        uint2 window[3][3];  // [halo column % 3][row]
#pragma unroll
        for (int column = 1; column < TILE_W + 3; ++column) {
#pragma unroll
            for (int r = 0; r < 3; ++r) {
                const int offset = (r * HALO_W + column) * 256 + ((lane * 8) ^ ((column & 1) * 64));
                window[column % 3][r] = *reinterpret_cast<const uint2*>(top_row + offset);
            }
            if (column < 3) continue;
            __half2 lo = bias[0], hi = bias[1];
#pragma unroll
            for (int tap = 0; tap < 9; ++tap) {
                const uint2 v = window[(column + 1 + tap % 3) % 3][tap / 3];
                lo = __hfma2(as_half2(v.x), w[tap][0], lo);
                hi = __hfma2(as_half2(v.y), w[tap][1], hi);
            }
            lo = __hmul2(lo, __hfma2_sat(lo, sixth, one_half));
            hi = __hmul2(hi, __hfma2_sat(hi, sixth, one_half));
            if (column - 3 < columns) {
                reinterpret_cast<uint2*>(dst + (column - 3) * HIDDEN)[lane] = make_uint2(as_bits(lo), as_bits(hi));
                sum.x += __low2float(lo);
                sum.y += __high2float(lo);
                sum.z += __low2float(hi);
                sum.w += __high2float(hi);
            }
        }
        return sum;
    }
};

// Writes h channels-last, and sums[image][tile][channel].
template <bool EVEN_WIDTH>
__global__ void __launch_bounds__(256, 2) front_kernel(Block p, __half* h, float* sums, int tiles_x, int tiles) {
    extern __shared__ uint4 dynamic_smem[];
    uint8_t* expanded = reinterpret_cast<uint8_t*>(dynamic_smem);
    __half* xs = reinterpret_cast<__half*>(expanded + EXPANDED_BYTES);
    const int warp = threadIdx.x >> 5, lane = threadIdx.x & 31;
    const int image = blockIdx.x / tiles, tile = blockIdx.x % tiles;
    const int y0 = tile / tiles_x * TILE_H, x0 = tile % tiles_x * TILE_W;
    release_successor();

    stage_input<EVEN_WIDTH>(p, xs, image, y0, x0);
    Expander expander;
    expander.load(p, warp & 3, lane);
    Depthwise depthwise;
    depthwise.load(p, lane);
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();

#pragma unroll 2
    for (int i = 0; i < HALO / 32; ++i) expander.run(p, xs, expanded, i * 32 + (warp >> 2) * 16, warp & 3, lane, y0, x0);
    __syncthreads();

    float4 sum = make_float4(0.0f, 0.0f, 0.0f, 0.0f);
    if (y0 + warp < p.height) {
        __half* dst = h + (((size_t)image * p.height + y0 + warp) * p.width + x0) * HIDDEN;
        sum = depthwise.run(expanded + warp * HALO_W * 256, dst, p.width - x0, lane);
    }
    float* row_sums = reinterpret_cast<float*>(xs);  // the input tile is no longer needed
    reinterpret_cast<float4*>(row_sums)[threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x < HIDDEN) {
        float total = 0.0f;
#pragma unroll
        for (int r = 0; r < TILE_H; ++r) total += row_sums[r * HIDDEN + threadIdx.x];
        sums[(size_t)blockIdx.x * HIDDEN + threadIdx.x] = total;
    }
}

// ---- Fast path, step 2: gated[image] = project_w * gate[image] ----

__global__ void __launch_bounds__(512) fold_gate_kernel(Block p, const float* sums, __half* gated, int tiles) {
    __shared__ float parts[4][HIDDEN], mean[HIDDEN], gate[HIDDEN];
    const int tid = threadIdx.x, row = tid >> 2, quarter = tid & 3;
    // The weights are fetched while the front kernel is still draining.
    uint32_t squeeze[16];
#pragma unroll
    for (int i = 0; i < 16; ++i) {
        squeeze[i] = __ldg(reinterpret_cast<const uint32_t*>(p.squeeze_w + row * HIDDEN) + i * 4 + quarter);
    }
    const uint4 project = __ldg(reinterpret_cast<const uint4*>(p.project_w) + tid);
    const float bias = __half2float(p.squeeze_b[row]);
    wait_for_predecessor();
    release_successor();

    float total = 0.0f;
#pragma unroll 4
    for (int tile = tid >> 7; tile < tiles; tile += 4) {
        total += __ldcg(sums + ((size_t)blockIdx.x * tiles + tile) * HIDDEN + (tid & 127));
    }
    parts[tid >> 7][tid & 127] = total;
    __syncthreads();
    if (tid < HIDDEN) mean[tid] = (parts[0][tid] + parts[1][tid] + parts[2][tid] + parts[3][tid]) / (p.height * p.width);
    __syncthreads();

    float dot = 0.0f;
#pragma unroll
    for (int i = 0; i < 16; ++i) {
        const float2 w = unpack2(squeeze[i]);
        dot += w.x * mean[i * 8 + quarter * 2] + w.y * mean[i * 8 + quarter * 2 + 1];
    }
    dot += __shfl_xor_sync(ALL_LANES, dot, 1);
    dot += __shfl_xor_sync(ALL_LANES, dot, 2);
    if (quarter == 0) gate[row] = sigmoid(dot + bias);
    __syncthreads();

    uint32_t words[4] = {project.x, project.y, project.z, project.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const float2 w = unpack2(words[i]);
        const int channel = (tid & 15) * 8 + i * 2;
        words[i] = pack2(w.x * gate[channel], w.y * gate[channel + 1]);
    }
    reinterpret_cast<uint4*>(gated + (size_t)blockIdx.x * C * HIDDEN)[tid] = make_uint4(words[0], words[1], words[2], words[3]);
}

// ---- Fast path, step 3 ----

// A warp projects 32 pixels with no shared memory. Both operands use the same permutation of k, so loads
// are 16 bytes, and the pixels are permuted so that a lane ends with eight in a row. Blocks run from the
// last image to the first, to meet the part of h that is still in L2.
template <bool VECTOR>
__global__ void __launch_bounds__(128) project_kernel(Block p, const __half* h, const __half* gated, int spans) {
    const int lane = threadIdx.x & 31, g = lane >> 2, t = lane & 3, plane = p.height * p.width;
    const int block = gridDim.x - 1 - blockIdx.x, image = block / spans;
    const int first = (block % spans) * 128 + (threadIdx.x >> 5) * 32, own = first + t * 8;
    const size_t origin = ((size_t)image * C + g) * plane + own;
    uint4 residual[4] = {};
    if (VECTOR && own < plane) {
#pragma unroll
        for (int r = 0; r < 4; ++r) residual[r] = __ldg(reinterpret_cast<const uint4*>(p.x + origin + (size_t)r * 8 * plane));
    }
    wait_for_predecessor();
    if (first >= plane) return;

    uint4 b[4][4];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
        const int pixel = min(first + (g >> 1) * 8 + j * 2 + (g & 1), plane - 1);
        const uint4* source = reinterpret_cast<const uint4*>(h + ((size_t)image * plane + pixel) * HIDDEN);
#pragma unroll
        for (int k = 0; k < 4; ++k) b[j][k] = __ldcg(source + k * 4 + t);
    }
#pragma unroll
    for (int m = 0; m < 2; ++m) {
        const uint4* weights = reinterpret_cast<const uint4*>(gated + ((size_t)image * C + m * 16 + g) * HIDDEN);
        float c[4][4] = {};
#pragma unroll
        for (int k = 0; k < 4; ++k) {
            const uint4 upper = weights[k * 4 + t], lower = weights[HIDDEN + k * 4 + t];  // rows g and g + 8
#pragma unroll
            for (int j = 0; j < 4; ++j) {
                mma16816(c[j], upper.x, lower.x, upper.y, lower.y, b[j][k].x, b[j][k].y);
                mma16816(c[j], upper.z, lower.z, upper.w, lower.w, b[j][k].z, b[j][k].w);
            }
        }
#pragma unroll
        for (int r = 0; r < 2; ++r) {
            const float bias = __half2float(__ldg(p.project_b + m * 16 + r * 8 + g));
            const size_t offset = origin + (size_t)(m * 16 + r * 8) * plane;
            if (VECTOR) {
                uint32_t v[4];
#pragma unroll
                for (int j = 0; j < 4; ++j) v[j] = pack2(c[j][r * 2] + bias, c[j][r * 2 + 1] + bias);
                const uint4 x = residual[m * 2 + r];
                if (own < plane) {
                    *reinterpret_cast<uint4*>(p.out + offset) =
                        make_uint4(add2(v[0], x.x), add2(v[1], x.y), add2(v[2], x.z), add2(v[3], x.w));
                }
            } else {
#pragma unroll
                for (int i = 0; i < 8; ++i) {
                    if (own + i >= plane) continue;
                    p.out[offset + i] = __float2half(c[i >> 1][r * 2 + (i & 1)] + bias + __half2float(p.x[offset + i]));
                }
            }
        }
    }
}

inline void run_fast(const Block& p, const torch::Tensor& x) {
    const int plane = p.height * p.width, tiles_x = cdiv(p.width, TILE_W), tiles = tiles_x * cdiv(p.height, TILE_H);
    const int64_t h_size = (int64_t)p.images * plane * HIDDEN, gated_size = (int64_t)p.images * C * HIDDEN;
    torch::Tensor scratch = at::empty({h_size + gated_size + (int64_t)p.images * tiles * HIDDEN * 2}, x.options());
    __half* h = raw<__half>(scratch);
    __half* gated = h + h_size;
    float* sums = reinterpret_cast<float*>(gated + gated_size);

    auto front = front_kernel<true>;
    if (p.width % 2 != 0) front = front_kernel<false>;
    auto project = project_kernel<true>;
    if (plane % 8 != 0) project = project_kernel<false>;
    const int spans = cdiv(plane, 128);
    launch(front, dim3(p.images * tiles), 256, FRONT_SMEM, false, p, h, sums, tiles_x, tiles);
    launch(fold_gate_kernel, dim3(p.images), 512, 0, true, p, sums, gated, tiles);
    launch(project, dim3(p.images * spans), 128, 0, true, p, h, gated, spans);
}

// ---- General path: any channel counts, channels-first throughout ----

// A 1 x 1 convolution, eight output channels a thread. EXPAND ends in ReLU6; the projection scales its
// weights by the gate and adds the residual.
template <bool EXPAND>
__global__ void __launch_bounds__(128)
pointwise_kernel(Block p, const __half* in, const float* gate, __half* out, int spans) {
    const int inputs = EXPAND ? p.channels : p.hidden, outputs = EXPAND ? p.hidden : p.channels;
    const __half* weights = EXPAND ? p.expand_w : p.project_w;
    const __half* bias = EXPAND ? p.expand_b : p.project_b;
    const int plane = p.height * p.width, image = blockIdx.x / spans, first = blockIdx.y * 8;
    const int pixel = (blockIdx.x % spans) * 128 + threadIdx.x;
    if (pixel >= plane) return;
    float acc[8] = {};
    for (int c = 0; c < inputs; ++c) {
        float v = __half2float(in[((size_t)image * inputs + c) * plane + pixel]);
        if (!EXPAND) v *= gate[(size_t)image * inputs + c];
#pragma unroll
        for (int j = 0; j < 8; ++j) acc[j] += v * __half2float(weights[(size_t)min(first + j, outputs - 1) * inputs + c]);
    }
#pragma unroll
    for (int j = 0; j < 8; ++j) {
        if (first + j >= outputs) continue;
        const size_t offset = ((size_t)image * outputs + first + j) * plane + pixel;
        const float v = acc[j] + __half2float(bias[first + j]);
        out[offset] = __float2half(EXPAND ? relu6(v) : v + __half2float(p.x[offset]));
    }
}

// A block for each plane: depthwise, hardswish and the plane's mean.
__global__ void __launch_bounds__(256) depthwise_kernel(Block p, const __half* in, __half* out, float* means) {
    __shared__ float parts[8];
    const int plane = p.height * p.width, channel = blockIdx.x % p.hidden;
    const __half* source = in + (size_t)blockIdx.x * plane;
    float w[9], sum = 0.0f;
#pragma unroll
    for (int tap = 0; tap < 9; ++tap) w[tap] = __half2float(p.depth_w[channel * 9 + tap]);
    const float bias = __half2float(p.depth_b[channel]);
    for (int pixel = threadIdx.x; pixel < plane; pixel += 256) {
        float v = bias;
#pragma unroll
        for (int tap = 0; tap < 9; ++tap) {
            const int y = pixel / p.width + tap / 3 - 1, x = pixel % p.width + tap % 3 - 1;
            if (y >= 0 && y < p.height && x >= 0 && x < p.width) v += w[tap] * __half2float(source[y * p.width + x]);
        }
        v *= relu6(v + 3.0f) * (1.0f / 6.0f);
        out[(size_t)blockIdx.x * plane + pixel] = __float2half(v);
        sum += v;
    }
    sum = warp_sum(sum);
    if ((threadIdx.x & 31) == 0) parts[threadIdx.x >> 5] = sum;
    __syncthreads();
    if (threadIdx.x < 32) {
        sum = warp_sum(threadIdx.x < 8 ? parts[threadIdx.x] : 0.0f);
        if (threadIdx.x == 0) means[blockIdx.x] = sum / plane;
    }
}

// A warp for each image and channel.
__global__ void __launch_bounds__(32) gate_kernel(Block p, const float* means, float* gate) {
    const int channel = blockIdx.x % p.hidden;
    const float* mean = means + (blockIdx.x - channel);
    float dot = 0.0f;
    for (int c = threadIdx.x; c < p.hidden; c += 32) dot += mean[c] * __half2float(p.squeeze_w[(size_t)channel * p.hidden + c]);
    dot = warp_sum(dot);
    if (threadIdx.x == 0) gate[blockIdx.x] = sigmoid(dot + __half2float(p.squeeze_b[channel]));
}

inline void run_general(const Block& p, const torch::Tensor& x) {
    const int plane = p.height * p.width, planes = p.images * p.hidden, spans = cdiv(plane, 128);
    torch::Tensor maps = at::empty({2 * (int64_t)planes * plane}, x.options());
    torch::Tensor vectors = at::empty({2 * (int64_t)planes}, x.options().dtype(at::kFloat));
    __half* expanded = raw<__half>(maps);
    __half* h = expanded + (size_t)planes * plane;
    float* means = raw<float>(vectors);
    float* gate = means + planes;
    launch(pointwise_kernel<true>, dim3(p.images * spans, cdiv(p.hidden, 8)), 128, 0, false, p, p.x, gate, expanded, spans);
    launch(depthwise_kernel, dim3(planes), 256, 0, false, p, expanded, h, means);
    launch(gate_kernel, dim3(planes), 32, 0, false, p, means, gate);
    launch(pointwise_kernel<false>, dim3(p.images * spans, cdiv(p.channels, 8)), 128, 0, false, p, h, gate, p.out, spans);
}

}  // namespace entry

torch::Tensor residual_forward(torch::Tensor x, std::vector<torch::Tensor> params) {
    using namespace entry;
    x = dense(x, at::kHalf, "x");
    const c10::cuda::CUDAGuard guard(x.device());
    TORCH_CHECK(params.size() == 8, "expected a weight and a bias for each of four layers");
    const __half* w[8];
    for (int i = 0; i < 8; ++i) {
        params[i] = dense(params[i], at::kHalf, "a parameter");
        w[i] = raw<__half>(params[i]);
    }
    TORCH_CHECK(x.dim() == 4 && x.size(1) == params[0].size(1), "x must be (images, channels, height, width)");
    torch::Tensor out = at::empty(x.sizes(), x.options());
    if (x.numel() == 0) return out;

    const Block p = {raw<__half>(x), w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], raw<__half>(out),
                     (int)x.size(0), (int)x.size(1), (int)params[0].size(0), (int)x.size(2), (int)x.size(3)};
    if (p.channels == C && p.hidden == HIDDEN) run_fast(p, x);
    else run_general(p, x);
    return out;
}
"""

CPP_SOURCE = "torch::Tensor residual_forward(torch::Tensor x, std::vector<torch::Tensor> params);"

_ext = load_inline(
    name="inverted_residual_fused_halo_tiles",
    cpp_sources=CPP_SOURCE,
    cuda_sources=CUDA_SOURCE,
    functions=["residual_forward"],
    extra_cflags=["-O3"],
    extra_cuda_cflags=["-O3", "-gencode=arch=compute_90a,code=sm_90a"],
)


class ModelNew(nn.Module):
    def __init__(self, channels, expansion):
        super().__init__()
        hidden = channels * expansion
        self.expand = nn.Conv2d(channels, hidden, 1, dtype=torch.float16)
        self.depthwise = nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden, dtype=torch.float16)
        self.squeeze = nn.Linear(hidden, hidden, dtype=torch.float16)
        self.project = nn.Conv2d(hidden, channels, 1, dtype=torch.float16)

    def forward(self, x):
        layers = (self.expand, self.depthwise, self.squeeze, self.project)
        return _ext.residual_forward(x, [p for layer in layers for p in (layer.weight, layer.bias)])
