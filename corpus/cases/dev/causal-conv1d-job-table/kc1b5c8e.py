import collections

import torch
from torch.utils.cpp_extension import load_inline

SRC = r"""
#include <cuda_runtime.h>
#include <cstdint>

// One job is one batch item. The table travels in the kernel's parameter space.
constexpr int kJobs = 40;
struct Job { const float *x, *w, *bias; float* y; int channels, length, width; };
struct Table { Job job[kJobs]; };

__global__ void depthwise_jobs(const __grid_constant__ Table table) {
  const Job& j = table.job[blockIdx.y];
  for (int c = blockIdx.x; c < j.channels; c += gridDim.x) {
    // Taps are right-aligned, so tap[3] always meets the current sample.
    float tap[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) tap[i] = i >= 4 - j.width ? j.w[c * j.width + i - (4 - j.width)] : 0.f;
    const float shift = j.bias[c];
    const float* in = j.x + (int64_t)c * j.length;
    float* out = j.y + (int64_t)c * j.length;
#pragma unroll 4
    for (int t = threadIdx.x; t < j.length; t += 256) {
      float sum = shift;
#pragma unroll
      for (int i = 0; i < 4; ++i)
        if (t + i >= 3) sum = fmaf(tap[i], __ldg(in + t + i - 3), sum);
      out[t] = sum;
    }
  }
}

struct Batcher {
  Table table;
  int used = 0, widest = 0;
  void flush(cudaStream_t s) {
    if (used && widest) depthwise_jobs<<<dim3(widest, used), 256, 0, s>>>(table);
    used = widest = 0;
  }
  void push(const Job& j, cudaStream_t s) {
    table.job[used++] = j;
    if (j.channels > widest) widest = j.channels;
    if (used == kJobs) flush(s);
  }
};

int conv(int64_t x, int64_t w, int64_t bias, int64_t y, int batch, int channels, int length, int width, int64_t stream) {
  static Batcher batcher;
  const int64_t item = (int64_t)channels * length;
  for (int b = 0; b < batch; ++b)
    batcher.push({(const float*)x + b * item, (const float*)w, (const float*)bias, (float*)y + b * item,
                  channels, length, width}, (cudaStream_t)stream);
  batcher.flush((cudaStream_t)stream);
  return (int)cudaGetLastError();
}
"""

ext = load_inline(
    "depthwise_job_table",
    "#include <pybind11/pybind11.h>\nint conv(int64_t, int64_t, int64_t, int64_t, int, int, int, int, int64_t);",
    SRC,
    functions=["conv"],
    with_pytorch_error_handling=False,
    no_implicit_headers=True,
)

# Jobs hold bare pointers; this keeps their tensors alive.
owners = collections.deque(maxlen=40)


def run(x, weight, bias):
    y = torch.empty_like(x)
    owners.append((x, weight, bias, y))
    pointers = [t.data_ptr() for t in owners[-1]]
    code = ext.conv(*pointers, *x.shape, weight.shape[1], torch.cuda.current_stream().cuda_stream)
    if code:
        raise RuntimeError(f"CUDA error {code}")
    return y
