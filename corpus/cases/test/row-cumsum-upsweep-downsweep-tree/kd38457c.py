"""Row-wise inclusive scan: serial runs in registers, then a Blelloch tree over the run totals."""

import functools
import string

import torch
from torch.utils.cpp_extension import load_inline

THREADS = 128
RUN = 4

TEMPLATE = string.Template(r"""
#include <cuda_runtime.h>
#include <cstdint>

static constexpr int THREADS = $threads;
static constexpr int RUN = $run;
static constexpr int PAGE = THREADS * RUN;
static_assert((THREADS & (THREADS - 1)) == 0, "the tree needs a power of two");

// One spare word in every 32 spreads the tree's strided accesses over the banks.
__host__ __device__ constexpr int skew(int i)
{
    return i + (i >> 5);
}

struct Scratch
{
    float page[skew(PAGE)];
    float tree[skew(THREADS)];
};

__device__ void read_page(Scratch& s, const float* row, int begin, int cols)
{
    #pragma unroll
    for (int i = 0; i < RUN; ++i)
    {
        const int at = i * THREADS + threadIdx.x;
        s.page[skew(at)] = begin + at < cols ? row[begin + at] : 0.0f;
    }
    __syncthreads();
}

__device__ void write_page(const Scratch& s, float* row, int begin, int cols)
{
    __syncthreads();
    #pragma unroll
    for (int i = 0; i < RUN; ++i)
    {
        const int at = i * THREADS + threadIdx.x;
        if (begin + at < cols)
        {
            row[begin + at] = s.page[skew(at)];
        }
    }
    __syncthreads();
}

// Leaves subtree totals in the tree, and returns the root's.
__device__ float sweep_up(Scratch& s)
{
    for (int reach = 1; reach < THREADS; reach *= 2)
    {
        __syncthreads();
        const int right = (threadIdx.x + 1) * 2 * reach - 1;
        if (right < THREADS)
        {
            s.tree[skew(right)] += s.tree[skew(right - reach)];
        }
    }
    __syncthreads();
    return s.tree[skew(THREADS - 1)];
}

// Turns subtree totals into exclusive prefixes.
__device__ void sweep_down(Scratch& s)
{
    __syncthreads();
    if (threadIdx.x == 0)
    {
        s.tree[skew(THREADS - 1)] = 0.0f;
    }
    for (int reach = THREADS / 2; reach > 0; reach /= 2)
    {
        __syncthreads();
        const int right = (threadIdx.x + 1) * 2 * reach - 1;
        if (right < THREADS)
        {
            const float left_total = s.tree[skew(right - reach)];
            const float before = s.tree[skew(right)];
            s.tree[skew(right - reach)] = before;
            s.tree[skew(right)] = before + left_total;
        }
    }
    __syncthreads();
}

__global__ void __launch_bounds__(THREADS) tree_scan(const float* in, float* out, int cols)
{
    __shared__ Scratch s;
    in += (size_t)blockIdx.x * cols;
    out += (size_t)blockIdx.x * cols;

    float carry = 0.0f;
    for (int begin = 0; begin < cols; begin += PAGE)
    {
        read_page(s, in, begin, cols);

        float run[RUN];
        float total = 0.0f;
        #pragma unroll
        for (int i = 0; i < RUN; ++i)
        {
            total += s.page[skew(threadIdx.x * RUN + i)];
            run[i] = total;
        }
        s.tree[skew(threadIdx.x)] = total;

        const float page_total = sweep_up(s);
        sweep_down(s);

        const float offset = carry + s.tree[skew(threadIdx.x)];
        #pragma unroll
        for (int i = 0; i < RUN; ++i)
        {
            s.page[skew(threadIdx.x * RUN + i)] = offset + run[i];
        }
        write_page(s, out, begin, cols);
        carry += page_total;
    }
}

const char* scan_rows(int64_t in, int64_t out, int rows, int cols, int64_t stream)
{
    tree_scan<<<rows, THREADS, 0, reinterpret_cast<cudaStream_t>(stream)>>>(
        reinterpret_cast<const float*>(in),
        reinterpret_cast<float*>(out),
        cols);
    const cudaError_t result = cudaGetLastError();
    return result == cudaSuccess ? nullptr : cudaGetErrorString(result);
}
""")

BINDINGS = """
#include <pybind11/pybind11.h>
#include <cstdint>
#include <stdexcept>

const char* scan_rows(int64_t in, int64_t out, int rows, int cols, int64_t stream);

void scan(int64_t in, int64_t out, int rows, int cols, int64_t stream)
{
    if (const char* complaint = scan_rows(in, out, rows, cols, stream))
    {
        throw std::runtime_error(complaint);
    }
}
"""


@functools.cache
def scanner(threads, run_length):
    return load_inline(
        name=f"tree_scan_{threads}x{run_length}",
        cpp_sources=BINDINGS,
        cuda_sources=TEMPLATE.substitute(threads=threads, run=run_length),
        functions=["scan"],
        no_implicit_headers=True,
        with_pytorch_error_handling=False,
    )


module = scanner(THREADS, RUN)


def run(x):
    if x.dtype != torch.float32:
        raise TypeError("only float32 is supported")
    x = x.contiguous()
    sums = torch.empty_like(x)
    rows, cols = x.shape
    module.scan(x.data_ptr(), sums.data_ptr(), rows, cols, torch.cuda.current_stream().cuda_stream)
    return sums
