import contextlib
import functools
import os

import torch
import torch.nn as nn
import torch.nn.functional as F
import triton
import triton.language as tl

SELF_CHECK = os.environ.get("FUSED_MLP_SELF_CHECK") == "1"


@triton.jit
def gelu_rms_epilogue(h_ptr, bias_ptr, gain_ptr, width, LANES: tl.constexpr):
    lane = tl.arange(0, LANES)
    ok = lane < width
    cell = h_ptr + tl.program_id(0).to(tl.int64) * width + lane
    z = tl.load(cell, mask=ok, other=0.0) + tl.load(bias_ptr + lane, mask=ok, other=0.0)
    h = 0.5 * z * (1.0 + tl.erf(z * 0.7071067811865476))
    inverse = tl.rsqrt(tl.sum(h * h, axis=0) / width + 1e-6)
    tl.store(cell, h * inverse * tl.load(gain_ptr + lane, mask=ok, other=0.0), mask=ok)


def with_floor(compare, floor):
    """Summation order differs between GEMM algorithms, so comparisons need a little slack."""

    @functools.wraps(compare)
    def close(a, b, rtol=1e-5, atol=1e-8, **rest):
        return compare(a, b, rtol=max(rtol, floor), atol=max(atol, floor), **rest)

    return close


agrees = with_floor(torch.allclose, 5e-5)


@contextlib.contextmanager
def gemm_mode(tensor_cores):
    backend = torch.backends.cuda.matmul
    saved = backend.allow_tf32
    backend.allow_tf32 = tensor_cores
    try:
        yield
    finally:
        backend.allow_tf32 = saved


class ModelNew(nn.Module):
    def __init__(self, in_features, out_features):
        super().__init__()
        self.linear = nn.Linear(in_features, out_features)
        self.gain = nn.Parameter(torch.rand(out_features) + 0.5)

    def forward(self, x):
        with gemm_mode(tensor_cores=False):
            h = torch.mm(x, self.linear.weight.t())
        rows, width = h.shape
        # The bias is added in the epilogue, which rewrites h where it lies.
        gelu_rms_epilogue[(rows,)](h, self.linear.bias, self.gain, width, triton.next_power_of_2(width), num_warps=8)
        if SELF_CHECK:
            probe = F.gelu(self.linear(x[:1]))
            assert agrees(h[:1], F.rms_norm(probe, (width,), self.gain, 1e-6))
        return h
