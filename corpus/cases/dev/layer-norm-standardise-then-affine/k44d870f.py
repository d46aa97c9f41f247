import torch
import triton
import triton.language as tl


@triton.jit
def standardise(X, Z, D, eps, D_POW2: tl.constexpr):
    start = tl.program_id(0).to(tl.int64) * D
    d = tl.arange(0, D_POW2)
    x = tl.load(X + start + d, mask=d < D, other=0.0)
    centred = tl.where(d < D, x - tl.sum(x, axis=0) / D, 0.0)
    spread = tl.sqrt(tl.sum(centred * centred, axis=0) / D + eps)
    tl.store(Z + start + d, centred / spread, mask=d < D)


@triton.jit
def scale_and_shift(Z, GAMMA, BETA, R, D, RB: tl.constexpr, DB: tl.constexpr):
    # a 2-D tile, so that each gamma and beta is fetched once for RB rows
    r = (tl.program_id(0) * RB + tl.arange(0, RB)).to(tl.int64)[:, None]
    d = (tl.program_id(1) * DB + tl.arange(0, DB))[None, :]
    cell = Z + r * D + d
    keep = (r < R) & (d < D)
    tl.store(cell, tl.load(cell, mask=keep) * tl.load(GAMMA + d, mask=d < D) + tl.load(BETA + d, mask=d < D), mask=keep)


def is_affine(*params):
    """Mirrors nn.LayerNorm(elementwise_affine=...)."""
    return any(p is not None and p.numel() > 0 for p in params)


def custom_kernel(data):
    x, gamma, beta, eps = data
    R, D = x.shape
    z = torch.empty_like(x)
    standardise[(R,)](x, z, D, eps, D_POW2=triton.next_power_of_2(D), num_warps=4 if D <= 2048 else 8)
    if is_affine(gamma, beta):
        scale_and_shift[(triton.cdiv(R, 8), triton.cdiv(D, 256))](z, gamma, beta, R, D, RB=8, DB=256)
    return z
