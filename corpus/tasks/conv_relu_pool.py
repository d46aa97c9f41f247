import torch
import torch.nn.functional as F

CONTRACT = {
    "summary": "A module built from (channels, filters), with the parameters conv.weight, conv.bias (3 "
    "by 3, padding 1) and scale. Input x. Return the 2 by 2 max pool (stride 2, an odd last "
    "row or column dropped) of relu(conv(x) * scale), with one scale for each filter.",
    "dtype": "float32",
    "max_error": 0.003,
    "shapes": "x is contiguous (batch, 16, height, width) with any batch, and height and width from 2; "
    "the module is built with (16, 32). The benchmark uses (32, 16, 96, 96).",
    "values": "finite, up to 50 in size. The benchmark draws x from a standard normal.",
    "tf32": True,
    "library": ["conv"],
    "constant_weights": True,
}
SHAPES = [(32, 16, 96, 96), (3, 16, 19, 23), (1, 16, 2, 4)]
REHEARSAL_SHAPE = (1, 16, 8, 8)


class Model(torch.nn.Module):
    def __init__(self, channels, filters):
        super().__init__()
        self.conv = torch.nn.Conv2d(channels, filters, 3, padding=1)
        self.scale = torch.nn.Parameter(torch.randn(filters))

    def forward(self, x):
        return F.max_pool2d(F.relu(self.conv(x) * self.scale[:, None, None]), 2)


def get_init_inputs():
    return [16, 32]


def get_inputs(shape=SHAPES[0]):
    return [torch.randn(shape)]


def get_varied_inputs(shape=SHAPES[0]):
    return [4 * torch.randn(shape) + 2]
