"""Bucketed embedding gradient.

Every id has a bucket of eight token slots. Rows are summed from their buckets
with independent loads and written once. Tokens that overflow a bucket go on a
spill list, and a persistent kernel adds those with vector atomics. So a hot id
never serializes a program. Short batches skip the buckets and scatter directly.
"""
import torch
import triton
import triton.language as tl

VOCAB = 32000
SLOTS = 8
SHORT = VOCAB * SLOTS // 4


@triton.jit
def deal(ids_ptr, size_ptr, bucket_ptr, spill_ptr, n, V: tl.constexpr, SLOTS: tl.constexpr):
    tok = tl.program_id(0) * 128 + tl.arange(0, 128)
    word = tl.load(ids_ptr + tok, mask=tok < n, other=0).to(tl.int32)
    place = tl.atomic_add(size_ptr + word, 1, mask=word != 0, sem="relaxed")
    tl.store(bucket_ptr + word * SLOTS + place, tok, mask=(word != 0) & (place < SLOTS))
    over = ((word != 0) & (place >= SLOTS)).to(tl.int32)
    start = tl.atomic_add(size_ptr + V, tl.sum(over), sem="relaxed")
    tl.store(spill_ptr + start + tl.cumsum(over, 0) - 1, tok, mask=over != 0)


@triton.jit
def sum_buckets(grad_ptr, size_ptr, bucket_ptr, table_ptr, D: tl.constexpr, SLOTS: tl.constexpr, R: tl.constexpr):
    # high ids first: the crowded low rows are then still in L2 for the spill pass
    word = (tl.num_programs(0) - 1 - tl.program_id(0)) * R + tl.arange(0, R)[:, None]
    col = tl.arange(0, D)[None, :]
    size = tl.load(size_ptr + word)
    row = tl.zeros((R, D), tl.float32)
    for s in tl.static_range(SLOTS):
        tok = tl.load(bucket_ptr + word * SLOTS + s)
        row += tl.load(grad_ptr + tok * D + col, mask=s < size, other=0.0, eviction_policy="evict_first")
    tl.store(table_ptr + word * D + col, row)


@triton.jit
def add_spill(grad_ptr, ids_ptr, size_ptr, spill_ptr, table_ptr, V: tl.constexpr, D: tl.constexpr):
    col = tl.arange(0, D)
    for i in range(tl.program_id(0), tl.load(size_ptr + V), tl.num_programs(0)):
        tok = tl.load(spill_ptr + i)
        tl.atomic_add(table_ptr + tl.load(ids_ptr + tok) * D + col, tl.load(grad_ptr + tok * D + col), sem="relaxed")


@triton.jit
def scatter(grad_ptr, ids_ptr, table_ptr, D: tl.constexpr):
    word = tl.load(ids_ptr + tl.program_id(0))
    if word != 0:
        col = tl.arange(0, D)
        tl.atomic_add(table_ptr + word * D + col, tl.load(grad_ptr + tl.program_id(0) * D + col), sem="relaxed")


def run(grad, ids):
    grad, ids = grad.contiguous(), ids.contiguous()
    n, d = grad.shape
    if n <= SHORT:
        table = grad.new_zeros(VOCAB, d)
        table.index_add_(0, ids, grad)
        table[0].zero_()
        return table
    sizes = ids.new_zeros(VOCAB + 1, dtype=torch.int32)  # the last one counts the spill
    buckets = sizes.new_empty(VOCAB * SLOTS)
    spill = sizes.new_empty(n)
    table = grad.new_empty(VOCAB, d)
    deal[(triton.cdiv(n, 128),)](ids, sizes, buckets, spill, n, VOCAB, SLOTS)
    sum_buckets[(VOCAB // 2,)](grad, sizes, buckets, table, d, SLOTS, 2, num_warps=4)
    add_spill[(1056,)](grad, ids, sizes, spill, table, VOCAB, d, num_stages=1)
    return table
