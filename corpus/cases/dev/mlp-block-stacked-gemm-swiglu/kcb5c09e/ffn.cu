#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAException.h>
#include <cuda_bf16.h>

namespace {

struct alignas(16) Pack {
    __nv_bfloat162 h[4];
};

constexpr int kHidden = 1024;
constexpr int kPacksPerRow = kHidden / 8;

// A warp normalizes a row. It also copies the row into the output, so that the down GEMM
// can run with beta = 1 and no separate residual add is needed.
__global__ void __launch_bounds__(128)
rms_norm_seed_kernel(const Pack* __restrict__ x, const Pack* __restrict__ weight, Pack* __restrict__ normed,
                     Pack* __restrict__ out, int rows, float eps) {
    const int row = blockIdx.x * 4 + threadIdx.x / 32;
    const int lane = threadIdx.x % 32;
    if (row >= rows) return;
    const size_t start = static_cast<size_t>(row) * kPacksPerRow + lane;

    Pack held[4];
    float squares = 0.f;
#pragma unroll
    for (int i = 0; i < 4; ++i) held[i] = x[start + 32 * i];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        out[start + 32 * i] = held[i];
#pragma unroll
        for (int j = 0; j < 4; ++j) {
            const float2 f = __bfloat1622float2(held[i].h[j]);
            squares = fmaf(f.x, f.x, fmaf(f.y, f.y, squares));
        }
    }
#pragma unroll
    for (int step = 16; step > 0; step /= 2) squares += __shfl_xor_sync(~0u, squares, step);
    const float inv_rms = rsqrtf(squares / kHidden + eps);

#pragma unroll
    for (int i = 0; i < 4; ++i) {
        Pack w = weight[lane + 32 * i];
#pragma unroll
        for (int j = 0; j < 4; ++j) {
            const float2 f = __bfloat1622float2(held[i].h[j]);
            w.h[j] = __hmul2(__floats2bfloat162_rn(f.x * inv_rms, f.y * inv_rms), w.h[j]);
        }
        normed[start + 32 * i] = w;
    }
}

// A row of `both` is [gate | up]. Rows are walked from the end, which the GEMM wrote last.
__global__ void swiglu_kernel(const Pack* __restrict__ both, Pack* __restrict__ act, int packs) {
    const size_t row = gridDim.x - 1 - blockIdx.x;
    for (int col = threadIdx.x; col < packs; col += blockDim.x) {
        const Pack gate = both[row * 2 * packs + col];
        Pack up = both[row * 2 * packs + packs + col];
#pragma unroll
        for (int j = 0; j < 4; ++j) {
            const float2 g = __bfloat1622float2(gate.h[j]);
            const __nv_bfloat162 s = __floats2bfloat162_rn(g.x / (1.f + __expf(-g.x)), g.y / (1.f + __expf(-g.y)));
            up.h[j] = __hmul2(s, up.h[j]);
        }
        act[row * packs + col] = up;
    }
}

Pack* packs_of(const torch::Tensor& t) { return static_cast<Pack*>(t.data_ptr()); }

}  // namespace

torch::Tensor ffn_forward(torch::Tensor x, torch::Tensor norm_weight, torch::Tensor stacked, torch::Tensor down, double eps) {
    TORCH_CHECK(x.is_cuda() && x.scalar_type() == torch::kBFloat16, "x must be CUDA bfloat16");
    TORCH_CHECK(x.size(-1) == kHidden, "hidden size must be 1024");
    const auto flat = x.contiguous().view({-1, kHidden});
    const int rows = flat.size(0);
    const int inter = down.size(1);
    cudaStream_t stream = at::cuda::getCurrentCUDAStream();

    auto normed = torch::empty_like(flat);
    auto out = torch::empty_like(flat);
    rms_norm_seed_kernel<<<(rows + 3) / 4, 128, 0, stream>>>(packs_of(flat), packs_of(norm_weight), packs_of(normed),
                                                             packs_of(out), rows, static_cast<float>(eps));

    auto both = at::matmul(normed, stacked.t());
    auto act = torch::empty({rows, inter}, flat.options());
    swiglu_kernel<<<rows, std::min(inter / 8, 512), 0, stream>>>(packs_of(both), packs_of(act), inter / 8);
    C10_CUDA_KERNEL_LAUNCH_CHECK();

    out.addmm_(act, down.t());
    return out.view(x.sizes());
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
    m.def("forward", &ffn_forward, "RMS norm + gated MLP + residual");
}
