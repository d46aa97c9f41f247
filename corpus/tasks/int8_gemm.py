import torch
import torch.nn as nn

TOLERANCE = 1e-2
SHAPES = [(4096, 4096, 2048), (72, 136, 256)]  # m, n, k
REHEARSAL_SHAPE = (24, 16, 32)


class Model(nn.Module):
    """A quantized linear layer: int8 activations (m, k) by int8 weights (n, k), scaled by row and column,
    to float16.
    """

    def forward(self, a, w, a_scale, w_scale, bias):
        product = torch._int_mm(a, w.t())
        return (product.float() * a_scale[:, None] * w_scale[None, :] + bias).half()


def get_init_inputs():
    return []


def get_inputs(shape=SHAPES[0]):
    m, n, k = shape
    return [
        torch.randint(-127, 128, (m, k), dtype=torch.int8),
        torch.randint(-127, 128, (n, k), dtype=torch.int8),
        torch.rand(m) * 2e-3 + 1e-3,
        torch.rand(n) * 2e-3 + 1e-3,
        torch.randn(n),
    ]
