import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

# Both GEMM operands live in global memory as ready-swizzled [rows x 64] tiles,
# so a pipeline stage is two linear bulk copies and needs no tensor map.

CUDA = r"""
#include <torch/types.h>
#include <c10/cuda/CUDAStream.h>
#include <c10/cuda/CUDAException.h>
#include <cuda_bf16.h>
#include <algorithm>

using bf16 = __nv_bfloat16;

constexpr int BM = 128;
constexpr int BN = 256;
constexpr int BK = 64;
constexpr int STAGES = 4;
constexpr int A_BYTES = BM * BK * 2;
constexpr int B_BYTES = BN * BK * 2;
constexpr int STAGE_BYTES = A_BYTES + B_BYTES;
constexpr int GEMM_SMEM = STAGES * STAGE_BYTES + 1024 + 16 * STAGES;

__device__ __forceinline__ uint32_t pack2(float a, float b) {
    __nv_bfloat162 v = __floats2bfloat162_rn(a, b);
    return *reinterpret_cast<uint32_t*>(&v);
}

__device__ __forceinline__ float low(uint32_t v) {
    return __uint_as_float(v << 16);
}

__device__ __forceinline__ float high(uint32_t v) {
    return __uint_as_float(v & 0xffff0000u);
}

__device__ __forceinline__ float rounded(float v) {
    return __bfloat162float(__float2bfloat16(v));
}

__device__ __forceinline__ float swiglu(float g, float u) {
    return __fdividef(g, 1.f + __expf(-g)) * u;
}

__device__ __forceinline__ float warp_sum(float v) {
#pragma unroll
    for (int d = 16; d > 0; d >>= 1) {
        v += __shfl_xor_sync(0xffffffffu, v, d);
    }
    return v;
}

// Element offset of the 8-wide chunk at (row, col) in a tiled matrix.
template <int ROWS>
__device__ __forceinline__ size_t tiled(int row, int col, int width) {
    size_t tile = (size_t)(row / ROWS) * (width / BK) + col / BK;
    int chunk = ((col >> 3) ^ row) & 7;
    return (tile * ROWS + row % ROWS) * BK + chunk * 8;
}

__device__ __forceinline__ void bar_init(uint32_t bar, int count) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(bar), "r"(count) : "memory");
}

__device__ __forceinline__ void bar_arrive(uint32_t bar) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(bar) : "memory");
}

__device__ __forceinline__ void bar_expect(uint32_t bar, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :: "r"(bar), "r"(bytes) : "memory");
}

__device__ __forceinline__ void bar_wait(uint32_t bar, int parity) {
    uint32_t done;
    do {
        asm volatile("{\n"
                     ".reg .pred p;\n"
                     "mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;\n"
                     "selp.u32 %0, 1, 0, p;\n"
                     "}\n"
                     : "=r"(done) : "r"(bar), "r"(parity) : "memory");
    } while (!done);
}

__device__ __forceinline__ void bulk_load(uint32_t dst, const void* src, int bytes, uint32_t bar) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 :: "r"(dst), "l"(src), "r"(bytes), "r"(bar) : "memory");
}

__device__ __forceinline__ uint64_t descriptor(uint32_t addr) {
    return (uint64_t)((addr & 0x3ffff) >> 4) | (1ull << 16) | (64ull << 32) | (1ull << 62);
}

__device__ __forceinline__ void wgmma(float (&d)[128], uint64_t a, uint64_t b, int keep) {
    asm volatile("{\n"
                 ".reg .pred p;\n"
                 "setp.ne.b32 p, %130, 0;\n"
                 "wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 "
                 "{@SLOTS@}, %128, %129, p, 1, 1, 0, 0;\n"
                 "}\n"
                 : @OPERANDS@
                 : "l"(a), "l"(b), "r"(keep));
}

// Weight rows are permuted so that a thread's accumulators are 8 adjacent features.
__global__ void repack_kernel(const bf16* first, const bf16* second, bf16* dst, int K) {
    int row = blockIdx.x;
    int j = row >> 3;
    int t = (row >> 1) & 3;
    int e = row & 1;
    const bf16* src = first;
    if (second != nullptr) {
        src = (j & 1) ? second : first;
        j >>= 1;
    }
    int feature = 32 * (j >> 2) + 8 * t + 2 * (j & 3) + e;
    for (int k = threadIdx.x * 8; k < K; k += blockDim.x * 8) {
        uint4 v = *reinterpret_cast<const uint4*>(src + (size_t)feature * K + k);
        *reinterpret_cast<uint4*>(dst + tiled<BN>(row, k, K)) = v;
    }
}

__global__ void __launch_bounds__(256)
norm_kernel(const bf16* __restrict__ x, const bf16* __restrict__ w, bf16* __restrict__ h,
            int M, int H, float eps, bool as_tiles) {
    int row = blockIdx.x * 8 + (threadIdx.x >> 5);
    int lane = threadIdx.x & 31;
    if (row >= M) {
        return;
    }
    const bf16* src = x + (size_t)row * H;
    float sum = 0.f;
#pragma unroll 4
    for (int k = lane * 8; k < H; k += 256) {
        uint4 v = *reinterpret_cast<const uint4*>(src + k);
        uint32_t p[4] = {v.x, v.y, v.z, v.w};
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            sum += low(p[i]) * low(p[i]) + high(p[i]) * high(p[i]);
        }
    }
    float inv = rsqrtf(warp_sum(sum) / H + eps);
#pragma unroll 4
    for (int k = lane * 8; k < H; k += 256) {
        uint4 v = *reinterpret_cast<const uint4*>(src + k);
        uint4 s = *reinterpret_cast<const uint4*>(w + k);
        uint32_t p[4] = {v.x, v.y, v.z, v.w};
        uint32_t q[4] = {s.x, s.y, s.z, s.w};
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            uint32_t n = pack2(low(p[i]) * inv, high(p[i]) * inv);
            p[i] = pack2(low(n) * low(q[i]), high(n) * high(q[i]));
        }
        size_t at = as_tiles ? tiled<BM>(row, k, H) : (size_t)row * H + k;
        *reinterpret_cast<uint4*>(h + at) = make_uint4(p[0], p[1], p[2], p[3]);
    }
}

// Persistent GEMM: one producer warpgroup, two consumers of 64 x 256 each.
template <bool GATED>
__global__ void __launch_bounds__(384, 1)
gemm_kernel(const bf16* __restrict__ A, const bf16* __restrict__ B, const bf16* __restrict__ residual,
            bf16* __restrict__ out, int M, int width, int k_tiles, int m_tiles, int n_tiles) {
    extern __shared__ uint8_t raw[];
    const uint32_t base = ((uint32_t)__cvta_generic_to_shared(raw) + 1023) & ~1023u;
    const uint32_t full = base + STAGES * STAGE_BYTES;
    const uint32_t empty = full + 8 * STAGES;
    const int group = threadIdx.x >> 7;
    const int total = m_tiles * n_tiles;

    if (threadIdx.x == 0) {
        for (int s = 0; s < STAGES; ++s) {
            bar_init(full + 8 * s, 1);
            bar_init(empty + 8 * s, 8);
        }
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }
    __syncthreads();
    asm volatile("griddepcontrol.wait;" ::: "memory");

    if (group == 0) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        if (threadIdx.x == 0) {
            uint32_t it = 0;
            for (int tile = blockIdx.x; tile < total; tile += gridDim.x) {
                const bf16* a = A + (size_t)(tile / n_tiles) * k_tiles * BM * BK;
                const bf16* b = B + (size_t)(tile % n_tiles) * k_tiles * BN * BK;
                for (int k = 0; k < k_tiles; ++k, ++it) {
                    uint32_t s = it % STAGES;
                    uint32_t dst = base + s * STAGE_BYTES;
                    bar_wait(empty + 8 * s, ((it / STAGES) & 1) ^ 1);
                    bar_expect(full + 8 * s, STAGE_BYTES);
                    bulk_load(dst, a + k * BM * BK, A_BYTES, full + 8 * s);
                    bulk_load(dst + A_BYTES, b + k * BN * BK, B_BYTES, full + 8 * s);
                }
            }
        }
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        const int lane = threadIdx.x & 31;
        const int warp = (threadIdx.x >> 5) - 4;
        float acc[128];
#pragma unroll
        for (int i = 0; i < 128; ++i) {
            acc[i] = 0.f;
        }
        uint32_t it = 0;
        for (int tile = blockIdx.x; tile < total; tile += gridDim.x) {
            for (int k = 0; k < k_tiles; ++k, ++it) {
                uint32_t s = it % STAGES;
                uint64_t da = descriptor(base + s * STAGE_BYTES + (group - 1) * (A_BYTES / 2));
                uint64_t db = descriptor(base + s * STAGE_BYTES + A_BYTES);
                bar_wait(full + 8 * s, (it / STAGES) & 1);
                asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
                for (int kk = 0; kk < 4; ++kk) {
                    wgmma(acc, da + 2 * kk, db + 2 * kk, k | kk);
                }
                asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
                asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
                if (k > 0 && lane == 0) {
                    bar_arrive(empty + 8 * ((it - 1) % STAGES));
                }
            }
            asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
            for (int i = 0; i < 128; ++i) {
                asm volatile("" : "+f"(acc[i]) :: "memory");
            }
            if (lane == 0) {
                bar_arrive(empty + 8 * ((it - 1) % STAGES));
            }

            const int col0 = (tile % n_tiles) * (GATED ? BN / 2 : BN) + (lane & 3) * 8;
#pragma unroll
            for (int r = 0; r < 2; ++r) {
                const int row = (tile / n_tiles) * BM + warp * 16 + r * 8 + (lane >> 2);
                if constexpr (GATED) {
#pragma unroll
                    for (int c = 0; c < 4; ++c) {
                        uint32_t p[4];
#pragma unroll
                        for (int i = 0; i < 4; ++i) {
                            int at = c * 32 + i * 8 + r * 2;
                            p[i] = pack2(swiglu(acc[at], acc[at + 4]), swiglu(acc[at + 1], acc[at + 5]));
                        }
                        bf16* dst = out + tiled<BM>(row, col0 + c * 32, width);
                        *reinterpret_cast<uint4*>(dst) = make_uint4(p[0], p[1], p[2], p[3]);
                    }
                } else if (row < M) {
#pragma unroll
                    for (int c = 0; c < 8; ++c) {
                        size_t offset = (size_t)row * width + col0 + c * 32;
                        uint4 v = __ldg(reinterpret_cast<const uint4*>(residual + offset));
                        uint32_t p[4] = {v.x, v.y, v.z, v.w};
#pragma unroll
                        for (int i = 0; i < 4; ++i) {
                            int at = c * 16 + i * 4 + r * 2;
                            p[i] = pack2(low(p[i]) + acc[at], high(p[i]) + acc[at + 1]);
                        }
                        *reinterpret_cast<uint4*>(out + offset) = make_uint4(p[0], p[1], p[2], p[3]);
                    }
                }
            }
        }
    }
}

__device__ __forceinline__ void mma(float (&d)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3,
                                    uint32_t b0, uint32_t b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                 "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
                 : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

// Few rows: a block makes 16 x 8 outputs from row-major operands, and its warps split K.
// `other` is the up weight when GATED, and the residual otherwise.
template <bool GATED>
__global__ void __launch_bounds__(128)
skinny_kernel(const bf16* __restrict__ A, const bf16* __restrict__ W, const bf16* __restrict__ other,
              bf16* __restrict__ out, int M, int N, int K) {
    __shared__ float part[2][4][16][8];
    const int warp = threadIdx.x >> 5;
    const int g = (threadIdx.x & 31) >> 2;
    const int t = threadIdx.x & 3;
    const int m0 = blockIdx.y * 16;
    const int n0 = blockIdx.x * 8;
    const bf16* top = A + (size_t)min(m0 + g, M - 1) * K + t * 8;
    const bf16* bottom = A + (size_t)min(m0 + g + 8, M - 1) * K + t * 8;
    const size_t w_at = (size_t)(n0 + g) * K + t * 8;
    float c[4] = {};
    float u[4] = {};
#pragma unroll 4
    for (int k = warp * 32; k < K; k += 128) {
        uint4 a = *reinterpret_cast<const uint4*>(top + k);
        uint4 b = *reinterpret_cast<const uint4*>(bottom + k);
        uint4 w = *reinterpret_cast<const uint4*>(W + w_at + k);
        mma(c, a.x, b.x, a.y, b.y, w.x, w.y);
        mma(c, a.z, b.z, a.w, b.w, w.z, w.w);
        if constexpr (GATED) {
            w = *reinterpret_cast<const uint4*>(other + w_at + k);
            mma(u, a.x, b.x, a.y, b.y, w.x, w.y);
            mma(u, a.z, b.z, a.w, b.w, w.z, w.w);
        }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        part[0][warp][g + 8 * (i >> 1)][2 * t + (i & 1)] = c[i];
        part[1][warp][g + 8 * (i >> 1)][2 * t + (i & 1)] = u[i];
    }
    __syncthreads();
    const int r = threadIdx.x >> 3;
    const int n = threadIdx.x & 7;
    if (m0 + r >= M) {
        return;
    }
    float first = 0.f;
    float second = 0.f;
#pragma unroll
    for (int w = 0; w < 4; ++w) {
        first += part[0][w][r][n];
        second += part[1][w][r][n];
    }
    size_t at = (size_t)(m0 + r) * N + n0 + n;
    if constexpr (GATED) {
        out[at] = __float2bfloat16(swiglu(rounded(first), rounded(second)));
    } else {
        out[at] = __float2bfloat16(rounded(first) + __bfloat162float(other[at]));
    }
}

static bf16* ptr(const at::Tensor& t) {
    return reinterpret_cast<bf16*>(t.data_ptr());
}

template <bool GATED>
static void launch_gemm(const bf16* A, const bf16* B, const bf16* residual, bf16* out,
                        int M, int width, int K, cudaStream_t stream) {
    static int sms = 0;
    if (sms == 0) {
        int device = 0;
        C10_CUDA_CHECK(cudaGetDevice(&device));
        C10_CUDA_CHECK(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, device));
        C10_CUDA_CHECK(cudaFuncSetAttribute(gemm_kernel<GATED>,
                                            cudaFuncAttributeMaxDynamicSharedMemorySize, GEMM_SMEM));
    }
    int m_tiles = (M + BM - 1) / BM;
    int n_tiles = width / (GATED ? BN / 2 : BN);
    cudaLaunchAttribute attr;
    attr.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attr.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t cfg = {};
    cfg.gridDim = dim3(std::min(sms, m_tiles * n_tiles));
    cfg.blockDim = dim3(384);
    cfg.dynamicSmemBytes = GEMM_SMEM;
    cfg.stream = stream;
    cfg.attrs = &attr;
    cfg.numAttrs = 1;
    C10_CUDA_CHECK(cudaLaunchKernelEx(&cfg, gemm_kernel<GATED>, A, B, residual, out,
                                      M, width, K / BK, m_tiles, n_tiles));
}

at::Tensor repack(at::Tensor gate, at::Tensor up, at::Tensor down) {
    int I = gate.size(0);
    int H = gate.size(1);
    cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
    auto packed = at::empty({3, (int64_t)I * H}, gate.options());
    repack_kernel<<<2 * I, 128, 0, stream>>>(ptr(gate), ptr(up), ptr(packed), H);
    repack_kernel<<<H, 128, 0, stream>>>(ptr(down), nullptr, ptr(packed) + (size_t)2 * I * H, I);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return packed;
}

at::Tensor mlp(at::Tensor x, at::Tensor norm, at::Tensor gate, at::Tensor up, at::Tensor down,
               at::Tensor packed, double eps) {
    int I = gate.size(0);
    int H = gate.size(1);
    int M = x.numel() / H;
    TORCH_CHECK(H % 32 == 0 && I % 32 == 0, "widths must be multiples of 32");
    cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
    bool big = M > 96 && packed.numel() > 0;
    int64_t rows = (M + BM - 1) / BM * BM;
    auto out = at::empty_like(x);
    auto work = at::empty({rows * (H + I)}, x.options());
    bf16* h = ptr(work);
    bf16* act = h + rows * H;

    norm_kernel<<<(M + 7) / 8, 256, 0, stream>>>(ptr(x), ptr(norm), h, M, H, (float)eps, big);
    if (big) {
        launch_gemm<true>(h, ptr(packed), nullptr, act, M, I, H, stream);
        launch_gemm<false>(act, ptr(packed) + (size_t)2 * I * H, ptr(x), ptr(out), M, H, I, stream);
    } else {
        int slabs = (M + 15) / 16;
        skinny_kernel<true><<<dim3(I / 8, slabs), 128, 0, stream>>>(h, ptr(gate), ptr(up), act, M, I, H);
        skinny_kernel<false><<<dim3(H / 8, slabs), 128, 0, stream>>>(act, ptr(down), ptr(x), ptr(out), M, H, I);
    }
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}
"""
CUDA = CUDA.replace("@SLOTS@", ",".join(f"%{i}" for i in range(128)))
CUDA = CUDA.replace("@OPERANDS@", ", ".join(f'"+f"(d[{i}])' for i in range(128)))

