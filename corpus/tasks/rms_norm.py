import torch

CONTRACT = {
    "summary": "Inputs (x, weight, eps). Divide each row by sqrt(mean(x^2) + eps) and multiply by "
    "weight.",
    "dtype": "float32",
    "max_error": 5e-05,
    "shapes": "x is contiguous (rows, cols) with any rows and 1 to 8192 cols. The benchmark uses (4096,"
    " 2048). weight is (cols,).",
    "values": "finite, up to 100 in size; eps from 1e-6 to 0.1. The benchmark draws x from a standard "
    "normal and weight from [0.5, 1.5), and uses eps 1e-6.",
}
SHAPES = [(4096, 2048), (37, 1001), (3, 48)]
REHEARSAL_SHAPE = (4, 256)


class Model(torch.nn.Module):
    def forward(self, x, weight, eps):
        return x * torch.rsqrt(x.square().mean(dim=1, keepdim=True) + eps) * weight


def get_init_inputs():
    return []


def get_inputs(shape=SHAPES[0]):
    return [torch.randn(shape), torch.rand(shape[1]) + 0.5, 1e-6]


def get_varied_inputs(shape=SHAPES[0]):
    x = torch.randn(shape) * torch.logspace(-1, 1, shape[0])[:, None]
    return [x, torch.randn(shape[1]), 1e-2]
