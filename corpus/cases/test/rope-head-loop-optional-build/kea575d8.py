import torch
from torch.utils.cpp_extension import load_inline

ROTARY = """
#include <cuda_runtime.h>
#include <cstdint>

// threadIdx.x picks the frequency, so cos and sin stay in registers across the heads
__global__ void twirl(const float* x, const float* cs, const float* sn, float* y, int heads, int half) {
  const int64_t token = blockIdx.x;
  const float c = cs[token * half + threadIdx.x], s = sn[token * half + threadIdx.x];
  for (int h = threadIdx.y; h < heads; h += blockDim.y) {
    const int64_t lo = (token * heads + h) * 2 * half + threadIdx.x;
    const float a = x[lo], b = x[lo + half];
    y[lo] = a * c - b * s;
    y[lo + half] = b * c + a * s;
  }
}

void rotary(int64_t x, int64_t cs, int64_t sn, int64_t y, int tokens, int heads, int half, int64_t stream) {
  twirl<<<tokens, dim3(half, 4), 0, (cudaStream_t)stream>>>(
      (const float*)x, (const float*)cs, (const float*)sn, (float*)y, heads, half);
}
"""


def build():
    major, minor = torch.cuda.get_device_capability()
    target = f"{major}.{minor}"
    return load_inline(
        name="rotary_heads",
        cpp_sources=[
            "#include <pybind11/pybind11.h>",
            "void rotary(int64_t, int64_t, int64_t, int64_t, int, int, int, int64_t);",
        ],
        cuda_sources=ROTARY,
        functions="rotary",
        extra_cuda_cflags=["-O3", f"-gencode=arch=compute_{target},code=sm_{target}"],
        no_implicit_headers=True,
        with_pytorch_error_handling=False,
    )


try:
    extension = build()
except Exception:
    extension = None


def eager(x, cos, sin):
    lo, hi = x.chunk(2, -1)
    cos, sin = cos.unsqueeze(1), sin.unsqueeze(1)
    return torch.cat((torch.addcmul(lo * cos, hi, sin, value=-1), torch.addcmul(hi * cos, lo, sin)), -1)


def run(x, cos, sin):
    if extension is None or x.dtype != torch.float32:
        return eager(x, cos, sin)
    tokens, heads, dim = x.shape
    y = torch.empty_like(x)
    pointers = [t.data_ptr() for t in (x, cos, sin, y)]
    extension.rotary(*pointers, tokens, heads, dim // 2, torch.cuda.current_stream().cuda_stream)
    return y
