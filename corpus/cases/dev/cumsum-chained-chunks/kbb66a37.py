import torch
import triton
import triton.language as tl


def _configs():
    shapes = [(1024, 4), (2048, 8), (512, 2)]
    return [triton.Config({"CHUNK": chunk}, num_warps=warps) for chunk, warps in shapes]


@triton.autotune(configs=_configs(), key=["wide"])
@triton.jit
def chained_scan(x_ptr, y_ptr, cols, wide, CHUNK: tl.constexpr):
    """One program walks one row, passing the running total from chunk to chunk."""
    origin = tl.program_id(0).to(tl.int64) * cols
    running = tl.zeros((1,), tl.float32)
    for first in range(0, cols, CHUNK):
        where = first + tl.arange(0, CHUNK)
        chunk = tl.load(x_ptr + origin + where, mask=where < cols, other=0.0)
        tl.store(y_ptr + origin + where, tl.cumsum(chunk, 0) + running, mask=where < cols)
        running += tl.sum(chunk, 0)


def run(x, out):
    rows, cols = x.shape
    # Tune once for narrow rows and once for wide ones, not for every width.
    chained_scan[(rows,)](x, out, cols, 2 if cols > 2048 else 0)
