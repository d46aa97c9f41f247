import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

ln_bwd_source = """
#include <torch/extension.h>
#include <c10/cuda/CUDAStream.h>

const int D = 1024;
const int WARPS = 4;

__device__ __forceinline__ float warpSum(float v) {
#pragma unroll
    for (int m = 16; m >= 1; m /= 2) v += __shfl_xor_sync(0xffffffff, v, m);
    return v;
}

// A warp takes whole rows, so the row loop has no barriers.
// Column sums for dw and db build up in registers.
__global__ void __launch_bounds__(WARPS * 32, 3) lnBackwardRows(
    const float* __restrict__ grad, const float* __restrict__ x, const float* __restrict__ weight,
    float* __restrict__ dx, float* __restrict__ partial, int rows)
{
    __shared__ __align__(16) float sw[D];
    __shared__ __align__(16) float fold[WARPS][2 * D];
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    for (int i = threadIdx.x; i < D; i += WARPS * 32) sw[i] = weight[i];
    __syncthreads();

    float dw[32] = {}, db[32] = {};
    for (int row = blockIdx.x * WARPS + warp; row < rows; row += gridDim.x * WARPS) {
        const size_t at = (size_t)row * D + lane * 4;
        __align__(16) float xv[32];
        __align__(16) float gv[32];
#pragma unroll
        for (int c = 0; c < 8; c++) {
            *(float4*)&xv[4 * c] = __ldcs((const float4*)(x + at + c * 128));
            *(float4*)&gv[4 * c] = __ldcs((const float4*)(grad + at + c * 128));
        }
        float mean = 0.f, var = 0.f;
#pragma unroll
        for (int i = 0; i < 32; i++) mean += xv[i];
        mean = warpSum(mean) / D;
#pragma unroll
        for (int i = 0; i < 32; i++) {
            xv[i] -= mean;
            var += xv[i] * xv[i];
        }
        const float rstd = rsqrtf(warpSum(var) / D + 1e-5f);

        float avg = 0.f, along = 0.f;
#pragma unroll
        for (int c = 0; c < 8; c++) {
            const float4 w4 = *(const float4*)&sw[c * 128 + lane * 4];
            const float w[4] = {w4.x, w4.y, w4.z, w4.w};
#pragma unroll
            for (int j = 0; j < 4; j++) {
                const int i = 4 * c + j;
                xv[i] *= rstd;
                dw[i] += gv[i] * xv[i];
                db[i] += gv[i];
                gv[i] *= w[j];
                avg += gv[i];
                along += gv[i] * xv[i];
            }
        }
        avg = warpSum(avg) / D;
        along = warpSum(along) / D;
#pragma unroll
        for (int i = 0; i < 32; i++) gv[i] = (gv[i] - avg - xv[i] * along) * rstd;
#pragma unroll
        for (int c = 0; c < 8; c++) __stcs((float4*)(dx + at + c * 128), *(float4*)&gv[4 * c]);
    }

#pragma unroll
    for (int i = 0; i < 32; i++) {
        const int col = (i / 4) * 128 + lane * 4 + i % 4;
        fold[warp][col] = dw[i];
        fold[warp][D + col] = db[i];
    }
    __syncthreads();
    for (int i = threadIdx.x; i < 2 * D; i += WARPS * 32)
        partial[(size_t)blockIdx.x * 2 * D + i] = fold[0][i] + fold[1][i] + fold[2][i] + fold[3][i];
}

__global__ void lnBackwardColumns(const float* __restrict__ partial, float* __restrict__ dw, float* __restrict__ db, int count)
{
    __shared__ float tile[32][33];
    float s = 0.f;
    for (int r = threadIdx.y; r < count; r += 32) s += partial[(size_t)r * 2 * D + blockIdx.x * 32 + threadIdx.x];
    tile[threadIdx.y][threadIdx.x] = s;
    __syncthreads();
    s = warpSum(tile[threadIdx.x][threadIdx.y]);
    const int col = blockIdx.x * 32 + threadIdx.y;
    if (threadIdx.x == 0) {
        if (col < D) dw[col] = s;
        else db[col - D] = s;
    }
}

std::vector<torch::Tensor> ln_backward_cuda(torch::Tensor grad, torch::Tensor x, torch::Tensor weight)
{
    TORCH_CHECK(x.size(1) == D, "width must be 1024");
    const int rows = x.size(0);
    const int blocks = std::min(396, (rows + WARPS - 1) / WARPS);
    auto dx = torch::empty_like(x);
    auto dw = torch::empty_like(weight);
    auto db = torch::empty_like(weight);
    auto partial = torch::empty({blocks, 2 * D}, x.options());
    auto stream = c10::cuda::getCurrentCUDAStream();
    lnBackwardRows<<<blocks, WARPS * 32, 0, stream>>>(grad.data_ptr<float>(), x.data_ptr<float>(),
        weight.data_ptr<float>(), dx.data_ptr<float>(), partial.data_ptr<float>(), rows);
    lnBackwardColumns<<<2 * D / 32, dim3(32, 32), 0, stream>>>(partial.data_ptr<float>(),
        dw.data_ptr<float>(), db.data_ptr<float>(), blocks);
    return {dx, dw, db};
}
"""

ln_bwd_cpp = "std::vector<torch::Tensor> ln_backward_cuda(torch::Tensor grad, torch::Tensor x, torch::Tensor weight);"

ln_bwd = load_inline(
    name="ln_bwd_warp_rows",
    cpp_sources=ln_bwd_cpp,
    cuda_sources=ln_bwd_source,
    functions=["ln_backward_cuda"],
    extra_cuda_cflags=["-O3"],
    verbose=False,
)


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.op = ln_bwd

    def forward(self, grad, x, weight):
        dx, dw, db = self.op.ln_backward_cuda(grad.contiguous(), x.contiguous(), weight.contiguous())
        return dx, dw, db
