import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

# The two 1x1 convolutions are batched GEMMs in torch. The squeeze gate is folded
# into a projection matrix for each image, so the hidden tensor is never rescaled.
src = r"""
#include <torch/extension.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_fp16.h>

// block = one (image, channel) plane
__global__ void __launch_bounds__(128) depthwise_plane(
        const __half* __restrict__ pre, const __half* __restrict__ b1, const __half* __restrict__ wd,
        const __half* __restrict__ bd, __half* __restrict__ hid, float* __restrict__ means, int C, int H, int W) {
    extern __shared__ float pad[];
    __shared__ float red[4];
    const int c = blockIdx.x % C, P = W + 2, t = threadIdx.x;
    const __half* in = pre + (size_t)blockIdx.x * H * W;
    __half* out = hid + (size_t)blockIdx.x * H * W;

    for (int i = t; i < P; i += 128) pad[i] = pad[(H + 1) * P + i] = 0.f;
    for (int i = t; i < H; i += 128) pad[(i + 1) * P] = pad[(i + 1) * P + W + 1] = 0.f;
    const float shift = __half2float(b1[c]);
    if (W % 8 == 0) {
        for (int i = t; i < H * W / 8; i += 128) {
            uint4 raw = ((const uint4*)in)[i];
            float* d = pad + (i * 8 / W + 1) * P + i * 8 % W + 1;
#pragma unroll
            for (int j = 0; j < 8; j++) d[j] = fminf(fmaxf(__half2float(((__half*)&raw)[j]) + shift, 0.f), 6.f);
        }
    } else {
        for (int i = t; i < H * W; i += 128)
            pad[(i / W + 1) * P + i % W + 1] = fminf(fmaxf(__half2float(in[i]) + shift, 0.f), 6.f);
    }
    float k[9];
#pragma unroll
    for (int j = 0; j < 9; j++) k[j] = __half2float(wd[c * 9 + j]);
    const float bias = __half2float(bd[c]);
    __syncthreads();

    // a thread slides down half a column and carries two unfinished outputs
    float sum = 0.f;
    const int span = (H + 1) / 2, y0 = (t / 64) * span, y1 = min(H, y0 + span);
    for (int x = t % 64; x < W; x += 64) {
        float older = 0.f, newer = 0.f;
#pragma unroll 6
        for (int y = y0; y < y1 + 2; y++) {
            const float l = pad[y * P + x], m = pad[y * P + x + 1], r = pad[y * P + x + 2];
            float v = older + l * k[6] + m * k[7] + r * k[8];
            older = newer + l * k[3] + m * k[4] + r * k[5];
            newer = bias + l * k[0] + m * k[1] + r * k[2];
            if (y >= y0 + 2) {
                v *= __saturatef(v * (1.f / 6.f) + 0.5f);
                out[(y - 2) * W + x] = __float2half(v);
                sum += v;
            }
        }
    }
    for (int o = 16; o; o >>= 1) sum += __shfl_xor_sync(0xffffffff, sum, o);
    if (t % 32 == 0) red[t / 32] = sum;
    __syncthreads();
    if (t == 0) means[blockIdx.x] = (red[0] + red[1] + red[2] + red[3]) / (H * W);
}

// warp = one (image, hidden channel)
__global__ void gate_projection(const float* __restrict__ means, const __half* __restrict__ ws, const __half* __restrict__ bs,
                                const __half* __restrict__ wp, __half* __restrict__ gated, int C, int O) {
    const int c = blockIdx.x * blockDim.y + threadIdx.y, n = blockIdx.y;
    if (c >= C) return;
    float s = 0.f;
    for (int j = threadIdx.x; j < C; j += 32) s += means[n * C + j] * __half2float(ws[c * C + j]);
    for (int o = 16; o; o >>= 1) s += __shfl_xor_sync(0xffffffff, s, o);
    const float gate = 1.f / (1.f + __expf(-s - __half2float(bs[c])));
    for (int o = threadIdx.x; o < O; o += 32) gated[(n * O + o) * C + c] = __float2half(gate * __half2float(wp[o * C + c]));
}

__global__ void add_skip(__half2* __restrict__ y, const __half2* __restrict__ x, const __half* __restrict__ bias, int O, int pairs) {
    const __half2 b = __half2half2(bias[blockIdx.x % O]);
    const size_t base = (size_t)blockIdx.x * pairs;
    for (int i = threadIdx.x; i < pairs; i += blockDim.x) y[base + i] = __hadd2(x[base + i], __hadd2(y[base + i], b));
}

#define HP(t) ((__half*)(t).data_ptr())

torch::Tensor block_forward(torch::Tensor x, torch::Tensor w1, torch::Tensor b1, torch::Tensor wd, torch::Tensor bd,
                            torch::Tensor ws, torch::Tensor bs, torch::Tensor wp, torch::Tensor bp) {
    const int N = x.size(0), O = x.size(1), H = x.size(2), W = x.size(3), C = w1.size(0);
    TORCH_CHECK(H * W % 2 == 0, "plane size must be even");
    auto stream = c10::cuda::getCurrentCUDAStream();
    auto pre = torch::bmm(w1.view({1, C, O}).expand({N, C, O}), x.view({N, O, H * W}));
    auto hid = torch::empty_like(pre);
    auto means = torch::empty({N, C}, x.options().dtype(torch::kFloat32));
    auto gated = torch::empty({N, O, C}, x.options());
    depthwise_plane<<<N * C, 128, (H + 2) * (W + 2) * sizeof(float), stream>>>(
        HP(pre), HP(b1), HP(wd), HP(bd), HP(hid), means.data_ptr<float>(), C, H, W);
    gate_projection<<<dim3((C + 7) / 8, N), dim3(32, 8), 0, stream>>>(means.data_ptr<float>(), HP(ws), HP(bs), HP(wp), HP(gated), C, O);
    auto y = torch::bmm(gated, hid);
    add_skip<<<N * O, 256, 0, stream>>>((__half2*)y.data_ptr(), (const __half2*)x.data_ptr(), HP(bp), O, H * W / 2);
    return y.view({N, O, H, W});
}
"""

decl = """
torch::Tensor block_forward(torch::Tensor x, torch::Tensor w1, torch::Tensor b1, torch::Tensor wd, torch::Tensor bd,
                            torch::Tensor ws, torch::Tensor bs, torch::Tensor wp, torch::Tensor bp);
"""

mbconv = load_inline(name="mbconv_gate_weights", cpp_sources=decl, cuda_sources=src, functions=["block_forward"],
                     extra_cuda_cflags=["-O3"])


class ModelNew(nn.Module):
    def __init__(self, channels, expansion):
        super().__init__()
        hidden = channels * expansion
        self.expand = nn.Conv2d(channels, hidden, 1, dtype=torch.float16)
        self.depthwise = nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden, dtype=torch.float16)
        self.squeeze = nn.Linear(hidden, hidden, dtype=torch.float16)
        self.project = nn.Conv2d(hidden, channels, 1, dtype=torch.float16)

    def forward(self, x):
        return mbconv.block_forward(
            x.contiguous(),
            self.expand.weight, self.expand.bias,
            self.depthwise.weight, self.depthwise.bias,
            self.squeeze.weight, self.squeeze.bias,
            self.project.weight, self.project.bias,
        )
