"""Layer norm backward. x and grad are read once wherever a row fits in registers.

    few rows    one launch: column programs and row programs side by side
    strided     persistent programs with a prefetch in registers, then a reduction
    pipelined   persistent programs fed by TMA, then a reduction
    wide        row statistics first, then column strips

No floating-point atomics are used, so the sums repeat exactly.
"""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

EPS = 1e-5
BOX = 256  # the longest side of a TMA box

# fmt: off
STRIDED_CONFIGS = {
    # padded width: (rows in a step, warps, programs on an SM)
    128:  (16, 4, 4),
    256:  (8,  4, 4),
    512:  (4,  4, 4),
    1024: (2,  4, 4),
    2048: (1,  4, 4),
    4096: (1,  8, 2),
    8192: (1, 16, 1),
}
PIPELINED_CONFIGS = {
    # width: (rows in a step, warps, programs on an SM, stages)
    512:  (4, 4, 3, 4),
    1024: (2, 4, 3, 4),
    2048: (1, 4, 3, 4),
}
# fmt: on


@triton.jit
def _add3(a0, a1, a2, b0, b1, b2):
    return a0 + b0, a1 + b1, a2 + b2


@triton.jit
def _row_gradients(
    x,
    dy,
    w,
    in_row,
    eps,
    N: tl.constexpr,
):
    """(rows, columns) tiles in, dx and the normalized x out. Two reductions in all."""
    centred = tl.where(in_row, x - (tl.sum(x, 1) * (1.0 / N))[:, None], 0.0)
    scaled = dy * w
    squares, plain, along = tl.reduce(
        (centred * centred, scaled, scaled * centred), 1, _add3
    )
    rstd = tl.rsqrt(squares * (1.0 / N) + eps)
    normed = centred * rstd[:, None]
    slope = along * rstd * (1.0 / N)
    dx = scaled - (plain * (1.0 / N))[:, None] - normed * slope[:, None]
    return dx * rstd[:, None], normed


# ============================================================================
# few rows
# ============================================================================


@triton.jit
def _few_rows_kernel(
    DY,
    X,
    W,
    DX,
    DW,
    DB,
    M,
    eps,
    N: tl.constexpr,
    BLOCK_N: tl.constexpr,
    ALL_ROWS: tl.constexpr,
    STRIP: tl.constexpr,
):
    # The first M programs make dx. The rest each own a strip of dw and db, and work
    # out the row statistics again, which is cheaper than a second launch.
    pid = tl.program_id(0)
    if pid < M:
        cols = tl.arange(0, BLOCK_N)[None, :]
        x = tl.load(X + pid * N + cols, mask=cols < N, other=0.0)
        dy = tl.load(DY + pid * N + cols, mask=cols < N, other=0.0)
        w = tl.load(W + cols, mask=cols < N, other=0.0)
        dx, normed = _row_gradients(x, dy, w, cols < N, eps, N)
        tl.store(DX + pid * N + cols, dx, mask=cols < N)
    else:
        rows = tl.arange(0, ALL_ROWS)[:, None]
        pivot = tl.load(X + rows * N, mask=rows < M, other=0.0)
        first = tl.zeros((ALL_ROWS, STRIP), tl.float32)
        second = tl.zeros((ALL_ROWS, STRIP), tl.float32)
        for c0 in range(0, N, STRIP):
            part = c0 + tl.arange(0, STRIP)[None, :]
            there = (rows < M) & (part < N)
            shifted = tl.load(X + rows * N + part, mask=there, other=0.0) - pivot
            shifted = tl.where(there, shifted, 0.0)
            first += shifted
            second += shifted * shifted
        offset = tl.sum(first, 1)[:, None] / N
        rstd = tl.rsqrt(tl.sum(second, 1)[:, None] / N - offset * offset + eps)

        strip = (pid - M) * STRIP + tl.arange(0, STRIP)
        mine = (rows < M) & (strip[None, :] < N)
        xs = tl.load(X + rows * N + strip[None, :], mask=mine, other=0.0)
        dys = tl.load(DY + rows * N + strip[None, :], mask=mine, other=0.0)
        dw = tl.sum(dys * (xs - pivot - offset) * rstd, 0)
        tl.store(DW + strip, dw, mask=strip < N)
        tl.store(DB + strip, tl.sum(dys, 0), mask=strip < N)


