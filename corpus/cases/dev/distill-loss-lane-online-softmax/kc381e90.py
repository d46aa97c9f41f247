"""Distillation loss in one read of the logits.

KL = sum p (t - s) / T - lse(t / T) + lse(s / T). With T = 2, exp(s) is the square
of exp(s / T), so each pair of logits costs two exponentials. Every thread keeps
its own running maxima over 8-wide vectors, so the loop has no communication.
The lanes merge once, at the end of the row.
"""
import torch
import triton
import triton.language as tl

ALPHA = 0.7


@triton.jit
def _ex2(v):
    return tl.inline_asm_elementwise("ex2.approx.ftz.f32 $0, $1;", "=f,f", [v], dtype=tl.float32, is_pure=True, pack=1)


@triton.jit
def _fetch(row, at, V: tl.constexpr):
    return tl.load(row + at, mask=at < V, other=-30000.0, eviction_policy="evict_first")


@triton.jit
def _distill(S, T, LABEL, OUT, alpha, V: tl.constexpr, LANES: tl.constexpr):
    C: tl.constexpr = 0.7213475204444817  # log2(e) / 2
    row = tl.program_id(0)
    s_row = S + row.to(tl.int64) * V
    t_row = T + row.to(tl.int64) * V
    at = tl.arange(0, LANES)[:, None] * 8 + tl.arange(0, 8)[None, :]
    label = tl.load(LABEL + row)
    picked = tl.load(s_row + label, mask=label >= 0, other=0.0).to(tl.float32)

    ms = tl.full((LANES,), -1e30, tl.float32)
    mt = tl.full((LANES,), -1e30, tl.float32)
    zs = tl.zeros((LANES,), tl.float32)
    zh = tl.zeros((LANES,), tl.float32)
    zt = tl.zeros((LANES,), tl.float32)
    gap = tl.zeros((LANES,), tl.float32)
    s_raw = _fetch(s_row, at, V)
    t_raw = _fetch(t_row, at, V)
    for base in range(0, V, LANES * 8):
        s = s_raw.to(tl.float32)
        t = t_raw.to(tl.float32)
        s_raw = _fetch(s_row, base + LANES * 8 + at, V)
        t_raw = _fetch(t_row, base + LANES * 8 + at, V)
        ms2 = tl.maximum(ms, tl.max(s, 1) * C)
        mt2 = tl.maximum(mt, tl.max(t, 1) * C)
        fs = _ex2(ms - ms2)
        ft = _ex2(mt - mt2)
        es = _ex2(s * C - ms2[:, None])
        et = _ex2(t * C - mt2[:, None])
        zs = zs * fs + tl.sum(es, 1)
        zh = zh * (fs * fs) + tl.sum(es * es, 1)
        zt = zt * ft + tl.sum(et, 1)
        gap = gap * ft + tl.sum(et * (t - s), 1)
        ms = ms2
        mt = mt2

    top_s = tl.max(ms)
    top_t = tl.max(mt)
    ks = _ex2(ms - top_s)
    kt = _ex2(mt - top_t)
    mass = tl.sum(zt * kt)
    LN2: tl.constexpr = 0.6931471805599453
    kl = 0.5 * tl.sum(gap * kt) / mass + LN2 * (top_s - top_t + tl.log2(tl.sum(zs * ks) / mass))
    hard = LN2 * (2.0 * top_s + tl.log2(tl.sum(zh * ks * ks))) - picked
    tl.store(OUT + row, alpha * 4.0 * kl + tl.where(label == -100, 0.0, (1.0 - alpha) * hard))


def run(student, teacher, labels):
    rows, vocab = student.shape
    out = torch.empty(rows, dtype=torch.float32, device=student.device)
    warps = 4 if rows >= 512 else 8
    _distill[(rows,)](student.contiguous(), teacher.contiguous(), labels.contiguous(), out, ALPHA, vocab, 32 * warps,
                      num_warps=warps, num_stages=1)
    return out
