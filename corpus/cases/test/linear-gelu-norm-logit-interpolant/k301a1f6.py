import math
import random

import numpy as np
import torch
import triton
import triton.language as tl

TERMS = 5
NODE_SEED = 4
REACH = 4.5


def logit_series():
    """logit(Phi(z)) / z as a polynomial in z^2, interpolated at one jittered node in each stratum."""
    rng = random.Random(NODE_SEED)
    z = np.array([REACH * (i + rng.random()) / TERMS for i in range(TERMS)])
    tail = np.array([0.5 * math.erfc(t / math.sqrt(2.0)) for t in z])
    return np.linalg.solve(np.vander(z * z, TERMS), np.log((1.0 - tail) / tail) / z).tolist()


@triton.jit
def gelu_norm(pre, bias, gain, series, out, width,
              EDGE: tl.constexpr, LENGTH: tl.constexpr, SPAN: tl.constexpr):
    feature = tl.arange(0, SPAN)
    real = feature < width
    cell = tl.program_id(0).to(tl.int64) * width + feature
    z = tl.load(pre + cell, mask=real, other=0.0) + tl.load(bias + feature, mask=real, other=0.0)

    # Past the fitted range the logit carries on linearly.
    square = tl.minimum(z * z, EDGE * EDGE)
    rate = tl.zeros((SPAN,), tl.float32)
    for term in tl.static_range(LENGTH):
        rate = rate * square + tl.load(series + term)
    h = z / (1.0 + tl.exp(tl.minimum(-z * rate, 80.0)))

    scale = tl.rsqrt(tl.sum(h * h, 0) / width + 1e-6)
    tl.store(out + cell, h * scale * tl.load(gain + feature, mask=real, other=0.0), mask=real)


class ModelNew(torch.nn.Module):
    """cuBLAS for the product; bias, GELU, RMS and gain in one pass."""

    def __init__(self, in_features, out_features):
        super().__init__()
        self.linear = torch.nn.Linear(in_features, out_features)
        self.gain = torch.nn.Parameter(torch.rand(out_features) + 0.5)
        self._series = {}

    def series(self, device):
        if device not in self._series:
            self._series[device] = torch.tensor(logit_series(), dtype=torch.float32, device=device)
        return self._series[device]

    def forward(self, x):
        pre = torch.mm(x, self.linear.weight.t())
        rows, width = pre.shape
        out = torch.empty_like(pre)
        gelu_norm[(rows,)](
            pre, self.linear.bias, self.gain, self.series(x.device), out, width,
            EDGE=REACH, LENGTH=TERMS, SPAN=triton.next_power_of_2(width), num_warps=8,
        )
        return out
