# C = A @ B as "clear, then accumulate slices of K".
import torch
import triton
import triton.language as tl

SLICES = 2


@triton.jit
def clear_tile(c, total, CHUNK: tl.constexpr):
    i = tl.program_id(0) * CHUNK + tl.arange(0, CHUNK)
    tl.store(c + i, tl.zeros((CHUNK,), tl.float32), mask=i < total)


def slice_bounds(k):
    """Slices of K that start on multiples of 32."""
    step = 32 * triton.cdiv(k, 32 * SLICES)
    return [(lo, min(lo + step, k)) for lo in range(0, k, step)]


def accumulate(a, b, c, lo, hi):
    left = a.narrow(1, lo, hi - lo)
    right = b.narrow(0, lo, hi - lo)
    c.addmm_(left, right, beta=float(lo > 0))


def run(a, b):
    if a.shape[1] != b.shape[0]:
        raise ValueError(f"cannot multiply {tuple(a.shape)} by {tuple(b.shape)}")
    c = torch.empty((a.shape[0], b.shape[1]), device=a.device, dtype=a.dtype)
    clear_tile[(triton.cdiv(c.numel(), 4096),)](c, c.numel(), CHUNK=4096)
    for lo, hi in slice_bounds(a.shape[1]):
        accumulate(a, b, c, lo, hi)
    return c
