import torch
from torch.utils.cpp_extension import load_inline

cuda_source = r"""
#include <torch/types.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_bf16.h>
#include <math.h>
#include <stdint.h>

/*
 * Fast path. The used pages of all sequences form one list, which is cut evenly over the SMs.
 * Warp w of a block owns KV head w and a private cp.async ring, so the main loop has no
 * block-wide barrier.
 *
 * Both products are transposed: S' = K Q' and O' = V' P'. The n = 8 side holds the four query
 * heads twice. Columns 0-3 of P' carry bf16(p), and columns 4-7 what the rounding lost.
 */

#define KV_HEADS 8
#define GROUP 4
#define Q_HEADS (KV_HEADS * GROUP)
#define DIM 128
#define PAGE 16
#define DEPTH 3
#define MAX_SEQS 1024
#define HEAD_PAGE_BYTES (PAGE * DIM * 2)
#define SLOT_BYTES (2 * HEAD_PAGE_BYTES)
#define STREAM_SMEM (KV_HEADS * DEPTH * SLOT_BYTES)

typedef __nv_bfloat16 bfloat;

struct DecodeArgs {
    const bfloat *q;
    const bfloat *k;
    const bfloat *v;
    const int *table;
    const int *lengths;
    bfloat *out;
    float *part_o;      /* [block + seq][Q_HEADS][DIM] */
    float2 *part_stat;  /* [block + seq][Q_HEADS], maximum (base 2) and sum */
    int2 *span;         /* [seq], first and last block */
    int seqs;
    int max_pages;
    float scale;        /* includes log2(e) */
};

static __device__ __forceinline__ void async_copy_or_zero(uint32_t dst, const void *src, bool valid)
{
    const int bytes = valid ? 16 : 0;
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
                 :
                 : "r"(dst), "l"(src), "r"(bytes)
                 : "memory");
}

static __device__ __forceinline__ uint4 load_matrices(uint32_t addr)
{
    uint4 m;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(addr)
                 : "memory");
    return m;
}

static __device__ __forceinline__ uint4 load_matrices_transposed(uint32_t addr)
{
    uint4 m;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(addr)
                 : "memory");
    return m;
}

static __device__ __forceinline__ uint32_t transpose_8x8(uint32_t v)
{
    uint32_t r;
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(r) : "r"(v));
    return r;
}

static __device__ __forceinline__ void tensor_fma(float4 &d, const uint4 &a, const uint2 &b)
{
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(d.x), "+f"(d.y), "+f"(d.z), "+f"(d.w)
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

/* rows are 256 bytes; the low three bits of the chunk are swizzled by the token */
static __device__ __forceinline__ uint32_t page_offset(int token, int chunk)
{
    return token * 256 + ((chunk ^ (token & 7)) << 4);
}

static __device__ __forceinline__ float column_max(float v)
{
    v = fmaxf(v, __shfl_xor_sync(0xffffffff, v, 4));
    v = fmaxf(v, __shfl_xor_sync(0xffffffff, v, 8));
    return fmaxf(v, __shfl_xor_sync(0xffffffff, v, 16));
}

static __device__ __forceinline__ float column_sum(float v)
{
    v += __shfl_xor_sync(0xffffffff, v, 4);
    v += __shfl_xor_sync(0xffffffff, v, 8);
    return v + __shfl_xor_sync(0xffffffff, v, 16);
}

static __device__ __forceinline__ uint32_t split_probabilities(float a, float b, bool remainder)
{
    __nv_bfloat162 r = __floats2bfloat162_rn(a, b);
    if (remainder)
        r = __floats2bfloat162_rn(a - __low2float(r), b - __high2float(r));
    return *reinterpret_cast<uint32_t *>(&r);
}

/* Softmax state of one KV head. A lane sees two query heads, a and b. */
struct Running {
    float4 o[DIM / 16];
    float max_a;
    float max_b;
    float sum_a;
    float sum_b;

    __device__ __forceinline__ void reset()
    {
#pragma unroll
        for (int i = 0; i < DIM / 16; i++)
            o[i] = make_float4(0.f, 0.f, 0.f, 0.f);
        max_a = -INFINITY;
        max_b = -INFINITY;
        sum_a = 0.f;
        sum_b = 0.f;
    }

    __device__ __forceinline__ void add_page(uint32_t slot, const uint2 (&q)[DIM / 16], int tokens, float scale, int lane)
    {
        float4 even = make_float4(0.f, 0.f, 0.f, 0.f);
        float4 odd = even;
#pragma unroll
        for (int i = 0; i < DIM / 16; i += 2) {
            const uint4 k0 = load_matrices(slot + page_offset(lane & 15, 2 * i + (lane >> 4)));
            const uint4 k1 = load_matrices(slot + page_offset(lane & 15, 2 * i + 2 + (lane >> 4)));
            tensor_fma(even, k0, q[i]);
            tensor_fma(odd, k1, q[i + 1]);
        }

        const bool upper = (lane >> 2) < tokens;
        const bool lower = (lane >> 2) + 8 < tokens;
        const float a0 = upper ? (even.x + odd.x) * scale : -INFINITY;
        const float b0 = upper ? (even.y + odd.y) * scale : -INFINITY;
        const float a1 = lower ? (even.z + odd.z) * scale : -INFINITY;
        const float b1 = lower ? (even.w + odd.w) * scale : -INFINITY;

        const float top_a = fmaxf(max_a, column_max(fmaxf(a0, a1)));
        const float top_b = fmaxf(max_b, column_max(fmaxf(b0, b1)));
        const float keep_a = exp2f(max_a - top_a);
        const float keep_b = exp2f(max_b - top_b);
        const float pa0 = exp2f(a0 - top_a);
        const float pb0 = exp2f(b0 - top_b);
        const float pa1 = exp2f(a1 - top_a);
        const float pb1 = exp2f(b1 - top_b);
        max_a = top_a;
        max_b = top_b;
        sum_a = sum_a * keep_a + pa0 + pa1;
        sum_b = sum_b * keep_b + pb0 + pb1;

        uint2 p;
        p.x = transpose_8x8(split_probabilities(pa0, pb0, lane & 2));
        p.y = transpose_8x8(split_probabilities(pa1, pb1, lane & 2));

        const int token = (lane & 7) + ((lane >> 4) << 3);
#pragma unroll
        for (int i = 0; i < DIM / 16; i++) {
            const uint32_t at = slot + HEAD_PAGE_BYTES + page_offset(token, 2 * i + ((lane >> 3) & 1));
            const uint4 v = load_matrices_transposed(at);
            o[i].x *= keep_a;
            o[i].y *= keep_b;
            o[i].z *= keep_a;
            o[i].w *= keep_b;
            tensor_fma(o[i], v, p);
        }
    }

    __device__ __forceinline__ void flush(float *part_o, float2 *part_stat, int lane)
    {
        const int head = (lane & 1) * 2;
        const bool writer = (lane & 2) == 0;
        const float total_a = column_sum(sum_a);
        const float total_b = column_sum(sum_b);
        if (lane < 2) {
            part_stat[head] = make_float2(max_a, total_a);
            part_stat[head + 1] = make_float2(max_b, total_b);
        }

        float *dst = part_o + head * DIM + (lane >> 2);
#pragma unroll
        for (int i = 0; i < DIM / 16; i++) {
            float4 r = o[i];
            r.x += __shfl_xor_sync(0xffffffff, r.x, 2);
            r.y += __shfl_xor_sync(0xffffffff, r.y, 2);
            r.z += __shfl_xor_sync(0xffffffff, r.z, 2);
            r.w += __shfl_xor_sync(0xffffffff, r.w, 2);
            if (writer) {
                dst[i * 16] = r.x;
                dst[i * 16 + DIM] = r.y;
                dst[i * 16 + 8] = r.z;
                dst[i * 16 + 8 + DIM] = r.w;
            }
        }
    }
};

__global__ void __launch_bounds__(32 * KV_HEADS, 1) stream_pages(const DecodeArgs args)
{
    extern __shared__ __align__(256) unsigned char rings[];
    __shared__ int first_page[MAX_SEQS + 1];
    __shared__ int length[MAX_SEQS];

    const int lane = threadIdx.x & 31;
    const int kv_head = threadIdx.x >> 5;

    if (kv_head == 0) {
        int carry = 0;
        for (int base = 0; base < args.seqs; base += 32) {
            const int s = base + lane;
            const int tokens = s < args.seqs ? min(args.lengths[s], args.max_pages * PAGE) : 0;
            int scan = (tokens + PAGE - 1) / PAGE;
#pragma unroll
            for (int d = 1; d < 32; d <<= 1) {
                const int left = __shfl_up_sync(0xffffffff, scan, d);
                if (lane >= d)
                    scan += left;
            }
            if (s < args.seqs) {
                length[s] = tokens;
                first_page[s + 1] = carry + scan;
            }
            carry += __shfl_sync(0xffffffff, scan, 31);
        }
        if (lane == 0)
            first_page[0] = 0;
    }
    __syncthreads();

    const int total = first_page[args.seqs];
    const int share = (total + gridDim.x - 1) / gridDim.x;
    const int begin = blockIdx.x * share;
    const int end = min(begin + share, total);
    if (begin >= end)
        return;

    int seq = 0;
    for (int step = MAX_SEQS / 2; step > 0; step >>= 1) {
        if (seq + step < args.seqs && first_page[seq + step] <= begin)
            seq += step;
    }

    const uint32_t ring = (uint32_t)__cvta_generic_to_shared(rings) + kv_head * DEPTH * SLOT_BYTES;

    /* Each lane looks up one of the next 32 pages, which keeps the table off the critical path. */
    int lookup_seq = seq;
    int lookup_page = 0;
    int lookup_tokens = 0;

    auto prefetch = [&](int item) {
        if (item < end) {
            const int local = item - begin;
            if ((local & 31) == 0 && item + lane < end) {
                while (first_page[lookup_seq + 1] <= item + lane)
                    lookup_seq++;
                const int index = item + lane - first_page[lookup_seq];
                lookup_page = args.table[(size_t)lookup_seq * args.max_pages + index];
                lookup_tokens = length[lookup_seq] - index * PAGE;
            }
            const int page = __shfl_sync(0xffffffff, lookup_page, local & 31);
            const int tokens = __shfl_sync(0xffffffff, lookup_tokens, local & 31);
            const uint32_t slot = ring + (local % DEPTH) * SLOT_BYTES;
            const size_t origin = ((size_t)page * PAGE * KV_HEADS + kv_head) * DIM + (lane & 15) * 8;
#pragma unroll
            for (int i = 0; i < PAGE / 2; i++) {
                const int token = 2 * i + (lane >> 4);
                const uint32_t dst = slot + page_offset(token, lane & 15);
                const size_t src = origin + token * KV_HEADS * DIM;
                async_copy_or_zero(dst, args.k + src, token < tokens);
                async_copy_or_zero(dst + HEAD_PAGE_BYTES, args.v + src, token < tokens);
            }
        }
        asm volatile("cp.async.commit_group;" ::: "memory");
    };

    for (int i = 0; i < DEPTH; i++)
        prefetch(begin + i);

    int item = begin;
    while (item < end) {
        const int seq_begin = first_page[seq];
        const int seq_end = first_page[seq + 1];
        const int stop = min(seq_end, end);

        uint2 q[DIM / 16];
        const int q_head = kv_head * GROUP + ((lane >> 2) & 3);
        const uint32_t *q_words = reinterpret_cast<const uint32_t *>(args.q + ((size_t)seq * Q_HEADS + q_head) * DIM);
#pragma unroll
        for (int i = 0; i < DIM / 16; i++) {
            q[i].x = q_words[i * 8 + (lane & 3)];
            q[i].y = q_words[i * 8 + 4 + (lane & 3)];
        }

        if (threadIdx.x == 0 && item == seq_begin)
            args.span[seq] = make_int2(blockIdx.x, (seq_end - 1) / share);

        Running state;
        state.reset();
        for (; item < stop; item++) {
            asm volatile("cp.async.wait_group %0;" : : "n"(DEPTH - 1) : "memory");
            __syncwarp();
            const uint32_t slot = ring + ((item - begin) % DEPTH) * SLOT_BYTES;
            state.add_page(slot, q, length[seq] - (item - seq_begin) * PAGE, args.scale, lane);
            __syncwarp();
            prefetch(item + DEPTH);
        }

        const size_t row = (size_t)(blockIdx.x + seq) * Q_HEADS + kv_head * GROUP;
        state.flush(args.part_o + row * DIM, args.part_stat + row, lane);
        seq++;
    }
}

/* a warp for each (sequence, query head) */
__global__ void __launch_bounds__(32 * GROUP) merge_parts(const DecodeArgs args)
{
    const int lane = threadIdx.x & 31;
    const int seq = blockIdx.x;
    const int head = blockIdx.y * GROUP + (threadIdx.x >> 5);
    const int2 span = args.span[seq];

    float top = -INFINITY;
    float sum = 0.f;
    float4 acc = make_float4(0.f, 0.f, 0.f, 0.f);
#pragma unroll 4
    for (int block = span.x; block <= span.y; block++) {
        const size_t row = (size_t)(block + seq) * Q_HEADS + head;
        const float2 stat = args.part_stat[row];
        const float4 part = reinterpret_cast<const float4 *>(args.part_o + row * DIM)[lane];
        const float next = fmaxf(top, stat.x);
        const float old_weight = exp2f(top - next);
        const float new_weight = exp2f(stat.x - next);
        top = next;
        sum = sum * old_weight + stat.y * new_weight;
        acc.x = acc.x * old_weight + part.x * new_weight;
        acc.y = acc.y * old_weight + part.y * new_weight;
        acc.z = acc.z * old_weight + part.z * new_weight;
        acc.w = acc.w * old_weight + part.w * new_weight;
    }

    const float inv = 1.f / sum;
    __nv_bfloat162 *dst = reinterpret_cast<__nv_bfloat162 *>(args.out + ((size_t)seq * Q_HEADS + head) * DIM);
    dst[2 * lane] = __floats2bfloat162_rn(acc.x * inv, acc.y * inv);
    dst[2 * lane + 1] = __floats2bfloat162_rn(acc.z * inv, acc.w * inv);
}

/*
 * General path: any page size, head counts and head size up to 256. One block for each
 * (sequence, query head); its warps take tokens in turn.
 */
#define GENERAL_WARPS 8
#define GENERAL_DIM 256

__global__ void __launch_bounds__(32 * GENERAL_WARPS)
decode_general(const DecodeArgs args, int kv_heads, int page_size, int dim)
{
    __shared__ float warp_o[GENERAL_WARPS][GENERAL_DIM];
    __shared__ float warp_max[GENERAL_WARPS];
    __shared__ float warp_sum[GENERAL_WARPS];

    const int lane = threadIdx.x & 31;
    const int warp = threadIdx.x >> 5;
    const int seq = blockIdx.x;
    const int kv_head = blockIdx.y / (gridDim.y / kv_heads);
    const size_t q_at = ((size_t)seq * gridDim.y + blockIdx.y) * dim;
    const int tokens = min(args.lengths[seq], args.max_pages * page_size);

    float q[GENERAL_DIM / 32];
    float o[GENERAL_DIM / 32];
#pragma unroll
    for (int i = 0; i < GENERAL_DIM / 32; i++) {
        const int d = i * 32 + lane;
        q[i] = d < dim ? __bfloat162float(args.q[q_at + d]) * args.scale : 0.f;
        o[i] = 0.f;
    }

    float top = -INFINITY;
    float sum = 0.f;
    for (int t = warp; t < tokens; t += GENERAL_WARPS) {
        const size_t page = args.table[(size_t)seq * args.max_pages + t / page_size];
        const size_t at = ((page * page_size + t % page_size) * kv_heads + kv_head) * dim + lane;

        float score = 0.f;
#pragma unroll
        for (int i = 0; i < GENERAL_DIM / 32; i++) {
            if (i * 32 + lane < dim)
                score += q[i] * __bfloat162float(args.k[at + i * 32]);
        }
        score = column_sum(score);
        score += __shfl_xor_sync(0xffffffff, score, 1);
        score += __shfl_xor_sync(0xffffffff, score, 2);

        const float next = fmaxf(top, score);
        const float keep = exp2f(top - next);
        const float p = exp2f(score - next);
        top = next;
        sum = sum * keep + p;
#pragma unroll
        for (int i = 0; i < GENERAL_DIM / 32; i++) {
            if (i * 32 + lane < dim)
                o[i] = o[i] * keep + p * __bfloat162float(args.v[at + i * 32]);
        }
    }

#pragma unroll
    for (int i = 0; i < GENERAL_DIM / 32; i++)
        warp_o[warp][i * 32 + lane] = o[i];
    if (lane == 0) {
        warp_max[warp] = top;
        warp_sum[warp] = sum;
    }
    __syncthreads();

    if (threadIdx.x < dim) {
        for (int w = 0; w < GENERAL_WARPS; w++)
            top = fmaxf(top, warp_max[w]);
        float numerator = 0.f;
        float denominator = 0.f;
        for (int w = 0; w < GENERAL_WARPS; w++) {
            const float weight = exp2f(warp_max[w] - top);
            numerator += weight * warp_o[w][threadIdx.x];
            denominator += weight * warp_sum[w];
        }
        args.out[q_at + threadIdx.x] = __float2bfloat16_rn(numerator / denominator);
    }
}

torch::Tensor paged_decode(torch::Tensor q, torch::Tensor k_cache, torch::Tensor v_cache, torch::Tensor table,
                           torch::Tensor lengths, torch::Tensor workspace, int64_t blocks)
{
    const int heads = q.size(1);
    const int dim = q.size(2);
    const int page_size = k_cache.size(1);
    const int kv_heads = k_cache.size(2);
    TORCH_CHECK(q.scalar_type() == torch::kBFloat16, "expected bfloat16");
    TORCH_CHECK(dim <= GENERAL_DIM && heads % kv_heads == 0, "unsupported head layout");

    torch::Tensor out = torch::empty_like(q);
    cudaStream_t stream = c10::cuda::getCurrentCUDAStream();

    DecodeArgs args = {};
    args.q = (const bfloat *)q.data_ptr();
    args.k = (const bfloat *)k_cache.data_ptr();
    args.v = (const bfloat *)v_cache.data_ptr();
    args.table = table.data_ptr<int>();
    args.lengths = lengths.data_ptr<int>();
    args.out = (bfloat *)out.data_ptr();
    args.seqs = q.size(0);
    args.max_pages = table.size(1);
    args.scale = (float)(M_LOG2E / sqrt((double)dim));

    const bool standard = heads == Q_HEADS && kv_heads == KV_HEADS && dim == DIM && page_size == PAGE;
    const bool worth_it = args.seqs * args.max_pages >= 64;

    if (standard && worth_it && args.seqs <= MAX_SEQS) {
        static bool smem_set = false;
        if (!smem_set) {
            C10_CUDA_CHECK(cudaFuncSetAttribute(stream_pages, cudaFuncAttributeMaxDynamicSharedMemorySize, STREAM_SMEM));
            smem_set = true;
        }
        const size_t rows = (size_t)(blocks + args.seqs) * Q_HEADS;
        TORCH_CHECK((size_t)workspace.numel() >= rows * (DIM + 2) + 2 * args.seqs, "workspace too small");
        args.part_o = workspace.data_ptr<float>();
        args.part_stat = (float2 *)(args.part_o + rows * DIM);
        args.span = (int2 *)(args.part_stat + rows);

        stream_pages<<<(int)blocks, 32 * KV_HEADS, STREAM_SMEM, stream>>>(args);
        merge_parts<<<dim3(args.seqs, KV_HEADS), 32 * GROUP, 0, stream>>>(args);
    } else {
        decode_general<<<dim3(args.seqs, heads), 32 * GENERAL_WARPS, 0, stream>>>(args, kv_heads, page_size, dim);
    }
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}
"""

cpp_source = """
torch::Tensor paged_decode(torch::Tensor q, torch::Tensor k_cache, torch::Tensor v_cache, torch::Tensor table,
                           torch::Tensor lengths, torch::Tensor workspace, int64_t blocks);
"""

module = load_inline(
    name="balanced_page_stream",
    cpp_sources=cpp_source,
    cuda_sources=cuda_source,
    functions=["paged_decode"],
    extra_cuda_cflags=["-O3", "--use_fast_math"],
)

_plans = {}


def _plan(device, sequences):
    key = (device, sequences)
    if key not in _plans:
        blocks = torch.cuda.get_device_properties(device).multi_processor_count
        floats = (blocks + sequences) * 32 * 130 + 2 * sequences
        _plans[key] = (torch.empty(floats, dtype=torch.float32, device=device), blocks)
    return _plans[key]


def custom_kernel(data):
    q, k_cache, v_cache, table, lengths = (t.contiguous() for t in data)
    workspace, blocks = _plan(q.device, q.shape[0])
    return module.paged_decode(q, k_cache, v_cache, table, lengths, workspace, blocks)
