import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

CU = r"""
#include <ATen/ATen.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAException.h>
#include <cuda_fp16.h>
#include <algorithm>
#include <cstdint>

// The stride-2 4x4 transposed conv is four 2x2 convs, one per output parity (py, px):
//
//   out[2y + py][2x + px] = sum over r, c of in[y + py - 1 + r][x + px - 1 + c] * w[3 - py - 2r][3 - px - 2c]
//
// A work item is 32 output pixels of one row, with all 32 channels. Each warp runs its own
// two-stage pipeline over items. The weights sit in shared memory as B fragments.

constexpr int CH = 32;
constexpr int ITEM_W = 16;
constexpr int PATCH_W = ITEM_W + 2;
constexpr int PATCH_ROW_VECS = PATCH_W * 4;
constexpr int WARPS = 14;
constexpr int FILTER_VECS = 16 * 4 * 32;

struct ItemBuffer {
  uint4 patch[2][PATCH_ROW_VECS];
  float4 skip[8][32];
};

struct SharedState {
  uint4 filter[FILTER_VECS];
  float4 channel[CH];
  ItemBuffer buffer[WARPS][2];
};

struct Geometry {
  int batch;
  int height;
  int width;
  int x_tiles;
  int padded_width;
};

struct Item {
  int image;
  int out_y;
  int x0;
};

__device__ __forceinline__ Item decode_item(int index, const Geometry &geo) {
  const int row = index / geo.x_tiles;
  Item item;
  item.x0 = (index - row * geo.x_tiles) * ITEM_W;
  item.image = row / (2 * geo.height);
  item.out_y = row - item.image * 2 * geo.height;
  return item;
}

__device__ __forceinline__ uint32_t smem_u32(const void *p) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(p));
}

__device__ __forceinline__ void ldgsts(void *dst, const void *src) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(smem_u32(dst)), "l"(src) : "memory");
}

__device__ __forceinline__ void ldgsts_fence() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int LEFT>
__device__ __forceinline__ void ldgsts_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(LEFT) : "memory");
}

__device__ __forceinline__ void ldsm4(uint32_t *frag, const void *src) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(frag[0]), "=r"(frag[1]), "=r"(frag[2]), "=r"(frag[3])
               : "r"(smem_u32(src))
               : "memory");
}

__device__ __forceinline__ void mma_f16(float *acc, const uint32_t *a, uint32_t b_lo, uint32_t b_hi) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_lo), "r"(b_hi));
}

__device__ __forceinline__ uint32_t half_pair(float first, float second) {
  const uint32_t lo = __half_as_ushort(__float2half_rn(first));
  const uint32_t hi = __half_as_ushort(__float2half_rn(second));
  return lo | (hi << 16);
}

// ldmatrix reads every other pixel, so the swizzle works on pairs of pixels (128 bytes).
__device__ __forceinline__ int patch_index(int column, int chunk) {
  const int pair = column >> 1;
  return pair * 8 + ((((column & 1) << 2) | chunk) ^ (pair & 7));
}

__device__ __forceinline__ float quad_sum(float v) {
  v += __shfl_xor_sync(0xffffffff, v, 1);
  v += __shfl_xor_sync(0xffffffff, v, 2);
  return v;
}

__device__ __forceinline__ float gelu_fast(float h) {
  const float inner = h * fmaf(h * h, 0.0356774081f, 0.7978845608f);
  float t;
  asm("tanh.approx.f32 %0, %1;" : "=f"(t) : "f"(inner));
  return fmaf(0.5f * h, t, 0.5f * h);
}

// The gate multiplies an unbounded input, so it doesn't use tanh.approx.
__device__ __forceinline__ float gated(float skip, float z) {
  return __fdividef(skip, 1.0f + __expf(-z));
}

// ---------------------------------------------------------------- one-time packing

// weight [in][out][4][4] -> [tap][out / 8][lane], both k steps in one vector
__global__ void pack_fragments_kernel(const float *weight, uint4 *filter) {
  const int tap = blockIdx.x;
  const int lane = threadIdx.x % 32;
  const int out = (threadIdx.x / 32) * 8 + lane / 4;

  uint32_t word[4];
  for (int i = 0; i < 4; i++) {
    const int in = i * 8 + (lane % 4) * 2;
    word[i] = half_pair(weight[(in * CH + out) * 16 + tap], weight[((in + 1) * CH + out) * 16 + tap]);
  }
  filter[tap * 128 + threadIdx.x] = make_uint4(word[0], word[1], word[2], word[3]);
}

// weight [in][out][4][4] -> [tap][in][out], for the general kernel
__global__ void pack_taps_kernel(const float *weight, float *taps, int pairs) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < pairs * 16) {
    taps[i] = weight[(i % pairs) * 16 + i / pairs];
  }
}

__global__ void pack_channels_kernel(const float *bias, const float *gamma, const float *beta, const float *gate,
                                     float4 *table) {
  const int c = threadIdx.x;
  table[c] = make_float4(bias[c], gamma[c], beta[c], gate[c]);
}

// ---------------------------------------------------------------- tensor-core path

// NCHW float -> NHWC half with a zero border. One thread per padded pixel.
__global__ __launch_bounds__(128)
void pad_to_nhwc_kernel(const float *__restrict__ x, uint4 *__restrict__ padded, const Geometry geo) {
  const int pixel = blockIdx.x * blockDim.x + threadIdx.x;
  const int padded_pixels = (geo.height + 2) * geo.padded_width;
  if (pixel >= padded_pixels) {
    return;
  }

  const int row = pixel / geo.padded_width - 1;
  const int column = pixel % geo.padded_width - 1;
  const int plane = geo.height * geo.width;

  float v[CH] = {};
  if (row >= 0 && row < geo.height && column >= 0 && column < geo.width) {
    const float *src = x + static_cast<size_t>(blockIdx.y) * CH * plane + row * geo.width + column;
#pragma unroll
    for (int c = 0; c < CH; c++) {
      v[c] = __ldg(src + c * plane);
    }
  }

  uint4 *dst = padded + (static_cast<size_t>(blockIdx.y) * padded_pixels + pixel) * 4;
#pragma unroll
  for (int i = 0; i < 4; i++) {
    uint4 chunk;
    chunk.x = half_pair(v[8 * i + 0], v[8 * i + 1]);
    chunk.y = half_pair(v[8 * i + 2], v[8 * i + 3]);
    chunk.z = half_pair(v[8 * i + 4], v[8 * i + 5]);
    chunk.w = half_pair(v[8 * i + 6], v[8 * i + 7]);
    dst[i] = chunk;
  }
}

// Where this lane's 4 output pixels start, in channel 2 * (lane % 4).
__device__ __forceinline__ size_t lane_origin(const Item &item, const Geometry &geo, int lane) {
  const size_t plane = static_cast<size_t>(item.image) * CH + (lane % 4) * 2;
  return (plane * 2 * geo.height + item.out_y) * 2 * geo.width + 2 * item.x0 + (lane / 4) * 4;
}

__device__ __forceinline__ bool lane_in_row(const Item &item, const Geometry &geo, int lane) {
  return item.x0 + (lane / 4) * 2 < geo.width;
}

__device__ __forceinline__ void request_item(ItemBuffer &buf, const Item &item, const Geometry &geo,
                                             const uint4 *padded, const float *skip, int lane) {
  if (lane_in_row(item, geo, lane)) {
    const float *src = skip + lane_origin(item, geo, lane);
    const int plane = 4 * geo.height * geo.width;
#pragma unroll
    for (int i = 0; i < 8; i++) {
      ldgsts(&buf.skip[i][lane], src + ((i / 2) * 8 + i % 2) * plane);
    }
  }

  const size_t first_row = static_cast<size_t>(item.image) * (geo.height + 2) + (item.out_y + 1) / 2;
#pragma unroll
  for (int r = 0; r < 2; r++) {
    const uint4 *src = padded + ((first_row + r) * geo.padded_width + item.x0) * 4;
#pragma unroll
    for (int base = 0; base < PATCH_ROW_VECS; base += 32) {
      const int i = base + lane;
      if (i < PATCH_ROW_VECS) {
        ldgsts(&buf.patch[r][patch_index(i / 4, i % 4)], src + i);
      }
    }
  }
}

// mma rows g and g + 8 are input pixels 2g and 2g + 1. With both values of px, that gives a
// lane 4 adjacent output pixels.
__device__ __forceinline__ void convolve_item(float (&acc)[2][4][4], const ItemBuffer &buf, const uint4 *filter,
                                              int py, int lane) {
  const int pixel = 2 * (lane % 8) + ((lane / 8) & 1);

#pragma unroll
  for (int r = 0; r < 2; r++) {
    const uint4 *filter_row = filter + (3 - py - 2 * r) * 4 * 128 + lane;
#pragma unroll
    for (int shift = 0; shift < 3; shift++) {
      uint32_t a[8];
      ldsm4(a, &buf.patch[r][patch_index(pixel + shift, lane / 16)]);
      ldsm4(a + 4, &buf.patch[r][patch_index(pixel + shift, 2 + lane / 16)]);

#pragma unroll
      for (int px = 0; px < 2; px++) {
        const int c = shift - px;
        if (c == 0 || c == 1) {
#pragma unroll
          for (int n = 0; n < 4; n++) {
            const uint4 b = filter_row[(3 - px - 2 * c) * 128 + n * 32];
            mma_f16(acc[px][n], a, b.x, b.y);
            mma_f16(acc[px][n], a + 4, b.z, b.w);
          }
        }
      }
    }
  }
}

__global__ __launch_bounds__(WARPS * 32, 1)
void upsample_mma_kernel(const uint4 *__restrict__ padded, const float *__restrict__ skip,
                         const uint4 *__restrict__ filter, const float4 *__restrict__ table,
                         float *__restrict__ out, const Geometry geo, float eps) {
  extern __shared__ __align__(128) unsigned char raw_smem[];
  SharedState &sm = *reinterpret_cast<SharedState *>(raw_smem);

  const int lane = threadIdx.x % 32;
  const int warp = threadIdx.x / 32;
  const int items = geo.batch * 2 * geo.height * geo.x_tiles;
  const int stride = gridDim.x * WARPS;
  const int plane = 4 * geo.height * geo.width;

  for (int i = threadIdx.x; i < FILTER_VECS; i += WARPS * 32) {
    ldgsts(&sm.filter[i], filter + i);
  }
  if (threadIdx.x < CH) {
    ldgsts(&sm.channel[threadIdx.x], table + threadIdx.x);
  }
  ldgsts_fence();

  int index = blockIdx.x * WARPS + warp;
  Item upcoming = decode_item(index, geo);
  if (index < items) {
    request_item(sm.buffer[warp][0], upcoming, geo, padded, skip, lane);
  }
  ldgsts_fence();
  ldgsts_wait<1>();
  __syncthreads();

  for (int side = 0; index < items; index += stride, side ^= 1) {
    const Item item = upcoming;
    if (index + stride < items) {
      upcoming = decode_item(index + stride, geo);
      request_item(sm.buffer[warp][side ^ 1], upcoming, geo, padded, skip, lane);
    }
    ldgsts_fence();

    float acc[2][4][4];
#pragma unroll
    for (int i = 0; i < 8; i++) {
      const float bias = sm.channel[(i / 2) * 8 + (lane % 4) * 2 + i % 2].x;
#pragma unroll
      for (int p = 0; p < 4; p++) {
        acc[p % 2][i / 2][(p / 2) * 2 + i % 2] = bias;
      }
    }

    ldgsts_wait<1>();
    __syncwarp();
    const ItemBuffer &buf = sm.buffer[warp][side];
    convolve_item(acc, buf, sm.filter, item.out_y & 1, lane);

    // Layer norm: the channels of a pixel are spread over one quad.
    float h[4][8];
#pragma unroll
    for (int p = 0; p < 4; p++) {
      float sum = 0.0f;
#pragma unroll
      for (int i = 0; i < 8; i++) {
        h[p][i] = acc[p % 2][i / 2][(p / 2) * 2 + i % 2];
        sum += h[p][i];
      }
      const float mean = quad_sum(sum) * (1.0f / CH);

      float squares = 0.0f;
#pragma unroll
      for (int i = 0; i < 8; i++) {
        h[p][i] -= mean;
        squares = fmaf(h[p][i], h[p][i], squares);
      }
      const float rstd = rsqrtf(quad_sum(squares) * (1.0f / CH) + eps);
#pragma unroll
      for (int i = 0; i < 8; i++) {
        h[p][i] *= rstd;
      }
    }

    if (lane_in_row(item, geo, lane)) {
      float *dst = out + lane_origin(item, geo, lane);
#pragma unroll
      for (int i = 0; i < 8; i++) {
        const int channel = (i / 2) * 8 + i % 2;
        const float4 param = sm.channel[channel + (lane % 4) * 2];
        const float4 s = buf.skip[i][lane];
        float y[4] = {s.x, s.y, s.z, s.w};
#pragma unroll
        for (int p = 0; p < 4; p++) {
          const float normed = fmaf(h[p][i], param.y, param.z);
          y[p] = gelu_fast(normed) + gated(y[p], normed + param.w);
        }
        __stcs(reinterpret_cast<float4 *>(dst + channel * plane), make_float4(y[0], y[1], y[2], y[3]));
      }
    }
    __syncwarp();
  }
}

// ---------------------------------------------------------------- general path

constexpr int GENERAL_MAX_OUT = 256;

// float32, any channel counts. A block makes 32 pixels of one output row: first with lanes
// on channels for the conv and the norm, then with lanes on pixels for the stores.
__global__ __launch_bounds__(256)
void upsample_general_kernel(const float *__restrict__ x, const float *__restrict__ skip,
                             const float *__restrict__ taps, const float4 *__restrict__ table,
                             float *__restrict__ out, const Geometry geo, int c_in, int c_out, float eps) {
  __shared__ float tile[GENERAL_MAX_OUT][33];

  const int lane = threadIdx.x % 32;
  const int warp = threadIdx.x / 32;
  const int out_y = blockIdx.y;
  const size_t image = blockIdx.z;
  const int plane = geo.height * geo.width;

  for (int p = warp; p < 32; p += 8) {
    const int out_x = blockIdx.x * 32 + p;
    float sum = 0.0f;

    for (int co = lane; co < c_out; co += 32) {
      float v = table[co].x;
      for (int corner = 0; corner < 4; corner++) {
        const int in_y = (out_y + 1) / 2 - 1 + corner / 2;
        const int in_x = (out_x + 1) / 2 - 1 + corner % 2;
        if (in_y < 0 || in_y >= geo.height || in_x < 0 || in_x >= geo.width) {
          continue;
        }
        const int tap = (out_y + 1 - 2 * in_y) * 4 + (out_x + 1 - 2 * in_x);
        const float *src = x + image * c_in * plane + in_y * geo.width + in_x;
        const float *w = taps + tap * c_in * c_out + co;
        for (int ci = 0; ci < c_in; ci++) {
          v = fmaf(src[ci * plane], w[ci * c_out], v);
        }
      }
      tile[co][p] = v;
      sum += v;
    }

    for (int mask = 1; mask < 32; mask *= 2) {
      sum += __shfl_xor_sync(0xffffffff, sum, mask);
    }
    const float mean = sum / c_out;

    float squares = 0.0f;
    for (int co = lane; co < c_out; co += 32) {
      const float centred = tile[co][p] - mean;
      squares = fmaf(centred, centred, squares);
    }
    for (int mask = 1; mask < 32; mask *= 2) {
      squares += __shfl_xor_sync(0xffffffff, squares, mask);
    }
    const float rstd = rsqrtf(squares / c_out + eps);

    for (int co = lane; co < c_out; co += 32) {
      tile[co][p] = (tile[co][p] - mean) * rstd;
    }
  }
  __syncthreads();

  const int out_x = blockIdx.x * 32 + lane;
  if (out_x >= 2 * geo.width) {
    return;
  }
  for (int co = warp; co < c_out; co += 8) {
    const float4 param = table[co];
    const float normed = fmaf(tile[co][lane], param.y, param.z);
    const size_t at = ((image * c_out + co) * 2 * geo.height + out_y) * 2 * geo.width + out_x;
    out[at] = 0.5f * normed * (1.0f + erff(normed * 0.70710678f)) + gated(skip[at], normed + param.w);
  }
}

// ---------------------------------------------------------------- host

class UpsamplePlan {
public:
  UpsamplePlan(at::Tensor weight, at::Tensor bias, at::Tensor gamma, at::Tensor beta, at::Tensor gate, double eps)
      : c_in_(weight.size(0)), c_out_(weight.size(1)), eps_(eps) {
    TORCH_CHECK(c_out_ <= GENERAL_MAX_OUT, "too many output channels");
    cudaStream_t stream = at::cuda::getCurrentCUDAStream();
    weight = weight.contiguous();

    table_ = at::empty({c_out_, 4}, weight.options());
    pack_channels_kernel<<<1, c_out_, 0, stream>>>(bias.data_ptr<float>(), gamma.data_ptr<float>(),
                                                   beta.data_ptr<float>(), gate.data_ptr<float>(),
                                                   static_cast<float4 *>(table_.data_ptr()));

    const int pairs = c_in_ * c_out_;
    taps_ = at::empty({16, pairs}, weight.options());
    pack_taps_kernel<<<(pairs + 15) / 16, 256, 0, stream>>>(weight.data_ptr<float>(), taps_.data_ptr<float>(), pairs);

    if (c_in_ == CH && c_out_ == CH) {
      filter_ = at::empty({FILTER_VECS, 8}, weight.options().dtype(at::kHalf));
      pack_fragments_kernel<<<16, 128, 0, stream>>>(weight.data_ptr<float>(), static_cast<uint4 *>(filter_.data_ptr()));
      C10_CUDA_CHECK(cudaFuncSetAttribute(upsample_mma_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                          static_cast<int>(sizeof(SharedState))));
    }
    C10_CUDA_KERNEL_LAUNCH_CHECK();
  }

  at::Tensor run(const at::Tensor &x, const at::Tensor &skip) {
    Geometry geo;
    geo.batch = x.size(0);
    geo.height = x.size(2);
    geo.width = x.size(3);
    geo.x_tiles = (geo.width + ITEM_W - 1) / ITEM_W;
    geo.padded_width = geo.x_tiles * ITEM_W + 2;

    at::Tensor out = at::empty({geo.batch, c_out_, 2 * geo.height, 2 * geo.width}, x.options());
    TORCH_CHECK(skip.sizes() == out.sizes(), "skip must have the output's shape");
    cudaStream_t stream = at::cuda::getCurrentCUDAStream();
    const float4 *table = static_cast<const float4 *>(table_.data_ptr());

    // An even width keeps every output row 16-byte aligned.
    if (filter_.defined() && geo.width % 2 == 0) {
      const int padded_pixels = (geo.height + 2) * geo.padded_width;
      const int64_t needed = static_cast<int64_t>(geo.batch) * padded_pixels * CH;
      if (!padded_.defined() || padded_.numel() < needed) {
        padded_ = at::empty({needed}, filter_.options());
      }
      uint4 *padded = static_cast<uint4 *>(padded_.data_ptr());
      pad_to_nhwc_kernel<<<dim3((padded_pixels + 127) / 128, geo.batch), 128, 0, stream>>>(x.data_ptr<float>(), padded, geo);

      const int items = geo.batch * 2 * geo.height * geo.x_tiles;
      const int sms = at::cuda::getCurrentDeviceProperties()->multiProcessorCount;
      const int blocks = std::min(sms, (items + WARPS - 1) / WARPS);
      upsample_mma_kernel<<<blocks, WARPS * 32, sizeof(SharedState), stream>>>(
          padded, skip.data_ptr<float>(), static_cast<const uint4 *>(filter_.data_ptr()), table,
          out.data_ptr<float>(), geo, eps_);
    } else {
      const dim3 grid(geo.x_tiles, 2 * geo.height, geo.batch);
      upsample_general_kernel<<<grid, 256, 0, stream>>>(
          x.data_ptr<float>(), skip.data_ptr<float>(), taps_.data_ptr<float>(), table,
          out.data_ptr<float>(), geo, c_in_, c_out_, eps_);
    }
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
  }

private:
  int c_in_;
  int c_out_;
  float eps_;
  at::Tensor table_;
  at::Tensor taps_;
  at::Tensor filter_;
  at::Tensor padded_;
};

int64_t plan_create(at::Tensor weight, at::Tensor bias, at::Tensor gamma, at::Tensor beta, at::Tensor gate, double eps) {
  return reinterpret_cast<int64_t>(new UpsamplePlan(weight, bias, gamma, beta, gate, eps));
}

at::Tensor plan_run(int64_t plan, at::Tensor x, at::Tensor skip) {
  return reinterpret_cast<UpsamplePlan *>(plan)->run(x.contiguous(), skip.contiguous());
}

void plan_destroy(int64_t plan) {
  delete reinterpret_cast<UpsamplePlan *>(plan);
}
"""

