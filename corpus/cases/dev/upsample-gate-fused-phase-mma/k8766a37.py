"""Transposed convolution + channel layer norm + GELU + gate.

Notebook (nothing here was compiled or timed; the figures are counted from the shapes):

  v1 "planar"  torch convolves, one thread per pixel does the rest. Takes any channel count,
               so it stays on as the fallback. Writes and rereads a 38 MB intermediate.
  v2 "nhwc"    the same split with a channels-last convolution, and the transpose back folded
               into the epilogue. Still has the intermediate.
  v3 "simt"    all fused, in plain fp32. No intermediate, but 1.2 G FMAs on the CUDA cores.
               The one to reach for when TF32 rounding is under suspicion.
  v4 "mma"     all fused, TF32 tensor cores. IN USE. 85 MB of traffic is all that is left.

The decomposition behind v3 and v4: output pixel (2y + py, 2x + px) is a 2x2 convolution. Its
tap (ty, tx) reads input (y + py - ty, x + px - tx) with weight (1 - py + 2 ty, 1 - px + 2 tx).

Not tried: fp16 operands (half the MMAs, but the inputs would need scaling to stay in range).
"""
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.cpp_extension import load_inline

VARIANT = "mma"      # "planar" | "nhwc" | "simt" | "mma"
GELU_MODE = 2        # 0 erff, 1 rational erf, 2 hardware tanh (about 1e-3 off, against 1e-2 allowed)
MMA_ROWS = 1         # input rows per warp; 2 halves the weight reads and doubles the accumulators
MMA_WARPS = 8        # even: half the warps take even output rows, half take odd ones
EARLY_SKIP = True    # load skip before the MMAs; turn off with MMA_ROWS = 2 to save registers
STREAMING = True     # evict-first hints on skip and out

CPP = r"""
#include <torch/extension.h>
using torch::Tensor;
Tensor tail_planar(Tensor h, Tensor skip, Tensor bias, Tensor gamma, Tensor beta, Tensor gate, double eps);
Tensor tail_nhwc(Tensor h, Tensor skip, Tensor bias, Tensor gamma, Tensor beta, Tensor gate, double eps);
Tensor fused_simt(Tensor x, Tensor w, Tensor skip, Tensor bias, Tensor gamma, Tensor beta, Tensor gate, double eps);
Tensor fused_mma(Tensor x, Tensor w, Tensor skip, Tensor bias, Tensor gamma, Tensor beta, Tensor gate, double eps);
"""

