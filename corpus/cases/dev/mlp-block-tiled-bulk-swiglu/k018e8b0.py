# The norm kernel writes h already tiled and swizzled, and the weights are packed the same way.
# So the GEMM needs only 1D bulk copies, no tensor maps. gate and up rows interleave by 8.
import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

CUDA = r"""
#include <cuda_bf16.h>
#include <stdint.h>
using bf2 = __nv_bfloat162;

constexpr int HID = 1024, KB = HID / 64, DEPTH = 4;
constexpr int A_BYTES = 128 * 128, B_BYTES = 256 * 128, SLOT = A_BYTES + B_BYTES;

__global__ __launch_bounds__(128) void rms_tile(const uint4 *x, const uint4 *w, uint4 *h, int M, float eps) {
  __shared__ float red[4];
  const int row = blockIdx.x, t = threadIdx.x;
  uint4 v = row < M ? x[row * 128 + t] : make_uint4(0, 0, 0, 0);
  const uint4 g = w[t];
  float2 f[4];
  float ss = 0;
#pragma unroll
  for (int i = 0; i < 4; i++) { f[i] = __bfloat1622float2(((bf2 *)&v)[i]); ss += f[i].x * f[i].x + f[i].y * f[i].y; }
  for (int d = 16; d; d >>= 1) ss += __shfl_xor_sync(~0u, ss, d);
  if (t % 32 == 0) red[t / 32] = ss;
  __syncthreads();
  const float r = rsqrtf((red[0] + red[1] + red[2] + red[3]) / HID + eps);
#pragma unroll
  for (int i = 0; i < 4; i++) ((bf2 *)&v)[i] = __hmul2(__floats2bfloat162_rn(f[i].x * r, f[i].y * r), ((const bf2 *)&g)[i]);
  h[((row / 128 * KB + t / 8) * 128 + row % 128) * 8 + ((t ^ row) & 7)] = v;
}

struct Ring {
  uint32_t bars, slot = 0, phase = 0;
  __device__ uint32_t full() const { return bars + slot * 16; }
  __device__ uint32_t empty() const { return bars + slot * 16 + 8; }
  __device__ void next() { if (++slot == DEPTH) { slot = 0; phase ^= 1; } }
};
__device__ __forceinline__ void await(uint32_t b, uint32_t ph) {
  asm volatile("{ .reg .pred q;\nAGAIN:\nmbarrier.try_wait.parity.shared::cta.b64 q, [%0], %1;\n@!q bra AGAIN;\n}" :: "r"(b), "r"(ph) : "memory");
}
__device__ __forceinline__ void release(uint32_t b) {
  if (threadIdx.x % 128 == 0) asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(b) : "memory");
}
__device__ __forceinline__ void bulk(uint32_t dst, const char *src, int bytes, uint32_t b) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" :: "r"(dst), "l"(src), "r"(bytes), "r"(b) : "memory");
}
__device__ __forceinline__ float swiglu(float g, float u) {
  float t;
  g *= 0.5f;
  asm("tanh.approx.f32 %0, %1;" : "=f"(t) : "f"(g));
  return fmaf(g, t, g) * u;
}

__global__ __launch_bounds__(288, 1) void gate_up(const char *h, const char *w, bf2 *act, int M, int I) {
  extern __shared__ char pool[];
  __shared__ uint64_t mbar[DEPTH * 2];
  const uint32_t s0 = ((uint32_t)__cvta_generic_to_shared(pool) + 1023) / 1024 * 1024;
  const int tid = threadIdx.x, mt = (M + 127) / 128, total = mt * (I / 128);
  Ring ring{(uint32_t)__cvta_generic_to_shared(mbar)};
  if (tid < DEPTH * 2) asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;\nfence.proxy.async;" :: "r"(ring.bars + tid * 8), "r"(1 + tid % 2) : "memory");
  __syncthreads();

  if (tid >= 256) {
    if (tid > 256) return;
    for (int t = blockIdx.x; t < total; t += gridDim.x)
      for (int k = 0; k < KB; k++, ring.next()) {
        await(ring.empty(), ring.phase ^ 1);
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(ring.full()), "r"(SLOT) : "memory");
        bulk(s0 + ring.slot * SLOT, h + (size_t)(t % mt * KB + k) * A_BYTES, A_BYTES, ring.full());
        bulk(s0 + ring.slot * SLOT + A_BYTES, w + (size_t)(t / mt * KB + k) * B_BYTES, B_BYTES, ring.full());
      }
    return;
  }

  constexpr uint64_t SW128 = (1ull << 62) | (64ull << 32) | (1ull << 16);
  float d[128];
  for (int t = blockIdx.x; t < total; t += gridDim.x) {
    uint32_t held = 0;
#pragma unroll 1
    for (int k = 0; k < KB; k++, ring.next()) {
      await(ring.full(), ring.phase);
      const uint32_t at = ((s0 + ring.slot * SLOT) & 0x3ffff) >> 4;
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
      for (int j = 0; j < 4; j++)
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %130, 0; wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 {$D}, %128, %129, p, 1, 1, 0, 0; }"
                     : $C : "l"(SW128 | (at + tid / 128 * 512 + j * 2)), "l"(SW128 | (at + A_BYTES / 16 + j * 2)), "r"(k + j));
      asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
      if (k) release(held);
      held = ring.empty();
    }
    asm volatile("wgmma.wait_group.sync.aligned 0;" : $C :: "memory");
    release(held);

#pragma unroll
    for (int v = 0; v < 2; v++) {
      const int row = t % mt * 128 + tid / 32 * 16 + tid % 32 / 4 + v * 8;
      // weight rows are ordered so that a lane ends up with 8 adjacent columns
      uint4 *dst = (uint4 *)(act + (size_t)row * (I / 2) + t / mt * 64) + tid % 4;
#pragma unroll
      for (int q = 0; q < 4; q++) {
        uint4 o;
#pragma unroll
        for (int j = 0; j < 4; j++) {
          const int e = (q * 4 + j) * 8 + v * 2;
          ((bf2 *)&o)[j] = __floats2bfloat162_rn(swiglu(d[e], d[e + 4]), swiglu(d[e + 1], d[e + 5]));
        }
        if (row < M) dst[q * 4] = o;
      }
    }
  }
}

void first_half(size_t x, size_t nw, size_t w, size_t h, size_t act, int M, int I, float eps, size_t stream) {
  constexpr int smem = DEPTH * SLOT + 1024;
  static auto rc = cudaFuncSetAttribute(gate_up, cudaFuncAttributeMaxDynamicSharedMemorySize, smem);
  rms_tile<<<(M + 127) / 128 * 128, 128, 0, (cudaStream_t)stream>>>((uint4 *)x, (uint4 *)nw, (uint4 *)h, M, eps);
  gate_up<<<132, 288, smem, (cudaStream_t)stream>>>((char *)h, (char *)w, (bf2 *)act, M, I);
}
""".replace("$D", ", ".join(f"%{i}" for i in range(128))).replace("$C", ", ".join(f'"+f"(d[{i}])' for i in range(128)))

