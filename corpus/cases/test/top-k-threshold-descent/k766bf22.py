import torch
import triton
import triton.language as tl
from task import input_t, output_t


@triton.jit
def descend(scores, best, width, k, SPAN: tl.constexpr):
    # Each round finds the next distinct value and gives it as many ranks as it has copies.
    row = tl.program_id(0).to(tl.int64)
    at = tl.arange(0, SPAN)
    rest = tl.load(scores + row * width + at, mask=at < width, other=float("-inf"))
    rank = tl.arange(0, 16)
    podium = tl.zeros([16], tl.float32)
    placed = tl.zeros([], tl.int32)
    while placed < k:
        level = tl.max(rest, 0)
        tied = rest == level
        podium = tl.where(rank >= placed, level, podium)
        placed += tl.maximum(tl.sum(tied.to(tl.int32), 0), 1)
        rest = tl.where(tied, float("-inf"), rest)
    tl.store(best + row * k + rank, podium, mask=rank < k)


def with_accessors(tensor, **accessors):
    """Give one tensor a few extra methods, without a subclass."""
    vars(tensor).update(accessors)
    return tensor


def custom_kernel(data: input_t) -> output_t:
    x, k = data
    rows, width = x.shape
    values = torch.empty((rows, k), dtype=x.dtype, device=x.device)
    raw = values.data

    def select():
        span = triton.next_power_of_2(width)
        descend[(rows,)](x, raw, width, k, SPAN=span, num_warps=8 if span > 2048 else 4)
        return raw

    ranked = select()
    return with_accessors(values, cutoff=lambda: ranked[:, -1], winner=lambda: ranked[:, 0])
