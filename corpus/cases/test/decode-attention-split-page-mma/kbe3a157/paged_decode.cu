#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAException.h>
#include <cuda_bf16.h>

constexpr int HEADS = 32, KV_HEADS = 8, DIM = 128, PAGE = 16;
constexpr int SPLITS = 16;
constexpr int TOKEN_VECS = KV_HEADS * DIM / 8;  // uint4 per cached token

__device__ __forceinline__ void mma_bf16(float (&c)[4], unsigned a0, unsigned a2, unsigned b0, unsigned b1) {
    // Rows 8..15 of A are unused
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%5}, {%7,%8}, {%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a0), "r"(0u), "r"(a2), "r"(b0), "r"(b1));
}

// One warp per (sequence, split, cache head). Scores come from tensor cores, with K loaded from global
// memory straight into B fragments (q uses the same order of dimensions). P V stays in float32:
// a lane owns four dimensions of the four query heads.
__global__ void __launch_bounds__(128)
attend_split(const uint4* __restrict__ q, const uint4* __restrict__ k_cache, const uint2* __restrict__ v_cache,
             const int* __restrict__ table, const int* __restrict__ lengths,
             float4* __restrict__ part_out, float2* __restrict__ part_stat, int max_pages) {
    __shared__ __align__(16) float probs[4][PAGE + 1][4];  // last row: the rescale factors
    const int warp = threadIdx.x >> 5, lane = threadIdx.x & 31, g = lane >> 2, t = lane & 3;
    const int kv = blockIdx.x * 4 + warp, split = blockIdx.y, seq = blockIdx.z;
    const int length = lengths[seq];
    const int pages = (length + PAGE - 1) / PAGE;
    const float to_log2 = 0.08838834764831845f * 1.4426950408889634f;

    uint4 qf[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) qf[i] = q[(seq * HEADS + kv * 4 + (g & 3)) * 16 + i * 4 + t];

    float top = -1e30f, total = 0.f;
    float acc[4][4] = {};

    for (int p = split; p < pages; p += SPLITS) {
        const size_t first = (size_t)table[seq * max_pages + p] * PAGE;
        const int valid = length - p * PAGE;

        uint4 kf[2][4];
        uint2 vf[PAGE];
#pragma unroll
        for (int n = 0; n < 2; ++n)
#pragma unroll
            for (int i = 0; i < 4; ++i) kf[n][i] = __ldcs(k_cache + (first + n * 8 + g) * TOKEN_VECS + kv * 16 + i * 4 + t);
#pragma unroll
        for (int j = 0; j < PAGE; ++j)
            vf[j] = j < valid ? __ldcs(v_cache + (first + j) * 2 * TOKEN_VECS + kv * 32 + lane) : make_uint2(0, 0);

        float s[4];
#pragma unroll
        for (int n = 0; n < 2; ++n) {
            float c[4] = {};
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                mma_bf16(c, qf[i].x, qf[i].y, kf[n][i].x, kf[n][i].y);
                mma_bf16(c, qf[i].z, qf[i].w, kf[n][i].z, kf[n][i].w);
            }
            s[2 * n] = n * 8 + 2 * t < valid ? c[0] * to_log2 : -1e30f;
            s[2 * n + 1] = n * 8 + 2 * t + 1 < valid ? c[1] * to_log2 : -1e30f;
        }

        float high = fmaxf(top, fmaxf(fmaxf(s[0], s[1]), fmaxf(s[2], s[3])));
        high = fmaxf(high, __shfl_xor_sync(~0u, high, 1));
        high = fmaxf(high, __shfl_xor_sync(~0u, high, 2));
        const float fade = exp2f(top - high);
        top = high;
        total *= fade;

        __syncwarp();
#pragma unroll
        for (int e = 0; e < 4; ++e) {
            const float w = exp2f(s[e] - top);
            total += w;
            if (g < 4) probs[warp][(e >> 1) * 8 + 2 * t + (e & 1)][g] = w;
        }
        if (g < 4 && t == 0) probs[warp][PAGE][g] = fade;
        __syncwarp();

#pragma unroll
        for (int h = 0; h < 4; ++h)
#pragma unroll
            for (int d = 0; d < 4; ++d) acc[h][d] *= probs[warp][PAGE][h];
#pragma unroll
        for (int j = 0; j < PAGE; ++j) {
            const float4 w4 = *reinterpret_cast<const float4*>(probs[warp][j]);
            const float w[4] = {w4.x, w4.y, w4.z, w4.w};
            const float v[4] = {__uint_as_float(vf[j].x << 16), __uint_as_float(vf[j].x & 0xffff0000u),
                                __uint_as_float(vf[j].y << 16), __uint_as_float(vf[j].y & 0xffff0000u)};
#pragma unroll
            for (int h = 0; h < 4; ++h)
#pragma unroll
                for (int d = 0; d < 4; ++d) acc[h][d] = fmaf(w[h], v[d], acc[h][d]);
        }
    }

    total += __shfl_xor_sync(~0u, total, 1);
    total += __shfl_xor_sync(~0u, total, 2);
    const int head0 = seq * HEADS + kv * 4;
    if (g < 4 && t == 0) part_stat[(head0 + g) * SPLITS + split] = make_float2(top, total);
