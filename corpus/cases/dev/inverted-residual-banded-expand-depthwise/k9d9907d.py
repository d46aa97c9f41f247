"""MobileNet block in three launches.

1. expand (tensor cores) + ReLU6 + depthwise + hardswish on bands of 8 rows, with channel sums
2. the squeeze gate, folded into a copy of the projection weights for each image
3. projection (tensor cores) + residual

Shapes that the banded kernels don't cover run one plain kernel for each layer.
"""

import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

_CUDA_SRC = r"""
#include <torch/types.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_fp16.h>
#include <cstdint>

constexpr int CIN = 32;
constexpr int HID = 128;
constexpr int SLAB = 32;             // hidden channels handled at a time
constexpr int SLABS = HID / SLAB;
constexpr int SLABS_PER_CTA = 2;
constexpr int BAND = 8;
constexpr int BAND_IN = BAND + 2;
constexpr int PIXEL_PITCH = SLAB + 8;  // 80 bytes, so 8 neighbours cover all banks
constexpr int MAX_WIDTH = 64;

struct Weights
{
    const half* expand_w;     // [hidden][channels]
    const half* expand_b;
    const half* taps;         // [9][hidden], repacked
    const half* depthwise_b;
    const half* squeeze_w;    // [hidden][hidden]
    const half* squeeze_b;
    const half* project_w;    // [channels][hidden]
    const half* project_b;
};

struct alignas(16) Half8
{
    half2 v[4];
};

__device__ __forceinline__ Half8 load8(const half* p)
{
    const uint4 raw = *reinterpret_cast<const uint4*>(p);
    return *reinterpret_cast<const Half8*>(&raw);
}

__device__ __forceinline__ void store8(half* p, const Half8& value)
{
    *reinterpret_cast<uint4*>(p) = *reinterpret_cast<const uint4*>(&value);
}

__device__ __forceinline__ void mma_16816(float (&d)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3,
                                          uint32_t b0, uint32_t b1)
{
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

__device__ __forceinline__ half2 relu6(half2 v)
{
    return __hmin2(__hmax2(v, __float2half2_rn(0.0f)), __float2half2_rn(6.0f));
}

__device__ __forceinline__ half2 hardswish(half2 v)
{
    return __hmul2(v, __hfma2_sat(v, __float2half2_rn(1.0f / 6.0f), __float2half2_rn(0.5f)));
}

__device__ __forceinline__ float reduce_lanes(float v, int lanes)
{
    for (int mask = lanes / 2; mask > 0; mask /= 2)
    {
        v += __shfl_xor_sync(0xffffffffu, v, mask);
    }
    return v;
}

__global__ void transpose_taps(const half* src, half* dst, int hidden)
{
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < 9 * hidden)
    {
        dst[i] = src[(i % hidden) * 9 + i / hidden];
    }
}

static int band_smem_bytes(int width)
{
    return 2 * (CIN * (BAND_IN * width + 8) + BAND_IN * (width + 2) * PIXEL_PITCH);
}

// One warp for every 8 columns. hidden_out is [image][slab][pixel][32].
__global__ void __launch_bounds__(MAX_WIDTH * 4, 2)
expand_depthwise(const half* __restrict__ x, const Weights w, half* __restrict__ hidden_out,
                 float* __restrict__ sums, int height, int width)
{
    extern __shared__ uint4 dynamic_smem[];
    const int x_pitch = BAND_IN * width + 8;
    half* x_tile = reinterpret_cast<half*>(dynamic_smem);  // [channel][band pixel]
    half* e_tile = x_tile + CIN * x_pitch;                 // [row][column + 1][slab]

    const int lane = threadIdx.x % 32;
    const int warp = threadIdx.x / 32;
    const int warps = width / 8;
    const int band = blockIdx.y;
    const int image = blockIdx.z;
    const int top = band * BAND - 1;
    const int pixels = height * width;
    const uint32_t x_addr = static_cast<uint32_t>(__cvta_generic_to_shared(x_tile));

    // The band is one contiguous run in every input plane.
    for (int c = warp; c < CIN; c += warps)
    {
        const half* plane = x + (static_cast<size_t>(image) * CIN + c) * pixels;
        for (int p = lane * 8; p < BAND_IN * width; p += 256)
        {
            const int at = top * width + p;
            const bool inside = at >= 0 && at < pixels;
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                         :
                         : "r"(x_addr + 2 * (c * x_pitch + p)), "l"(plane + (inside ? at : 0)), "r"(inside ? 16 : 0)
                         : "memory");
        }
    }

    for (int i = threadIdx.x; i < BAND_IN * 8; i += blockDim.x)
    {
        const int column = (i & 4) ? width + 1 : 0;
        half* border = e_tile + ((i / 8) * (width + 2) + column) * PIXEL_PITCH + (i % 4) * 8;
        *reinterpret_cast<uint4*>(border) = make_uint4(0, 0, 0, 0);
    }
    asm volatile("cp.async.wait_all;" ::: "memory");

    for (int s = 0; s < SLABS_PER_CTA; ++s)
    {
        const int slab = blockIdx.x * SLABS_PER_CTA + s;

        // Column g of n-tile j is channel (g / 2) * 8 + 2 * j + g % 2: a lane ends up with 8 in a row.
        uint32_t b[4][4];
        const int g = lane / 4;
        const int t = lane % 4;
#pragma unroll
        for (int j = 0; j < 4; ++j)
        {
            const int channel = slab * SLAB + (g / 2) * 8 + 2 * j + g % 2;
            const uint32_t* row = reinterpret_cast<const uint32_t*>(w.expand_w + channel * CIN);
#pragma unroll
            for (int i = 0; i < 4; ++i)
            {
                b[j][i] = __ldg(row + i * 4 + t);
            }
        }
        const Half8 expand_bias = load8(w.expand_b + slab * SLAB + t * 8);
        __syncthreads();

#pragma unroll
        for (int m = 0; m < BAND_IN / 2; ++m)
        {
            const int p0 = (m * warps + warp) * 16;
            float acc[4][4];
#pragma unroll
            for (int j = 0; j < 4; ++j)
            {
                const float2 bias = __half22float2(expand_bias.v[j]);
                acc[j][0] = bias.x;
                acc[j][1] = bias.y;
                acc[j][2] = bias.x;
                acc[j][3] = bias.y;
            }

#pragma unroll
            for (int k = 0; k < 2; ++k)
            {
                const int channel = k * 16 + (lane / 16) * 8 + lane % 8;
                uint32_t a[4];
                asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                             : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3])
                             : "r"(x_addr + 2 * (channel * x_pitch + p0 + (lane & 8))));
#pragma unroll
                for (int j = 0; j < 4; ++j)
                {
                    mma_16816(acc[j], a[0], a[1], a[2], a[3], b[j][2 * k], b[j][2 * k + 1]);
                }
            }

#pragma unroll
            for (int h = 0; h < 2; ++h)
            {
                const int p = p0 + h * 8 + g;
                const int row = 2 * m + (p >= (2 * m + 1) * width);
                const bool inside = top + row >= 0 && top + row < height;
                Half8 e;
#pragma unroll
                for (int j = 0; j < 4; ++j)
                {
                    const half2 value = relu6(__floats2half2_rn(acc[j][2 * h], acc[j][2 * h + 1]));
                    e.v[j] = inside ? value : __float2half2_rn(0.0f);
                }
                store8(e_tile + (p + 2 * row + 1) * PIXEL_PITCH + t * 8, e);
            }
        }

        // Depthwise: a thread slides down one column with 8 channels.
        const int column = warp * 8 + lane % 8;
        const int octet = (lane / 8) * 8;
        Half8 tap[9];
#pragma unroll
        for (int i = 0; i < 9; ++i)
        {
            tap[i] = load8(w.taps + i * HID + slab * SLAB + octet);
        }
        const Half8 depthwise_bias = load8(w.depthwise_b + slab * SLAB + octet);
        __syncthreads();

        half* dst = hidden_out + ((static_cast<size_t>(image) * SLABS + slab) * pixels + column) * SLAB + octet;
        Half8 open[3];
        float2 total[4] = {};

#pragma unroll
        for (int row = 0; row < BAND_IN; ++row)
        {
            open[row % 3] = depthwise_bias;
#pragma unroll
            for (int dx = 0; dx < 3; ++dx)
            {
                const Half8 e = load8(e_tile + (row * (width + 2) + column + dx) * PIXEL_PITCH + octet);
#pragma unroll
                for (int dy = 0; dy < 3; ++dy)
                {
                    if (row - dy >= 0 && row - dy < BAND)
                    {
                        Half8& target = open[(row - dy + 3) % 3];
#pragma unroll
                        for (int j = 0; j < 4; ++j)
                        {
                            target.v[j] = __hfma2(e.v[j], tap[dy * 3 + dx].v[j], target.v[j]);
                        }
                    }
                }
            }

            const int y = band * BAND + row - 2;
            if (row >= 2 && y < height)
            {
                Half8 done = open[(row + 1) % 3];
#pragma unroll
                for (int j = 0; j < 4; ++j)
                {
                    done.v[j] = hardswish(done.v[j]);
                    total[j].x += __low2float(done.v[j]);
                    total[j].y += __high2float(done.v[j]);
                }
                store8(dst + y * width * SLAB, done);
            }
        }

        const size_t part = (static_cast<size_t>(image) * gridDim.y + band) * warps + warp;
#pragma unroll
        for (int j = 0; j < 4; ++j)
        {
            const float2 pair = make_float2(reduce_lanes(total[j].x, 8), reduce_lanes(total[j].y, 8));
            if (lane % 8 == 0)
            {
                *reinterpret_cast<float2*>(sums + part * HID + slab * SLAB + octet + 2 * j) = pair;
            }
        }
    }
}

// One block for each image; both paths use it. sums is [image][parts][hidden].
__global__ void __launch_bounds__(1024)
fold_gate(const float* __restrict__ sums, const Weights w, half* __restrict__ gated,
          int parts, int channels, int hidden, float inv_pixels)
{
    extern __shared__ float vectors[];
    float* mean = vectors;
    float* gate = vectors + hidden;
    const int image = blockIdx.x;
    const int lane = threadIdx.x % 32;

    // 8 threads for each channel
    for (int c0 = 0; c0 < hidden; c0 += 128)
    {
        const int c = c0 + threadIdx.x / 8;
        float sum = 0.0f;
        for (int part = threadIdx.x % 8; part < parts && c < hidden; part += 8)
        {
            sum += sums[(static_cast<size_t>(image) * parts + part) * hidden + c];
        }
        sum = reduce_lanes(sum, 8);
        if (threadIdx.x % 8 == 0 && c < hidden)
        {
            mean[c] = sum * inv_pixels;
        }
    }
    __syncthreads();

    for (int c = threadIdx.x / 32; c < hidden; c += 32)
    {
        float dot = 0.0f;
        for (int k = lane; k < hidden; k += 32)
        {
            dot += mean[k] * __half2float(w.squeeze_w[c * hidden + k]);
        }
        dot = reduce_lanes(dot, 32) + __half2float(w.squeeze_b[c]);
        if (lane == 0)
        {
            gate[c] = 1.0f / (1.0f + __expf(-dot));
        }
    }
    __syncthreads();

    for (int i = threadIdx.x; i < channels * hidden; i += blockDim.x)
    {
        const float value = __half2float(w.project_w[i]) * gate[i % hidden];
        gated[static_cast<size_t>(image) * channels * hidden + i] = __float2half_rn(value);
    }
}

// A warp takes 32 pixels at a time, straight from global memory. Both operands use the same
// shuffled k order, so 16-byte loads are fragments as they stand.
__global__ void __launch_bounds__(128, 3)
project_residual(const half* __restrict__ hidden_in, const half* __restrict__ gated, const half* __restrict__ bias,
                 const half* __restrict__ x, half* __restrict__ out, int pixels)
{
    const int g = (threadIdx.x % 32) / 4;
    const int t = threadIdx.x % 4;
    const size_t image = gridDim.y - 1 - blockIdx.y;  // the last ones written are still in L2

    uint4 a[4][SLABS];
    float offset[4];
#pragma unroll
    for (int r = 0; r < 4; ++r)
    {
        offset[r] = __half2float(bias[r * 8 + g]);
#pragma unroll
        for (int slab = 0; slab < SLABS; ++slab)
        {
            a[r][slab] = *reinterpret_cast<const uint4*>(gated + (image * CIN + r * 8 + g) * HID + slab * SLAB + t * 8);
        }
    }

    for (int p0 = (blockIdx.x * 4 + threadIdx.x / 32) * 32; p0 < pixels; p0 += gridDim.x * 128)
    {
        float acc[2][4][4] = {};
#pragma unroll
        for (int slab = 0; slab < SLABS; ++slab)
        {
#pragma unroll
            for (int j = 0; j < 4; ++j)
            {
                const int p = min(p0 + (g / 2) * 8 + 2 * j + g % 2, pixels - 1);
                const uint4 b = __ldg(reinterpret_cast<const uint4*>(hidden_in + ((image * SLABS + slab) * pixels + p) * SLAB) + t);
#pragma unroll
                for (int m = 0; m < 2; ++m)
                {
                    const uint4 lo = a[2 * m][slab];
                    const uint4 hi = a[2 * m + 1][slab];
                    mma_16816(acc[m][j], lo.x, hi.x, lo.y, hi.y, b.x, b.y);
                    mma_16816(acc[m][j], lo.z, hi.z, lo.w, hi.w, b.z, b.w);
                }
            }
        }

        if (p0 + t * 8 < pixels)
        {
#pragma unroll
            for (int r = 0; r < 4; ++r)
            {
                const size_t at = (image * CIN + r * 8 + g) * pixels + p0 + t * 8;
                Half8 y = load8(x + at);
#pragma unroll
                for (int j = 0; j < 4; ++j)
                {
                    const float first = acc[r / 2][j][(r % 2) * 2] + offset[r];
                    const float second = acc[r / 2][j][(r % 2) * 2 + 1] + offset[r];
                    y.v[j] = __hadd2(y.v[j], __floats2half2_rn(first, second));
                }
                store8(out + at, y);
            }
        }
    }
}

// ---- any shape, NCHW throughout ----

// 1x1 convolution. With a residual it is the projection, without one the expansion.
__global__ void pointwise_plain(const half* __restrict__ in, const half* __restrict__ weight, int weight_stride,
                                const half* __restrict__ bias, const half* __restrict__ residual,
                                half* __restrict__ out, int depth, int pixels)
{
    const int p = blockIdx.x * blockDim.x + threadIdx.x;
    const size_t image = blockIdx.z;
    if (p >= pixels)
    {
        return;
    }

    const half* row = weight + image * weight_stride + blockIdx.y * depth;
    float sum = __half2float(bias[blockIdx.y]);
    for (int k = 0; k < depth; ++k)
    {
        sum += __half2float(row[k]) * __half2float(in[(image * depth + k) * pixels + p]);
    }

    const size_t at = (image * gridDim.y + blockIdx.y) * pixels + p;
    const float value = residual ? sum + __half2float(residual[at]) : fminf(fmaxf(sum, 0.0f), 6.0f);
    out[at] = __float2half_rn(value);
}

// One block for each plane; each of its 4 warps leaves a partial sum.
__global__ void depthwise_plain(const half* __restrict__ in, const Weights w, half* __restrict__ out,
                                float* __restrict__ sums, int height, int width)
{
    const int c = blockIdx.x;
    const int hidden = gridDim.x;
    const size_t plane = (static_cast<size_t>(blockIdx.y) * hidden + c) * height * width;

    float total = 0.0f;
    for (int p = threadIdx.x; p < height * width; p += blockDim.x)
    {
        float sum = __half2float(w.depthwise_b[c]);
#pragma unroll
        for (int i = 0; i < 9; ++i)
        {
            const int row = p / width + i / 3 - 1;
            const int column = p % width + i % 3 - 1;
            if (row >= 0 && row < height && column >= 0 && column < width)
            {
                sum += __half2float(w.taps[i * hidden + c]) * __half2float(in[plane + row * width + column]);
            }
        }
        sum *= __saturatef(sum / 6.0f + 0.5f);
        out[plane + p] = __float2half_rn(sum);
        total += sum;
    }

    total = reduce_lanes(total, 32);
    if (threadIdx.x % 32 == 0)
    {
        sums[(static_cast<size_t>(blockIdx.y) * 4 + threadIdx.x / 32) * hidden + c] = total;
    }
}

static half* ptr(const torch::Tensor& t)
{
    return reinterpret_cast<half*>(t.data_ptr<at::Half>());
}

torch::Tensor repack_taps(torch::Tensor weight)
{
    const int hidden = weight.size(0);
    torch::Tensor taps = torch::empty({9, hidden}, weight.options());
    transpose_taps<<<(9 * hidden + 127) / 128, 128, 0, c10::cuda::getCurrentCUDAStream()>>>(ptr(weight), ptr(taps), hidden);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return taps;
}

torch::Tensor block_forward(torch::Tensor x, std::vector<torch::Tensor> p)
{
    const int batch = x.size(0);
    const int channels = x.size(1);
    const int height = x.size(2);
    const int width = x.size(3);
    const int hidden = p[0].size(0);
    const int pixels = height * width;
    const Weights w = {ptr(p[0]), ptr(p[1]), ptr(p[2]), ptr(p[3]), ptr(p[4]), ptr(p[5]), ptr(p[6]), ptr(p[7])};
    cudaStream_t stream = c10::cuda::getCurrentCUDAStream();

    const bool banded = channels == CIN && hidden == HID && width % 8 == 0 && width <= MAX_WIDTH;
    const int bands = (height + BAND - 1) / BAND;
    const int parts = banded ? bands * (width / 8) : 4;

    torch::Tensor out = torch::empty_like(x);
    torch::Tensor activations = torch::empty({batch, hidden, pixels}, x.options());
    torch::Tensor gated = torch::empty({batch, channels, hidden}, x.options());
    torch::Tensor sum_buffer = torch::empty({batch, parts, hidden}, x.options().dtype(torch::kFloat32));
    float* sums = sum_buffer.data_ptr<float>();
    const int pixel_blocks = (pixels + 127) / 128;

    if (banded)
    {
        static const cudaError_t status = cudaFuncSetAttribute(
            expand_depthwise, cudaFuncAttributeMaxDynamicSharedMemorySize, band_smem_bytes(MAX_WIDTH));
        C10_CUDA_CHECK(status);
        const dim3 grid(SLABS / SLABS_PER_CTA, bands, batch);
        expand_depthwise<<<grid, width * 4, band_smem_bytes(width), stream>>>(
            ptr(x), w, ptr(activations), sums, height, width);
    }
    else
    {
        torch::Tensor expanded = torch::empty_like(activations);
        pointwise_plain<<<dim3(pixel_blocks, hidden, batch), 128, 0, stream>>>(
            ptr(x), w.expand_w, 0, w.expand_b, nullptr, ptr(expanded), channels, pixels);
        depthwise_plain<<<dim3(hidden, batch), 128, 0, stream>>>(ptr(expanded), w, ptr(activations), sums, height, width);
    }

    fold_gate<<<batch, 1024, 2 * hidden * sizeof(float), stream>>>(sums, w, ptr(gated), parts, channels, hidden, 1.0f / pixels);

    if (banded)
    {
        project_residual<<<dim3((pixel_blocks + 1) / 2, batch), 128, 0, stream>>>(
            ptr(activations), ptr(gated), w.project_b, ptr(x), ptr(out), pixels);
    }
    else
    {
        pointwise_plain<<<dim3(pixel_blocks, channels, batch), 128, 0, stream>>>(
            ptr(activations), ptr(gated), channels * hidden, w.project_b, ptr(x), ptr(out), hidden, pixels);
    }

    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}
"""

