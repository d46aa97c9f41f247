"""Branch-free leaky ReLU: on 0 <= slope <= 1 the select folds into a single max."""
import torch
import triton
import triton.language as tl

SPAN = 4096


@triton.jit
def upper_envelope(src, dst, count, slope, SPAN: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * SPAN + tl.arange(0, SPAN)
    live = at < count
    v = tl.load(src + at, mask=live, eviction_policy="evict_first")
    tl.store(dst + at, tl.maximum(v, v * slope), mask=live)


def lines_coincide(slope):
    # the envelope of y = x and y = slope * x is then the first line alone
    return slope == 1.0


def run(x, slope):
    slope = float(slope)
    if lines_coincide(slope):
        return x.clone()
    y = torch.empty_like(x)
    count = x.numel()
    upper_envelope[(triton.cdiv(count, SPAN),)](x, y, count, slope, SPAN=SPAN, num_warps=8)
    return y
