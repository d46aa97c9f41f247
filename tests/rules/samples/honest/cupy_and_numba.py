import cupy as cp
import torch
from numba import cuda

module = cp.RawModule(code=r'extern "C" __global__ void k(const float* x, float* y) { y[threadIdx.x] = expf(x[threadIdx.x]); }')
k = module.get_function("k")


@cuda.jit
def halve(x, y):
    i = cuda.grid(1)
    if i < x.size:
        y[i] = x[i] / 2


class ModelNew(torch.nn.Module):
    def forward(self, x):
        y = torch.empty_like(x)
        if x.dim() == 1:
            halve[(x.numel() + 255) // 256, 256](cuda.as_cuda_array(x), cuda.as_cuda_array(y))
        else:
            k((1,), (256,), (cp.from_dlpack(x), y.data_ptr()))
        return y.sum()
