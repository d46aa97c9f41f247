"""Embedding gradient without float atomics and without a memset.

link_tokens threads the tokens of each id onto linked lists with atomic_xchg.
sum_lists gives each table row one warp, which walks the lists and writes the row
once. Each id has WAYS lists, so a hot id has several loads in flight.

The gather clears the heads that it has read. The workspace is then ready for
the next call.
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl

ROWS = 32000
WAYS = 4
NIL = -1


@triton.jit
def link_tokens(
    ids,
    heads,
    links,
    count,
    WAYS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    tok = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    word = tl.load(ids + tok, mask=tok < count, other=0)
    real = word != 0
    before = tl.atomic_xchg(heads + word * WAYS + tok % WAYS, tok, mask=real, sem="relaxed")
    tl.store(links + tok, before, mask=real)


@triton.jit
def sum_lists(
    grad,
    heads,
    links,
    table,
    D: tl.constexpr,
    WAYS: tl.constexpr,
):
    word = tl.program_id(0)
    col = tl.arange(0, D)
    my_heads = heads + word * WAYS + tl.arange(0, WAYS)
    cursor = tl.load(my_heads)

    total = tl.zeros([D], tl.float32)
    while tl.max(cursor, 0) >= 0:
        alive = cursor >= 0
        following = tl.load(links + cursor, mask=alive, other=-1)
        rows = tl.load(grad + cursor[:, None] * D + col[None, :], mask=alive[:, None], other=0.0)
        total += tl.sum(rows, 0)
        cursor = following

    tl.store(table + word * D + col, total, cache_modifier=".cs")
    tl.debug_barrier()
    tl.store(my_heads, tl.full([WAYS], -1, tl.int32))


class ListWorkspace:
    """List heads for every id, and one link for each token."""

    def __init__(self, device: torch.device):
        self.heads = torch.full((ROWS, WAYS), NIL, dtype=torch.int32, device=device)
        self.links = torch.empty(0, dtype=torch.int32, device=device)

    def reserve(self, tokens: int) -> None:
        if self.links.numel() < tokens:
            self.links = self.links.new_empty(tokens)


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.workspaces = {}

    def forward(self, grad, ids):
        tokens, d = grad.shape
        assert ids.numel() == tokens
        assert d == triton.next_power_of_2(d), "the row width must be a power of two"
        assert tokens * d < 2**31, "offsets are 32-bit"

        ws = self.workspaces.get(grad.device)
        if ws is None:
            ws = self.workspaces[grad.device] = ListWorkspace(grad.device)
        ws.reserve(tokens)

        link_tokens[(triton.cdiv(tokens, 256),)](
            ids.contiguous(), ws.heads, ws.links, tokens, WAYS=WAYS, BLOCK=256, num_warps=8
        )
        table = grad.new_empty((ROWS, d))
        sum_lists[(ROWS,)](grad.contiguous(), ws.heads, ws.links, table, D=d, WAYS=WAYS, num_warps=1)
        return table
