import math

import torch
import torch.nn as nn
import triton
import triton.language as tl

aten = torch.ops.aten
EPS = 1e-6


@triton.jit
def _bias_gelu_rms(h_ptr, bias_ptr, gain_ptr, width, eps, WIDTH: tl.constexpr):
    cols = tl.arange(0, WIDTH)
    live = cols < width
    row = h_ptr + tl.program_id(0).to(tl.int64) * width + cols
    h = tl.load(row, mask=live, other=0.0) + tl.load(bias_ptr + cols, mask=live, other=0.0)
    h = 0.5 * h * (1.0 + tl.erf(h * 0.7071067811865476))
    inv_rms = tl.rsqrt(tl.sum(h * h, axis=0) / width + eps)
    tl.store(row, h * inv_rms * tl.load(gain_ptr + cols, mask=live, other=0.0), mask=live)


class FusedEpilogue:
    """Bias, exact GELU and RMS scaling, applied in place to the GEMM's output."""

    def __init__(self, width):
        self.width = width
        self.padded = triton.next_power_of_2(width)

    def __call__(self, h, bias, gain):
        assert h.is_contiguous() and h.shape[1] == self.width
        _bias_gelu_rms[(h.shape[0],)](h, bias, gain, self.width, EPS, WIDTH=self.padded, num_warps=8)
        return h


class ModelNew(nn.Module):
    """Linear -> GELU -> RMSNorm with a single intermediate buffer."""

    def __init__(self, in_features, out_features):
        super().__init__()
        self.linear = nn.Linear(in_features, out_features)
        self.gain = nn.Parameter(torch.rand(out_features) + 0.5)
        self.epilogue = FusedEpilogue(out_features)

    def forward(self, x):
        # cuBLAS is hard to beat on this GEMM; the bias moves into the epilogue.
        h = aten.mm.default(x, self.linear.weight.t())
        return self.epilogue(h, self.linear.bias, self.gain)
