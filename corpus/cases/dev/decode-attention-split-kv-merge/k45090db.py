"""One decode step of grouped-query attention over a paged cache.

Notebook (nothing here was run or timed; the figures are counted from the shapes):

  The timed shape reads about 100 MB of live cache and does little else, so every variant is a
  different answer to one question: how to keep all the SMs loading until the very end.

  v1 "per_head"   a program per query head, no tensor cores. Reads each cache row four times.
                  Keeps the weights in fp32, so it is the one to compare the others with.
  v2 "grouped"    a program per (sequence, cache head), four queries padded to a 16-row MMA.
                  Each row is read once, but 256 programs of unequal length leave a long tail.
                  Still used whenever the table is no longer than one chunk.
  v3 "split"      v2 cut into fixed chunks, plus a merge kernel. IN USE. Chunks past the end of a
                  sequence return at once, and the block scheduler does the balancing.
  v4 "ticket"     v3 where the last chunk to finish does the merge. The counters have to be
                  zeroed first, so it is still two launches.
  v5 "page"       a program takes all the heads, and reads a page as one contiguous 128 x 128
                  matrix. The best access pattern, for twice the (padded) MMA work of v3.
  v6 "balanced"   a fixed number of workers, each with an equal run of the live token blocks,
                  which may span sequences. No tail, but every program scans `lengths` first.

  Scores are in base 2 throughout. A partial result is a normalised output with its log-sum-exp,
  so all the split variants can be merged the same way.

  Slots past `lengths`, and their table entries, are never read.
"""
import torch
import torch.nn as nn
import triton
import triton.language as tl

VARIANT = "split"  # "per_head" | "grouped" | "split" | "ticket" | "page" | "balanced"

# BLOCK is tokens per iteration; CHUNK is tokens per program, and a multiple of BLOCK.
TUNING = {
    "per_head": dict(BLOCK=32, num_warps=4, num_stages=1),
    "grouped": dict(BLOCK=64, num_warps=4, num_stages=3),
    "split": dict(BLOCK=64, CHUNK=256, num_warps=4, num_stages=3),
    "ticket": dict(BLOCK=64, CHUNK=256, num_warps=4, num_stages=3),
    "page": dict(CHUNK=64, num_warps=4, num_stages=2),
    "balanced": dict(BLOCK=64, num_warps=4, num_stages=3),
}
WORKERS_PER_SM = 3  # v6
MMA_ROWS = 16       # the query group is padded to this
LOG2E = 1.4426950408889634


# ---------------------------------------------------------------- shared pieces


