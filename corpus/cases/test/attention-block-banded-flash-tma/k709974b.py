"""Layer norm, sliding-window causal attention, projection and residual.

qkv        For few rows the norm runs inside the product, saving a launch.
           Otherwise it is its own pass and feeds the general linear kernels.
attention  Online softmax over the key blocks that meet the window, read in
           place from the packed QKV rows. ``banded`` masks only the two edges
           of the band; ``masked`` is a single loop for short sequences.
linear     ``tma`` or ``pointer``, with bias and residual in the epilogue.
"""

import math
from typing import NamedTuple

import torch
import torch.nn as nn
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


# --------------------------------------------------------------------------
# Configurations
# --------------------------------------------------------------------------


class LinearConfig(NamedTuple):
    variant: str
    m: int
    n: int
    k: int
    warps: int
    stages: int


class AttentionConfig(NamedTuple):
    variant: str
    queries: int
    keys: int
    warps: int
    stages: int


# (largest row count, configuration); the first match wins.
_LINEAR_CONFIGS = (
    (256, LinearConfig("pointer", 32, 64, 64, 4, 4)),
    (2048, LinearConfig("pointer", 64, 128, 64, 4, 4)),
    (None, LinearConfig("tma", 128, 128, 64, 4, 3)),
)

# Replaces a TMA configuration when an operand is not 16-byte aligned.
_UNALIGNED_CONFIG = LinearConfig("pointer", 128, 128, 64, 8, 3)

# (longest sequence, configuration)
_ATTENTION_CONFIGS = (
    (32, AttentionConfig("masked", 16, 32, 2, 1)),
    (128, AttentionConfig("masked", 32, 32, 2, 2)),
    (None, AttentionConfig("banded", 64, 64, 4, 3)),
)

# Heads wider than 128 need smaller blocks to fit in shared memory.
_WIDE_HEAD_CONFIG = AttentionConfig("banded", 32, 32, 4, 2)

# The fused norm holds whole rows on chip and repeats for each column tile.
_FUSED_NORM_MAX_ROWS = 256
_FUSED_NORM_MAX_WIDTH = 512


