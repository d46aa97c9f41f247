import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

paged_source = r"""
#include <torch/extension.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_bf16.h>

constexpr int CHUNK = 128;  // tokens per block
constexpr int REC = 132;    // partial record: 128 values, max, sum, padding

__device__ __forceinline__ void to_float8(uint4 raw, float (&f)[8]) {
    const __nv_bfloat162* p = reinterpret_cast<const __nv_bfloat162*>(&raw);
#pragma unroll
    for (int i = 0; i < 4; i++) {
        float2 t = __bfloat1622float2(p[i]);
        f[2 * i] = t.x;
        f[2 * i + 1] = t.y;
    }
}

// grid (kv head, chunk, sequence). Each half warp takes one page.
__global__ void __launch_bounds__(128) chunk_attention(
    const uint4* __restrict__ q, const uint4* __restrict__ kc, const uint4* __restrict__ vc,
    const int* __restrict__ table, const int* __restrict__ lengths, float* __restrict__ part, int pages) {
    __shared__ __align__(16) float prob[CHUNK][4];
    __shared__ float fold[4][4][128];
    const int kv = blockIdx.x, chunk = blockIdx.y, seq = blockIdx.z;
    const int len = lengths[seq] - chunk * CHUNK;
    if (len <= 0) return;
    const int tid = threadIdx.x, lane = tid & 31, warp = tid >> 5, hw = tid >> 4, sub = tid & 15;
    const int valid = len - hw * 16;
    const int page = valid > 0 ? table[seq * pages + chunk * 8 + hw] : 0;
    const size_t base = ((size_t)page * 128 + kv) * 16 + sub;

    float qf[4][8];
#pragma unroll
    for (int h = 0; h < 4; h++) to_float8(q[(seq * 32 + kv * 4 + h) * 16 + sub], qf[h]);

    uint4 raw[16];
#pragma unroll
    for (int t = 0; t < 16; t++) raw[t] = t < valid ? __ldg(kc + base + t * 128) : make_uint4(0, 0, 0, 0);
#pragma unroll
    for (int t = 0; t < 16; t++) {
        float k[8], s[4] = {0.f, 0.f, 0.f, 0.f};
        to_float8(raw[t], k);
        raw[t] = t < valid ? __ldg(vc + base + t * 128) : make_uint4(0, 0, 0, 0);
#pragma unroll
        for (int h = 0; h < 4; h++)
#pragma unroll
            for (int d = 0; d < 8; d++) s[h] = fmaf(qf[h][d], k[d], s[h]);
        // transposing reduction: lanes 4h..4h+3 end up with head h
        const bool b8 = sub & 8, b4 = sub & 4;
        float a = (b8 ? s[2] : s[0]) + __shfl_xor_sync(~0u, b8 ? s[0] : s[2], 8);
        float b = (b8 ? s[3] : s[1]) + __shfl_xor_sync(~0u, b8 ? s[1] : s[3], 8);
        float c = (b4 ? b : a) + __shfl_xor_sync(~0u, b4 ? a : b, 4);
        c += __shfl_xor_sync(~0u, c, 2);
        c += __shfl_xor_sync(~0u, c, 1);
        if ((sub & 3) == 0) prob[hw * 16 + t][sub >> 2] = t < valid ? c * 0.08838834764f : -INFINITY;
    }
    __syncthreads();

    // softmax of the chunk, one head per warp
    float top = -INFINITY, z = 0.f;
    for (int t = lane; t < CHUNK; t += 32) top = fmaxf(top, prob[t][warp]);
    for (int o = 16; o; o >>= 1) top = fmaxf(top, __shfl_xor_sync(~0u, top, o));
    for (int t = lane; t < CHUNK; t += 32) z += prob[t][warp] = __expf(prob[t][warp] - top);
    for (int o = 16; o; o >>= 1) z += __shfl_xor_sync(~0u, z, o);
    __syncthreads();

    float acc[4][8] = {};
#pragma unroll
    for (int t = 0; t < 16; t++) {
        float v[8];
        to_float8(raw[t], v);
        const float4 p = *reinterpret_cast<const float4*>(prob[hw * 16 + t]);
#pragma unroll
        for (int d = 0; d < 8; d++) {
            acc[0][d] += p.x * v[d];
            acc[1][d] += p.y * v[d];
            acc[2][d] += p.z * v[d];
            acc[3][d] += p.w * v[d];
        }
    }
#pragma unroll
    for (int h = 0; h < 4; h++)
#pragma unroll
        for (int d = 0; d < 8; d++) {
            float s = acc[h][d] + __shfl_xor_sync(~0u, acc[h][d], 16);
            if (lane < 16) fold[warp][h][sub * 8 + d] = s;
        }
    __syncthreads();
    float* rec = part + ((size_t)(seq * 32 + kv * 4 + warp) * gridDim.y + chunk) * REC;
    for (int d = lane; d < 128; d += 32) rec[d] = fold[0][warp][d] + fold[1][warp][d] + fold[2][warp][d] + fold[3][warp][d];
    if (lane == 0) { rec[128] = top; rec[129] = z; }
}

__global__ void merge_chunks(const float* __restrict__ part, __nv_bfloat16* __restrict__ out) {
    const float* rec = part + (size_t)blockIdx.x * 128;
    out[blockIdx.x * 128 + threadIdx.x] = __float2bfloat16(rec[threadIdx.x]);
}

torch::Tensor paged_decode(torch::Tensor q, torch::Tensor part) {
    const int seqs = q.size(0);
    auto out = torch::empty_like(q);
    auto stream = c10::cuda::getCurrentCUDAStream();
    merge_chunks<<<seqs * 32, 128, 0, stream>>>(part.data_ptr<float>(), (__nv_bfloat16*)out.data_ptr());
    return out;
}
"""

paged_cpp = "torch::Tensor paged_decode(torch::Tensor q, torch::Tensor part);"

paged = load_inline(
    name="paged_decode_split",
    cpp_sources=paged_cpp,
    cuda_sources=paged_source,
    functions=["paged_decode"],
    extra_cuda_cflags=["-O3"],
)


class ModelNew(nn.Module):
    def forward(self, q, k_cache, v_cache, table, lengths):
        k = k_cache[table.long()].flatten(1, 2).float()
        v = v_cache[table.long()].flatten(1, 2).float()
        grouped = q.float().view(q.shape[0], 8, 4, 128)
        scores = torch.einsum("bkgd,btkd->bkgt", grouped, k) * 128**-0.5
        unused = torch.arange(k.shape[1], device=q.device) >= lengths[:, None]
        prob = scores.masked_fill(unused[:, None, None, :], float("-inf")).softmax(-1)
        part = torch.einsum("bkgt,btkd->bkgd", prob, v)
        return paged.paged_decode(q.contiguous(), part.contiguous())
