"""Single-precision GEMM on half-width tensor cores.

A float is cut into limbs that add up to it. Limb products are exact in the accumulator, and
those whose order is beyond the width of the significand are left out.
"""
import math

import torch
import triton
import triton.language as tl
from task import input_t, output_t

LIMB = torch.float16
TILE_M, TILE_N, TILE_K = 128, 64, 32
CUT = 32


@triton.jit
def row_gains(src, gains, rows, cols, row_stride, col_stride, CUT: tl.constexpr):
    # The power of two that brings each row's largest entry to [2**13, 2**14).
    r = tl.program_id(0) * CUT + tl.arange(0, CUT)
    peak = tl.zeros((CUT, 4 * CUT), tl.float32)
    for start in range(0, cols, 4 * CUT):
        c = start + tl.arange(0, 4 * CUT)[None, :]
        inside = (r[:, None] < rows) & (c < cols)
        entry = tl.load(src + r[:, None] * row_stride + c * col_stride, mask=inside, other=0.0)
        peak = tl.maximum(peak, tl.abs(entry))
    exponent = tl.max(peak, 1).to(tl.int32, bitcast=True) >> 23
    tl.store(gains + r, (tl.minimum(267 - exponent, 252) << 23).to(tl.float32, bitcast=True))


@triton.jit
def cut_limbs(src, gains, dst, rows, cols, row_stride, col_stride, pitch, plane,
              LIMBS: tl.constexpr, CUT: tl.constexpr):
    r = tl.program_id(0) * CUT + tl.arange(0, CUT)[:, None]
    c = tl.program_id(1) * CUT + tl.arange(0, CUT)[None, :]
    rest = tl.load(src + r * row_stride + c * col_stride, mask=(r < rows) & (c < cols), other=0.0)
    rest = rest * tl.load(gains + r)
    for index in tl.static_range(LIMBS):
        limb = rest.to(dst.dtype.element_ty)
        tl.store(dst + index * plane + r * pitch + c, limb)
        rest = rest - limb.to(tl.float32)


@triton.jit
def one_order(part, a_tile, b_tile, a_plane, b_plane, ORDER: tl.constexpr):
    for i in tl.static_range(ORDER + 1):
        lhs = tl.load(a_tile + i * a_plane)
        rhs = tl.load(b_tile + (ORDER - i) * b_plane)
        part = tl.dot(lhs, rhs, part)
    return part


@triton.jit
def limb_gemm(a, b, a_gains, b_gains, out, m, n, pitch, a_plane, b_plane,
              ORDERS: tl.constexpr, TM: tl.constexpr, TN: tl.constexpr, TK: tl.constexpr):
    rows = tl.program_id(1) * TM + tl.arange(0, TM)
    cols = tl.program_id(0) * TN + tl.arange(0, TN)
    depth = tl.arange(0, TK)
    a_tile = a + rows[:, None] * pitch + depth[None, :]
    b_tile = b + cols[None, :] * pitch + depth[:, None]
    total = tl.zeros((TM, TN), tl.float32)
    for _ in range(0, pitch, TK):
        # Small terms first. The running total stays outside the tensor cores, which truncate.
        part = tl.zeros((TM, TN), tl.float32)
        for step in tl.static_range(ORDERS):
            part = one_order(part, a_tile, b_tile, a_plane, b_plane, ORDERS - 1 - step)
        total = tl.fma(part, tl.full((TM, TN), 1.0, tl.float32), total)
        a_tile += TK
        b_tile += TK
    total = total / tl.load(a_gains + rows)[:, None] / tl.load(b_gains + cols)[None, :]
    inside = (rows[:, None] < m) & (cols[None, :] < n)
    tl.store(out + rows[:, None] * n + cols[None, :], total, mask=inside)


def significand(dtype):
    return 1 - round(math.log2(torch.finfo(dtype).eps))


def limbs_for(tensor):
    return triton.cdiv(significand(tensor.dtype), significand(LIMB))


def round_up(size, unit):
    return triton.cdiv(size, unit) * unit


def planes(matrix, unit):
    """(limbs, rows, depth), zero-padded to whole tiles so that the main loop needs no masks."""
    rows, depth = matrix.shape
    shape = (limbs_for(matrix), round_up(rows, unit), round_up(depth, TILE_K))
    cut = torch.empty(shape, dtype=LIMB, device=matrix.device)
    grid = (shape[1] // CUT, shape[2] // CUT)
    gains = matrix.new_empty(shape[1])
    row_gains[grid[:1]](matrix, gains, rows, depth, *matrix.stride(), CUT=CUT)
    cut_limbs[grid](
        matrix, gains, cut, rows, depth, *matrix.stride(), cut.stride(1), cut.stride(0),
        LIMBS=shape[0], CUT=CUT,
    )
    return cut, gains


class Product:
    def __init__(self, a, b):
        if a.dim() != 2 or b.dim() != 2:
            raise ValueError("two matrices expected")
        if a.shape[1] != b.shape[0]:
            raise ValueError(f"inner sizes differ: {a.shape[1]} and {b.shape[0]}")
        if a.dtype != torch.float32 or b.dtype != torch.float32:
            raise TypeError("float32 operands expected")
        self.a, self.b = a, b
        self.m, self.n = a.shape[0], b.shape[1]
        self.out = a.new_empty(self.m, self.n)

    @property
    def trivial(self):
        return self.a.numel() == 0 or self.b.numel() == 0

    @property
    def orders(self):
        return max(map(limbs_for, (self.a, self.out)))

    def stage(self):
        # Both operands end up depth-major, as the tensor cores want them.
        self.a, self.a_gains = planes(self.a, TILE_M)
        self.b, self.b_gains = planes(self.b.t(), TILE_N)
        return self

    def multiply(self):
        a, b = self.a, self.b
        grid = (b.shape[1] // TILE_N, a.shape[1] // TILE_M)
        limb_gemm[grid](
            a, b, self.a_gains, self.b_gains, self.out, self.m, self.n,
            a.stride(1), a.stride(0), b.stride(0),
            ORDERS=self.orders, TM=TILE_M, TN=TILE_N, TK=TILE_K,
            num_warps=4, num_stages=3,
        )
        return self.out


def custom_kernel(data: input_t) -> output_t:
    a, b = data
    product = Product(a, b)
    if product.trivial:
        return product.out.zero_()
    return product.stage().multiply()
