import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

VOCABULARY = 32000
CAPACITY = 128


@triton.jit
def file_tokens(ids, fill, bucket, chain_head, chain_next, tokens, CAP: tl.constexpr):
    """Invert ids. A token takes a place in its id's bucket, or joins a linked list if that is full."""
    gdc_launch_dependents()
    t = tl.program_id(0) * 128 + tl.arange(0, 128)
    word = tl.load(ids + t, mask=t < tokens, other=0).to(tl.int32)
    counted = word != 0
    place = tl.atomic_add(fill + word, 1, mask=counted, sem="relaxed")
    tl.store(bucket + word * CAP + place, t, mask=counted & (place < CAP))
    spilled = counted & (place >= CAP)
    previous = tl.atomic_xchg(chain_head + word, t, mask=spilled, sem="relaxed")
    tl.store(chain_next + t, previous, mask=spilled)


@triton.jit
def write_rows(grad, fill, bucket, chain_head, chain_next, table, CAP: tl.constexpr, D: tl.constexpr):
    """One warp writes one table row exactly once, and clears its counter for the next call."""
    word = tl.program_id(0)
    d = tl.arange(0, D)
    mine = bucket + word * CAP
    gdc_wait()
    n = tl.load(fill + word)
    t0 = tl.load(mine)
    t1 = tl.load(mine + 1)
    row = tl.load(grad + t0 * D + d, mask=n > 0, other=0.0, eviction_policy="evict_first")
    row += tl.load(grad + t1 * D + d, mask=n > 1, other=0.0, eviction_policy="evict_first")

    held = tl.minimum(n, CAP)
    for j in range(2, held, 4):
        for u in tl.static_range(4):
            t = tl.load(mine + j + u, mask=j + u < held, other=0)
            row += tl.load(grad + t * D + d, mask=j + u < held, other=0.0, eviction_policy="evict_first")
    if n > CAP:
        # The count bounds the walk, so the list needs no end mark and no reset.
        link = tl.load(chain_head + word)
        for _ in range(n - CAP):
            row += tl.load(grad + link * D + d)
            link = tl.load(chain_next + link)

    tl.store(table + word * D + d, row, cache_modifier=".cs")
    tl.debug_barrier()
    tl.store(fill + word, 0, mask=n > 0)


_index = {}


def custom_kernel(data):
    grad, ids = data
    tokens, width = grad.shape
    key = (grad.device, tokens)
    if key not in _index:
        sizes = (VOCABULARY, VOCABULARY * CAPACITY, VOCABULARY, tokens)
        _index[key] = [torch.zeros(size, dtype=torch.int32, device=grad.device) for size in sizes]
    index = _index[key]
    grad = grad.contiguous()
    table = grad.new_empty((VOCABULARY, width))
    file_tokens[(triton.cdiv(tokens, 128),)](ids.contiguous(), *index, tokens, CAPACITY, num_warps=4)
    write_rows[(VOCABULARY,)](grad, *index, table, CAPACITY, width, num_warps=1, num_stages=1, launch_pdl=True)
    return table
