"""RMS norm, gated MLP and residual, in three stages.

norm     One pass, rounded where the reference rounds.
gate/up  Both products share each activation tile and SwiGLU is the epilogue.
         Variants: ``tma`` (persistent) and ``pointer``.
down     The residual is the epilogue. Variants: ``tma``, ``pointer`` and
         ``split``, which divides K when the output alone cannot fill the GPU.

Weights are read in place on every call; nothing derived from them is kept.
"""

from functools import lru_cache
from typing import NamedTuple

import torch
import torch.nn as nn
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


# --------------------------------------------------------------------------
# Configurations
# --------------------------------------------------------------------------


class Config(NamedTuple):
    variant: str
    m: int
    n: int
    k: int
    warps: int
    stages: int
    group: int = 8
    splits: int = 1

    def options(self):
        return dict(
            BM=self.m,
            BN=self.n,
            BK=self.k,
            GROUP=self.group,
            num_warps=self.warps,
            num_stages=self.stages,
        )

    def tiles(self, rows, cols):
        return _cdiv(rows, self.m) * _cdiv(cols, self.n)


# (largest row count, configuration); the first match wins.
_GATE_UP_CONFIGS = (
    (16, Config("pointer", 16, 32, 128, 4, 4)),
    (128, Config("pointer", 64, 32, 128, 4, 4)),
    (1024, Config("pointer", 128, 64, 64, 8, 4)),
    (None, Config("tma", 128, 128, 64, 8, 3)),
)

_DOWN_CONFIGS = (
    (16, Config("split", 16, 64, 64, 4, 4, splits=8)),
    (128, Config("split", 64, 64, 64, 4, 4, splits=4)),
    (1024, Config("pointer", 64, 128, 64, 4, 4)),
    (2048, Config("tma", 128, 128, 64, 8, 4)),
    (None, Config("tma", 128, 256, 64, 8, 4)),
)

# Replaces a TMA configuration when an operand is not 16-byte aligned.
_UNALIGNED_CONFIG = Config("pointer", 128, 64, 64, 8, 3)

# (largest padded width, rows per program, warps)
_NORM_CONFIGS = (
    (256, 8, 4),
    (1024, 2, 4),
    (4096, 1, 8),
    (None, 1, 16),
)


