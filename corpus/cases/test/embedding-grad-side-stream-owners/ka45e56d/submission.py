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
    elect[(triton.cdiv(t, 256),)](ids, owner, t)

    def clear():
        clear_unowned[(triton.cdiv(VOCABULARY, 16),)](owner, table, VOCABULARY, d, 16)

    def fill():
        for owners in (True, False):
            deposit[(triton.cdiv(t, 4),)](grad, ids, owner, table, t, d, 4, owners)

    if t < 4096:
        clear()
        fill()
    else:
        with forked(grad.device) as side:
            fill()
            with torch.cuda.stream(side):
                clear()
    return table
