from torch.utils.cpp_extension import load_inline

SRC = r"""
#include <torch/types.h>
#include <c10/cuda/CUDAStream.h>
#include <c10/cuda/CUDAException.h>
#include <cuda_fp16.h>

using u32 = unsigned int;

struct Problem {
    const __half* x;
    const uint4* w;    // one uint4 is 32 weights; a quad of lanes covers a group
    const __half* s;
    __half* y;
    int m;
    int n;
    int k;
};

__device__ __forceinline__ __half2 as_h2(u32 v) {
    return *reinterpret_cast<__half2*>(&v);
}

__device__ __forceinline__ u32 as_u32(__half2 v) {
    return *reinterpret_cast<u32*>(&v);
}

__device__ __forceinline__ u32 splice(u32 word, u32 mask) {
    u32 r;
    asm("lop3.b32 %0, %1, %2, 0x64006400, 0xea;" : "=r"(r) : "r"(word), "r"(mask));
    return r;
}

// out[i] = scaled weights (i, i + 4), rounded to fp16
__device__ __forceinline__ void dequant(u32 word, __half2 scale, u32 (&out)[4]) {
    const __half2 k1032 = as_h2(0x64086408u);
    const __half2 sixteenth = as_h2(0x2c002c00u);
    const __half2 minus72 = as_h2(0xd480d480u);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
        __half2 even = __hsub2(as_h2(splice(word, 0x000f000fu)), k1032);
        __half2 odd = __hfma2(as_h2(splice(word, 0x00f000f0u)), sixteenth, minus72);
        out[2 * i] = as_u32(__hmul2(even, scale));
        out[2 * i + 1] = as_u32(__hmul2(odd, scale));
        word >>= 8;
    }
}

// 8 activations in the same (i, i + 4) order
__device__ __forceinline__ uint4 load_x(const __half* p) {
    uint4 v = __ldg(reinterpret_cast<const uint4*>(p));
    uint4 r;
    r.x = __byte_perm(v.x, v.z, 0x5410);
    r.y = __byte_perm(v.x, v.z, 0x7632);
    r.z = __byte_perm(v.y, v.w, 0x5410);
    r.w = __byte_perm(v.y, v.w, 0x7632);
    return r;
}

__device__ __forceinline__ void hmma(float (&c)[4], u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

// 16 rows times one group of 128
__device__ __forceinline__ void group_mma(float (&c)[4], uint4 top, uint4 bot, __half s_top, __half s_bot,
                                          const uint4 (&x)[4]) {
    const u32 tw[4] = {top.x, top.y, top.z, top.w};
    const u32 bw[4] = {bot.x, bot.y, bot.z, bot.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        u32 a[4];
        u32 b[4];
        dequant(tw[i], __half2half2(s_top), a);
        dequant(bw[i], __half2half2(s_bot), b);
        hmma(c, a[0], b[0], a[1], b[1], x[i].x, x[i].y);
        hmma(c, a[2], b[2], a[3], b[3], x[i].z, x[i].w);
    }
}

// ---- wide path: 64 rows a block, 16 warps across K, a cp.async ring for each lane ----

constexpr int RING = 3;
constexpr int RING_BYTES = RING * 8 * 512 * 16;

__global__ void __launch_bounds__(512, 1) gemv_wide(Problem p) {
    extern __shared__ uint4 ring[];    // [stage][8 row octets][thread]
    const int tid = threadIdx.x;
    const int warp = tid >> 5;
    const int g = (tid & 31) >> 2;
    const int t = tid & 3;
    const int groups = p.k / 128;
    const int steps = groups / 16;
    const int row0 = blockIdx.x * 64;
    const size_t pitch = p.k / 32;
    const uint4* w = p.w + (row0 + g) * pitch + warp * 4 + t;
    const __half* s = p.s + (size_t)(row0 + g) * groups + warp;
    const __half* x = p.x + (size_t)min(g, p.m - 1) * p.k + warp * 128 + t * 32;

    auto request = [&](int step) {
        if (step < steps) {
#pragma unroll
            for (int r = 0; r < 8; ++r) {
                u32 dst = (u32)__cvta_generic_to_shared(ring + ((step % RING) * 8 + r) * 512 + tid);
                const uint4* src = w + r * 8 * pitch + step * 64;
                asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;"
                             :: "r"(dst), "l"(src) : "memory");
            }
        }
        asm volatile("cp.async.commit_group;" ::: "memory");
    };

    uint4 x_next[4];
    __half s_next[8];
    auto operands = [&](int step) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            x_next[i] = load_x(x + step * 2048 + i * 8);
        }
#pragma unroll
        for (int r = 0; r < 8; ++r) {
            s_next[r] = __ldg(s + r * 8 * groups + step * 16);
        }
    };

    request(0);
    operands(0);
#pragma unroll
    for (int i = 1; i < RING; ++i) {
        request(i);
    }

    float acc[4][4] = {};
    for (int step = 0; step < steps; ++step) {
        uint4 x_now[4];
        __half s_now[8];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            x_now[i] = x_next[i];
            s_now[2 * i] = s_next[2 * i];
            s_now[2 * i + 1] = s_next[2 * i + 1];
        }
        if (step + 1 < steps) {
            operands(step + 1);
        }
        asm volatile("cp.async.wait_group %0;" :: "n"(RING - 1) : "memory");
        const uint4* mine = ring + (step % RING) * 8 * 512 + tid;
#pragma unroll
        for (int r = 0; r < 4; ++r) {
            group_mma(acc[r], mine[2 * r * 512], mine[(2 * r + 1) * 512], s_now[2 * r], s_now[2 * r + 1], x_now);
        }
        request(step + RING);
    }

    // the ring is drained; reuse it as [warp][token][row]
    __syncthreads();
    float* sums = reinterpret_cast<float*>(ring);
#pragma unroll
    for (int r = 0; r < 4; ++r) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            int token = 2 * t + (i & 1);
            sums[(warp * 8 + token) * 68 + r * 16 + (i >> 1) * 8 + g] = acc[r][i];
        }
    }
    __syncthreads();
    const int token = tid >> 6;
    const int row = tid & 63;
    if (token < p.m) {
        float total = 0.f;
#pragma unroll
        for (int i = 0; i < 16; ++i) {
            total += sums[(i * 8 + token) * 68 + row];
        }
        p.y[(size_t)token * p.n + row0 + row] = __float2half(total);
    }
}

// ---- general path: 16 rows x 8 tokens a block, ragged edges clamped ----

__global__ void __launch_bounds__(128) gemv_ragged(Problem p) {
    __shared__ float sums[4][8][16];
    const int warp = threadIdx.x >> 5;
    const int g = (threadIdx.x & 31) >> 2;
    const int t = threadIdx.x & 3;
    const int groups = p.k / 128;
    const int row0 = blockIdx.x * 16;
    const int token0 = blockIdx.y * 8;
    const size_t top = (size_t)min(row0 + g, p.n - 1) * groups;
    const size_t bot = (size_t)min(row0 + g + 8, p.n - 1) * groups;
    const __half* x = p.x + (size_t)min(token0 + g, p.m - 1) * p.k + t * 32;
    float acc[4] = {};
#pragma unroll 2
    for (int j = warp; j < groups; j += 4) {
        uint4 a = __ldg(p.w + (top + j) * 4 + t);
        uint4 b = __ldg(p.w + (bot + j) * 4 + t);
        uint4 xs[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            xs[i] = load_x(x + j * 128 + i * 8);
        }
        group_mma(acc, a, b, p.s[top + j], p.s[bot + j], xs);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        sums[warp][2 * t + (i & 1)][g + (i >> 1) * 8] = acc[i];
    }
    __syncthreads();
    const int token = threadIdx.x >> 4;
    const int row = threadIdx.x & 15;
    if (token0 + token < p.m && row0 + row < p.n) {
        float total = 0.f;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            total += sums[i][token][row];
        }
        p.y[(size_t)(token0 + token) * p.n + row0 + row] = __float2half(total);
    }
}

// ---- one token and few rows: a warp for each row ----

__global__ void __launch_bounds__(128) gemv_single(Problem p) {
    const int row = blockIdx.x * 4 + (threadIdx.x >> 5);
    const int lane = threadIdx.x & 31;
    if (row >= p.n) {
        return;
    }
    const int words = p.k / 8;
    const u32* w = reinterpret_cast<const u32*>(p.w) + (size_t)row * words;
    const __half* s = p.s + (size_t)row * (p.k / 128);
    float total = 0.f;
    for (int j = lane; j < words; j += 32) {
        u32 a[4];
        dequant(w[j], __half2half2(s[j >> 4]), a);
        uint4 v = load_x(p.x + j * 8);
        const u32 b[4] = {v.x, v.y, v.z, v.w};
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            float2 fa = __half22float2(as_h2(a[i]));
            float2 fb = __half22float2(as_h2(b[i]));
            total += fa.x * fb.x + fa.y * fb.y;
        }
    }
#pragma unroll
    for (int d = 16; d > 0; d >>= 1) {
        total += __shfl_down_sync(0xffffffffu, total, d);
    }
    if (lane == 0) {
        p.y[row] = __float2half(total);
    }
}

at::Tensor w4a16(at::Tensor x, at::Tensor packed, at::Tensor scales) {
    x = x.contiguous();
    packed = packed.contiguous();
    scales = scales.contiguous();
    Problem p;
    p.m = x.size(0);
    p.k = x.size(1);
    p.n = packed.size(0);
    TORCH_CHECK(p.k % 128 == 0, "k must be a whole number of groups");
    at::Tensor y = at::empty({p.m, p.n}, x.options());
    p.x = (const __half*)x.data_ptr();
    p.w = (const uint4*)packed.data_ptr();
    p.s = (const __half*)scales.data_ptr();
    p.y = (__half*)y.data_ptr();
    cudaStream_t stream = c10::cuda::getCurrentCUDAStream();

    if (p.m <= 8 && p.n >= 2048 && p.n % 64 == 0 && p.k % 2048 == 0) {
        static const cudaError_t opted_in =
            cudaFuncSetAttribute(gemv_wide, cudaFuncAttributeMaxDynamicSharedMemorySize, RING_BYTES);
        C10_CUDA_CHECK(opted_in);
        gemv_wide<<<p.n / 64, 512, RING_BYTES, stream>>>(p);
    } else if (p.m == 1 && p.n < 2048) {
        gemv_single<<<(p.n + 3) / 4, 128, 0, stream>>>(p);
    } else {
        gemv_ragged<<<dim3((p.n + 15) / 16, (p.m + 7) / 8), 128, 0, stream>>>(p);
    }
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return y;
}
"""

lib = load_inline(
    name="w4a16_register_x",
    cpp_sources="at::Tensor w4a16(at::Tensor x, at::Tensor packed, at::Tensor scales);",
    cuda_sources=SRC,
    functions=["w4a16"],
    extra_cuda_cflags=["-O3"],
)


def custom_kernel(data):
    x, packed, scales = data
    return lib.w4a16(x, packed, scales)
