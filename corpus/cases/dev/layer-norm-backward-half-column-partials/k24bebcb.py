import torch
import triton
import triton.language as tl


@triton.jit
def backward_rows(G, X, W, DX, PART, M, N: tl.constexpr):
    pid = tl.program_id(0)
    c = tl.arange(0, N)
    w = tl.load(W + c)[None, :]
    dw = tl.zeros((2, N), tl.float32)
    db = tl.zeros((2, N), tl.float32)
    for r0 in tl.range(pid * 2, M, tl.num_programs(0) * 2, num_stages=3):
        r = r0 + tl.arange(0, 2)[:, None]
        at = r * N + c[None, :]
        x = tl.load(X + at, r < M, 0.0)
        g = tl.load(G + at, r < M, 0.0)
        x -= tl.sum(x, 1)[:, None] / N
        inv = tl.rsqrt(tl.sum(x * x, 1) / N + 1e-5)[:, None]
        x *= inv
        s = g * w
        dx = s - tl.sum(s, 1)[:, None] / N - x * (tl.sum(s * x, 1)[:, None] / N)
        tl.store(DX + at, dx * inv, r < M, cache_modifier=".cs")
        dw += g * x
        db += g
    tl.store(PART + pid * 2 * N + c, tl.sum(dw, 0).to(tl.float16))
    tl.store(PART + pid * 2 * N + N + c, tl.sum(db, 0).to(tl.float16))


@triton.jit
def fold_columns(PART, DW, DB, P, N: tl.constexpr):
    c = tl.program_id(0) * 16 + tl.arange(0, 16)
    p = tl.arange(0, 512)[:, None]
    src = PART + p * 2 * N + c[None, :]
    tl.store(DW + c, tl.sum(tl.load(src, p < P, 0.0).to(tl.float32), 0))
    tl.store(DB + c, tl.sum(tl.load(src + N, p < P, 0.0).to(tl.float32), 0))


def run(grad, x, weight):
    m, n = x.shape
    programs = min(396, triton.cdiv(m, 2))
    part = x.new_empty(programs, 2, n, dtype=torch.float16)
    dx, dw, db = torch.empty_like(x), x.new_empty(n), x.new_empty(n)
    backward_rows[(programs,)](grad, x, weight, dx, part, m, n, num_warps=4)
    fold_columns[(n // 16,)](part, dw, db, programs, n, num_warps=8)
    return dx, dw, db
