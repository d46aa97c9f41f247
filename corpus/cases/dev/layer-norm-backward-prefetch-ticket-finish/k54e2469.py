"""Single-launch layer norm backward.

Each program owns a strip of rows and prefetches the next row into registers
while it works on the current one. The four row statistics share one tuple
reduction, taken about the row's first element. Column sums go to a few striped
accumulators by relaxed atomics. The program with the last ticket adds the stripes,
writes the results and clears the workspace for the next call.
"""
import torch
import triton
import triton.language as tl

STRIPES = 8
_workspace = {}


@triton.jit
def add4(a0, a1, a2, a3, b0, b1, b2, b3):
    return a0 + b0, a1 + b1, a2 + b2, a3 + b3


@triton.jit
def ln_bwd(dy_ptr, x_ptr, w_ptr, dx_ptr, dw_ptr, db_ptr, acc_ptr, ticket_ptr, rows, strip,
           D: tl.constexpr, S: tl.constexpr):
    me = tl.program_id(0)
    col = tl.arange(0, D)
    lo = me * strip
    hi = tl.minimum(lo + strip, rows)
    w = tl.load(w_ptr + col)
    sum_w = tl.zeros((D,), tl.float32)
    sum_b = tl.zeros((D,), tl.float32)
    x_next = tl.load(x_ptr + lo * D + col, eviction_policy="evict_first")
    dy_next = tl.load(dy_ptr + lo * D + col, eviction_policy="evict_first")
    pivot_next = tl.load(x_ptr + lo * D)
    for row in range(lo, hi):
        x = x_next - pivot_next
        dy = dy_next
        ahead = tl.minimum(row + 1, hi - 1) * D
        x_next = tl.load(x_ptr + ahead + col, eviction_policy="evict_first")
        dy_next = tl.load(dy_ptr + ahead + col, eviction_policy="evict_first")
        pivot_next = tl.load(x_ptr + ahead)

        t = dy * w
        sx, sxx, st, stx = tl.reduce((x, x * x, t, t * x), 0, add4)
        mu = sx / D
        rstd = tl.rsqrt(tl.maximum(sxx / D - mu * mu, 0.0) + 1e-5)
        xhat = (x - mu) * rstd
        along = (stx - mu * st) * rstd / D
        tl.store(dx_ptr + row * D + col, (t - st / D - xhat * along) * rstd, eviction_policy="evict_first")
        sum_w += dy * xhat
        sum_b += dy

    mine = acc_ptr + (me % S) * (2 * D) + col
    tl.atomic_add(mine, sum_w, sem="relaxed")
    tl.atomic_add(mine + D, sum_b, sem="relaxed")
    tl.debug_barrier()
    if tl.atomic_add(ticket_ptr, 1, sem="acq_rel") == tl.num_programs(0) - 1:
        every = acc_ptr + tl.arange(0, S)[:, None] * (2 * D) + col[None, :]
        tl.store(dw_ptr + col, tl.sum(tl.load(every, cache_modifier=".cg"), 0))
        tl.store(db_ptr + col, tl.sum(tl.load(every + D, cache_modifier=".cg"), 0))
        tl.debug_barrier()
        tl.store(every, 0.0)
        tl.store(every + D, 0.0)
        tl.store(ticket_ptr, 0)


def run(grad, x, weight):
    rows, d = x.shape
    key = (rows, d, x.device)
    if key not in _workspace:
        strip = triton.cdiv(rows, 5 * torch.cuda.get_device_properties(x.device).multi_processor_count)
        _workspace[key] = (strip, (triton.cdiv(rows, strip),), x.new_zeros(STRIPES, 2, d),
                           x.new_zeros(1, dtype=torch.int32))
    strip, grid, acc, ticket = _workspace[key]
    dx, dw, db = x.new_empty(rows, d), x.new_empty(d), x.new_empty(d)
    ln_bwd[grid](grad.contiguous(), x.contiguous(), weight, dx, dw, db, acc, ticket, rows, strip, d, STRIPES,
                 num_warps=4)
    return dx, dw, db
