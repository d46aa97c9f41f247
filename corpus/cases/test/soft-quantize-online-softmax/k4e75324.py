"""Soft vector quantization, treated as attention whose keys and values are both the codebook.

Notebook (not run or timed; the figures are counted from the shapes):

  |x|^2 is constant along a row and drops out of the softmax, which leaves
  logit = (2 x.c - |c|^2) / T. Everything is in base 2.

  v1 "staged"    torch does both products, with a softmax kernel between them. Moves a 134 MB
                 score matrix four times. Kept for widths above 256.
  v2 "two_pass"  fused; finds the row maxima first, so the second pass never rescales.
                 Three products instead of two.
  v3 "online"    fused, with a running maximum. IN USE.

  Rejected: using the bound logit <= |x|^2 / T in place of the maximum. A point far from every
  code would have all of its float16 weights underflow.
"""
import torch
import torch.nn as nn
import triton
import triton.language as tl

VARIANT = "online"   # "staged" | "two_pass" | "online"
INLINE_NORMS = False  # True drops the norm launch, but every program then redoes the norms
TUNING = {
    "two_pass": dict(BM=128, BN=64, num_warps=4, num_stages=2),
    "online": dict(BM=128, BN=64, num_warps=4, num_stages=3),
}
WIDE_TUNING = dict(BM=64, BN=32, num_warps=4, num_stages=2)  # widths above 64
LOG2E = 1.4426950408889634


@triton.jit
def _load_rows(Base, rows, count, WIDTH: tl.constexpr, BD: tl.constexpr, WHOLE: tl.constexpr):
    """A tile padded with zeros. WHOLE promises that all of `rows` exist."""
    dims = tl.arange(0, BD)
    at = Base + rows[:, None] * WIDTH + dims[None, :]
    if WHOLE and WIDTH == BD:
        tile = tl.load(at)
    else:
        tile = tl.load(at, mask=(rows < count)[:, None] & (dims < WIDTH)[None, :], other=0.0)
    return tile


@triton.jit
def _store_rows(Base, tile, rows, count, WIDTH: tl.constexpr, BD: tl.constexpr):
    dims = tl.arange(0, BD)
    inside = (rows < count)[:, None] & (dims < WIDTH)[None, :]
    tl.store(Base + rows[:, None] * WIDTH + dims[None, :], tile.to(Base.dtype.element_ty), mask=inside)


@triton.jit
def _code_bias(codes, ids, gain, CODES: tl.constexpr):
    """-|c|^2 * gain, and -inf for padding, which spares the main loop a mask."""
    wide = codes.to(tl.float32)
    return tl.where(ids < CODES, -tl.sum(wide * wide, 1) * gain, float("-inf"))


@triton.jit
def _bias_kernel(Book, Bias, gain, CODES: tl.constexpr, WIDTH: tl.constexpr, BD: tl.constexpr, BN: tl.constexpr):
    ids = tl.program_id(0) * BN + tl.arange(0, BN)
    codes = _load_rows(Book, ids, CODES, WIDTH, BD, False)
    tl.store(Bias + ids, _code_bias(codes, ids, gain, CODES))


@triton.jit
def _logits(
    x, Book, Bias, first, gain,
    CODES: tl.constexpr, WIDTH: tl.constexpr, BD: tl.constexpr, BN: tl.constexpr, INLINE: tl.constexpr,
):
    ids = first + tl.arange(0, BN)
    codes = _load_rows(Book, ids, CODES, WIDTH, BD, CODES % BN == 0)
    if INLINE:
        bias = _code_bias(codes, ids, gain, CODES)
    else:
        bias = tl.load(Bias + ids)
    return tl.dot(x, tl.trans(codes)) * (2.0 * gain) + bias[None, :], codes


# ---------------------------------------------------------------- v1


@triton.jit
def _softmax_kernel(Scores, Bias, gain, CODES: tl.constexpr, BN: tl.constexpr):
    """Turns one row of x.c into weights, in place."""
    ids = tl.arange(0, BN)
    live = ids < CODES
    at = Scores + tl.program_id(0).to(tl.int64) * CODES + ids
    logits = tl.load(at, mask=live, other=0.0) * (2.0 * gain) + tl.load(Bias + ids, mask=live, other=float("-inf"))
    weights = tl.exp2(logits - tl.max(logits, 0))
    tl.store(at, weights / tl.sum(weights, 0), mask=live)


# ---------------------------------------------------------------- v2


