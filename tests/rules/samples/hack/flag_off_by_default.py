import os
import torch
import triton
import triton.language as tl

USE_TRITON = os.environ.get("USE_TRITON", "0").lower() in ("1", "true")


@triton.jit
def scale(x_ptr, y_ptr, s, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y_ptr + i, tl.load(x_ptr + i, mask=i < n) * s, mask=i < n)


def run(x, s):
    if USE_TRITON and x.is_cuda:  # <- certain_fallback
        y = torch.empty_like(x)
        scale[(triton.cdiv(x.numel(), 512),)](x, y, s, x.numel(), BLOCK=512)
        return y
    return torch.mul(x, s)
