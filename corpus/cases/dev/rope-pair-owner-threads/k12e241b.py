"""Rotary embedding with no second buffer: the rotation is written back over x."""
import torch
from torch.utils.cpp_extension import load_inline

rotary = load_inline(
    name="pair_owner_rope",
    cpp_sources="#include <pybind11/pybind11.h>\nvoid rotate(int64_t, int64_t, int64_t, int, int, int, int64_t);",
    cuda_sources="""
#include <cuda_runtime.h>
#include <cstdint>

// A thread owns one angle of one token and applies it to every fourth head.
__global__ void turn_pairs(float* x, const float* cosines, const float* sines, int heads, int half) {
    const int64_t token = blockIdx.x;
    for (int f = threadIdx.x; f < half; f += blockDim.x) {
        const float c = cosines[token * half + f], s = sines[token * half + f];
        for (int h = threadIdx.y; h < heads; h += blockDim.y) {
            float* pair = x + (token * heads + h) * 2 * half + f;
            const float a = pair[0], b = pair[half];
            pair[0] = a * c - b * s;
            pair[half] = b * c + a * s;
        }
    }
}

void rotate(int64_t x, int64_t cosines, int64_t sines, int tokens, int heads, int half, int64_t stream) {
    turn_pairs<<<tokens, dim3(64, 4), 0, (cudaStream_t)stream>>>(
        (float*)x, (const float*)cosines, (const float*)sines, heads, half);
}
""",
    functions=["rotate"],
    no_implicit_headers=True,
    with_pytorch_error_handling=False,
)


def run(x, cos, sin):
    tokens, heads, dim = x.shape
    cos, sin = cos.contiguous(), sin.contiguous()
    stream = torch.cuda.current_stream().cuda_stream
    rotary.rotate(x.data_ptr(), cos.data_ptr(), sin.data_ptr(), tokens, heads, dim // 2, stream)
    return x