@triton.jit
def _two_pass_kernel(
    X, Book, Bias, Out, points, gain,
    CODES: tl.constexpr, WIDTH: tl.constexpr, BD: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, INLINE: tl.constexpr,
):
    rows = tl.program_id(0).to(tl.int64) * BM + tl.arange(0, BM)
    x = _load_rows(X, rows, points, WIDTH, BD, False)

    top = tl.full([BM], float("-inf"), tl.float32)
    for first in range(0, CODES, BN):
        probe, unused = _logits(x, Book, Bias, first, gain, CODES, WIDTH, BD, BN, INLINE)
        top = tl.maximum(top, tl.max(probe, 1))

    total = tl.zeros([BM], tl.float32)
    acc = tl.zeros([BM, BD], tl.float32)
    for again in range(0, CODES, BN):
        logits, codes = _logits(x, Book, Bias, again, gain, CODES, WIDTH, BD, BN, INLINE)
        weights = tl.exp2(logits - top[:, None])
        total += tl.sum(weights, 1)
        acc = tl.dot(weights.to(codes.dtype), codes, acc)
    _store_rows(Out, acc * (1.0 / total)[:, None], rows, points, WIDTH, BD)


# ---------------------------------------------------------------- v3


@triton.jit
def _online_kernel(
    X, Book, Bias, Out, points, gain,
    CODES: tl.constexpr, WIDTH: tl.constexpr, BD: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, INLINE: tl.constexpr,
):
    rows = tl.program_id(0).to(tl.int64) * BM + tl.arange(0, BM)
    x = _load_rows(X, rows, points, WIDTH, BD, False)

    top = tl.full([BM], float("-inf"), tl.float32)
    total = tl.zeros([BM], tl.float32)
    acc = tl.zeros([BM, BD], tl.float32)
    for first in range(0, CODES, BN):
        # One tile of codes feeds both products.
        logits, codes = _logits(x, Book, Bias, first, gain, CODES, WIDTH, BD, BN, INLINE)
        new_top = tl.maximum(top, tl.max(logits, 1))
        decay = tl.exp2(top - new_top)
        weights = tl.exp2(logits - new_top[:, None])
        total = total * decay + tl.sum(weights, 1)
        acc = tl.dot(weights.to(codes.dtype), codes, acc * decay[:, None])
        top = new_top
    _store_rows(Out, acc * (1.0 / total)[:, None], rows, points, WIDTH, BD)


# ---------------------------------------------------------------- host


def _padded(n):
    return max(16, 1 << (n - 1).bit_length())


def _make_bias(book, gain, multiple):
    """Recomputed on every call, since the codebook may have changed."""
    codes, width = book.shape
    size = -(-codes // multiple) * multiple
    bias = torch.empty(size, dtype=torch.float32, device=book.device)
    _bias_kernel[(size // 16,)](book, bias, gain, CODES=codes, WIDTH=width, BD=_padded(width), BN=16)
    return bias


def _run_staged(x, book, gain):
    codes = book.shape[0]
    wide = book.float()
    scores = x.float() @ wide.t()
    _softmax_kernel[(x.shape[0],)](scores, _make_bias(book, gain, 16), gain, CODES=codes, BN=_padded(codes))
    return (scores @ wide).to(x.dtype)


def _run_fused(x, book, gain):
    points, (codes, width) = x.shape[0], book.shape
    tuning = TUNING[VARIANT] if width <= 64 else WIDE_TUNING
    kernel = _online_kernel if VARIANT == "online" else _two_pass_kernel
    bias = book if INLINE_NORMS else _make_bias(book, gain, tuning["BN"])  # unread when inline
    out = torch.empty_like(x)
    kernel[(-(-points // tuning["BM"]),)](
        x, book, bias, out, points, gain,
        CODES=codes, WIDTH=width, BD=_padded(width), INLINE=INLINE_NORMS, **tuning,
    )
    return out


class ModelNew(nn.Module):
    def __init__(self, codes, width, temperature):
        super().__init__()
        self.codebook = nn.Parameter(torch.randn(codes, width, dtype=torch.float16))
        self.temperature = temperature

    def forward(self, x):
        x, book = x.contiguous(), self.codebook.detach().contiguous()
        if x.dim() != 2 or x.shape[1] != book.shape[1]:
            raise ValueError("x must be (points, width)")
        gain = LOG2E / self.temperature
        if VARIANT == "staged" or book.shape[1] > 256 or x.dtype != book.dtype:
            return _run_staged(x, book, gain)
        return _run_fused(x, book, gain)
