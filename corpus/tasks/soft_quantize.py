import torch
import torch.nn as nn

TOLERANCE = 1e-2
SHAPES = [(65536, 64), (203, 64)]
REHEARSAL_SHAPE = (5, 64)


class Model(nn.Module):
    """Soft vector quantization, in float16: each point becomes the mean of the codebook, weighted by
    closeness.
    """

    def __init__(self, codes, width, temperature):
        super().__init__()
        self.codebook = nn.Parameter(torch.randn(codes, width, dtype=torch.float16))
        self.temperature = temperature

    def forward(self, x):
        points, codebook = x.float(), self.codebook.float()
        distance = points.square().sum(1, keepdim=True) - 2 * points @ codebook.t() + codebook.square().sum(1)
        return ((-distance / self.temperature).softmax(1) @ codebook).to(x.dtype)


def get_init_inputs():
    return [512, 64, 16.0]


def get_inputs(shape=SHAPES[0]):
    return [torch.randn(shape, dtype=torch.float16)]