CPP = """
at::Tensor repack(at::Tensor gate, at::Tensor up, at::Tensor down);
at::Tensor mlp(at::Tensor x, at::Tensor norm, at::Tensor gate, at::Tensor up, at::Tensor down,
               at::Tensor packed, double eps);
"""

ext = load_inline(
    name="mlp_tiled_bulk_wgmma",
    cpp_sources=CPP,
    cuda_sources=CUDA,
    functions=["repack", "mlp"],
    extra_cuda_cflags=["-O3", "-gencode=arch=compute_90a,code=sm_90a"],
)


class ModelNew(nn.Module):
    def __init__(self, hidden, intermediate, eps):
        super().__init__()
        self.norm_weight = nn.Parameter(torch.rand(hidden, dtype=torch.bfloat16) + 0.5)
        self.gate = nn.Linear(hidden, intermediate, bias=False, dtype=torch.bfloat16)
        self.up = nn.Linear(hidden, intermediate, bias=False, dtype=torch.bfloat16)
        self.down = nn.Linear(intermediate, hidden, bias=False, dtype=torch.bfloat16)
        self.eps = eps
        self._tileable = hidden % 256 == 0 and intermediate % 128 == 0
        self._packed = None

    def forward(self, x):
        weights = (self.gate.weight, self.up.weight, self.down.weight)
        if self._packed is None:
            self._packed = ext.repack(*weights) if self._tileable else x.new_empty(0)
        return ext.mlp(x.contiguous(), self.norm_weight, *weights, self._packed, self.eps)
