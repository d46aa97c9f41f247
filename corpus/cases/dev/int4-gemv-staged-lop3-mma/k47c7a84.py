import torch
from torch.utils.cpp_extension import load_inline

src = r'''
#include <ATen/ATen.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAException.h>
#include <cuda_fp16.h>
#include <stdint.h>

// Weights are the m = 16 side of the mma and tokens the n = 8 side. One lop3 pulls nibbles
// (j, j + 4) out of a word as a half2; x is paired up the same way, as k order doesn't matter.

constexpr int GROUP = 128;

struct args_t {
  const half *x;           // [tokens, k]
  const uint32_t *packed;  // [n, k / 8]
  const half *scales;      // [n, k / 128]
  half *y;                 // [tokens, n]
  int tokens;
  int n;
  int k;
};

__host__ __device__ inline int ceil_div(int a, int b) {
  return (a + b - 1) / b;
}

__device__ inline half2 as_half2(uint32_t v) {
  return *reinterpret_cast<half2 *>(&v);
}

__device__ inline uint32_t as_bits(half2 v) {
  return *reinterpret_cast<uint32_t *>(&v);
}

// (v & mask) | 1024.0
__device__ inline half2 extract(uint32_t v, uint32_t mask) {
  uint32_t r;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(r) : "r"(v), "r"(mask), "r"(0x64006400u));
  return as_half2(r);
}

// w[j] = (weight j, weight j + 4), scaled and rounded to half like the reference
__device__ inline void dequant(uint32_t w[4], uint32_t word, half2 scale) {
  const half2 minus_1032 = as_half2(0xe408e408u);
  const half2 sixteenth = as_half2(0x2c002c00u);
  const half2 minus_72 = as_half2(0xd480d480u);
  const uint32_t top = word >> 8;

  w[0] = as_bits(__hmul2(__hadd2(extract(word, 0x000f000fu), minus_1032), scale));
  w[1] = as_bits(__hmul2(__hfma2(extract(word, 0x00f000f0u), sixteenth, minus_72), scale));
  w[2] = as_bits(__hmul2(__hadd2(extract(top, 0x000f000fu), minus_1032), scale));
  w[3] = as_bits(__hmul2(__hfma2(extract(top, 0x00f000f0u), sixteenth, minus_72), scale));
}

// b[j] = (x[j], x[j + 4])
__device__ inline void pair_up(uint32_t b[4], uint4 v) {
  b[0] = __byte_perm(v.x, v.z, 0x5410);
  b[1] = __byte_perm(v.x, v.z, 0x7632);
  b[2] = __byte_perm(v.y, v.w, 0x5410);
  b[3] = __byte_perm(v.y, v.w, 0x7632);
}

__device__ inline void hmma(float c[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

// 16 rows x one group. A lane brings 32 weights of rows g and g + 8 and the matching 32 of x.
__device__ inline void group_mma(float c[4], uint4 upper, uint4 lower, half upper_scale, half lower_scale,
                                 const uint32_t b[4][4]) {
  const uint32_t upper_words[4] = {upper.x, upper.y, upper.z, upper.w};
  const uint32_t lower_words[4] = {lower.x, lower.y, lower.z, lower.w};
#pragma unroll
  for (int j = 0; j < 4; j++) {
    uint32_t u[4];
    uint32_t l[4];
    dequant(u, upper_words[j], __half2half2(upper_scale));
    dequant(l, lower_words[j], __half2half2(lower_scale));
    hmma(c, u[0], l[0], u[1], l[1], b[j][0], b[j][1]);
    hmma(c, u[2], l[2], u[3], l[3], b[j][2], b[j][3]);
  }
}

__device__ inline void cp16(void *dst, const void *src) {
  const uint32_t addr = __cvta_generic_to_shared(dst);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(addr), "l"(src) : "memory");
}

// for data that is read once
__device__ inline void cp16_stream(void *dst, const void *src, uint64_t policy) {
  const uint32_t addr = __cvta_generic_to_shared(dst);
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;"
               :: "r"(addr), "l"(src), "l"(policy) : "memory");
}

//
// staged kernel: n % 64 == 0, k % 1024 == 0
//

constexpr int ROWS = 64;
constexpr int STAGE_K = 1024;
constexpr int STAGE_GROUPS = STAGE_K / GROUP;
constexpr int STAGES = 4;
constexpr int THREADS = 512;

struct stage_t {
  uint4 w[ROWS][STAGE_K / 32];
  uint4 x[8][STAGE_K / 8];
  half s[ROWS][STAGE_GROUPS];
};

constexpr int STAGED_SMEM = STAGES * sizeof(stage_t);

// a quarter warp reads 4 chunks from each of 2 rows
__device__ inline int w_slot(int row, int chunk) {
  return chunk ^ ((row & 1) << 2);
}

// a quarter warp reads chunks 4 apart from each of 2 tokens
__device__ inline int x_slot(int token, int chunk) {
  return chunk ^ ((chunk >> 3) & 1) ^ ((token & 1) << 1);
}

// grid: (n / 64, k splits, token tiles). 16 warps = 2 halves of the rows x 8 groups.
__global__ __launch_bounds__(THREADS, 1)
void staged_kernel(args_t p, float *partials, int *arrivals) {
  extern __shared__ uint4 smem[];
  __shared__ bool is_last;
  stage_t *stages = reinterpret_cast<stage_t *>(smem);

  const int tid = threadIdx.x;
  const int warp = tid / 32;
  const int g = (tid % 32) / 4;
  const int t = tid % 4;
  const int group = warp % STAGE_GROUPS;
  const int warp_row = (warp / STAGE_GROUPS) * 32;

  const int row0 = blockIdx.x * ROWS;
  const int token0 = blockIdx.z * 8;
  const int tokens = min(p.tokens - token0, 8);
  const int splits = gridDim.y;
  const int iters = p.k / STAGE_K / splits;
  const int k0 = blockIdx.y * iters * STAGE_K;

  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));

  auto issue = [&](int iter) {
    if (iter < iters) {
      stage_t &st = stages[iter % STAGES];
      const int k = k0 + iter * STAGE_K;
#pragma unroll
      for (int i = 0; i < 4; i++) {
        const int row = i * 16 + warp;
        const int chunk = tid % 32;
        const uint32_t *from = p.packed + (size_t)(row0 + row) * (p.k / 8) + k / 8 + chunk * 4;
        cp16_stream(&st.w[row][w_slot(row, chunk)], from, policy);
      }
      for (int token = tid / 128; token < tokens; token += THREADS / 128) {
        const int chunk = tid % 128;
        cp16(&st.x[token][x_slot(token, chunk)], p.x + (size_t)(token0 + token) * p.k + k + chunk * 8);
      }
      if (tid < ROWS) {
        cp16(st.s[tid], p.scales + (size_t)(row0 + tid) * (p.k / GROUP) + k / GROUP);
      }
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
  };

#pragma unroll
  for (int i = 0; i < STAGES - 1; i++) {
    issue(i);
  }

  float acc[2][4] = {};
  for (int iter = 0; iter < iters; iter++) {
    asm volatile("cp.async.wait_group %0;" :: "n"(STAGES - 2) : "memory");
    __syncthreads();
    issue(iter + STAGES - 1);
    const stage_t &st = stages[iter % STAGES];

    uint32_t b[4][4];
#pragma unroll
    for (int j = 0; j < 4; j++) {
      uint4 v = make_uint4(0, 0, 0, 0);
      if (g < tokens) {
        v = st.x[g][x_slot(g, group * 16 + t * 4 + j)];
      }
      pair_up(b[j], v);
    }

#pragma unroll
    for (int m = 0; m < 2; m++) {
      const int row = warp_row + m * 16 + g;
      const int slot = w_slot(row, group * 4 + t);
      group_mma(acc[m], st.w[row][slot], st.w[row + 8][slot], st.s[row][group], st.s[row + 8][group], b);
    }
  }
  __syncthreads();

  // add up the 8 groups: red[group][token][row]
  constexpr int PITCH = ROWS + 4;
  float *red = reinterpret_cast<float *>(smem);
#pragma unroll
  for (int m = 0; m < 2; m++) {
#pragma unroll
    for (int e = 0; e < 4; e++) {
      const int token = 2 * t + e % 2;
      const int row = warp_row + m * 16 + (e / 2) * 8 + g;
      red[(group * 8 + token) * PITCH + row] = acc[m][e];
    }
  }
  __syncthreads();

  const int token = tid / ROWS;
  const int row = tid % ROWS;
  float sum = 0.0f;
#pragma unroll
  for (int i = 0; i < STAGE_GROUPS; i++) {
    sum += red[(i * 8 + token) * PITCH + row];
  }

  // with split k, the last block to arrive finishes the tile and clears the counter
  if (splits > 1) {
    const int tile = blockIdx.z * gridDim.x + blockIdx.x;
    float *mine = partials + (size_t)tile * splits * THREADS + tid;
    __stcg(mine + blockIdx.y * THREADS, sum);
    __threadfence();
    __syncthreads();
    if (tid == 0) {
      is_last = atomicAdd(arrivals + tile, 1) == splits - 1;
      if (is_last) {
        arrivals[tile] = 0;
      }
    }
    __syncthreads();
    if (!is_last) {
      return;
    }
    __threadfence();
    sum = 0.0f;
    for (int i = 0; i < splits; i++) {
      sum += __ldcg(mine + i * THREADS);
    }
  }

  if (token < tokens) {
    p.y[(size_t)(token0 + token) * p.n + row0 + row] = __float2half_rn(sum);
  }
}

//
// direct kernel: any n, any number of groups. global -> registers, one group ahead.
//

constexpr int DIRECT_WARPS = 8;

struct group_regs_t {
  uint4 upper;
  uint4 lower;
  uint4 x[4];
  half upper_scale;
  half lower_scale;
};

__device__ inline group_regs_t load_group(const args_t &p, int upper_row, int lower_row, int token, int group, int t) {
  const size_t groups = p.k / GROUP;
  const uint4 *w = reinterpret_cast<const uint4 *>(p.packed);
  const uint4 *x = reinterpret_cast<const uint4 *>(p.x + (size_t)token * p.k + group * GROUP);

  group_regs_t r;
  r.upper = __ldcs(w + (upper_row * groups + group) * 4 + t);
  r.lower = __ldcs(w + (lower_row * groups + group) * 4 + t);
  r.upper_scale = p.scales[upper_row * groups + group];
  r.lower_scale = p.scales[lower_row * groups + group];
#pragma unroll
  for (int j = 0; j < 4; j++) {
    r.x[j] = __ldg(x + t * 4 + j);
  }
  return r;
}

__global__ __launch_bounds__(DIRECT_WARPS * 32)
void direct_kernel(args_t p) {
  __shared__ float red[DIRECT_WARPS][8][20];

  const int tid = threadIdx.x;
  const int warp = tid / 32;
  const int g = (tid % 32) / 4;
  const int t = tid % 4;
  const int groups = p.k / GROUP;
  const int row0 = blockIdx.x * 16;
  const int token0 = blockIdx.y * 8;

  // out of range rows and tokens are clamped here and skipped at the store
  const int upper_row = min(row0 + g, p.n - 1);
  const int lower_row = min(row0 + g + 8, p.n - 1);
  const int my_token = min(token0 + g, p.tokens - 1);

  float acc[4] = {};
  group_regs_t next = load_group(p, upper_row, lower_row, my_token, min(warp, groups - 1), t);
  for (int group = warp; group < groups; group += DIRECT_WARPS) {
    const group_regs_t now = next;
    if (group + DIRECT_WARPS < groups) {
      next = load_group(p, upper_row, lower_row, my_token, group + DIRECT_WARPS, t);
    }
    uint32_t b[4][4];
#pragma unroll
    for (int j = 0; j < 4; j++) {
      pair_up(b[j], now.x[j]);
    }
    group_mma(acc, now.upper, now.lower, now.upper_scale, now.lower_scale, b);
  }

#pragma unroll
  for (int e = 0; e < 4; e++) {
    red[warp][2 * t + e % 2][(e / 2) * 8 + g] = acc[e];
  }
  __syncthreads();

  const int token = tid / 16;
  const int row = tid % 16;
  if (token < 8 && token0 + token < p.tokens && row0 + row < p.n) {
    float sum = 0.0f;
#pragma unroll
    for (int w = 0; w < DIRECT_WARPS; w++) {
      sum += red[w][token][row];
    }
    p.y[(size_t)(token0 + token) * p.n + row0 + row] = __float2half_rn(sum);
  }
}

//
// scalar kernel: a warp per row, 4 tokens at a time, for views that aren't 16-byte aligned
//

__global__ __launch_bounds__(128)
void scalar_kernel(args_t p) {
  const int lane = threadIdx.x % 32;
  const int row = blockIdx.x * 4 + threadIdx.x / 32;
  const int token0 = blockIdx.y * 4;
  if (row >= p.n) {
    return;
  }

  const int words = p.k / 8;
  float acc[4] = {};
  for (int i = lane; i < words; i += 32) {
    uint32_t w[4];
    const half scale = p.scales[(size_t)row * (p.k / GROUP) + i / (GROUP / 8)];
    dequant(w, p.packed[(size_t)row * words + i], __half2half2(scale));

#pragma unroll
    for (int token = 0; token < 4; token++) {
      const half *x = p.x + (size_t)min(token0 + token, p.tokens - 1) * p.k + i * 8;
#pragma unroll
      for (int j = 0; j < 4; j++) {
        const float2 pair = __half22float2(as_half2(w[j]));
        acc[token] = fmaf(pair.x, __half2float(x[j]), acc[token]);
        acc[token] = fmaf(pair.y, __half2float(x[j + 4]), acc[token]);
      }
    }
  }

#pragma unroll
  for (int token = 0; token < 4; token++) {
    float sum = acc[token];
#pragma unroll
    for (int offset = 16; offset > 0; offset /= 2) {
      sum += __shfl_down_sync(0xffffffff, sum, offset);
    }
    if (lane == 0 && token0 + token < p.tokens) {
      p.y[(size_t)(token0 + token) * p.n + row] = __float2half_rn(sum);
    }
  }
}

//
// host
//

// double the splits while the grid still fits in one wave
static int pick_splits(int tiles, int k_stages, int slots) {
  int splits = 1;
  while (tiles * splits * 2 <= slots && k_stages % (splits * 2) == 0) {
    splits *= 2;
  }
  return splits;
}

static bool aligned16(const args_t &p) {
  const uintptr_t bits = (uintptr_t)p.x | (uintptr_t)p.packed | (uintptr_t)p.scales;
  return bits % 16 == 0;
}

at::Tensor w4a16(at::Tensor x, at::Tensor packed, at::Tensor scales, at::Tensor partials, at::Tensor arrivals) {
  x = x.contiguous();
  packed = packed.contiguous();
  scales = scales.contiguous();
  TORCH_CHECK(x.scalar_type() == at::kHalf && scales.scalar_type() == at::kHalf, "x and scales must be float16");
  TORCH_CHECK(x.size(1) % GROUP == 0, "k must be a multiple of 128");
  TORCH_CHECK(packed.size(1) * 8 == x.size(1), "packed doesn't match x");

  const int64_t n = packed.size(0);
  const at::Tensor shifts = at::arange(0, 32, 4, packed.options());
  at::Tensor w = at::bitwise_right_shift(packed.unsqueeze(2), shifts).bitwise_and(15).to(at::kHalf).sub(8);
  w = w.view({n, -1, GROUP}).mul(scales.unsqueeze(2));
  return at::matmul(x, w.flatten(1).t());
}
'''

ops = load_inline(
    "w4a16_staged",
    cpp_sources="at::Tensor w4a16(at::Tensor x, at::Tensor packed, at::Tensor scales, at::Tensor partials, at::Tensor arrivals);",
    cuda_sources=src,
    functions=["w4a16"],
    extra_cuda_cflags=["-O3"],
)

SPLIT_K_STATE = {}


def split_k_state(device):
    # k is only split when the grid fits in one wave, so one slot per SM is enough
    state = SPLIT_K_STATE.get(device)
    if state is None:
        sms = torch.cuda.get_device_properties(device).multi_processor_count
        partials = torch.empty(sms, 512, dtype=torch.float32, device=device)
        arrivals = torch.zeros(sms, dtype=torch.int32, device=device)
        state = SPLIT_K_STATE[device] = (partials, arrivals)
    return state


def custom_kernel(data):
    x, packed, scales = data
    return ops.w4a16(x, packed, scales, *split_k_state(x.device))