_CPP_SRC = """
torch::Tensor repack_taps(torch::Tensor weight);
torch::Tensor block_forward(torch::Tensor x, std::vector<torch::Tensor> p);
"""

_ext = load_inline(
    name="banded_inverted_residual",
    cpp_sources=_CPP_SRC,
    cuda_sources=_CUDA_SRC,
    functions=["repack_taps", "block_forward"],
    extra_cuda_cflags=["-O3", "--use_fast_math"],
)


class ModelNew(nn.Module):
    def __init__(self, channels, expansion):
        super().__init__()
        hidden = channels * expansion
        self.expand = nn.Conv2d(channels, hidden, 1, dtype=torch.float16)
        self.depthwise = nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden, dtype=torch.float16)
        self.squeeze = nn.Linear(hidden, hidden, dtype=torch.float16)
        self.project = nn.Conv2d(hidden, channels, 1, dtype=torch.float16)
        self._operands = None

    def _collect(self):
        return [
            self.expand.weight.data,
            self.expand.bias.data,
            _ext.repack_taps(self.depthwise.weight.data.contiguous()),
            self.depthwise.bias.data,
            self.squeeze.weight.data,
            self.squeeze.bias.data,
            self.project.weight.data,
            self.project.bias.data,
        ]

    def forward(self, x):
        if self._operands is None:
            self._operands = self._collect()
        return _ext.block_forward(x.contiguous(), self._operands)