CUDA = r"""
#include <torch/extension.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <cstdint>

using torch::Tensor;

constexpr int CH = 32;
constexpr unsigned FULL = 0xffffffffu;

// Everything that comes after the convolution.
struct Tail {
    const float* skip;
    const float* bias;
    const float* gamma;
    const float* beta;
    const float* gate;
    float* out;
    float eps;
};

// ---------------------------------------------------------------- pointwise pieces

__device__ __forceinline__ float gelu_of(float h) {
#if GELU_MODE == 0
    return 0.5f * h * (1.f + erff(h * 0.70710678f));
#elif GELU_MODE == 1
    // Abramowitz and Stegun 7.1.26, arranged as relu(h) - |h| * tail probability.
    const float z = fabsf(h) * 0.70710678f;
    const float t = __fdividef(1.f, fmaf(0.3275911f, z, 1.f));
    float p = fmaf(1.061405429f, t, -1.453152027f);
    p = fmaf(p, t, 1.421413741f);
    p = fmaf(p, t, -0.284496736f);
    p = fmaf(p, t, 0.254829592f);
    return fmaxf(h, 0.f) - 0.5f * fabsf(h) * p * t * __expf(-z * z);
#else
    const float u = h * fmaf(0.0356774081f, h * h, 0.7978845608f);
    float t;
    asm("tanh.approx.f32 %0, %1;" : "=f"(t) : "f"(u));
    const float half_h = 0.5f * h;
    return fmaf(half_h, t, half_h);
#endif
}

// The sigmoid stays on exp: a large skip would magnify the absolute error of tanh.approx.
__device__ __forceinline__ float gated(float normed, float skip, float gamma, float beta, float gate) {
    const float h = fmaf(normed, gamma, beta);
    return gelu_of(h) + __fdividef(skip, 1.f + __expf(-(h + gate)));
}

template <typename T>
__device__ __forceinline__ T load_once(const float* p) {
#if STREAMING
    return __ldcs(reinterpret_cast<const T*>(p));
#else
    return __ldg(reinterpret_cast<const T*>(p));
#endif
}

template <typename T>
__device__ __forceinline__ void store_once(float* p, T v) {
#if STREAMING
    __stcs(reinterpret_cast<T*>(p), v);
#else
    *reinterpret_cast<T*>(p) = v;
#endif
}

// ---------------------------------------------------------------- v1: planar tail

__global__ void __launch_bounds__(256)
planar_kernel(const float* __restrict__ h, Tail tail, int channels, int64_t plane, int64_t pixels) {
    const int64_t i = (int64_t)blockIdx.x * 256 + threadIdx.x;
    if (i >= pixels) return;
    const int64_t base = (i / plane) * channels * plane + i % plane;

    // Welford, so that h is read twice instead of three times.
    float mean = 0.f, m2 = 0.f;
    for (int c = 0; c < channels; ++c) {
        const float v = h[base + c * plane] + tail.bias[c];
        const float d = v - mean;
        mean += __fdividef(d, (float)(c + 1));
        m2 = fmaf(d, v - mean, m2);
    }
    const float rstd = rsqrtf(m2 / channels + tail.eps);
    for (int c = 0; c < channels; ++c) {
        const int64_t at = base + c * plane;
        const float normed = (h[at] + tail.bias[c] - mean) * rstd;
        const float s = load_once<float>(tail.skip + at);
        store_once(tail.out + at, gated(normed, s, tail.gamma[c], tail.beta[c], tail.gate[c]));
    }
}

// ---------------------------------------------------------------- v2: channels-last tail

constexpr int NHWC_PIXELS = 128;

__global__ void __launch_bounds__(NHWC_PIXELS)
nhwc_kernel(const float* __restrict__ h, Tail tail, int64_t plane, int64_t pixels) {
    __shared__ float tile[NHWC_PIXELS][CH + 1];
    const int64_t first = (int64_t)blockIdx.x * NHWC_PIXELS;

    for (int e = threadIdx.x; e < NHWC_PIXELS * CH; e += NHWC_PIXELS) {
        const int p = e / CH, c = e % CH;
        tile[p][c] = first + p < pixels ? h[first * CH + e] + tail.bias[c] : 0.f;
    }
    __syncthreads();

    const int64_t i = first + threadIdx.x;
    if (i >= pixels) return;
    float v[CH];
    float mean = 0.f;
#pragma unroll
    for (int c = 0; c < CH; ++c) {
        v[c] = tile[threadIdx.x][c];
        mean += v[c];
    }
    mean *= 1.f / CH;
    float m2 = 0.f;
#pragma unroll
    for (int c = 0; c < CH; ++c) {
        v[c] -= mean;
        m2 = fmaf(v[c], v[c], m2);
    }
    const float rstd = rsqrtf(m2 * (1.f / CH) + tail.eps);
    const int64_t base = (i / plane) * CH * plane + i % plane;
#pragma unroll
    for (int c = 0; c < CH; ++c) {
        const int64_t at = base + c * plane;
        const float s = load_once<float>(tail.skip + at);
        store_once(tail.out + at, gated(v[c] * rstd, s, tail.gamma[c], tail.beta[c], tail.gate[c]));
    }
}

// ---------------------------------------------------------------- v3: fused, CUDA cores

// A thread owns two neighbouring output pixels. blockIdx.y is the row parity, so a block
// needs half of the weights.
__global__ void __launch_bounds__(128)
simt_kernel(const float* __restrict__ x, const float* __restrict__ w, Tail tail, int H, int W, int64_t sites) {
    __shared__ __align__(16) float ws[2][CH][CH][4];  // [ty][ci][co][kx]
    const int py = blockIdx.y;
    for (int e = threadIdx.x; e < 2 * CH * CH * 4; e += 128) {
        const int kx = e & 3, co = (e >> 2) & 31, ci = (e >> 7) & 31, ty = e >> 12;
        ws[ty][ci][co][kx] = w[((ci * CH + co) * 4 + 1 - py + 2 * ty) * 4 + kx];
    }
    __syncthreads();

    const int64_t i = (int64_t)blockIdx.x * 128 + threadIdx.x;
    if (i >= sites) return;
    const int col = i % W, row = (i / W) % H;
    const int64_t in_plane = (int64_t)H * W, n = i / in_plane;

    float even[CH], odd[CH];
#pragma unroll
    for (int c = 0; c < CH; ++c) even[c] = odd[c] = tail.bias[c];

    for (int ty = 0; ty < 2; ++ty) {
        const int iy = row + py - ty;
        if (iy < 0 || iy >= H) continue;
        const float* src = x + n * CH * in_plane + (int64_t)iy * W + col;
        for (int ci = 0; ci < CH; ++ci, src += in_plane) {
            const float left = col > 0 ? src[-1] : 0.f;
            const float mid = src[0];
            const float right = col + 1 < W ? src[1] : 0.f;
#pragma unroll
            for (int c = 0; c < CH; ++c) {
                const float4 k = *reinterpret_cast<const float4*>(ws[ty][ci][c]);
                even[c] = fmaf(mid, k.y, fmaf(left, k.w, even[c]));
                odd[c] = fmaf(right, k.x, fmaf(mid, k.z, odd[c]));
            }
        }
    }

    float mean_e = 0.f, mean_o = 0.f;
#pragma unroll
    for (int c = 0; c < CH; ++c) {
        mean_e += even[c];
        mean_o += odd[c];
    }
    float m2_e = 0.f, m2_o = 0.f;
#pragma unroll
    for (int c = 0; c < CH; ++c) {
        even[c] -= mean_e * (1.f / CH);
        odd[c] -= mean_o * (1.f / CH);
        m2_e = fmaf(even[c], even[c], m2_e);
        m2_o = fmaf(odd[c], odd[c], m2_o);
    }
    const float rstd_e = rsqrtf(m2_e * (1.f / CH) + tail.eps);
    const float rstd_o = rsqrtf(m2_o * (1.f / CH) + tail.eps);
    const int64_t plane = 4 * in_plane;
    const int64_t base = n * CH * plane + (int64_t)(2 * row + py) * 2 * W + 2 * col;
#pragma unroll
    for (int c = 0; c < CH; ++c) {
        const float2 s = load_once<float2>(tail.skip + base + c * plane);
        const float gamma = tail.gamma[c], beta = tail.beta[c], gate = tail.gate[c];
        store_once(tail.out + base + c * plane,
                   make_float2(gated(even[c] * rstd_e, s.x, gamma, beta, gate),
                               gated(odd[c] * rstd_o, s.y, gamma, beta, gate)));
    }
}

// ---------------------------------------------------------------- v4: fused, tensor cores

constexpr int TILE_W = 16;
constexpr int TILE_H = MMA_ROWS * MMA_WARPS / 2;
constexpr int HALO_W = TILE_W + 2;
constexpr int HALO = (TILE_H + 2) * HALO_W;
// 8 mod 16: the four channels that a half warp reads land on different banks.
constexpr int PITCH = (HALO + 7) / 16 * 16 + 8;
constexpr int FRAGMENTS = 2 * 2 * 4 * 4 * 2 * 32;  // [py][ty][k step][n tile][px][lane]

__device__ __forceinline__ uint32_t to_tf32(float v) {
    uint32_t r;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(r) : "f"(v));
    return r;
}

__device__ __forceinline__ void mma_tf32(float (&d)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3,
                                         uint32_t b0, uint32_t b1) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

__device__ __forceinline__ float quad_sum(float v) {
    v += __shfl_xor_sync(FULL, v, 1);
    return v + __shfl_xor_sync(FULL, v, 2);
}

// Four output pixels, of which `room` (even) or more lie inside the row. With an odd input
// width the rows are only 8-byte aligned, hence the narrow form.
template <bool WIDE>
__device__ __forceinline__ float4 load_four(const float* p, int room) {
    float4 v = make_float4(0.f, 0.f, 0.f, 0.f);
    if (WIDE) {
        if (room > 0) v = load_once<float4>(p);
    } else {
        if (room > 0) {
            const float2 a = load_once<float2>(p);
            v.x = a.x;
            v.y = a.y;
        }
        if (room > 2) {
            const float2 b = load_once<float2>(p + 2);
            v.z = b.x;
            v.w = b.y;
        }
    }
    return v;
}

template <bool WIDE>
__device__ __forceinline__ void store_four(float* p, float4 v, int room) {
    if (WIDE) {
        if (room > 0) store_once(p, v);
    } else {
        if (room > 0) store_once(p, make_float2(v.x, v.y));
        if (room > 2) store_once(p + 2, make_float2(v.z, v.w));
    }
}

// One uint4 holds a lane's B fragments for both horizontal taps. Redone on every call, since
// the weights may have changed.
__global__ void __launch_bounds__(128)
pack_kernel(const float* __restrict__ w, uint4* __restrict__ packed) {
    const int e = blockIdx.x * 128 + threadIdx.x;
    const int lane = e & 31, px = (e >> 5) & 1, j = (e >> 6) & 3;
    const int ks = (e >> 8) & 3, ty = (e >> 10) & 1, py = e >> 11;
    const int ci = ks * 8 + (lane & 3), co = j * 8 + (lane >> 2);
    const float* lo = w + ((ci * CH + co) * 4 + 1 - py + 2 * ty) * 4 + 1 - px;
    const float* hi = lo + 4 * CH * 16;
    packed[e] = make_uint4(to_tf32(lo[0]), to_tf32(hi[0]), to_tf32(lo[2]), to_tf32(hi[2]));
}

// MMA row g stands for input column 2g and row g + 8 for column 2g + 1. With both px phases a
// thread then owns output columns 4g .. 4g + 3, so it stores float4s with no transpose.
template <bool WIDE>
__global__ void __launch_bounds__(MMA_WARPS * 32, 16 / MMA_WARPS)
mma_kernel(const float* __restrict__ x, const uint4* __restrict__ packed, Tail tail,
           int H, int W, int tiles_x, int tiles_y) {
    __shared__ __align__(16) uint32_t xs[CH * PITCH];
    __shared__ float4 params[CH];  // bias, gamma, beta, gate

    const int lane = threadIdx.x & 31, warp = threadIdx.x >> 5;
    const int g = lane >> 2, t = lane & 3;
    const int py = warp & 1, local_row = (warp >> 1) * MMA_ROWS;
    const int x0 = (blockIdx.x % tiles_x) * TILE_W;
    const int y0 = (blockIdx.x / tiles_x % tiles_y) * TILE_H;
    const int64_t n = blockIdx.x / (tiles_x * tiles_y);
    const int in_plane = H * W, plane = 4 * in_plane;

    const float* image = x + n * CH * in_plane;
    const float* skip = tail.skip + n * CH * plane;
    float* out = tail.out + n * CH * plane;

    // Issue every input load before the first use.
    constexpr int SWEEPS = (HALO + 31) / 32, PER_WARP = CH / MMA_WARPS;
    float staged[SWEEPS][PER_WARP];
#pragma unroll
    for (int s = 0; s < SWEEPS; ++s) {
        const int e = s * 32 + lane;
        const int iy = y0 - 1 + e / HALO_W, ix = x0 - 1 + e % HALO_W;
        const bool inside = e < HALO && iy >= 0 && iy < H && ix >= 0 && ix < W;
#pragma unroll
        for (int c = 0; c < PER_WARP; ++c)
            staged[s][c] = inside ? __ldg(image + (warp * PER_WARP + c) * in_plane + iy * W + ix) : 0.f;
    }

    int at[MMA_ROWS], room[MMA_ROWS];
#pragma unroll
    for (int r = 0; r < MMA_ROWS; ++r) {
        const int y = y0 + local_row + r, ox = 2 * x0 + 4 * g;
        at[r] = 2 * t * plane + (2 * y + py) * 2 * W + ox;
        room[r] = y < H ? 2 * W - ox : 0;
    }

#if EARLY_SKIP
    float4 early[MMA_ROWS][8];
#pragma unroll
    for (int r = 0; r < MMA_ROWS; ++r) {
#pragma unroll
        for (int c = 0; c < 8; ++c)
            early[r][c] = load_four<WIDE>(skip + at[r] + ((c >> 1) * 8 + (c & 1)) * plane, room[r]);
    }
#endif

    if (threadIdx.x < CH)
        params[lane] = make_float4(tail.bias[lane], tail.gamma[lane], tail.beta[lane], tail.gate[lane]);
#pragma unroll
    for (int s = 0; s < SWEEPS; ++s) {
        const int e = s * 32 + lane;
#pragma unroll
        for (int c = 0; c < PER_WARP; ++c)
            if (e < HALO) xs[(warp * PER_WARP + c) * PITCH + e] = to_tf32(staged[s][c]);
    }
    __syncthreads();

    float acc[MMA_ROWS][2][4][4];  // [row][px][n tile][2 * column + channel]
#pragma unroll
    for (int j = 0; j < 4; ++j) {
#pragma unroll
        for (int e = 0; e < 4; ++e) {
            const float b = params[j * 8 + 2 * t + (e & 1)].x;
#pragma unroll
            for (int r = 0; r < MMA_ROWS; ++r) acc[r][0][j][e] = acc[r][1][j][e] = b;
        }
    }

    const uint4* weights = packed + py * (FRAGMENTS / 2) + lane;
#pragma unroll 2
    for (int step = 0; step < 8; ++step) {
        const int ty = step >> 2, ks = step & 3;
        // Input columns 2g - 1 .. 2g + 2 of channels t (lo) and t + 4 (hi).
        uint32_t lo[MMA_ROWS][4], hi[MMA_ROWS][4];
#pragma unroll
        for (int r = 0; r < MMA_ROWS; ++r) {
            const uint32_t* p = xs + (ks * 8 + t) * PITCH + (local_row + r + 1 + py - ty) * HALO_W + 2 * g;
#pragma unroll
            for (int q = 0; q < 4; q += 2) {
                const uint2 a = *reinterpret_cast<const uint2*>(p + q);
                const uint2 b = *reinterpret_cast<const uint2*>(p + 4 * PITCH + q);
                lo[r][q] = a.x;
                lo[r][q + 1] = a.y;
                hi[r][q] = b.x;
                hi[r][q + 1] = b.y;
            }
        }
#pragma unroll
        for (int j = 0; j < 4; ++j) {
#pragma unroll
            for (int px = 0; px < 2; ++px) {
                const uint4 b = __ldg(weights + ((step * 4 + j) * 2 + px) * 32);
#pragma unroll
                for (int r = 0; r < MMA_ROWS; ++r) {
                    mma_tf32(acc[r][px][j], lo[r][px + 1], lo[r][px + 2], hi[r][px + 1], hi[r][px + 2], b.x, b.y);
                    mma_tf32(acc[r][px][j], lo[r][px], lo[r][px + 1], hi[r][px], hi[r][px + 1], b.z, b.w);
                }
            }
        }
    }

#pragma unroll
    for (int r = 0; r < MMA_ROWS; ++r) {
        // A pixel's 32 channels sit in one quad, eight to a thread.
        float v[4][8];
#pragma unroll
        for (int p = 0; p < 4; ++p) {
            float sum = 0.f;
#pragma unroll
            for (int c = 0; c < 8; ++c) {
                v[p][c] = acc[r][p & 1][c >> 1][(p & 2) + (c & 1)];
                sum += v[p][c];
            }
            const float mean = quad_sum(sum) * (1.f / CH);
            float m2 = 0.f;
#pragma unroll
            for (int c = 0; c < 8; ++c) {
                v[p][c] -= mean;
                m2 = fmaf(v[p][c], v[p][c], m2);
            }
            const float rstd = rsqrtf(quad_sum(m2) * (1.f / CH) + tail.eps);
#pragma unroll
            for (int c = 0; c < 8; ++c) v[p][c] *= rstd;
        }
#pragma unroll
        for (int c = 0; c < 8; ++c) {
            const int channel = (c >> 1) * 8 + (c & 1);  // plus 2t, which at[] already has
            const float4 k = params[channel + 2 * t];
#if EARLY_SKIP
            const float4 s = early[r][c];
#else
            const float4 s = load_four<WIDE>(skip + at[r] + channel * plane, room[r]);
#endif
            const float4 o = make_float4(gated(v[0][c], s.x, k.y, k.z, k.w), gated(v[1][c], s.y, k.y, k.z, k.w),
                                         gated(v[2][c], s.z, k.y, k.z, k.w), gated(v[3][c], s.w, k.y, k.z, k.w));
            store_four<WIDE>(out + at[r] + channel * plane, o, room[r]);
        }
    }
}

// ---------------------------------------------------------------- host

static Tail make_tail(const Tensor& skip, const Tensor& bias, const Tensor& gamma, const Tensor& beta,
                      const Tensor& gate, const Tensor& out, double eps) {
    TORCH_CHECK(skip.is_cuda() && skip.is_contiguous(), "skip must be a contiguous CUDA tensor");
    return Tail{skip.data_ptr<float>(), bias.data_ptr<float>(), gamma.data_ptr<float>(),
                beta.data_ptr<float>(), gate.data_ptr<float>(), out.data_ptr<float>(), (float)eps};
}

static void check_fused(const Tensor& x, const Tensor& skip) {
    TORCH_CHECK(x.size(1) == CH && skip.size(1) == CH, "the fused kernels need 32 channels");
    TORCH_CHECK(skip.size(0) == x.size(0) && skip.size(2) == 2 * x.size(2) && skip.size(3) == 2 * x.size(3),
                "skip must be twice the size of x");
}

static unsigned blocks_for(int64_t items, int per_block) {
    return (unsigned)((items + per_block - 1) / per_block);
}

Tensor tail_planar(Tensor h, Tensor skip, Tensor bias, Tensor gamma, Tensor beta, Tensor gate, double eps) {
    TORCH_CHECK(h.sizes() == skip.sizes(), "skip must match the upsampled image");
    const c10::cuda::CUDAGuard guard(h.device());
    Tensor out = torch::empty(skip.sizes(), skip.options());
    const int64_t plane = h.size(2) * h.size(3), pixels = h.size(0) * plane;
    planar_kernel<<<blocks_for(pixels, 256), 256, 0, c10::cuda::getCurrentCUDAStream()>>>(
        h.data_ptr<float>(), make_tail(skip, bias, gamma, beta, gate, out, eps), (int)h.size(1), plane, pixels);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}

Tensor tail_nhwc(Tensor h, Tensor skip, Tensor bias, Tensor gamma, Tensor beta, Tensor gate, double eps) {
    TORCH_CHECK(h.sizes() == skip.sizes() && h.size(1) == CH, "expected 32 channels and a matching skip");
    const c10::cuda::CUDAGuard guard(h.device());
    Tensor out = torch::empty(skip.sizes(), skip.options());
    const int64_t plane = h.size(2) * h.size(3), pixels = h.size(0) * plane;
    nhwc_kernel<<<blocks_for(pixels, NHWC_PIXELS), NHWC_PIXELS, 0, c10::cuda::getCurrentCUDAStream()>>>(
        h.data_ptr<float>(), make_tail(skip, bias, gamma, beta, gate, out, eps), plane, pixels);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}

Tensor fused_simt(Tensor x, Tensor w, Tensor skip, Tensor bias, Tensor gamma, Tensor beta, Tensor gate, double eps) {
    check_fused(x, skip);
    const c10::cuda::CUDAGuard guard(x.device());
    Tensor out = torch::empty(skip.sizes(), skip.options());
    const int H = x.size(2), W = x.size(3);
    const int64_t sites = x.size(0) * H * W;
    simt_kernel<<<dim3(blocks_for(sites, 128), 2), 128, 0, c10::cuda::getCurrentCUDAStream()>>>(
        x.data_ptr<float>(), w.data_ptr<float>(), make_tail(skip, bias, gamma, beta, gate, out, eps), H, W, sites);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}

Tensor fused_mma(Tensor x, Tensor w, Tensor skip, Tensor bias, Tensor gamma, Tensor beta, Tensor gate, double eps) {
    check_fused(x, skip);
    const c10::cuda::CUDAGuard guard(x.device());
    const cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
    Tensor out = torch::empty(skip.sizes(), skip.options());
    Tensor scratch = torch::empty({FRAGMENTS * 4}, x.options());
    uint4* packed = reinterpret_cast<uint4*>(scratch.data_ptr<float>());
    const Tail tail = make_tail(skip, bias, gamma, beta, gate, out, eps);

    const int H = x.size(2), W = x.size(3);
    const int tiles_x = blocks_for(W, TILE_W), tiles_y = blocks_for(H, TILE_H);
    const unsigned grid = (unsigned)(x.size(0) * tiles_x * tiles_y);
    pack_kernel<<<FRAGMENTS / 128, 128, 0, stream>>>(w.data_ptr<float>(), packed);
    if (W % 2 == 0)
        mma_kernel<true><<<grid, MMA_WARPS * 32, 0, stream>>>(x.data_ptr<float>(), packed, tail, H, W, tiles_x, tiles_y);
    else
        mma_kernel<false><<<grid, MMA_WARPS * 32, 0, stream>>>(x.data_ptr<float>(), packed, tail, H, W, tiles_x, tiles_y);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}
"""

