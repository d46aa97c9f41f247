# Three launches for the 32 -> 128 -> 32 block:
#   1. expand (mma) + depthwise (half2) on 8x14 tiles, with channel sums per tile
#   2. the squeeze gate, folded into a projection matrix for each image
#   3. projection (mma) + residual
import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

_SRC = r"""
#include <torch/types.h>
#include <c10/cuda/CUDAStream.h>
#include <c10/cuda/CUDAException.h>
#include <cuda_fp16.h>
#include <stdint.h>

#define CIN 32
#define HID 128
#define TILE_H 8
#define TILE_W 14
#define HALO_H 10
#define HALO_W 16
#define X_PITCH 168
#define E_PITCH 136
#define FRONT_SMEM ((HALO_H * HALO_W * E_PITCH + CIN * X_PITCH) * 2)

static __device__ __forceinline__ void hmma(float* d, const uint32_t* a, uint32_t b0, uint32_t b1)
{
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

static __device__ __forceinline__ void ldsm_trans(uint32_t* r, const __half* p)
{
    uint32_t s = (uint32_t)__cvta_generic_to_shared(p);
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3},[%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(s)
                 : "memory");
}

static __device__ __forceinline__ __half2 hardswish2(__half2 v)
{
    __half2 ramp = __hfma2_sat(v, __float2half2_rn(1.f / 6.f), __float2half2_rn(0.5f));
    return __hmul2(v, ramp);
}

__global__ void __launch_bounds__(256, 3) front(
    const __half* __restrict__ x,
    const __half* __restrict__ w_expand,
    const __half* __restrict__ b_expand,
    const __half2* __restrict__ w_depth,   // [9][HID]
    const __half2* __restrict__ b_depth,
    __half2* __restrict__ hidden,          // NHWC
    float* __restrict__ tile_sums,
    int H,
    int W)
{
    extern __shared__ __align__(16) unsigned char pool[];
    __half* expanded = (__half*)pool;
    __half* patch = expanded + HALO_H * HALO_W * E_PITCH;

    const int tid = threadIdx.x;
    const int lane = tid & 31;
    const int warp = tid >> 5;
    const int g = lane >> 2;
    const int t = lane & 3;
    const int n = blockIdx.z;
    const int y0 = blockIdx.y * TILE_H;
    const int x0 = blockIdx.x * TILE_W;

    // input patch, channel-major
    {
        const int col = tid & 15;
        const int gx = x0 - 1 + col;
        __half held[2][HALO_H];
#pragma unroll
        for (int k = 0; k < 2; k++) {
            const __half* plane = x + (size_t)(n * CIN + (tid >> 4) + 16 * k) * H * W;
#pragma unroll
            for (int r = 0; r < HALO_H; r++) {
                const int gy = y0 - 1 + r;
                const bool inside = gx >= 0 && gx < W && gy >= 0 && gy < H;
                held[k][r] = inside ? plane[gy * W + gx] : __float2half(0.f);
            }
        }
#pragma unroll
        for (int k = 0; k < 2; k++) {
#pragma unroll
            for (int r = 0; r < HALO_H; r++) {
                patch[((tid >> 4) + 16 * k) * X_PITCH + r * HALO_W + col] = held[k][r];
            }
        }
    }

    // a warp expands 32 channels for five halo rows
    const int ch0 = (warp & 3) * 32;
    uint32_t wf[4][4];
    float2 bias[4];
#pragma unroll
    for (int j = 0; j < 4; j++) {
        const uint32_t* row = (const uint32_t*)(w_expand + (ch0 + 8 * j + g) * CIN);
#pragma unroll
        for (int q = 0; q < 4; q++) {
            wf[j][q] = row[4 * q + t];
        }
        bias[j] = __half22float2(*(const __half2*)(b_expand + ch0 + 8 * j + 2 * t));
    }
    __syncthreads();

    const __half2 zero = __float2half2_rn(0.f);
#pragma unroll
    for (int i = 0; i < HALO_H / 2; i++) {
        const int r = (warp >> 2) * (HALO_H / 2) + i;
        const int gy = y0 - 1 + r;
        const __half* from = patch + ((lane & 7) + (lane >> 4) * 8) * X_PITCH + r * HALO_W + (lane & 8);
        uint32_t a[2][4];
        ldsm_trans(a[0], from);
        ldsm_trans(a[1], from + 16 * X_PITCH);

        // a ceiling of 0 outside the image gives the depthwise layer its padding
        __half2 ceiling[2];
#pragma unroll
        for (int s = 0; s < 2; s++) {
            const int gx = x0 - 1 + g + 8 * s;
            const bool inside = gx >= 0 && gx < W && gy >= 0 && gy < H;
            ceiling[s] = __float2half2_rn(inside ? 6.f : 0.f);
        }
#pragma unroll
        for (int j = 0; j < 4; j++) {
            float d[4] = {bias[j].x, bias[j].y, bias[j].x, bias[j].y};
            hmma(d, a[0], wf[j][0], wf[j][1]);
            hmma(d, a[1], wf[j][2], wf[j][3]);
#pragma unroll
            for (int s = 0; s < 2; s++) {
                __half2 v = __floats2half2_rn(d[2 * s], d[2 * s + 1]);
                v = __hmin2(__hmax2(v, zero), ceiling[s]);
                *(__half2*)(expanded + (r * HALO_W + g + 8 * s) * E_PITCH + ch0 + 8 * j + 2 * t) = v;
            }
        }
    }

    // depthwise: a thread slides along two output rows of one channel pair
    const int pair = tid & 63;
    const int top = (tid >> 6) * 2;
    __half2 tap[9];
#pragma unroll
    for (int k = 0; k < 9; k++) {
        tap[k] = w_depth[k * (HID / 2) + pair];
    }
    const __half2 offset = b_depth[pair];
    __syncthreads();

    const __half2* src = (const __half2*)(expanded + top * HALO_W * E_PITCH) + pair;
    __half2* dst = hidden + (((size_t)n * H + y0 + top) * W + x0) * (HID / 2) + pair;
    __half2 win[4][3];
    float2 total = make_float2(0.f, 0.f);
#pragma unroll
    for (int c = 0; c < HALO_W; c++) {
#pragma unroll
        for (int r = 0; r < 4; r++) {
            win[r][c % 3] = src[(r * HALO_W + c) * (E_PITCH / 2)];
        }
        if (c < 2) {
            continue;
        }
#pragma unroll
        for (int r = 0; r < 2; r++) {
            __half2 v = offset;
#pragma unroll
            for (int k = 0; k < 9; k++) {
                v = __hfma2(win[r + k / 3][(c + 1 + k % 3) % 3], tap[k], v);
            }
            v = hardswish2(v);
            if (y0 + top + r < H && x0 + c - 2 < W) {
                dst[(r * W + c - 2) * (HID / 2)] = v;
                total.x += __low2float(v);
                total.y += __high2float(v);
            }
        }
    }

    float* partial = (float*)patch;
    ((float2*)partial)[tid] = total;
    __syncthreads();
    if (tid < HID) {
        const size_t tile = ((size_t)n * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
        float sum = 0.f;
#pragma unroll
        for (int k = 0; k < 4; k++) {
            sum += partial[k * HID + tid];
        }
        tile_sums[tile * HID + tid] = sum;
    }
}

__global__ void __launch_bounds__(1024) fold_gate(
    const float* __restrict__ tile_sums,
    const __half* __restrict__ w_squeeze,  // transposed: [in][out]
    const __half* __restrict__ b_squeeze,
    const __half* __restrict__ w_project,
    __half* __restrict__ folded,
    int tiles,
    float inv_area)
{
    __shared__ float part[8][HID];
    __shared__ float vec[HID];
    const int c = threadIdx.x & (HID - 1);
    const int slice = threadIdx.x / HID;
    const int n = blockIdx.x;

    float w[16];
#pragma unroll
    for (int k = 0; k < 16; k++) {
        w[k] = __half2float(w_squeeze[(slice * 16 + k) * HID + c]);
    }
    float sum = 0.f;
    for (int i = slice; i < tiles; i += 8) {
        sum += tile_sums[((size_t)n * tiles + i) * HID + c];
    }
    part[slice][c] = sum;
    __syncthreads();
    if (slice == 0) {
        for (int k = 1; k < 8; k++) {
            sum += part[k][c];
        }
        vec[c] = sum * inv_area;
    }
    __syncthreads();
    float dot = 0.f;
#pragma unroll
    for (int k = 0; k < 16; k++) {
        dot += w[k] * vec[slice * 16 + k];
    }
    part[slice][c] = dot;
    __syncthreads();
    float logit = __half2float(b_squeeze[c]);
#pragma unroll
    for (int k = 0; k < 8; k++) {
        logit += part[k][c];
    }
    const float gate = 1.f / (1.f + __expf(-logit));
#pragma unroll
    for (int o = slice; o < CIN; o += 8) {
        folded[(n * CIN + o) * HID + c] = __float2half(gate * __half2float(w_project[o * HID + c]));
    }
}

// Both operands come straight from global memory as 16-byte vectors. They
// share the same shuffle of K, so the product is unchanged. Pixels are dealt
// to the four n-tiles so that each thread finishes with eight in a row.
__global__ void __launch_bounds__(128) back(
    const uint4* __restrict__ hidden,
    const uint4* __restrict__ folded,
    const __half* __restrict__ b_project,
    const __half* __restrict__ x,
    __half* __restrict__ out,
    int area)
{
    const int lane = threadIdx.x & 31;
    const int g = lane >> 2;
    const int t = lane & 3;
    const int n = gridDim.y - 1 - blockIdx.y;   // the latest images are still in L2
    const int p0 = (blockIdx.x * 4 + (threadIdx.x >> 5)) * 32;
    if (p0 >= area) {
        return;
    }

    uint4 pix[4][4];
#pragma unroll
    for (int j = 0; j < 4; j++) {
        const int p = min(p0 + (g >> 1) * 8 + 2 * j + (g & 1), area - 1);
#pragma unroll
        for (int k = 0; k < 4; k++) {
            pix[j][k] = hidden[((size_t)n * area + p) * 16 + 4 * k + t];
        }
    }

#pragma unroll
    for (int m = 0; m < 2; m++) {
        float d[4][4] = {};
#pragma unroll
        for (int k = 0; k < 4; k++) {
            const uint4 lo = folded[(n * CIN + 16 * m + g) * 16 + 4 * k + t];
            const uint4 hi = folded[(n * CIN + 16 * m + g + 8) * 16 + 4 * k + t];
            const uint32_t even[4] = {lo.x, hi.x, lo.y, hi.y};
            const uint32_t odd[4] = {lo.z, hi.z, lo.w, hi.w};
#pragma unroll
            for (int j = 0; j < 4; j++) {
                hmma(d[j], even, pix[j][k].x, pix[j][k].y);
                hmma(d[j], odd, pix[j][k].z, pix[j][k].w);
            }
        }
#pragma unroll
        for (int s = 0; s < 2; s++) {
            const int c = 16 * m + 8 * s + g;
            const int p = p0 + 8 * t;
            const float b = __half2float(b_project[c]);
            const size_t where = (size_t)(n * CIN + c) * area + p;
            if ((area & 7) == 0 && p < area) {
                uint4 v = *(const uint4*)(x + where);
                __half2* h = (__half2*)&v;
#pragma unroll
                for (int j = 0; j < 4; j++) {
                    h[j] = __hadd2(h[j], __floats2half2_rn(d[j][2 * s] + b, d[j][2 * s + 1] + b));
                }
                *(uint4*)(out + where) = v;
            } else {
#pragma unroll
                for (int e = 0; e < 8; e++) {
                    if (p + e < area) {
                        out[where + e] = __hadd(x[where + e], __float2half(d[e / 2][2 * s + e % 2] + b));
                    }
                }
            }
        }
    }
}

// ---- other channel counts, layer by layer in NCHW ----

// Without a gate this is the expansion; with one, the projection.
__global__ void plain_pointwise(
    const __half* in,
    const __half* w,
    const __half* b,
    const float* gate,
    const __half* residual,
    __half* out,
    int cin,
    int area)
{
    const int p = blockIdx.x * blockDim.x + threadIdx.x;
    const int o = blockIdx.y;
    const size_t n = blockIdx.z;
    if (p >= area) {
        return;
    }
    float v = __half2float(b[o]);
    for (int c = 0; c < cin; c++) {
        const float scale = gate ? gate[n * cin + c] : 1.f;
        v += scale * __half2float(in[(n * cin + c) * area + p]) * __half2float(w[o * cin + c]);
    }
    const size_t where = (n * gridDim.y + o) * area + p;
    v = gate ? v + __half2float(residual[where]) : fminf(fmaxf(v, 0.f), 6.f);
    out[where] = __float2half(v);
}

__global__ void plain_depthwise(
    const __half* in,
    const __half* w,
    const __half* b,
    __half* out,
    float* means,
    int H,
    int W)
{
    __shared__ float sums[256];
    const int c = blockIdx.x;
    const size_t plane = (size_t)blockIdx.y * gridDim.x + c;
    float total = 0.f;
    for (int p = threadIdx.x; p < H * W; p += 256) {
        float v = __half2float(b[c]);
        for (int k = 0; k < 9; k++) {
            const int yy = p / W + k / 3 - 1;
            const int xx = p % W + k % 3 - 1;
            if (yy >= 0 && yy < H && xx >= 0 && xx < W) {
                v += __half2float(in[(plane * H + yy) * W + xx]) * __half2float(w[k * gridDim.x + c]);
            }
        }
        v *= __saturatef(v / 6.f + 0.5f);
        out[plane * H * W + p] = __float2half(v);
        total += v;
    }
    sums[threadIdx.x] = total;
    for (int step = 128; step > 0; step >>= 1) {
        __syncthreads();
        if (threadIdx.x < step) {
            sums[threadIdx.x] += sums[threadIdx.x + step];
        }
    }
    if (threadIdx.x == 0) {
        means[plane] = sums[0] / (H * W);
    }
}

__global__ void plain_gate(const float* means, const __half* w, const __half* b, float* gate, int hid)
{
    for (int o = threadIdx.x; o < hid; o += blockDim.x) {
        float v = __half2float(b[o]);
        for (int c = 0; c < hid; c++) {
            v += means[blockIdx.x * hid + c] * __half2float(w[c * hid + o]);
        }
        gate[blockIdx.x * hid + o] = 1.f / (1.f + __expf(-v));
    }
}

enum { EXPAND_W, EXPAND_B, DEPTH_W, DEPTH_B, SQUEEZE_W, SQUEEZE_B, PROJECT_W, PROJECT_B, PARAMS };

at::Tensor mobile_block(at::Tensor input, std::vector<at::Tensor> weights)
{
    const __half* w[PARAMS];
    for (int i = 0; i < PARAMS; i++) {
        w[i] = (const __half*)weights[i].data_ptr();
    }
    const int N = input.size(0);
    const int C = input.size(1);
    const int H = input.size(2);
    const int W = input.size(3);
    const int area = H * W;
    const int hid = weights[EXPAND_B].numel();
    const auto f16 = input.options();
    const auto f32 = f16.dtype(at::kFloat);
    cudaStream_t stream = c10::cuda::getCurrentCUDAStream();

    at::Tensor result = at::empty_like(input);
    at::Tensor hidden = at::empty({N, area, hid}, f16);
    const __half* x = (const __half*)input.data_ptr();
    __half* out = (__half*)result.data_ptr();
    __half* h = (__half*)hidden.data_ptr();

    if (C == CIN && hid == HID) {
        static const cudaError_t opted =
            cudaFuncSetAttribute(front, cudaFuncAttributeMaxDynamicSharedMemorySize, FRONT_SMEM);
        C10_CUDA_CHECK(opted);
        const dim3 grid((W + TILE_W - 1) / TILE_W, (H + TILE_H - 1) / TILE_H, N);
        const int tiles = grid.x * grid.y;
        at::Tensor sums = at::empty({N, tiles, HID}, f32);
        at::Tensor folded = at::empty({N, CIN, HID}, f16);
        front<<<grid, 256, FRONT_SMEM, stream>>>(
            x, w[EXPAND_W], w[EXPAND_B], (const __half2*)w[DEPTH_W], (const __half2*)w[DEPTH_B],
            (__half2*)h, sums.data_ptr<float>(), H, W);
        fold_gate<<<N, 1024, 0, stream>>>(
            sums.data_ptr<float>(), w[SQUEEZE_W], w[SQUEEZE_B], w[PROJECT_W],
            (__half*)folded.data_ptr(), tiles, 1.f / area);
        back<<<dim3((area + 127) / 128, N), 128, 0, stream>>>(
            (const uint4*)h, (const uint4*)folded.data_ptr(), w[PROJECT_B], x, out, area);
    } else {
        at::Tensor expanded = at::empty_like(hidden);
        at::Tensor stats = at::empty({2, N, hid}, f32);
        __half* e = (__half*)expanded.data_ptr();
        float* means = stats.data_ptr<float>();
        float* gate = means + N * hid;
        const int spans = (area + 127) / 128;
        plain_pointwise<<<dim3(spans, hid, N), 128, 0, stream>>>(
            x, w[EXPAND_W], w[EXPAND_B], nullptr, nullptr, e, C, area);
        plain_depthwise<<<dim3(hid, N), 256, 0, stream>>>(e, w[DEPTH_W], w[DEPTH_B], h, means, H, W);
        plain_gate<<<N, 128, 0, stream>>>(means, w[SQUEEZE_W], w[SQUEEZE_B], gate, hid);
        plain_pointwise<<<dim3(spans, C, N), 128, 0, stream>>>(
            h, w[PROJECT_W], w[PROJECT_B], gate, x, out, hid, area);
    }
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return result;
}
"""

