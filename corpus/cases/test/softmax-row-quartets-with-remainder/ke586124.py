import torch
import triton
import triton.language as tl

GROUP = 4


@triton.jit
def normalise_rows(src, dst, first, width, ROWS: tl.constexpr, SPAN: tl.constexpr):
    col = tl.arange(0, SPAN)
    inside = col < width
    start = (first + tl.program_id(0).to(tl.int64) * ROWS) * width
    for r in range(ROWS):
        z = tl.load(src + start + r * width + col, inside, float("-inf"))
        e = tl.exp(z - tl.max(z))
        tl.store(dst + start + r * width + col, e / tl.sum(e), inside)


def peel(x, out, span):
    """Handle the leading rows singly, so that what is left divides into whole groups."""
    lead = (x.shape[0] - 1) % GROUP + 1
    normalise_rows[(lead,)](x, out, 0, x.shape[1], ROWS=1, SPAN=span, num_warps=8)
    return lead


def sweep(x, out, lead, span):
    groups = (x.shape[0] - lead) // GROUP
    if groups:
        normalise_rows[(groups,)](x, out, lead, x.shape[1], ROWS=GROUP, SPAN=span, num_warps=8)


def run(x, out):
    span = triton.next_power_of_2(x.shape[1])
    sweep(x, out, peel(x, out, span), span)
    return out