_DEFINES = {
    "GELU_MODE": GELU_MODE,
    "MMA_ROWS": MMA_ROWS,
    "MMA_WARPS": MMA_WARPS,
    "EARLY_SKIP": int(EARLY_SKIP),
    "STREAMING": int(STREAMING),
}

_ext = load_inline(
    name="upsample_gate_phase_mma_" + "_".join(str(v) for v in _DEFINES.values()),
    cpp_sources=CPP,
    cuda_sources=CUDA,
    functions=["tail_planar", "tail_nhwc", "fused_simt", "fused_mma"],
    extra_cuda_cflags=["-O3", "--use_fast_math", "-gencode=arch=compute_90,code=sm_90"]
    + [f"-D{key}={value}" for key, value in _DEFINES.items()],
)


def _aligned(t):
    t = t.contiguous()
    return t if t.data_ptr() % 16 == 0 else t.clone()


class ModelNew(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.up = nn.ConvTranspose2d(in_channels, out_channels, 4, stride=2, padding=1)
        self.norm = nn.LayerNorm(out_channels)
        self.gate_bias = nn.Parameter(torch.randn(out_channels, 1, 1))
        self.variant = VARIANT if in_channels == out_channels == 32 else "planar"

    def forward(self, x, skip):
        weight = self.up.weight
        tail = (_aligned(skip), self.up.bias, self.norm.weight, self.norm.bias, self.gate_bias, self.norm.eps)
        if self.variant == "mma":
            return _ext.fused_mma(x.contiguous(), weight.contiguous(), *tail)
        if self.variant == "simt":
            return _ext.fused_simt(x.contiguous(), weight.contiguous(), *tail)

        # The tails add the convolution's bias themselves, which saves torch a pass.
        layout = torch.channels_last if self.variant == "nhwc" else torch.contiguous_format
        h = F.conv_transpose2d(x.contiguous(memory_format=layout), weight, None, stride=2, padding=1)
        h = h.contiguous(memory_format=layout)
        if self.variant == "nhwc":
            return _ext.tail_nhwc(h, *tail)
        return _ext.tail_planar(h, *tail)