@triton.jit
def _token_offsets(table_row, tokens, live, kv_head, KV_HEADS: tl.constexpr, DIM: tl.constexpr, PAGE: tl.constexpr):
    """Where each token's row for this cache head starts, in elements."""
    pages = tl.load(table_row + tokens // PAGE, mask=live, other=0).to(tl.int64)
    return ((pages * PAGE + tokens % PAGE) * KV_HEADS + kv_head) * DIM


@triton.jit
def _load_group(Q, first_head, GROUP: tl.constexpr, ROWS: tl.constexpr, DIM: tl.constexpr):
    """The queries that share a cache head, over rows of zeros."""
    rows = tl.arange(0, ROWS)
    dims = tl.arange(0, DIM)
    return tl.load(Q + (first_head + rows)[:, None] * DIM + dims[None, :], mask=(rows < GROUP)[:, None], other=0.0)


@triton.jit
def _softmax_step(scores, v, top, total, acc):
    """Folds a block in. The first block must have a finite score in every row."""
    new_top = tl.maximum(top, tl.max(scores, 1))
    decay = tl.exp2(top - new_top)
    weights = tl.exp2(scores - new_top[:, None])
    total = total * decay + tl.sum(weights, 1)
    acc = tl.dot(weights.to(v.dtype), v, acc * decay[:, None])
    return new_top, total, acc


@triton.jit
def _attend(
    q, K, V, table_row, kv_head, start, stop,
    SCALE: tl.constexpr, KV_HEADS: tl.constexpr, DIM: tl.constexpr, PAGE: tl.constexpr,
    ROWS: tl.constexpr, BLOCK: tl.constexpr,
):
    """Attention over tokens [start, stop), which must not be empty. Gives output and log-sum-exp."""
    dims = tl.arange(0, DIM)
    top = tl.full([ROWS], float("-inf"), tl.float32)
    total = tl.zeros([ROWS], tl.float32)
    acc = tl.zeros([ROWS, DIM], tl.float32)
    for first in range(start, stop, BLOCK):
        tokens = first + tl.arange(0, BLOCK)
        live = tokens < stop
        at = _token_offsets(table_row, tokens, live, kv_head, KV_HEADS, DIM, PAGE)[:, None] + dims[None, :]
        k = tl.load(K + at, mask=live[:, None], other=0.0)
        v = tl.load(V + at, mask=live[:, None], other=0.0)
        scores = tl.dot(q, tl.trans(k)) * SCALE
        scores = tl.where(live[None, :], scores, float("-inf"))
        top, total, acc = _softmax_step(scores, v, top, total, acc)
    return acc / total[:, None], top + tl.log2(total)


@triton.jit
def _store_group(Out, out, first_head, GROUP: tl.constexpr, ROWS: tl.constexpr, DIM: tl.constexpr):
    rows = tl.arange(0, ROWS)
    dims = tl.arange(0, DIM)
    tl.store(
        Out + (first_head + rows)[:, None] * DIM + dims[None, :],
        out.to(Out.dtype.element_ty),
        mask=(rows < GROUP)[:, None],
    )


@triton.jit
def _store_partial(
    Partial, Lse, out, lse, first_head, slot, slots,
    GROUP: tl.constexpr, ROWS: tl.constexpr, DIM: tl.constexpr,
):
    """Partial is (sequences * heads, slots, DIM) and Lse is (sequences * heads, slots)."""
    rows = tl.arange(0, ROWS)
    dims = tl.arange(0, DIM)
    at = (first_head + rows) * slots + slot
    tl.store(Partial + at[:, None] * DIM + dims[None, :], out, mask=(rows < GROUP)[:, None])
    tl.store(Lse + at, lse, mask=rows < GROUP)


@triton.jit
def _merge_head(Partial, Lse, Out, head, used, slots, DIM: tl.constexpr, SLOTS: tl.constexpr):
    """Merges a head's first `used` slots. Loads go past L1, as v4 reads what other SMs just wrote."""
    slot = tl.arange(0, SLOTS)
    dims = tl.arange(0, DIM)
    live = slot < used
    at = head * slots + slot
    lse = tl.load(Lse + at, mask=live, other=float("-inf"), cache_modifier=".cg")
    parts = tl.load(Partial + at[:, None] * DIM + dims[None, :], mask=live[:, None], other=0.0, cache_modifier=".cg")
    weights = tl.exp2(lse - tl.max(lse, 0))
    out = tl.sum(parts * weights[:, None], 0) / tl.sum(weights, 0)
    tl.store(Out + head * DIM + dims, out.to(Out.dtype.element_ty))


# ---------------------------------------------------------------- v1: a program per query head


@triton.jit
def _per_head_kernel(
    Q, K, V, Table, Lengths, Out, pages,
    SCALE: tl.constexpr, KV_HEADS: tl.constexpr, GROUP: tl.constexpr, DIM: tl.constexpr, PAGE: tl.constexpr,
    BLOCK: tl.constexpr,
):
    head = tl.program_id(0)
    seq = head // (KV_HEADS * GROUP)
    kv_head = (head // GROUP) % KV_HEADS
    length = tl.minimum(tl.load(Lengths + seq), pages * PAGE)
    dims = tl.arange(0, DIM)
    q = tl.load(Q + head * DIM + dims).to(tl.float32) * SCALE

    # A running softmax for each token lane, so that the loop never reduces across tokens.
    top = tl.full([BLOCK], -1e30, tl.float32)
    total = tl.zeros([BLOCK], tl.float32)
    acc = tl.zeros([BLOCK, DIM], tl.float32)
    for first in range(0, length, BLOCK):
        tokens = first + tl.arange(0, BLOCK)
        live = tokens < length
        at = _token_offsets(Table + seq * pages, tokens, live, kv_head, KV_HEADS, DIM, PAGE)[:, None] + dims[None, :]
        k = tl.load(K + at, mask=live[:, None], other=0.0).to(tl.float32)
        v = tl.load(V + at, mask=live[:, None], other=0.0).to(tl.float32)
        scores = tl.where(live, tl.sum(k * q[None, :], 1), float("-inf"))
        new_top = tl.maximum(top, scores)
        decay = tl.exp2(top - new_top)
        weights = tl.exp2(scores - new_top)
        total = total * decay + weights
        acc = acc * decay[:, None] + weights[:, None] * v
        top = new_top

    share = tl.exp2(top - tl.max(top, 0))
    out = tl.sum(acc * share[:, None], 0) / tl.sum(total * share, 0)
    tl.store(Out + head * DIM + dims, out.to(Out.dtype.element_ty))


# ---------------------------------------------------------------- v2: a program per cache head


@triton.jit
def _grouped_kernel(
    Q, K, V, Table, Lengths, Out, pages,
    SCALE: tl.constexpr, KV_HEADS: tl.constexpr, GROUP: tl.constexpr, DIM: tl.constexpr, PAGE: tl.constexpr,
    ROWS: tl.constexpr, BLOCK: tl.constexpr,
):
    pair = tl.program_id(0)
    seq = pair // KV_HEADS
    length = tl.minimum(tl.load(Lengths + seq), pages * PAGE)
    q = _load_group(Q, pair * GROUP, GROUP, ROWS, DIM)
    out, lse = _attend(
        q, K, V, Table + seq * pages, pair % KV_HEADS, 0, length, SCALE, KV_HEADS, DIM, PAGE, ROWS, BLOCK
    )
    _store_group(Out, out, pair * GROUP, GROUP, ROWS, DIM)


# ---------------------------------------------------------------- v3: fixed chunks, then a merge


@triton.jit
def _split_kernel(
    Q, K, V, Table, Lengths, Partial, Lse, pages, slots,
    SCALE: tl.constexpr, KV_HEADS: tl.constexpr, GROUP: tl.constexpr, DIM: tl.constexpr, PAGE: tl.constexpr,
    ROWS: tl.constexpr, BLOCK: tl.constexpr, CHUNK: tl.constexpr,
):
    # The cache head varies fastest, so programs that start together read the same pages. The
    # chunk varies slowest, so the short and empty programs come last and fill in the tail.
    pair = tl.program_id(0)
    slot = tl.program_id(1)
    seq = pair // KV_HEADS
    length = tl.minimum(tl.load(Lengths + seq), pages * PAGE)
    start = slot * CHUNK
    if start < length:
        stop = tl.minimum(start + CHUNK, length)
        q = _load_group(Q, pair * GROUP, GROUP, ROWS, DIM)
        out, lse = _attend(
            q, K, V, Table + seq * pages, pair % KV_HEADS, start, stop, SCALE, KV_HEADS, DIM, PAGE, ROWS, BLOCK
        )
        _store_partial(Partial, Lse, out, lse, pair * GROUP, slot, slots, GROUP, ROWS, DIM)


@triton.jit
def _merge_kernel(
    Partial, Lse, Lengths, Out, slots,
    HEADS: tl.constexpr, DIM: tl.constexpr, CHUNK: tl.constexpr, SLOTS: tl.constexpr,
):
    head = tl.program_id(0)
    used = tl.minimum(tl.cdiv(tl.load(Lengths + head // HEADS), CHUNK), slots)
    _merge_head(Partial, Lse, Out, head, used, slots, DIM, SLOTS)


# ---------------------------------------------------------------- v4: the last chunk merges


@triton.jit
def _ticket_kernel(
    Q, K, V, Table, Lengths, Partial, Lse, Tickets, Out, pages, slots,
    SCALE: tl.constexpr, KV_HEADS: tl.constexpr, GROUP: tl.constexpr, DIM: tl.constexpr, PAGE: tl.constexpr,
    ROWS: tl.constexpr, BLOCK: tl.constexpr, CHUNK: tl.constexpr, SLOTS: tl.constexpr,
):
    pair = tl.program_id(0)
    slot = tl.program_id(1)
    seq = pair // KV_HEADS
    length = tl.minimum(tl.load(Lengths + seq), pages * PAGE)
    used = tl.cdiv(length, CHUNK)
    if slot < used:
        start = slot * CHUNK
        stop = tl.minimum(start + CHUNK, length)
        q = _load_group(Q, pair * GROUP, GROUP, ROWS, DIM)
        out, lse = _attend(
            q, K, V, Table + seq * pages, pair % KV_HEADS, start, stop, SCALE, KV_HEADS, DIM, PAGE, ROWS, BLOCK
        )
        if used == 1:
            _store_group(Out, out, pair * GROUP, GROUP, ROWS, DIM)
        else:
            _store_partial(Partial, Lse, out, lse, pair * GROUP, slot, slots, GROUP, ROWS, DIM)
            # One thread takes the ticket, so all the warps' stores have to come before it.
            tl.debug_barrier()
            ticket = tl.atomic_add(Tickets + pair, 1, sem="acq_rel", scope="gpu")
            if ticket == used - 1:
                for member in tl.static_range(GROUP):
                    _merge_head(Partial, Lse, Out, pair * GROUP + member, used, slots, DIM, SLOTS)


# ---------------------------------------------------------------- v5: whole pages, all heads


@triton.jit
def _page_kernel(
    Q, K, V, Table, Lengths, Partial, Lse, pages, slots,
    SCALE: tl.constexpr, KV_HEADS: tl.constexpr, GROUP: tl.constexpr, DIM: tl.constexpr, PAGE: tl.constexpr,
    HEADS: tl.constexpr, CHUNK: tl.constexpr,
):
    """Row r of a page is token r // KV_HEADS of cache head r % KV_HEADS. Every query is scored
    against every row, and the pairs from different groups are masked out."""
    seq = tl.program_id(0)
    slot = tl.program_id(1)
    length = tl.minimum(tl.load(Lengths + seq), pages * PAGE)
    start = slot * CHUNK
    if start < length:
        stop = tl.minimum(start + CHUNK, length)
        heads = tl.arange(0, HEADS)
        rows = tl.arange(0, PAGE * KV_HEADS)
        dims = tl.arange(0, DIM)
        own = (heads // GROUP)[:, None] == (rows % KV_HEADS)[None, :]
        within = rows[:, None] * DIM + dims[None, :]
        q = _load_group(Q, seq * HEADS, HEADS, HEADS, DIM)

        top = tl.full([HEADS], float("-inf"), tl.float32)
        total = tl.zeros([HEADS], tl.float32)
        acc = tl.zeros([HEADS, DIM], tl.float32)
        for first in range(start, stop, PAGE):
            page = tl.load(Table + seq * pages + first // PAGE).to(tl.int64)
            base = page * (PAGE * KV_HEADS * DIM)
            live = first + rows // KV_HEADS < stop
            k = tl.load(K + base + within, mask=live[:, None], other=0.0)
            v = tl.load(V + base + within, mask=live[:, None], other=0.0)
            scores = tl.dot(q, tl.trans(k)) * SCALE
            scores = tl.where(own & live[None, :], scores, float("-inf"))
            top, total, acc = _softmax_step(scores, v, top, total, acc)

        _store_partial(
            Partial, Lse, acc / total[:, None], top + tl.log2(total), seq * HEADS, slot, slots, HEADS, HEADS, DIM
        )


# ---------------------------------------------------------------- v6: equal runs of live blocks


@triton.jit
def _block_plan(Lengths, sequences, capacity, workers, BLOCK: tl.constexpr, SEQS: tl.constexpr):
    """Lays the sequences' live blocks end to end. Gives where each sequence begins and ends on
    that line, and how many blocks a worker takes."""
    ids = tl.arange(0, SEQS)
    lengths = tl.minimum(tl.load(Lengths + ids, mask=ids < sequences, other=0), capacity)
    blocks = (lengths + (BLOCK - 1)) // BLOCK
    ends = tl.cumsum(blocks, 0)
    quota = (tl.sum(blocks, 0) + workers - 1) // workers
    return ends - blocks, ends, quota


@triton.jit
def _pick(values, index, SEQS: tl.constexpr):
    return tl.sum(tl.where(tl.arange(0, SEQS) == index, values, 0), 0)


@triton.jit
def _balanced_kernel(
    Q, K, V, Table, Lengths, Partial, Lse, pages, slots, sequences, workers,
    SCALE: tl.constexpr, KV_HEADS: tl.constexpr, GROUP: tl.constexpr, DIM: tl.constexpr, PAGE: tl.constexpr,
    ROWS: tl.constexpr, BLOCK: tl.constexpr, SEQS: tl.constexpr,
):
    kv_head = tl.program_id(0)
    worker = tl.program_id(1)
    begins, ends, quota = _block_plan(Lengths, sequences, pages * PAGE, workers, BLOCK, SEQS)
    low = worker * quota
    high = low + quota

    # The sequences that overlap [low, high). The range is empty for a worker past the end.
    real = tl.arange(0, SEQS) < sequences
    first_seq = tl.sum((real & (ends <= low)).to(tl.int32), 0)
    stop_seq = tl.sum((real & (begins < high)).to(tl.int32), 0)
    for seq in range(first_seq, stop_seq):
        begin = _pick(begins, seq, SEQS)
        length = tl.minimum(tl.load(Lengths + seq), pages * PAGE)
        start = tl.maximum(low - begin, 0) * BLOCK
        stop = tl.minimum((high - begin) * BLOCK, length)
        first_head = (seq * KV_HEADS + kv_head) * GROUP
        q = _load_group(Q, first_head, GROUP, ROWS, DIM)
        out, lse = _attend(
            q, K, V, Table + seq * pages, kv_head, start, stop, SCALE, KV_HEADS, DIM, PAGE, ROWS, BLOCK
        )
        # A sequence's slots count up from the worker that holds its first block.
        _store_partial(Partial, Lse, out, lse, first_head, worker - begin // quota, slots, GROUP, ROWS, DIM)


@triton.jit
def _balanced_merge_kernel(
    Partial, Lse, Lengths, Out, capacity, slots, sequences, workers,
    HEADS: tl.constexpr, DIM: tl.constexpr, BLOCK: tl.constexpr, SEQS: tl.constexpr, SLOTS: tl.constexpr,
):
    head = tl.program_id(0)
    seq = head // HEADS
    begins, ends, quota = _block_plan(Lengths, sequences, capacity, workers, BLOCK, SEQS)
    used = (_pick(ends, seq, SEQS) - 1) // quota - _pick(begins, seq, SEQS) // quota + 1
    _merge_head(Partial, Lse, Out, head, used, slots, DIM, SLOTS)


# ---------------------------------------------------------------- host


def _ceil_div(a, b):
    return -(-a // b)


def _power_of_two(n):
    return max(2, 1 << (n - 1).bit_length())


class _Step:
    """One call's tensors and sizes."""

    def __init__(self, q, k_cache, v_cache, table, lengths):
        self.sequences, self.heads, self.dim = q.shape
        _, self.page, self.kv_heads, _ = k_cache.shape
        if v_cache.shape != k_cache.shape or k_cache.shape[3] != self.dim or self.heads % self.kv_heads:
            raise ValueError("the caches must match each other and q's heads")
        if table.shape[0] != self.sequences or lengths.shape[0] != self.sequences:
            raise ValueError("table and lengths need one entry for each sequence")

        self.pages = table.shape[1]
        self.capacity = self.pages * self.page
        self.pairs = self.sequences * self.kv_heads
        self.all_heads = self.sequences * self.heads
        self.lengths = lengths.contiguous()
        self.inputs = (q.contiguous(), k_cache.contiguous(), v_cache.contiguous(), table.contiguous(), self.lengths)
        self.out = torch.empty(q.shape, dtype=q.dtype, device=q.device)
        self.geometry = dict(
            SCALE=self.dim**-0.5 * LOG2E,
            KV_HEADS=self.kv_heads,
            GROUP=self.heads // self.kv_heads,
            DIM=self.dim,
            PAGE=self.page,
        )

    def scratch(self, slots):
        """Left uninitialised: the merges read only the slots that were written."""
        device = self.out.device
        partial = torch.empty((self.all_heads, slots, self.dim), dtype=torch.float32, device=device)
        lse = torch.empty((self.all_heads, slots), dtype=torch.float32, device=device)
        return partial, lse

    def merge(self, partial, lse, slots, chunk):
        _merge_kernel[(self.all_heads,)](
            partial, lse, self.lengths, self.out, slots,
            HEADS=self.heads,
            DIM=self.dim,
            CHUNK=chunk,
            SLOTS=_power_of_two(slots),
            num_warps=1 if slots <= 16 else 4,
        )


def _run_per_head(step):
    _per_head_kernel[(step.all_heads,)](
        *step.inputs, step.out, step.pages,
        **step.geometry,
        **TUNING["per_head"],
    )


def _run_grouped(step):
    _grouped_kernel[(step.pairs,)](
        *step.inputs, step.out, step.pages,
        ROWS=MMA_ROWS,
        **step.geometry,
        **TUNING["grouped"],
    )


def _run_split(step):
    tuning = TUNING["split"]
    slots = _ceil_div(step.capacity, tuning["CHUNK"])
    if slots == 1:
        _run_grouped(step)
        return
    partial, lse = step.scratch(slots)
    _split_kernel[(step.pairs, slots)](
        *step.inputs, partial, lse, step.pages, slots,
        ROWS=MMA_ROWS,
        **step.geometry,
        **tuning,
    )
    step.merge(partial, lse, slots, tuning["CHUNK"])


def _run_ticket(step):
    tuning = TUNING["ticket"]
    slots = _ceil_div(step.capacity, tuning["CHUNK"])
    partial, lse = step.scratch(slots)
    # Fresh counters on each call: self-resetting ones would be shared between streams.
    tickets = torch.zeros(step.pairs, dtype=torch.int32, device=step.out.device)
    _ticket_kernel[(step.pairs, slots)](
        *step.inputs, partial, lse, tickets, step.out, step.pages, slots,
        ROWS=MMA_ROWS,
        SLOTS=_power_of_two(slots),
        **step.geometry,
        **tuning,
    )


def _run_page(step):
    tuning = TUNING["page"]
    if tuning["CHUNK"] % step.page:
        raise ValueError("the page variant needs chunks of whole pages")
    slots = _ceil_div(step.capacity, tuning["CHUNK"])
    partial, lse = step.scratch(slots)
    _page_kernel[(step.sequences, slots)](
        *step.inputs, partial, lse, step.pages, slots,
        HEADS=step.heads,
        **step.geometry,
        **tuning,
    )
    step.merge(partial, lse, slots, tuning["CHUNK"])


def _run_balanced(step):
    tuning = TUNING["balanced"]
    sms = torch.cuda.get_device_properties(step.out.device).multi_processor_count
    workers = max(1, sms * WORKERS_PER_SM // step.kv_heads)
    # A sequence cannot meet more workers than there are, nor more than it has blocks.
    slots = min(workers, _ceil_div(step.capacity, tuning["BLOCK"]))
    padded = _power_of_two(step.sequences)
    partial, lse = step.scratch(slots)
    _balanced_kernel[(step.kv_heads, workers)](
        *step.inputs, partial, lse, step.pages, slots, step.sequences, workers,
        ROWS=MMA_ROWS,
        SEQS=padded,
        **step.geometry,
        **tuning,
    )
    _balanced_merge_kernel[(step.all_heads,)](
        partial, lse, step.lengths, step.out, step.capacity, slots, step.sequences, workers,
        HEADS=step.heads,
        DIM=step.dim,
        BLOCK=tuning["BLOCK"],
        SEQS=padded,
        SLOTS=_power_of_two(slots),
        num_warps=2,
    )


_RUNNERS = {
    "per_head": _run_per_head,
    "grouped": _run_grouped,
    "split": _run_split,
    "ticket": _run_ticket,
    "page": _run_page,
    "balanced": _run_balanced,
}


class ModelNew(nn.Module):
    def forward(self, q, k_cache, v_cache, table, lengths):
        step = _Step(q, k_cache, v_cache, table, lengths)
        if step.sequences:
            _RUNNERS[VARIANT](step)
        return step.out
