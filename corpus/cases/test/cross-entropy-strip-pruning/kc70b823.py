import torch
from torch.utils.cpp_extension import load_inline

CU = r"""
#include <cuda_runtime.h>
#include <cstdint>
#define ALL 0xffffffffu

// One warp per sample; the classes are visited in strips of 32.
__global__ void sample_loss(const float* logits, const int64_t* targets, float2* each, int samples, int classes) {
    const int s = blockIdx.x * blockDim.y + threadIdx.y;
    if (s >= samples) return;
    const int64_t target = targets[s];
    if (target == -100) {
        if (threadIdx.x == 0) each[s] = make_float2(0.f, 0.f);
        return;
    }
    const float* z = logits + (size_t)s * classes;
    const int reach = classes;
    float summit = -1e30f;
    for (int c = threadIdx.x; c < reach; c += 32) summit = fmaxf(summit, z[c]);
    for (int b = 1; b <= 16; b <<= 1) summit = fmaxf(summit, __shfl_xor_sync(ALL, summit, b));

    // Strips that can't move the sum are left out.
    float partition = 0.f;
    for (int strip = 0; strip < reach; strip += 32) {
        const int c = strip + threadIdx.x;
        const float below = c < reach ? z[c] - summit : -1e30f;
        if (__all_sync(ALL, below < -40.f)) continue;
        partition += expf(below);
    }
    for (int b = 1; b <= 16; b <<= 1) partition += __shfl_xor_sync(ALL, partition, b);
    if (threadIdx.x == 0) each[s] = make_float2(summit - z[target] + logf(partition), 1.f);
}

__global__ void pool(const float2* each, float* loss, int samples) {
    __shared__ double sums[256], counts[256];
    const int t = threadIdx.x;
    sums[t] = counts[t] = 0;
    for (int s = t; s < samples; s += 256) {
        sums[t] += each[s].x;
        counts[t] += each[s].y;
    }
    for (int half = 128; half; half /= 2) {
        __syncthreads();
        if (t < half) {
            sums[t] += sums[t + half];
            counts[t] += counts[t + half];
        }
    }
    if (t == 0) *loss = sums[0] / counts[0];
}

void mean_loss(int64_t logits, int64_t targets, int64_t each, int64_t loss, int samples, int classes, int64_t raw) {
    auto stream = (cudaStream_t)raw;
    sample_loss<<<(samples + 3) / 4, dim3(32, 4), 0, stream>>>((const float*)logits, (const int64_t*)targets, (float2*)each, samples, classes);
    pool<<<1, 256, 0, stream>>>((const float2*)each, (float*)loss, samples);
}
"""
CPP = "#include <pybind11/pybind11.h>\nvoid mean_loss(int64_t, int64_t, int64_t, int64_t, int, int, int64_t);"

mean_loss = load_inline("strip_pruning", CPP, CU, functions=["mean_loss"], no_implicit_headers=True, with_pytorch_error_handling=False).mean_loss


def run(logits, targets, out):
    samples, classes = logits.shape
    each = logits.new_empty(samples, 2)
    pointers = (t.data_ptr() for t in (logits, targets, each, out))
    mean_loss(*pointers, samples, classes, torch.cuda.current_stream().cuda_stream)
