"""Transposed convolution as four 2x2 convolutions, one for each output parity.

Output (2y + py, 2x + px) reads input (y + py - a, x + px - b) through the
tap (1 - py + 2a, 1 - px + 2b), for a and b in {0, 1}. Operands are fp16 with
fp32 sums. The norm, GELU and gate are applied to the accumulators.
"""
import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

DEVICE_CODE = r"""
#include <torch/types.h>
#include <c10/cuda/CUDAStream.h>
#include <c10/cuda/CUDAException.h>
#include <cuda_fp16.h>
#include <algorithm>

struct Problem {
    const float* x;
    const float* skip;
    const float4* channel;  // conv bias, gamma, beta, gate bias
    float* out;
    int batch;
    int height;
    int width;
    float eps;
};

constexpr int kC = 32;
constexpr int kRows = 4;
constexpr int kCols = 16;
constexpr int kPatchCols = kCols + 2;
constexpr int kPatchPixels = (kRows + 2) * kPatchCols;
constexpr int kPixelWords = 20;  // 16 channel pairs, padded for ldmatrix
constexpr int kFragments = 16 * 4 * 32;

struct Tile {
    int image;
    int y;
    int x;
};

__device__ __forceinline__ Tile locate(int index, int across, int down) {
    Tile tile;
    tile.x = index % across * kCols;
    tile.y = index / across % down * kRows;
    tile.image = index / (across * down);
    return tile;
}

// erf by Abramowitz and Stegun 7.1.25, good to about 3e-5.
__device__ __forceinline__ float gelu(float h) {
    const float z = fabsf(h) * 0.70710678f;
    const float t = __fdividef(1.0f, fmaf(0.47047f, z, 1.0f));
    const float poly = t * fmaf(t, fmaf(t, 0.3739278f, -0.0479399f), 0.1740121f);
    return fmaxf(h, 0.0f) - fabsf(h) * poly * __expf(-z * z);
}

__device__ __forceinline__ float finish(float unit, float skip, const float4& channel) {
    const float h = fmaf(unit, channel.y, channel.z);
    return gelu(h) + __fdividef(skip, 1.0f + __expf(-h - channel.w));
}

__device__ __forceinline__ float quad_sum(float v) {
    v += __shfl_xor_sync(0xffffffffu, v, 1);
    v += __shfl_xor_sync(0xffffffffu, v, 2);
    return v;
}

__device__ __forceinline__ void read_pixels(unsigned (&a)[4], const __half2* from) {
    const unsigned address = static_cast<unsigned>(__cvta_generic_to_shared(from));
    asm volatile(
        "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
        : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3])
        : "r"(address)
        : "memory");
}

__device__ __forceinline__ void multiply(float (&sum)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Half of the block takes each half of the channels, a pixel to a thread.
__device__ __forceinline__ void fetch_patch(float (&held)[16], const Problem& p, const Tile& tile) {
    const int pixel = threadIdx.x & 127;
    const int y = tile.y - 1 + pixel / kPatchCols;
    const int x = tile.x - 1 + pixel % kPatchCols;
    const bool live = pixel < kPatchPixels && y >= 0 && y < p.height && x >= 0 && x < p.width;
    const int plane = p.height * p.width;
    const long long first = (long long)(tile.image * kC + (threadIdx.x >> 7) * 16) * plane + y * p.width + x;
#pragma unroll
    for (int c = 0; c < 16; ++c) {
        held[c] = live ? __ldg(p.x + first + c * plane) : 0.0f;
    }
}

__device__ __forceinline__ void store_patch(__half2* patch, const float (&held)[16]) {
    const int pixel = threadIdx.x & 127;
    if (pixel >= kPatchPixels) {
        return;
    }
    uint4* to = reinterpret_cast<uint4*>(patch + pixel * kPixelWords + (threadIdx.x >> 7) * 8);
#pragma unroll
    for (int v = 0; v < 2; ++v) {
        uint4 bits;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            reinterpret_cast<__half2*>(&bits)[i] = __floats2half2_rn(held[8 * v + 2 * i], held[8 * v + 2 * i + 1]);
        }
        to[v] = bits;
    }
}

// Persistent blocks. A warp makes 32 pixels of one output row, and the next
// patch is in flight during the epilogue.
__global__ void __launch_bounds__(256, 2) fused_upsample(Problem p, const uint4* __restrict__ fragments) {
    __shared__ uint4 taps[kFragments];
    __shared__ __align__(16) __half2 patches[kPatchPixels * kPixelWords];
    __shared__ float4 channel[kC];

    const int lane = threadIdx.x & 31;
    const int row = threadIdx.x >> 6;
    const int py = (threadIdx.x >> 5) & 1;
    const int group = lane >> 2;
    const int c0 = (lane & 3) * 2;
    const int across = (p.width + kCols - 1) / kCols;
    const int down = (p.height + kRows - 1) / kRows;
    const int total = across * down * p.batch;
    const int out_plane = 4 * p.height * p.width;

    float held[16];
    fetch_patch(held, p, locate(blockIdx.x, across, down));
    for (int i = threadIdx.x; i < kFragments; i += 256) {
        taps[i] = fragments[i];
    }
    if (threadIdx.x < kC) {
        channel[threadIdx.x] = p.channel[threadIdx.x];
    }

    for (int index = blockIdx.x; index < total; index += gridDim.x) {
        const Tile tile = locate(index, across, down);
        store_patch(patches, held);

        const int y = tile.y + row;
        const size_t origin = (size_t)(tile.image * kC + c0) * out_plane
                            + (2 * y + py) * 2 * p.width
                            + 2 * (tile.x + group);
        bool live[2];
        float2 skip[2][8];
#pragma unroll
        for (int s = 0; s < 2; ++s) {
            live[s] = y < p.height && tile.x + group + 8 * s < p.width;
#pragma unroll
            for (int i = 0; i < 8; ++i) {
                const float* from = p.skip + origin + (i / 2 * 8 + i % 2) * out_plane + 16 * s;
                skip[s][i] = live[s] ? __ldcs(reinterpret_cast<const float2*>(from)) : make_float2(0.0f, 0.0f);
            }
        }
        __syncthreads();

        float sum[2][4][4];
#pragma unroll
        for (int j = 0; j < 4; ++j) {
#pragma unroll
            for (int e = 0; e < 4; ++e) {
                sum[0][j][e] = channel[8 * j + c0 + e % 2].x;
                sum[1][j][e] = sum[0][j][e];
            }
        }
#pragma unroll
        for (int a = 0; a < 2; ++a) {
            const int ky = 1 - py + 2 * a;
#pragma unroll
            for (int shift = 0; shift < 3; ++shift) {
                const int pixel = (row + 1 + py - a) * kPatchCols + shift + (lane & 15);
                const __half2* from = patches + pixel * kPixelWords + (lane >> 4) * 4;
                unsigned low[4];
                unsigned high[4];
                read_pixels(low, from);
                read_pixels(high, from + 8);
#pragma unroll
                for (int px = 0; px < 2; ++px) {
                    const int b = 1 + px - shift;
                    if (b < 0 || b > 1) {
                        continue;
                    }
                    const int kx = 1 - px + 2 * b;
#pragma unroll
                    for (int j = 0; j < 4; ++j) {
                        const uint4 w = taps[((ky * 4 + kx) * 4 + j) * 32 + lane];
                        multiply(sum[px][j], low, w.x, w.y);
                        multiply(sum[px][j], high, w.z, w.w);
                    }
                }
            }
        }
        __syncthreads();

        const int next = index + gridDim.x;
        if (next < total) {
            fetch_patch(held, p, locate(next, across, down));
        }

#pragma unroll
        for (int s = 0; s < 2; ++s) {
            float scale[2];
#pragma unroll
            for (int px = 0; px < 2; ++px) {
                float mean = 0.0f;
#pragma unroll
                for (int j = 0; j < 4; ++j) {
                    mean += sum[px][j][2 * s] + sum[px][j][2 * s + 1];
                }
                mean = quad_sum(mean) * (1.0f / kC);
                float spread = 0.0f;
#pragma unroll
                for (int i = 0; i < 8; ++i) {
                    float& v = sum[px][i / 2][2 * s + i % 2];
                    v -= mean;
                    spread = fmaf(v, v, spread);
                }
                scale[px] = rsqrtf(quad_sum(spread) * (1.0f / kC) + p.eps);
            }
#pragma unroll
            for (int i = 0; i < 8; ++i) {
                const int c = i / 2 * 8 + i % 2;
                const float4 constants = channel[c + c0];
                float2 result;
                result.x = finish(sum[0][i / 2][2 * s + i % 2] * scale[0], skip[s][i].x, constants);
                result.y = finish(sum[1][i / 2][2 * s + i % 2] * scale[1], skip[s][i].y, constants);
                if (live[s]) {
                    __stcs(reinterpret_cast<float2*>(p.out + origin + c * out_plane + 16 * s), result);
                }
            }
        }
    }
}

// Any channel counts: a thread to an output pixel, with `out` holding the
// convolution until the statistics are known.
__global__ void direct_upsample(Problem p, const float* __restrict__ weight, int inputs, int outputs) {
    const int plane = p.height * p.width;
    const int pixel = blockIdx.x * blockDim.x + threadIdx.x;
    if (pixel >= 4 * plane) {
        return;
    }
    const int oy = pixel / (2 * p.width);
    const int ox = pixel % (2 * p.width);
    const float* image = p.x + (size_t)blockIdx.y * inputs * plane;
    const size_t step = (size_t)4 * plane;
    const size_t origin = blockIdx.y * step * outputs + pixel;

    float mean = 0.0f;
    float spread = 0.0f;
    for (int o = 0; o < outputs; ++o) {
        float v = p.channel[o].x;
        for (int tap = 0; tap < 4; ++tap) {
            const int ky = 1 - (oy & 1) + (tap & 2);
            const int kx = 1 - (ox & 1) + 2 * (tap & 1);
            const int y = (oy + 1 - ky) / 2;
            const int x = (ox + 1 - kx) / 2;
            if (y < 0 || y >= p.height || x < 0 || x >= p.width) {
                continue;
            }
            for (int c = 0; c < inputs; ++c) {
                v = fmaf(image[c * plane + y * p.width + x], weight[(c * outputs + o) * 16 + ky * 4 + kx], v);
            }
        }
        p.out[origin + o * step] = v;
        const float delta = v - mean;
        mean += delta / (o + 1);
        spread += delta * (v - mean);
    }
    const float scale = rsqrtf(spread / outputs + p.eps);
    for (int o = 0; o < outputs; ++o) {
        const size_t where = origin + o * step;
        p.out[where] = finish((p.out[where] - mean) * scale, p.skip[where], p.channel[o]);
    }
}

static int resident_blocks(int device) {
    int processors = 0;
    C10_CUDA_CHECK(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device));
    return 2 * processors;
}

at::Tensor upsample_gate(at::Tensor x, at::Tensor skip, at::Tensor weight, at::Tensor channel, double eps) {
    at::Tensor out = at::empty_like(skip);
    Problem p;
    p.x = x.data_ptr<float>();
    p.skip = skip.data_ptr<float>();
    p.channel = reinterpret_cast<const float4*>(channel.data_ptr<float>());
    p.out = out.data_ptr<float>();
    p.batch = x.size(0);
    p.height = x.size(2);
    p.width = x.size(3);
    p.eps = static_cast<float>(eps);
    cudaStream_t stream = c10::cuda::getCurrentCUDAStream();

    if (weight.scalar_type() == at::kHalf) {
        static const int resident = resident_blocks(x.get_device());
        const int tiles = p.batch * ((p.height + kRows - 1) / kRows) * ((p.width + kCols - 1) / kCols);
        const uint4* fragments = static_cast<const uint4*>(weight.data_ptr());
        fused_upsample<<<std::min(tiles, resident), 256, 0, stream>>>(p, fragments);
    } else {
        const dim3 grid((4 * p.height * p.width + 127) / 128, p.batch);
        direct_upsample<<<grid, 128, 0, stream>>>(p, weight.data_ptr<float>(), (int)x.size(1), (int)skip.size(1));
    }
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}
"""

