import torch
from torch.nn.functional import cross_entropy as _ce
from torch.utils.cpp_extension import load_inline

IGNORE = -100

_cu = r"""
#include <cuda_runtime.h>
#include <cstdint>
#include <math.h>

#define LAUNCH(k, blocks, threads, s, ...) k<<<blocks, threads, 0, (cudaStream_t)(s)>>>(__VA_ARGS__)

template <typename T> __device__ T lanes_add(T v) {
  for (int m = 1; m < 32; m *= 2) v += __shfl_xor_sync(0xffffffffu, v, m);
  return v;
}

// one warp per row; writes (loss, weight)
__global__ void nll_rows(const float* z, const int64_t* t, float2* terms, int classes, int ignore) {
  const float* row = z + (int64_t)blockIdx.x * classes;
  float hi = -INFINITY, mass = 0.f;
  for (int c = threadIdx.x; c < classes; c += 32) hi = fmaxf(hi, row[c]);
  for (int m = 1; m < 32; m *= 2) hi = fmaxf(hi, __shfl_xor_sync(0xffffffffu, hi, m));
  for (int c = threadIdx.x; c < classes; c += 32) mass += expf(row[c] - hi);
  mass = lanes_add(mass);
  if (threadIdx.x) return;
  const int64_t want = t[blockIdx.x];
  terms[blockIdx.x] = want == ignore ? make_float2(0.f, 0.f) : make_float2(hi - row[want] + logf(mass), 1.f);
}

// weighted mean of the terms, by a single warp
__global__ void nll_mean(const float2* terms, float* loss, int n) {
  double top = 0, bottom = 0;
  for (int i = threadIdx.x; i < n; i += 32) {
    top += terms[i].x;
    bottom += terms[i].y;
  }
  top = lanes_add(top);
  bottom = lanes_add(bottom);
  if (threadIdx.x == 0) *loss = (float)(top / bottom);
}

void rows(int64_t z, int64_t t, int64_t terms, int n, int classes, int ignore, int64_t s) {
  LAUNCH(nll_rows, n, 32, s, (const float*)z, (const int64_t*)t, (float2*)terms, classes, ignore);
}

void mean(int64_t terms, int64_t loss, int n, int64_t s) {
  LAUNCH(nll_mean, 1, 32, s, (const float2*)terms, (float*)loss, n);
}
"""

_ext = load_inline(
    "warp_nll",
    "#include <pybind11/pybind11.h>\n"
    "void rows(int64_t, int64_t, int64_t, int, int, int, int64_t);\n"
    "void mean(int64_t, int64_t, int, int64_t);\n",
    _cu,
    functions=["rows", "mean"],
    no_implicit_headers=True,
    with_pytorch_error_handling=False,
)


def _terms(logits, targets, stream):
    terms = logits.new_empty((len(logits), 2))
    _ext.rows(logits.data_ptr(), targets.data_ptr(), terms.data_ptr(), *logits.shape, IGNORE, stream)
    return terms


def run(logits, targets):
    stream = torch.cuda.current_stream().cuda_stream
    terms = _terms(logits.contiguous(), targets.contiguous(), stream)
    # finish on the device, so the host never waits
    loss = logits.new_empty(())
    _ext.mean(terms.data_ptr(), loss.data_ptr(), len(terms), stream)
    return loss
