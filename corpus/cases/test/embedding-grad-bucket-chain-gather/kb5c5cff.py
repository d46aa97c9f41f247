# No float atomics and no zero fill: invert the ids, then write each table row once.
# A row has one 128B bucket: [count, overflow head, 30 tokens]. The rest go on a linked list.
import torch
from torch.utils.cpp_extension import load_inline

CUDA_SRC = r"""
#include <ATen/cuda/CUDAContext.h>

constexpr int VOCAB = 32000;
constexpr int SLOTS = 30;

__global__ void invert(const int64_t *ids, int *bucket, int *next, int n) {
  const int t = blockIdx.x * blockDim.x + threadIdx.x;
  if (t >= n) return;
  const int id = ids[t];
  if (id == 0) return;
  int *b = bucket + id * 32;
  const int pos = atomicAdd(b, 1);
  if (pos < SLOTS) b[2 + pos] = t;
  else next[t] = atomicExch(b + 1, t + 1);
}

__device__ __forceinline__ void operator+=(float4 &a, const float4 &b) { a.x += b.x; a.y += b.y; a.z += b.z; a.w += b.w; }

// 2 warps per row, 2 rows per block
__global__ __launch_bounds__(128) void gather(const float4 *__restrict__ grad, int *bucket, const int *__restrict__ next, float4 *__restrict__ table) {
  const int row = blockIdx.x * 2 + (threadIdx.x >> 6), col = threadIdx.x & 63, lane = threadIdx.x & 31;
  const int mine = bucket[row * 32 + lane];
  const int cnt = min(__shfl_sync(~0u, mine, 0), SLOTS);
  int link = __shfl_sync(~0u, mine, 1);
  __syncthreads();
  if (col == 0 && cnt) *(int2 *)(bucket + row * 32) = make_int2(0, 0);  // clean for the next call

  const float4 zero = make_float4(0, 0, 0, 0);
  float4 a = zero, b = zero;
  for (int i = 0; i < cnt; i += 4) {
    float4 u[4], v[4];
#pragma unroll
    for (int j = 0; j < 4; j++) {
      const int t = __shfl_sync(~0u, mine, (2 + i + j) & 31);
      u[j] = v[j] = zero;
      if (i + j < cnt) {
        u[j] = __ldcs(grad + (size_t)t * 128 + col);
        v[j] = __ldcs(grad + (size_t)t * 128 + col + 64);
      }
    }
#pragma unroll
    for (int j = 0; j < 4; j++) { a += u[j]; b += v[j]; }
  }
  while (link) {
    const float4 *src = grad + (size_t)(link - 1) * 128 + col;
    link = next[link - 1];
    a += __ldcs(src);
    b += __ldcs(src + 64);
  }
  __stcs(table + row * 128 + col, a);
  __stcs(table + row * 128 + col + 64, b);
}

at::Tensor embedding_grad(at::Tensor grad, at::Tensor ids, at::Tensor bucket) {
  TORCH_CHECK(grad.size(1) == 512 && grad.is_contiguous());
  const int n = grad.size(0);
  auto next = at::empty({n}, bucket.options());
  auto table = at::empty({VOCAB, 512}, grad.options());
  auto s = at::cuda::getCurrentCUDAStream();
  invert<<<(n + 255) / 256, 256, 0, s>>>(ids.data_ptr<int64_t>(), bucket.data_ptr<int>(), next.data_ptr<int>(), n);
  gather<<<VOCAB / 2, 128, 0, s>>>((const float4 *)grad.data_ptr(), bucket.data_ptr<int>(), next.data_ptr<int>(), (float4 *)table.data_ptr());
  return table;
}
"""

mod = load_inline(
    "emb_bucket",
    cpp_sources="at::Tensor embedding_grad(at::Tensor grad, at::Tensor ids, at::Tensor bucket);",
    cuda_sources=CUDA_SRC,
    functions=["embedding_grad"],
    extra_cuda_cflags=["-O3"],
)
BUCKET = None


def custom_kernel(data):
    global BUCKET
    grad, ids = data
    # gather reads a row as 128 aligned float4
    if grad.data_ptr() % 16 or grad.stride(0) != 128:
        return torch.ops.aten.embedding_dense_backward(grad, ids, 32000, 0, False)
    if BUCKET is None:
        BUCKET = torch.zeros(32000, 32, dtype=torch.int32, device=grad.device)
    return mod.embedding_grad(grad, ids, BUCKET)
