import torch
import triton
import triton.language as tl
from task import input_t, output_t

BAND = 4


@triton.jit
def banded_hgemm(x, w, z, rows, cols, inner, BAND: tl.constexpr, R: tl.constexpr, C: tl.constexpr, D: tl.constexpr):
    # Walk down narrow bands of columns so that a band of w stays in L2.
    per_band = BAND * tl.cdiv(rows, R)
    band = tl.program_id(0) // per_band
    rest = tl.program_id(0) % per_band
    breadth = tl.minimum(tl.cdiv(cols, C) - band * BAND, BAND)
    r0 = rest // breadth * R
    c0 = (band * BAND + rest % breadth) * C

    rs, cs, ds = r0 + tl.arange(0, R)[:, None], c0 + tl.arange(0, C)[None, :], tl.arange(0, D)
    xs, ws = x + rs * inner + ds[None, :], w + ds[:, None] * cols + cs
    running = tl.zeros((R, C), z.dtype.element_ty)
    for done in range(0, inner, D):
        left = tl.load(xs, (rs < rows) & (ds[None, :] < inner - done), 0.0)
        right = tl.load(ws, (ds[:, None] < inner - done) & (cs < cols), 0.0)
        running = tl.dot(left, right, running, out_dtype=running.dtype)
        xs += D
        ws += D * cols
    zs = z + rs * cols + cs
    tl.store(zs, running.to(z.dtype.element_ty), (rs < rows) & (cs < cols))


def custom_kernel(data: input_t) -> output_t:
    x, w = data
    rows, inner = x.shape
    cols = w.size(1)
    z = torch.empty((rows, cols), dtype=torch.float16, device=x.device)
    tiles = triton.cdiv(rows, 128) * triton.cdiv(cols, 128)
    banded_hgemm[(tiles,)](x, w, z, rows, cols, inner, BAND, 128, 128, 64, num_warps=8, num_stages=3)
    return z
