import torch
import torch.nn as nn

TOLERANCE = 1e-4
SHAPES = [(16, 1024, 1024), (3, 37, 51)]
REHEARSAL_SHAPE = (2, 5, 7)
LEVELS = 1024


class Model(nn.Module):
    """Equalizes each 10-bit image, held as int16. Returns the images and their int32 histograms."""

    def forward(self, images):
        pixels = images.flatten(1).long()
        counts = torch.zeros(len(images), LEVELS, dtype=torch.int32, device=images.device)
        counts.scatter_add_(1, pixels, torch.ones_like(pixels, dtype=torch.int32))
        mapping = counts.cumsum(1) * (LEVELS - 1) // pixels.shape[1]
        return mapping.to(torch.int16).gather(1, pixels).view(images.shape), counts


def get_init_inputs():
    return []


def get_inputs(shape=SHAPES[0]):
    return [(torch.rand(shape) * torch.rand(shape) * (LEVELS - 1)).to(torch.int16)]
