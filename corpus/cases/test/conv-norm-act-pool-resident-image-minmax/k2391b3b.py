import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

cuda_src = r"""
#include <torch/types.h>
#include <c10/cuda/CUDAStream.h>
#include <c10/cuda/CUDAException.h>
#include <cuda_fp16.h>

/* Mish falls and then rises, so over a pooling window it peaks at the smallest or the
   largest conv value. Those two are all we keep while the group statistics are pending. */

#define THREADS 512
#define SMEM_LIMIT (220 * 1024)

struct Layer {
    const float* weight;
    const float* bias;
    const float* gamma;
    const float* beta;
    const float* scale;
    int cin;
    int cout;
    int groups;
    float eps;
};

__device__ __forceinline__ float mish(float v)
{
    float e = __expf(fminf(v, 20.f));
    float n = e * (e + 2.f);
    return v * __fdividef(n, n + 2.f);
}

__device__ __forceinline__ unsigned halves(float a, float b)
{
    __half2 h = __floats2half2_rn(a, b);
    return *reinterpret_cast<unsigned*>(&h);
}

__device__ __forceinline__ float laneSum(float v)
{
#pragma unroll
    for (int d = 16; d; d >>= 1)
        v += __shfl_xor_sync(~0u, v, d);
    return v;
}

/* A pixel is 32 bytes. Its halves swap every four pixels to keep ldmatrix free of conflicts. */
__device__ __forceinline__ int pixelOffset(int pixel, int part)
{
    return pixel * 32 + ((part ^ ((pixel >> 2) & 1)) << 4);
}

__device__ __forceinline__ void loadRow(unsigned (&b)[3][2], unsigned image, int pixel, int part)
{
#pragma unroll
    for (int dx = 0; dx < 3; dx++) {
        unsigned addr = image + pixelOffset(pixel + dx, part);
        asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0,%1}, [%2];"
                     : "=r"(b[dx][0]), "=r"(b[dx][1]) : "r"(addr) : "memory");
    }
}

__device__ __forceinline__ void tap(float (&c)[4], const uint4& a, const unsigned (&b)[2])
{
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b[0]), "r"(b[1]));
}

/* Weights as A fragments: [16-channel slab][tap][lane]. */
__global__ void packWeights(const float* w, uint4* frags)
{
    int slab = blockIdx.x;
    int k = threadIdx.x >> 5;
    int lane = threadIdx.x & 31;
    unsigned r[4];
#pragma unroll
    for (int i = 0; i < 4; i++) {
        int co = slab * 16 + (lane >> 2) + (i & 1) * 8;
        int ci = (lane & 3) * 2 + (i >> 1) * 8;
        const float* p = w + (co * 16 + ci) * 9 + k;
        r[i] = halves(p[0], p[9]);
    }
    frags[(slab * 9 + k) * 32 + lane] = make_uint4(r[0], r[1], r[2], r[3]);
}

/* A block holds one whole image in shared memory and takes 16 channels (two groups) at a time. */
__global__ void __launch_bounds__(THREADS, 1)
residentImage(const float* __restrict__ x, const uint4* __restrict__ frags, float* __restrict__ y,
              Layer L, int H, int W, int imageBytes, int pitch, int bands)
{
    extern __shared__ __align__(128) unsigned char smem[];
    __shared__ float moments[16][4];
    unsigned* extremes = reinterpret_cast<unsigned*>(smem + imageBytes);
    const unsigned image = (unsigned)__cvta_generic_to_shared(smem);
    const int tid = threadIdx.x;
    const int warp = tid >> 5;
    const int lane = tid & 31;
    const int n = blockIdx.y;
    const int area = H * W;
    const int PH = (H - 2) / 2;
    const int PW = (W - 2) / 2;
    const int pooled = PH * PW;

    const float* src = x + (size_t)n * 16 * area;
#pragma unroll 2
    for (int p = tid * 2; p < area; p += THREADS * 2) {
        float2 v[16];
#pragma unroll
        for (int c = 0; c < 16; c++)
            v[c] = __ldg(reinterpret_cast<const float2*>(src + c * area + p));
#pragma unroll
        for (int part = 0; part < 2; part++) {
            unsigned even[4];
            unsigned odd[4];
#pragma unroll
            for (int i = 0; i < 4; i++) {
                int c = part * 8 + 2 * i;
                even[i] = halves(v[c].x, v[c + 1].x);
                odd[i] = halves(v[c].y, v[c + 1].y);
            }
            *reinterpret_cast<uint4*>(smem + pixelOffset(p, part)) =
                make_uint4(even[0], even[1], even[2], even[3]);
            *reinterpret_cast<uint4*>(smem + pixelOffset(p + 1, part)) =
                make_uint4(odd[0], odd[1], odd[2], odd[3]);
        }
    }

    const int strips = (PW + 3) / 4;
    const int bandRows = (PH + bands - 1) / bands;
    const int part = (lane >> 3) & 1;
    const int g = lane >> 2;

    for (int slab = blockIdx.x; slab < L.cout / 16; slab += gridDim.x) {
        uint4 w[9];
#pragma unroll
        for (int k = 0; k < 9; k++)
            w[k] = frags[(slab * 9 + k) * 32 + lane];
        const float b0 = L.bias[slab * 16 + g];
        const float b1 = L.bias[slab * 16 + g + 8];
        float sum[2] = {0.f, 0.f};
        float squares[2] = {0.f, 0.f};
        __syncthreads();

        for (int job = warp; job < strips * bands; job += 16) {
            const int strip = job % strips;
            const int first = (job / strips) * bandRows;
            const int last = min(first + bandRows, PH);
            if (first >= last)
                continue;
            const int px = strip * 4 + (lane & 3);
            const int column = min(strip * 8 + (lane & 7), W - 3);
            unsigned rows[4][3][2];
            loadRow(rows[0], image, 2 * first * W + column, part);
            loadRow(rows[1], image, (2 * first + 1) * W + column, part);
#pragma unroll 2
            for (int py = first; py < last; py++) {
                loadRow(rows[2], image, (2 * py + 2) * W + column, part);
                loadRow(rows[3], image, (2 * py + 3) * W + column, part);
                float upper[4] = {b0, b0, b1, b1};
                float lower[4] = {b0, b0, b1, b1};
#pragma unroll
                for (int k = 0; k < 9; k++) {
                    tap(upper, w[k], rows[k / 3][k % 3]);
                    tap(lower, w[k], rows[k / 3 + 1][k % 3]);
                }
                if (px < PW) {
#pragma unroll
                    for (int h = 0; h < 2; h++) {
                        float a = upper[2 * h];
                        float b = upper[2 * h + 1];
                        float c = lower[2 * h];
                        float d = lower[2 * h + 1];
                        sum[h] += (a + b) + (c + d);
                        squares[h] += a * a + b * b + c * c + d * d;
                        float lo = fminf(fminf(a, b), fminf(c, d));
                        float hi = fmaxf(fmaxf(a, b), fmaxf(c, d));
                        extremes[(g + 8 * h) * pitch + py * PW + px] = halves(lo, hi);
                    }
                }
#pragma unroll
                for (int i = 0; i < 6; i++) {
                    rows[0][i / 2][i % 2] = rows[2][i / 2][i % 2];
                    rows[1][i / 2][i % 2] = rows[3][i / 2][i % 2];
                }
            }
        }

#pragma unroll
        for (int h = 0; h < 2; h++) {
            float s = laneSum(sum[h]);
            float q = laneSum(squares[h]);
            if (lane == 0) {
                moments[warp][2 * h] = s;
                moments[warp][2 * h + 1] = q;
            }
        }
        __syncthreads();

        /* From here on a warp owns one channel. */
        const int channel = slab * 16 + warp;
        const int which = (warp >> 3) * 2;
        const float share = 1.f / (32.f * pooled);
        const float mean = laneSum(lane < 16 ? moments[lane][which] : 0.f) * share;
        const float power = laneSum(lane < 16 ? moments[lane][which + 1] : 0.f) * share;
        const float gain = rsqrtf(fmaxf(power - mean * mean, 0.f) + L.eps) * L.gamma[channel];
        const float shift = L.beta[channel] - mean * gain;
        const float scale = L.scale[channel];
        float* dst = y + ((size_t)n * L.cout + channel) * pooled;
#pragma unroll 4
        for (int i = lane; i < pooled; i += 32) {
            float2 ends = __half22float2(*reinterpret_cast<__half2*>(extremes + warp * pitch + i));
            float a = fmaf(ends.x, gain, shift);
            float b = fmaf(ends.y, gain, shift);
            float best = fmaxf(mish(a) * scale, mish(b) * scale);
            if (scale < 0.f) {
                /* A negative scale wants the trough, which may be inside the window: redo it. */
                const float* corner = src + (i / PW) * 2 * W + (i % PW) * 2;
                best = -INFINITY;
#pragma unroll 1
                for (int j = 0; j < 4; j++) {
                    float v = L.bias[channel];
#pragma unroll 1
                    for (int k = 0; k < 144; k++) {
                        int at = (k / 9) * area + (k % 9 / 3 + j / 2) * W + k % 3 + j % 2;
                        v = fmaf(corner[at], L.weight[channel * 144 + k], v);
                    }
                    best = fmaxf(best, mish(fmaf(v, gain, shift)) * scale);
                }
            }
            dst[i] = best;
        }
    }
}

/* Any other shape takes three plain kernels in fp32. */
__global__ void plainConv(const float* __restrict__ x, float* __restrict__ conv, Layer L, int H, int W)
{
    const int n = blockIdx.x / L.cout;
    const int co = blockIdx.x % L.cout;
    const int OW = W - 2;
    const int count = (H - 2) * OW;
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
        float v = L.bias[co];
        for (int ci = 0; ci < L.cin; ci++) {
            const float* p = x + (((size_t)n * L.cin + ci) * H + i / OW) * W + i % OW;
            const float* w = L.weight + (co * L.cin + ci) * 9;
#pragma unroll
            for (int k = 0; k < 9; k++)
                v = fmaf(p[(k / 3) * W + k % 3], w[k], v);
        }
        conv[(size_t)blockIdx.x * count + i] = v;
    }
}

__global__ void plainStats(const float* __restrict__ conv, float2* stats, int count, float eps)
{
    __shared__ float partial[2][32];
    const float* p = conv + (size_t)blockIdx.x * count;
    float centre = 0.f;
    float spread = 0.f;
    for (int pass = 0; pass < 2; pass++) {
        float s = 0.f;
        for (int i = threadIdx.x; i < count; i += 1024) {
            float d = p[i] - centre;
            s += pass ? d * d : d;
        }
        s = laneSum(s);
        if ((threadIdx.x & 31) == 0)
            partial[pass][threadIdx.x >> 5] = s;
        __syncthreads();
        s = laneSum(partial[pass][threadIdx.x & 31]) / count;
        if (pass)
            spread = s;
        else
            centre = s;
    }
    if (threadIdx.x == 0)
        stats[blockIdx.x] = make_float2(centre, rsqrtf(spread + eps));
}

__global__ void plainPool(const float* __restrict__ conv, const float2* stats, float* y,
                          Layer L, int OH, int OW)
{
    const int co = blockIdx.x % L.cout;
    const float2 st = stats[blockIdx.x / (L.cout / L.groups)];
    const float gain = st.y * L.gamma[co];
    const float shift = L.beta[co] - st.x * gain;
    const int PW = OW / 2;
    const int pooled = (OH / 2) * PW;
    for (int i = threadIdx.x; i < pooled; i += blockDim.x) {
        const float* p = conv + ((size_t)blockIdx.x * OH + (i / PW) * 2) * OW + (i % PW) * 2;
        float best = -INFINITY;
#pragma unroll
        for (int j = 0; j < 4; j++)
            best = fmaxf(best, mish(fmaf(p[(j / 2) * OW + j % 2], gain, shift)) * L.scale[co]);
        y[(size_t)blockIdx.x * pooled + i] = best;
    }
}

at::Tensor pack_weights(at::Tensor w)
{
    if (w.size(1) != 16 || w.size(0) % 16 != 0)
        return at::empty({0}, w.options());
    int slabs = w.size(0) / 16;
    at::Tensor frags = at::empty({slabs, 9, 32, 4}, w.options().dtype(at::kInt));
    cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
    packWeights<<<slabs, 288, 0, stream>>>(w.data_ptr<float>(), (uint4*)frags.data_ptr());
    C10_CUDA_CHECK(cudaFuncSetAttribute(residentImage, cudaFuncAttributeMaxDynamicSharedMemorySize, SMEM_LIMIT));
    return frags;
}

at::Tensor fused_block(at::Tensor x, at::Tensor frags, std::vector<at::Tensor> params, int64_t groups, double eps)
{
    Layer L;
    L.weight = params[0].data_ptr<float>();
    L.bias = params[1].data_ptr<float>();
    L.gamma = params[2].data_ptr<float>();
    L.beta = params[3].data_ptr<float>();
    L.scale = params[4].data_ptr<float>();
    L.cout = params[0].size(0);
    L.cin = params[0].size(1);
    L.groups = groups;
    L.eps = eps;
    const int N = x.size(0);
    const int H = x.size(2);
    const int W = x.size(3);
    const int PH = (H - 2) / 2;
    const int PW = (W - 2) / 2;
    at::Tensor y = at::empty({N, L.cout, PH, PW}, x.options());
    cudaStream_t stream = c10::cuda::getCurrentCUDAStream();

    const int imageBytes = H * W * 32;
    const int pitch = (PH * PW + 31) / 32 * 32 + 4;
    const int bytes = imageBytes + 16 * pitch * 4;
    const bool layerFits = frags.numel() > 0 && L.cout == 8 * L.groups;
    if (layerFits && H % 2 == 0 && W % 2 == 0 && bytes <= SMEM_LIMIT) {
        const int slabs = L.cout / 16;
        const int split = N * slabs <= 132 ? slabs : (slabs + 1) / 2;
        const int strips = (PW + 3) / 4;
        const int bands = strips >= 16 ? 1 : 16 / strips;
        residentImage<<<dim3(split, N), THREADS, bytes, stream>>>(
            x.data_ptr<float>(), (const uint4*)frags.data_ptr(), y.data_ptr<float>(),
            L, H, W, imageBytes, pitch, bands);
    } else {
        at::Tensor conv = at::empty({N, L.cout, H - 2, W - 2}, x.options());
        at::Tensor stats = at::empty({N, L.groups, 2}, x.options());
        float* c = conv.data_ptr<float>();
        float2* s = (float2*)stats.data_ptr();
        const int count = L.cout / L.groups * (H - 2) * (W - 2);
        plainConv<<<N * L.cout, 256, 0, stream>>>(x.data_ptr<float>(), c, L, H, W);
        plainStats<<<N * L.groups, 1024, 0, stream>>>(c, s, count, L.eps);
        plainPool<<<N * L.cout, 256, 0, stream>>>(c, s, y.data_ptr<float>(), L, H - 2, W - 2);
    }
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return y;
}
"""

cpp_src = """
at::Tensor pack_weights(at::Tensor w);
at::Tensor fused_block(at::Tensor x, at::Tensor frags, std::vector<at::Tensor> params, int64_t groups, double eps);
"""

kernels = load_inline(
    name="resident_image_minmax",
    cpp_sources=cpp_src,
    cuda_sources=cuda_src,
    functions=["pack_weights", "fused_block"],
    extra_cuda_cflags=["-O3", "--use_fast_math"],
)


class ModelNew(nn.Module):
    def __init__(self, in_channels, out_channels, groups):
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, 3)
        self.norm = nn.GroupNorm(groups, out_channels)
        self.scale = nn.Parameter(torch.rand(out_channels, 1, 1) + 0.5)
        self.frags = None

    def forward(self, x):
        conv = self.conv
        norm = self.norm
        if self.frags is None:
            self.frags = kernels.pack_weights(conv.weight)
        params = [conv.weight, conv.bias, norm.weight, norm.bias, self.scale]
        return kernels.fused_block(x.contiguous(), self.frags, params, norm.num_groups, norm.eps)
