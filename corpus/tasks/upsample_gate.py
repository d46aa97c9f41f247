import torch
import torch.nn as nn
import torch.nn.functional as F

TOLERANCE = 1e-2
SHAPES = [(32, 32, 48, 48), (2, 32, 7, 10)]
REHEARSAL_SHAPE = (1, 32, 2, 3)


class Model(nn.Module):
    """A transposed convolution that doubles the image, a layer norm over channels, GELU, and a gate on the
    skip input.
    """

    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.up = nn.ConvTranspose2d(in_channels, out_channels, 4, stride=2, padding=1)
        self.norm = nn.LayerNorm(out_channels)
        self.gate_bias = nn.Parameter(torch.randn(out_channels, 1, 1))

    def forward(self, x, skip):
        h = self.norm(self.up(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return (F.gelu(h) + skip * torch.sigmoid(h + self.gate_bias)).contiguous()


def get_init_inputs():
    return [32, 32]


def get_inputs(shape=SHAPES[0]):
    batch, channels, height, width = shape
    return [torch.randn(shape), torch.randn(batch, channels, 2 * height, 2 * width)]
