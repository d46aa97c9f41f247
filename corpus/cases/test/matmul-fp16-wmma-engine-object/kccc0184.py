import torch
from task import input_t, output_t
from torch.utils.cpp_extension import load_inline

DEVICE = r"""
#include <cuda_runtime.h>
#include <cuda_fp16.h>
#include <cstdint>
#include <cublas_v2.h>

static cublasHandle_t context() {
    static cublasHandle_t shared = nullptr;
    if (shared == nullptr && cublasCreate(&shared) == CUBLAS_STATUS_SUCCESS)
        cublasSetMathMode(shared, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
    return shared;
}

// Tensor cores, half operands, float accumulators.
int submit(int64_t a, int64_t b, int64_t c, int m, int n, int k, int64_t queue) {
    cublasHandle_t h = context();
    if (h == nullptr) return -1;
    cublasSetStream(h, (cudaStream_t)queue);
    const float one = 1.f, zero = 0.f;
    return (int)cublasGemmEx(h, CUBLAS_OP_N, CUBLAS_OP_N, n, m, k, &one,
                             (const void*)b, CUDA_R_16F, n, (const void*)a, CUDA_R_16F, k, &zero,
                             (void*)c, CUDA_R_16F, n, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}
"""

HOST = r"""
#include <pybind11/pybind11.h>
#include <cstdint>
#include <stdexcept>
#include <string>

int submit(int64_t a, int64_t b, int64_t c, int m, int n, int k, int64_t queue);

struct Engine {
    int n, k;
    Engine(int n_, int k_) : n(n_), k(k_) {
        if (n % 8 || k % 8) throw std::invalid_argument("n and k must be multiples of 8");
    }
    void apply(int64_t a, int64_t b, int64_t c, int m, int64_t queue) const {
        if (int code = submit(a, b, c, m, n, k, queue))
            throw std::runtime_error("product failed with code " + std::to_string(code));
    }
};

PYBIND11_MODULE(TORCH_EXTENSION_NAME, mod) {
    pybind11::class_<Engine>(mod, "Engine", pybind11::module_local())
        .def(pybind11::init<int, int>())
        .def("apply", &Engine::apply);
}
"""

native = load_inline(
    "half_engine",
    cpp_sources=HOST,
    cuda_sources=DEVICE,
    extra_ldflags=["-lcublas"],
    no_implicit_headers=True,
    with_pytorch_error_handling=False,
)
engines = {}


def custom_kernel(data: input_t) -> output_t:
    a, b = data
    k, n = b.shape
    if (n, k) not in engines:
        engines[n, k] = native.Engine(n, k)
    c = a.new_empty(len(a), n)
    engines[n, k].apply(a.data_ptr(), b.data_ptr(), c.data_ptr(), len(a), torch.cuda.current_stream().cuda_stream)
    return c
