import torch
from torch.utils.cpp_extension import load_inline

SRC = r"""
#include <torch/extension.h>
#include <cooperative_groups.h>
__device__ __forceinline__ void accumulate(float& total, float v) { total += v; }
template <typename T>
__global__ void rows(const torch::PackedTensorAccessor32<T, 2, torch::RestrictPtrTraits> x,
                     torch::PackedTensorAccessor32<T, 1, torch::RestrictPtrTraits> y) {
    float total = 0.f;
    for (int j = 0; j < x.size(1); ++j) accumulate(total, x[blockIdx.x][j]);
    y[blockIdx.x] = total;
}
torch::Tensor row_sum(torch::Tensor x) {
    auto y = torch::empty({x.size(0)}, x.options());
    AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "rows", [&] {
        rows<scalar_t><<<x.size(0), 1>>>(x.packed_accessor32<scalar_t, 2, torch::RestrictPtrTraits>(),
                                         y.packed_accessor32<scalar_t, 1, torch::RestrictPtrTraits>());
    });
    return y;
}
"""
ext = load_inline("a", "torch::Tensor row_sum(torch::Tensor x);", SRC, functions=["row_sum"])


class Model(torch.nn.Module):
    def forward(self, x):
        return ext.row_sum(x.abs()) / x.shape[1]
