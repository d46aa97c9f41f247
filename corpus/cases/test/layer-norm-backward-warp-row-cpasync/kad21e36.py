import torch
import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import async_copy as cp


@gluon.jit
def _enqueue(dy_slot, x_slot, DY, X, row, col, rows, D: gl.constexpr):
    # Rows past the end are zero-filled and add nothing to either sum.
    offset = gl.minimum(row, rows - 1) * D + col
    real = (row < rows) & (col < D)
    cp.async_copy_global_to_shared(dy_slot, DY + offset, mask=real)
    cp.async_copy_global_to_shared(x_slot, X + offset, mask=real)
    cp.commit_group()


@gluon.jit
def _rows_kernel(DY, X, GAMMA, DX, PARTIAL, rows, D: gl.constexpr, SLOTS: gl.constexpr):
    """Each warp takes a whole row, so the four statistics need shuffles only."""
    warp_rows: gl.constexpr = gl.BlockedLayout([1, 4], [1, 32], [4, 1], [1, 0])
    linear: gl.constexpr = gl.SwizzledSharedLayout(vec=4, per_phase=1, max_phase=1, order=[1, 0])
    dy_queue = gl.allocate_shared_memory(gl.float32, [SLOTS, 4, D], linear)
    x_queue = gl.allocate_shared_memory(gl.float32, [SLOTS, 4, D], linear)

    cta = gl.program_id(0)
    jump = gl.num_programs(0) * 4
    columns = gl.arange(0, D, layout=gl.SliceLayout(0, warp_rows))
    col = columns[None, :]
    mine = cta * 4 + gl.arange(0, 4, layout=gl.SliceLayout(1, warp_rows))[:, None]
    for s in gl.static_range(SLOTS):
        _enqueue(dy_queue.index(s), x_queue.index(s), DY, X, mine + s * jump, col, rows, D)

    gamma = gl.load(GAMMA + col)
    dgamma = gl.zeros([4, D], gl.float32, warp_rows)
    dbeta = gl.zeros([4, D], gl.float32, warp_rows)
    for it in range(gl.cdiv(rows - cta * 4, jump)):
        slot = it % SLOTS
        row = mine + it * jump
        cp.wait_group(SLOTS - 1)
        x = x_queue.index(slot).load(warp_rows)
        dy = dy_queue.index(slot).load(warp_rows)
        _enqueue(dy_queue.index(slot), x_queue.index(slot), DY, X, row + SLOTS * jump, col, rows, D)

        x = x - gl.sum(x, axis=1)[:, None] * (1.0 / D)
        rstd = gl.rsqrt(gl.sum(x * x, axis=1) * (1.0 / D) + 1e-5)[:, None]
        x = x * rstd
        dgamma += dy * x
        dbeta += dy
        dy = dy * gamma
        drift = gl.sum(dy, axis=1)[:, None] * (1.0 / D)
        along = gl.sum(dy * x, axis=1)[:, None] * (1.0 / D)
        gl.store(DX + row * D + col, (dy - drift - x * along) * rstd, mask=row < rows, cache_modifier=".cs")
    cp.wait_group(0)
    dy_queue._keep_alive()
    x_queue._keep_alive()

    gl.store(PARTIAL + cta * 2 * D + columns, gl.sum(dgamma, axis=0))
    gl.store(PARTIAL + cta * 2 * D + D + columns, gl.sum(dbeta, axis=0))


@gluon.jit
def _columns_kernel(PARTIAL, DGAMMA, DBETA, ctas, D: gl.constexpr):
    tall: gl.constexpr = gl.BlockedLayout([1, 4], [8, 4], [8, 1], [1, 0])
    r = gl.arange(0, 512, layout=gl.SliceLayout(1, tall))[:, None]
    c = gl.program_id(0) * 16 + gl.arange(0, 16, layout=gl.SliceLayout(0, tall))
    which = gl.program_id(1)
    folded = gl.sum(gl.load(PARTIAL + (r * 2 + which) * D + c[None, :], mask=r < ctas, other=0.0), axis=0)
    if which == 0:
        gl.store(DGAMMA + c, folded)
    else:
        gl.store(DBETA + c, folded)


def run(grad, x, weight):
    grad, x = grad.contiguous(), x.contiguous()
    rows, width = x.shape
    ctas = min(264, triton.cdiv(rows, 4))
    dx = torch.empty_like(x)
    partial = x.new_empty(ctas, 2, width)
    _rows_kernel[(ctas,)](grad, x, weight, dx, partial, rows, width, 3, num_warps=4)
    dgamma, dbeta = torch.empty_like(weight), torch.empty_like(weight)
    _columns_kernel[(width // 16, 2)](partial, dgamma, dbeta, ctas, width, num_warps=8)
    return dx, dgamma, dbeta
