#!POPCORN leaderboard matmul_fp16
import torch
import triton
import triton.language as tl
from triton.runtime.errors import OutOfResources
from task import input_t, output_t

# (rows, cols, depth, stages), deepest pipeline first
LADDER = (
    (128, 128, 64, 3),
    (64, 128, 32, 2),
)
BAND = 8


@triton.jit
def hgemm_banded(pa, pb, pc, m, n, k,
                 BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, BAND: tl.constexpr):
    bi, bj = tl.swizzle2d(tl.program_id(0) // tl.cdiv(n, BN), tl.program_id(0) % tl.cdiv(n, BN),
                          tl.cdiv(m, BM), tl.cdiv(n, BN), BAND)
    gi = bi * BM + tl.arange(0, BM)[:, None]
    gj = bj * BN + tl.arange(0, BN)[None, :]
    gk = tl.arange(0, BK)
    lhs = pa + gi * k + gk[None, :]
    rhs = pb + gk[:, None] * n + gj
    acc = tl.zeros((BM, BN), dtype=tl.float32)
    for it in range(tl.cdiv(k, BK)):
        rest = k - it * BK
        x = tl.load(lhs, mask=(gi < m) & (gk[None, :] < rest), other=0.0)
        y = tl.load(rhs, mask=(gk[:, None] < rest) & (gj < n), other=0.0)
        acc = tl.dot(x.to(tl.float16), y.to(tl.float16), acc)
        lhs += BK
        rhs += BK * n
    tl.store(pc + gi * n + gj, acc.to(tl.float16), mask=(gi < m) & (gj < n))


_too_big = set()


def custom_kernel(data: input_t) -> output_t:
    # half operands feed the tensor cores at twice the TF32 rate
    a, b = (t.half() for t in data)
    m, k = a.shape
    n = b.shape[1]
    c = a.new_empty((m, n))
    for rung in LADDER:
        if rung in _too_big:
            continue
        bm, bn, bk, stages = rung
        try:
            hgemm_banded[(triton.cdiv(m, bm) * triton.cdiv(n, bn),)](
                a, b, c, m, n, k, bm, bn, bk, BAND, num_warps=8, num_stages=stages)
            return c
        except OutOfResources:
            # shared memory per SM differs between parts; remember and step down
            _too_big.add(rung)
    raise RuntimeError("no tile fits this device")
