"""Decode attention that reads whole pages by TMA.

A page is a contiguous 128 x 128 matrix whose rows are (token, kv head). All 32
query heads multiply all of it, and a mask keeps the matching heads. That wastes
tensor-core work, which is free here, and makes every read one 32 KB burst.
The pages of all sequences are dealt out evenly to one program per SM, as in
stream-K. A second kernel merges each sequence's pieces.
"""
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def page_ledger(len_ptr, n_seq, workers, SEQS: tl.constexpr):
    ids = tl.arange(0, SEQS)
    pages = (tl.load(len_ptr + ids, mask=ids < n_seq, other=0) + 15) // 16
    ends = tl.cumsum(pages, 0)
    return ids, ends - pages, ends, tl.cdiv(tl.sum(pages), workers)


@triton.jit
def stream_pages(q_ptr, k_desc, v_desc, table_ptr, len_ptr, o_ptr, lse_ptr, n_seq, width, SEQS: tl.constexpr):
    me = tl.program_id(0)
    ids, starts, ends, quota = page_ledger(len_ptr, n_seq, tl.num_programs(0), SEQS)
    lo = me * quota
    hi = lo + quota
    first = tl.sum((ends <= lo).to(tl.int32))
    last = tl.minimum(tl.sum((starts < hi).to(tl.int32)), n_seq)
    h = tl.arange(0, 32)
    r = tl.arange(0, 128)
    tile = h[:, None] * 128 + r[None, :]
    same_head = (h[:, None] // 4) == (r[None, :] % 8)

    for seq in range(first, last):
        start = tl.sum(tl.where(ids == seq, starts, 0))
        length = tl.load(len_ptr + seq)
        q = tl.load(q_ptr + seq * 4096 + tile)
        best = tl.full((32,), float("-inf"), tl.float32)
        denom = tl.zeros((32,), tl.float32)
        out = tl.zeros((32, 128), tl.float32)
        for p in tl.range(tl.maximum(lo - start, 0), tl.minimum(hi - start, (length + 15) // 16), num_stages=3):
            row = tl.load(table_ptr + seq * width + p) * 128
            score = tl.dot(q, k_desc.load([row, 0]).T) * 0.12751743082459868
            score = tl.where(same_head & (p * 16 + r[None, :] // 8 < length), score, float("-inf"))
            newer = tl.maximum(best, tl.max(score, 1))
            prob = tl.exp2(score - newer[:, None]).to(tl.bfloat16)
            decay = tl.exp2(best - newer)
            denom = denom * decay + tl.sum(prob.to(tl.float32), 1)
            out = tl.dot(prob, v_desc.load([row, 0]), out * decay[:, None])
            best = newer
        # worker + sequence is unique, since both only grow along the page list
        tl.store(o_ptr + (me + seq) * 4096 + tile, out / denom[:, None])
        tl.store(lse_ptr + (me + seq) * 32 + h, best + tl.log2(denom))


@triton.jit
def merge_pieces(o_ptr, lse_ptr, len_ptr, out_ptr, n_seq, workers, SEQS: tl.constexpr):
    seq = tl.program_id(0)
    ids, starts, ends, quota = page_ledger(len_ptr, n_seq, workers, SEQS)
    w0 = tl.sum(tl.where(ids == seq, starts, 0)) // quota
    w1 = (tl.sum(tl.where(ids == seq, ends, 0)) - 1) // quota
    h = tl.program_id(1) * 4 + tl.arange(0, 4)[:, None]
    at = h * 128 + tl.arange(0, 128)[None, :]
    best = tl.full((4, 1), float("-inf"), tl.float32)
    denom = tl.zeros((4, 1), tl.float32)
    out = tl.zeros((4, 128), tl.float32)
    for piece in range(w0 + seq, w1 + seq + 1):
        lse = tl.load(lse_ptr + piece * 32 + h)
        newer = tl.maximum(best, lse)
        a = tl.exp2(best - newer)
        b = tl.exp2(lse - newer)
        out = out * a + tl.load(o_ptr + piece * 4096 + at) * b
        denom = denom * a + b
        best = newer
    tl.store(out_ptr + seq * 4096 + at, (out / denom).to(tl.bfloat16))


_by_shape = {}


def run(q, k_cache, v_cache, table, lengths):
    n_seq, width = table.shape
    if table.shape not in _by_shape:
        workers = min(n_seq * width, torch.cuda.get_device_properties(q.device).multi_processor_count)
        _by_shape[table.shape] = (workers, max(2, triton.next_power_of_2(n_seq)),
                                  q.new_empty((workers + n_seq, 4096), dtype=torch.float32),
                                  q.new_empty((workers + n_seq, 32), dtype=torch.float32))
    workers, seqs, pieces, lse = _by_shape[table.shape]
    k_desc, v_desc = (TensorDescriptor.from_tensor(c.reshape(-1, 128), [128, 128]) for c in (k_cache, v_cache))
    stream_pages[(workers,)](q.contiguous(), k_desc, v_desc, table.contiguous(), lengths, pieces, lse, n_seq, width,
                             seqs, num_warps=8)
    out = q.new_empty(q.shape)
    merge_pieces[(n_seq, 8)](pieces, lse, lengths, out, n_seq, workers, seqs)
    return out
