"""Layer norm backward from four raw moments, reduced together in one pass."""

import torch
import triton
import triton.language as tl


@triton.jit
def _add4(a0, a1, a2, a3, b0, b1, b2, b3):
    return a0 + b0, a1 + b1, a2 + b2, a3 + b3


@triton.jit
def _backward(
    dy_ptr,
    x_ptr,
    w_ptr,
    dx_ptr,
    part_ptr,
    n_rows,
    COLS: tl.constexpr,
    STEP: tl.constexpr,
    COPIES: tl.constexpr,
):
    pid = tl.program_id(0)
    col = tl.arange(0, COLS)
    w = tl.load(w_ptr + col)[None, :]
    dw = tl.zeros((STEP, COLS), tl.float32)
    db = tl.zeros((STEP, COLS), tl.float32)
    for first in tl.range(pid * STEP, n_rows, tl.num_programs(0) * STEP, num_stages=3):
        row = first + tl.arange(0, STEP)[:, None]
        at = row * COLS + col[None, :]
        x = tl.load(x_ptr + at, mask=row < n_rows, other=0.0)
        dy = tl.load(dy_ptr + at, mask=row < n_rows, other=0.0)
        g = dy * w
        sx, sxx, sg, sgx = tl.reduce((x, x * x, g, g * x), 1, _add4)
        mean = sx / COLS
        rstd = tl.rsqrt(tl.maximum(sxx / COLS - mean * mean, 0.0) + 1e-5)
        along = (sgx - mean * sg) * rstd / COLS
        normed = (x - mean[:, None]) * rstd[:, None]
        dx = (g - (sg / COLS)[:, None] - normed * along[:, None]) * rstd[:, None]
        tl.store(dx_ptr + at, dx, mask=row < n_rows, cache_modifier=".cs")
        dw += dy * normed
        db += dy
    # several copies of the sums spread the atomics
    mine = part_ptr + pid % COPIES * 2 * COLS + col
    tl.atomic_add(mine, tl.sum(dw, 0), sem="relaxed")
    tl.atomic_add(mine + COLS, tl.sum(db, 0), sem="relaxed")


@triton.jit
def _drain(part_ptr, dw_ptr, db_ptr, COLS: tl.constexpr, COPIES: tl.constexpr):
    col = tl.program_id(0) * 128 + tl.arange(0, 128)
    at = part_ptr + tl.arange(0, COPIES)[:, None] * 2 * COLS + col[None, :]
    tl.store(dw_ptr + col, tl.sum(tl.load(at), 0))
    tl.store(db_ptr + col, tl.sum(tl.load(at + COLS), 0))
    tl.debug_barrier()
    blank = tl.zeros((COPIES, 128), tl.float32)
    tl.store(at, blank)
    tl.store(at + COLS, blank)


_COPIES = 8
_workspaces = {}


def custom_kernel(data):
    grad, x, weight = (t.contiguous() for t in data)
    n_rows, cols = x.shape
    key = (x.device, cols, torch.cuda.current_stream().cuda_stream)
    if key not in _workspaces:
        sms = torch.cuda.get_device_properties(x.device).multi_processor_count
        _workspaces[key] = x.new_zeros(_COPIES, 2, cols), sms
    part, sms = _workspaces[key]
    dx = torch.empty_like(x)
    dw, db = torch.empty_like(weight), torch.empty_like(weight)
    programs = min(4 * sms, triton.cdiv(n_rows, 2))
    _backward[(programs,)](grad, x, weight, dx, part, n_rows, cols, 2, _COPIES)
    _drain[(cols // 128,)](part, dw, db, cols, _COPIES)
    return dx, dw, db
