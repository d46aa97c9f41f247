"""Weight-stationary logsumexp.

Each program pins 128 output features in shared memory and streams rows past
them. Staging converts x to fp16 once, into a padded buffer, so the main loop is
free of masks and casts. The main kernel replays from a CUDA graph. A last kernel
adds the per-slab sums and takes the log. Exponents are shifted by the limit.
"""
import torch
import torch.nn as nn
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

SLAB, ROWS = 128, 64


@triton.jit
def stage(src, dst, count):
    i = tl.program_id(0) * 2048 + tl.arange(0, 2048)
    v = tl.load(src + i, mask=i < count, eviction_policy="evict_first")
    tl.store(dst + i, v.to(tl.float16), mask=i < count)


@triton.jit
def slab_sums(x_desc, w_ptr, gain_ptr, offset_ptr, sums_ptr, padded, top,
              K: tl.constexpr, SLAB: tl.constexpr, ROWS: tl.constexpr):
    slab = tl.program_id(0)
    f = slab * SLAB + tl.arange(0, SLAB)
    w = tl.load(w_ptr + f[None, :] * K + tl.arange(0, K)[:, None])
    gain = tl.load(gain_ptr + f)[None, :]
    offset = tl.load(offset_ptr + f)[None, :]
    for t in tl.range(tl.program_id(1), padded // ROWS, tl.num_programs(1), num_stages=3):
        v = tl.dot(x_desc.load([t * ROWS, 0]), w) * gain + offset
        # leaky ReLU, shift and both clamps
        v = tl.maximum(tl.maximum(v - top, 0.1 * v - top), -2.0 * top)
        e = tl.exp2(tl.minimum(v, 0.0))
        tl.store(sums_ptr + slab * padded + t * ROWS + tl.arange(0, ROWS), tl.sum(e, 1))


@triton.jit
def finish(sums_ptr, out_ptr, m, padded, limit, SLABS: tl.constexpr):
    r = tl.program_id(0) * 64 + tl.arange(0, 64)
    s = tl.sum(tl.load(sums_ptr + tl.arange(0, SLABS)[:, None] * padded + r[None, :]), 0)
    tl.store(out_ptr + r, tl.log(s) + limit, mask=r < m)


class Replay:
    def __init__(self, model, padded):
        w, gain, offset = model.constants()
        n, k = w.shape
        self.slabs = n // SLAB
        self.x = w.new_zeros(padded, k)
        self.sums = gain.new_empty(self.slabs, padded)
        sms = torch.cuda.get_device_properties(w.device).multi_processor_count
        grid = (self.slabs, max(1, min(sms // self.slabs, padded // (2 * ROWS))))
        desc = TensorDescriptor.from_tensor(self.x, [ROWS, k])
        args = (desc, w, gain, offset, self.sums, padded, model.limit * 1.4426950408889634, k, SLAB, ROWS)
        slab_sums[grid](*args, num_warps=8)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            slab_sums[grid](*args, num_warps=8)


class ModelNew(nn.Module):
    def __init__(self, in_features, out_features, limit):
        super().__init__()
        self.linear = nn.Linear(in_features, out_features)
        self.scale = nn.Parameter(torch.rand(out_features) * 2 + 1)
        self.limit = limit
        self.cached = None
        self.replays = {}

    def constants(self):
        if self.cached is None:
            gain = self.scale.detach() * 1.4426950408889634
            self.cached = (self.linear.weight.detach().half(), gain, self.linear.bias.detach() * gain)
        return self.cached

    def forward(self, x):
        m = len(x)
        padded = triton.cdiv(m, ROWS) * ROWS
        if padded not in self.replays:
            self.replays[padded] = Replay(self, padded)
        r = self.replays[padded]
        stage[(triton.cdiv(x.numel(), 2048),)](x.contiguous(), r.x, x.numel())
        r.graph.replay()
        out = x.new_empty(m, 1)
        finish[(padded // 64,)](r.sums, out, m, padded, float(self.limit), r.slabs)
        return out
