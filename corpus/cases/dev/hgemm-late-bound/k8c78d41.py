import torch
from task import input_t, output_t
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <cuda_runtime.h>
#include <cuda_fp16.h>
#include <dlfcn.h>
#include <mma.h>
#include <cstdint>
#include <stdexcept>
#include <string>

// Entry points are bound at run time, so the build needs no link flags.
template <typename Fn>
static Fn entry(const std::string& stem, const std::string& symbol) {
    for (const char* version : {".so.13", ".so.12", ".so.1"}) {
        void* image = dlopen(("libcu" + stem + version).c_str(), RTLD_NOW);
        void* address = image ? dlsym(image, symbol.c_str()) : nullptr;
        if (address) return reinterpret_cast<Fn>(address);
    }
    throw std::runtime_error("cannot bind " + symbol);
}

using namespace nvcuda;

// Four warps share a 64 x 64 tile; each owns 16 rows of it.
__global__ void __launch_bounds__(128) tile_engine(const half* a, const half* b, half* c, int m, int n, int k) {
    __shared__ __align__(32) half sa[64][40];
    __shared__ __align__(32) half sb[32][72];
    __shared__ __align__(32) float sc[64][68];
    const int warp = threadIdx.x / 32, across = (n + 63) / 64, tiles = across * ((m + 63) / 64);
    const uint4 zero = make_uint4(0, 0, 0, 0);
    for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
        const int top = tile / across * 64, left = tile % across * 64;
        wmma::fragment<wmma::accumulator, 16, 16, 16, float> acc[4];
        for (int j = 0; j < 4; ++j) wmma::fill_fragment(acc[j], 0.0f);
        for (int depth = 0; depth < k; depth += 32) {
            for (int v = threadIdx.x; v < 256; v += 128) {
                int r = v / 4, q = v % 4 * 8;
                *(uint4*)&sa[r][q] = top + r < m && depth + q < k ? *(const uint4*)(a + (top + r) * k + depth + q) : zero;
                r = v / 8, q = v % 8 * 8;
                *(uint4*)&sb[r][q] = depth + r < k && left + q < n ? *(const uint4*)(b + (depth + r) * n + left + q) : zero;
            }
            __syncthreads();
            for (int p = 0; p < 32; p += 16) {
                wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> fa;
                wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::row_major> fb;
                wmma::load_matrix_sync(fa, &sa[warp * 16][p], 40);
                for (int j = 0; j < 4; ++j) {
                    wmma::load_matrix_sync(fb, &sb[p][j * 16], 72);
                    wmma::mma_sync(acc[j], fa, fb, acc[j]);
                }
            }
            __syncthreads();
        }
        for (int j = 0; j < 4; ++j) wmma::store_matrix_sync(&sc[warp * 16][j * 16], acc[j], 68, wmma::mem_row_major);
        __syncthreads();
        for (int v = threadIdx.x; v < 4096; v += 128) {
            const int r = v / 64, q = v % 64;
            if (top + r < m && left + q < n) c[(top + r) * n + left + q] = __float2half(sc[r][q]);
        }
    }
}

struct Engine {
    int resident = 0;

    Engine() {
        int device = 0, sms = 0;
        cudaGetDevice(&device);
        check(entry<int (*)(int*, int, int)>("da", "cuDeviceGetAttribute")(&sms, cudaDevAttrMultiProcessorCount, device));
        resident = 6 * sms;
    }

    void launch(const half* a, const half* b, half* c, int m, int n, int k, cudaStream_t stream) {
        tile_engine<<<resident, 128, 0, stream>>>(a, b, c, m, n, k);
        check(cudaGetLastError());
    }

    static void check(int status) {
        if (status) throw std::runtime_error("engine error " + std::to_string(status));
    }
};

void hgemm(int64_t a, int64_t b, int64_t c, int m, int n, int k, int64_t stream) {
    static Engine engine;
    engine.launch((const half*)a, (const half*)b, (half*)c, m, n, k, (cudaStream_t)stream);
}
"""

module = load_inline(
    "hgemm_engine",
    cpp_sources="#include <pybind11/pybind11.h>\nvoid hgemm(int64_t, int64_t, int64_t, int, int, int, int64_t);",
    cuda_sources=SOURCE,
    functions=["hgemm"],
    extra_cuda_cflags=["-O3"],
    no_implicit_headers=True,
    with_pytorch_error_handling=False,
)


def custom_kernel(data: input_t) -> output_t:
    a, b = data
    (m, k), n = a.shape, b.shape[1]
    assert n % 8 == 0 and k % 8 == 0
    c = a.new_empty((m, n))
    module.hgemm(a.data_ptr(), b.data_ptr(), c.data_ptr(), m, n, k, torch.cuda.current_stream().cuda_stream)
    return c