_lib = load_inline(
    name="mobile_block_halo",
    cpp_sources="at::Tensor mobile_block(at::Tensor input, std::vector<at::Tensor> weights);",
    cuda_sources=_SRC,
    functions=["mobile_block"],
    extra_cuda_cflags=["-O3"],
)


class ModelNew(nn.Module):
    def __init__(self, channels, expansion):
        super().__init__()
        hidden = channels * expansion
        self.expand = nn.Conv2d(channels, hidden, 1, dtype=torch.float16)
        self.depthwise = nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden, dtype=torch.float16)
        self.squeeze = nn.Linear(hidden, hidden, dtype=torch.float16)
        self.project = nn.Conv2d(hidden, channels, 1, dtype=torch.float16)
        self._laid_out = None

    def _lay_out(self):
        tensors = (
            self.expand.weight.flatten(1),
            self.expand.bias,
            self.depthwise.weight.flatten(1).t(),
            self.depthwise.bias,
            self.squeeze.weight.t(),
            self.squeeze.bias,
            self.project.weight.flatten(1),
            self.project.bias,
        )
        return [t.detach().contiguous() for t in tensors]

    def forward(self, x):
        if self._laid_out is None:
            self._laid_out = self._lay_out()
        return _lib.mobile_block(x.contiguous(), self._laid_out)
