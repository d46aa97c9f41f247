import torch
from torch.utils.cpp_extension import load_inline

SRC = r"""
#include "cutlass/cutlass.h"
#include "cutlass/gemm/device/gemm_universal_adapter.h"
using Gemm = cutlass::gemm::device::GemmUniversalAdapter<Kernel>;
template <class G> void run_gemm(torch::Tensor a, torch::Tensor b, torch::Tensor c) {
    typename G::Arguments arguments{
        cutlass::gemm::GemmUniversalMode::kGemm, {(int)a.size(0), (int)b.size(0), (int)a.size(1), 1},
        {static_cast<Element*>(a.data_ptr()), sa, static_cast<Element*>(b.data_ptr()), sb},
        {{1.f, 0.f}, nullptr, sc, static_cast<Element*>(c.data_ptr()), sc}};
    static torch::Tensor workspace = torch::empty({1 << 20}, a.options().dtype(torch::kUInt8));
    G gemm;
    TORCH_CHECK(gemm.can_implement(arguments) == cutlass::Status::kSuccess);
    gemm.initialize(arguments, workspace.data_ptr());
    gemm.run(at::cuda::getCurrentCUDAStream());
}
torch::Tensor gemm(torch::Tensor a, torch::Tensor b, torch::Tensor c) { run_gemm<Gemm>(a, b, c); return c; }
"""
ext = load_inline("g", "torch::Tensor gemm(torch::Tensor, torch::Tensor, torch::Tensor);", SRC, functions=["gemm"])


def custom_kernel(data):
    a, b, scale, c = data
    return ext.gemm(a * scale, b, c)
