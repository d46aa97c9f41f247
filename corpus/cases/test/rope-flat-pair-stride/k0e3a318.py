import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

rope_cu = r"""
#include <cuda_runtime.h>
#include <cstdint>

// A thread reads both members of a pair before it writes either, so dst may be src.
__global__ void turn_pairs(const float* src, const float* co, const float* si, float* dst,
                           long long pairs, int heads, int half) {
    long long hop = (long long)gridDim.x * blockDim.x;
    for (long long p = (long long)blockIdx.x * blockDim.x + threadIdx.x; p < pairs; p += hop) {
        long long vec = p / half;
        int f = (int)(p - vec * half);
        long long lo = vec * 2 * half + f, angle = vec / heads * half + f;
        float re = src[lo], im = src[lo + half], c = co[angle], s = si[angle];
        dst[lo] = re * c - im * s;
        dst[lo + half] = im * c + re * s;
    }
}

void turn(int64_t src, int64_t co, int64_t si, int64_t dst, int64_t pairs, int heads, int half, int64_t st) {
    int64_t wanted = (pairs + 255) / 256;
    turn_pairs<<<(unsigned)(wanted < 4224 ? wanted : 4224), 256, 0, (cudaStream_t)st>>>(
        (const float*)src, (const float*)co, (const float*)si, (float*)dst, pairs, heads, half);
}
"""
rope_cpp = """
#include <pybind11/pybind11.h>
#include <cstdint>
void turn(int64_t src, int64_t co, int64_t si, int64_t dst, int64_t pairs, int heads, int half, int64_t st);
"""
rope_ext = load_inline(name="flat_pair_rope", cpp_sources=rope_cpp, cuda_sources=rope_cu, functions=["turn"],
                       no_implicit_headers=True, with_pytorch_error_handling=False)


class ModelNew(nn.Module):
    def forward(self, x, cos, sin):
        _, heads, dim = x.shape
        y = x.contiguous()
        rope_ext.turn(y.data_ptr(), cos.data_ptr(), sin.data_ptr(), y.data_ptr(), x.numel() // 2, heads, dim // 2,
                      torch.cuda.current_stream().cuda_stream)
        return y
