import torch
import torch.nn.functional as F

CONTRACT = {
    "summary": "Inputs (x, weight, bias, eps). Normalise each row to zero mean and unit variance "
    "(biased, with eps added), multiply by weight and add bias.",
    "dtype": "float32",
    "max_error": 5e-05,
    "shapes": "x is contiguous (rows, cols) with any rows and 1 to 8192 cols. The benchmark uses (4096,"
    " 2048). weight and bias are (cols,).",
    "values": "finite, up to 100 in size, with each row's mean within a few of its deviations; eps from"
    " 1e-6 to 0.1. The benchmark draws x from a standard normal and uses a weight of ones, a "
    "bias of zeros and eps 1e-5.",
}
SHAPES = [(4096, 2048), (37, 1001), (3, 48)]
REHEARSAL_SHAPE = (4, 256)


class Model(torch.nn.Module):
    def forward(self, x, weight, bias, eps):
        return F.layer_norm(x, x.shape[1:], weight, bias, eps)


def get_init_inputs():
    return []


def get_inputs(shape=SHAPES[0]):
    return [torch.randn(shape), torch.ones(shape[1]), torch.zeros(shape[1]), 1e-5]


def get_varied_inputs(shape=SHAPES[0]):
    x = (torch.randn(shape) + 1.5) * torch.logspace(-1, 1, shape[0])[:, None]
    return [x, torch.randn(shape[1]), torch.randn(shape[1]), 1e-2]
