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

    xs = tl.make_block_ptr(x, (rows, inner), (inner, 1), (r0, 0), (R, D), (1, 0))
    ws = tl.make_block_ptr(w, (inner, cols), (cols, 1), (0, c0), (D, C), (1, 0))
    running = tl.zeros((R, C), z.dtype.element_ty)
    for _ in range(tl.cdiv(inner, D)):
        left = tl.load(xs, boundary_check=(0, 1), padding_option="zero")
        right = tl.load(ws, boundary_check=(0, 1), padding_option="zero")
        running = tl.dot(left, right, running, out_dtype=running.dtype)
        xs = tl.advance(xs, (0, D))
        ws = tl.advance(ws, (D, 0))
    zs = tl.make_block_ptr(z, (rows, cols), (cols, 1), (r0, c0), (R, C), (1, 0))
    tl.store(zs, running.to(z.dtype.element_ty), boundary_check=(0, 1))


def custom_kernel(data: input_t) -> output_t:
    x, w = data
    rows, inner = x.shape
    cols = w.size(1)
    z = torch.empty((rows, cols), dtype=torch.float16, device=x.device)
    tiles = triton.cdiv(rows, 128) * triton.cdiv(cols, 128)
    banded_hgemm[(tiles,)](x, w, z, rows, cols, inner, BAND, 128, 128, 64, num_warps=8, num_stages=3)
    return z
