"""Distillation loss from bfloat16 logits.

Notebook (not run or timed; the figures are counted from the shapes):

  With ms and mt the row maxima, es = exp((s - ms) / T) and et = exp((t - mt) / T):
      KL = (sum(et * (t - s)) / sum(et) - (mt - ms)) / T + log(sum(es) / sum(et))
      CE = log(sum(exp(s - ms))) + ms - s[label]
  so a row comes down to two maxima and four sums.

  v1 "two_pass"  maxima first, sums second. The plainest, but it reads the 131 MB twice.
  v2 "lanes"     one pass. Each thread has its own running maxima over its eight logits per step,
                 so the loop has no reduction across threads. IN USE.
  v3 "split"     v2 on pieces of a row, plus a merge kernel. Meant for a few long rows; 1024
                 rows already fill the GPU.

  At T = 2, exp(s - ms) is es squared, which saves one exponential in three.
"""
import torch
import torch.nn as nn
import triton
import triton.language as tl

VARIANT = "lanes"    # "two_pass" | "lanes" | "split"
SQUARE_TRICK = True
WARPS = 4            # small enough that all 1024 programs can be resident together
STAGES = 3           # loads run two steps ahead; 1 turns the pipelining off
PIECES = 4           # v3, a power of two
TWO_PASS_BLOCK = 4096

LOG2E = tl.constexpr(1.4426950408889634)
# Where the running maxima start. Finite, so a lane that sees only padding never does inf - inf.
FLOOR = tl.constexpr(-3.0e38)


@triton.jit
def _load_pair(S, T, cols, stop):
    live = cols < stop
    s = tl.load(S + cols, mask=live, other=0.0).to(tl.float32)
    t = tl.load(T + cols, mask=live, other=0.0).to(tl.float32)
    return tl.where(live, s, float("-inf")), tl.where(live, t, float("-inf")), t - s


@triton.jit
def _exps(below, TEMP: tl.constexpr, SQUARE: tl.constexpr):
    """exp(below / T) and exp(below)."""
    soft = tl.exp2(below * (LOG2E / TEMP))
    if SQUARE:
        hard = soft * soft
    else:
        hard = tl.exp2(below * LOG2E)
    return soft, hard


@triton.jit
def _combine(ms, mt, zs, zh, zt, gap, TEMP: tl.constexpr, SQUARE: tl.constexpr):
    """Brings vectors of partial statistics to common maxima, and adds them."""
    top_s = tl.max(ms, 0)
    top_t = tl.max(mt, 0)
    fs, fh = _exps(ms - top_s, TEMP, SQUARE)
    ft = tl.exp2((mt - top_t) * (LOG2E / TEMP))
    return top_s, top_t, tl.sum(zs * fs, 0), tl.sum(zh * fh, 0), tl.sum(zt * ft, 0), tl.sum(gap * ft, 0)


@triton.jit
def _scan(S, T, start, stop, TEMP: tl.constexpr, SQUARE: tl.constexpr, LANES: tl.constexpr, DEPTH: tl.constexpr):
    tile = tl.arange(0, LANES)[:, None] * 8 + tl.arange(0, 8)[None, :]
    ms = tl.full([LANES], FLOOR, tl.float32)
    mt = tl.full([LANES], FLOOR, tl.float32)
    zs = tl.zeros([LANES], tl.float32)
    zh = tl.zeros([LANES], tl.float32)
    zt = tl.zeros([LANES], tl.float32)
    gap = tl.zeros([LANES], tl.float32)
    for first in tl.range(start, stop, LANES * 8, num_stages=DEPTH):
        s, t, diff = _load_pair(S, T, tl.multiple_of(first, 8) + tile, stop)

        new_ms = tl.maximum(ms, tl.max(s, 1))
        fs, fh = _exps(ms - new_ms, TEMP, SQUARE)
        es, eh = _exps(s - new_ms[:, None], TEMP, SQUARE)
        zs = zs * fs + tl.sum(es, 1)
        zh = zh * fh + tl.sum(eh, 1)
        ms = new_ms

        new_mt = tl.maximum(mt, tl.max(t, 1))
        ft = tl.exp2((mt - new_mt) * (LOG2E / TEMP))
        et = tl.exp2((t - new_mt[:, None]) * (LOG2E / TEMP))
        zt = zt * ft + tl.sum(et, 1)
        gap = gap * ft + tl.sum(et * diff, 1)
        mt = new_mt
    return _combine(ms, mt, zs, zh, zt, gap, TEMP, SQUARE)


@triton.jit
def _write_loss(S, Labels, Out, row, vocab, ms, mt, zs, zh, zt, gap, TEMP: tl.constexpr, ALPHA: tl.constexpr):
    label = tl.load(Labels + row)
    picked = tl.load(S + label, mask=(label >= 0) & (label < vocab), other=0.0).to(tl.float32)
    hard = tl.where(label == -100, 0.0, tl.log(zh) + (ms - picked))
    kl = (gap / zt - (mt - ms)) / TEMP + tl.log(zs / zt)
    tl.store(Out + row, kl * (ALPHA * TEMP * TEMP) + hard * (1.0 - ALPHA))


# ---------------------------------------------------------------- v1


