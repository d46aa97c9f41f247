import torch
from task import input_t, output_t
from torch.utils.cpp_extension import load_inline

CU = r'''
#include <cuda_runtime.h>
#include <cstdint>

template <class T> __device__ T across(T v) {
  for (int d = 1; d < 32; d <<= 1) v += __shfl_xor_sync(~0u, v, d);
  return v;
}

// a tally is (loss, how many rows it stands for)
__global__ void settle_k(const float2* tally, int n, float* mean) {
  double loss = 0, count = 0;
  for (int i = threadIdx.x; i < n; i += 32) { loss += tally[i].x; count += tally[i].y; }
  loss = across(loss);
  count = across(count);
  if (!threadIdx.x) *mean = (float)(loss / count);
}

void settle(int64_t tally, int n, int64_t mean, int64_t s) {
  settle_k<<<1, 32, 0, (cudaStream_t)s>>>((const float2*)tally, n, (float*)mean);
}

__global__ void score_k(const float* z, const int64_t* want, float2* tally, int classes) {
  const int64_t label = want[blockIdx.x];
  z += (int64_t)blockIdx.x * classes;
  float hi = z[0], mass = 0;
  for (int c = threadIdx.x; c < classes; c += 32) hi = fmaxf(hi, z[c]);
  for (int d = 1; d < 32; d <<= 1) hi = fmaxf(hi, __shfl_xor_sync(~0u, hi, d));
  for (int c = threadIdx.x; c < classes; c += 32) mass += expf(z[c] - hi);
  mass = across(mass);
  if (!threadIdx.x)
    tally[blockIdx.x] = label == -100 ? make_float2(0, 0) : make_float2(hi - z[label] + logf(mass), 1);
}

void score(int64_t z, int64_t want, int64_t tally, int rows, int classes, int64_t s) {
  score_k<<<rows, 32, 0, (cudaStream_t)s>>>((const float*)z, (const int64_t*)want, (float2*)tally, classes);
}
'''
EXPORTS = {
    "settle": "int64_t, int, int64_t, int64_t",
    "score": "int64_t, int64_t, int64_t, int, int, int64_t",
}
mod = load_inline(
    "tally_loss",
    "#include <pybind11/pybind11.h>\n" + "\n".join(f"void {f}({args});" for f, args in EXPORTS.items()),
    CU,
    functions=list(EXPORTS),
    no_implicit_headers=True,
    with_pytorch_error_handling=False,
)


def tallies(logits, targets, s):
    tally = logits.new_empty(len(logits), 2)
    mod.score(logits.data_ptr(), targets.data_ptr(), tally.data_ptr(), *logits.shape, s)
    return tally


def custom_kernel(data: input_t) -> output_t:
    logits, targets = data
    s = torch.cuda.current_stream().cuda_stream
    tally = tallies(logits, targets, s)
    mean = logits.new_empty(())
    mod.settle(tally.data_ptr(), len(tally), mean.data_ptr(), s)
    return mean
