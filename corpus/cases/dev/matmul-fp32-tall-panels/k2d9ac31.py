"""FP32 GEMM with tall 128x32 panels. JIT work is kept off the calling thread."""
import time
from concurrent.futures import ThreadPoolExecutor

import torch
import triton
import triton.language as tl


@triton.jit
def panel_product(lhs, rhs, dst, rows, cols, inner, TALL: tl.constexpr, WIDE: tl.constexpr):
    y = tl.program_id(1) * TALL + tl.arange(0, TALL)
    x = tl.program_id(0) * WIDE + tl.arange(0, WIDE)
    z = tl.arange(0, 16)
    # Wrapping the edges leaves only the inner dimension to mask.
    left = lhs + (y % rows)[:, None] * inner + z[None, :]
    right = rhs + z[:, None] * cols + (x % cols)[None, :]
    panel = tl.zeros((TALL, WIDE), dtype=tl.float32)
    for done in range(0, inner, 16):
        live = z < inner - done
        p = tl.load(left, mask=live[None, :], other=0.0)
        q = tl.load(right, mask=live[:, None], other=0.0)
        panel += tl.dot(p, q, input_precision="ieee")
        left += 16
        right += 16 * cols
    inside = (y < rows)[:, None] & (x < cols)[None, :]
    tl.store(dst + y[:, None] * cols + x[None, :], panel, mask=inside)


def _dispatch(a, b, out):
    rows, cols = out.shape
    grid = (triton.cdiv(cols, 32), triton.cdiv(rows, 128))
    panel_product[grid](a, b, out, rows, cols, a.shape[1], TALL=128, WIDE=32)


def _prepare(a, b):
    began = time.monotonic()
    _dispatch(a, b, a.new_empty((a.shape[0], b.shape[1])))
    return time.monotonic() - began


class ModelNew(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.pool = ThreadPoolExecutor(max_workers=1, thread_name_prefix="jit")
        self.build_seconds = {}

    def close(self):
        self.pool.shutdown(wait=True)

    def total_build_seconds(self):
        return sum(self.build_seconds.values())

    def forward(self, a, b):
        signature = (*a.shape, b.shape[1])
        out = a.new_empty((a.shape[0], b.shape[1]))
        if signature not in self.build_seconds:
            # The pool thread has its own current stream.
            torch.cuda.synchronize()
            self.build_seconds[signature] = self.pool.submit(_prepare, a, b).result()
            torch.cuda.synchronize()
        _dispatch(a, b, out)
        return out
