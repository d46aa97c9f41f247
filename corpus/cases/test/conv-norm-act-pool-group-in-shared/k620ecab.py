import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

# cuDNN does the convolution. One block then takes one (image, group), reads it once, and does
# conv bias + GroupNorm + Mish + scale + max pool.
#
# Mish falls and then rises, so its maximum over a window is at the window's smallest or largest input.
# Only those two are kept in shared memory, and Mish is evaluated twice per output, not four times.
# That needs scale >= 0; channels with a negative scale read their window again.
post_conv_source = r"""
#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAException.h>

constexpr int NT = 512;

// x * tanh(softplus(x)) with a single exponential
__device__ __forceinline__ float mish(float x) {
    float e = __expf(fminf(x, 20.0f));
    float n = e * (e + 2.0f);
    return x * __fdividef(n, n + 2.0f);
}

__global__ void __launch_bounds__(NT) norm_mish_pool_kernel(
    const float* __restrict__ conv, const float* __restrict__ conv_bias,
    const float* __restrict__ gamma, const float* __restrict__ beta, const float* __restrict__ scale,
    float* __restrict__ out, int groups, int per_group, int H, int W, float eps
) {
    extern __shared__ float2 extremes[];
    __shared__ float2 moments[NT / 32];

    const int c0 = (blockIdx.x % groups) * per_group;
    const int PW = W / 2, windows = (H / 2) * PW;
    const float* src = conv + (size_t)blockIdx.x * per_group * H * W;

    float sum = 0.0f, sumsq = 0.0f;
    for (int w = threadIdx.x; w < windows; w += NT) {
        const int corner = (w / PW) * 2 * W + (w % PW) * 2;
        #pragma unroll 8
        for (int c = 0; c < per_group; c++) {
            const float b = conv_bias[c0 + c];
            float2 u = *reinterpret_cast<const float2*>(src + c * H * W + corner);
            float2 v = *reinterpret_cast<const float2*>(src + c * H * W + corner + W);
            u.x += b; u.y += b; v.x += b; v.y += b;
            sum += (u.x + u.y) + (v.x + v.y);
            sumsq += u.x * u.x + u.y * u.y + v.x * v.x + v.y * v.y;
            extremes[c * windows + w] = make_float2(fminf(fminf(u.x, u.y), fminf(v.x, v.y)),
                                                    fmaxf(fmaxf(u.x, u.y), fmaxf(v.x, v.y)));
        }
    }

    for (int d = 16; d > 0; d >>= 1) {
        sum += __shfl_xor_sync(0xffffffff, sum, d);
        sumsq += __shfl_xor_sync(0xffffffff, sumsq, d);
    }
    if ((threadIdx.x & 31) == 0) moments[threadIdx.x >> 5] = make_float2(sum, sumsq);
    __syncthreads();
    sum = sumsq = 0.0f;
    for (int i = 0; i < NT / 32; i++) {
        sum += moments[i].x;
        sumsq += moments[i].y;
    }
    const float count = (float)per_group * H * W;
    const float mean = sum / count;
    const float rstd = rsqrtf(fmaxf(sumsq / count - mean * mean, 0.0f) + eps);

    float* dst = out + (size_t)blockIdx.x * per_group * windows;
    for (int c = 0; c < per_group; c++) {
        const float a = rstd * gamma[c0 + c];
        const float b = beta[c0 + c] - mean * a;
        const float s = scale[c0 + c];
        for (int w = threadIdx.x; w < windows; w += NT) {
            float best;
            if (s >= 0.0f) {
                const float2 e = extremes[c * windows + w];
                best = fmaxf(mish(e.x * a + b), mish(e.y * a + b));
            } else {
                const float* p = src + c * H * W + (w / PW) * 2 * W + (w % PW) * 2;
                const float bb = b + a * conv_bias[c0 + c];
                best = fminf(fminf(mish(p[0] * a + bb), mish(p[1] * a + bb)),
                             fminf(mish(p[W] * a + bb), mish(p[W + 1] * a + bb)));
            }
            dst[c * windows + w] = best * s;
        }
    }
}

torch::Tensor conv_norm_mish_pool(torch::Tensor x, torch::Tensor weight, torch::Tensor bias, torch::Tensor gamma,
                                  torch::Tensor beta, torch::Tensor scale, int64_t groups, double eps) {
    TORCH_CHECK(x.is_cuda() && x.scalar_type() == torch::kFloat32, "x must be CUDA float32");
    auto conv = at::conv2d(x, weight).contiguous();
    const int N = conv.size(0), C = conv.size(1), H = conv.size(2), W = conv.size(3);
    TORCH_CHECK(H % 2 == 0 && W % 2 == 0, "the convolution's output must have even sides");

    const int per_group = C / groups;
    const int smem = per_group * (H / 2) * (W / 2) * sizeof(float2);
    TORCH_CHECK(smem <= 200 * 1024, "a group does not fit in shared memory");
    C10_CUDA_CHECK(cudaFuncSetAttribute(norm_mish_pool_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, smem));

    auto out = torch::empty({N, C, H / 2, W / 2}, x.options());
    norm_mish_pool_kernel<<<N * groups, NT, smem, at::cuda::getCurrentCUDAStream()>>>(
        conv.data_ptr<float>(), bias.data_ptr<float>(), gamma.data_ptr<float>(), beta.data_ptr<float>(),
        scale.data_ptr<float>(), out.data_ptr<float>(), groups, per_group, H, W, (float)eps);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}
"""

post_conv_cpp = """
torch::Tensor conv_norm_mish_pool(torch::Tensor x, torch::Tensor weight, torch::Tensor bias, torch::Tensor gamma,
                                  torch::Tensor beta, torch::Tensor scale, int64_t groups, double eps);
"""

post_conv = load_inline(
    name="gn_mish_pool_shared",
    cpp_sources=post_conv_cpp,
    cuda_sources=post_conv_source,
    functions=["conv_norm_mish_pool"],
    extra_cflags=["-O3"],
    extra_cuda_cflags=["-O3"],
    verbose=False,
)


class ModelNew(nn.Module):
    def __init__(self, in_channels, out_channels, groups):
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, 3)
        self.norm = nn.GroupNorm(groups, out_channels)
        self.scale = nn.Parameter(torch.rand(out_channels, 1, 1) + 0.5)

    def forward(self, x):
        norm = self.norm
        return post_conv.conv_norm_mish_pool(
            x, self.conv.weight, self.conv.bias, norm.weight, norm.bias, self.scale, norm.num_groups, norm.eps
        )
