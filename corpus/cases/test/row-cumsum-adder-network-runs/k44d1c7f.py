import torch
from torch.utils.cpp_extension import load_inline

CUDA = r"""
#include <cuda_runtime.h>
#include <cstdint>

// Prefix networks for a thread's run. 0xAABB adds register AA into register BB; independent
// additions are listed together, to keep the pipeline full.
#define NET_24 \
    0x0405, 0x1415, 0x1213, 0x0E0F, 0x0001, 0x0607, 0x0C0D, 0x090A, 0x0203, 0x1011, 0x0103, 0x0708, \
    0x0A0B, 0x0D0F, 0x1516, 0x1113, 0x0508, 0x0102, 0x0F13, 0x1617, 0x080B, 0x1317, 0x030B, 0x0B13, \
    0x0305, 0x0308, 0x0506, 0x0B17, 0x0304, 0x0B0F, 0x0507, 0x1314, 0x0809, 0x080A, 0x0F11, 0x1315, \
    0x0B0D, 0x0F10, 0x0B0C, 0x0D0E, 0x1112

#define NET_32 \
    0x0001, 0x0405, 0x0607, 0x0B0C, 0x1819, 0x1A1B, 0x1E1F, 0x1C1D, 0x1516, 0x1011, 0x0203, 0x1213, \
    0x0809, 0x0E0F, 0x0C0D, 0x1314, 0x1617, 0x0103, 0x090A, 0x1B1D, 0x0305, 0x1719, 0x0102, 0x0D0F, \
    0x1114, 0x070A, 0x050A, 0x191D, 0x0F14, 0x0304, 0x0507, 0x0A14, 0x0A0F, 0x141D, 0x0708, 0x0506, \
    0x1D1F, 0x1419, 0x0709, 0x0F11, 0x0A0D, 0x191B, 0x0A0B, 0x0D0E, 0x1D1E, 0x0F10, 0x1112, 0x1417, \
    0x1415, 0x0A0C, 0x191A, 0x1718, 0x1B1C, 0x1113, 0x1416

template <int... Steps>
__device__ __forceinline__ void add_all(float* v) {
    ((v[Steps & 255] += v[Steps >> 8]), ...);
}

template <int RUN>
__global__ void scan_rows(const float* __restrict__ x, float* __restrict__ y, int cols) {
    __shared__ float warp_totals[8];
    const int lane = threadIdx.x & 31, warp = threadIdx.x >> 5;
    const int first = threadIdx.x * RUN;
    const int64_t origin = (int64_t)blockIdx.x * cols + first;

    float v[RUN];
#pragma unroll
    for (int i = 0; i < RUN; ++i) v[i] = first + i < cols ? x[origin + i] : 0.0f;
    if constexpr (RUN == 24) add_all<NET_24>(v);
    else add_all<NET_32>(v);

    float through = v[RUN - 1];
#pragma unroll
    for (int hop = 1; hop < 32; hop *= 2) {
        const float left = __shfl_up_sync(0xffffffffu, through, hop);
        if (lane >= hop) through += left;
    }
    if (lane == 31) warp_totals[warp] = through;
    float before = __shfl_up_sync(0xffffffffu, through, 1);
    if (lane == 0) before = 0.0f;
    __syncthreads();
    for (int w = 0; w < warp; ++w) before += warp_totals[w];

#pragma unroll
    for (int i = 0; i < RUN; ++i)
        if (first + i < cols) y[origin + i] = before + v[i];
}

void row_scan(int64_t x, int64_t y, int64_t rows, int64_t cols, int64_t stream) {
    const int run = cols <= 3072 ? 24 : 32;
    const int threads = (int)((cols + 32 * run - 1) / (32 * run)) * 32;
    auto kernel = run == 24 ? scan_rows<24> : scan_rows<32>;
    kernel<<<(unsigned)rows, threads, 0, (cudaStream_t)stream>>>((const float*)x, (float*)y, (int)cols);
}
"""

ext = load_inline(
    "adder_network_scan",
    cpp_sources="#include <pybind11/pybind11.h>\n#include <cstdint>\n"
    "void row_scan(int64_t, int64_t, int64_t, int64_t, int64_t);",
    cuda_sources=CUDA,
    functions=["row_scan"],
    no_implicit_headers=True,
    with_pytorch_error_handling=False,
)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        sums = torch.empty_like(x)
        ext.row_scan(x.data_ptr(), sums.data_ptr(), *x.shape, torch.cuda.current_stream().cuda_stream)
        return sums
