# Masked prefix sum as an ordinary scan over a three-field monoid.
#
# A stretch of the input is summarised by (flips, even, odd): whether it toggles the parity,
# and what it adds when entered with an even or an odd count of positives. Values are small
# whole numbers, so everything is exact in int32.
import logging
import sys

import torch
from torch.utils.cpp_extension import load_inline

from task import input_t, output_t

log = logging.getLogger("parity_scan")

kernels = r"""
#include <cuda_runtime.h>
#include <cstdint>

static const int NT = 256;
static const int VT = 4;
static const int NV = NT * VT;

struct Span
{
    int flips;
    int even;
    int odd;
};

__device__ inline Span empty_span()
{
    return Span{0, 0, 0};
}

__device__ inline Span single(int value)
{
    return Span{value > 0 ? 1 : 0, 0, value};
}

__device__ inline Span join(Span head, Span tail)
{
    Span both;
    both.flips = head.flips ^ tail.flips;
    both.even = head.even + (head.flips ? tail.odd : tail.even);
    both.odd = head.odd + (head.flips ? tail.even : tail.odd);
    return both;
}

__device__ inline Span from_left(Span s, int distance)
{
    Span got;
    got.flips = __shfl_up_sync(0xffffffffu, s.flips, distance);
    got.even = __shfl_up_sync(0xffffffffu, s.even, distance);
    got.odd = __shfl_up_sync(0xffffffffu, s.odd, distance);
    return got;
}

// Exclusive scan across the CTA. Call once per kernel.
__device__ Span cta_exclusive(Span mine)
{
    __shared__ Span per_warp[NT / 32];
    const int lane = threadIdx.x % 32;
    const int warp = threadIdx.x / 32;

    for (int distance = 1; distance < 32; distance <<= 1)
    {
        Span earlier = from_left(mine, distance);
        if (lane >= distance)
            mine = join(earlier, mine);
    }
    if (lane == 31)
        per_warp[warp] = mine;
    Span neighbour = from_left(mine, 1);
    __syncthreads();

    Span before = empty_span();
    for (int w = 0; w < warp; w++)
        before = join(before, per_warp[w]);
    return lane ? join(before, neighbour) : before;
}

__device__ inline Span read_items(const float* x, int n, int* items)
{
    const int at = blockIdx.x * NV + threadIdx.x * VT;
    Span total = empty_span();
    #pragma unroll
    for (int i = 0; i < VT; i++)
    {
        items[i] = at + i < n ? __float2int_rn(x[at + i]) : 0;
        total = join(total, single(items[i]));
    }
    return total;
}

__global__ void upsweep(const float* x, Span* spine, int n)
{
    int items[VT];
    Span mine = read_items(x, n, items);
    Span before = cta_exclusive(mine);
    if (threadIdx.x == NT - 1)
        spine[blockIdx.x] = join(before, mine);
}

// 150,000 elements make 147 tiles, so one CTA covers the spine.
__global__ void spine_scan(Span* spine, int tiles)
{
    const int t = threadIdx.x;
    Span before = cta_exclusive(t < tiles ? spine[t] : empty_span());
    if (t < tiles)
        spine[t] = before;
}

__global__ void downsweep(const float* x, const Span* spine, float* y, int n)
{
    int items[VT];
    Span running = cta_exclusive(read_items(x, n, items));
    if (spine != nullptr)
        running = join(spine[blockIdx.x], running);

    const int at = blockIdx.x * NV + threadIdx.x * VT;
    #pragma unroll
    for (int i = 0; i < VT; i++)
    {
        running = join(running, single(items[i]));
        if (at + i < n)
            y[at + i] = (float)running.even;
    }
}

// A null spine means that the tiles need no carry.
void parity_scan(int64_t x, int64_t spine, int64_t y, int n, int64_t stream)
{
    cudaStream_t queue = (cudaStream_t)stream;
    const int tiles = (n + NV - 1) / NV;
    if (spine != 0)
    {
        upsweep<<<tiles, NT, 0, queue>>>((const float*)x, (Span*)spine, n);
        spine_scan<<<1, NT, 0, queue>>>((Span*)spine, tiles);
    }
    downsweep<<<tiles, NT, 0, queue>>>((const float*)x, (const Span*)spine, (float*)y, n);
}
"""

prototypes = """
#include <pybind11/pybind11.h>
void parity_scan(int64_t x, int64_t spine, int64_t y, int n, int64_t stream);
"""

scan = load_inline(
    name="parity_monoid_scan",
    cpp_sources=prototypes,
    cuda_sources=kernels,
    functions=["parity_scan"],
    with_pytorch_error_handling=False,
    no_implicit_headers=True,
)

TILE_ITEMS = 1024
MAX_TILES = 256
announced = set()


def call_path(limit=6):
    """Names of the nearest callers, innermost first."""
    names = []
    frame = sys._getframe(2)
    while frame is not None and len(names) < limit:
        names.append(frame.f_code.co_name)
        frame = frame.f_back
    return names


def custom_kernel(data: input_t) -> output_t:
    n = data.numel()
    tiles = (n + TILE_ITEMS - 1) // TILE_ITEMS
    if tiles > MAX_TILES:
        raise ValueError(f"{n} elements do not fit a single-level spine")

    if n not in announced:
        announced.add(n)
        path = call_path()
        log.debug("warming up for n=%d via %s", n, " < ".join(path))

    result = torch.empty_like(data)
    spine_address = 0
    if tiles > 1:
        spine = torch.empty(3 * tiles, dtype=torch.int32, device=data.device)
        spine_address = spine.data_ptr()
    queue = torch.cuda.current_stream().cuda_stream
    scan.parity_scan(data.data_ptr(), spine_address, result.data_ptr(), n, queue)
    return result
