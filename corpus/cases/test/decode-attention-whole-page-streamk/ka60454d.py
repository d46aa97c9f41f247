# A page is 16 tokens x 8 heads = 128 contiguous rows. It comes in as one TMA box and meets all
# 32 query heads in one product; the pairs whose heads do not match are masked out.
# The live pages of all sequences form one list, cut evenly over the SMs.
import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait
from triton.tools.tensor_descriptor import TensorDescriptor

WORKERS = 132


@triton.jit
def page_list(lengths, sequences, SEQS: tl.constexpr, WORKERS: tl.constexpr):
    s = tl.arange(0, SEQS)
    pages = (tl.load(lengths + s, mask=s < sequences, other=0) + 15) // 16
    ends = tl.cumsum(pages, 0)
    total = tl.sum(pages)
    return s, ends - pages, ends, total, tl.cdiv(total, WORKERS)


@triton.jit
def sweep(q, k_pages, v_pages, table, lengths, part_o, part_lse, sequences, table_width,
          SEQS: tl.constexpr, WORKERS: tl.constexpr):
    gdc_launch_dependents()
    worker = tl.program_id(0)
    s, starts, ends, total, quota = page_list(lengths, sequences, SEQS, WORKERS)
    lo = tl.minimum(worker * quota, total)
    hi = tl.minimum(lo + quota, total)
    first_seq = tl.sum((ends <= lo).to(tl.int32))
    past_seq = tl.sum((starts < hi).to(tl.int32))

    head = tl.arange(0, 32)
    dim = tl.arange(0, 128)
    row = tl.arange(0, 128)
    same_head = (row[:, None] % 8) == (head[None, :] // 4)

    for seq in range(first_seq, past_seq):
        origin = tl.sum(tl.where(s == seq, starts, 0))
        length = tl.load(lengths + seq)
        begin = tl.maximum(lo - origin, 0)
        end = tl.minimum(hi - origin, (length + 15) // 16)
        q_t = tl.load(q + seq * 4096 + head[None, :] * 128 + dim[:, None])

        peak = tl.full([32], -1e30, tl.float32)
        weight = tl.zeros([128, 32], tl.float32)
        o_t = tl.zeros([128, 32], tl.float32)
        for page in tl.range(begin, end, num_stages=3):
            where = tl.load(table + seq * table_width + page) * 128
            k = k_pages.load([where, 0])
            v = v_pages.load([where, 0])
            score = tl.dot(k, q_t) * (1.4426950408889634 * 0.08838834764831845)
            score = tl.where(same_head & (page * 16 + row[:, None] // 8 < length), score, -float("inf"))
            higher = tl.maximum(peak, tl.max(score, 0))
            p = tl.exp2(score - higher[None, :])
            shrink = tl.exp2(peak - higher)[None, :]
            weight = weight * shrink + p
            o_t = tl.dot(v.T, p.to(tl.bfloat16), o_t * shrink)
            peak = higher

        piece = worker + seq  # unique: both only grow along the list
        mass = tl.sum(weight, 0)
        tl.store(part_o + piece * 4096 + head[None, :] * 128 + dim[:, None], o_t / mass[None, :])
        tl.store(part_lse + piece * 32 + head, peak + tl.log2(mass))


@triton.jit
def stitch(lengths, part_o, part_lse, out, sequences, SEQS: tl.constexpr, WORKERS: tl.constexpr):
    seq = tl.program_id(0)
    head = tl.program_id(1) * 4 + tl.arange(0, 4)
    dim = tl.arange(0, 128)
    s, starts, ends, total, quota = page_list(lengths, sequences, SEQS, WORKERS)
    first = tl.sum(tl.where(s == seq, starts, 0)) // quota + seq
    last = (tl.sum(tl.where(s == seq, ends, 0)) - 1) // quota + seq
    gdc_wait()

    top = tl.full([4], -1e30, tl.float32)
    mass = tl.zeros([4], tl.float32)
    o = tl.zeros([4, 128], tl.float32)
    for base in range(first, last + 1, 8):
        piece = base + tl.arange(0, 8)
        slot = piece[:, None] * 32 + head[None, :]
        real = piece[:, None] <= last
        lse = tl.load(part_lse + slot, mask=real, other=-float("inf"))
        chunk = tl.load(part_o + slot[:, :, None] * 128 + dim[None, None, :], mask=real[:, :, None], other=0.0)
        new_top = tl.maximum(top, tl.max(lse, 0))
        w = tl.exp2(lse - new_top[None, :])
        old = tl.exp2(top - new_top)
        o = o * old[:, None] + tl.sum(chunk * w[:, :, None], 0)
        mass = mass * old + tl.sum(w, 0)
        top = new_top
    tl.store(out + seq * 4096 + head[:, None] * 128 + dim[None, :], (o / mass[:, None]).to(tl.bfloat16))


def run(q, k_cache, v_cache, table, lengths):
    q, table = q.contiguous(), table.contiguous()
    sequences = q.shape[0]
    padded = max(32, triton.next_power_of_2(sequences))
    part_o = torch.empty((WORKERS + sequences, 32, 128), dtype=torch.float32, device=q.device)
    part_lse = torch.empty((WORKERS + sequences, 32), dtype=torch.float32, device=q.device)
    out = torch.empty_like(q)
    k_pages = TensorDescriptor.from_tensor(k_cache.reshape(-1, 128), [128, 128])
    v_pages = TensorDescriptor.from_tensor(v_cache.reshape(-1, 128), [128, 128])
    sweep[(WORKERS,)](q, k_pages, v_pages, table, lengths, part_o, part_lse, sequences, table.shape[1],
                      padded, WORKERS, num_warps=8, num_stages=3)
    stitch[(sequences, 8)](lengths, part_o, part_lse, out, sequences, padded, WORKERS, num_warps=4, launch_pdl=True)
    return out
