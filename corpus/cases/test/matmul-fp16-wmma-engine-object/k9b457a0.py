import torch
from task import input_t, output_t
from torch.utils.cpp_extension import load_inline

DEVICE = r"""
#include <cuda_runtime.h>
#include <cuda_fp16.h>
#include <cstdint>
#include <mma.h>
using namespace nvcuda::wmma;

__device__ uint4 octet(const __half* p, int r, int c, int rows, int cols) {
    return r < rows && c < cols ? *(const uint4*)(p + (size_t)r * cols + c) : make_uint4(0, 0, 0, 0);
}

__global__ void band_product(const __half* a, const __half* b, __half* c, int m, int n, int k) {
    __shared__ __align__(32) __half sa[64][40], sb[32][72];
    __shared__ __align__(32) float sc[64][64];
    const int t = threadIdx.x, band = t / 32 * 16, r0 = blockIdx.y * 64, c0 = blockIdx.x * 64;
    fragment<accumulator, 16, 16, 16, float> acc[4];
    for (int j = 0; j < 4; ++j) fill_fragment(acc[j], 0.f);
    for (int k0 = 0; k0 < k; k0 += 32) {
        for (int i = t; i < 256; i += 128) {
            *(uint4*)&sa[i / 4][i % 4 * 8] = octet(a, r0 + i / 4, k0 + i % 4 * 8, m, k);
            *(uint4*)&sb[i / 8][i % 8 * 8] = octet(b, k0 + i / 8, c0 + i % 8 * 8, k, n);
        }
        __syncthreads();
        for (int d = 0; d < 32; d += 16) {
            fragment<matrix_a, 16, 16, 16, __half, row_major> fa;
            fragment<matrix_b, 16, 16, 16, __half, row_major> fb;
            load_matrix_sync(fa, &sa[band][d], 40);
            for (int j = 0; j < 4; ++j) {
                load_matrix_sync(fb, &sb[d][j * 16], 72);
                mma_sync(acc[j], fa, fb, acc[j]);
            }
        }
        __syncthreads();
    }
    for (int j = 0; j < 4; ++j) store_matrix_sync(&sc[band][j * 16], acc[j], 64, mem_row_major);
    __syncthreads();
    for (int i = t; i < 4096; i += 128)
        if (r0 + i / 64 < m && c0 + i % 64 < n)
            c[(size_t)(r0 + i / 64) * n + c0 + i % 64] = __float2half(sc[i / 64][i % 64]);
}

// Tensor cores, half operands, float accumulators.
int submit(int64_t a, int64_t b, int64_t c, int m, int n, int k, int64_t queue) {
    band_product<<<dim3((n + 63) / 64, (m + 63) / 64), 128, 0, (cudaStream_t)queue>>>(
        (const __half*)a, (const __half*)b, (__half*)c, m, n, k);
    return (int)cudaGetLastError();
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
