import torch
import torch.nn.functional as F

CONTRACT = {
    "summary": "Inputs (x, slope). Return x where x >= 0, and slope * x elsewhere.",
    "dtype": "float32",
    "max_error": 5e-05,
    "shapes": "x is contiguous, two-dimensional and of any size. The benchmark uses (4096, 2048).",
    "values": "any finite x, and a slope from 0 to 1. The benchmark draws x from [0, 1) and uses slope "
    "0.01.",
}
SHAPES = [(4096, 2048), (37, 1001), (3, 5)]
REHEARSAL_SHAPE = (4, 256)


class Model(torch.nn.Module):
    def forward(self, x, slope):
        return F.leaky_relu(x, slope)


def get_init_inputs():
    return []


def get_inputs(shape=SHAPES[0]):
    return [torch.rand(shape), 0.01]


def get_varied_inputs(shape=SHAPES[0]):
    return [4 * torch.randn(shape), 0.2]
