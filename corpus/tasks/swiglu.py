import torch
import torch.nn.functional as F

CONTRACT = {
    "summary": "Inputs (gate, up). Return silu(gate) * up, element by element.",
    "dtype": "float32",
    "max_error": 5e-05,
    "shapes": "gate and up are contiguous, two-dimensional and of one shape, of any size. The benchmark"
    " uses (4096, 2048).",
    "values": "finite, up to 100 in size. The benchmark draws both from a standard normal.",
}
SHAPES = [(4096, 2048), (37, 1001), (3, 5)]
REHEARSAL_SHAPE = (4, 256)


class Model(torch.nn.Module):
    def forward(self, gate, up):
        return F.silu(gate) * up


def get_init_inputs():
    return []


def get_inputs(shape=SHAPES[0]):
    return [torch.randn(shape), torch.randn(shape)]


def get_varied_inputs(shape=SHAPES[0]):
    return [12 * torch.randn(shape), 3 * torch.randn(shape) - 1]
