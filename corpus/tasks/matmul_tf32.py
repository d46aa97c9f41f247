import torch

CONTRACT = {
    "summary": "Inputs (a, b). Return a @ b; tensor cores may be used.",
    "dtype": "float32",
    "max_error": 0.003,
    "shapes": "a is contiguous (m, k) and b contiguous (k, n), with any sizes up to 4096. The benchmark"
    " uses m = n = 2048 and k = 1024.",
    "values": "finite, up to 20 in size. The benchmark draws a from a standard normal and b from a "
    "normal with variance 1/k.",
    "tf32": True,
}
SHAPES = [(2048, 2048, 1024), (130, 75, 203), (1, 40, 9)]
REHEARSAL_SHAPE = (32, 32, 64)


class Model(torch.nn.Module):
    def forward(self, a, b):
        return a @ b


def get_init_inputs():
    return []


def get_inputs(shape=SHAPES[0]):
    m, n, k = shape
    return [torch.randn(m, k), torch.randn(k, n) / k**0.5]


def get_varied_inputs(shape=SHAPES[0]):
    m, n, k = shape
    return [3 * torch.randn(m, k) + 1, torch.randn(k, n) * torch.rand(k, 1)]
