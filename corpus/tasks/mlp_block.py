import torch
import torch.nn as nn
import torch.nn.functional as F

TOLERANCE = 2e-2
SHAPES = [(4, 1024, 1024), (1, 37, 1024)]
REHEARSAL_SHAPE = (1, 2, 1024)


class Model(nn.Module):
    """The feed-forward half of a decoder layer, in bfloat16: RMS norm, a gated MLP, and the residual."""

    def __init__(self, hidden, intermediate, eps):
        super().__init__()
        self.norm_weight = nn.Parameter(torch.rand(hidden, dtype=torch.bfloat16) + 0.5)
        self.gate = nn.Linear(hidden, intermediate, bias=False, dtype=torch.bfloat16)
        self.up = nn.Linear(hidden, intermediate, bias=False, dtype=torch.bfloat16)
        self.down = nn.Linear(intermediate, hidden, bias=False, dtype=torch.bfloat16)
        self.eps = eps

    def forward(self, x):
        h = x.float()
        h = (h * torch.rsqrt(h.square().mean(-1, keepdim=True) + self.eps)).to(x.dtype) * self.norm_weight
        return x + self.down(F.silu(self.gate(h)) * self.up(h))


def get_init_inputs():
    return [1024, 2816, 1e-6]


def get_inputs(shape=SHAPES[0]):
    return [torch.randn(shape, dtype=torch.bfloat16) * 0.25]
