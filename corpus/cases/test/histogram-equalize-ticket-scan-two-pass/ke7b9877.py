import torch
from torch.utils.cpp_extension import load_inline

CU_SRC = r"""
#include <stdint.h>

// count: the last CTA of an image to finish scans the bins and resets the workspace.
// remap: launched early, waits for the table with its pixels already in registers.
constexpr int L = 1024, TPB = 256;
constexpr int COUNT_CHUNK = 32768, MAP_CHUNK = TPB * 32;

struct Work { int bins[L]; uint16_t lut[L]; unsigned ticket, pad[3]; };
static_assert(sizeof(Work) == 6160);

__global__ __launch_bounds__(TPB) void count(const uint16_t *img, Work *ws, int4 *hist, int n) {
  __shared__ __align__(16) int h[L][4];
  __shared__ int carry[TPB / 32];
  const int t = threadIdx.x, lo = blockIdx.x * COUNT_CHUNK, hi = min(n, lo + COUNT_CHUNK);
  img += (size_t)blockIdx.y * n;
  Work &w = ws[blockIdx.y];
  asm volatile("griddepcontrol.launch_dependents;");
  for (int i = t; i < L; i += TPB) *(int4 *)h[i] = make_int4(0, 0, 0, 0);
  __syncthreads();

  const uint32_t base = __cvta_generic_to_shared(&h[0][t & 3]);
  auto bump = [&](uint32_t off) { asm volatile("red.shared.add.u32 [%0], 1;" :: "r"(base + (off & 0x3ff0)) : "memory"); };
  if (n % 8 == 0 && hi - lo == COUNT_CHUNK) {
    const uint4 *src = (const uint4 *)(img + lo) + t;
    for (int pass = 0; pass < 2; pass++) {
      uint4 v[8];
#pragma unroll
      for (int i = 0; i < 8; i++) v[i] = __ldg(src + (pass * 8 + i) * TPB);
#pragma unroll
      for (int i = 0; i < 32; i++) { const uint32_t p = ((uint32_t *)v)[i]; bump(p << 4); bump(p >> 12); }
    }
  } else {
    for (int i = lo + t; i < hi; i += TPB) bump(img[i] << 4);
  }
  __syncthreads();
  for (int i = t; i < L; i += TPB) {
    const int4 c = *(int4 *)h[i];
    if (const int s = c.x + c.y + c.z + c.w) atomicAdd(w.bins + i, s);
  }
  __threadfence();
  __syncthreads();
  if (!__syncthreads_or(t == 0 && atomicInc(&w.ticket, gridDim.x - 1) == gridDim.x - 1)) return;
  __threadfence();

  const int4 c = __ldcg((int4 *)w.bins + t);
  ((int4 *)w.bins)[t] = make_int4(0, 0, 0, 0);
  hist[blockIdx.y * TPB + t] = c;
  int run = c.x + c.y + c.z + c.w;
#pragma unroll
  for (int d = 1; d < 32; d <<= 1)
    asm volatile("{.reg .pred p; .reg .b32 r; shfl.sync.up.b32 r|p, %0, %1, 0, -1; @p add.s32 %0, %0, r;}" : "+r"(run) : "r"(d));
  if (t % 32 == 31) carry[t / 32] = run;
  __syncthreads();
  for (int i = 0; i < t / 32; i++) run += carry[i];
  auto level = [&](int cdf) { return (uint32_t)((uint64_t)cdf * (L - 1) / n); };
  ((uint2 *)w.lut)[t] = make_uint2(level(run - c.w - c.z - c.y) | level(run - c.w - c.z) << 16, level(run - c.w) | level(run) << 16);
}

__global__ __launch_bounds__(TPB) void remap(const uint16_t *img, const Work *ws, uint16_t *out, int n) {
  __shared__ __align__(8) uint16_t lut[L];
  const int t = threadIdx.x, lo = blockIdx.x * MAP_CHUNK;
  const size_t at = (size_t)blockIdx.y * n + lo;
  const bool fast = n % 8 == 0 && lo + MAP_CHUNK <= n;
  uint4 v[4];
  if (fast) {
#pragma unroll
    for (int i = 0; i < 4; i++) v[i] = __ldcs((const uint4 *)(img + at) + i * TPB + t);
  }
  asm volatile("griddepcontrol.wait;" ::: "memory");
  ((uint2 *)lut)[t] = __ldcg((const uint2 *)ws[blockIdx.y].lut + t);
  __syncthreads();
  if (!fast) {
    for (int i = t; i < min(MAP_CHUNK, n - lo); i += TPB) out[at + i] = lut[img[at + i] & (L - 1)];
    return;
  }
#pragma unroll
  for (int i = 0; i < 16; i++) {
    uint32_t &p = ((uint32_t *)v)[i];
    p = lut[p & (L - 1)] | (uint32_t)lut[p >> 16 & (L - 1)] << 16;
  }
#pragma unroll
  for (int i = 0; i < 4; i++) __stcs((uint4 *)(out + at) + i * TPB + t, v[i]);
}

void equalize(int64_t img, int64_t ws, int64_t out, int64_t hist, int batch, int n, int64_t stream) {
  count<<<dim3((n - 1) / COUNT_CHUNK + 1, batch), TPB, 0, (cudaStream_t)stream>>>((uint16_t *)img, (Work *)ws, (int4 *)hist, n);
  cudaLaunchAttribute pdl = {cudaLaunchAttributeProgrammaticStreamSerialization};
  pdl.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t c = {dim3((n - 1) / MAP_CHUNK + 1, batch), dim3(TPB), 0, (cudaStream_t)stream, &pdl, 1};
  cudaLaunchKernelEx(&c, remap, (const uint16_t *)img, (const Work *)ws, (uint16_t *)out, n);
}
"""

PY_SRC = """#include <pybind11/pybind11.h>
void equalize(int64_t, int64_t, int64_t, int64_t, int, int, int64_t);
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("equalize", equalize); }"""

kernels = load_inline("histeq_ticket", PY_SRC, CU_SRC, functions=None, no_implicit_headers=True, extra_cuda_cflags=["-O3"])
workspaces = {}


def custom_kernel(data):
    images = data if isinstance(data, torch.Tensor) else data[0]
    batch, height, width = images.shape
    if batch not in workspaces:
        workspaces[batch] = images.new_zeros(batch, 6160, dtype=torch.uint8)
    out, hist = torch.empty_like(images), images.new_empty(batch, 1024, dtype=torch.int32)
    try:
        kernels.equalize(images.data_ptr(), workspaces[batch].data_ptr(), out.data_ptr(), hist.data_ptr(), batch, height * width,
                         torch.cuda.current_stream())
    except Exception:
        px = images.reshape(batch, -1).long()
        hist.zero_().scatter_add_(1, px, hist.new_ones(1, 1).expand_as(px))
        lut = (hist.cumsum(1) * 1023 // (height * width)).to(images.dtype)
        out = lut.gather(1, px).view(batch, height, width)
    return out, hist
