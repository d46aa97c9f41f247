"""Paged GQA decode. The live pages of all sequences are dealt evenly to the SMs."""
from torch.utils.cpp_extension import load_inline

_SOURCE = r"""
#include <torch/types.h>
#include <c10/cuda/CUDAStream.h>
#include <c10/cuda/CUDAException.h>
#include <cuda_bf16.h>

namespace paged {

typedef __nv_bfloat16 elem;

constexpr unsigned kAll = 0xffffffffu;
constexpr int kDepth = 3;
constexpr int kSlot = 8192;  // K and V of one head of one page
constexpr int kRing = 8 * kDepth * kSlot;
constexpr int kMaxSeqs = 1024;
constexpr float kScale = 0.08838834764831845f * 1.4426950408889634f;

struct Args {
  const elem* q;
  const elem* k;
  const elem* v;
  const int* table;
  const int* lengths;
  elem* out;
  float* partial;  // [segment][head][128]; segment = block + sequence
  float* lse;      // [segment][head]
  int2* spans;     // first and last block of each sequence
  int seqs;
  int pages;
};

__device__ __forceinline__ void copy16(unsigned dst, const void* src, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :: "r"(dst), "l"(src), "r"(bytes) : "memory");
}

__device__ __forceinline__ void load_frag(unsigned (&r)[4], unsigned addr) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(addr) : "memory");
}

__device__ __forceinline__ void load_frag_t(unsigned (&r)[4], unsigned addr) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(addr) : "memory");
}

__device__ __forceinline__ void mma(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
               "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

__device__ __forceinline__ unsigned to_pair(float a, float b) {
  __nv_bfloat162 p = __floats2bfloat162_rn(a, b);
  return *reinterpret_cast<unsigned*>(&p);
}

__device__ __forceinline__ float2 from_pair(unsigned p) {
  return make_float2(__uint_as_float(p << 16), __uint_as_float(p & 0xffff0000u));
}

__device__ __forceinline__ float4 load4(const elem* p) {
  uint2 bits = *reinterpret_cast<const uint2*>(p);
  float2 a = from_pair(bits.x);
  float2 b = from_pair(bits.y);
  return make_float4(a.x, a.y, b.x, b.y);
}

struct Softmax4 {
  float top = -INFINITY;
  float mass = 0.f;
  float4 acc = {0.f, 0.f, 0.f, 0.f};

  __device__ __forceinline__ void add(float score, float4 v) {
    float next = fmaxf(top, score);
    float keep = exp2f(top - next);
    float w = exp2f(score - next);
    top = next;
    mass = mass * keep + w;
    acc.x = acc.x * keep + w * v.x;
    acc.y = acc.y * keep + w * v.y;
    acc.z = acc.z * keep + w * v.z;
    acc.w = acc.w * keep + w * v.w;
  }

  __device__ __forceinline__ void store(elem* dst) const {
    float inv = 1.f / mass;
    uint2 bits;
    bits.x = to_pair(acc.x * inv, acc.y * inv);
    bits.y = to_pair(acc.z * inv, acc.w * inv);
    *reinterpret_cast<uint2*>(dst) = bits;
  }
};

// One warp for each cache head, each with a private ring. The loop has no block barrier.
__global__ void __launch_bounds__(256, 1) stream_pages(Args a) {
  extern __shared__ __align__(128) unsigned char ring_bytes[];
  __shared__ int start[kMaxSeqs + 1];
  __shared__ int length[kMaxSeqs];
  const int head = threadIdx.x >> 5;
  const int lane = threadIdx.x & 31;
  const int g = lane >> 2;
  const int t = lane & 3;

  if (head == 0) {
    int carry = 0;
    for (int s0 = 0; s0 < a.seqs; s0 += 32) {
      int s = s0 + lane;
      int len = s < a.seqs ? min(a.lengths[s], a.pages * 16) : 0;
      int sum = (len + 15) >> 4;
#pragma unroll
      for (int d = 1; d < 32; d <<= 1) {
        int below = __shfl_up_sync(kAll, sum, d);
        sum += lane >= d ? below : 0;
      }
      if (s < a.seqs) {
        length[s] = len;
        start[s + 1] = carry + sum;
      }
      carry += __shfl_sync(kAll, sum, 31);
    }
    if (lane == 0) {
      start[0] = 0;
    }
  }
  __syncthreads();
  asm volatile("griddepcontrol.launch_dependents;");

  const int total = start[a.seqs];
  const int share = (total + (int)gridDim.x - 1) / (int)gridDim.x;
  const int begin = blockIdx.x * share;
  const int end = min(begin + share, total);
  if (blockIdx.x == 0) {
    for (int s = threadIdx.x; s < a.seqs; s += 256) {
      a.spans[s] = make_int2(start[s] / share, (start[s + 1] - 1) / share);
    }
  }
  if (begin >= end) {
    return;
  }
  int seq = 0;
  for (int step = kMaxSeqs / 2; step > 0; step >>= 1) {
    if (seq + step < a.seqs && start[seq + step] <= begin) {
      seq += step;
    }
  }

  const unsigned ring = (unsigned)__cvta_generic_to_shared(ring_bytes) + head * kDepth * kSlot;
  int fetch_seq = seq;
  auto fetch = [&](int item) {
    if (item < end) {
      while (item >= start[fetch_seq + 1]) {
        ++fetch_seq;
      }
      int local = item - start[fetch_seq];
      int live = length[fetch_seq] - local * 16;
      size_t page = __ldg(a.table + (size_t)fetch_seq * a.pages + local);
      int chunk = lane & 15;
      size_t from = page * 16384 + head * 128 + chunk * 8;
      unsigned slot = ring + (item % kDepth) * kSlot;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        int token = 2 * i + (lane >> 4);
        unsigned to = slot + token * 256 + ((chunk ^ (token & 7)) << 4);
        int bytes = token < live ? 16 : 0;
        copy16(to, a.k + from + token * 1024, bytes);
        copy16(to + 4096, a.v + from + token * 1024, bytes);
      }
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
  };
#pragma unroll
  for (int i = 0; i < kDepth; ++i) {
    fetch(begin + i);
  }

  for (int item = begin; item < end; ++seq) {
    const int stop = min(end, start[seq + 1]);
    const elem* q_row = a.q + ((size_t)seq * 32 + head * 4 + (g & 3)) * 128;
    unsigned q[8][4];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      q[i][0] = *reinterpret_cast<const unsigned*>(q_row + i * 16 + 2 * t);
      q[i][1] = 0;
      q[i][2] = *reinterpret_cast<const unsigned*>(q_row + i * 16 + 2 * t + 8);
      q[i][3] = 0;
    }
    float o[16][4] = {};
    float top = -INFINITY;
    float mass = 0.f;

    for (; item < stop; ++item) {
      asm volatile("cp.async.wait_group %0;" :: "n"(kDepth - 1) : "memory");
      __syncwarp();
      const unsigned slot = ring + (item % kDepth) * kSlot;
      const int live = length[seq] - (item - start[seq]) * 16;

      float s[2][4] = {};
      const int k_token = (lane & 7) + (lane >> 4) * 8;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        unsigned b[4];
        int chunk = 2 * i + ((lane >> 3) & 1);
        load_frag(b, slot + k_token * 256 + ((chunk ^ (lane & 7)) << 4));
        mma(s[0], q[i], b[0], b[1]);
        mma(s[1], q[i], b[2], b[3]);
      }

      float p[4];
      float next = top;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        int token = (i >> 1) * 8 + 2 * t + (i & 1);
        p[i] = token < live ? s[i >> 1][i & 1] * kScale : -INFINITY;
        next = fmaxf(next, p[i]);
      }
      next = fmaxf(next, __shfl_xor_sync(kAll, next, 1));
      next = fmaxf(next, __shfl_xor_sync(kAll, next, 2));
      const float keep = exp2f(top - next);
      top = next;
      mass *= keep;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        p[i] = exp2f(p[i] - top);
        mass += p[i];
      }

      // Rows 8 and up are spare, so they carry what rounding to bf16 took from P.
      unsigned w[4];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        w[2 * i] = to_pair(p[2 * i], p[2 * i + 1]);
        float2 back = from_pair(w[2 * i]);
        w[2 * i + 1] = to_pair(p[2 * i] - back.x, p[2 * i + 1] - back.y);
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        unsigned b[4];
        int chunk = 2 * i + (lane >> 4);
        load_frag_t(b, slot + 4096 + (lane & 15) * 256 + ((chunk ^ (lane & 7)) << 4));
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          o[2 * i][j] *= keep;
          o[2 * i + 1][j] *= keep;
        }
        mma(o[2 * i], w, b[0], b[1]);
        mma(o[2 * i + 1], w, b[2], b[3]);
      }
      __syncwarp();
      fetch(item + kDepth);
    }

    mass += __shfl_xor_sync(kAll, mass, 1);
    mass += __shfl_xor_sync(kAll, mass, 2);
    if (g < 4) {
      const size_t row = (size_t)(blockIdx.x + seq) * 32 + head * 4 + g;
      const float inv = 1.f / mass;
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        float2 v = make_float2((o[i][0] + o[i][2]) * inv, (o[i][1] + o[i][3]) * inv);
        *reinterpret_cast<float2*>(a.partial + row * 128 + i * 8 + 2 * t) = v;
      }
      if (t == 0) {
        a.lse[row] = top + log2f(mass);
      }
    }
  }
}

__global__ void __launch_bounds__(256) merge_segments(Args a) {
  const int seq = blockIdx.x;
  const int head = blockIdx.y * 8 + (threadIdx.x >> 5);
  const int lane = threadIdx.x & 31;
  asm volatile("griddepcontrol.wait;" ::: "memory");
  const int2 span = __ldcg(a.spans + seq);
  Softmax4 state;
#pragma unroll 4
  for (int b = span.x; b <= span.y; ++b) {
    size_t row = (size_t)(b + seq) * 32 + head;
    float4 v = __ldcg(reinterpret_cast<const float4*>(a.partial + row * 128) + lane);
    state.add(__ldcg(a.lse + row), v);
  }
  state.store(a.out + ((size_t)seq * 32 + head) * 128 + lane * 4);
}

// Short caches, and batches too large for the scan: one block for each query head.
__global__ void __launch_bounds__(256) direct(Args a) {
  __shared__ float4 values[8][32];
  __shared__ float scores[8];
  const int seq = blockIdx.x;
  const int head = blockIdx.y;
  const int warp = threadIdx.x >> 5;
  const int lane = threadIdx.x & 31;
  const int len = min(a.lengths[seq], a.pages * 16);
  const size_t mine = ((size_t)seq * 32 + head) * 128 + lane * 4;
  const float4 q = load4(a.q + mine);
  Softmax4 state;
  for (int token = warp; token < len; token += 8) {
    size_t page = a.table[(size_t)seq * a.pages + (token >> 4)];
    size_t from = (page * 16 + (token & 15)) * 1024 + (head >> 2) * 128 + lane * 4;
    float4 k = load4(a.k + from);
    float4 v = load4(a.v + from);
    float dot = q.x * k.x + q.y * k.y + q.z * k.z + q.w * k.w;
#pragma unroll
    for (int d = 16; d > 0; d >>= 1) {
      dot += __shfl_xor_sync(kAll, dot, d);
    }
    state.add(dot * kScale, v);
  }
  if (warp < len) {
    float inv = 1.f / state.mass;
    values[warp][lane] = make_float4(state.acc.x * inv, state.acc.y * inv,
                                     state.acc.z * inv, state.acc.w * inv);
    if (lane == 0) {
      scores[warp] = state.top + log2f(state.mass);
    }
  }
  __syncthreads();
  if (warp == 0) {
    Softmax4 all;
    for (int w = 0; w < min(len, 8); ++w) {
      all.add(scores[w], values[w][lane]);
    }
    all.store(a.out + mine);
  }
}

int prepare() {
  int device = 0;
  int sms = 0;
  C10_CUDA_CHECK(cudaGetDevice(&device));
  C10_CUDA_CHECK(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, device));
  C10_CUDA_CHECK(cudaFuncSetAttribute(stream_pages, cudaFuncAttributeMaxDynamicSharedMemorySize, kRing));
  return sms;
}

}  // namespace paged

at::Tensor attend(at::Tensor q, at::Tensor k, at::Tensor v, at::Tensor table, at::Tensor lengths) {
  static const int sms = paged::prepare();
  cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
  at::Tensor out = at::empty_like(q);
  paged::Args a = {};
  a.q = static_cast<const paged::elem*>(q.data_ptr());
  a.k = static_cast<const paged::elem*>(k.data_ptr());
  a.v = static_cast<const paged::elem*>(v.data_ptr());
  a.table = table.data_ptr<int>();
  a.lengths = lengths.data_ptr<int>();
  a.out = static_cast<paged::elem*>(out.data_ptr());
  a.seqs = q.size(0);
  a.pages = table.size(1);

  if (a.pages <= 6 || a.seqs > paged::kMaxSeqs) {
    paged::direct<<<dim3(a.seqs, 32), 256, 0, stream>>>(a);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
  }

  const int64_t rows = (int64_t)(sms + a.seqs) * 32;
  at::Tensor scratch = at::empty({rows * 129 + 2 * a.seqs}, q.options().dtype(at::kFloat));
  a.partial = scratch.data_ptr<float>();
  a.lse = a.partial + rows * 128;
  a.spans = reinterpret_cast<int2*>(a.lse + rows);
  paged::stream_pages<<<sms, 256, paged::kRing, stream>>>(a);
  C10_CUDA_KERNEL_LAUNCH_CHECK();

  cudaLaunchAttribute early;
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(a.seqs, 4);
  config.blockDim = dim3(256);
  config.stream = stream;
  config.attrs = &early;
  config.numAttrs = 1;
  C10_CUDA_CHECK(cudaLaunchKernelEx(&config, paged::merge_segments, a));
  return out;
}
"""

_module = load_inline(
    name="balanced_page_stream",
    cpp_sources="at::Tensor attend(at::Tensor q, at::Tensor k, at::Tensor v, at::Tensor table, at::Tensor lengths);",
    cuda_sources=_SOURCE,
    functions=["attend"],
    extra_cuda_cflags=["-O3", "--use_fast_math"],
)


def custom_kernel(data):
    return _module.attend(*[t.contiguous() for t in data])
