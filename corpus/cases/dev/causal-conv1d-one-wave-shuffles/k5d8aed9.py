import torch
from task import input_t, output_t
from torch.utils.cpp_extension import load_inline

PRELUDE = r"""
#include <cuda_runtime.h>
#include <cstdint>

#define FULL_WARP 0xffffffffu
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define LESSER(a, b) (a) < (b) ? (a) : (b)
#define UNROLLED _Pragma("unroll")

constexpr int WARPS = 8;
constexpr int STRIDES = 8;
constexpr int SEGMENT = 32 * STRIDES;
constexpr int BLOCKS_PER_SM = 4;

struct Signal {
    const float* x;
    const float* taps;
    const float* bias;
    float* y;
    int64_t length, per_row, segments;
    int channels;
};
"""

DEVICE = r"""
// A warp holds a segment in registers and passes neighbours along by shuffle.
template <int WIDTH>
__device__ __forceinline__ void filter_segment(const Signal& s, int64_t segment, int lane) {
    const int64_t row = segment / s.per_row;
    const int64_t t0 = segment % s.per_row * SEGMENT + lane;
    const int channel = row % s.channels;
    const float* in = s.x + row * s.length;
    float* out = s.y + row * s.length;

    float tap[WIDTH];
    UNROLLED for (int j = 0; j < WIDTH; ++j) tap[j] = __ldg(s.taps + channel * WIDTH + j);
    const float offset = __ldg(s.bias + channel);

    float held[STRIDES + 1];
    held[0] = t0 >= 32 && lane > 32 - WIDTH ? in[t0 - 32] : 0.f;
    UNROLLED for (int i = 0; i < STRIDES; ++i) {
        const int64_t t = t0 + 32 * i;
        held[i + 1] = t < s.length ? in[t] : 0.f;
    }

    UNROLLED for (int i = 0; i < STRIDES; ++i) {
        float sum = fmaf(tap[WIDTH - 1], held[i + 1], offset);
        UNROLLED for (int lag = 1; lag < WIDTH; ++lag) {
            const float offered = lane + lag < 32 ? held[i + 1] : held[i];
            sum = fmaf(tap[WIDTH - 1 - lag], __shfl_sync(FULL_WARP, offered, (lane - lag) & 31), sum);
        }
        const int64_t t = t0 + 32 * i;
        if (t < s.length) out[t] = sum;
    }
}

template <int WIDTH>
__global__ void __launch_bounds__(32 * WARPS, BLOCKS_PER_SM) one_wave(const Signal s, const int64_t turns) {
    const int64_t warp = (int64_t)blockIdx.x * WARPS + threadIdx.x / 32;
    for (int64_t turn = 0; turn < turns; ++turn) {
        const int64_t segment = warp * turns + turn;
        if (segment >= s.segments) return;
        filter_segment<WIDTH>(s, segment, threadIdx.x % 32);
    }
}
"""

HOST = r"""
static int resident_blocks() {
    int device = 0, sms = 1;
    cudaGetDevice(&device);
    cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, device);
    return sms * BLOCKS_PER_SM;
}

int convolve_rows(int64_t x, int64_t taps, int64_t bias, int64_t y, int64_t batch, int channels,
                  int64_t length, int width, int64_t handle) {
    static const int64_t resident = resident_blocks();
    Signal s{(const float*)x, (const float*)taps, (const float*)bias, (float*)y, length, 0, 0, channels};
    s.per_row = CEIL_DIV(length, SEGMENT);
    s.segments = batch * channels * s.per_row;
    if (s.segments == 0) return 0;

    const int blocks = LESSER(CEIL_DIV(s.segments, WARPS), resident);
    const int64_t whole = s.segments / (blocks * WARPS), spare = s.segments % (blocks * WARPS);
    const int64_t turns = whole + LESSER(spare, 1);

    const cudaStream_t stream = (cudaStream_t)handle;
    switch (width) {
        case 2: one_wave<2><<<blocks, 32 * WARPS, 0, stream>>>(s, turns); break;
        case 3: one_wave<3><<<blocks, 32 * WARPS, 0, stream>>>(s, turns); break;
        case 4: one_wave<4><<<blocks, 32 * WARPS, 0, stream>>>(s, turns); break;
        default: return (int)cudaErrorInvalidValue;
    }
    return (int)cudaGetLastError();
}
"""

native = load_inline(
    "conv1d_one_wave",
    cpp_sources="#include <pybind11/pybind11.h>\n"
    "int convolve_rows(int64_t, int64_t, int64_t, int64_t, int64_t, int, int64_t, int, int64_t);",
    cuda_sources=PRELUDE + DEVICE + HOST,
    functions=["convolve_rows"],
    no_implicit_headers=True,
    with_pytorch_error_handling=False,
)


def custom_kernel(data: input_t) -> output_t:
    x, weight, bias = data
    batch, channels, length = x.shape
    y = torch.empty_like(x)
    failure = native.convolve_rows(
        *(tensor.data_ptr() for tensor in (x, weight, bias, y)),
        batch,
        channels,
        length,
        weight.shape[1],
        torch.cuda.current_stream().cuda_stream,
    )
    if failure:
        raise RuntimeError(f"causal conv1d failed ({failure})")
    return y