native = load_inline(
    name="parity_upsample_gate",
    cpp_sources="at::Tensor upsample_gate(at::Tensor, at::Tensor, at::Tensor, at::Tensor, double);",
    cuda_sources=DEVICE_CODE,
    functions=["upsample_gate"],
    extra_cuda_cflags=["-O3", "--use_fast_math"],
)


def to_fragments(weight):
    """(in, out, 4, 4) to mma B fragments: [tap][n-tile][lane][register][element]."""
    # in = 8 * register + 2 * quad lane + element; out = 8 * n-tile + group
    split = weight.reshape(4, 4, 2, 4, 8, 16)
    return split.permute(5, 3, 4, 1, 0, 2).contiguous().half()


class ModelNew(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.up = nn.ConvTranspose2d(in_channels, out_channels, 4, stride=2, padding=1)
        self.norm = nn.LayerNorm(out_channels)
        self.gate_bias = nn.Parameter(torch.randn(out_channels, 1, 1))
        self.constants = None

    def repack(self):
        weight = self.up.weight.detach().contiguous()
        if weight.shape[:2] == (32, 32):
            weight = to_fragments(weight)
        columns = [self.up.bias, self.norm.weight, self.norm.bias, self.gate_bias.flatten()]
        return weight, torch.stack(columns, dim=1).detach().contiguous(), self.norm.eps

    def forward(self, x, skip):
        if self.constants is None:
            self.constants = self.repack()
        return native.upsample_gate(x.contiguous(), skip.contiguous(), *self.constants)
