import torch
import torch.nn as nn

TOLERANCE = 1e-2
SHAPES = [(8, 1024, 512), (2, 75, 512)]
REHEARSAL_SHAPE = (1, 5, 512)


class Model(nn.Module):
    """Layer norm, causal self-attention over a sliding window, a projection and the residual, in float16."""

    def __init__(self, width, heads, window):
        super().__init__()
        self.norm = nn.LayerNorm(width, dtype=torch.float16)
        self.qkv = nn.Linear(width, 3 * width, dtype=torch.float16)
        self.proj = nn.Linear(width, width, dtype=torch.float16)
        self.heads = heads
        self.window = window

    def forward(self, x):
        batch, length, width = x.shape
        q, k, v = self.qkv(self.norm(x)).view(batch, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        scores = q @ k.transpose(-1, -2) * q.shape[-1] ** -0.5
        position = torch.arange(length, device=x.device)
        distance = position[:, None] - position[None, :]
        scores = scores.masked_fill((distance < 0) | (distance >= self.window), float("-inf"))
        y = (scores.softmax(-1) @ v).transpose(1, 2).reshape(batch, length, width)
        return x + self.proj(y)


def get_init_inputs():
    return [512, 8, 256]


def get_inputs(shape=SHAPES[0]):
    return [torch.randn(shape, dtype=torch.float16) * 0.25]
