import torch
import torch.nn as nn
import torch.nn.functional as F

TOLERANCE = 1e-2
SHAPES = [(48, 32, 56, 56), (2, 32, 13, 18)]
REHEARSAL_SHAPE = (1, 32, 4, 5)


class Model(nn.Module):
    """A mobile network's block, in float16, with its batch norms folded in: expand, depthwise, squeeze,
    project.
    """

    def __init__(self, channels, expansion):
        super().__init__()
        hidden = channels * expansion
        self.expand = nn.Conv2d(channels, hidden, 1, dtype=torch.float16)
        self.depthwise = nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden, dtype=torch.float16)
        self.squeeze = nn.Linear(hidden, hidden, dtype=torch.float16)
        self.project = nn.Conv2d(hidden, channels, 1, dtype=torch.float16)

    def forward(self, x):
        h = F.relu6(self.expand(x))
        h = F.hardswish(self.depthwise(h))
        h = h * torch.sigmoid(self.squeeze(h.mean((2, 3))))[:, :, None, None]
        return x + self.project(h)


def get_init_inputs():
    return [32, 4]


def get_inputs(shape=SHAPES[0]):
    return [torch.randn(shape, dtype=torch.float16) * 2]
