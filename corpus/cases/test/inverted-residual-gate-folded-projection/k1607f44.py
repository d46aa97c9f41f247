import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

# Both 1x1 convolutions are batched GEMMs on NCHW data.
#  - depthwise kernel: expand bias + ReLU6 on load, 3x3 from shared memory, hardswish, plane mean
#  - gate kernel: squeeze + sigmoid, folded into a per-image copy of the projection weights,
#    so the gated activation is never written
#  - seed kernel: x + projection bias, which the last GEMM accumulates onto
cuda_source = r"""
#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAException.h>
#include <cuda_fp16.h>

__device__ __forceinline__ float relu6(float v) { return fminf(fmaxf(v, 0.0f), 6.0f); }

// One block per (image, channel) plane. Threads work on column pairs.
__global__ void __launch_bounds__(256) depthwise_plane_kernel(
    const __half2* __restrict__ expanded, const __half* __restrict__ expand_bias,
    const __half* __restrict__ taps, const __half* __restrict__ dw_bias,
    __half2* __restrict__ hidden, float* __restrict__ means, int C, int H, int W)
{
    extern __shared__ __align__(16) float tile[];   // (H + 2) x (W + 2), with a zero border
    __shared__ float warp_sums[8];
    const int c = blockIdx.x % C;
    const int pitch = W + 2, pairs = W / 2;
    const int tx = threadIdx.x, ty = threadIdx.y, tid = ty * 32 + tx;
    const size_t plane = (size_t)blockIdx.x * H * pairs;

    for (int i = tid; i < pitch; i += 256) tile[i] = tile[(H + 1) * pitch + i] = 0.0f;
    for (int i = tid; i < H; i += 256) tile[(i + 1) * pitch] = tile[(i + 1) * pitch + W + 1] = 0.0f;

    const float eb = __half2float(expand_bias[c]);
    for (int p = tx; p < pairs; p += 32) {
        #pragma unroll 7
        for (int y = ty; y < H; y += 8) {
            float2 v = __half22float2(expanded[plane + y * pairs + p]);
            tile[(y + 1) * pitch + 2 * p + 1] = relu6(v.x + eb);
            tile[(y + 1) * pitch + 2 * p + 2] = relu6(v.y + eb);
        }
    }
    float k[9];
    #pragma unroll
    for (int i = 0; i < 9; i++) k[i] = __half2float(taps[c * 9 + i]);
    const float b = __half2float(dw_bias[c]);
    __syncthreads();

    float total = 0.0f;
    for (int p = tx; p < pairs; p += 32) {
        for (int y = ty; y < H; y += 8) {
            float left = b, right = b;
            #pragma unroll
            for (int r = 0; r < 3; r++) {
                const float2* src = reinterpret_cast<const float2*>(tile + (y + r) * pitch) + p;
                float2 u = src[0], v = src[1];
                left += k[3 * r] * u.x + k[3 * r + 1] * u.y + k[3 * r + 2] * v.x;
                right += k[3 * r] * u.y + k[3 * r + 1] * v.x + k[3 * r + 2] * v.y;
            }
            left *= __saturatef(left * (1.0f / 6.0f) + 0.5f);
            right *= __saturatef(right * (1.0f / 6.0f) + 0.5f);
            total += left + right;
            hidden[plane + y * pairs + p] = __floats2half2_rn(left, right);
        }
    }
    for (int o = 16; o > 0; o >>= 1) total += __shfl_down_sync(0xffffffff, total, o);
    if (tx == 0) warp_sums[ty] = total;
    __syncthreads();
    if (tid == 0) {
        for (int i = 1; i < 8; i++) total += warp_sums[i];
        means[blockIdx.x] = total / (H * W);
    }
}

// One warp per (image, hidden channel): its gate, then its column of the projection.
__global__ void fold_gate_kernel(
    const float* __restrict__ means, const __half* __restrict__ sq_w, const __half* __restrict__ sq_b,
    const __half* __restrict__ proj_w, __half* __restrict__ folded, int C, int out_channels)
{
    const int n = blockIdx.y, c = blockIdx.x * blockDim.y + threadIdx.y;
    if (c >= C) return;
    float z = 0.0f;
    for (int j = threadIdx.x; j < C; j += 32) z += means[n * C + j] * __half2float(sq_w[c * C + j]);
    for (int o = 16; o > 0; o >>= 1) z += __shfl_xor_sync(0xffffffff, z, o);
    const float gate = 1.0f / (1.0f + __expf(-z - __half2float(sq_b[c])));
    for (int o = threadIdx.x; o < out_channels; o += 32)
        folded[((size_t)n * out_channels + o) * C + c] = __float2half(gate * __half2float(proj_w[o * C + c]));
}

__global__ void seed_output_kernel(const __half2* __restrict__ x, const __half* __restrict__ bias,
                                   __half2* __restrict__ out, int channels, int pairs)
{
    const __half2 b = __half2half2(bias[blockIdx.x % channels]);
    const size_t base = (size_t)blockIdx.x * pairs;
    for (int i = threadIdx.x; i < pairs; i += blockDim.x) out[base + i] = __hadd2(x[base + i], b);
}

#define HALF(t) reinterpret_cast<__half*>((t).data_ptr<at::Half>())
#define HALF2(t) reinterpret_cast<__half2*>((t).data_ptr<at::Half>())

torch::Tensor inverted_residual(torch::Tensor x, torch::Tensor ex_w, torch::Tensor ex_b, torch::Tensor dw_w,
                                torch::Tensor dw_b, torch::Tensor sq_w, torch::Tensor sq_b,
                                torch::Tensor pr_w, torch::Tensor pr_b)
{
    TORCH_CHECK(x.is_cuda() && x.dim() == 4, "x must be a 4D CUDA tensor");
    x = x.contiguous();
    const int N = x.size(0), Cin = x.size(1), H = x.size(2), W = x.size(3), C = ex_w.size(0);
    const size_t smem = (size_t)(H + 2) * (W + 2) * sizeof(float);
    TORCH_CHECK(W % 2 == 0, "the width must be even");
    TORCH_CHECK(smem <= 47 * 1024, "a plane must fit in shared memory");
    auto stream = at::cuda::getCurrentCUDAStream();

    auto expanded = at::bmm(ex_w.view({1, C, Cin}).expand({N, C, Cin}), x.view({N, Cin, H * W}));
    auto hidden = torch::empty_like(expanded);
    auto means = torch::empty({N, C}, x.options().dtype(torch::kFloat32));
    auto folded = torch::empty({N, Cin, C}, x.options());
    auto out = torch::empty({N, Cin, H * W}, x.options());

    depthwise_plane_kernel<<<N * C, dim3(32, 8), smem, stream>>>(
        HALF2(expanded), HALF(ex_b), HALF(dw_w), HALF(dw_b), HALF2(hidden), means.data_ptr<float>(), C, H, W);
    fold_gate_kernel<<<dim3((C + 7) / 8, N), dim3(32, 8), 0, stream>>>(
        means.data_ptr<float>(), HALF(sq_w), HALF(sq_b), HALF(pr_w), HALF(folded), C, Cin);
    seed_output_kernel<<<N * Cin, 256, 0, stream>>>(HALF2(x), HALF(pr_b), HALF2(out), Cin, H * W / 2);
    C10_CUDA_KERNEL_LAUNCH_CHECK();

    out.baddbmm_(folded, hidden);
    return out.view({N, Cin, H, W});
}
"""

cpp_source = "torch::Tensor inverted_residual(" + ", ".join(["torch::Tensor"] * 9) + ");"

mbconv = load_inline(
    name="mbconv_gate_fold",
    cpp_sources=cpp_source,
    cuda_sources=cuda_source,
    functions=["inverted_residual"],
    extra_cuda_cflags=["-O3", "--use_fast_math"],
    verbose=False,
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
        return mbconv.inverted_residual(
            x,
            self.expand.weight, self.expand.bias,
            self.depthwise.weight, self.depthwise.bias,
            self.squeeze.weight, self.squeeze.bias,
            self.project.weight, self.project.bias,
        )
