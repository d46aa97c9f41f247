import torch
from task import input_t, output_t
from torch.utils.cpp_extension import load_inline

KERNELS = r"""
#include <cuda_runtime.h>
#include <cstdint>

constexpr int OCTET = 8;
constexpr int CREW = 128;
constexpr int TILE = OCTET * CREW;

// What a stretch adds when entered with even or odd parity, and whether it flips the parity.
struct Effect {
    int even;
    int odd;
    int flips;
};

__device__ inline Effect then(Effect a, Effect b) {
    Effect c;
    c.even = a.even + (a.flips ? b.odd : b.even);
    c.odd = a.odd + (a.flips ? b.even : b.odd);
    c.flips = a.flips ^ b.flips;
    return c;
}

struct Octet {
    int value[OCTET];
    unsigned gate;
    Effect effect;
};

__device__ inline Octet read_octet(const float* x, int n, const uint8_t* gates) {
    Octet o;
    const int first = blockIdx.x * TILE + threadIdx.x * OCTET;
    unsigned signs = 0;
#pragma unroll
    for (int i = 0; i < OCTET; ++i) {
        o.value[i] = first + i < n ? __float2int_rn(x[first + i]) : 0;
        signs |= (o.value[i] > 0 ? 1u : 0u) << i;
    }
    o.gate = gates[signs];
    o.effect = Effect{0, 0, __popc(signs) & 1};
#pragma unroll
    for (int i = 0; i < OCTET; ++i) {
        if (o.gate >> i & 1) {
            o.effect.even += o.value[i];
        } else {
            o.effect.odd += o.value[i];
        }
    }
    return o;
}

// Inclusive scan over the block. The results are left in `line`.
template <int N>
__device__ inline void scan_effects(Effect mine, Effect (&line)[N]) {
    line[threadIdx.x] = mine;
    __syncthreads();
    for (int reach = 1; reach < N; reach *= 2) {
        if (threadIdx.x >= reach) {
            mine = then(line[threadIdx.x - reach], mine);
        }
        __syncthreads();
        line[threadIdx.x] = mine;
        __syncthreads();
    }
}

__global__ void summarise(const float* x, int n, const uint8_t* gates, Effect* tiles) {
    __shared__ Effect line[CREW];
    scan_effects(read_octet(x, n, gates).effect, line);
    if (threadIdx.x == 0) {
        tiles[blockIdx.x] = line[CREW - 1];
    }
}

__global__ void chain(Effect* tiles, int count) {
    __shared__ Effect line[256];
    Effect mine{0, 0, 0};
    if (threadIdx.x < count) {
        mine = tiles[threadIdx.x];
    }
    scan_effects(mine, line);
    if (threadIdx.x < count) {
        tiles[threadIdx.x] = line[threadIdx.x];
    }
}

__global__ void expand(const float* x, int n, const uint8_t* gates, const Effect* tiles, float* y) {
    __shared__ Effect line[CREW];
    const Octet o = read_octet(x, n, gates);
    scan_effects(o.effect, line);
    Effect before{0, 0, 0};
    if (blockIdx.x > 0) {
        before = tiles[blockIdx.x - 1];
    }
    if (threadIdx.x > 0) {
        before = then(before, line[threadIdx.x - 1]);
    }
    const unsigned gate = before.flips ? ~o.gate : o.gate;
    const int first = blockIdx.x * TILE + threadIdx.x * OCTET;
    int running = before.even;
#pragma unroll
    for (int i = 0; i < OCTET; ++i) {
        running += (gate >> i & 1) ? o.value[i] : 0;
        if (first + i < n) {
            y[first + i] = (float)running;
        }
    }
}

void carries(int64_t x, int n, int64_t gates, int64_t tiles, int64_t lane) {
    const int count = (n + TILE - 1) / TILE;
    const cudaStream_t s = (cudaStream_t)lane;
    summarise<<<count, CREW, 0, s>>>((const float*)x, n, (const uint8_t*)gates, (Effect*)tiles);
    chain<<<1, 256, 0, s>>>((Effect*)tiles, count);
}

void finish(int64_t x, int n, int64_t gates, int64_t tiles, int64_t y, int64_t lane) {
    const int count = (n + TILE - 1) / TILE;
    const cudaStream_t s = (cudaStream_t)lane;
    expand<<<count, CREW, 0, s>>>((const float*)x, n, (const uint8_t*)gates, (const Effect*)tiles, (float*)y);
}
"""

HEADER = """
#include <pybind11/pybind11.h>
void carries(int64_t x, int n, int64_t gates, int64_t tiles, int64_t lane);
void finish(int64_t x, int n, int64_t gates, int64_t tiles, int64_t y, int64_t lane);
"""

octets = load_inline(
    name="octet_lookup_scan",
    cpp_sources=[HEADER],
    cuda_sources=[KERNELS],
    functions=["carries", "finish"],
    no_implicit_headers=True,
    with_pytorch_error_handling=False,
)

MAX_TILES = 256
TILE = 1024
DEVICE = "cuda" if torch.cuda.device_count() else "cpu"


def gate_bits(signs):
    """Bit i is set when an odd number of the bits below i are."""
    gate = parity = 0
    for i in range(8):
        gate |= parity << i
        parity ^= signs >> i & 1
    return gate


GATES = torch.tensor([gate_bits(s) for s in range(256)], dtype=torch.uint8, device=DEVICE)


def lane():
    return torch.cuda.current_stream().cuda_stream


def tile_table(x):
    table = torch.empty((MAX_TILES, 3), dtype=torch.int32, device=x.device)
    octets.carries(x.data_ptr(), len(x), GATES.data_ptr(), table.data_ptr(), lane())
    return table


def custom_kernel(data: input_t) -> output_t:
    n = len(data)
    if n > MAX_TILES * TILE:
        raise ValueError(f"at most {MAX_TILES * TILE} elements")
    table = tile_table(data)
    sums = torch.empty_like(data)
    octets.finish(data.data_ptr(), n, GATES.data_ptr(), table.data_ptr(), sums.data_ptr(), lane())
    return sums
