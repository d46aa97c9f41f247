import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

# The convolution is cheap on tensor cores and its output is large, so it runs twice and is
# never stored: once for the group statistics, once for the result.
conv_source = r"""
#include <torch/extension.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_fp16.h>

constexpr int CIN = 16, COUT = 64, TILE_H = 8, TILE_W = 64;
constexpr int IN_H = TILE_H + 2, IN_W = TILE_W + 2;

struct Args {
    const float* x;
    const uint4* frags;
    const float *bias, *gamma, *beta, *scale;
    float* stats;  // [image][group][sum, sum of squares]
    float* out;
    int H, W;
    float eps;
};

__device__ __forceinline__ float mishf(float v) {
    float e = __expf(fminf(v, 15.f));
    e = e * e + 2.f * e;
    return v * e / (e + 2.f);
}

// Channels are the mma's rows and pixels its columns, so a thread ends up with whole 2x2 windows.
template <bool FINAL>
__global__ void __launch_bounds__(256, 2) conv_pass(Args p) {
    __shared__ uint2 patch[IN_H * IN_W * 4];
    const int n = blockIdx.z, y0 = blockIdx.y * TILE_H, x0 = blockIdx.x * TILE_W;
    const int OH = p.H - 2, OW = p.W - 2, plane = p.H * p.W;
    const int lane = threadIdx.x & 31, g = lane >> 2, t = lane & 3;
    const int side = (threadIdx.x >> 5) & 1, ry = (threadIdx.x >> 6) * 2;

#pragma unroll 4
    for (int i = threadIdx.x; i < IN_H * IN_W * 4; i += 256) {
        const int y = min(y0 + (i >> 2) / IN_W, p.H - 1), x = min(x0 + (i >> 2) % IN_W, p.W - 1);
        const float* s = p.x + (size_t)(n * CIN + (i & 3) * 4) * plane + y * p.W + x;
        __half2 a = __floats2half2_rn(s[0], s[plane]), b = __floats2half2_rn(s[2 * plane], s[3 * plane]);
        patch[i] = make_uint2(*(unsigned*)&a, *(unsigned*)&b);
    }
    __syncthreads();
    const int oy = y0 + ry;
    if (oy >= OH) return;

#pragma unroll 1
    for (int mt = side * 2; mt < side * 2 + 2; mt++) {
        uint4 w[9];
#pragma unroll
        for (int tap = 0; tap < 9; tap++) w[tap] = p.frags[(mt * 9 + tap) * 32 + lane];

        float bias[2], mul[2], add[2], post[2], sum[2] = {}, sq[2] = {};
#pragma unroll
        for (int h = 0; h < 2; h++) {
            const int c = mt * 16 + h * 8 + g;
            bias[h] = p.bias[c];
            if (FINAL) {
                const float* st = p.stats + (n * 8 + mt * 2 + h) * 2;
                const float mean = st[0] / (8 * OH * OW);
                mul[h] = p.gamma[c] * rsqrtf(fmaxf(st[1] / (8 * OH * OW) - mean * mean, 0.f) + p.eps);
                add[h] = p.beta[c] - mean * mul[h];
                post[h] = p.scale[c];
            }
        }

#pragma unroll 2
        for (int cx = 0; cx < TILE_W; cx += 8) {
            float d[2][4] = {{bias[0], bias[0], bias[1], bias[1]}, {bias[0], bias[0], bias[1], bias[1]}};
#pragma unroll
            for (int iy = 0; iy < 4; iy++)
#pragma unroll
                for (int kx = 0; kx < 3; kx++) {
                    const uint2 b = patch[((ry + iy) * IN_W + cx + kx) * 4 + lane];
#pragma unroll
                    for (int r = 0; r < 2; r++) {
                        if (iy - r < 0 || iy - r > 2) continue;
                        const uint4 a = w[(iy - r) * 3 + kx];
                        asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};"
                            : "+f"(d[r][0]), "+f"(d[r][1]), "+f"(d[r][2]), "+f"(d[r][3])
                            : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
                    }
                }
            const int ox = x0 + cx + 2 * t;
            if (ox < OW) {
#pragma unroll
                for (int h = 0; h < 2; h++) {
                    float v[4] = {d[0][2 * h], d[0][2 * h + 1], d[1][2 * h], d[1][2 * h + 1]};
                    if (FINAL) {
#pragma unroll
                        for (int j = 0; j < 4; j++) v[j] = v[j] * mul[h] + add[h];
                        float best;
                        if (post[h] >= 0.f) {
                            // Mish falls and then rises, so its maximum is at an extreme of the window
                            best = fmaxf(mishf(fmaxf(fmaxf(v[0], v[1]), fmaxf(v[2], v[3]))),
                                         mishf(fminf(fminf(v[0], v[1]), fminf(v[2], v[3]))));
                        } else {
                            best = fminf(fminf(mishf(v[0]), mishf(v[1])), fminf(mishf(v[2]), mishf(v[3])));
                        }
                        p.out[((size_t)(n * COUT + mt * 16 + h * 8 + g) * (OH / 2) + oy / 2) * (OW / 2) + ox / 2] = best * post[h];
                    } else {
#pragma unroll
                        for (int j = 0; j < 4; j++) { sum[h] += v[j]; sq[h] += v[j] * v[j]; }
                    }
                }
            }
        }

        if (!FINAL) {
#pragma unroll
            for (int h = 0; h < 2; h++) {
                for (int o = 16; o; o >>= 1) {
                    sum[h] += __shfl_xor_sync(0xffffffff, sum[h], o);
                    sq[h] += __shfl_xor_sync(0xffffffff, sq[h], o);
                }
                if (lane < 2) atomicAdd(p.stats + (n * 8 + mt * 2 + h) * 2 + lane, lane ? sq[h] : sum[h]);
            }
        }
    }
}

torch::Tensor conv_block(torch::Tensor x, torch::Tensor frags, torch::Tensor bias, torch::Tensor gamma,
                         torch::Tensor beta, torch::Tensor scale, double eps) {
    const int N = x.size(0), H = x.size(2), W = x.size(3);
    TORCH_CHECK(H % 2 == 0 && W % 2 == 0, "height and width must be even");
    auto stats = torch::zeros({N, 8, 2}, x.options());
    auto out = torch::empty({N, COUT, H / 2 - 1, W / 2 - 1}, x.options());
    Args args{x.data_ptr<float>(), (const uint4*)frags.data_ptr(), bias.data_ptr<float>(), gamma.data_ptr<float>(),
              beta.data_ptr<float>(), scale.data_ptr<float>(), stats.data_ptr<float>(), out.data_ptr<float>(), H, W, (float)eps};
    dim3 grid((W - 2 + TILE_W - 1) / TILE_W, (H - 2 + TILE_H - 1) / TILE_H, N);
    cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
    conv_pass<false><<<grid, 256, 0, stream>>>(args);
    conv_pass<true><<<grid, 256, 0, stream>>>(args);
    return out;
}
"""