# ============================================================================
# persistent kernels
# ============================================================================


@triton.jit
def _strided_kernel(
    DY,
    X,
    W,
    DX,
    PARTIAL,
    M,
    eps,
    N: tl.constexpr,
    BLOCK_N: tl.constexpr,
    ROWS: tl.constexpr,
):
    pid = tl.program_id(0)
    hop = tl.num_programs(0) * ROWS
    cols = tl.arange(0, BLOCK_N)
    in_row = cols[None, :] < N
    local = tl.arange(0, ROWS)[:, None]
    w = tl.load(W + cols[None, :], mask=in_row, other=0.0)

    dw = tl.zeros((ROWS, BLOCK_N), tl.float32)
    db = tl.zeros((ROWS, BLOCK_N), tl.float32)
    opening = pid * ROWS + local
    at = opening.to(tl.int64) * N + cols[None, :]
    x_ahead = tl.load(X + at, mask=in_row & (opening < M), other=0.0)
    dy_ahead = tl.load(DY + at, mask=in_row & (opening < M), other=0.0)
    for top in range(pid * ROWS, M, hop):
        x = x_ahead
        dy = dy_ahead
        rows = top + local
        ahead = (rows + hop).to(tl.int64) * N + cols[None, :]
        more = in_row & (rows + hop < M)
        x_ahead = tl.load(X + ahead, mask=more, other=0.0)
        dy_ahead = tl.load(DY + ahead, mask=more, other=0.0)

        dx, normed = _row_gradients(x, dy, w, in_row, eps, N)
        here = rows.to(tl.int64) * N + cols[None, :]
        tl.store(DX + here, dx, mask=in_row & (rows < M))
        dw += dy * normed
        db += dy

    tl.store(PARTIAL + 2 * pid * N + cols, tl.sum(dw, 0), mask=cols < N)
    tl.store(PARTIAL + (2 * pid + 1) * N + cols, tl.sum(db, 0), mask=cols < N)