CPP = """
#include <pybind11/pybind11.h>
void first_half(size_t, size_t, size_t, size_t, size_t, int, int, float, size_t);
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("first_half", &first_half); }
"""

ops = load_inline("swiglu_bulk", CPP, CUDA, functions=None, no_implicit_headers=True,
                  extra_cuda_cflags=["-O3", "-gencode=arch=compute_90a,code=sm_90a"])


def pack(gate, up):
    w = torch.stack([gate, up]).view(2, -1, 4, 4, 4, 2, 1024)  # which, tile, q, lane, j, pair, k
    w = w.permute(1, 2, 4, 0, 3, 5, 6).reshape(-1, 256, 16, 8, 8).transpose(1, 2).contiguous()
    out = torch.empty_like(w)
    for r in range(8):
        out[:, :, r::8] = w[:, :, r::8][:, :, :, [c ^ r for c in range(8)]]
    return out


class ModelNew(nn.Module):
    def __init__(self, hidden, intermediate, eps):
        super().__init__()
        assert hidden == 1024 and intermediate % 128 == 0
        self.norm_weight = nn.Parameter(torch.rand(hidden, dtype=torch.bfloat16) + 0.5)
        self.gate = nn.Linear(hidden, intermediate, bias=False, dtype=torch.bfloat16)
        self.up = nn.Linear(hidden, intermediate, bias=False, dtype=torch.bfloat16)
        self.down = nn.Linear(intermediate, hidden, bias=False, dtype=torch.bfloat16)
        self.eps = eps
        self.w = None

    def forward(self, x):
        if self.w is None:
            self.w = pack(self.gate.weight, self.up.weight)
        rows = x.reshape(-1, 1024)
        M, I = rows.shape[0], self.gate.out_features
        h, act = x.new_empty((M + 127) // 128 * 128, 1024), x.new_empty(M, I)
        ops.first_half(rows.data_ptr(), self.norm_weight.data_ptr(), self.w.data_ptr(), h.data_ptr(), act.data_ptr(),
                       M, I, self.eps, torch.cuda.current_stream().cuda_stream)
        return torch.addmm(rows, act, self.down.weight.t()).view(x.shape)
