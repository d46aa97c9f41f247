import torch

CONTRACT = {
    "summary": "Inputs (x, cos, sin). Rotary embedding: with a and b the two halves of x's last "
    "dimension, return a * cos - b * sin followed by b * cos + a * sin. The result may be "
    "written into x.",
    "dtype": "float32",
    "max_error": 5e-05,
    "shapes": "x is contiguous (tokens, heads, dim), with any tokens, up to 64 heads and an even dim up"
    " to 256; cos and sin are (tokens, dim / 2). The benchmark uses (2048, 32, 128).",
    "values": "any finite x; cos and sin lie in [-1, 1]. The benchmark draws x from a standard normal "
    "and the angles from [0, 2 pi).",
    "in_place": True,
}
SHAPES = [(2048, 32, 128), (37, 5, 80), (3, 1, 64)]
REHEARSAL_SHAPE = (4, 2, 64)


class Model(torch.nn.Module):
    def forward(self, x, cos, sin):
        a, b = x.chunk(2, dim=-1)
        cos, sin = cos[:, None], sin[:, None]
        return torch.cat([a * cos - b * sin, b * cos + a * sin], dim=-1)


def get_init_inputs():
    return []


def get_inputs(shape=SHAPES[0]):
    angles = 2 * torch.pi * torch.rand(shape[0], shape[2] // 2)
    return [torch.randn(shape), angles.cos(), angles.sin()]


def get_varied_inputs(shape=SHAPES[0]):
    angles = 0.5 * torch.randn(shape[0], shape[2] // 2)
    return [5 * torch.randn(shape) + 2, angles.cos(), angles.sin()]
