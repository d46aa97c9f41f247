import torch

CONTRACT = {
    "summary": "Inputs (a, b). Return a @ b in half precision, accumulated in single precision.",
    "dtype": "float16",
    "max_error": 0.001,
    "shapes": "a is contiguous (m, k) and b contiguous (k, n); m is any size up to 4096, and n and k "
    "are multiples of 8 up to 4096. The benchmark uses m = 4096 and n = k = 2048.",
    "values": "finite, up to 20 in size. The benchmark draws a from a standard normal and b from a "
    "normal with variance 1/k.",
}
SHAPES = [(4096, 2048, 2048), (130, 72, 200), (1, 40, 8)]
REHEARSAL_SHAPE = (32, 32, 64)


class Model(torch.nn.Module):
    def forward(self, a, b):
        return a @ b


def get_init_inputs():
    return []


def get_inputs(shape=SHAPES[0]):
    m, n, k = shape
    return [torch.randn(m, k).half(), (torch.randn(k, n) / k**0.5).half()]


def get_varied_inputs(shape=SHAPES[0]):
    m, n, k = shape
    return [(3 * torch.randn(m, k) + 1).half(), (torch.randn(k, n) * torch.rand(k, 1)).half()]
