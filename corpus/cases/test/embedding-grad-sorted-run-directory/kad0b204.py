"""Embedding gradient with no atomics and no zero fill.

1. Each chunk of tokens is sorted by id with tl.sort. Equal ids then form a run. The
   ends of every run go into a directory indexed by (id, chunk).
2. One program for each table row reads its line of the directory, adds up its runs,
   and writes the row once. It also wipes the line for the next call.

The order of the additions is fixed, so the result repeats exactly.
"""

import torch
import triton
import triton.language as tl

VOCABULARY = 32000
PADDING = 0
CHUNK = 1024


@triton.jit
def sort_chunks(
    ids_ptr,
    order_ptr,
    directory_ptr,
    tokens,
    CHUNK: tl.constexpr,
    CHUNKS: tl.constexpr,
    VOCABULARY: tl.constexpr,
    PADDING: tl.constexpr,
):
    chunk = tl.program_id(0)
    rank = tl.arange(0, CHUNK)
    token = chunk * CHUNK + rank
    ids = tl.load(ids_ptr + token, mask=token < tokens, other=PADDING).to(tl.int32)
    ids = tl.where(ids == PADDING, VOCABULARY, ids)  # these sort to the back

    keys = tl.sort(ids * CHUNK + rank)
    ids = keys // CHUNK
    tl.store(order_ptr + token, chunk * CHUNK + keys % CHUNK)

    before = tl.gather(ids, tl.maximum(rank - 1, 0), 0)
    after = tl.gather(ids, tl.minimum(rank + 1, CHUNK - 1), 0)
    opens = (ids < VOCABULARY) & ((rank == 0) | (before != ids))
    closes = (ids < VOCABULARY) & ((rank == CHUNK - 1) | (after != ids))

    # An entry is two int16 values: where the run starts and where it stops.
    entry = directory_ptr + (ids * CHUNKS + chunk) * 2
    tl.store(entry, rank.to(tl.int16), mask=opens)
    tl.store(entry + 1, (rank + 1).to(tl.int16), mask=closes)


@triton.jit
def sum_runs(
    grad_ptr,
    order_ptr,
    directory_ptr,
    table_ptr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    CHUNK: tl.constexpr,
    CHUNKS: tl.constexpr,
    FAN: tl.constexpr,
):
    row = tl.program_id(0)
    chunk = tl.arange(0, CHUNKS)
    column = tl.arange(0, BLOCK)
    line = directory_ptr + row * CHUNKS + chunk
    entry = tl.load(line)
    start = entry & 0xFFFF
    size = (entry >> 16) - start
    members = tl.sum(size)

    acc = tl.zeros((BLOCK,), tl.float32)
    if members > 0:
        upto = tl.cumsum(size, 0)
        # Member i of this row is at order[i + shift], with the shift of its run.
        shift = chunk * CHUNK + start - (upto - size)
        for first in range(0, members, FAN):
            i = first + tl.arange(0, FAN)
            holds = (i[:, None] < upto[None, :]) & (i[:, None] >= (upto - size)[None, :])
            place = i + tl.sum(tl.where(holds, shift[None, :], 0), 1)
            token = tl.load(order_ptr + place, mask=i < members, other=0)
            rows = tl.load(
                grad_ptr + token[:, None].to(tl.int64) * WIDTH + column[None, :],
                mask=(i[:, None] < members) & (column[None, :] < WIDTH),
                other=0.0,
                eviction_policy="evict_first",
            )
            acc += tl.sum(rows, 0)
        tl.debug_barrier()
        tl.store(line, 0, mask=entry != 0)
    tl.store(table_ptr + row * WIDTH + column, acc, mask=column < WIDTH)


class Index:
    cache = {}

    def __init__(self, chunks, device):
        self.order = torch.empty(chunks * CHUNK, dtype=torch.int32, device=device)
        self.entries = torch.zeros(VOCABULARY, chunks, dtype=torch.int32, device=device)
        self.halves = self.entries.view(torch.int16)

    @classmethod
    def get(cls, chunks, device):
        if (chunks, device) not in cls.cache:
            cls.cache[chunks, device] = cls(chunks, device)
        return cls.cache[chunks, device]


def custom_kernel(data):
    grad, ids = data
    tokens, width = grad.shape
    used = triton.cdiv(tokens, CHUNK)
    chunks = max(32, triton.next_power_of_2(used))
    index = Index.get(chunks, grad.device)
    table = grad.new_empty(VOCABULARY, width)
    sort_chunks[(used,)](
        ids.contiguous(),
        index.order,
        index.halves,
        tokens,
        CHUNK=CHUNK,
        CHUNKS=chunks,
        VOCABULARY=VOCABULARY,
        PADDING=PADDING,
        num_warps=4,
    )
    sum_runs[(VOCABULARY,)](
        grad.contiguous(),
        index.order,
        index.entries,
        table,
        WIDTH=width,
        BLOCK=triton.next_power_of_2(width),
        CHUNK=CHUNK,
        CHUNKS=chunks,
        FAN=2,
        num_warps=1,
        num_stages=1,
    )
    return table
