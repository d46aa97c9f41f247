"""Embedding gradient without float atomics or a zero fill.

A tiny kernel threads the tokens of each id onto linked lists with atomic
exchanges. Then one program per table row follows its lists, adds the gradient
rows and writes the result once. There are two lists per id, to halve the longest
chain. The reader resets the heads, so the workspace is ready for the next call.
"""
import torch
import triton
import triton.language as tl

VOCABULARY, PADDING = 32000, 0


@triton.jit
def _link(IDS, HEAD, NEXT, T, PAD: tl.constexpr, BLOCK: tl.constexpr):
    t = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    ids = tl.load(IDS + t, mask=t < T, other=PAD).to(tl.int32)
    used = ids != PAD
    previous = tl.atomic_xchg(HEAD + 2 * ids + (t & 1), t, mask=used, sem="relaxed")
    tl.store(NEXT + t, previous, mask=used)


@triton.jit
def _gather(GRAD, HEAD, NEXT, TABLE, D: tl.constexpr):
    v = tl.program_id(0)
    c = tl.arange(0, D)
    a = tl.load(HEAD + 2 * v)
    b = tl.load(HEAD + 2 * v + 1)
    acc = tl.zeros((D,), tl.float32)
    while (a >= 0) | (b >= 0):
        after_a = tl.load(NEXT + a, mask=a >= 0, other=-1)
        after_b = tl.load(NEXT + b, mask=b >= 0, other=-1)
        ga = tl.load(GRAD + a * D + c, mask=a >= 0, other=0.0, eviction_policy="evict_first")
        gb = tl.load(GRAD + b * D + c, mask=b >= 0, other=0.0, eviction_policy="evict_first")
        acc += ga + gb
        a = after_a
        b = after_b
    tl.store(TABLE + v * D + c, acc, cache_modifier=".cs")
    tl.debug_barrier()
    tl.store(HEAD + 2 * v + tl.arange(0, 2), -1)


_lists = {}


def run(grad, ids):
    tokens, width = grad.shape
    key = (tokens, grad.device)
    if key not in _lists:
        _lists[key] = (torch.full((2 * VOCABULARY,), -1, dtype=torch.int32, device=grad.device),
                       torch.empty(tokens, dtype=torch.int32, device=grad.device))
    head, links = _lists[key]
    _link[(triton.cdiv(tokens, 256),)](ids.contiguous(), head, links, tokens, PADDING, 256, num_warps=8)
    table = grad.new_empty(VOCABULARY, width)
    _gather[(VOCABULARY,)](grad.contiguous(), head, links, table, width, num_warps=1)
    return table
