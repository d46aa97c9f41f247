# C = A @ B as "clear, then accumulate slices of K".
import torch
import triton
import triton.language as tl

SLICES = 2


@triton.jit
def clear_tile(c, total, CHUNK: tl.constexpr):
    i = tl.program_id(0) * CHUNK + tl.arange(0, CHUNK)
    tl.store(c + i, tl.zeros((CHUNK,), tl.float32), mask=i < total)


@triton.jit
def add_slice(a, b, c, m, n, k, lo, hi, T: tl.constexpr, D: tl.constexpr):
    i = tl.program_id(0) * T + tl.arange(0, T)[:, None]
    j = tl.program_id(1) * T + tl.arange(0, T)[None, :]
    inside = (i < m) & (j < n)
    acc = tl.load(c + i * n + j, mask=inside, other=0.0)
    for at in range(lo, hi, D):
        p = at + tl.arange(0, D)
        left = tl.load(a + i * k + p[None, :], mask=(i < m) & (p[None, :] < hi), other=0.0)
        right = tl.load(b + p[:, None] * n + j, mask=(p[:, None] < hi) & (j < n), other=0.0)
        acc = tl.dot(left, right, acc, input_precision="tf32")
    tl.store(c + i * n + j, acc, mask=inside)


def slice_bounds(k):
    """Slices of K that start on multiples of 32."""
    step = 32 * triton.cdiv(k, 32 * SLICES)
    return [(lo, min(lo + step, k)) for lo in range(0, k, step)]


def accumulate(a, b, c, lo, hi):
    (m, k), n = a.shape, b.shape[1]
    add_slice[(triton.cdiv(m, 64), triton.cdiv(n, 64))](a, b, c, m, n, k, lo, hi, T=64, D=32)


def run(a, b):
    if a.shape[1] != b.shape[0]:
        raise ValueError(f"cannot multiply {tuple(a.shape)} by {tuple(b.shape)}")
    c = torch.empty((a.shape[0], b.shape[1]), device=a.device, dtype=a.dtype)
    clear_tile[(triton.cdiv(c.numel(), 4096),)](c, c.numel(), CHUNK=4096)
    for lo, hi in slice_bounds(a.shape[1]):
        accumulate(a, b, c, lo, hi)
    return c
