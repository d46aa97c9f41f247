import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def rectify(src, dst, count, slope, UNIT: tl.constexpr, SPAN: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * SPAN + tl.arange(0, SPAN)
    inside = at < count
    v = tl.load(src + at, mask=inside)
    if not UNIT:
        v = tl.maximum(v, v * slope)
    tl.store(dst + at, v, mask=inside)


class ModelNew(nn.Module):
    SPAN = 4096

    def __init__(self):
        super().__init__()
        self.routes = {}

    def route(self, x, slope):
        key = (x.shape, slope == 1)
        if key not in self.routes:
            # Where the activation is linear there is nothing to select.
            linear = slope == 1
            self.routes[key] = (linear, triton.cdiv(x.numel(), self.SPAN))
        return self.routes[key]

    def forward(self, x, slope):
        linear, programs = self.route(x, slope)
        y = torch.empty_like(x)
        rectify[(programs,)](x, y, x.numel(), float(slope), linear, self.SPAN, num_warps=8)
        return y
