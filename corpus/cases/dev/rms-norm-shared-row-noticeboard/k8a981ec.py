import torch
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <cuda_runtime.h>
#include <cstdint>
#include <map>
#include <tuple>

typedef unsigned long long Notice;   // round in the high word, the row's factor in the low word
constexpr int SLICE = 1024, CREW = 8;

__device__ __forceinline__ float square_sum(const float* row, int cols, int lane, bool quads) {
    float even = 0.f, odd = 0.f;
    if (quads) {
        const float4* wide = reinterpret_cast<const float4*>(row);
#pragma unroll 4
        for (int i = lane; i < cols / 4; i += 32) {
            const float4 v = wide[i];
            even = fmaf(v.x, v.x, fmaf(v.z, v.z, even));
            odd = fmaf(v.y, v.y, fmaf(v.w, v.w, odd));
        }
    } else {
        for (int i = lane; i < cols; i += 32) even = fmaf(row[i], row[i], even);
    }
    float sum = even + odd;
    for (int d = 16; d > 0; d /= 2) sum += __shfl_xor_sync(0xffffffff, sum, d);
    return sum;
}

// A warp scales one slice of one row. Nobody waits: a warp that finds no notice works the factor out itself.
__global__ void __launch_bounds__(32 * CREW)
scale_slices(const float* __restrict__ x, const float* __restrict__ weight, float* __restrict__ y,
             volatile Notice* notices, unsigned round, int rows, int cols, float eps, bool quads) {
    const int lane = threadIdx.x & 31, r = blockIdx.x * CREW + threadIdx.x / 32;
    if (r >= rows) return;
    x += (size_t)r * cols;
    y += (size_t)r * cols;

    Notice seen = lane == 0 ? notices[r] : 0;
    seen = __shfl_sync(0xffffffff, seen, 0);
    float factor = __uint_as_float((unsigned)seen);
    if ((unsigned)(seen >> 32) != round) {
        factor = rsqrtf(square_sum(x, cols, lane, quads) / cols + eps);
        if (lane == 0) notices[r] = (Notice)round << 32 | __float_as_uint(factor);
    }

    const int begin = blockIdx.y * SLICE, end = min(begin + SLICE, cols);
    if (quads) {
#pragma unroll 4
        for (int c = begin + 4 * lane; c < end; c += 128) {
            const float4 v = *reinterpret_cast<const float4*>(x + c);
            const float4 w = *reinterpret_cast<const float4*>(weight + c);
            *reinterpret_cast<float4*>(y + c) =
                make_float4(v.x * factor * w.x, v.y * factor * w.y, v.z * factor * w.z, v.w * factor * w.w);
        }
    } else {
        for (int c = begin + lane; c < end; c += 32) y[c] = x[c] * factor * weight[c];
    }
}

struct Board {
    Notice* notices = nullptr;
    unsigned round = 0;

    // Round 0 is what a wiped board shows, so it is never handed out.
    unsigned open(int rows, cudaStream_t stream) {
        if (++round == 0) {
            cudaMemsetAsync(notices, 0, rows * sizeof(Notice), stream);
            ++round;
        }
        return round;
    }
};

static Board& board_for(int64_t x, int rows, cudaStream_t stream) {
    static std::map<std::tuple<int64_t, int, cudaStream_t>, Board> boards;
    if (boards.size() > 256) {
        for (auto& entry : boards) cudaFree(entry.second.notices);
        boards.clear();
    }
    Board& board = boards[std::make_tuple(x, rows, stream)];
    if (!board.notices && cudaMalloc(&board.notices, rows * sizeof(Notice)) == cudaSuccess)
        cudaMemsetAsync(board.notices, 0, rows * sizeof(Notice), stream);
    return board;
}

int rms_norm(int64_t x, int64_t weight, int64_t y, int rows, int cols, double eps, int64_t handle) {
    const auto stream = reinterpret_cast<cudaStream_t>(handle);
    const auto quads = cols % 4 == 0 && (x | weight | y) % 16 == 0;
    const auto grid = dim3((rows + CREW - 1) / CREW, (cols + SLICE - 1) / SLICE);
    decltype(auto) board = board_for(x, rows, stream);
    if (!board.notices) return (int)cudaErrorMemoryAllocation;
    const auto round = board.open(rows, stream);
    scale_slices<<<grid, 32 * CREW, 0, stream>>>(
        (const float*)x, (const float*)weight, (float*)y, board.notices, round, rows, cols, (float)eps, quads);
    return (int)cudaGetLastError();
}
"""

HEADER = """#include <pybind11/pybind11.h>
int rms_norm(int64_t x, int64_t weight, int64_t y, int rows, int cols, double eps, int64_t handle);
"""

lib = load_inline(
    "rms_noticeboard",
    cpp_sources=HEADER,
    cuda_sources=SOURCE,
    functions=["rms_norm"],
    no_implicit_headers=True,
    with_pytorch_error_handling=False,
)


def run(x, weight, eps, out):
    rows, cols = x.shape
    assert weight.shape == (cols,) and out.shape == x.shape
    error = lib.rms_norm(
        x.data_ptr(),
        weight.data_ptr(),
        out.data_ptr(),
        rows,
        cols,
        float(eps),
        torch.cuda.current_stream().cuda_stream,
    )
    if error:
        raise RuntimeError(f"rms_norm: CUDA error {error}")
    return out
