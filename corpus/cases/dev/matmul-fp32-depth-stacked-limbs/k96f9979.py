import torch
import triton
import triton.language as tl

# One half-precision GEMM over operands stacked along the depth:
#   [a0 | a0 | a1] . [b0 | b1 | b0]
PLANES = 3
CHUNK = 256
LEFT_ORDER = 0b100
RIGHT_ORDER = 0b010


@triton.jit
def stack_limbs(src, dst, unscale, lines, depth, padded, line_stride, depth_stride,
                ORDER: tl.constexpr, PLANES: tl.constexpr, LINES: tl.constexpr, SPAN: tl.constexpr):
    line = tl.program_id(0) * LINES + tl.arange(0, LINES)
    inside = line < lines
    lane = tl.arange(0, SPAN)
    source = src + line[:, None] * line_stride

    largest = tl.zeros([LINES, SPAN], tl.float32)
    for at in range(0, depth, SPAN):
        d = (at + lane)[None, :]
        x = tl.load(source + d * depth_stride, mask=inside[:, None] & (d < depth), other=0.0)
        largest = tl.maximum(largest, tl.abs(x))

    # A power of two that brings each line's largest entry to 2^13.
    exponent = tl.maximum(tl.max(largest, 1).to(tl.int32, bitcast=True) >> 23, 14)
    scale = ((267 - exponent) << 23).to(tl.float32, bitcast=True)
    tl.store(unscale + line, ((exponent - 13) << 23).to(tl.float32, bitcast=True), mask=inside)

    target = dst + line[:, None] * (PLANES * padded)
    for at in range(0, padded, SPAN):
        d = (at + lane)[None, :]
        x = tl.load(source + d * depth_stride, mask=inside[:, None] & (d < depth), other=0.0) * scale[:, None]
        head = x.to(tl.float16)
        rest = (x - head.to(tl.float32)).to(tl.float16)
        for plane in tl.static_range(PLANES):
            if (ORDER >> plane) & 1:
                tl.store(target + plane * padded + d, rest, mask=inside[:, None])
            else:
                tl.store(target + plane * padded + d, head, mask=inside[:, None])


@triton.jit
def stacked_product(lhs, rhs, lhs_unscale, rhs_unscale, out, m, n, depth, pitch,
                    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, CHUNK: tl.constexpr):
    rows = tl.program_id(1) * BM + tl.arange(0, BM)
    cols = tl.program_id(0) * BN + tl.arange(0, BN)
    lane = tl.arange(0, BK)
    left = lhs + (rows % m)[:, None] * pitch + lane[None, :]
    right = rhs + (cols % n)[None, :] * pitch + lane[:, None]

    total = tl.zeros([BM, BN], tl.float32)
    for base in range(0, depth, CHUNK):
        # Tensor cores truncate as they accumulate, so the chains are kept short.
        part = tl.zeros([BM, BN], tl.float32)
        for step in range(0, CHUNK, BK):
            part = tl.dot(tl.load(left + base + step), tl.load(right + base + step), part)
        total += part

    total *= tl.load(lhs_unscale + rows % m)[:, None]
    total *= tl.load(rhs_unscale + cols % n)[None, :]
    tl.store(out + rows[:, None] * n + cols[None, :], total, mask=(rows[:, None] < m) & (cols[None, :] < n))


class Stacked:
    """An operand with its depth innermost, padded with zeros to whole chunks."""

    def __init__(self, matrix, order):
        self.lines, depth = matrix.shape
        padded = triton.cdiv(depth, CHUNK) * CHUNK
        self.limbs = matrix.new_empty((self.lines, PLANES, padded), dtype=torch.float16)
        self.unscale = matrix.new_empty(self.lines)
        stack_limbs[(triton.cdiv(self.lines, 16),)](
            matrix,
            self.limbs,
            self.unscale,
            self.lines,
            depth,
            padded,
            *matrix.stride(),
            ORDER=order,
            PLANES=PLANES,
            LINES=16,
            SPAN=128,
        )

    @property
    def depth(self):
        return self.limbs.size(-1)

    @property
    def pitch(self):
        return self.limbs.stride(0)


def run(a, b, out):
    if a.shape[1] != b.shape[0]:
        raise ValueError("the inner sizes differ")
    left = Stacked(a, LEFT_ORDER)
    right = Stacked(b.t(), RIGHT_ORDER)
    assert left.depth == right.depth and left.depth % CHUNK == 0
    m, n = left.lines, right.lines
    stacked_product[(triton.cdiv(n, 128), triton.cdiv(m, 128))](
        left.limbs,
        right.limbs,
        left.unscale,
        right.unscale,
        out,
        m,
        n,
        left.depth,
        left.pitch,
        BM=128,
        BN=128,
        BK=64,
        CHUNK=CHUNK,
        num_warps=8,
        num_stages=3,
    )
    return out