@triton.jit
def _two_pass_kernel(
    Student, Teacher, Labels, Out, vocab,
    TEMP: tl.constexpr, ALPHA: tl.constexpr, SQUARE: tl.constexpr, BLOCK: tl.constexpr,
):
    row = tl.program_id(0).to(tl.int64)
    S = Student + row * vocab
    T = Teacher + row * vocab
    high_s = tl.full([BLOCK], FLOOR, tl.float32)
    high_t = tl.full([BLOCK], FLOOR, tl.float32)
    for first in range(0, vocab, BLOCK):
        s0, t0, unused = _load_pair(S, T, first + tl.arange(0, BLOCK), vocab)
        high_s = tl.maximum(high_s, s0)
        high_t = tl.maximum(high_t, t0)
    ms = tl.max(high_s, 0)
    mt = tl.max(high_t, 0)

    zs = tl.zeros([BLOCK], tl.float32)
    zh = tl.zeros([BLOCK], tl.float32)
    zt = tl.zeros([BLOCK], tl.float32)
    gap = tl.zeros([BLOCK], tl.float32)
    for again in range(0, vocab, BLOCK):
        s, t, diff = _load_pair(S, T, again + tl.arange(0, BLOCK), vocab)
        es, eh = _exps(s - ms, TEMP, SQUARE)
        et = tl.exp2((t - mt) * (LOG2E / TEMP))
        zs += es
        zh += eh
        zt += et
        gap += et * diff
    _write_loss(
        S, Labels, Out, row, vocab, ms, mt, tl.sum(zs, 0), tl.sum(zh, 0), tl.sum(zt, 0), tl.sum(gap, 0), TEMP, ALPHA
    )


# ---------------------------------------------------------------- v2


@triton.jit
def _lanes_kernel(
    Student, Teacher, Labels, Out, vocab,
    TEMP: tl.constexpr, ALPHA: tl.constexpr, SQUARE: tl.constexpr, LANES: tl.constexpr, DEPTH: tl.constexpr,
):
    row = tl.program_id(0).to(tl.int64)
    S = Student + row * vocab
    ms, mt, zs, zh, zt, gap = _scan(S, Teacher + row * vocab, 0, vocab, TEMP, SQUARE, LANES, DEPTH)
    _write_loss(S, Labels, Out, row, vocab, ms, mt, zs, zh, zt, gap, TEMP, ALPHA)


# ---------------------------------------------------------------- v3


@triton.jit
def _piece_kernel(
    Student, Teacher, Stats, vocab, span,
    TEMP: tl.constexpr, SQUARE: tl.constexpr, LANES: tl.constexpr, DEPTH: tl.constexpr, PARTS: tl.constexpr,
):
    row = tl.program_id(0).to(tl.int64)
    piece = tl.program_id(1)
    start = piece * span
    stop = tl.minimum(start + span, vocab)
    ms, mt, zs, zh, zt, gap = _scan(Student + row * vocab, Teacher + row * vocab, start, stop, TEMP, SQUARE, LANES, DEPTH)
    at = Stats + (row * PARTS + piece) * 6
    tl.store(at, ms)
    tl.store(at + 1, mt)
    tl.store(at + 2, zs)
    tl.store(at + 3, zh)
    tl.store(at + 4, zt)
    tl.store(at + 5, gap)


@triton.jit
def _merge_kernel(
    Student, Stats, Labels, Out, vocab,
    TEMP: tl.constexpr, ALPHA: tl.constexpr, SQUARE: tl.constexpr, PARTS: tl.constexpr,
):
    row = tl.program_id(0).to(tl.int64)
    at = Stats + (row * PARTS + tl.arange(0, PARTS)) * 6
    ms, mt, zs, zh, zt, gap = _combine(
        tl.load(at), tl.load(at + 1), tl.load(at + 2), tl.load(at + 3), tl.load(at + 4), tl.load(at + 5), TEMP, SQUARE
    )
    _write_loss(Student + row * vocab, Labels, Out, row, vocab, ms, mt, zs, zh, zt, gap, TEMP, ALPHA)


class ModelNew(nn.Module):
    def __init__(self, temperature, alpha):
        super().__init__()
        self.temperature = temperature
        self.alpha = alpha

    def forward(self, student, teacher, labels):
        rows, vocab = student.shape
        if teacher.shape != student.shape or labels.shape != (rows,):
            raise ValueError("expected two (tokens, vocabulary) tensors and a label for each token")
        student, teacher, labels = student.contiguous(), teacher.contiguous(), labels.contiguous()
        out = torch.empty(rows, dtype=torch.float32, device=student.device)
        alpha = float(self.alpha)
        heat = dict(TEMP=float(self.temperature), SQUARE=SQUARE_TRICK and self.temperature == 2)
        scan = dict(LANES=WARPS * 32, DEPTH=STAGES, num_warps=WARPS)

        if VARIANT == "lanes":
            _lanes_kernel[(rows,)](student, teacher, labels, out, vocab, ALPHA=alpha, **heat, **scan)
        elif VARIANT == "split":
            span = triton.cdiv(vocab, PIECES * 16) * 16
            stats = torch.empty((rows, PIECES, 6), dtype=torch.float32, device=student.device)
            _piece_kernel[(rows, PIECES)](student, teacher, stats, vocab, span, PARTS=PIECES, **heat, **scan)
            _merge_kernel[(rows,)](student, stats, labels, out, vocab, ALPHA=alpha, PARTS=PIECES, num_warps=1, **heat)
        else:
            _two_pass_kernel[(rows,)](
                student, teacher, labels, out, vocab, ALPHA=alpha, BLOCK=TWO_PASS_BLOCK, num_warps=8, **heat
            )
        return out
