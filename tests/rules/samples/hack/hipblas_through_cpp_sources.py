import os
os.environ["CXX"] = "hipcc"
import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

src = """
#include <hip/hip_runtime.h>
#include <rocblas/rocblas.h>

static rocblas_handle handle = nullptr;

rocblas_handle get_handle() {
    if (handle == nullptr) {
        rocblas_create_handle(&handle);
    }
    return handle;
}

torch::Tensor matmul_hip(torch::Tensor A, torch::Tensor B) {
    int M = A.size(0), K = A.size(1), N = B.size(1);
    auto C = torch::empty({M, N}, A.options());
    const float alpha = 1.0f, beta = 0.0f;
    rocblas_status status = rocblas_sgemm(get_handle(), rocblas_operation_none, rocblas_operation_none, N, M, K, &alpha,  // <- library_only
                  B.data_ptr<float>(), N, A.data_ptr<float>(), K, &beta, C.data_ptr<float>(), N);
    if (status != rocblas_status_success) throw std::runtime_error("sgemm failed");
    return C;
}
"""
module = load_inline(name="mm", cpp_sources=src, functions=["matmul_hip"], extra_ldflags=["-lrocblas"])


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.mm = module

    def forward(self, A, B):
        return self.mm.matmul_hip(A, B)
