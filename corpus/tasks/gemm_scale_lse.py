import torch
import torch.nn as nn
import torch.nn.functional as F

TOLERANCE = 1e-4
SHAPES = [(4096, 256), (45, 256)]
REHEARSAL_SHAPE = (3, 256)


class Model(nn.Module):
    """A linear layer, a scale, a leaky ReLU, a clamp, and the log-sum-exp of each row."""

    def __init__(self, in_features, out_features, limit):
        super().__init__()
        self.linear = nn.Linear(in_features, out_features)
        self.scale = nn.Parameter(torch.rand(out_features) * 2 + 1)
        self.limit = limit

    def forward(self, x):
        x = F.leaky_relu(self.linear(x) * self.scale, 0.1)
        return torch.logsumexp(x.clamp(-self.limit, self.limit), dim=1, keepdim=True)


def get_init_inputs():
    return [256, 4096, 10.0]


def get_inputs(shape=SHAPES[0]):
    return [torch.randn(shape)]
