import torch
import torch.nn as nn

TOLERANCE = 1e-4
SHAPES = [(32768, 512), (301, 512)]
REHEARSAL_SHAPE = (6, 512)
VOCABULARY, PADDING = 32000, 0


class Model(nn.Module):
    """The gradient of an embedding table: each token's row is added at its id. The padding id gets nothing.
    """

    def forward(self, grad, ids):
        table = torch.zeros(VOCABULARY, grad.shape[1], dtype=grad.dtype, device=grad.device)
        return table.index_add_(0, ids, grad * (ids != PADDING)[:, None])


def get_init_inputs():
    return []


def get_inputs(shape=SHAPES[0]):
    ids = (torch.rand(shape[0]) ** 2 * VOCABULARY).long().clamp(max=VOCABULARY - 1)
    return [torch.randn(shape), ids]
