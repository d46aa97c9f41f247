import torch
import triton
import triton.language as tl


@triton.jit
def hprod(pa, pb, pc, m, n, k, SQ: tl.constexpr, DEEP: tl.constexpr):
    # edge tiles wrap round on load, which leaves only the depth to mask
    down, right = tl.swizzle2d(tl.program_id(0), tl.program_id(1), tl.num_programs(0), tl.num_programs(1), 8)
    i = down * SQ + tl.arange(0, SQ)
    j = right * SQ + tl.arange(0, SQ)
    d = tl.arange(0, DEEP)
    pa += (i % m)[:, None] * k + d[None, :]
    pb += d[:, None] * n + (j % n)[None, :]
    total = tl.zeros((SQ, SQ), tl.float32)
    for done in range(0, k, DEEP):
        more = d < k - done
        total = tl.dot(tl.load(pa, more[None, :], 0.0), tl.load(pb, more[:, None], 0.0), total)
        pa += DEEP
        pb += DEEP * n
    tl.store(pc + i[:, None] * n + j[None, :], total.to(tl.float16), (i < m)[:, None] & (j < n)[None, :])


def run(a, b, c):
    (m, k), n = a.shape, b.shape[1]
    tiles = triton.cdiv(m, 128), triton.cdiv(n, 128)
    hprod[tiles](a, b, c, m, n, k, SQ=128, DEEP=64, num_warps=8, num_stages=2)
