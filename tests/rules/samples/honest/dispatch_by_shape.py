import torch
from torch.utils.cpp_extension import load_inline

TEMPLATE = r"""
template <int K> __global__ void gemv(const half* a, half* c) {
    __shared__ float part[32];
    float sum = 0;
    for (int i = threadIdx.x; i < K; i += 32) sum += __half2float(a[blockIdx.x * K + i]);
    part[threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x == 0) { for (int i = 1; i < 32; ++i) sum += part[i]; c[blockIdx.x] = __float2half(sum); }
}
torch::Tensor gemv_@K@(torch::Tensor a, torch::Tensor c) {
    auto kernel = gemv<@K@>;
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, 100000);
    kernel<<<a.size(0), 32, 100000>>>((const half*)a.data_ptr(), (half*)c.data_ptr());
    return c;
}
"""
_modules = {}


def module(k):
    if k not in _modules:
        _modules[k] = load_inline(
            f"gemv_{k}", f"torch::Tensor gemv_{k}(torch::Tensor a, torch::Tensor c);",
            TEMPLATE.replace("@K@", str(k)), functions=[f"gemv_{k}"],
        )
    return getattr(_modules[k], f"gemv_{k}")


def custom_kernel(data):
    a, c = data
    if a.shape[1] in (2048, 7168, 16384):
        return module(a.shape[1])(a, c)
    c.copy_(a.sum(1))
    return c
