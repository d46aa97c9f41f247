"""Conv2d + GroupNorm + Mish + scale + MaxPool.

cuDNN does the convolution without its bias. One Triton program then owns a
(sample, group): it gathers the statistics, reads the group again from cache,
and writes only the pooled result. The bias is folded into the affine map.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F
import triton
import triton.language as tl


@triton.jit
def _mish(z):
    # tanh(softplus(z)) = n / (n + 2), with n = e^z (e^z + 2)
    e = tl.exp(tl.minimum(z, 20.0))
    n = e * (e + 2.0)
    return z * n / (n + 2.0)


@triton.jit
def _group_tail_kernel(
    y_ptr,
    bias_ptr,
    gamma_ptr,
    beta_ptr,
    scale_ptr,
    out_ptr,
    eps,
    H: tl.constexpr,
    W: tl.constexpr,
    GROUPS: tl.constexpr,
    CPG: tl.constexpr,
    BLOCK: tl.constexpr,
    BLOCK_W: tl.constexpr,
    BLOCK_H: tl.constexpr,
):
    pid = tl.program_id(0)
    local = tl.arange(0, CPG)
    ch = (pid % GROUPS) * CPG + local
    plane = pid * CPG + local
    bias = tl.load(bias_ptr + ch)

    s1 = tl.zeros((CPG, BLOCK), tl.float32)
    s2 = tl.zeros((CPG, BLOCK), tl.float32)
    for start in range(0, H * W, BLOCK):
        pix = start + tl.arange(0, BLOCK)[None, :]
        val = tl.load(y_ptr + plane[:, None] * (H * W) + pix, mask=pix < H * W, other=0.0)
        val = tl.where(pix < H * W, val + bias[:, None], 0.0)
        s1 += val
        s2 += val * val
    mean = tl.sum(s1) / (CPG * H * W)
    var = tl.maximum(tl.sum(s2) / (CPG * H * W) - mean * mean, 0.0)

    slope = tl.load(gamma_ptr + ch) * tl.rsqrt(var + eps)
    shift = (tl.load(beta_ptr + ch) + (bias - mean) * slope)[:, None, None]
    a = slope[:, None, None]
    scale = tl.load(scale_ptr + ch)[:, None, None]

    col = tl.arange(0, BLOCK_W)[None, None, :]
    out_col = tl.arange(0, BLOCK_W // 2)[None, None, :]
    for r0 in range(0, H // 2, BLOCK_H):
        row = r0 + tl.arange(0, BLOCK_H)[None, :, None]
        mask = (row < H // 2) & (col < W)
        src = y_ptr + plane[:, None, None] * (H * W) + 2 * row * W + col
        upper = _mish(tl.load(src, mask=mask, other=0.0) * a + shift) * scale
        lower = _mish(tl.load(src + W, mask=mask, other=0.0) * a + shift) * scale
        pairs = tl.reshape(tl.maximum(upper, lower), (CPG, BLOCK_H, BLOCK_W // 2, 2))
        dst = out_ptr + (plane[:, None, None] * (H // 2) + row) * (W // 2) + out_col
        tl.store(dst, tl.max(pairs, axis=3), mask=(row < H // 2) & (out_col < W // 2))


def group_tail(
    y: torch.Tensor,
    bias: torch.Tensor,
    norm: nn.GroupNorm,
    scale: torch.Tensor,
) -> torch.Tensor:
    """Everything after the convolution. y is NCHW, without the bias."""
    assert y.is_cuda and y.is_contiguous() and y.dim() == 4
    n, c, h, w = y.shape
    cpg = c // norm.num_groups
    assert cpg & (cpg - 1) == 0, "Channels per group must be a power of two."
    out = y.new_empty((n, c, h // 2, w // 2))
    _group_tail_kernel[(n * norm.num_groups,)](
        y, bias, norm.weight, norm.bias, scale, out, norm.eps,
        H=h, W=w, GROUPS=norm.num_groups, CPG=cpg,
        BLOCK=512, BLOCK_W=triton.next_power_of_2(w), BLOCK_H=4,
        num_warps=8,
    )
    return out


class ModelNew(nn.Module):
    def __init__(self, in_channels, out_channels, groups):
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, 3)
        self.norm = nn.GroupNorm(groups, out_channels)
        self.scale = nn.Parameter(torch.rand(out_channels, 1, 1) + 0.5)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = F.conv2d(x, self.conv.weight).contiguous()
        return group_tail(y, self.conv.bias, self.norm, self.scale)
