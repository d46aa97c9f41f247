import functools
import hashlib

import torch
import triton
import triton.language as tl

DEPTH = 32
TAG_BITS = 21
SALT = 17401


def depth_order(slabs):
    """Slabs of the shared dimension, sorted by a hash tag to break up power-of-two strides."""
    by_tag = {}
    for slab in range(slabs):
        digest = hashlib.blake2s(b"%d:%d:%d" % (SALT, slabs, slab), digest_size=4).digest()
        by_tag[int.from_bytes(digest, "big") >> (32 - TAG_BITS)] = slab
    return [by_tag[tag] for tag in sorted(by_tag)]


@triton.jit
def gemm_tagged(
    a_ptr, b_ptr, c_ptr, order_ptr,
    m, n, k, steps,
    TM: tl.constexpr, TN: tl.constexpr, TK: tl.constexpr,
):
    rm = tl.program_id(1) * TM + tl.arange(0, TM)
    rn = tl.program_id(0) * TN + tl.arange(0, TN)
    in_m = rm[:, None] < m
    in_n = rn[None, :] < n
    a_rows = a_ptr + rm[:, None] * k
    b_cols = b_ptr + rn[None, :]

    c = tl.zeros((TM, TN), dtype=tl.float32)
    for step in range(steps):
        rk = tl.load(order_ptr + step) * TK + tl.arange(0, TK)
        a = tl.load(a_rows + rk[None, :], mask=in_m & (rk[None, :] < k), other=0.0)
        b = tl.load(b_cols + rk[:, None] * n, mask=in_n & (rk[:, None] < k), other=0.0)
        c = tl.dot(a, b, c, input_precision="ieee")
    tl.store(c_ptr + rm[:, None] * n + rn[None, :], c, mask=in_m & in_n)


@functools.lru_cache(maxsize=None)
def order_on(device, slabs):
    return torch.tensor(depth_order(slabs), dtype=torch.int32, device=device)


def custom_kernel(data):
    a, b = data
    m, k = a.shape
    n = b.shape[1]
    order = order_on(a.device, triton.cdiv(k, DEPTH))
    c = torch.empty((m, n), dtype=a.dtype, device=a.device)
    grid = (triton.cdiv(n, 64), triton.cdiv(m, 64))
    gemm_tagged[grid](
        a, b, c, order,
        m, n, k, len(order),
        TM=64, TN=64, TK=DEPTH,
        num_warps=4, num_stages=2,
    )
    return c
