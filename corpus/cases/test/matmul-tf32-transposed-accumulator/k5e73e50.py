import functools

import torch
import triton
import triton.language as tl


@triton.jit
def _ct_tile(a, b, c, m, n, k, ROWS: tl.constexpr, COLS: tl.constexpr):
    """Accumulates a tile of C^T = B^T A^T, which puts the K-major operand on the right."""
    across = tl.cdiv(n, COLS)
    rows = tl.program_id(0) // across * ROWS + tl.arange(0, ROWS)
    cols = tl.program_id(0) % across * COLS + tl.arange(0, COLS)
    ct = tl.zeros((COLS, ROWS), tl.float32)
    for step in range(tl.cdiv(k, 32)):
        ks = step * 32 + tl.arange(0, 32)
        bt = tl.load(b + cols[:, None] + ks[None, :] * n, (cols[:, None] < n) & (ks[None, :] < k), 0.0)
        at = tl.load(a + ks[:, None] + rows[None, :] * k, (ks[:, None] < k) & (rows[None, :] < m), 0.0)
        ct = tl.dot(bt, at, ct, input_precision="tf32")
    tl.store(c + cols[:, None] + rows[None, :] * n, ct, (cols[:, None] < n) & (rows[None, :] < m))


PILOT_ROWS = 128


def _product(a, b, cols=64):
    (m, k), n = a.shape, b.shape[1]
    c = torch.empty(m, n, device=a.device, dtype=a.dtype)
    _ct_tile[(triton.cdiv(m, 128) * triton.cdiv(n, cols),)](a, b, c, m, n, k, 128, cols, num_stages=3)
    return c


def _pilot(operands):
    """The first rows are enough to measure by."""
    head, *others = operands
    return [head[:PILOT_ROWS] if torch.is_tensor(head) else head, *others]


def _measure(operands, cols):
    trial = functools.partial(_product, *_pilot(operands), cols)
    trial()
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in "ab")
    start.record()
    trial()
    stop.record()
    stop.synchronize()
    return float(start.elapsed_time(stop))


_widths = {}


def custom_kernel(data):
    a, b = data
    if b.shape not in _widths:
        _widths[b.shape] = min((64, 128), key=functools.partial(_measure, data)) if b.shape[1] > 512 else 64
    return _product(a, b, _widths[b.shape])