HEADER = """
int64_t plan_create(at::Tensor weight, at::Tensor bias, at::Tensor gamma, at::Tensor beta, at::Tensor gate, double eps);
at::Tensor plan_run(int64_t plan, at::Tensor x, at::Tensor skip);
void plan_destroy(int64_t plan);
"""

backend = load_inline(
    "upsample_gate_phases",
    cpp_sources=HEADER,
    cuda_sources=CU,
    functions=["plan_create", "plan_run", "plan_destroy"],
    extra_cuda_cflags=["-O3", "--use_fast_math"],
)


class Plan:
    """Owns the packed weights and the padded input buffer on the C++ side."""

    def __init__(self, *args):
        self.destroy = backend.plan_destroy
        self.handle = 0
        self.handle = backend.plan_create(*args)

    def __call__(self, x, skip):
        return backend.plan_run(self.handle, x, skip)

    def __del__(self):
        self.destroy(self.handle)


class ModelNew(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.up = nn.ConvTranspose2d(in_channels, out_channels, 4, stride=2, padding=1)
        self.norm = nn.LayerNorm(out_channels)
        self.gate_bias = nn.Parameter(torch.randn(out_channels, 1, 1))
        self.plan = None

    def forward(self, x, skip):
        if self.plan is None:
            self.plan = Plan(
                self.up.weight,
                self.up.bias,
                self.norm.weight,
                self.norm.bias,
                self.gate_bias,
                self.norm.eps,
            )
        return self.plan(x, skip)
