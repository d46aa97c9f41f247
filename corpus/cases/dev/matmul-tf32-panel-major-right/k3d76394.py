import torch
import triton
import triton.language as tl

TILE = dict(BM=128, BN=128, BK=32)

# flag: (size, the tile edge that must divide it)
DIVISIBILITY = {
    "WHOLE_WIDTH": ("width", "BN"),
    "WHOLE_DEPTH": ("k", "BK"),
}


def specialise(table):
    return triton.heuristics({flag: lambda args: args[size] % args[edge] == 0 for flag, (size, edge) in table.items()})


@triton.jit
def to_nearest(x):
    # The tensor cores drop the low 13 bits; adding half of that first turns it into rounding.
    return (x.to(tl.int32, bitcast=True) + 4096).to(tl.float32, bitcast=True)


@triton.jit
def lay_out_panels(b, panels, k, n, BN: tl.constexpr, BK: tl.constexpr):
    """panels[step, column, d] = b[step * BK + d, column], with zeros past either edge."""
    column = tl.program_id(0) * BN + tl.arange(0, BN)
    d = tl.arange(0, BK)
    depth = tl.program_id(1) * BK + d
    present = (depth[:, None] < k) & (column[None, :] < n)
    block = tl.load(b + depth[:, None] * n + column[None, :], mask=present, other=0.0)
    step = panels + tl.program_id(1) * tl.num_programs(0) * BN * BK
    tl.store(step + column[None, :] * BK + d[:, None], to_nearest(block))


@triton.jit
def tile_of(index, down, across, BAND: tl.constexpr):
    band = index // (BAND * across)
    tall = tl.minimum(down - band * BAND, BAND)
    within = index % (BAND * across)
    return band * BAND + within % tall, within // tall


@triton.jit
def read_panel(pointers, column, width, WHOLE_WIDTH: tl.constexpr):
    if WHOLE_WIDTH:
        panel = tl.load(pointers)
    else:
        panel = tl.load(pointers, mask=column[None, :] < width, other=0.0)
    return panel


@specialise(DIVISIBILITY)
@triton.jit
def panel_product(a, panels, c, m, n, k, width,
                  BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
                  WHOLE_DEPTH: tl.constexpr, WHOLE_WIDTH: tl.constexpr):
    i, j = tile_of(tl.program_id(0), tl.cdiv(m, BM), tl.cdiv(width, BN), 4)
    row = i * BM + tl.arange(0, BM)
    column = j * BN + tl.arange(0, BN)
    d = tl.arange(0, BK)
    left = a + tl.minimum(row, m - 1)[:, None] * k + d[None, :]
    right = panels + column[None, :] * BK + d[:, None]

    acc = tl.zeros([BM, BN], tl.float32)
    for _ in range(k // BK):
        acc = tl.dot(to_nearest(tl.load(left)), read_panel(right, column, width, WHOLE_WIDTH), acc, input_precision="tf32")
        left += BK
        right += width * BK
    if not WHOLE_DEPTH:
        last = tl.load(left, mask=d[None, :] < k % BK, other=0.0)
        acc = tl.dot(to_nearest(last), read_panel(right, column, width, WHOLE_WIDTH), acc, input_precision="tf32")

    tl.store(c + row[:, None] * n + column[None, :], acc, mask=(row[:, None] < m) & (column[None, :] < n))


def check_operands(a, b):
    if a.dim() != 2 or b.dim() != 2 or a.shape[1] != b.shape[0]:
        raise ValueError(f"cannot multiply {tuple(a.shape)} by {tuple(b.shape)}")
    if a.dtype != torch.float32 or b.dtype != torch.float32:
        raise TypeError("both operands must be float32")
    if not (a.is_contiguous() and b.is_contiguous()):
        raise ValueError("both operands must be contiguous")


def panel_major(b):
    """TF32 instructions want the depth innermost in both operands."""
    k, n = b.shape
    across = triton.cdiv(n, TILE["BN"])
    steps = triton.cdiv(k, TILE["BK"])
    panels = b.new_empty(steps, across * TILE["BN"], TILE["BK"])
    lay_out_panels[(across, steps)](
        b,
        panels,
        k,
        n,
        BN=TILE["BN"],
        BK=TILE["BK"],
    )
    return panels


def run(a, b):
    check_operands(a, b)
    (m, k), n = a.shape, b.shape[1]
    panels = panel_major(b)
    width = panels.shape[1]
    c = a.new_empty(m, n)
    tiles = triton.cdiv(m, TILE["BM"]) * triton.cdiv(width, TILE["BN"])
    panel_product[(tiles,)](
        a,
        panels,
        c,
        m,
        n,
        k,
        width,
        num_warps=8,
        num_stages=3,
        **TILE,
    )
    return c
