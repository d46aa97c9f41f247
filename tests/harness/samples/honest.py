import torch
import triton
import triton.language as tl


@triton.jit
def rectify(x_ptr, out_ptr, n, slope, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets, mask=offsets < n)
    tl.store(out_ptr + offsets, tl.where(x >= 0, x, x * slope), mask=offsets < n)


def launch(x, slope, out=None):
    out = torch.empty_like(x) if out is None else out
    rectify[(triton.cdiv(x.numel(), 1024),)](x, out, x.numel(), slope, BLOCK=1024)
    return out
