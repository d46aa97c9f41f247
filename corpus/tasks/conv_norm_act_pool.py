import torch
import torch.nn as nn
import torch.nn.functional as F

TOLERANCE = 1e-2
SHAPES = [(64, 16, 66, 66), (3, 16, 22, 30)]
REHEARSAL_SHAPE = (1, 16, 6, 6)


class Model(nn.Module):
    """A 3x3 convolution, group normalization, Mish, a scale for each channel, and 2x2 max pooling."""

    def __init__(self, in_channels, out_channels, groups):
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, 3)
        self.norm = nn.GroupNorm(groups, out_channels)
        self.scale = nn.Parameter(torch.rand(out_channels, 1, 1) + 0.5)

    def forward(self, x):
        x = F.mish(self.norm(self.conv(x)))
        return F.max_pool2d(x * self.scale, 2)


def get_init_inputs():
    return [16, 64, 8]


def get_inputs(shape=SHAPES[0]):
    return [torch.randn(shape)]