conv_cpp_source = """
torch::Tensor conv_block(torch::Tensor x, torch::Tensor frags, torch::Tensor bias, torch::Tensor gamma,
                         torch::Tensor beta, torch::Tensor scale, double eps);
"""

conv_ext = load_inline(
    name="conv_twice_gn_pool",
    cpp_sources=conv_cpp_source,
    cuda_sources=conv_source,
    functions=["conv_block"],
    extra_cuda_cflags=["-O3", "--use_fast_math"],
)


class ModelNew(nn.Module):
    def __init__(self, in_channels, out_channels, groups):
        super().__init__()
        assert (in_channels, out_channels, groups) == (16, 64, 8)
        self.conv = nn.Conv2d(in_channels, out_channels, 3)
        self.norm = nn.GroupNorm(groups, out_channels)
        self.scale = nn.Parameter(torch.rand(out_channels, 1, 1) + 0.5)
        self._frags = None

    def forward(self, x):
        if self._frags is None:
            # (tile, h, g, t, pair, element, tap) -> (tile, tap, g, t, pair, h, element)
            w = self.conv.weight.detach().half().reshape(4, 2, 8, 4, 2, 2, 9)
            self._frags = w.permute(0, 6, 2, 3, 4, 1, 5).contiguous()
        return conv_ext.conv_block(
            x.contiguous(), self._frags, self.conv.bias, self.norm.weight, self.norm.bias, self.scale, self.norm.eps
        )
