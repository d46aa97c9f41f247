import gc
import warnings

import torch
import triton
import triton.language as tl
from task import input_t, output_t


@triton.jit
def lse_chunks(x_ptr, y_ptr, pitch, extent, CHUNK: tl.constexpr):
    start = x_ptr + tl.program_id(0).to(tl.int64) * pitch
    ceiling = tl.full([], -1e30, tl.float32)
    weight = tl.zeros([], tl.float32)
    for lo in range(0, extent, CHUNK):
        idx = lo + tl.arange(0, CHUNK)
        v = tl.load(start + idx, mask=idx < extent, other=-1e30)
        raised = tl.maximum(ceiling, tl.max(v))
        weight *= tl.exp2((ceiling - raised) * 1.4426950408889634)
        weight += tl.sum(tl.exp2((v - raised) * 1.4426950408889634))
        ceiling = raised
    tl.store(y_ptr + tl.program_id(0), ceiling + tl.log2(weight) * 0.6931471805599453)


def live_buffers(like):
    # Only the young generations: a full walk of the heap is too slow.
    young = gc.get_objects(0) + gc.get_objects(1)
    return [
        t for t in young
        if type(t) is torch.Tensor and t is not like
        and (t.shape, t.dtype, t.device) == (like.shape, like.dtype, like.device)
    ]


_surveyed = None


def custom_kernel(data: input_t) -> output_t:
    global _surveyed
    rows, cols = data.shape
    y = torch.empty(rows, dtype=torch.float32, device=data.device)
    if _surveyed != data.data_ptr():
        _surveyed = data.data_ptr()
        if (held := len(live_buffers(y))) > 256:
            warnings.warn(f"{held} results of {rows} rows are still alive; is the caller leaking them?")
    lse_chunks[(rows,)](data, y, cols, cols, CHUNK=1024)
    return y
