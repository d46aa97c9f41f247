# Split-KV decode. The weights use a half2 exponential, and the partial results are
# kept as normalized float16 rows with one log-sum each.
import torch
import triton
import triton.language as tl

SPAN = 256


@triton.jit
def partial_attention(
    Q, K, V, Table, Lengths, Rows, Logs, pages, splits, SPAN: tl.constexpr
):
    head = tl.program_id(0)
    split = tl.program_id(1)
    seq = tl.program_id(2)
    length = tl.load(Lengths + seq)
    begin = split * SPAN
    if begin >= length:
        return
    end = tl.minimum(begin + SPAN, length)

    g = tl.arange(0, 16)
    d = tl.arange(0, 128)
    qh = seq * 32 + head * 4 + g
    q = tl.load(Q + qh[:, None] * 128 + d[None, :], mask=g[:, None] < 4, other=0.0)
    m = tl.full((16,), -1e30, tl.float32)
    z = tl.zeros((16,), tl.float32)
    o = tl.zeros((16, 128), tl.float32)
    for t0 in range(begin, end, 32):
        t = t0 + tl.arange(0, 32)
        held = t < end
        page = tl.load(Table + seq * pages + t // 16, mask=held, other=0)
        at = ((page * 16 + t % 16) * 8 + head)[:, None] * 128 + d[None, :]
        k = tl.load(K + at, mask=held[:, None], other=0.0)
        v = tl.load(V + at, mask=held[:, None], other=0.0)
        s = tl.dot(q, tl.trans(k)) * 0.12751743082459868
        s = tl.where(held[None, :], s, float("-inf"))
        m_next = tl.maximum(m, tl.max(s, 1))
        p = tl.inline_asm_elementwise(
            "ex2.approx.f16x2 $0, $1;",
            "=r,r",
            [(s - m_next[:, None]).to(tl.float16)],
            dtype=tl.float16,
            is_pure=True,
            pack=2,
        )
        p = p.to(tl.float32).to(tl.bfloat16)
        decay = tl.exp2(m - m_next)
        z = z * decay + tl.sum(p.to(tl.float32), 1)
        o = tl.dot(p, v, o * decay[:, None])
        m = m_next

    slot = qh * splits + split
    tl.store(Logs + slot, m + tl.log2(z), mask=g < 4)
    tl.store(
        Rows + slot[:, None] * 128 + d[None, :],
        (o / z[:, None]).to(tl.float16),
        mask=g[:, None] < 4,
    )


@triton.jit
def merge(Rows, Logs, Lengths, Out, splits, SPAN: tl.constexpr, MOST: tl.constexpr):
    qh = tl.program_id(0)
    i = tl.arange(0, MOST)
    d = tl.arange(0, 128)
    written = i * SPAN < tl.load(Lengths + qh // 32)
    logs = tl.load(Logs + qh * splits + i, mask=written, other=float("-inf"))
    rows = tl.load(
        Rows + (qh * splits + i)[:, None] * 128 + d[None, :],
        mask=written[:, None],
        other=0.0,
    )
    w = tl.exp2(logs - tl.max(logs))
    mixed = tl.sum(rows.to(tl.float32) * w[:, None], 0) / tl.sum(w)
    tl.store(Out + qh * 128 + d, mixed.to(tl.bfloat16))


def run(q, k_cache, v_cache, table, lengths):
    seqs, pages = table.shape
    splits = triton.cdiv(pages * 16, SPAN)
    q = q.contiguous()
    rows = q.new_empty(seqs * 32 * splits, 128, dtype=torch.float16)
    logs = q.new_empty(seqs * 32 * splits, dtype=torch.float32)
    partial_attention[(8, splits, seqs)](
        q,
        k_cache.contiguous(),
        v_cache.contiguous(),
        table.contiguous(),
        lengths,
        rows,
        logs,
        pages,
        splits,
        SPAN,
        num_warps=2,
        num_stages=3,
    )
    out = torch.empty_like(q)
    most = max(2, triton.next_power_of_2(splits))
    merge[(seqs * 32,)](rows, logs, lengths, out, splits, SPAN, most, num_warps=1)
    return out
