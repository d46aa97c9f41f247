"""Paged grouped-query decode attention.

stream  A page is one contiguous (16 tokens * 8 heads, 128) matrix. One TMA copy
        brings it in, and it is multiplied by all 32 query heads. Products that
        pair the wrong heads are masked. The pages in use are dealt out evenly, so
        ragged lengths leave no SM idle.
split   Flash decoding for each cache head. The last split to finish merges.
direct  One program for each sequence and cache head. For short caches.
"""

import math

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

LAUNCH = {
    "direct": {"tokens": 64, "num_warps": 4, "num_stages": 2},
    "split": {"tokens": 64, "num_warps": 4, "num_stages": 3, "waves": 4},
    "stream": {"num_warps": 4, "num_stages": 3, "min_pages_per_sm": 6},
}


# ------------------------------------------------------------------------------
# Paths that work on one cache head
# ------------------------------------------------------------------------------


@triton.jit
def attend_range(
    q_ptr,
    k_ptr,
    v_ptr,
    row_ptr,
    kv_head,
    begin,
    end,
    scale,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    DIM: tl.constexpr,
    PAGE: tl.constexpr,
    TOKENS: tl.constexpr,
):
    g = tl.arange(0, 16)
    d = tl.arange(0, DIM)
    q = tl.load(
        q_ptr + (kv_head * GROUP + g)[:, None] * DIM + d[None, :],
        mask=g[:, None] < GROUP,
        other=0.0,
    )
    top = tl.full([16], -1.0e30, tl.float32)
    denom = tl.zeros([16], tl.float32)
    acc = tl.zeros([16, DIM], tl.float32)
    for t0 in range(begin, end, TOKENS):
        t = t0 + tl.arange(0, TOKENS)
        live = t < end
        page = tl.load(row_ptr + t // PAGE, mask=live, other=0).to(tl.int64)
        line = (page * PAGE + t % PAGE) * KV_HEADS + kv_head
        where = line[:, None] * DIM + d[None, :]
        k = tl.load(k_ptr + where, mask=live[:, None], other=0.0)
        v = tl.load(v_ptr + where, mask=live[:, None], other=0.0)
        s = tl.where(live[None, :], tl.dot(q, tl.trans(k)) * scale, -float("inf"))
        new_top = tl.maximum(top, tl.max(s, 1))
        p = tl.exp2(s - new_top[:, None])
        decay = tl.exp2(top - new_top)
        denom = denom * decay + tl.sum(p, 1)
        acc = acc * decay[:, None]
        # Two bfloat16 terms keep the weights accurate when values are large.
        p_hi = p.to(tl.bfloat16)
        acc = tl.dot(p_hi, v, acc)
        acc = tl.dot((p - p_hi.to(tl.float32)).to(tl.bfloat16), v, acc)
        top = new_top
    return acc, top, denom


@triton.jit
def direct_kernel(
    q_ptr,
    k_ptr,
    v_ptr,
    table_ptr,
    lengths_ptr,
    out_ptr,
    table_width,
    scale,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    DIM: tl.constexpr,
    PAGE: tl.constexpr,
    TOKENS: tl.constexpr,
):
    kv_head = tl.program_id(0)
    seq = tl.program_id(1)
    origin = seq * KV_HEADS * GROUP * DIM
    acc, top, denom = attend_range(
        q_ptr + origin,
        k_ptr,
        v_ptr,
        table_ptr + seq * table_width,
        kv_head,
        0,
        tl.load(lengths_ptr + seq),
        scale,
        KV_HEADS,
        GROUP,
        DIM,
        PAGE,
        TOKENS,
    )
    g = tl.arange(0, 16)[:, None]
    tl.store(
        out_ptr + origin + (kv_head * GROUP + g) * DIM + tl.arange(0, DIM)[None, :],
        (acc / denom[:, None]).to(tl.bfloat16),
        mask=g < GROUP,
    )


@triton.jit
def split_kernel(
    q_ptr,
    k_ptr,
    v_ptr,
    table_ptr,
    lengths_ptr,
    out_ptr,
    acc_ptr,
    stat_ptr,
    ticket_ptr,
    table_width,
    scale,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    DIM: tl.constexpr,
    PAGE: tl.constexpr,
    TOKENS: tl.constexpr,
    SPLITS: tl.constexpr,
):
    kv_head = tl.program_id(0)
    split = tl.program_id(1)
    seq = tl.program_id(2)
    length = tl.load(lengths_ptr + seq)
    span = tl.cdiv(tl.cdiv(length, SPLITS), PAGE) * PAGE
    acc, top, denom = attend_range(
        q_ptr + seq * KV_HEADS * GROUP * DIM,
        k_ptr,
        v_ptr,
        table_ptr + seq * table_width,
        kv_head,
        split * span,
        tl.minimum(split * span + span, length),
        scale,
        KV_HEADS,
        GROUP,
        DIM,
        PAGE,
        TOKENS,
    )

    job = seq * KV_HEADS + kv_head
    g = tl.arange(0, 16)
    d = tl.arange(0, DIM)
    mine = (job * SPLITS + split) * GROUP + g
    tl.store(acc_ptr + mine[:, None] * DIM + d[None, :], acc, mask=g[:, None] < GROUP)
    tl.store(stat_ptr + 2 * mine, top, mask=g < GROUP)
    tl.store(stat_ptr + 2 * mine + 1, denom, mask=g < GROUP)
    tl.debug_barrier()

    if tl.atomic_add(ticket_ptr + job, 1, sem="acq_rel") == SPLITS - 1:
        heads = tl.arange(0, GROUP)
        parts = (job * SPLITS + tl.arange(0, SPLITS))[:, None] * GROUP + heads[None, :]
        tops = tl.load(stat_ptr + 2 * parts, cache_modifier=".cg")
        denoms = tl.load(stat_ptr + 2 * parts + 1, cache_modifier=".cg")
        accs = tl.load(
            acc_ptr + parts[:, :, None] * DIM + d[None, None, :],
            cache_modifier=".cg",
        )
        w = tl.exp2(tops - tl.max(tops, 0)[None, :])
        merged = tl.sum(accs * w[:, :, None], 0) / tl.sum(denoms * w, 0)[:, None]
        tl.store(
            out_ptr + (job * GROUP + heads)[:, None] * DIM + d[None, :],
            merged.to(tl.bfloat16),
        )
        tl.store(ticket_ptr + job, 0)


# ------------------------------------------------------------------------------
# The streaming path
# ------------------------------------------------------------------------------


@triton.jit
def pick(vector, index, SIZE: tl.constexpr):
    return tl.sum(tl.where(tl.arange(0, SIZE) == index, vector, 0))


@triton.jit
def page_line(
    lengths_ptr,
    sequences,
    PAGE: tl.constexpr,
    SEQS: tl.constexpr,
    WORKERS: tl.constexpr,
):
    """Lays all used pages end to end. Gives each sequence's span and the quota."""
    s = tl.arange(0, SEQS)
    lengths = tl.load(lengths_ptr + s, mask=s < sequences, other=0)
    pages = (lengths + PAGE - 1) // PAGE
    ends = tl.cumsum(pages, 0)
    total = tl.sum(pages)
    return lengths, ends - pages, ends, total, tl.cdiv(total, WORKERS)


@triton.jit
def stream_kernel(
    q_ptr,
    k_desc,
    v_desc,
    table_ptr,
    lengths_ptr,
    acc_ptr,
    lse_ptr,
    sequences,
    table_width,
    scale,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    DIM: tl.constexpr,
    PAGE: tl.constexpr,
    SEQS: tl.constexpr,
    WIDTH: tl.constexpr,
    WORKERS: tl.constexpr,
):
    HEADS: tl.constexpr = KV_HEADS * GROUP
    LINES: tl.constexpr = PAGE * KV_HEADS
    worker = tl.program_id(0)
    lengths, starts, ends, total, quota = page_line(
        lengths_ptr, sequences, PAGE, SEQS, WORKERS
    )
    lo = worker * quota
    hi = tl.minimum(lo + quota, total)
    if lo >= hi:
        return
    first_seq = tl.sum((ends <= lo).to(tl.int32))
    stop_seq = tl.sum((starts < hi).to(tl.int32))

    h = tl.arange(0, HEADS)
    d = tl.arange(0, DIM)
    line = tl.arange(0, LINES)
    paired = (line % KV_HEADS)[:, None] == (h // GROUP)[None, :]
    slots = tl.arange(0, WIDTH)

    for seq in range(first_seq, stop_seq):
        start = pick(starts, seq, SEQS)
        length = pick(lengths, seq, SEQS)
        begin = tl.maximum(lo - start, 0)
        end = tl.minimum(hi - start, tl.cdiv(length, PAGE))
        # Page ids stay in registers, so no copy waits on a load of its address.
        ids = tl.load(
            table_ptr + seq * table_width + slots, mask=slots < table_width, other=0
        )
        q_t = tl.load(q_ptr + (seq * HEADS + h)[None, :] * DIM + d[:, None])

        top = tl.full([HEADS], -1.0e30, tl.float32)
        mass = tl.zeros([LINES, HEADS], tl.float32)
        acc_t = tl.zeros([DIM, HEADS], tl.float32)
        for j in range(begin, end):
            at = pick(ids, j, WIDTH) * LINES
            k = k_desc.load([at, 0])
            v = v_desc.load([at, 0])
            live = (j * PAGE + line // KV_HEADS) < length
            s = tl.where(paired & live[:, None], tl.dot(k, q_t) * scale, -float("inf"))
            new_top = tl.maximum(top, tl.max(s, 0))
            decay = tl.exp2(top - new_top)[None, :]
            p = tl.exp2(s - new_top[None, :])
            mass = mass * decay + p
            p_hi = p.to(tl.bfloat16)
            p_lo = (p - p_hi.to(tl.float32)).to(tl.bfloat16)
            acc_t = tl.dot(v.T, p_hi, acc_t * decay)
            acc_t = tl.dot(v.T, p_lo, acc_t)
            top = new_top

        # worker + seq is unique, since both only grow along the line of pages.
        denom = tl.sum(mass, 0)
        record = (worker + seq) * HEADS + h
        tl.store(acc_ptr + record[None, :] * DIM + d[:, None], acc_t / denom[None, :])
        tl.store(lse_ptr + record, top + tl.log2(denom))


@triton.jit
def stream_merge_kernel(
    acc_ptr,
    lse_ptr,
    lengths_ptr,
    out_ptr,
    sequences,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    DIM: tl.constexpr,
    PAGE: tl.constexpr,
    SEQS: tl.constexpr,
    WORKERS: tl.constexpr,
    BATCH: tl.constexpr,
):
    HEADS: tl.constexpr = KV_HEADS * GROUP
    seq = tl.program_id(1)
    h = tl.program_id(0) * GROUP + tl.arange(0, GROUP)
    d = tl.arange(0, DIM)
    lengths, starts, ends, total, quota = page_line(
        lengths_ptr, sequences, PAGE, SEQS, WORKERS
    )
    first = pick(starts, seq, SEQS) // quota
    stop = (pick(ends, seq, SEQS) - 1) // quota + 1

    top = tl.full([GROUP], -1.0e30, tl.float32)
    denom = tl.zeros([GROUP], tl.float32)
    acc = tl.zeros([GROUP, DIM], tl.float32)
    for w0 in range(first, stop, BATCH):
        worker = w0 + tl.arange(0, BATCH)
        live = (worker < stop)[:, None]
        record = (worker + seq)[:, None] * HEADS + h[None, :]
        lse = tl.load(lse_ptr + record, mask=live, other=-float("inf"))
        part = tl.load(
            acc_ptr + record[:, :, None] * DIM + d[None, None, :],
            mask=live[:, :, None],
            other=0.0,
        )
        new_top = tl.maximum(top, tl.max(lse, 0))
        decay = tl.exp2(top - new_top)
        weight = tl.exp2(lse - new_top[None, :])
        denom = denom * decay + tl.sum(weight, 0)
        acc = acc * decay[:, None] + tl.sum(part * weight[:, :, None], 0)
        top = new_top
    tl.store(
        out_ptr + (seq * HEADS + h)[:, None] * DIM + d[None, :],
        (acc / denom[:, None]).to(tl.bfloat16),
    )


# ------------------------------------------------------------------------------
# Runners
# ------------------------------------------------------------------------------


class Runner:
    def __init__(self, q, k_cache, table, sms):
        self.sequences, self.heads, self.dim = q.shape
        _, self.page, self.kv_heads, _ = k_cache.shape
        self.width = table.shape[1]
        self.sms = sms
        self.device = q.device
        self.scale = math.log2(math.e) / math.sqrt(self.dim)
        self.geometry = dict(
            KV_HEADS=self.kv_heads,
            GROUP=self.heads // self.kv_heads,
            DIM=self.dim,
            PAGE=self.page,
        )
        self.allocate()

    def allocate(self):
        pass

    def floats(self, *shape):
        return torch.empty(shape, dtype=torch.float32, device=self.device)


class Direct(Runner):
    def launch(self, q, k_cache, v_cache, table, lengths, out):
        options = LAUNCH["direct"]
        direct_kernel[(self.kv_heads, self.sequences)](
            q,
            k_cache,
            v_cache,
            table,
            lengths,
            out,
            self.width,
            self.scale,
            TOKENS=options["tokens"],
            num_warps=options["num_warps"],
            num_stages=options["num_stages"],
            **self.geometry,
        )


class Split(Runner):
    def allocate(self):
        jobs = self.sequences * self.kv_heads
        wanted = triton.cdiv(LAUNCH["split"]["waves"] * self.sms, jobs)
        self.splits = min(16, max(2, triton.next_power_of_2(wanted)))
        self.acc = self.floats(self.sequences * self.heads * self.splits, self.dim)
        self.stats = self.floats(self.sequences * self.heads * self.splits, 2)
        self.tickets = torch.zeros(jobs, dtype=torch.int32, device=self.device)

    def launch(self, q, k_cache, v_cache, table, lengths, out):
        options = LAUNCH["split"]
        split_kernel[(self.kv_heads, self.splits, self.sequences)](
            q,
            k_cache,
            v_cache,
            table,
            lengths,
            out,
            self.acc,
            self.stats,
            self.tickets,
            self.width,
            self.scale,
            TOKENS=options["tokens"],
            SPLITS=self.splits,
            num_warps=options["num_warps"],
            num_stages=options["num_stages"],
            **self.geometry,
        )


class Stream(Runner):
    def allocate(self):
        records = self.sms + self.sequences
        self.acc = self.floats(records, self.heads, self.dim)
        self.lse = self.floats(records, self.heads)
        self.seqs = max(32, triton.next_power_of_2(self.sequences))
        self.box = [self.page * self.kv_heads, self.dim]

    def describe(self, cache):
        shape = [cache.shape[0] * self.box[0], self.dim]
        return TensorDescriptor(cache, shape, [self.dim, 1], self.box)

    def launch(self, q, k_cache, v_cache, table, lengths, out):
        options = LAUNCH["stream"]
        stream_kernel[(self.sms,)](
            q,
            self.describe(k_cache),
            self.describe(v_cache),
            table,
            lengths,
            self.acc,
            self.lse,
            self.sequences,
            self.width,
            self.scale,
            SEQS=self.seqs,
            WIDTH=triton.next_power_of_2(self.width),
            WORKERS=self.sms,
            num_warps=options["num_warps"],
            num_stages=options["num_stages"],
            **self.geometry,
        )
        stream_merge_kernel[(self.kv_heads, self.sequences)](
            self.acc,
            self.lse,
            lengths,
            out,
            self.sequences,
            SEQS=self.seqs,
            WORKERS=self.sms,
            BATCH=8,
            num_warps=4,
            num_stages=1,
            **self.geometry,
        )


def select_runner(q, k_cache, table):
    device = torch.cuda.get_device_properties(q.device)
    sms = device.multi_processor_count
    sequences, width = table.shape
    if width * k_cache.shape[1] <= 256:
        return Direct(q, k_cache, table, sms)
    busy = sequences * width >= LAUNCH["stream"]["min_pages_per_sm"] * sms
    if device.major >= 9 and busy and sequences <= 256 and width <= 256:
        return Stream(q, k_cache, table, sms)
    return Split(q, k_cache, table, sms)


_runners = {}


def custom_kernel(data):
    q, k_cache, v_cache, table, lengths = (t.contiguous() for t in data)
    key = (q.device.index, q.shape, table.shape[1])
    if key not in _runners:
        _runners[key] = select_runner(q, k_cache, table)
    out = torch.empty_like(q)
    _runners[key].launch(q, k_cache, v_cache, table, lengths, out)
    return out


if __name__ == "__main__":

    def by_sequence(q, k_cache, v_cache, table, lengths):
        rows = []
        for one, pages, n in zip(q, table.long(), lengths.tolist()):
            k = k_cache[pages].flatten(0, 1)[:n].float().repeat_interleave(4, 1)
            v = v_cache[pages].flatten(0, 1)[:n].float().repeat_interleave(4, 1)
            w = (torch.einsum("hd,thd->ht", one.float(), k) / 128**0.5).softmax(-1)
            rows.append(torch.einsum("ht,thd->hd", w, v))
        return torch.stack(rows).bfloat16()

    torch.set_default_device("cuda")
    for count, pages in [(1, 2), (3, 5), (4, 40), (32, 64), (100, 17)]:
        case = (
            torch.randn(count, 32, 128).bfloat16() * 2,
            torch.randn(count * pages, 16, 8, 128).bfloat16(),
            torch.randn(count * pages, 16, 8, 128).bfloat16(),
            torch.randperm(count * pages).view(count, pages).int(),
            torch.randint(1, pages * 16 + 1, (count,)).int(),
        )
        for _ in range(2):  # the second run shows that the tickets were reset
            torch.testing.assert_close(
                custom_kernel(case), by_sequence(*case), atol=1e-2, rtol=1e-2
            )
        print(count, pages, "ok")
