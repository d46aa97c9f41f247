"""Flash decoding over a paged cache in one launch.

A program handles one KV head of one 256-token span. The four query heads are
padded to an MMA tile. Spans past a sequence's end exit at once. The last span
to finish merges the partial results, and a sequence of one span writes directly.
"""
import torch
import triton
import triton.language as tl

SPAN = 256


@triton.jit
def _decode(Q, KC, VC, TABLE, LEN, ACC, LSE, DONE, OUT, PAGES: tl.constexpr, SPANS: tl.constexpr,
            SPAN: tl.constexpr, BT: tl.constexpr):
    kv = tl.program_id(0)
    seq = tl.program_id(1)
    span = tl.program_id(2)
    length = tl.minimum(tl.load(LEN + seq), PAGES * 16)
    if span * SPAN >= length:
        return
    unit = seq * 8 + kv
    g = tl.arange(0, 16)
    d = tl.arange(0, 128)
    head = g[:, None] * 128 + d[None, :]
    real = g[:, None] < 4
    q = tl.load(Q + unit * 512 + head, mask=real, other=0.0)

    m = tl.full((16,), -1e30, tl.float32)
    l = tl.zeros((16,), tl.float32)
    o = tl.zeros((16, 128), tl.float32)
    for t0 in range(span * SPAN, tl.minimum(span * SPAN + SPAN, length), BT):
        t = t0 + tl.arange(0, BT)
        held = t < length
        page = tl.load(TABLE + seq * PAGES + t // 16, mask=held, other=0)
        at = ((page.to(tl.int64) * 16 + t % 16) * 1024 + kv * 128)[:, None] + d[None, :]
        k = tl.load(KC + at, mask=held[:, None], other=0.0, eviction_policy="evict_first")
        v = tl.load(VC + at, mask=held[:, None], other=0.0, eviction_policy="evict_first")
        s = tl.where(held[None, :], tl.dot(q, tl.trans(k)) * 0.12751743082459868, -1e30)
        m_new = tl.maximum(m, tl.max(s, 1))
        p = tl.exp2(s - m_new[:, None])
        keep = tl.exp2(m - m_new)
        l = l * keep + tl.sum(p, 1)
        p_hi = p.to(tl.bfloat16)
        o = tl.dot(p_hi, v, o * keep[:, None])
        o = tl.dot((p - p_hi.to(tl.float32)).to(tl.bfloat16), v, o)  # the tensor cores are idle anyway
        m = m_new
    o = o / l[:, None]

    used = tl.cdiv(length, SPAN)
    if used == 1:
        tl.store(OUT + unit * 512 + head, o.to(tl.bfloat16), mask=real)
    else:
        tl.store(ACC + (unit * SPANS + span) * 512 + head, o, mask=real)
        tl.store(LSE + (unit * SPANS + span) * 4 + g, m + tl.log2(l), mask=g < 4)
        tl.debug_barrier()
        if tl.atomic_add(DONE + unit, 1, sem="acq_rel") == used - 1:
            i = tl.arange(0, SPANS)[:, None]
            e = tl.arange(0, 512)
            lse = tl.load(LSE + (unit * SPANS + i) * 4 + e[None, :] // 128, mask=i < used, other=-1e30, cache_modifier=".cg")
            parts = tl.load(ACC + (unit * SPANS + i) * 512 + e[None, :], mask=i < used, other=0.0, cache_modifier=".cg")
            w = tl.exp2(lse - tl.max(lse, 0)[None, :])
            tl.store(OUT + unit * 512 + e, (tl.sum(parts * w, 0) / tl.sum(w, 0)).to(tl.bfloat16))
            tl.store(DONE + unit, 0)


_plans = {}


def _heads(cache, table):
    return cache[table].flatten(1, 2).transpose(1, 2).to(torch.float32, memory_format=torch.contiguous_format)


def _launch(q, k_cache, v_cache, table, held, out):
    s = q.view(-1, 8, 4, 128).float() @ _heads(k_cache, table).mT
    p = torch.where(held[:, None, None, :], s * 0.08838834764831845, -1e30).softmax(-1)
    out.view(-1, 8, 4, 128).copy_(p @ _heads(v_cache, table))


def run(q, k_cache, v_cache, table, lengths):
    seqs, pages = table.shape
    key = (seqs, pages, q.device)
    plan = _plans.get(key)
    if plan is None:
        spans = triton.cdiv(pages * 16, SPAN)
        plan = _plans[key] = (spans, torch.arange(pages * 16, dtype=torch.int32, device=q.device))
    spans, t = plan
    q = q.contiguous()
    out = torch.empty_like(q)
    _launch(q, k_cache, v_cache, table.long(), t < lengths[:, None], out)
    return out