def _cdiv(a, b):
    return -(-a // b)


def _padded(n):
    """The next power of two that tl.dot accepts as a dimension."""
    return max(16, 1 << (n - 1).bit_length())


def _lookup(table, size):
    return next(config for limit, config in table if limit is None or size <= limit)


def _tma_ready(matrix):
    return matrix.data_ptr() % 16 == 0 and matrix.stride(0) % 8 == 0


# --------------------------------------------------------------------------
# Layer norm
# --------------------------------------------------------------------------


@triton.jit
def _normalized_rows(
    x_ptr,
    gamma_ptr,
    beta_ptr,
    rows,
    M,
    eps,
    K: tl.constexpr,
    BK: tl.constexpr,
):
    """Layer norm of whole rows, as float16, zero in the padding columns."""
    k = tl.arange(0, BK)
    inside = (rows[:, None] < M) & (k[None, :] < K)
    x = tl.load(
        x_ptr + rows.to(tl.int64)[:, None] * K + k[None, :],
        mask=inside,
        other=0.0,
    ).to(tl.float32)
    gamma = tl.load(gamma_ptr + k, mask=k < K, other=0.0).to(tl.float32)
    beta = tl.load(beta_ptr + k, mask=k < K, other=0.0).to(tl.float32)
    mean = tl.sum(x, axis=1) / K
    centred = tl.where(inside, x - mean[:, None], 0.0)
    rstd = tl.rsqrt(tl.sum(centred * centred, axis=1) / K + eps)
    normed = centred * rstd[:, None] * gamma[None, :] + beta[None, :]
    return normed.to(tl.float16)


@triton.jit
def _layer_norm_kernel(
    x_ptr,
    gamma_ptr,
    beta_ptr,
    out_ptr,
    M,
    eps,
    K: tl.constexpr,
    BM: tl.constexpr,
    BK: tl.constexpr,
):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    k = tl.arange(0, BK)
    tl.store(
        out_ptr + rows.to(tl.int64)[:, None] * K + k[None, :],
        _normalized_rows(x_ptr, gamma_ptr, beta_ptr, rows, M, eps, K, BK),
        mask=(rows[:, None] < M) & (k[None, :] < K),
    )


def layer_norm(x, gamma, beta, eps):
    rows, width = x.shape
    padded = _padded(width)
    block_rows = max(1, 2048 // padded)
    out = torch.empty_like(x)
    _layer_norm_kernel[(_cdiv(rows, block_rows),)](
        x,
        gamma,
        beta,
        out,
        rows,
        eps,
        K=width,
        BM=block_rows,
        BK=padded,
        num_warps=4,
    )
    return out


# --------------------------------------------------------------------------
# Linear layers
# --------------------------------------------------------------------------


@triton.jit
def _linear_epilogue(
    acc,
    bias_ptr,
    residual_ptr,
    out_ptr,
    rows,
    cols,
    M,
    N: tl.constexpr,
    RESIDUAL: tl.constexpr,
):
    bias = tl.load(bias_ptr + cols, mask=cols < N, other=0.0)
    result = (acc + bias.to(tl.float32)[None, :]).to(tl.float16)
    offsets = rows.to(tl.int64)[:, None] * N + cols[None, :]
    inside = (rows[:, None] < M) & (cols[None, :] < N)
    if RESIDUAL:
        result += tl.load(residual_ptr + offsets, mask=inside, other=0.0)
    tl.store(out_ptr + offsets, result, mask=inside)


@triton.jit
def _linear_kernel(
    a,
    w,
    bias_ptr,
    residual_ptr,
    out_ptr,
    M,
    N: tl.constexpr,
    K: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    TMA: tl.constexpr,
    RESIDUAL: tl.constexpr,
):
    """``a`` and ``w`` are descriptors when TMA is set, else pointers."""
    TILES_N: tl.constexpr = (N + BN - 1) // BN
    row = (tl.program_id(0) // TILES_N) * BM
    col = (tl.program_id(0) % TILES_N) * BN
    rows = row + tl.arange(0, BM)
    cols = col + tl.arange(0, BN)
    acc = tl.zeros((BM, BN), dtype=tl.float32)
    if TMA:
        for start in range(0, K, BK):
            a_tile = a.load([row, start])
            w_tile = w.load([col, start])
            acc = tl.dot(a_tile, w_tile.T, acc)
    else:
        a_rows = a + tl.minimum(rows, M - 1).to(tl.int64) * K
        w_rows = w + tl.minimum(cols, N - 1) * K
        for step in range((K + BK - 1) // BK):
            k = step * BK + tl.arange(0, BK)
            a_tile = tl.load(
                a_rows[:, None] + k[None, :],
                mask=k[None, :] < K,
                other=0.0,
            )
            w_tile = tl.load(
                w_rows[None, :] + k[:, None],
                mask=k[:, None] < K,
                other=0.0,
            )
            acc = tl.dot(a_tile, w_tile, acc)
    _linear_epilogue(
        acc,
        bias_ptr,
        residual_ptr,
        out_ptr,
        rows,
        cols,
        M,
        N=N,
        RESIDUAL=RESIDUAL,
    )


@triton.jit
def _norm_linear_kernel(
    x_ptr,
    gamma_ptr,
    beta_ptr,
    w_ptr,
    bias_ptr,
    out_ptr,
    M,
    eps,
    N: tl.constexpr,
    K: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    cols = tl.program_id(1) * BN + tl.arange(0, BN)
    k = tl.arange(0, BK)
    normed = _normalized_rows(x_ptr, gamma_ptr, beta_ptr, rows, M, eps, K, BK)
    w = tl.load(
        w_ptr + cols[None, :] * K + k[:, None],
        mask=(cols[None, :] < N) & (k[:, None] < K),
        other=0.0,
    )
    _linear_epilogue(
        tl.dot(normed, w),
        bias_ptr,
        out_ptr,
        out_ptr,
        rows,
        cols,
        M,
        N=N,
        RESIDUAL=False,
    )


def linear(a, weight, bias, residual=None):
    """Return a @ weight.T + bias, plus the residual if there is one."""
    rows, depth = a.shape
    cols = weight.shape[0]
    out = a.new_empty((rows, cols))
    config = _lookup(_LINEAR_CONFIGS, rows)
    if config.variant == "tma":
        if _tma_ready(a) and _tma_ready(weight):
            a = TensorDescriptor.from_tensor(a, [config.m, config.k])
            weight = TensorDescriptor.from_tensor(weight, [config.n, config.k])
        else:
            config = _UNALIGNED_CONFIG
    _linear_kernel[(_cdiv(rows, config.m) * _cdiv(cols, config.n),)](
        a,
        weight,
        bias,
        out if residual is None else residual,
        out,
        rows,
        N=cols,
        K=depth,
        BM=config.m,
        BN=config.n,
        BK=config.k,
        TMA=config.variant == "tma",
        RESIDUAL=residual is not None,
        num_warps=config.warps,
        num_stages=config.stages,
    )
    return out


def norm_linear(x, gamma, beta, eps, weight, bias):
    """Return layer_norm(x) @ weight.T + bias."""
    rows, width = x.shape
    if rows > _FUSED_NORM_MAX_ROWS or width > _FUSED_NORM_MAX_WIDTH:
        return linear(layer_norm(x, gamma, beta, eps), weight, bias)
    cols = weight.shape[0]
    out = x.new_empty((rows, cols))
    _norm_linear_kernel[(_cdiv(rows, 16), _cdiv(cols, 64))](
        x,
        gamma,
        beta,
        weight,
        bias,
        out,
        rows,
        eps,
        N=cols,
        K=width,
        BM=16,
        BN=64,
        BK=_padded(width),
        num_warps=8,
    )
    return out


# --------------------------------------------------------------------------
# Attention
# --------------------------------------------------------------------------


@triton.jit
def _attend(
    state,
    q,
    k_ptr,
    queries,
    first_block,
    last_block,
    length,
    SCALE: tl.constexpr,
    WINDOW: tl.constexpr,
    WIDTH: tl.constexpr,
    D: tl.constexpr,
    BD: tl.constexpr,
    BN: tl.constexpr,
    MASKED: tl.constexpr,
):
    """Fold key blocks [first_block, last_block) into the running softmax."""
    acc, peak, total = state
    d = tl.arange(0, BD)
    for block in range(first_block, last_block):
        keys = block * BN + tl.arange(0, BN)
        ptrs = k_ptr + keys[:, None] * (3 * WIDTH) + d[None, :]
        if MASKED or D != BD:
            inside = (keys[:, None] < length) & (d[None, :] < D)
            k = tl.load(ptrs, mask=inside, other=0.0)
            v = tl.load(ptrs + WIDTH, mask=inside, other=0.0)
        else:
            k = tl.load(ptrs)
            v = tl.load(ptrs + WIDTH)
        scores = tl.dot(q, tl.trans(k))
        if MASKED:
            distance = queries[:, None] - keys[None, :]
            visible = (distance >= 0) & (distance < WINDOW)
            scores = tl.where(visible, scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, axis=1) * SCALE)
        p = tl.exp2(scores * SCALE - new_peak[:, None])
        decay = tl.exp2(peak - new_peak)
        total = total * decay + tl.sum(p, axis=1)
        acc = tl.dot(p.to(tl.float16), v, acc * decay[:, None])
        peak = new_peak
    return acc, peak, total


@triton.jit
def _attention_kernel(
    qkv_ptr,
    out_ptr,
    length,
    SCALE: tl.constexpr,
    WINDOW: tl.constexpr,
    HEADS: tl.constexpr,
    D: tl.constexpr,
    BD: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BANDED: tl.constexpr,
):
    WIDTH: tl.constexpr = HEADS * D
    batch = (tl.program_id(0) // HEADS).to(tl.int64)
    head = tl.program_id(0) % HEADS
    # The first query blocks have the least work, so they are scheduled last.
    start = (tl.num_programs(1) - 1 - tl.program_id(1)) * BM
    queries = start + tl.arange(0, BM)
    d = tl.arange(0, BD)
    inside = (queries[:, None] < length) & (d[None, :] < D)
    q_ptr = qkv_ptr + batch * length * (3 * WIDTH) + head * D
    q = tl.load(
        q_ptr + queries[:, None] * (3 * WIDTH) + d[None, :],
        mask=inside,
        other=0.0,
    )

    # A finite starting peak keeps a wholly masked block from making NaNs.
    acc = tl.zeros((BM, BD), dtype=tl.float32)
    peak = tl.full((BM,), -1.0e30, dtype=tl.float32)
    total = tl.zeros((BM,), dtype=tl.float32)
    low = tl.maximum(start - WINDOW + 1, 0) // BN
    high = (tl.minimum(start + BM, length) + BN - 1) // BN

    if BANDED:
        # Blocks in [clear, diagonal) are visible to every query of the tile.
        diagonal = start // BN
        clear = (tl.maximum(start + BM - WINDOW, 0) + BN - 1) // BN
        clear = tl.minimum(clear, diagonal)
        acc, peak, total = _attend(
            (acc, peak, total),
            q,
            q_ptr + WIDTH,
            queries,
            low,
            clear,
            length,
            SCALE=SCALE,
            WINDOW=WINDOW,
            WIDTH=WIDTH,
            D=D,
            BD=BD,
            BN=BN,
            MASKED=True,
        )
        acc, peak, total = _attend(
            (acc, peak, total),
            q,
            q_ptr + WIDTH,
            queries,
            clear,
            diagonal,
            length,
            SCALE=SCALE,
            WINDOW=WINDOW,
            WIDTH=WIDTH,
            D=D,
            BD=BD,
            BN=BN,
            MASKED=False,
        )
        low = diagonal
    acc, peak, total = _attend(
        (acc, peak, total),
        q,
        q_ptr + WIDTH,
        queries,
        low,
        high,
        length,
        SCALE=SCALE,
        WINDOW=WINDOW,
        WIDTH=WIDTH,
        D=D,
        BD=BD,
        BN=BN,
        MASKED=True,
    )

    out_head = out_ptr + batch * length * WIDTH + head * D
    tl.store(
        out_head + queries[:, None] * WIDTH + d[None, :],
        (acc * (1.0 / total)[:, None]).to(tl.float16),
        mask=inside,
    )


def window_attention(qkv, batch, length, heads, window):
    """Attend over packed (batch * length, 3 * width) rows; heads come out merged."""
    width = qkv.shape[1] // 3
    head_dim = width // heads
    if head_dim > 128:
        config = _WIDE_HEAD_CONFIG
    else:
        config = _lookup(_ATTENTION_CONFIGS, length)
    out = qkv.new_empty((batch * length, width))
    _attention_kernel[(batch * heads, _cdiv(length, config.queries))](
        qkv,
        out,
        length,
        SCALE=head_dim**-0.5 * math.log2(math.e),
        WINDOW=window,
        HEADS=heads,
        D=head_dim,
        BD=_padded(head_dim),
        BM=config.queries,
        BN=config.keys,
        BANDED=config.variant == "banded",
        num_warps=config.warps,
        num_stages=config.stages,
    )
    return out


# --------------------------------------------------------------------------
# Module
# --------------------------------------------------------------------------


class ModelNew(nn.Module):
    """The torch modules only hold parameters; they are never called."""

    def __init__(self, width, heads, window):
        super().__init__()
        self.norm = nn.LayerNorm(width, dtype=torch.float16)
        self.qkv = nn.Linear(width, 3 * width, dtype=torch.float16)
        self.proj = nn.Linear(width, width, dtype=torch.float16)
        self.heads = heads
        self.window = window

    def forward(self, x):
        batch, length, width = x.shape
        if x.numel() == 0:
            return torch.empty_like(x)
        flat = x.contiguous().view(-1, width)
        qkv = norm_linear(
            flat,
            self.norm.weight.contiguous(),
            self.norm.bias.contiguous(),
            self.norm.eps,
            self.qkv.weight.contiguous(),
            self.qkv.bias.contiguous(),
        )
        mixed = window_attention(qkv, batch, length, self.heads, self.window)
        out = linear(
            mixed,
            self.proj.weight.contiguous(),
            self.proj.bias.contiguous(),
            residual=flat,
        )
        return out.view(batch, length, width)
