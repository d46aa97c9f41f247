import torch
import triton
import triton.language as tl
from task import input_t, output_t

# Programs that share one output tile. They take depth steps in turn, like cards from a deck.
HANDS = 4


@triton.jit
def _to_nearest(v):
    # The tensor cores truncate; rounding first removes the bias.
    return ((v.to(tl.int32, bitcast=True) + 4096) & -8192).to(tl.float32, bitcast=True)


@triton.jit
def _dealt_product(Left, Right, Out, rows, cols, depth, HANDS: tl.constexpr):
    per_row = tl.cdiv(cols, 64)
    r = (tl.program_id(0) // per_row * 128 + tl.arange(0, 128))[:, None]
    c = (tl.program_id(0) % per_row * 64 + tl.arange(0, 64))[None, :]
    share = tl.zeros([128, 64], dtype=tl.float32)
    for card in range(tl.program_id(1), tl.cdiv(depth, 32), HANDS):
        z = card * 32 + tl.arange(0, 32)
        lhs = tl.load(Left + r * depth + z[None, :], mask=(r < rows) & (z[None, :] < depth), other=0.0)
        rhs = tl.load(Right + z[:, None] * cols + c, mask=(z[:, None] < depth) & (c < cols), other=0.0)
        share += tl.dot(_to_nearest(lhs), _to_nearest(rhs), input_precision="tf32")
    on_page = (r < rows) & (c < cols)
    tl.store(Out + r * cols + c, share, mask=on_page)


def custom_kernel(data: input_t) -> output_t:
    left, right = data
    rows, depth = left.shape
    cols = right.size(1)
    allocate = left.new_empty if HANDS == 1 else left.new_zeros
    out = allocate((rows, cols))
    grid = (triton.cdiv(rows, 128) * triton.cdiv(cols, 64), HANDS)
    _dealt_product[grid](left, right, out, rows, cols, depth, HANDS)
    return out
