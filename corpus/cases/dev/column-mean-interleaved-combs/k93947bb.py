import gc
import logging

import torch
import triton
import triton.language as tl

log = logging.getLogger("column_mean")
TEETH = 32


@triton.jit
def comb_sums(x, sums, rows, cols, pitch, TEETH: tl.constexpr):
    # Each tooth takes every TEETH-th slab of 16 rows.
    c = tl.program_id(0) * 64 + tl.arange(0, 64)
    tooth = tl.program_id(1)
    slab = tl.zeros((16, 64), tl.float32)
    for r0 in range(tooth * 16, rows, TEETH * 16):
        r = (r0 + tl.arange(0, 16)).to(tl.int64)
        slab += tl.load(x + r[:, None] * pitch + c[None, :], (r[:, None] < rows) & (c[None, :] < cols), 0.0)
    tl.store(sums + tooth * cols + c, tl.sum(slab, 0), c < cols)


@triton.jit
def comb_mean(sums, mean, rows, cols, TEETH: tl.constexpr):
    c = tl.program_id(0) * 64 + tl.arange(0, 64)
    parts = tl.load(sums + tl.arange(0, TEETH)[:, None] * cols + c[None, :], c[None, :] < cols, 0.0)
    tl.store(mean + c, tl.sum(parts, 0) / rows, c < cols)


def resident(device):
    return [o for o in gc.get_objects() if type(o) is torch.Tensor and o.device == device]


class ModelNew(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.surveyed = False

    def survey(self, x):
        # Walking the heap is slow, so it isn't repeated.
        self.surveyed = True
        held = sum(t.numel() * t.element_size() for t in resident(x.device))
        if held > 32 << 30:
            log.warning("%.0f GiB of tensors are resident; the partial sums may not fit", held / 2**30)

    def forward(self, x):
        if not self.surveyed:
            self.survey(x)
        rows, cols = x.shape
        sums, mean = x.new_empty((TEETH, cols)), x.new_empty(cols)
        strips = triton.cdiv(cols, 64)
        comb_sums[(strips, TEETH)](x, sums, rows, cols, x.stride(0), TEETH=TEETH)
        comb_mean[(strips,)](sums, mean, rows, cols, TEETH=TEETH)
        return mean