#pragma unroll
    for (int h = 0; h < 4; ++h)
        part_out[((size_t)(head0 + h) * SPLITS + split) * 32 + lane] = make_float4(acc[h][0], acc[h][1], acc[h][2], acc[h][3]);
}

// Empty splits hold (-1e30, 0) and zeros, so they need no special case.
__global__ void merge_splits(const float* __restrict__ part_out, const float2* __restrict__ part_stat,
                             __nv_bfloat16* __restrict__ out) {
    const float2* stat = part_stat + blockIdx.x * SPLITS;
    float top = -1e30f;
#pragma unroll
    for (int s = 0; s < SPLITS; ++s) top = fmaxf(top, stat[s].x);
    float num = 0.f, den = 0.f;
#pragma unroll
    for (int s = 0; s < SPLITS; ++s) {
        const float w = exp2f(stat[s].x - top);
        den += w * stat[s].y;
        num += w * part_out[((size_t)blockIdx.x * SPLITS + s) * DIM + threadIdx.x];
    }
    out[blockIdx.x * DIM + threadIdx.x] = __float2bfloat16(num / den);
}

torch::Tensor paged_decode(torch::Tensor q, torch::Tensor k_cache, torch::Tensor v_cache,
                           torch::Tensor table, torch::Tensor lengths) {
    TORCH_CHECK(q.size(1) == HEADS && q.size(2) == DIM, "q must be (sequences, 32, 128)");
    TORCH_CHECK(q.is_contiguous() && k_cache.is_contiguous() && v_cache.is_contiguous() && table.is_contiguous(),
                "inputs must be contiguous");
    const int seqs = q.size(0);
    const auto f32 = q.options().dtype(torch::kFloat32);
    auto part_out = torch::empty({seqs * HEADS, SPLITS, DIM}, f32);
    auto part_stat = torch::empty({seqs * HEADS, SPLITS, 2}, f32);
    auto out = torch::empty_like(q);

    const auto stream = at::cuda::getCurrentCUDAStream();
    attend_split<<<dim3(KV_HEADS / 4, SPLITS, seqs), 128, 0, stream>>>(
        (const uint4*)q.data_ptr(), (const uint4*)k_cache.data_ptr(), (const uint2*)v_cache.data_ptr(),
        table.data_ptr<int>(), lengths.data_ptr<int>(), (float4*)part_out.data_ptr(), (float2*)part_stat.data_ptr(),
        (int)table.size(1));
    merge_splits<<<seqs * HEADS, DIM, 0, stream>>>(
        part_out.data_ptr<float>(), (const float2*)part_stat.data_ptr(), (__nv_bfloat16*)out.data_ptr());
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}