def _cdiv(a, b):
    return -(-a // b)


def _lookup(table, size):
    return next(row[1:] for row in table if row[0] is None or size <= row[0])


def _select(table, rows, *operands):
    (config,) = _lookup(table, rows)
    if config.variant == "tma":
        for operand in operands:
            if operand.data_ptr() % 16 or operand.stride(0) % 8:
                return _UNALIGNED_CONFIG
    return config


@lru_cache(maxsize=None)
def _sm_count(device):
    return torch.cuda.get_device_properties(device).multi_processor_count


# --------------------------------------------------------------------------
# Tile primitives
# --------------------------------------------------------------------------


@triton.jit
def _round(value):
    """Round a float32 value to bfloat16 precision."""
    return value.to(tl.bfloat16).to(tl.float32)


@triton.jit
def _swiglu(gate, up):
    return (gate * tl.sigmoid(gate) * up).to(tl.bfloat16)


@triton.jit
def _tile_origin(
    tile,
    M,
    N: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    GROUP: tl.constexpr,
):
    """First row and column of a tile, walking bands of rows for L2 reuse."""
    PER_BAND: tl.constexpr = GROUP * ((N + BN - 1) // BN)
    first = (tile // PER_BAND) * GROUP
    height = tl.minimum((M + BM - 1) // BM - first, GROUP)
    within = tile % PER_BAND
    return (first + within % height) * BM, (within // height) * BN


@triton.jit
def _row_pointers(
    ptr,
    first,
    limit,
    K: tl.constexpr,
    ROWS: tl.constexpr,
):
    """Row starts, clamped so that the main loops need no row mask."""
    rows = tl.minimum(first + tl.arange(0, ROWS), limit - 1)
    return ptr + rows.to(tl.int64) * K


@triton.jit
def _load_k(
    ptrs,
    k,
    K: tl.constexpr,
    BK: tl.constexpr,
):
    if K % BK == 0:
        block = tl.load(ptrs + k)
    else:
        block = tl.load(ptrs + k, mask=k < K, other=0.0)
    return block


@triton.jit
def _tile_offsets(
    row,
    col,
    M,
    N: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
):
    rows = row + tl.arange(0, BM)
    cols = col + tl.arange(0, BN)
    offsets = rows.to(tl.int64)[:, None] * N + cols[None, :]
    return offsets, (rows[:, None] < M) & (cols[None, :] < N)


@triton.jit
def _store_with_residual(
    acc,
    x_ptr,
    out_ptr,
    offsets,
    inside,
):
    x = tl.load(x_ptr + offsets, mask=inside, other=0.0)
    total = _round(acc) + x.to(tl.float32)
    tl.store(out_ptr + offsets, total.to(tl.bfloat16), mask=inside)


# --------------------------------------------------------------------------
# RMS norm
# --------------------------------------------------------------------------


@triton.jit
def _rms_norm_kernel(
    x_ptr,
    weight_ptr,
    out_ptr,
    M,
    eps,
    N: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
):
    offsets, inside = _tile_offsets(tl.program_id(0) * BM, 0, M, N, BM, BN)
    cols = tl.arange(0, BN)
    x = tl.load(x_ptr + offsets, mask=inside, other=0.0).to(tl.float32)
    weight = tl.load(weight_ptr + cols, mask=cols < N, other=0.0)
    scale = tl.rsqrt(tl.sum(x * x, axis=1) / N + eps)
    normed = _round(x * scale[:, None]) * weight.to(tl.float32)[None, :]
    tl.store(out_ptr + offsets, normed.to(tl.bfloat16), mask=inside)


def rms_norm(x, weight, eps):
    rows, width = x.shape
    padded = 1 << (width - 1).bit_length()
    block_rows, warps = _lookup(_NORM_CONFIGS, padded)
    out = torch.empty_like(x)
    _rms_norm_kernel[(_cdiv(rows, block_rows),)](
        x,
        weight,
        out,
        rows,
        eps,
        N=width,
        BM=block_rows,
        BN=padded,
        num_warps=warps,
    )
    return out


# --------------------------------------------------------------------------
# Gate and up projections
# --------------------------------------------------------------------------


@triton.jit
def _gate_up_tma_kernel(
    h_desc,
    gate_desc,
    up_desc,
    out_desc,
    M,
    tiles,
    N: tl.constexpr,
    K: tl.constexpr,
    PROGRAMS: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    GROUP: tl.constexpr,
):
    """Persistent: the next tile's loads overlap this tile's epilogue."""
    STEPS: tl.constexpr = (K + BK - 1) // BK
    first = tl.program_id(0)
    # The epilogue has its own counter so that it does not depend on the
    # prologue, which the pipeliner runs several steps ahead.
    finished = first - PROGRAMS
    for tile in tl.range(first, tiles, PROGRAMS, flatten=True):
        row, col = _tile_origin(tile, M, N, BM, BN, GROUP)
        gate = tl.zeros((BM, BN), dtype=tl.float32)
        up = tl.zeros((BM, BN), dtype=tl.float32)
        for step in range(STEPS):
            h = h_desc.load([row, step * BK])
            w_gate = gate_desc.load([col, step * BK])
            w_up = up_desc.load([col, step * BK])
            gate = tl.dot(h, w_gate.T, gate)
            up = tl.dot(h, w_up.T, up)
        finished += PROGRAMS
        out_row, out_col = _tile_origin(finished, M, N, BM, BN, GROUP)
        out_desc.store([out_row, out_col], _swiglu(gate, up))


@triton.jit
def _gate_up_pointer_kernel(
    h_ptr,
    gate_ptr,
    up_ptr,
    out_ptr,
    M,
    N: tl.constexpr,
    K: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    GROUP: tl.constexpr,
):
    row, col = _tile_origin(tl.program_id(0), M, N, BM, BN, GROUP)
    h_rows = _row_pointers(h_ptr, row, M, K, BM)
    gate_rows = _row_pointers(gate_ptr, col, N, K, BN)
    up_rows = _row_pointers(up_ptr, col, N, K, BN)
    gate = tl.zeros((BM, BN), dtype=tl.float32)
    up = tl.zeros((BM, BN), dtype=tl.float32)
    for step in range((K + BK - 1) // BK):
        k = step * BK + tl.arange(0, BK)
        h = _load_k(h_rows[:, None], k[None, :], K, BK)
        w_gate = _load_k(gate_rows[None, :], k[:, None], K, BK)
        w_up = _load_k(up_rows[None, :], k[:, None], K, BK)
        gate = tl.dot(h, w_gate, gate)
        up = tl.dot(h, w_up, up)
    offsets, inside = _tile_offsets(row, col, M, N, BM, BN)
    tl.store(out_ptr + offsets, _swiglu(gate, up), mask=inside)


def gate_up(h, gate, up):
    """Return silu(h @ gate.T) * (h @ up.T)."""
    rows, depth = h.shape
    cols = gate.shape[0]
    out = h.new_empty((rows, cols))
    config = _select(_GATE_UP_CONFIGS, rows, h, gate, up, out)
    tiles = config.tiles(rows, cols)
    if config.variant == "tma":
        programs = min(tiles, _sm_count(h.device))
        _gate_up_tma_kernel[(programs,)](
            TensorDescriptor.from_tensor(h, [config.m, config.k]),
            TensorDescriptor.from_tensor(gate, [config.n, config.k]),
            TensorDescriptor.from_tensor(up, [config.n, config.k]),
            TensorDescriptor.from_tensor(out, [config.m, config.n]),
            rows,
            tiles,
            N=cols,
            K=depth,
            PROGRAMS=programs,
            **config.options(),
        )
    else:
        _gate_up_pointer_kernel[(tiles,)](
            h,
            gate,
            up,
            out,
            rows,
            N=cols,
            K=depth,
            **config.options(),
        )
    return out


# --------------------------------------------------------------------------
# Down projection and residual
# --------------------------------------------------------------------------


@triton.jit
def _down_tma_kernel(
    act_desc,
    w_desc,
    x_ptr,
    out_ptr,
    M,
    N: tl.constexpr,
    K: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    GROUP: tl.constexpr,
):
    HALF: tl.constexpr = BN // 2
    row, col = _tile_origin(tl.program_id(0), M, N, BM, BN, GROUP)
    acc = tl.zeros((BM, BN), dtype=tl.float32)
    for step in range((K + BK - 1) // BK):
        act = act_desc.load([row, step * BK])
        w = w_desc.load([col, step * BK])
        acc = tl.dot(act, w.T, acc)
    # Finish in two halves, to keep the residual out of spilled registers.
    halves = tl.permute(tl.reshape(acc, (BM, 2, HALF)), (0, 2, 1))
    left, right = tl.split(halves)
    offsets, inside = _tile_offsets(row, col, M, N, BM, HALF)
    _store_with_residual(left, x_ptr, out_ptr, offsets, inside)
    offsets, inside = _tile_offsets(row, col + HALF, M, N, BM, HALF)
    _store_with_residual(right, x_ptr, out_ptr, offsets, inside)


@triton.jit
def _down_pointer_kernel(
    act_ptr,
    w_ptr,
    x_ptr,
    out_ptr,
    M,
    N: tl.constexpr,
    K: tl.constexpr,
    SPLITS: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    GROUP: tl.constexpr,
):
    """With SPLITS > 1, ``out_ptr`` receives one float32 plane per split."""
    row, col = _tile_origin(tl.program_id(0), M, N, BM, BN, GROUP)
    split = tl.program_id(1)
    act_rows = _row_pointers(act_ptr, row, M, K, BM)
    w_rows = _row_pointers(w_ptr, col, N, K, BN)
    acc = tl.zeros((BM, BN), dtype=tl.float32)
    for step in range(split, (K + BK - 1) // BK, SPLITS):
        k = step * BK + tl.arange(0, BK)
        act = _load_k(act_rows[:, None], k[None, :], K, BK)
        w = _load_k(w_rows[None, :], k[:, None], K, BK)
        acc = tl.dot(act, w, acc)
    offsets, inside = _tile_offsets(row, col, M, N, BM, BN)
    if SPLITS == 1:
        _store_with_residual(acc, x_ptr, out_ptr, offsets, inside)
    else:
        tl.store(out_ptr + split * M * N + offsets, acc, mask=inside)


@triton.jit
def _join_splits_kernel(
    planes_ptr,
    x_ptr,
    out_ptr,
    size,
    SPLITS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Sum the planes in a fixed order, so that results are reproducible."""
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < size
    acc = tl.zeros((BLOCK,), dtype=tl.float32)
    for split in tl.static_range(SPLITS):
        acc += tl.load(planes_ptr + split * size + offsets, mask=inside, other=0.0)
    _store_with_residual(acc, x_ptr, out_ptr, offsets, inside)


def _down_tma(act, weight, x, out, config):
    rows, cols = x.shape
    _down_tma_kernel[(config.tiles(rows, cols),)](
        TensorDescriptor.from_tensor(act, [config.m, config.k]),
        TensorDescriptor.from_tensor(weight, [config.n, config.k]),
        x,
        out,
        rows,
        N=cols,
        K=act.shape[1],
        **config.options(),
    )


def _down_pointer(act, weight, x, out, config):
    rows, cols = x.shape
    _down_pointer_kernel[(config.tiles(rows, cols), config.splits)](
        act,
        weight,
        x,
        out,
        rows,
        N=cols,
        K=act.shape[1],
        SPLITS=config.splits,
        **config.options(),
    )


def _down_split(act, weight, x, out, config):
    size = x.numel()
    planes = x.new_empty((config.splits, size), dtype=torch.float32)
    _down_pointer(act, weight, x, planes, config)
    _join_splits_kernel[(_cdiv(size, 512),)](
        planes,
        x,
        out,
        size,
        SPLITS=config.splits,
        BLOCK=512,
        num_warps=4,
    )


_DOWN_VARIANTS = {
    "tma": _down_tma,
    "pointer": _down_pointer,
    "split": _down_split,
}


def down_residual(act, weight, x):
    """Return x + act @ weight.T."""
    out = torch.empty_like(x)
    config = _select(_DOWN_CONFIGS, x.shape[0], act, weight)
    _DOWN_VARIANTS[config.variant](act, weight, x, out, config)
    return out


# --------------------------------------------------------------------------
# Module
# --------------------------------------------------------------------------


class ModelNew(nn.Module):
    """The linear modules only hold parameters; they are never called."""

    def __init__(self, hidden, intermediate, eps):
        super().__init__()
        dtype = torch.bfloat16
        self.norm_weight = nn.Parameter(torch.rand(hidden, dtype=dtype) + 0.5)
        self.gate = nn.Linear(hidden, intermediate, bias=False, dtype=dtype)
        self.up = nn.Linear(hidden, intermediate, bias=False, dtype=dtype)
        self.down = nn.Linear(intermediate, hidden, bias=False, dtype=dtype)
        self.eps = eps

    def forward(self, x):
        if x.numel() == 0:
            return torch.empty_like(x)
        flat = x.contiguous().view(-1, x.shape[-1])
        normed = rms_norm(
            flat,
            self.norm_weight.contiguous(),
            float(self.eps),
        )
        act = gate_up(
            normed,
            self.gate.weight.contiguous(),
            self.up.weight.contiguous(),
        )
        out = down_residual(
            act,
            self.down.weight.contiguous(),
            flat,
        )
        return out.view(x.shape)
