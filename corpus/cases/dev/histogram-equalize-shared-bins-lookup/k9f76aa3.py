import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

# Pass 1 counts into shared memory. Pass 2 rebuilds the lookup table in every block (a 1024-wide scan
# is cheaper than another launch) and remaps the pixels, which are largely still in L2.
equalize_source = r"""
#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAException.h>

#define LEVELS 1024
#define COPIES 8

template <bool VECTOR>
__global__ void __launch_bounds__(LEVELS) count_kernel(const short* __restrict__ images, int* __restrict__ counts, int pixels) {
    // Interleaved copies: lanes that hit the same level mostly land in different banks
    __shared__ int bins[LEVELS * COPIES];
    for (int i = threadIdx.x; i < LEVELS * COPIES; i += LEVELS) bins[i] = 0;
    __syncthreads();

    int* mine = bins + (threadIdx.x % COPIES);
    const short* image = images + (size_t)blockIdx.y * pixels;
    const int start = blockIdx.x * LEVELS + threadIdx.x, stride = gridDim.x * LEVELS;

    if (VECTOR) {
        const uint4* src = reinterpret_cast<const uint4*>(image);
        #pragma unroll 2
        for (int i = start; i < pixels / 8; i += stride) {
            const uint4 v = src[i];
            const unsigned words[4] = {v.x, v.y, v.z, v.w};
            #pragma unroll
            for (int j = 0; j < 4; j++) {
                atomicAdd(mine + (words[j] & (LEVELS - 1)) * COPIES, 1);
                atomicAdd(mine + ((words[j] >> 16) & (LEVELS - 1)) * COPIES, 1);
            }
        }
    } else {
        for (int i = start; i < pixels; i += stride) atomicAdd(mine + (image[i] & (LEVELS - 1)) * COPIES, 1);
    }
    __syncthreads();

    int total = 0;
    #pragma unroll
    for (int c = 0; c < COPIES; c++) total += bins[threadIdx.x * COPIES + (c + threadIdx.x / 4) % COPIES];
    if (total) atomicAdd(counts + blockIdx.y * LEVELS + threadIdx.x, total);
}

__device__ __forceinline__ int warp_scan(int v, int lane) {
    #pragma unroll
    for (int d = 1; d < 32; d *= 2) {
        int below = __shfl_up_sync(0xffffffff, v, d);
        if (lane >= d) v += below;
    }
    return v;
}

template <bool VECTOR>
__global__ void __launch_bounds__(LEVELS) remap_kernel(const short* __restrict__ images, const int* __restrict__ counts,
                                                       short* __restrict__ out, int pixels) {
    __shared__ unsigned short table[LEVELS];
    __shared__ int warp_totals[32];
    const int lane = threadIdx.x & 31, warp = threadIdx.x >> 5;

    int running = warp_scan(counts[blockIdx.y * LEVELS + threadIdx.x], lane);
    if (lane == 31) warp_totals[warp] = running;
    __syncthreads();
    running += __reduce_add_sync(0xffffffff, lane < warp ? warp_totals[lane] : 0);
    table[threadIdx.x] = (unsigned short)((long long)running * (LEVELS - 1) / pixels);
    __syncthreads();

    const size_t offset = (size_t)blockIdx.y * pixels;
    const int start = blockIdx.x * LEVELS + threadIdx.x, stride = gridDim.x * LEVELS;
    if (VECTOR) {
        auto lookup = [&](unsigned w) {
            return (unsigned)table[w & (LEVELS - 1)] | ((unsigned)table[(w >> 16) & (LEVELS - 1)] << 16);
        };
        const uint4* src = reinterpret_cast<const uint4*>(images + offset);
        uint4* dst = reinterpret_cast<uint4*>(out + offset);
        #pragma unroll 2
        for (int i = start; i < pixels / 8; i += stride) {
            const uint4 v = __ldcs(src + i);
            __stcs(dst + i, make_uint4(lookup(v.x), lookup(v.y), lookup(v.z), lookup(v.w)));
        }
    } else {
        for (int i = start; i < pixels; i += stride) out[offset + i] = table[images[offset + i] & (LEVELS - 1)];
    }
}

#define LAUNCH_PASSES(VECTOR)                                                                   \
    do {                                                                                        \
        count_kernel<VECTOR><<<grid, LEVELS, 0, stream>>>(src, bins, pixels);                   \
        remap_kernel<VECTOR><<<grid, LEVELS, 0, stream>>>(src, bins, out.data_ptr<short>(), pixels); \
    } while (0)

std::tuple<torch::Tensor, torch::Tensor> equalize(torch::Tensor images) {
    TORCH_CHECK(images.is_cuda() && images.scalar_type() == torch::kInt16, "images must be CUDA int16");
    images = images.contiguous();
    const int batch = images.size(0);
    const int pixels = images.numel() / batch;

    auto out = torch::empty_like(images);
    auto counts = torch::zeros({batch, LEVELS}, images.options().dtype(torch::kInt32));
    const short* src = images.data_ptr<short>();
    int* bins = counts.data_ptr<int>();

    // About two resident blocks per SM in all
    const int slices = std::max(1, std::min(256 / batch, pixels / (8 * LEVELS)));
    dim3 grid(slices, batch);
    cudaStream_t stream = at::cuda::getCurrentCUDAStream();
    if (pixels % 8 == 0) LAUNCH_PASSES(true);
    else LAUNCH_PASSES(false);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return std::make_tuple(out, counts);
}
"""

equalize_ext = load_inline(
    name="hist_equalize_lut",
    cpp_sources="std::tuple<torch::Tensor, torch::Tensor> equalize(torch::Tensor images);",
    cuda_sources=equalize_source,
    functions=["equalize"],
    extra_cuda_cflags=["-O3"],
)


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.ext = equalize_ext

    def forward(self, images):
        return self.ext.equalize(images)
