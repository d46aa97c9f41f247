import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

source = r"""
#include <torch/types.h>
#include <c10/cuda/CUDAStream.h>
#include <c10/cuda/CUDAException.h>
#include <cuda_fp16.h>
#include <math.h>

namespace band {

typedef unsigned int u32;
constexpr u32 kAll = 0xffffffffu;
constexpr int kGemmStage = 32768;
constexpr int kGemmShared = 3 * kGemmStage;

__device__ __forceinline__ u32 sharedAddress(const void* p) {
  return (u32)__cvta_generic_to_shared(p);
}

/* Every tile has rows of 64 halves, with the 16-byte chunks XOR-swizzled. */
__device__ __forceinline__ u32 cell(int row, int chunk) {
  return row * 128 + ((chunk ^ (row & 7)) << 4);
}

__device__ __forceinline__ void asyncLoad(u32 to, const __half* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(to), "l"(from) : "memory");
}

__device__ __forceinline__ void asyncCommit() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int Pending>
__device__ __forceinline__ void asyncWait() {
  asm volatile("cp.async.wait_group %0;" :: "n"(Pending) : "memory");
}

__device__ __forceinline__ void loadMatrix(u32 (&r)[4], u32 at) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
               : "r"(at)
               : "memory");
}

__device__ __forceinline__ void loadMatrixT(u32 (&r)[4], u32 at) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
               : "r"(at)
               : "memory");
}

__device__ __forceinline__ void mma(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

__device__ __forceinline__ u32 pack(float lo, float hi) {
  __half2 h = __floats2half2_rn(lo, hi);
  return *reinterpret_cast<u32*>(&h);
}

__device__ __forceinline__ float fastExp2(float v) {
  float r;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(v));
  return r;
}

__device__ __forceinline__ float warpSum(float v) {
#pragma unroll
  for (int d = 16; d; d >>= 1) {
    v += __shfl_xor_sync(kAll, v, d);
  }
  return v;
}

/* Layer norm of width 512: a warp keeps its row in registers. */
__global__ void norm512(const uint4* x, const uint4* gamma, const uint4* beta, uint4* y, int rows, float eps) {
  const int row = blockIdx.x * 8 + threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  if (row >= rows) {
    return;
  }
  float v[16];
  float total = 0.f;
#pragma unroll
  for (int p = 0; p < 2; p++) {
    const uint4 bits = x[(size_t)row * 64 + p * 32 + lane];
#pragma unroll
    for (int i = 0; i < 8; i++) {
      v[p * 8 + i] = __half2float(reinterpret_cast<const __half*>(&bits)[i]);
      total += v[p * 8 + i];
    }
  }
  const float mean = warpSum(total) / 512.f;
  float squares = 0.f;
#pragma unroll
  for (int i = 0; i < 16; i++) {
    v[i] -= mean;
    squares += v[i] * v[i];
  }
  const float inv = rsqrtf(warpSum(squares) / 512.f + eps);
#pragma unroll
  for (int p = 0; p < 2; p++) {
    const uint4 gBits = gamma[p * 32 + lane];
    const uint4 bBits = beta[p * 32 + lane];
    u32 w[4];
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const float2 g = __half22float2(reinterpret_cast<const __half2*>(&gBits)[i]);
      const float2 b = __half22float2(reinterpret_cast<const __half2*>(&bBits)[i]);
      w[i] = pack(v[p * 8 + 2 * i] * inv * g.x + b.x, v[p * 8 + 2 * i + 1] * inv * g.y + b.y);
    }
    y[(size_t)row * 64 + p * 32 + lane] = make_uint4(w[0], w[1], w[2], w[3]);
  }
}

/* C = A W^T + bias (+ residual). Four warps of 64x64, three stages.
   W's rows are permuted within groups of 32, so that a thread owns eight
   adjacent output columns and stores them as one vector. */
__global__ void __launch_bounds__(128, 2)
linearTiled(const __half* __restrict__ A, const __half* __restrict__ W, const __half* __restrict__ bias,
            const __half* __restrict__ residual, __half* __restrict__ C, int M, int N, int K) {
  extern __shared__ __align__(128) unsigned char stages[];
  const u32 base = sharedAddress(stages);
  const int tid = threadIdx.x;
  const int lane = tid % 32;
  const int warpRow = (tid / 64) * 64;
  const int warpCol = (tid / 32 % 2) * 64;
  const int m0 = blockIdx.y * 128;
  const int n0 = blockIdx.x * 128;
  const int slices = K / 64;

  auto request = [&](int s) {
    if (s < slices) {
      const u32 to = base + (s % 3) * kGemmStage;
      const int k = s * 64 + (tid % 8) * 8;
#pragma unroll
      for (int i = 0; i < 8; i++) {
        const int r = tid / 8 + i * 16;
        asyncLoad(to + cell(r, tid % 8), A + (size_t)min(m0 + r, M - 1) * K + k);
        asyncLoad(to + 16384 + cell(r, tid % 8), W + (size_t)(n0 + r) * K + k);
      }
    }
    asyncCommit();
  };

  float c[4][8][4] = {};
  request(0);
  request(1);
  for (int s = 0; s < slices; s++) {
    asyncWait<1>();
    __syncthreads();
    request(s + 2);
    const u32 aTile = base + (s % 3) * kGemmStage;
    const u32 wTile = aTile + 16384;
#pragma unroll
    for (int k = 0; k < 4; k++) {
      u32 a[4][4];
#pragma unroll
      for (int i = 0; i < 4; i++) {
        loadMatrix(a[i], aTile + cell(warpRow + i * 16 + lane % 16, 2 * k + lane / 16));
      }
#pragma unroll
      for (int j = 0; j < 4; j++) {
        u32 b[4];
        loadMatrix(b, wTile + cell(warpCol + j * 16 + lane % 8 + lane / 16 * 8, 2 * k + lane / 8 % 2));
#pragma unroll
        for (int i = 0; i < 4; i++) {
          mma(c[i][2 * j], a[i], b[0], b[1]);
          mma(c[i][2 * j + 1], a[i], b[2], b[3]);
        }
      }
    }
  }

#pragma unroll
  for (int group = 0; group < 2; group++) {
    const int col = n0 + warpCol + group * 32 + (lane % 4) * 8;
    const uint4 biasBits = *reinterpret_cast<const uint4*>(bias + col);
#pragma unroll
    for (int i = 0; i < 8; i++) {
      const int row = m0 + warpRow + i * 8 + lane / 4;
      if (row >= M) {
        continue;
      }
      uint4 result;
      __half2* pairs = reinterpret_cast<__half2*>(&result);
#pragma unroll
      for (int j = 0; j < 4; j++) {
        const float2 b = __half22float2(reinterpret_cast<const __half2*>(&biasBits)[j]);
        const float lo = c[i / 2][group * 4 + j][i % 2 * 2] + b.x;
        const float hi = c[i / 2][group * 4 + j][i % 2 * 2 + 1] + b.y;
        pairs[j] = __floats2half2_rn(lo, hi);
      }
      if (residual) {
        const uint4 skip = *reinterpret_cast<const uint4*>(residual + (size_t)row * N + col);
#pragma unroll
        for (int j = 0; j < 4; j++) {
          pairs[j] = __hadd2(pairs[j], reinterpret_cast<const __half2*>(&skip)[j]);
        }
      }
      *reinterpret_cast<uint4*>(C + (size_t)row * N + col) = result;
    }
  }
}

/* 64 queries of one head against the key tiles that their windows touch. */
__global__ void __launch_bounds__(128, 4)
flashBand(const __half* __restrict__ qkv, __half* __restrict__ out, int length, int width, int window) {
  __shared__ __align__(128) unsigned char tiles[5 * 8192];
  const u32 qTile = sharedAddress(tiles);
  const int tid = threadIdx.x;
  const int lane = tid % 32;
  const int warp = tid / 32;
  const int last = gridDim.z - 1 - blockIdx.z;
  const int q0 = last * 64;
  const int first = max(0, q0 - window + 1) / 64;
  const __half* head = qkv + (size_t)blockIdx.y * length * 3 * width + blockIdx.x * 64;
  const float scale = 0.125f * 1.44269504f;

  auto bring = [&](u32 to, int part, int start) {
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const int r = tid / 8 + i * 16;
      const size_t token = min(start + r, length - 1);
      asyncLoad(to + cell(r, tid % 8), head + (token * 3 + part) * width + (tid % 8) * 8);
    }
  };
  auto bringKeys = [&](int t) {
    const u32 to = qTile + 8192 + (t & 1) * 16384;
    bring(to, 1, t * 64);
    bring(to + 8192, 2, t * 64);
    asyncCommit();
  };

  bring(qTile, 0, q0);
  bringKeys(last);
  asyncWait<0>();
  __syncthreads();
  u32 q[4][4];
#pragma unroll
  for (int k = 0; k < 4; k++) {
    loadMatrix(q[k], qTile + cell(warp * 16 + lane % 16, 2 * k + lane / 16));
  }

  float o[8][4] = {};
  float peak[2] = {-INFINITY, -INFINITY};
  float mass[2] = {0.f, 0.f};

  /* The diagonal tile goes first, so every row's maximum is finite from then on. */
  for (int t = last; t >= first; t--) {
    if (t > first) {
      bringKeys(t - 1);
    }
    const u32 kTile = qTile + 8192 + (t & 1) * 16384;
    const u32 vTile = kTile + 8192;
    float s[8][4] = {};
#pragma unroll
    for (int k = 0; k < 4; k++) {
#pragma unroll
      for (int j = 0; j < 4; j++) {
        u32 b[4];
        loadMatrix(b, kTile + cell(j * 16 + lane % 8 + lane / 16 * 8, 2 * k + lane / 8 % 2));
        mma(s[2 * j], q[k], b[0], b[1]);
        mma(s[2 * j + 1], q[k], b[2], b[3]);
      }
    }
    if (t == last || q0 + 63 - t * 64 >= window) {
      const int origin = q0 + warp * 16 + lane / 4 - t * 64 - (lane % 4) * 2;
#pragma unroll
      for (int j = 0; j < 8; j++) {
#pragma unroll
        for (int e = 0; e < 4; e++) {
          const int distance = origin + e / 2 * 8 - j * 8 - e % 2;
          if ((u32)distance >= (u32)window) {
            s[j][e] = -INFINITY;
          }
        }
      }
    }
#pragma unroll
    for (int h = 0; h < 2; h++) {
      float top = peak[h];
#pragma unroll
      for (int j = 0; j < 8; j++) {
        top = fmaxf(top, fmaxf(s[j][2 * h], s[j][2 * h + 1]));
      }
      top = fmaxf(top, __shfl_xor_sync(kAll, top, 1));
      top = fmaxf(top, __shfl_xor_sync(kAll, top, 2));
      const float decay = fastExp2((peak[h] - top) * scale);
      const float shift = -top * scale;
      peak[h] = top;
      mass[h] *= decay;
#pragma unroll
      for (int j = 0; j < 8; j++) {
#pragma unroll
        for (int e = 2 * h; e < 2 * h + 2; e++) {
          s[j][e] = fastExp2(fmaf(s[j][e], scale, shift));
          mass[h] += s[j][e];
          o[j][e] *= decay;
        }
      }
    }
#pragma unroll
    for (int k = 0; k < 4; k++) {
      u32 p[4];
      p[0] = pack(s[2 * k][0], s[2 * k][1]);
      p[1] = pack(s[2 * k][2], s[2 * k][3]);
      p[2] = pack(s[2 * k + 1][0], s[2 * k + 1][1]);
      p[3] = pack(s[2 * k + 1][2], s[2 * k + 1][3]);
#pragma unroll
      for (int j = 0; j < 4; j++) {
        u32 b[4];
        loadMatrixT(b, vTile + cell(k * 16 + lane % 16, 2 * j + lane / 16));
        mma(o[2 * j], p, b[0], b[1]);
        mma(o[2 * j + 1], p, b[2], b[3]);
      }
    }
    asyncWait<0>();
    __syncthreads();
  }

  /* Each warp reuses its own rows of the query tile on the way out. */
#pragma unroll
  for (int h = 0; h < 2; h++) {
    float total = mass[h];
    total += __shfl_xor_sync(kAll, total, 1);
    total += __shfl_xor_sync(kAll, total, 2);
    const float inv = 1.f / total;
#pragma unroll
    for (int j = 0; j < 8; j++) {
      const u32 at = cell(warp * 16 + h * 8 + lane / 4, j) + (lane % 4) * 4;
      *reinterpret_cast<u32*>(tiles + at) = pack(o[j][2 * h] * inv, o[j][2 * h + 1] * inv);
    }
  }
  __syncwarp();
#pragma unroll
  for (int i = 0; i < 4; i++) {
    const int r = warp * 16 + i * 4 + lane / 8;
    if (q0 + r < length) {
      __half* to = out + ((size_t)blockIdx.y * length + q0 + r) * width + blockIdx.x * 64 + (lane % 8) * 8;
      *reinterpret_cast<uint4*>(to) = *reinterpret_cast<const uint4*>(tiles + cell(r, lane % 8));
    }
  }
}

/* Kernels for other widths and head sizes. */

__global__ void normAny(const __half* x, const __half* gamma, const __half* beta, __half* y, int width, float eps) {
  x += (size_t)blockIdx.x * width;
  y += (size_t)blockIdx.x * width;
  float total = 0.f;
  for (int i = threadIdx.x; i < width; i += 32) {
    total += __half2float(x[i]);
  }
  const float mean = warpSum(total) / width;
  float squares = 0.f;
  for (int i = threadIdx.x; i < width; i += 32) {
    const float d = __half2float(x[i]) - mean;
    squares += d * d;
  }
  const float inv = rsqrtf(warpSum(squares) / width + eps);
  for (int i = threadIdx.x; i < width; i += 32) {
    const float unit = (__half2float(x[i]) - mean) * inv;
    y[i] = __float2half(unit * __half2float(gamma[i]) + __half2float(beta[i]));
  }
}

__global__ void linearAny(const __half* A, const __half* W, const __half* bias, const __half* residual,
                          __half* C, int M, int N, int K) {
  __shared__ float a[16][17];
  __shared__ float w[16][17];
  const int tx = threadIdx.x;
  const int ty = threadIdx.y;
  const int row = blockIdx.y * 16 + ty;
  const int col = blockIdx.x * 16 + tx;
  const int wRow = blockIdx.x * 16 + ty;
  float total = 0.f;
  for (int k = tx; k - tx < K; k += 16) {
    a[ty][tx] = row < M && k < K ? __half2float(A[(size_t)row * K + k]) : 0.f;
    w[ty][tx] = wRow < N && k < K ? __half2float(W[(size_t)wRow * K + k]) : 0.f;
    __syncthreads();
    for (int i = 0; i < 16; i++) {
      total += a[ty][i] * w[tx][i];
    }
    __syncthreads();
  }
  if (row < M && col < N) {
    total += __half2float(bias[col]);
    if (residual) {
      total += __half2float(residual[(size_t)row * N + col]);
    }
    C[(size_t)row * N + col] = __float2half(total);
  }
}

__global__ void attendAny(const __half* qkv, __half* out, int length, int width, int dim, int window) {
  extern __shared__ float running[];
  const int token = blockIdx.x;
  const int reach = min(window, token % length + 1);
  const __half* q = qkv + (size_t)token * 3 * width + blockIdx.y * dim;
  for (int d = threadIdx.x; d < dim; d += 32) {
    running[d] = 0.f;
  }
  float peak = -INFINITY;
  float mass = 0.f;
  for (int back = 0; back < reach; back++) {
    const __half* k = q - (size_t)back * 3 * width + width;
    float dot = 0.f;
    for (int d = threadIdx.x; d < dim; d += 32) {
      dot += __half2float(q[d]) * __half2float(k[d]);
    }
    dot = warpSum(dot) * rsqrtf((float)dim);
    const float top = fmaxf(peak, dot);
    const float decay = __expf(peak - top);
    const float p = __expf(dot - top);
    peak = top;
    mass = mass * decay + p;
    for (int d = threadIdx.x; d < dim; d += 32) {
      running[d] = running[d] * decay + p * __half2float(k[width + d]);
    }
  }
  for (int d = threadIdx.x; d < dim; d += 32) {
    out[(size_t)token * width + blockIdx.y * dim + d] = __float2half(running[d] / mass);
  }
}

void linear(const __half* A, const __half* W, const __half* bias, const __half* residual, __half* C,
            int M, int N, int K, cudaStream_t stream) {
  if (K % 128 == 0) {
    static const cudaError_t ready =
        cudaFuncSetAttribute(linearTiled, cudaFuncAttributeMaxDynamicSharedMemorySize, kGemmShared);
    C10_CUDA_CHECK(ready);
    const dim3 grid(N / 128, (M + 127) / 128);
    linearTiled<<<grid, 128, kGemmShared, stream>>>(A, W, bias, residual, C, M, N, K);
  } else {
    const dim3 grid((N + 15) / 16, (M + 15) / 16);
    linearAny<<<grid, dim3(16, 16), 0, stream>>>(A, W, bias, residual, C, M, N, K);
  }
}

}  // namespace band

at::Tensor attention_block(at::Tensor x, std::vector<at::Tensor> params, at::Tensor scratch,
                           int64_t heads, int64_t window, double eps) {
  auto h = [](const at::Tensor& t) { return static_cast<__half*>(t.data_ptr()); };
  const int batch = x.size(0);
  const int length = x.size(1);
  const int width = x.size(2);
  const int rows = batch * length;
  const int dim = width / heads;
  cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
  __half* mixed = h(scratch);
  __half* qkv = mixed + (size_t)rows * width;

  if (width == 512) {
    band::norm512<<<(rows + 7) / 8, 256, 0, stream>>>(
        (const uint4*)h(x), (const uint4*)h(params[0]), (const uint4*)h(params[1]), (uint4*)mixed, rows, (float)eps);
  } else {
    band::normAny<<<rows, 32, 0, stream>>>(h(x), h(params[0]), h(params[1]), mixed, width, (float)eps);
  }
  band::linear(mixed, h(params[2]), h(params[3]), nullptr, qkv, rows, 3 * width, width, stream);
  if (dim == 64) {
    const dim3 grid(heads, batch, (length + 63) / 64);
    band::flashBand<<<grid, 128, 0, stream>>>(qkv, mixed, length, width, (int)window);
  } else {
    const dim3 grid(rows, heads);
    band::attendAny<<<grid, 32, dim * sizeof(float), stream>>>(qkv, mixed, length, width, dim, (int)window);
  }
  at::Tensor out = at::empty_like(x);
  band::linear(mixed, h(params[4]), h(params[5]), h(x), h(out), rows, width, width, stream);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}
"""

