"""IEEE single-precision GEMM: swizzled tiles, clamped addressing and an unrolled depth loop."""
import dataclasses

import torch
import triton
import triton.language as tl


@triton.jit
def _locate(pid, tiles_m, tiles_n, SWIZZLE: tl.constexpr):
    per_stripe = SWIZZLE * tiles_n
    top = (pid // per_stripe) * SWIZZLE
    height = tl.minimum(tiles_m - top, SWIZZLE)
    within = pid % per_stripe
    across = within // height
    # Odd stripes run backwards and meet the columns of B that are still in L2.
    across = tl.where((pid // per_stripe) % 2 == 1, tiles_n - 1 - across, across)
    return top + within % height, across


@triton.jit
def _slab(acc, a_rows, b_cols, depth, K, N, RAGGED: tl.constexpr):
    if RAGGED:
        lhs = tl.load(a_rows + depth[None, :], mask=depth[None, :] < K, other=0.0)
        rhs = tl.load(b_cols + depth[:, None] * N, mask=depth[:, None] < K, other=0.0)
    else:
        lhs = tl.load(a_rows + depth[None, :])
        rhs = tl.load(b_cols + depth[:, None] * N)
    return tl.dot(lhs, rhs, acc, input_precision="ieee")


@triton.jit
def product_tiles(A, B, C, M, N, K, trips,
                  TM: tl.constexpr, TN: tl.constexpr, TK: tl.constexpr,
                  UNROLL: tl.constexpr, SWIZZLE: tl.constexpr, RAGGED: tl.constexpr):
    down, across = _locate(tl.program_id(0), tl.cdiv(M, TM), tl.cdiv(N, TN), SWIZZLE)
    rows = down * TM + tl.arange(0, TM)
    cols = across * TN + tl.arange(0, TN)
    # Lanes beyond the edge recompute a valid row or column, and the store drops them.
    a_rows = A + (rows % M)[:, None] * K
    b_cols = B + (cols % N)[None, :]
    depth = tl.arange(0, TK)
    acc = tl.zeros((TM, TN), tl.float32)
    for _ in range(trips):
        for _u in tl.static_range(UNROLL):
            acc = _slab(acc, a_rows, b_cols, depth, K, N, RAGGED)
            depth += TK
    inside = (rows[:, None] < M) & (cols[None, :] < N)
    tl.store(C + rows[:, None] * N + cols[None, :], acc, mask=inside)


@dataclasses.dataclass(frozen=True)
class Tile:
    m: int = 64
    n: int = 64
    k: int = 32
    unroll: int = 1
    swizzle: int = 8
    warps: int = 4
    stages: int = 3

    @property
    def reach(self):
        return self.k * self.unroll


@dataclasses.dataclass(frozen=True)
class Launch:
    m: int
    n: int
    k: int
    tile: Tile
    trips: int
    ragged: bool

    @classmethod
    def plan(cls, m, n, k, tile):
        return cls(m, n, k, tile, triton.cdiv(k, tile.reach), k % tile.reach != 0)

    @property
    def programs(self):
        return triton.cdiv(self.m, self.tile.m) * triton.cdiv(self.n, self.tile.n)

    def __call__(self, a, b, c):
        t = self.tile
        product_tiles[(self.programs,)](
            a, b, c, self.m, self.n, self.k, self.trips,
            TM=t.m, TN=t.n, TK=t.k, UNROLL=t.unroll, SWIZZLE=t.swizzle, RAGGED=self.ragged,
            num_warps=t.warps, num_stages=t.stages,
        )


def extents(a, b):
    if a.dim() != 2 or b.dim() != 2 or a.shape[1] != b.shape[0]:
        raise ValueError(f"cannot multiply {tuple(a.shape)} by {tuple(b.shape)}")
    return a.shape[0], b.shape[1], a.shape[1]


def dense_strides(shape):
    strides, step = [], 1
    for extent in reversed(shape):
        strides.append(step)
        step *= extent
    return strides[::-1]


def row_major(t):
    # An axis of one element may carry any stride.
    t = t.squeeze()
    (*found,), wanted = t.stride(), dense_strides(t.shape)
    return found == wanted


def addressable(t):
    return t.data_ptr() & t.element_size() - 1 == 0 and 0 < t.numel() < 1 << 32 - 1


def eligible(a, b):
    if not a.dtype == b.dtype in (torch.float32,):
        return False
    return all(row_major(t) and addressable(t) for t in (a, b))


def run(a, b):
    m, n, k = extents(a, b)
    if not eligible(a, b):
        # Strided views, other types and operands beyond 32-bit offsets.
        return torch.matmul(a, b)
    tile = Tile(m=128, k=16, unroll=2, warps=8) if m * n >= 1 << 20 else Tile()
    out = a.new_empty(m, n)
    Launch.plan(m, n, k, tile)(a, b, out)
    return out
