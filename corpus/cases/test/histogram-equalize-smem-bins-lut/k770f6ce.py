import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

kernels = r'''
#include <torch/extension.h>
#include <c10/cuda/CUDAStream.h>

static constexpr int kLevels = 1024;  // also the block size

__global__ void __launch_bounds__(kLevels) CountPixels(const short* __restrict__ images, int* __restrict__ counts, int pixels) {
  __shared__ int bins[kLevels * 8];  // eight interleaved copies
  for (int i = threadIdx.x; i < kLevels * 8; i += kLevels) bins[i] = 0;
  __syncthreads();

  const short* image = images + (size_t)blockIdx.y * pixels;
  int* mine = bins + (threadIdx.x & 7);
  const int first = blockIdx.x * kLevels + threadIdx.x, stride = gridDim.x * kLevels;
  if (pixels % 8 == 0) {
#pragma unroll 4
    for (int i = first; i < pixels / 8; i += stride) {
      const uint4 v = __ldg(reinterpret_cast<const uint4*>(image) + i);
      const unsigned words[4] = {v.x, v.y, v.z, v.w};
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        atomicAdd(mine + (words[j] & 1023) * 8, 1);
        atomicAdd(mine + ((words[j] >> 16) & 1023) * 8, 1);
      }
    }
  } else {
    for (int i = first; i < pixels; i += stride) atomicAdd(mine + (image[i] & 1023) * 8, 1);
  }
  __syncthreads();

  const int4 a = make_int4(bins[threadIdx.x * 8], bins[threadIdx.x * 8 + 1], bins[threadIdx.x * 8 + 2], bins[threadIdx.x * 8 + 3]);
  int total = a.x + a.y + a.z + a.w;
  for (int j = 4; j < 8; ++j) total += bins[threadIdx.x * 8 + j];
  if (total) atomicAdd(counts + blockIdx.y * kLevels + threadIdx.x, total);
}

__device__ __forceinline__ int WarpScan(int v) {
#pragma unroll
  for (int d = 1; d < 32; d *= 2) {
    const int other = __shfl_up_sync(0xffffffff, v, d);
    if ((threadIdx.x & 31) >= d) v += other;
  }
  return v;
}

// Each block rebuilds its image's mapping, which saves a launch.
__global__ void __launch_bounds__(kLevels) Remap(const short* __restrict__ images, const int* __restrict__ counts,
                                                 short* __restrict__ result, int pixels) {
  __shared__ unsigned short lut[kLevels];
  __shared__ int carry[32];
  const int warp = threadIdx.x >> 5;
  int running = WarpScan(counts[blockIdx.y * kLevels + threadIdx.x]);
  if ((threadIdx.x & 31) == 31) carry[warp] = running;
  __syncthreads();
  if (warp == 0) carry[threadIdx.x] = WarpScan(carry[threadIdx.x]);
  __syncthreads();
  if (warp) running += carry[warp - 1];
  lut[threadIdx.x] = (unsigned short)((unsigned long long)running * (kLevels - 1) / (unsigned)pixels);
  __syncthreads();

  const short* src = images + (size_t)blockIdx.y * pixels;
  short* dst = result + (size_t)blockIdx.y * pixels;
  const int first = blockIdx.x * kLevels + threadIdx.x, stride = gridDim.x * kLevels;
  if (pixels % 8 == 0) {
    auto both = [&](unsigned w) { return (unsigned)lut[w & 1023] | ((unsigned)lut[(w >> 16) & 1023] << 16); };
#pragma unroll 2
    for (int i = first; i < pixels / 8; i += stride) {
      const uint4 v = __ldg(reinterpret_cast<const uint4*>(src) + i);
      __stcs(reinterpret_cast<uint4*>(dst) + i, make_uint4(both(v.x), both(v.y), both(v.z), both(v.w)));
    }
  } else {
    for (int i = first; i < pixels; i += stride) dst[i] = lut[src[i] & 1023];
  }
}

std::tuple<torch::Tensor, torch::Tensor> equalize(torch::Tensor images) {
  const int batch = images.size(0);
  const int pixels = images.numel() / batch;
  auto result = torch::empty_like(images);
  auto counts = torch::empty({batch, kLevels}, images.options().dtype(torch::kInt32));
  cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
  cudaMemsetAsync(counts.data_ptr(), 0, sizeof(int) * batch * kLevels, stream);
  const dim3 grid(std::max(1, std::min(264 / batch, pixels / 8192)), batch);
  CountPixels<<<grid, kLevels, 0, stream>>>(images.data_ptr<int16_t>(), counts.data_ptr<int>(), pixels);
  Remap<<<grid, kLevels, 0, stream>>>(images.data_ptr<int16_t>(), counts.data_ptr<int>(), result.data_ptr<int16_t>(), pixels);
  return std::make_tuple(result, counts);
}
'''

declaration = "std::tuple<torch::Tensor, torch::Tensor> equalize(torch::Tensor images);"

_equalizer = load_inline(
    name="equalizer_lut",
    cpp_sources=[declaration],
    cuda_sources=[kernels],
    functions=["equalize"],
    extra_cuda_cflags=["-O3"],
)


class ModelNew(nn.Module):
    def forward(self, images):
        return _equalizer.equalize(images.contiguous())
