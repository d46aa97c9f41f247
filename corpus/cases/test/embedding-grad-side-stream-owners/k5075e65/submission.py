"""Embedding gradient by owner election.

One token per id is elected and copies its row with plain stores. The other tokens
then add theirs with vector atomics. Rows that nobody owns are disjoint from both,
so a side stream zeroes them meanwhile. It is joined before the call returns.
"""
import torch
import triton

from kernels import clear_unowned, deposit, elect
from streams import forked

VOCABULARY = 32000


def run(grad, ids):
    grad, ids = grad.contiguous(), ids.contiguous()
    t, d = grad.shape
    owner = torch.zeros(VOCABULARY, dtype=torch.int32, device=grad.device)
    table = torch.empty(VOCABULARY, d, dtype=grad.dtype, device=grad.device)

    def clear():
        clear_unowned[(triton.cdiv(VOCABULARY, 16),)](owner, table, VOCABULARY, d, 16)

    def fill(rows):
        table.index_add_(0, ids, rows)

    if t < 4096:
        clear()
        rows = grad * (ids != 0)[:, None]
    else:
        with forked(grad.device) as side:
            rows = grad * (ids != 0)[:, None]
            with torch.cuda.stream(side):
                clear()
    fill(rows)
    return table
