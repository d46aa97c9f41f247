import torch
import torch.nn as nn

TOLERANCE = 1e-2
SHAPES = [(4, 8192, 8192), (1, 200, 512)]  # tokens, n, k
REHEARSAL_SHAPE = (1, 8, 256)
GROUP = 128


class Model(nn.Module):
    """A decode step's projection, with 4-bit weights and float16 activations.

    x is (tokens, k). `packed` is (n, k / 8) int32: weight j of a row is bits 4 * (j % 8) and up of word j
    // 8, less 8. `scales` is (n, k / 128), one for each group of 128 weights.
    """

    def forward(self, x, packed, scales):
        shifts = torch.arange(0, 32, 4, device=x.device, dtype=torch.int32)
        weights = ((packed[:, :, None] >> shifts) & 15).to(torch.float16) - 8
        weights = weights.view(packed.shape[0], -1, GROUP) * scales[:, :, None]
        return x @ weights.flatten(1).t()


def get_init_inputs():
    return []


def get_inputs(shape=SHAPES[0]):
    tokens, n, k = shape
    return [
        torch.randn(tokens, k, dtype=torch.float16),
        torch.randint(-(2**31), 2**31, (n, k // 8), dtype=torch.int32),
        (torch.rand(n, k // GROUP) * 2e-3 + 1e-3).half(),
    ]