kernels = load_inline(
    name="banded_flash_block",
    cpp_sources="at::Tensor attention_block(at::Tensor, std::vector<at::Tensor>, at::Tensor, int64_t, int64_t, double);",
    cuda_sources=source,
    functions=["attention_block"],
    extra_cuda_cflags=["-O3"],
)


def permute_rows(weight):
    # Accumulator column 8j + 2t + e has to hold output column 8t + 2j + e.
    n, k = weight.shape
    if k % 128:
        return weight.detach()
    return weight.detach().view(n // 32, 4, 4, 2, k).transpose(1, 2).reshape(n, k).contiguous()


class ModelNew(nn.Module):
    def __init__(self, width, heads, window):
        super().__init__()
        self.norm = nn.LayerNorm(width, dtype=torch.float16)
        self.qkv = nn.Linear(width, 3 * width, dtype=torch.float16)
        self.proj = nn.Linear(width, width, dtype=torch.float16)
        self.heads = heads
        self.window = window
        self.prepared = None
        self.scratch = None

    def forward(self, x):
        if self.prepared is None:
            self.prepared = [
                self.norm.weight.detach(),
                self.norm.bias.detach(),
                permute_rows(self.qkv.weight),
                self.qkv.bias.detach(),
                permute_rows(self.proj.weight),
                self.proj.bias.detach(),
            ]
        needed = 4 * x.numel()
        if self.scratch is None or self.scratch.numel() < needed:
            self.scratch = x.new_empty(needed)
        return kernels.attention_block(
            x.contiguous(), self.prepared, self.scratch, self.heads, self.window, self.norm.eps
        )
