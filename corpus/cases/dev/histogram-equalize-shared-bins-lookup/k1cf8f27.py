import torch
import torch.nn as nn

LEVELS = 1024


# Pass 1 counts, with each image in its own range of bins. Pass 2 builds the lookup table
# and remaps the pixels, which are largely still in L2.
def equalize(images):
    batch = images.size(0)
    pixels = images.numel() // batch
    first_bin = torch.arange(batch, device=images.device)[:, None] * LEVELS
    bins = images.reshape(batch, pixels).long() + first_bin

    counts = torch.bincount(bins.flatten(), minlength=batch * LEVELS).view(batch, LEVELS)
    table = (counts.cumsum(1) * (LEVELS - 1) // pixels).to(torch.int16)
    return torch.take(table, bins).view(images.shape), counts.int()


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, images):
        return equalize(images)
