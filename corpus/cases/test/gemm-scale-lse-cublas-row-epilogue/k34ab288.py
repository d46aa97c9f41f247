"""Linear + scale + LeakyReLU + clamp + logsumexp.

The tolerance is too tight for plain TF32. Each operand is split into a high and
a low fp16 part instead, and the three useful products are laid side by side
along K. One cuBLAS call with fp32 output then gives a nearly fp32 result.

The clamp bounds every term, so the row kernel needs no max pass.
"""

import torch
import torch.nn as nn
import triton
import triton.language as tl

# Lifts the small weights so that their low parts stay clear of fp16 subnormals.
WEIGHT_GAIN = 256.0


@triton.jit
def _split_input_kernel(
    x_ptr,
    wide_ptr,
    M,
    K: tl.constexpr,
    BLOCK_M: tl.constexpr,
):
    rows = (tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]
    cols = tl.arange(0, K)[None, :]
    x = tl.load(x_ptr + rows * K + cols, mask=rows < M, other=0.0)
    high = x.to(tl.float16)
    low = (x - high.to(tl.float32)).to(tl.float16)
    dst = wide_ptr + rows * (3 * K) + cols
    tl.store(dst, low, mask=rows < M)
    tl.store(dst + K, high, mask=rows < M)
    tl.store(dst + 2 * K, high, mask=rows < M)


@triton.jit
def _row_lse_kernel(
    y_ptr,
    bias_ptr,
    scale_ptr,
    out_ptr,
    N,
    inv_gain,
    limit,
    BLOCK_N: tl.constexpr,
):
    # The last rows that the GEMM wrote are the likeliest to be in L2.
    row = tl.num_programs(0) - 1 - tl.program_id(0)
    cols = tl.arange(0, BLOCK_N)
    mask = cols < N
    y = tl.load(y_ptr + row * N + cols, mask=mask, other=0.0) * inv_gain
    y = (y + tl.load(bias_ptr + cols, mask=mask, other=0.0)) * tl.load(scale_ptr + cols, mask=mask, other=0.0)
    y = tl.where(y >= 0, y, 0.1 * y)
    y = tl.minimum(tl.maximum(y, -limit), limit)
    tl.store(out_ptr + row, tl.log(tl.sum(tl.where(mask, tl.exp(y), 0.0), axis=0)))


def _widen_weight(weight: torch.Tensor) -> torch.Tensor:
    """(N, K) float32 -> (N, 3K) float16, to pair with [low, high, high]."""
    lifted = weight.detach() * WEIGHT_GAIN
    high = lifted.half()
    low = (lifted - high.float()).half()
    return torch.cat([high, low, high], dim=1)


class ModelNew(nn.Module):
    def __init__(self, in_features, out_features, limit):
        super().__init__()
        assert 0 < limit <= 60, "exp(limit) must stay well inside float32."
        self.linear = nn.Linear(in_features, out_features)
        self.scale = nn.Parameter(torch.rand(out_features) * 2 + 1)
        self.limit = float(limit)
        self._wide_weight = None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        assert x.is_cuda and x.dtype == torch.float32
        M, K = x.shape
        N = self.linear.out_features
        assert K == self.linear.in_features, f"Inner dims mismatch: {K}"
        if self._wide_weight is None:
            self._wide_weight = _widen_weight(self.linear.weight).t()

        wide = torch.empty((M, 3 * K), dtype=torch.float16, device=x.device)
        _split_input_kernel[(triton.cdiv(M, 8),)](x.contiguous(), wide, M, K=K, BLOCK_M=8)
        y = torch.mm(wide, self._wide_weight, out_dtype=torch.float32)

        out = torch.empty((M, 1), dtype=torch.float32, device=x.device)
        _row_lse_kernel[(M,)](
            y,
            self.linear.bias,
            self.scale,
            out,
            N,
            1.0 / WEIGHT_GAIN,
            self.limit,
            BLOCK_N=triton.next_power_of_2(N),
            num_warps=8,
        )
        return out
