"""Persistent add + RMS norm fed by TMA.

A row is seen as a stack of 256-wide lines, which makes it one TMA box. Programs
hold the weight in registers and keep several rows in flight in shared memory.
Results leave by ordinary streaming stores. A batch smaller than the grid gets one
row per program and no pipeline.
"""
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

LINE = 256
_grids = {}


@triton.jit
def rms_pipeline(x_rows, res_rows, weight_ptr, y_ptr, sum_ptr, rrms_ptr, n_rows,
                 LINES: tl.constexpr, LINE: tl.constexpr, DEPTH: tl.constexpr):
    cell = tl.arange(0, LINES)[:, None] * LINE + tl.arange(0, LINE)[None, :]
    gamma = tl.load(weight_ptr + cell).to(tl.float32)
    for row in tl.range(tl.program_id(0), n_rows, tl.num_programs(0), num_stages=DEPTH):
        h = x_rows.load([row * LINES, 0]).to(tl.float32) + res_rows.load([row * LINES, 0]).to(tl.float32)
        dst = tl.cast(row, tl.int64) * (LINES * LINE) + cell
        tl.store(sum_ptr + dst, h.to(tl.bfloat16), eviction_policy="evict_first")
        rrms = tl.rsqrt(tl.sum(h * h) / (LINES * LINE) + 1e-6)
        tl.store(rrms_ptr + row, rrms)
        tl.store(y_ptr + dst, (h * rrms * gamma).to(tl.bfloat16), eviction_policy="evict_first")


def _as_lines(t, lines):
    return TensorDescriptor(t.contiguous(), [t.shape[0] * lines, LINE], [LINE, 1], [lines, LINE])


def run(x, residual, weight):
    n_rows, width = x.shape
    if n_rows not in _grids:
        resident = 4 * torch.cuda.get_device_properties(x.device).multi_processor_count
        if n_rows <= resident:
            _grids[n_rows] = (n_rows, 1)
        else:
            # trim the grid so that the programs get equal shares
            _grids[n_rows] = (triton.cdiv(n_rows, triton.cdiv(n_rows, resident)), 3)
    programs, depth = _grids[n_rows]
    lines = width // LINE
    y = x.new_empty(n_rows, width)
    summed = x.new_empty(n_rows, width)
    rrms = x.new_empty(n_rows, dtype=torch.float32)
    rms_pipeline[(programs,)](_as_lines(x, lines), _as_lines(residual, lines), weight, y, summed, rrms, n_rows,
                              lines, LINE, depth, num_warps=4)
    return y, summed, rrms