@triton.jit
def _pipelined_kernel(
    dy_desc,
    x_desc,
    W,
    DX,
    PARTIAL,
    M,
    eps,
    N: tl.constexpr,
    ROWS: tl.constexpr,
    BOX: tl.constexpr,
    STAGES: tl.constexpr,
):
    # The descriptors see a row as N / BOX lines. Rows past the end arrive as zeros.
    pid = tl.program_id(0)
    cols = tl.arange(0, N)
    local = tl.arange(0, ROWS)[:, None]
    w = tl.load(W + cols)[None, :]
    dw = tl.zeros((ROWS, N), tl.float32)
    db = tl.zeros((ROWS, N), tl.float32)
    for top in tl.range(pid * ROWS, M, tl.num_programs(0) * ROWS, num_stages=STAGES):
        x = tl.reshape(x_desc.load([top * (N // BOX), 0]), (ROWS, N))
        dy = tl.reshape(dy_desc.load([top * (N // BOX), 0]), (ROWS, N))
        dx, normed = _row_gradients(x, dy, w, cols[None, :] < N, eps, N)
        rows = top + local
        tl.store(
            DX + rows.to(tl.int64) * N + cols[None, :],
            dx,
            mask=rows < M,
            cache_modifier=".cs",
        )
        dw += dy * normed
        db += dy
    tl.store(PARTIAL + 2 * pid * N + cols, tl.sum(dw, 0))
    tl.store(PARTIAL + (2 * pid + 1) * N + cols, tl.sum(db, 0))


@triton.jit
def _reduce_kernel(
    PARTIAL,
    DW,
    DB,
    parts,
    N: tl.constexpr,
    PARTS: tl.constexpr,
    COLS: tl.constexpr,
):
    which = tl.program_id(1)
    cols = tl.program_id(0) * COLS + tl.arange(0, COLS)
    acc = tl.zeros((PARTS, COLS), tl.float32)
    for p0 in range(0, parts, PARTS):
        p = p0 + tl.arange(0, PARTS)[:, None]
        acc += tl.load(
            PARTIAL + (2 * p + which) * N + cols[None, :],
            mask=(p < parts) & (cols[None, :] < N),
            other=0.0,
        )
    total = tl.sum(acc, 0)
    tl.store(DW + cols, total, mask=(cols < N) & (which == 0))
    tl.store(DB + cols, total, mask=(cols < N) & (which == 1))


# ============================================================================
# wide rows
# ============================================================================


@triton.jit
def _wide_stats_kernel(
    DY,
    X,
    W,
    STATS,
    eps,
    N: tl.constexpr,
    BLOCK: tl.constexpr,
):
    row = tl.program_id(0).to(tl.int64)
    pivot = tl.load(X + row * N)
    sum_x = tl.zeros((BLOCK,), tl.float32)
    sum_xx = tl.zeros((BLOCK,), tl.float32)
    sum_g = tl.zeros((BLOCK,), tl.float32)
    sum_gx = tl.zeros((BLOCK,), tl.float32)
    for c0 in range(0, N, BLOCK):
        cols = c0 + tl.arange(0, BLOCK)
        ok = cols < N
        x = tl.where(ok, tl.load(X + row * N + cols, mask=ok) - pivot, 0.0)
        g = tl.load(DY + row * N + cols, mask=ok, other=0.0)
        g *= tl.load(W + cols, mask=ok, other=0.0)
        sum_x += x
        sum_xx += x * x
        sum_g += g
        sum_gx += g * x
    offset = tl.sum(sum_x) / N
    rstd = tl.rsqrt(tl.sum(sum_xx) / N - offset * offset + eps)
    mean_g = tl.sum(sum_g) / N
    tl.store(STATS + 4 * row, pivot + offset)
    tl.store(STATS + 4 * row + 1, rstd)
    tl.store(STATS + 4 * row + 2, mean_g)
    tl.store(STATS + 4 * row + 3, (tl.sum(sum_gx) / N - offset * mean_g) * rstd)


@triton.jit
def _wide_apply_kernel(
    DY,
    X,
    W,
    STATS,
    DX,
    PARTIAL,
    M,
    N: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
):
    cols = tl.program_id(0) * COLS + tl.arange(0, COLS)
    part = tl.program_id(1)
    w = tl.load(W + cols, mask=cols < N, other=0.0)[None, :]
    dw = tl.zeros((ROWS, COLS), tl.float32)
    db = tl.zeros((ROWS, COLS), tl.float32)
    for top in range(part * ROWS, M, tl.num_programs(1) * ROWS):
        rows = top + tl.arange(0, ROWS)[:, None]
        ok = (rows < M) & (cols[None, :] < N)
        at = rows.to(tl.int64) * N + cols[None, :]
        stats = STATS + 4 * tl.minimum(rows, M - 1)
        rstd = tl.load(stats + 1)
        normed = (tl.load(X + at, mask=ok, other=0.0) - tl.load(stats)) * rstd
        dy = tl.load(DY + at, mask=ok, other=0.0)
        dx = (dy * w - tl.load(stats + 2) - normed * tl.load(stats + 3)) * rstd
        tl.store(DX + at, dx, mask=ok)
        dw += dy * normed
        db += dy
    tl.store(PARTIAL + 2 * part * N + cols, tl.sum(dw, 0), mask=cols < N)
    tl.store(PARTIAL + (2 * part + 1) * N + cols, tl.sum(db, 0), mask=cols < N)


# ============================================================================
# host
# ============================================================================

_scratch = {}
_sm_counts = {}


def _workspace(name, device, count):
    held = _scratch.get((name, device))
    if held is None or held.numel() < count:
        held = torch.empty(count, dtype=torch.float32, device=device)
        _scratch[name, device] = held
    return held


def _sms(device):
    if device not in _sm_counts:
        properties = torch.cuda.get_device_properties(device)
        _sm_counts[device] = properties.multi_processor_count
    return _sm_counts[device]


def _reduce(partial, parts, dw, db):
    n = dw.numel()
    _reduce_kernel[(triton.cdiv(n, 16), 2)](
        partial,
        dw,
        db,
        parts,
        N=n,
        PARTS=512,
        COLS=16,
        num_warps=8,
    )


def backward_few_rows(dy, x, w, dx, dw, db):
    m, n = x.shape
    _few_rows_kernel[(m + triton.cdiv(n, 64),)](
        dy,
        x,
        w,
        dx,
        dw,
        db,
        m,
        EPS,
        N=n,
        BLOCK_N=triton.next_power_of_2(n),
        ALL_ROWS=max(8, triton.next_power_of_2(m)),
        STRIP=64,
        num_warps=8,
    )


def backward_strided(dy, x, w, dx, dw, db):
    m, n = x.shape
    padded = max(128, triton.next_power_of_2(n))
    rows, warps, per_sm = STRIDED_CONFIGS[padded]
    programs = min(triton.cdiv(m, rows), per_sm * _sms(x.device))
    partial = _workspace("partial", x.device, 2 * programs * n)
    _strided_kernel[(programs,)](
        dy,
        x,
        w,
        dx,
        partial,
        m,
        EPS,
        N=n,
        BLOCK_N=padded,
        ROWS=rows,
        num_warps=warps,
        num_stages=1,
    )
    _reduce(partial, programs, dw, db)


def backward_pipelined(dy, x, w, dx, dw, db):
    m, n = x.shape
    rows, warps, per_sm, stages = PIPELINED_CONFIGS[n]
    programs = min(triton.cdiv(m, rows), per_sm * _sms(x.device))
    partial = _workspace("partial", x.device, 2 * programs * n)
    shape, box = [m * n // BOX, BOX], [rows * n // BOX, BOX]
    _pipelined_kernel[(programs,)](
        TensorDescriptor(dy, shape, [BOX, 1], box),
        TensorDescriptor(x, shape, [BOX, 1], box),
        w,
        dx,
        partial,
        m,
        EPS,
        N=n,
        ROWS=rows,
        BOX=BOX,
        STAGES=stages,
        num_warps=warps,
    )
    _reduce(partial, programs, dw, db)


def backward_wide(dy, x, w, dx, dw, db):
    m, n = x.shape
    strips = triton.cdiv(n, 512)
    parts = min(triton.cdiv(m, 4), triton.cdiv(6 * _sms(x.device), strips))
    stats = _workspace("stats", x.device, 4 * m)
    partial = _workspace("partial", x.device, 2 * parts * n)
    _wide_stats_kernel[(m,)](
        dy,
        x,
        w,
        stats,
        EPS,
        N=n,
        BLOCK=2048,
        num_warps=8,
    )
    _wide_apply_kernel[(strips, parts)](
        dy,
        x,
        w,
        stats,
        dx,
        partial,
        m,
        N=n,
        ROWS=4,
        COLS=512,
        num_warps=4,
    )
    _reduce(partial, parts, dw, db)


def dispatch(dy, x):
    m, n = x.shape
    if n > max(STRIDED_CONFIGS):
        return backward_wide
    if m <= 64 and n <= 2048:
        return backward_few_rows
    aligned = dy.data_ptr() % 16 == 0 and x.data_ptr() % 16 == 0
    if m >= 4096 and n in PIPELINED_CONFIGS and aligned:
        return backward_pipelined
    return backward_strided


def custom_kernel(data, method=None):
    dy, x, w = data
    dy, x, w = dy.contiguous(), x.contiguous(), w.contiguous()
    dx = torch.empty_like(x)
    dw = torch.empty_like(w)
    db = torch.empty_like(w)
    (method or dispatch(dy, x))(dy, x, w, dx, dw, db)
    return dx, dw, db


def _autograd(dy, x, w):
    leaves = [t.double().requires_grad_() for t in (x, w, torch.zeros_like(w))]
    y = torch.nn.functional.layer_norm(leaves[0], w.shape, leaves[1], leaves[2], EPS)
    return [g.float() for g in torch.autograd.grad(y, leaves, dy.double())]


if __name__ == "__main__":
    checks = (
        (3, 1024, backward_few_rows),
        (53, 1000, backward_few_rows),
        (777, 300, backward_strided),
        (16384, 1024, backward_strided),
        (16384, 1024, backward_pipelined),
        (4099, 512, backward_pipelined),
        (130, 12000, backward_wide),
    )
    for m, n, method in checks:
        data = (
            torch.randn(m, n, device="cuda") / 4,
            torch.randn(m, n, device="cuda") + 1,
            torch.rand(n, device="cuda") + 0.5,
        )
        for got, want in zip(custom_kernel(data, method), _autograd(*data)):
            torch.testing.assert_close(got, want, atol=1e-3, rtol=1e-3)
        ms = triton.testing.do_bench(lambda: custom_kernel(data, method))
        print(f"{m:6d} x {n:5d} {method.__name__:20s} {12e-6 * m * n / ms:7.0f} GB/s")
