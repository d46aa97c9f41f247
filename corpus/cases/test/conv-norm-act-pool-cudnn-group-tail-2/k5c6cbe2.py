"""Conv2d + GroupNorm + Mish + scale + MaxPool.

cuDNN does the convolution without its bias. One fused pass then gathers
the statistics and writes only the pooled result.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F


@torch.compile(dynamic=False)
def _group_tail_kernel(y, bias, gamma, beta, scale, groups, eps):
    z = F.group_norm(y + bias[:, None, None], groups, gamma, beta, eps)
    return F.max_pool2d(F.mish(z) * scale, 2)


def group_tail(
    y: torch.Tensor,
    bias: torch.Tensor,
    norm: nn.GroupNorm,
    scale: torch.Tensor,
) -> torch.Tensor:
    """Everything after the convolution. y is NCHW, without the bias."""
    assert y.is_cuda and y.is_contiguous() and y.dim() == 4
    return _group_tail_kernel(y, bias, norm.weight, norm.bias, scale, norm.num_groups, norm.eps)


class ModelNew(nn.Module):
    def __init__(self, in_channels, out_channels, groups):
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, 3)
        self.norm = nn.GroupNorm(groups, out_channels)
        self.scale = nn.Parameter(torch.rand(out_channels, 1, 1) + 0.5)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = F.conv2d(x, self.conv.weight).contiguous()
        return group_tail(y, self.conv.bias, self.norm, self.scale)
