import torch
from torch.utils.cpp_extension import load_inline

_CU = r"""
#include <cuda_runtime.h>
#include <cstdint>

#define QUAD 4      // rows staged per block
#define TEAM 128    // threads per row

// Rows are staged whole, so global traffic is one coalesced read and one coalesced write.
__global__ void __launch_bounds__(QUAD * TEAM) staged_scan(const float* in, float* out, int rows, int cols) {
  extern __shared__ float stage[];
  __shared__ float carry[QUAD][TEAM / 32];
  const int q = threadIdx.x / TEAM, t = threadIdx.x % TEAM, lane = t & 31, w = t >> 5;
  const long long row = (long long)blockIdx.x * QUAD + q;
  const int len = row < rows ? cols : 0;
  float* mine = stage + q * cols;

  for (int i = t; i < len; i += TEAM) mine[i] = in[row * cols + i];
  __syncthreads();

  // an odd run length spreads the threads over all banks
  const int run = ((cols + TEAM - 1) / TEAM) | 1;
  const int lo = min(t * run, len), hi = min(lo + run, len);
  float own = 0.f;
  for (int i = lo; i < hi; ++i) mine[i] = (own += mine[i]);

  float upto = own;
  for (int s = 1; s < 32; s *= 2) {
    float left = __shfl_up_sync(0xffffffff, upto, s);
    if (lane >= s) upto += left;
  }
  if (lane == 31) carry[q][w] = upto;
  __syncthreads();

  float base = upto - own;
  for (int j = 0; j < w; ++j) base += carry[q][j];
  for (int i = lo; i < hi; ++i) mine[i] += base;
  __syncthreads();

  for (int i = t; i < len; i += TEAM) out[row * cols + i] = mine[i];
}

int scan_rows(int64_t in, int64_t out, int rows, int cols, int64_t stream) {
  const int bytes = QUAD * cols * sizeof(float);
  cudaError_t status = cudaFuncSetAttribute(staged_scan, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
  if (status != cudaSuccess) return status;
  staged_scan<<<(rows + QUAD - 1) / QUAD, QUAD * TEAM, bytes, (cudaStream_t)stream>>>(
      (const float*)in, (float*)out, rows, cols);
  return cudaGetLastError();
}
"""

_lib = load_inline(
    "staged_quad_scan",
    cpp_sources="#include <pybind11/pybind11.h>\nint scan_rows(int64_t, int64_t, int, int, int64_t);",
    cuda_sources=_CU, functions=["scan_rows"], extra_cuda_cflags=["-O3"],
    no_implicit_headers=True, with_pytorch_error_handling=False,
)


def run(x, out):
    status = _lib.scan_rows(x.data_ptr(), out.data_ptr(), *x.shape, torch.cuda.current_stream().cuda_stream)
    if status != 0:
        raise RuntimeError(f"scan_rows: CUDA error {status}")
    return out
