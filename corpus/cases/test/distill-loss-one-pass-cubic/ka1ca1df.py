"""Distillation loss in a single read of both logit rows.

At temperature 2 the hard softmax's terms are the squares of the soft ones, so two
exponentials serve three sums. The student's is a cubic with an exponent splice.
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def splice_exp2(t):
    t = tl.maximum(t, -120.0)
    whole = t + 12582912.0
    frac = t - (whole - 12582912.0)
    m = ((0.05517167 * frac + 0.24261112) * frac + 0.69326099) * frac + 0.99992807
    raw = m.to(tl.int32, bitcast=True) + (whole.to(tl.int32, bitcast=True) << 23)
    return raw.to(tl.float32, bitcast=True)


@triton.jit
def row_loss(
    Student,
    Teacher,
    Labels,
    Loss,
    V: tl.constexpr,
    TEMP: tl.constexpr,
    ALPHA: tl.constexpr,
    LANES: tl.constexpr,
):
    C: tl.constexpr = 1.4426950408889634 / TEMP
    LN2: tl.constexpr = 0.6931471805599453
    row = tl.program_id(0)
    Student += row.to(tl.int64) * V
    Teacher += row.to(tl.int64) * V
    cell = tl.arange(0, LANES)[:, None] * 8 + tl.arange(0, 8)[None, :]

    # every lane keeps a maximum of its own, so the loop needs no shuffles
    ms = tl.full((LANES,), -1e4, tl.float32)
    mt = tl.full((LANES,), -1e4, tl.float32)
    zs = tl.zeros((LANES,), tl.float32)
    zh = tl.zeros((LANES,), tl.float32)
    zt = tl.zeros((LANES,), tl.float32)
    gap = tl.zeros((LANES,), tl.float32)
    for start in tl.range(0, V, LANES * 8, num_stages=3):
        at = start + cell
        s = tl.load(Student + at, mask=at < V, other=-1e6).to(tl.float32)
        t = tl.load(Teacher + at, mask=at < V, other=-1e6).to(tl.float32)
        ns = tl.maximum(ms, tl.max(s, 1) * C)
        nt = tl.maximum(mt, tl.max(t, 1) * C)
        es = splice_exp2(s * C - ns[:, None])
        et = tl.exp2(t * C - nt[:, None])
        rs = tl.exp2(ms - ns)
        rt = tl.exp2(mt - nt)
        zs = zs * rs + tl.sum(es, 1)
        if TEMP == 2.0:
            zh = zh * (rs * rs) + tl.sum(es * es, 1)
        else:
            eh = tl.exp2((s * C - ns[:, None]) * TEMP)
            zh = zh * tl.exp2((ms - ns) * TEMP) + tl.sum(eh, 1)
        zt = zt * rt + tl.sum(et, 1)
        gap = gap * rt + tl.sum(et * (t - s), 1)
        ms = ns
        mt = nt

    top_s = tl.max(ms)
    top_t = tl.max(mt)
    wt = tl.exp2(mt - top_t)
    total_t = tl.sum(zt * wt)
    lse_t = top_t + tl.log2(total_t)
    lse_s = top_s + tl.log2(tl.sum(zs * tl.exp2(ms - top_s)))
    lse_h = top_s * TEMP + tl.log2(tl.sum(zh * tl.exp2((ms - top_s) * TEMP)))
    kl = tl.sum(gap * wt) / (total_t * TEMP) + (lse_s - lse_t) * LN2

    label = tl.load(Labels + row)
    picked = tl.load(Student + tl.maximum(label, 0)).to(tl.float32)
    hard = tl.where(label == -100, 0.0, lse_h * LN2 - picked)
    tl.store(Loss + row, ALPHA * TEMP * TEMP * kl + (1 - ALPHA) * hard)


class ModelNew(nn.Module):
    def __init__(self, temperature, alpha):
        super().__init__()
        self.temperature = float(temperature)
        self.alpha = float(alpha)

    def forward(self, student, teacher, labels):
        rows, vocab = student.shape
        loss = torch.empty(rows, dtype=torch.float32, device=student.device)
        row_loss[(rows,)](
            student.contiguous(),
            teacher.contiguous(),
            labels.contiguous(),
            loss,
            vocab,
            self.temperature,
            self.alpha,
            256,
            num_warps=4,
        )
        return loss
